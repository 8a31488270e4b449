"""Count the triangles of a graph with one masked product, and find the vertices that lie in the most."""

import numpy as np

import tcomp

VERTICES, DRAWS = 20_000, 200_000

# A random graph in which a few vertices have many neighbours. L holds each edge once, below the diagonal.
ends = (VERTICES * np.random.default_rng(0).random((2, DRAWS)) ** 3).astype(int)
ends = np.unique(np.sort(ends[:, ends[0] != ends[1]], axis=0)[::-1], axis=1)
edges = tcomp.SparseTensor(ends, np.ones(ends.shape[1], np.int64), (VERTICES, VERTICES))

program = tcomp.compile(
    """
    total = L(i,j) * L(i,k) * L(j,k)
    A(i,j) = L(i,j) + L(j,i)
    walks(i) = A(i,j) * A(i,k) * A(j,k)  # round each triangle at i, in both directions
    """,
    {"L": edges},
    formats={"walks": "dense"},
)
results = program()
at_vertex = results["walks"] // 2
assert at_vertex.sum() == 3 * results["total"]

print(f"{VERTICES:,} vertices and {edges.nnz:,} edges make {results['total']:,} triangles.")
for vertex in np.argsort(-at_vertex)[:3]:
    print(f"Vertex {vertex} lies in {at_vertex[vertex]:,}.")
print(f"\n{program.explain()}")
