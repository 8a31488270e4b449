"""ADMM inside the dense update, for a mode whose rows share one normal matrix and whose operator shrinks each entry.

In NumPy each step of ADMM is seven passes over the rows. Here a few rows take all their steps in the nearest cache,
between the product and the extrapolation, so that a long mode is still read and written once.
"""

from typing import Any, NamedTuple

import numpy as np

from tcomp.decompose.als.updates.dense import Chunk, DenseUpdate, Tiling, update_routine
from tcomp.decompose.constrained.admm import Step
from tcomp.decompose.constrained.proximal import Shrinking
from tcomp.decompose.routine import REAL, BoundRoutine, Routine, read, real, whole
from tcomp.ir.loops import TASK, ZERO, Expr, Prefetch, binary, load
from tcomp.ir.machine import Target
from tcomp.tensor.arrays import Array, aligned_zeros

# The rows of the array `columns`, which has a number of each kind for each column.
_LOWER, _UPPER, _FACTOR_IN, _DUALS_IN, _DUALS_OUT = range(5)


class Splitting(NamedTuple):
    operator: Shrinking
    product: Array
    duals: Array
    iterations: int


class FusedADMM(DenseUpdate):
    """Its steps start from the factor and the duals, and change both. Their constant term is `product @ right`."""

    def __init__(self, splitting: Splitting, *arguments: Any) -> None:
        """The other arguments are those of `DenseUpdate`."""
        self._operator, product, duals, iterations = splitting
        self._width = product.shape[2]
        self._pull = np.zeros((self._width, self._width))
        floor = np.array(0 if self._operator.nonneg else -np.inf, product.dtype)
        self._given: dict[str, Any] = {
            "product": product,
            "duals": duals,
            "pull": self._pull,
            "floor": floor,
            "iterations": iterations,
        }
        super().__init__(*arguments)

    def _bound(self, tiling: Tiling, target: Target, tasks: int, **arguments: Array | int) -> BoundRoutine:
        self._columns = aligned_zeros((_DUALS_OUT + 1, tiling.padded), tiling.dtype)
        self._magnitudes = aligned_zeros((tasks, 2, tiling.stride), REAL.name)
        scratch = aligned_zeros((tasks, tiling.width + 3 * tiling.rows, tiling.padded), tiling.dtype)
        own = {"columns": self._columns, "magnitudes": self._magnitudes, "scratch": scratch}
        return update_routine(tiling, _ShrinkingChunk).bind(target, tasks, **arguments, **own, **self._given)

    def prepare(self, step: Step, ties: Array, old_sizes: Array, new_sizes: Array) -> None:
        """The unknowns are the columns times `old_sizes` before the next call, and times `new_sizes` after it."""
        self._pull[...] = new_sizes[:, None] * step.pull / new_sizes
        lower, upper = self._operator.bounds(ties)
        self._columns[:_DUALS_OUT, : self._width] = np.array([lower, upper, old_sizes, np.ones_like(ties)]) / new_sizes
        self._columns[_DUALS_OUT, : self._width] = new_sizes
        self._magnitudes.fill(0)

    def magnitudes(self) -> Array:
        """Return the sum of each column's magnitudes, as it was solved and as it was stored."""
        return np.asarray(self._magnitudes.sum(axis=0)[:, : self._width])


