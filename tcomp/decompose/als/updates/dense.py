"""The dense half of an ALS update: multiply the MTTKRP by a small matrix in place, and form the new Gram matrix.

With long modes this takes as long as the MTTKRP itself. So it is one pass over memory, in blocks of rows that stay in
cache, and only the upper triangle is computed. Both products are made of register tiles. A block's new rows are kept
apart, padded with zeros to whole vectors.

The update is bound by arithmetic, so fusing it into the MTTKRP would gain nothing. For the same reason extrapolation
costs little here, between the product and the Gram matrix.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tcomp.decompose.routine import REAL, BoundRoutine, Routine, read, whole
from tcomp.ir.loops import (
    FALSE,
    INDEX,
    TASK,
    ZERO,
    Clear,
    Constant,
    Expr,
    Prefetch,
    Variable,
    binary,
    convert,
    load,
    select,
)
from tcomp.ir.machine import Machine, Target
from tcomp.plan.schedule.lanes import register_tile
from tcomp.tensor.arrays import CACHE_LINE, Array, aligned_zeros

_BLOCK_ROWS = 72
_GRAM_VECTORS = 3  # in each row of a tile
_LANES_AT_ONCE = 32  # in the steps that work on one row at a time
_LONG_MODE = 1024  # rows; a shorter mode gains too little from a rough Gram matrix
_TASKS_PER_THREAD = 8
_WORTH_A_TASK = 100_000  # multiplications


class Extrapolation(NamedTuple):
    """Each new column steps on, by its multiple in `steps` of its change from `solved`, where it is then stored."""

    solved: Array
    steps: Array


class DenseUpdate:
    """Calling it sets `factor` to `factor @ right`, and fills `gram`. All arrays have the panel as their first axis.

    `inner`, if given, is filled with the inner product of each old column and its new one. A float32 product is
    rounded as its sum with `grain` would be.
    """

    def __init__(
        self,
        factor: Array,
        right: Array,
        gram: Array,
        inner: Array | None,
        machine: Machine,
        extrapolation: Extrapolation | None = None,
        grain: float = 0.0,
    ) -> None:
        (panels, length, width), dtype = factor.shape, factor.dtype.name
        target, threads = machine.target, machine.threads
        solved, steps = extrapolation or (factor, np.zeros((panels, width)))
        tiling, self._threads = Tiling.of(width, dtype, target), threads
        tasks = max(1, min(threads * _TASKS_PER_THREAD, factor.size * width // _WORTH_A_TASK))
        chunks = max(1, min(tasks // panels, length // tiling.padded))  # Each chunk of rows has its own sums.
        tasks = min(tasks, panels * chunks)
        self._sums = aligned_zeros((panels, chunks, tiling.padded + 1, tiling.padded), REAL.name)
        self._gram, self._inner, self._by_chunk = gram, inner, self._sums.reshape(panels, chunks, -1)
        self._mirror, self._inner_row = tiling.mirror, slice(tiling.padded**2, tiling.padded**2 + width)
        self._is_long, self._is_rough = length >= _LONG_MODE, np.zeros((), INDEX.name)
        self._multiply = self._bound(
            tiling,
            target,
            tasks,
            factor=factor,
            right=right,
            sums=self._sums,
            with_inner=inner is not None,
            extrapolates=extrapolation is not None,
            solved=solved,
            steps=steps,
            grain=np.array(grain, dtype),
            is_rough=self._is_rough,
            packed=aligned_zeros((tasks, width + 1, tiling.padded), dtype),
            block=aligned_zeros((tasks, tiling.block_rows, tiling.stride), dtype),
            short=aligned_zeros((tasks, tiling.rows, tiling.padded), dtype),
            widened=aligned_zeros((tasks, tiling.block_rows, tiling.stride), REAL.name),
        )

    def _bound(self, tiling: "Tiling", target: Target, tasks: int, **arguments: Array | int) -> BoundRoutine:
        return update_routine(tiling, Chunk).bind(target, tasks, **arguments)

    def __call__(self, roughly: bool = False) -> None:
        """The Gram matrix is summed in float64. If `roughly`, each block's part may be summed in the factor's type."""
        self._is_rough[()] = roughly and self._is_long
        self._multiply(self._threads)
        totals = self._by_chunk.sum(axis=1) if self._by_chunk.shape[1] > 1 else self._by_chunk[:, 0]
        totals.take(self._mirror, 1, self._gram, "clip")
        if self._inner is not None:
            self._inner[...] = totals[:, self._inner_row]


class Tiling(NamedTuple):
    dtype: str
    vector_bytes: int
    width: int
    padded: int
    strip: int  # the columns of a tile of the product
    rows: int  # of a tile of the product
    gram_rows: int

    @classmethod
    def of(cls, width: int, dtype: str, target: Target) -> "Tiling":
        lanes, gram_rows = (
            target.vector_bytes // np.dtype(dtype).itemsize,
            target.vector_registers // (_GRAM_VECTORS + 1),
        )
        padded = width + -width % max(lanes, gram_rows)
        strips, rows = register_tile("r", padded, dtype, target, ())
        return cls(dtype, target.vector_bytes, width, padded, strips.widths[0], rows, gram_rows)

    @property
    def block_rows(self) -> int:
        return _BLOCK_ROWS // self.rows * self.rows

    @property
    def stride(self) -> int:
        """The distance between a block's rows. At a large power of two, they would compete for a few cache sets."""
        line = CACHE_LINE // np.dtype(self.dtype).itemsize
        return self.padded + line * (self.padded % (8 * line) == 0)

    @property
    def sums_size(self) -> int:
        """A row for each row of the Gram matrix, and one for the inner products."""
        return (self.padded + 1) * self.padded

    @property
    def mirror(self) -> Array:
        """For each entry of the Gram matrix, its place among the sums, which have only the upper triangle."""
        columns = np.arange(self.width)
        return np.asarray(np.minimum.outer(columns, columns) * self.padded + np.maximum.outer(columns, columns))


