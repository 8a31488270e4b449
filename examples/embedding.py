"""Embed a knowledge graph by DistMult, with gradients from `program.grad`: `python embedding.py [TENSOR_FILE]`.

The tensor's modes are head, relation and tail. Without a file, it makes a small graph.
"""

import sys

import numpy as np

import tcomp

RANK, STEPS, BATCH, RATE = 32, 40, 100_000, 0.3
rng = np.random.default_rng(0)

if len(sys.argv) > 1:
    graph = tcomp.read(sys.argv[1])
    facts, shape = graph.coords, graph.shape
else:  # Each relation leads from a group of 50 entities to another.
    heads, relations, shape = rng.integers(2000, size=40_000), rng.integers(4, size=40_000), (2000, 4, 2000)
    facts = np.unique([heads, relations, (heads // 50 + relations) % 40 * 50 + rng.integers(50, size=40_000)], axis=1)
facts = rng.permutation(facts, axis=1)
held_out, facts = np.split(facts, [facts.shape[1] // 20], axis=1)


def with_wrong_tails(triples):
    return np.array([*triples[:2], rng.permutation(triples[2])])


def sample():
    """Return some facts with the value 1, and as many made-up ones with the value -1."""
    drawn = facts[:, rng.permutation(facts.shape[1])[:BATCH]]
    signs = np.repeat(np.float32([1, -1]), drawn.shape[1])
    return tcomp.SparseTensor(np.hstack([drawn, with_wrong_tails(drawn)]), signs, shape)


# The scores of all triples would not fit in memory. They are computed only where X has entries.
source = """
    score(h,r,t) = H(h,k) * R(r,k) * T(t,k)
    loss = stored(X(h,r,t)) * log1p(exp(-X(h,r,t) * score(h,r,t)))
"""
weights = {
    name: rng.normal(0, 0.1, (length, RANK)).astype("float32") for name, length in zip("HRT", shape, strict=True)
}
gradient = tcomp.compile(source, {"X": sample(), **weights}, outputs=["loss"], runs=1).grad("loss", list(weights))


def scores(triples):
    return np.einsum("nk,nk,nk->n", *(matrix[rows] for matrix, rows in zip(weights.values(), triples, strict=True)))


squares = {name: np.full_like(matrix, 1e-8) for name, matrix in weights.items()}
for step in range(1, STEPS + 1):
    results = gradient({"X": (batch := sample())})
    for name, matrix in weights.items():  # AdaGrad, in place
        squares[name] += results[f"d_{name}"] ** 2
        matrix -= RATE * results[f"d_{name}"] / np.sqrt(squares[name])
    if step % 10 == 0:
        right = np.mean(scores(held_out) > scores(with_wrong_tails(held_out)))
        print(f"step {step}: loss {results['loss'] / batch.nnz:.3f}; {right:.0%} of held-out facts beat a made-up one")
