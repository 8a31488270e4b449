"""One mode's least-squares problem, solved under its constraints by ADMM (Huang, Sidiropoulos and Liavas)."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from tcomp.decompose.constrained.proximal import Proximal
from tcomp.tensor.arrays import Array

_SLIGHT = 1e-11  # of the diagonal. With this ridge, singular equations get nearly their solution of least length.


class Limits(NamedTuple):
    steps: int
    tolerance: float = 0.0


def times(rows: Array, normal: Array) -> Array:
    """Multiply each row by a matrix that all share, or by its own."""
    return np.asarray(rows @ normal if normal.ndim == 2 else np.einsum("ir,irs->is", rows, normal))


def _diagonal(normal: Array) -> Array:
    return np.asarray(np.einsum("...rr->...r", normal))


def unconstrained(normal: Array, right: Array) -> Array:
    """Solve `times(rows, normal) = right`. This changes `normal`."""
    diagonal = _diagonal(normal)
    diagonal += _SLIGHT * diagonal.max(axis=-1, keepdims=True) + 1e-300
    return np.asarray(
        right @ np.linalg.inv(normal) if normal.ndim == 2 else np.linalg.solve(normal, right[..., None])[..., 0]
    )


def constrained(
    normal: Array,
    right: Array,
    start: Array,
    duals: Array,
    operators: Sequence[Proximal],
    weight: float,
    limits: Limits,
) -> Array:
    """Return the rows after some iterations. This changes `normal`, and `duals` for the next time.

    `duals` has a matrix for each operator. They act on as many leading columns as it has. `weight` ties the
    operators' copies to the solution.
    """
    count, diagonal, (steps, tolerance) = duals.shape[2], _diagonal(normal), limits
    diagonal[..., :count] += len(operators) * weight
    diagonal[..., count:] += _SLIGHT * weight
    inverse = np.linalg.inv(normal)
    base, pull = times(right, inverse), weight * inverse[..., :count, :]
    copies = [start[:, :count]] * len(operators)
    for _ in range(steps):
        before, rows = copies[-1], base + times(reduce(np.add, map(np.subtract, copies, duals)), pull)
        duals += rows[:, :count]
        copies = [operator(dual, weight) for operator, dual in zip(operators, duals, strict=True)]
        for dual, copy in zip(duals, copies, strict=True):
            dual -= copy
        if tolerance and _is_near(copies[-1], before, tolerance) and _is_near(copies[-1], rows[:, :count], tolerance):
            break
    rows[:, :count] = copies[-1]
    return np.asarray(rows)


def _is_near(rows: Array, other: Array, tolerance: float) -> bool:
    change = rows - other
    return bool(np.vdot(change, change) <= tolerance**2 * np.vdot(rows, rows))