class _ShrinkingChunk(Chunk):
    """A tile's rows stand in the block, and its constant terms, duals and differences in scratch arrays."""

    name, multiplied = "admm", "product"

    def __init__(self, code: Routine, tiling: Tiling, piece: Expr) -> None:
        super().__init__(code, tiling, piece)
        width, padded, dtype = tiling.width, tiling.padded, tiling.dtype
        code.numbers("iterations")
        for name in ("product", "duals"):
            code.array(name, code["panels"], code["length"], width, dtype=dtype)
        code.array("pull", width, width)
        code.array("columns", _DUALS_OUT + 1, padded, dtype=dtype)
        self.floor = code.let("floor", load(code.array("floor", dtype=dtype)))
        magnitudes = code.array("magnitudes", code.tasks, 2, tiling.stride)
        self.magnitudes = code.let("magnitudes", magnitudes + TASK * (2 * tiling.stride))
        height = width + 3 * tiling.rows
        self.pull = code.let(
            "pull", code.array("scratch", code.tasks, height, padded, dtype=dtype) + TASK * (height * padded)
        )
        self.bases, self.duals, self.differences = (
            code.let(name, self.pull + (width + number * tiling.rows) * padded)
            for number, name in enumerate(("bases", "duals", "differences"))
        )

    def pack(self, panel: Expr) -> None:
        super().pack(panel)
        self._pack_matrix(self.code["pull"], self.pull)

    def _each(self, kind: int, column: Expr, lanes: int) -> Expr:
        return load(self.code["columns"] + (column + kind * self.tiling.padded), lanes)

    def multiply(self, at: Expr, top: Expr, rows: Expr) -> None:
        code, width = self.code, self.tiling.width
        super().multiply(at, top, rows)
        with code.for_("i", ZERO, rows, nonempty=True) as i:
            self._take_row(at + i * width, top, i)
        with code.for_("iteration", ZERO, code["iterations"], nonempty=True):
            self._iterate(top)
        with code.for_("i", ZERO, rows, nonempty=True) as i:
            self._keep_duals(at + i * width, i)

    def _take_row(self, at: Expr, top: Expr, i: Expr) -> None:
        code, tiling = self.code, self.tiling

        def strip(column: Expr, lanes: int) -> None:
            in_block, place = self.block + ((top + i) * tiling.stride + column), i * tiling.padded + column
            code.store(self.bases + place, load(in_block, lanes))
            for name, kind, destination in (("factor", _FACTOR_IN, in_block), ("duals", _DUALS_IN, self.duals + place)):
                code.add(Prefetch(code[name] + (at + column + tiling.block_rows * tiling.width), lanes))
                code.store(destination, load(code[name] + (at + column), lanes) * self._each(kind, column, lanes))

        self._for_row(strip)

    def _iterate(self, top: Expr) -> None:
        """Shrinking takes away the part of an entry that lies within the bounds, and that part is the new dual."""
        code, tiling = self.code, self.tiling
        rows = code.let("tile", self.block + top * tiling.stride)
        with code.for_("i", ZERO, whole(tiling.rows), nonempty=True) as i:

            def subtract(column: Expr, lanes: int) -> None:
                place, copy = i * tiling.padded + column, load(rows + (i * tiling.stride + column), lanes)
                code.store(self.differences + place, copy - load(self.duals + place, lanes))

            self._for_row(subtract)

        def strip(column: Expr, lanes: int) -> None:
            lefts, pull = (
                [self.differences + i * tiling.padded for i in range(tiling.rows)],
                self.pull + column * tiling.width,
            )
            for i, total in enumerate(self._tile(whole(tiling.width), lefts, 1, pull, lanes, lanes)):
                place = column + i * tiling.padded
                free = code.let("free", total + load(self.bases + place, lanes) + load(self.duals + place, lanes))
                lower, upper = (self._each(kind, column, lanes) for kind in (_LOWER, _UPPER))
                dual = code.let("dual", binary("min", binary("max", free, lower), upper))
                code.store(self.duals + place, dual)
                code.store(rows + (column + i * tiling.stride), free - dual)

        self._for_columns(tiling.padded, tiling.strip, strip)

    def _keep_duals(self, at: Expr, i: Expr) -> None:
        def strip(column: Expr, lanes: int) -> None:
            dual = load(self.duals + (i * self.tiling.padded + column), lanes)
            self.code.store(self.code["duals"] + (at + column), dual * self._each(_DUALS_OUT, column, lanes))

        self._for_row(strip)

    def store_row(self, at: Expr, row: Expr) -> None:
        self._add_magnitudes(row, self.magnitudes)
        super().store_row(at, row)
        self._add_magnitudes(row, self.magnitudes + self.tiling.stride)

    def _add_magnitudes(self, row: Expr, sums: Expr) -> None:
        def strip(column: Expr, lanes: int) -> None:
            entry = self.code.let("entry", read(self.block + (row * self.tiling.stride + column), lanes))
            self.code.store(sums + column, binary("max", entry, real(0) - entry), "+")

        self._for_row(strip)

    def _feasible(self, stepped: Expr) -> Expr:
        return binary("max", stepped, self.floor)
