"""Rank the vertices of a graph by PageRank, written with the dense Google matrix, which is never formed."""

import numpy as np

import tcomp

VERTICES, DRAWS = 100_000, 500_000

# A few vertices draw most of the links, and many have none of their own.
ends = np.unique((VERTICES * np.random.default_rng(0).random((2, DRAWS)) ** 3).astype(int), axis=1)
links = tcomp.SparseTensor(ends, np.ones(ends.shape[1]), (VERTICES, VERTICES))
degrees = tcomp.evaluate("d(i) = A(i,j)", {"A": links}, formats={"d": "dense"})

ranks = np.full(VERTICES, 1 / VERTICES)
surf = tcomp.compile(
    """
    G(i,j) = 0.85 * A(i,j) / d(i) + where(d(i) > 0, 0.15, 1) / n
    y(j) = x(i) * G(i,j)
    change = sum(j, abs(y(j) - x(j)))
    """,
    {"A": links, "d": degrees, "n": VERTICES, "x": ranks},
    outputs=["y", "change"],
)
while (step := surf({"x": ranks}))["change"] > 1e-10:
    ranks = step["y"]

assert np.isclose(ranks.sum(), 1)
for vertex in np.argsort(-ranks)[:3]:
    print(f"Vertex {vertex} has rank {ranks[vertex]:.5f}.")
