"""Find the shortest paths from one vertex, by relaxing every edge until nothing changes (Bellman and Ford)."""

import numpy as np

import tcomp

VERTICES, EDGES = 100_000, 500_000

rng = np.random.default_rng(0)
ends = np.unique(rng.integers(VERTICES, size=(2, EDGES)), axis=1)
lengths = tcomp.SparseTensor(ends, rng.uniform(1, 10, ends.shape[1]), (VERTICES, VERTICES))

distances = np.full(VERTICES, np.inf)
distances[0] = 0
relax = tcomp.compile(
    """
    e(j) = min(d(j), amin(i in A(i,j), d(i) + A(i,j)))
    shortened = sum(j, e(j) < d(j))
    """,
    {"A": lengths, "d": distances},
)
while (step := relax({"d": distances}))["shortened"]:
    distances = step["e"]

reached = distances[np.isfinite(distances)]
print(f"{len(reached):,} vertices can be reached from vertex 0, and the farthest is {reached.max():.1f} away.")