@cache
def update_routine(tiling: Tiling, steps: "type[Chunk]") -> Routine:
    code, dtype, width = Routine(steps.name), tiling.dtype, tiling.width
    panels, length, chunks, *_ = code.numbers("panels", "length", "chunks", "with_inner", "extrapolates")
    for name in ("factor", "solved"):
        code.array(name, panels, length, width, dtype=dtype)
    code.array("steps", panels, width)
    code.array("grain", dtype=dtype)
    code.array("is_rough", dtype=INDEX.name)
    code.array("right", panels, width, width)
    code.array("sums", panels, chunks, tiling.padded + 1, tiling.padded)
    code.array("packed", code.tasks, width + 1, tiling.padded, dtype=dtype)
    code.array("block", code.tasks, tiling.block_rows, tiling.stride, dtype=dtype)
    code.array("short", code.tasks, tiling.rows, tiling.padded, dtype=dtype)
    code.array("widened", code.tasks, tiling.block_rows, tiling.stride)
    with code.for_share("piece", code["panels"] * chunks) as piece:
        panel = code.let("panel", piece / chunks)
        first, end = code.share(length, piece - panel * chunks, chunks)
        chunk = steps(code, tiling, piece)
        chunk.pack(panel)
        with code.stepped_for("row", first, end, tiling.block_rows) as row:
            count = code.let("count", binary("min", end - row, tiling.block_rows))
            # Each tile's rows are stored at once, so that their stores overlap the arithmetic of the next tile.
            with code.stepped_for("top", ZERO, count, tiling.rows) as top:
                at = code.let("at", (panel * length + row + top) * width)
                rows = code.let("rows", binary("min", count - top, tiling.rows))
                chunk.multiply(at, top, rows)
                with code.for_("i", ZERO, rows, nonempty=True) as i:
                    chunk.store_row(at + i * width, top + i)
            chunk.add_gram(count)
    return code


