"""Sparse Tucker decomposition by higher-order orthogonal iteration (HOOI).

A sweep is one program, so the compiler sees that two of its chains of products can share a partial result.
"""

from pathlib import Path

import numpy as np

import tcomp

RANKS = {"A": 6, "B": 8, "C": 8}
SWEEP = """
YA(i,q,r) = T(i,j,k) * B(j,q) * C(k,r)
A = call basis(YA, A)
YB(j,p,r) = T(i,j,k) * A(i,p) * C(k,r)
B = call basis(YB, B)
YC(k,p,q) = T(i,j,k) * A(i,p) * B(j,q)
C = call basis(YC, C)
G(p,q,r) = YC(k,p,q) * C(k,r)
"""


def basis(chain, factor):
    """The leading left singular vectors of the chain's unfolding."""
    return np.linalg.svd(chain.reshape(len(chain), -1), full_matrices=False).U[:, : factor.shape[1]]


flights = tcomp.read(Path(__file__).parent / "data" / "flights.tns.gz")
tensor = tcomp.einsum("dhocz->dhz", flights)  # by day, hour and destination
rng = np.random.default_rng(0)
factors = {name: rng.random((length, RANKS[name])) for name, length in zip(RANKS, tensor.shape, strict=True)}
sweep = tcomp.compile(SWEEP, {"T": tensor, "basis": basis, **factors})
print(f"{sweep.explain()}\n")

for iteration in range(1, 7):
    results = sweep(factors)
    factors = {name: results[name] for name in factors}
    # The factors are orthonormal, so the core G has the model's norm.
    fit = 1 - np.sqrt(1 - (np.linalg.norm(results["G"]) / tensor.norm()) ** 2)
    print(f"Sweep {iteration}: fit {fit:.6f}")
