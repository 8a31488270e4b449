"""Resolve fluorescence spectra, check that they are real, and find the amounts in a sample that was left out.

    python examples/fluorescence.py [FILE]

FILE is an array of samples x emission x excitation, such as Andersson and Bro's amino acids. Without one, three
made-up substances are mixed.
"""

import sys

import numpy as np

import tcomp

if len(sys.argv) > 1:
    X = tcomp.read(sys.argv[1])
else:
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 50)[:, None]
    emission, excitation = (np.exp(-(((grid - peaks) / 0.15) ** 2)) for peaks in ([0.3, 0.5, 0.7], [0.6, 0.3, 0.45]))
    X = np.einsum("ir,jr,kr->ijk", rng.random((10, 3)), emission, excitation) + rng.normal(0, 0.01, (10, 50, 50))

comparison = tcomp.compare(X, tcomp.cp_many(X, range(1, 5), starts=5, nonneg=True, seed=0))
rank = comparison.rank
print(comparison.reason)

physical = {"nonneg": True, "constraints": {1: "unimodal", 2: "unimodal"}}
whole = tcomp.cp_many(X, rank, starts=3, seed=0, **physical).best()
print(f"With one peak in each spectrum, the fit is {whole.fit:.4f}.")
print(
    "The emission peaks are at",
    whole.factors[1].argmax(axis=0),
    "and the excitation's at",
    whole.factors[2].argmax(axis=0),
)
print(f"Two halves of the data give spectra that agree to {tcomp.split_half(X, rank, mode=0, **physical):.3f}.")

others = tcomp.cp_als(X[:-1], rank, seed=0, **physical)
found = others.transform(X[-1:], mode=0)[0] * others.weights
print("The last sample's amounts are", np.sort(found).round(2), "by a model that has not seen it,")
print("and", np.sort(whole.factors[0][-1] * whole.weights).round(2), "by the one that has.")
