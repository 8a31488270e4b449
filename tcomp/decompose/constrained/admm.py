"""One mode's least-squares problem, solved under its constraints by ADMM (Huang, Sidiropoulos and Liavas)."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.linalg import norm

from tcomp.decompose.constrained.proximal import Proximal
from tcomp.tensor.arrays import Array

_SLIGHT = 1e-11  # of the diagonal. With this ridge, singular equations get nearly their solution of least length.


class Limits(NamedTuple):
    steps: int
    tolerance: float = 0.0


def times(rows: Array, normal: Array) -> Array:
    """Multiply each row by a matrix that all share, or by its own."""
    return np.asarray(rows @ normal if normal.ndim == 2 else np.einsum("ir,irs->is", rows, normal))


def positive(weights: Array) -> Array:
    """A column that no data concerns still needs some weight that ties it to its copy."""
    return np.where(weights > 0, weights, 1.0)


def _diagonal(normal: Array) -> Array:
    return np.asarray(np.einsum("...rr->...r", normal))


def unconstrained(normal: Array, right: Array) -> Array:
    """Solve `times(rows, normal) = right`. This changes `normal`."""
    diagonal = _diagonal(normal)
    diagonal += _SLIGHT * diagonal.max(axis=-1, keepdims=True) + 1e-300
    return np.asarray(
        right @ np.linalg.inv(normal) if normal.ndim == 2 else np.linalg.solve(normal, right[..., None])[..., 0]
    )


class Step(NamedTuple):
    """A step's rows are the right side times `inverse`, plus the copies less their duals times `pull`."""

    inverse: Array
    pull: Array

    @classmethod
    def of(cls, normal: Array, weights: Array, copies: int) -> "Step":
        """This changes `normal`."""
        count, diagonal = len(weights), _diagonal(normal)
        diagonal[..., :count] += copies * weights
        diagonal[..., count:] += _SLIGHT * weights.min()
        inverse = np.linalg.inv(normal)
        return cls(inverse, weights[:, None] * inverse[..., :count, :])


def constrained(
    normal: Array,
    right: Array,
    start: Array,
    duals: Array,
    operators: Sequence[Proximal],
    weights: Array,
    limits: Limits,
) -> Array:
    """Return the rows after some iterations. This changes `normal`, and `duals` for the next time.

    `duals` has a matrix for each operator. They act on as many leading columns as it has. `weights` tie the
    operators' copies of those columns to the solution.
    """
    count, (steps, tolerance) = len(weights), limits
    inverse, pull = Step.of(normal, weights, len(operators))
    base = times(right, inverse)
    copies = [start[:, :count]] * len(operators)
    for _ in range(steps):
        before, rows = copies[-1], base + times(reduce(np.add, map(np.subtract, copies, duals)), pull)
        duals += rows[:, :count]
        copies = [operator(dual, weights) for operator, dual in zip(operators, duals, strict=True)]
        for dual, copy in zip(duals, copies, strict=True):
            dual -= copy
        if tolerance and max(norm(copies[-1] - one) for one in (before, rows[:, :count])) <= tolerance * norm(base):
            break
    rows[:, :count] = copies[-1]
    return np.asarray(rows)
