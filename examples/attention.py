"""Train a graph attention layer in PyTorch, to find each vertex's community from noisy features and its neighbours'."""

import torch

import tcomp.torch

VERTICES, DRAWS, COMMUNITIES, WIDTH = 3000, 40_000, 4, 16

ATTENTION = """
    S(i,j) = stored(A(i,j)) * Q(i,r) * K(j,r)
    m(i)   = amax(j in S(i,j), S(i,j))
    E(i,j) = stored(S(i,j)) * exp(S(i,j) - m(i))
    P(i,j) = E(i,j) / sum(k, E(i,k))
    Y(i,c) = P(i,j) * V(j,c)
"""


class GraphAttention(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.query, self.key = torch.nn.Linear(inputs, WIDTH), torch.nn.Linear(inputs, WIDTH)
        self.value = torch.nn.Linear(inputs, outputs)

    def forward(self, graph, features):
        queries, keys, values = self.query(features) / WIDTH**0.5, self.key(features), self.value(features)
        return tcomp.torch.evaluate(ATTENTION, {"A": graph, "Q": queries, "K": keys, "V": values})


# Most edges stay within a community, and a vertex's own features only hint at which one that is.
torch.manual_seed(0)
community = torch.randint(COMMUNITIES, (VERTICES,))
ends = torch.randint(VERTICES, (2, 3 * DRAWS))
ends = ends[:, (community[ends[0]] == community[ends[1]]) | (torch.rand(3 * DRAWS) < 0.1)]
graph = torch.sparse_coo_tensor(ends, torch.ones(ends.shape[1]), (VERTICES, VERTICES), check_invariants=True)
features = torch.eye(COMMUNITIES)[community] + torch.randn(VERTICES, COMMUNITIES)
known = torch.arange(VERTICES) < VERTICES // 5

layer = GraphAttention(COMMUNITIES, COMMUNITIES)
optimizer = torch.optim.Adam(layer.parameters(), lr=0.05)
for step in range(61):
    scores = layer(graph, features)
    loss = torch.nn.functional.cross_entropy(scores[known], community[known])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0:
        right = (scores.argmax(1) == community)[~known].float().mean()
        print(f"step {step:2}: loss {loss.item():.3f}, and {right:.0%} of the other vertices are right")
print(f"Their own features alone get {(features.argmax(1) == community)[~known].float().mean():.0%} right.")
