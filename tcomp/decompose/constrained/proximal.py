"""The table of proximal operators. Each maps a factor to the nearest one that its constraint or penalty favours.

The factor has the weights in its columns, so a column's scale is free: on the simplex it is only non-negative, and the
model divides it by its sum in the end.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tcomp.decompose.constrained.isotonic import Isotonic
from tcomp.ir.machine import Machine
from tcomp.models.constraints import Constraints
from tcomp.tensor.arrays import Array

Proximal = Callable[[Array, Array], Array]  # Its second argument has each column's weight for staying where it is.
_LEAST_LENGTH = 1e-12  # of the longest orthogonal column


class Mode(NamedTuple):
    """What an operator is made for."""

    constraints: Constraints
    shape: tuple[int, int]
    norms: Array  # For each column, the norm of the data that it explains. It may change in place.
    machine: Machine


def _isotonic(mode: Mode) -> Proximal:
    wanted = mode.constraints
    project = Isotonic(
        mode.shape, not wanted.increasing, 0.0 if wanted.nonneg or wanted.simplex else -np.inf, mode.machine
    )
    return lambda factor, _: project(factor)


class Shrinking:
    """The operator of `l1` and of non-negativity, which takes from each entry the part that lies within two bounds."""

    def __init__(self, mode: Mode) -> None:
        self._l1, self._norms = mode.constraints.l1, mode.norms
        self.nonneg = mode.constraints.nonneg or mode.constraints.simplex

    def bounds(self, weight: Array) -> tuple[Array, Array]:
        thresholds = self._l1 / weight * self._norms
        return np.full_like(thresholds, -np.inf) if self.nonneg else -thresholds, thresholds

    def __call__(self, factor: Array, weight: Array) -> Array:
        return np.asarray(factor - np.clip(factor, *self.bounds(weight)) if self._l1 else np.maximum(factor, 0))


def _orthogonal(factor: Array, weight: Array) -> Array:
    """Alternate between the columns' lengths and, by Procrustes's solution, their directions."""
    lengths = np.linalg.norm(factor, axis=0)
    for _ in range(2):
        left, _, right = np.linalg.svd(factor * lengths, full_matrices=False)
        directions = left @ right
        lengths = np.einsum("ir,ir->r", directions, factor)
    return np.asarray(directions * np.maximum(lengths, _LEAST_LENGTH * (lengths.max() or 1)))


def _smoothing(mode: Mode) -> Proximal:
    """The cosine transform makes the sum of squared differences diagonal."""
    from scipy.fft import dct, idct

    length = mode.shape[0]
    roughness = mode.constraints.smooth * (2 - 2 * np.cos(np.pi * np.arange(length) / length))[:, None]
    return lambda factor, weight: np.asarray(idct(dct(factor, axis=0) * (weight / (weight + roughness)), axis=0))


# Each of these keeps what those before it have achieved, so in this order they compose into one operator.
_CHAINED: dict[tuple[str, ...], Callable[[Mode], Proximal]] = {
    ("unimodal", "increasing"): _isotonic,
    ("l1", "nonneg", "simplex"): Shrinking,
    ("orthogonal",): lambda mode: _orthogonal,
}


def operators(mode: Mode) -> list[Proximal]:
    """Return the operators that ADMM must bring to agree. The last one's result meets every hard constraint."""
    chain = [make(mode) for names, make in _CHAINED.items() if any(getattr(mode.constraints, name) for name in names)]

    def chained(factor: Array, weight: Array) -> Array:
        for operator in chain:
            factor = operator(factor, weight)
        return factor

    return [*([_smoothing(mode)] if mode.constraints.smooth else []), *([chained] if len(chain) > 1 else chain)]