class Chunk:
    """The steps for each block of one chunk of a panel's rows."""

    name, multiplied = "multiply", "factor"

    def __init__(self, code: Routine, tiling: Tiling, piece: Expr) -> None:
        self.code, self.tiling, block_size = code, tiling, tiling.block_rows * tiling.stride
        self.packed = code.let("packed", code["packed"] + TASK * ((tiling.width + 1) * tiling.padded))
        self.steps = code.let("steps", self.packed + tiling.width * tiling.padded)
        self.block = code.let("block", code["block"] + TASK * block_size)
        self.short = code.let("short", code["short"] + TASK * (tiling.rows * tiling.padded))
        self.widened = code.let("widened", code["widened"] + TASK * block_size)
        self.widens = FALSE if tiling.dtype == REAL.name else code.let("widens", load(code["is_rough"]).equals(0))
        self.grain = code.let("grain", load(code["grain"]))
        self.sums = code.let("sums", code["sums"] + piece * tiling.sums_size)
        code.add(Clear(self.sums, whole(tiling.sums_size)))

    def _for_columns(self, count: int, at_once: int, body: Callable[[Expr, int], None]) -> None:
        """Call `body` with the first column and the width of each strip, of which the last may be narrower."""
        if count >= at_once:
            with self.code.for_("strip", ZERO, whole(count // at_once), nonempty=True) as strip:
                body(self.code.let("column", strip * at_once), at_once)
        if count % at_once:
            body(whole(count - count % at_once), count % at_once)

    def _for_row(self, body: Callable[[Expr, int], None]) -> None:
        self._for_columns(self.tiling.width, _LANES_AT_ONCE, body)

    def _tile(
        self, terms: Expr, lefts: Sequence[Expr], left_step: int, right: Expr, right_step: int, lanes: int
    ) -> list[Variable]:
        """Sum the products of a number from each of `lefts` with a vector from `right`, as all of them step on."""
        code = self.code
        totals = [code.variable("total", Constant(right.type.over(lanes), 0)) for _ in lefts]
        with code.for_("term", ZERO, terms, nonempty=True) as term:
            vector = code.let("vector", load(right + term * right_step, lanes))
            for total, left in zip(totals, lefts, strict=True):
                code.assign(total, total + load(left + term * left_step) * vector)
        return totals

    def pack(self, panel: Expr) -> None:
        code, width = self.code, self.tiling.width
        self._pack_matrix(code["right"] + panel * width**2, self.packed)
        with code.for_("s", ZERO, whole(width)) as s:
            code.store(self.steps + s, load(code["steps"] + (panel * width + s)))

    def _pack_matrix(self, matrix: Expr, packed: Expr) -> None:
        """Lay out a matrix one strip after another, so that a tile reads contiguous memory at any rank."""
        code, width, strip = self.code, self.tiling.width, self.tiling.strip
        with code.for_("s", ZERO, whole(width)) as s:
            first = code.let("first", s / strip * strip)
            lanes = code.let("lanes", binary("min", whole(self.tiling.padded) - first, strip))
            with code.for_("r", ZERO, whole(width)) as r:
                code.store(packed + (first * width + r * lanes + (s - first)), load(matrix + (r * width + s)))

    def multiply(self, at: Expr, top: Expr, rows: Expr) -> None:
        """Multiply `rows` rows from offset `at` into the block."""
        code, tiling, width = self.code, self.tiling, self.tiling.width
        is_short, source = code.let("is_short", rows < tiling.rows), code[self.multiplied]
        with code.if_(is_short, rare=True), code.for_("entry", ZERO, rows * width) as entry:
            code.store(self.short + entry, load(source + (at + entry)))  # A whole tile would read too far.
        first = code.let("first", select(is_short, self.short, source + at))
        old = [first + i * width for i in range(tiling.rows)]

        def strip(column: Expr, lanes: int) -> None:
            code.add(Prefetch(source + (at + tiling.block_rows * width + column * tiling.rows), lanes * tiling.rows))
            for i, total in enumerate(self._tile(whole(width), old, 1, self.packed + column * width, lanes, lanes)):
                rounded = total if tiling.dtype == REAL.name else total + self.grain - self.grain
                code.store(self.block + ((top + i) * tiling.stride + column), rounded)

        self._for_columns(tiling.padded, tiling.strip, strip)

    def store_row(self, at: Expr, row: Expr) -> None:
        """Extrapolate one row of the block if that is asked for, and store it at offset `at` of the factor."""
        code, tiling = self.code, self.tiling

        def strip(column: Expr, lanes: int) -> None:
            old, place = code[self.multiplied] + (at + column), row * tiling.stride + column
            new = code.variable("new", load(self.block + place, lanes))
            with code.if_(code["extrapolates"].differs(0)):
                kept, solved = code["solved"] + (at + column), code.let("solved", new)
                code.add(Prefetch(kept + tiling.block_rows * tiling.width, lanes))
                stepped = solved + load(self.steps + column, lanes) * (solved - load(kept, lanes))
                code.assign(new, self._feasible(stepped))
                code.store(kept, solved)
                code.store(self.block + place, new)
            with code.if_(code["with_inner"].differs(0)):
                code.store(self.sums + (column + tiling.padded**2), read(old, lanes) * convert(new, REAL.name), "+")
            if self.widens != FALSE:
                with code.if_(self.widens):
                    code.store(self.widened + place, new)
            code.store(code["factor"] + (at + column), new)

        self._for_row(strip)

    def _feasible(self, stepped: Expr) -> Expr:
        return stepped

    def add_gram(self, count: Expr) -> None:
        if self.widens == FALSE:
            self._add_gram_of(self.block, count)
            return
        with self.code.if_(self.widens):
            self._add_gram_of(self.widened, count)
        with self.code.if_(self.widens.equals(FALSE)):
            self._add_gram_of(self.block, count)

    def _add_gram_of(self, block: Expr, count: Expr) -> None:
        """Each band of rows starts at the vector that holds its diagonal, and takes the widest tiles first."""
        code, tiling, stride = self.code, self.tiling, self.tiling.stride
        lanes = tiling.vector_bytes // np.dtype(block.type.name).itemsize
        end = tiling.width + -tiling.width % lanes
        with code.stepped_for("band", ZERO, whole(tiling.width), tiling.gram_rows) as band:
            column, lefts = (
                code.variable("column", band & -lanes),
                [block + (band + r) for r in range(tiling.gram_rows)],
            )
            for vectors in range(min(_GRAM_VECTORS, end // lanes), 0, -1):
                left = whole(end) - column
                # A tile of one vector has too few sums to keep the units busy, so a wider tile does not leave one.
                with code.while_((whole(vectors * lanes) <= left) & left.differs((vectors + 1) * lanes)):
                    for r, total in enumerate(
                        self._tile(count, lefts, stride, block + column, stride, vectors * lanes)
                    ):
                        code.store(self.sums + ((band + r) * tiling.padded + column), total, "+")
                    code.assign(column, column + vectors * lanes)
