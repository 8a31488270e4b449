"""The dense half of an ALS update: multiply the MTTKRP by a small matrix in place, and form the new Gram matrix.

With long modes this takes as long as the MTTKRP itself. So it is one pass over memory, in blocks of rows that stay in
cache, and only the upper triangle is computed. A block's new rows are kept as strips of a few columns. Both products
then read contiguous memory at any rank, and a ragged last strip is padded with zeros.

The update is bound by arithmetic, so fusing it into the MTTKRP would gain nothing. For the same reason extrapolation
costs little here, between the product and the Gram matrix.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from tcomp.decompose.routine import REAL, Routine, read, whole
from tcomp.ir.loops import TASK, ZERO, Clear, Constant, Expr, Prefetch, Type, binary, convert, load
from tcomp.ir.machine import Machine, Target
from tcomp.tensor.arrays import Array, aligned_zeros

_BLOCK_ROWS = 96
_WIDEST_STRIP = 8
_TASKS_PER_THREAD = 8
_WORTH_A_TASK = 100_000  # multiplications


class Extrapolation(NamedTuple):
    """Each new column steps on, by its multiple in `steps` of its change from `solved`, where it is then stored."""

    solved: Array
    steps: Array


class DenseUpdate:
    """Calling it sets `factor` to `factor @ right`, and fills `gram`. All arrays have the panel as their first axis.

    `inner`, if given, is filled with the inner product of each old column and its new one. The product is rounded as
    its sum with `grain` would be.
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
        strips, self._threads = _Strips.of(width), threads
        tasks = max(1, min(threads * _TASKS_PER_THREAD, factor.size * width // _WORTH_A_TASK))
        chunks = max(1, min(tasks // panels, length // strips.padded))  # Each chunk of rows has its own sums.
        tasks = min(tasks, panels * chunks)
        self._sums = aligned_zeros((panels, chunks, strips.padded + 1, strips.padded), REAL.name)
        self._gram, self._inner, self._by_chunk = gram, inner, self._sums.reshape(panels, chunks, -1)
        self._mirror, self._inner_row = strips.mirror, slice(strips.padded**2, strips.padded**2 + width)
        self._multiply = _multiply(strips, dtype, target).bind(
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
            packed=aligned_zeros((tasks, width, strips.padded), dtype),
            block=aligned_zeros((tasks, _BLOCK_ROWS, strips.padded), dtype),
            widened=aligned_zeros((tasks, _BLOCK_ROWS, strips.padded), REAL.name),
        )

    def __call__(self) -> None:
        self._multiply(self._threads)
        totals = self._by_chunk.sum(axis=1) if self._by_chunk.shape[1] > 1 else self._by_chunk[:, 0]
        totals.take(self._mirror, 1, self._gram, "clip")
        if self._inner is not None:
            self._inner[...] = totals[:, self._inner_row]


class _Strips(NamedTuple):
    width: int
    lanes: int
    number: int

    @classmethod
    def of(cls, width: int) -> "_Strips":
        lanes = min(_WIDEST_STRIP, 1 << (width - 1).bit_length())
        return cls(width, lanes, -(-width // lanes))

    @property
    def padded(self) -> int:
        return self.number * self.lanes

    @property
    def sums_size(self) -> int:
        """A row for each row of the Gram matrix, and one for the inner products."""
        return (self.padded + 1) * self.padded

    @property
    def mirror(self) -> Array:
        """For each entry of the Gram matrix, its place among the sums, which have only the upper triangle."""
        columns = np.arange(self.width)
        return np.asarray(np.minimum.outer(columns, columns) * self.padded + np.maximum.outer(columns, columns))

    def at_once(self, dividing: int, dtype: str, target: Target) -> int:
        """Return how many rows of a strip to sum at once: a divisor of `dividing` that leaves four registers free."""
        each = -(-self.lanes * np.dtype(dtype).itemsize // target.vector_bytes)
        most = max(1, min(12, (target.vector_registers - 4) // each))
        return max(rows for rows in range(1, most + 1) if dividing % rows == 0)


@cache
def _multiply(strips: _Strips, dtype: str, target: Target) -> Routine:
    code = Routine("multiply")
    panels, length, chunks, *_ = code.numbers("panels", "length", "chunks", "with_inner", "extrapolates")
    for name in ("factor", "solved"):
        code.array(name, panels, length, strips.width, dtype=dtype)
    code.array("steps", panels, strips.width)
    code.array("grain", dtype=dtype)
    code.array("right", panels, strips.width, strips.width)
    code.array("sums", panels, chunks, strips.padded + 1, strips.padded)
    code.array("packed", code.tasks, strips.width, strips.padded, dtype=dtype)
    code.array("block", code.tasks, _BLOCK_ROWS, strips.padded, dtype=dtype)
    code.array("widened", code.tasks, _BLOCK_ROWS, strips.padded)
    with code.for_share("piece", code["panels"] * chunks) as piece:
        panel = code.let("panel", piece / chunks)
        first, end = code.share(length, piece - panel * chunks, chunks)
        chunk = _Chunk(code, strips, dtype, target, piece)
        chunk.pack(code["right"] + panel * strips.width**2)
        row = code.variable("row", first)
        with code.while_(row < end):
            at = code.let("at", (panel * length + row) * strips.width)
            rows = code.let("rows", code["factor"] + at)
            count = code.let("count", binary("min", end - row, _BLOCK_ROWS))
            chunk.multiply(rows, count)
            with code.if_(code["extrapolates"].differs(0)):
                chunk.extrapolate(code["solved"] + at, code["steps"] + panel * strips.width, count)
            chunk.write_back(rows, count)
            chunk.add_gram(count)
            code.assign(row, row + _BLOCK_ROWS)
    return code


class _Chunk:
    """The steps for each block of one chunk of a panel's rows."""

    def __init__(self, code: Routine, strips: _Strips, dtype: str, target: Target, piece: Expr) -> None:
        self.code, self.strips, self.dtype, self.target = code, strips, dtype, target
        self.packed = code.let("packed", code["packed"] + TASK * (strips.width * strips.padded))
        self.block = self.wide = code.let("block", code["block"] + TASK * (_BLOCK_ROWS * strips.padded))
        if dtype != REAL.name:  # the fit comes from the sums, so they are always in float64
            self.wide = code.let("widened", code["widened"] + TASK * (_BLOCK_ROWS * strips.padded))
        self.sums = code.let("sums", code["sums"] + piece * strips.sums_size)
        code.add(Clear(self.sums, whole(strips.sums_size)))

    def _in_block(self, block: Expr, strip: Expr, row: Expr) -> Expr:
        return block + (strip * _BLOCK_ROWS + row) * self.strips.lanes

    def pack(self, right: Expr) -> None:
        code, (width, lanes, _) = self.code, self.strips
        with code.for_("r", ZERO, whole(width)) as r, code.for_("s", ZERO, whole(width)) as s:
            place = self.packed + ((s & -lanes) * width + r * lanes + (s & (lanes - 1)))
            code.store(place, convert(load(right + (r * width + s)), self.dtype))

    def multiply(self, rows: Expr, count: Expr) -> None:
        code, (width, lanes, number) = self.code, self.strips
        at_once, grain = (
            self.strips.at_once(_BLOCK_ROWS, self.dtype, self.target),
            code.let("grain", load(code["grain"])),
        )
        with code.for_("strip", ZERO, whole(number)) as strip, code.jammed_for("i", ZERO, count, at_once) as i:
            code.add(Prefetch(rows + ((i + _BLOCK_ROWS) * width + strip * lanes), 1))
            total = code.variable("total", Constant(Type(self.dtype, lanes), 0))
            with code.for_("r", ZERO, whole(width), nonempty=True) as r:
                right = code.let("right", load(self.packed + (strip * width + r) * lanes, lanes))
                code.assign(total, total + load(rows + (i * width + r)) * right)
            code.store(self._in_block(self.block, strip, i), total + grain - grain)

    def _for_strips(self, count: Expr, body: Callable[[Expr, Expr, int], None]) -> None:
        """Call `body` with each row, each strip, and the number of columns that the strip really has."""
        code, (width, lanes, _) = self.code, self.strips
        with code.for_("i", ZERO, count, nonempty=True) as i:
            with code.for_("strip", ZERO, whole(width // lanes)) as strip:
                body(i, strip, lanes)
            if width % lanes:
                body(i, whole(width // lanes), width % lanes)

    def extrapolate(self, solved: Expr, steps: Expr, count: Expr) -> None:
        code, (width, lanes, _) = self.code, self.strips

        def step_on(i: Expr, strip: Expr, columns: int) -> None:
            kept, place = solved + (i * width + strip * lanes), self._in_block(self.block, strip, i)
            code.add(Prefetch(kept + _BLOCK_ROWS * width, 1))
            new, step = code.let("new", load(place, columns)), convert(load(steps + strip * lanes, columns), self.dtype)
            code.store(place, new + step * (new - load(kept, columns)))
            code.store(kept, new)

        self._for_strips(count, step_on)

    def write_back(self, rows: Expr, count: Expr) -> None:
        code, (width, lanes, _) = self.code, self.strips

        def write(i: Expr, strip: Expr, columns: int) -> None:
            old, new = rows + (i * width + strip * lanes), self._in_block(self.block, strip, i)
            with code.if_(code["with_inner"].differs(0)):
                inner = self.sums + (strip * lanes + self.strips.padded**2)
                code.store(inner, read(old, columns) * read(new, columns), "+")
            if self.wide != self.block:
                code.store(self._in_block(self.wide, strip, i), read(new, columns))
            code.store(old, load(new, columns))

        self._for_strips(count, write)

    def add_gram(self, count: Expr) -> None:
        code, (width, lanes, number) = self.code, self.strips
        at_once = self.strips.at_once(lanes, REAL.name, self.target)
        with code.for_("down", ZERO, whole(number)) as down, code.for_("across", down, whole(number)) as across:
            used = binary("min", whole(-(-width // at_once) * at_once) - down * lanes, lanes)
            with code.jammed_for("r", ZERO, code.let("used", used), at_once) as r:
                total = code.variable("total", Constant(REAL.over(lanes), 0))
                with code.for_("i", ZERO, count, nonempty=True) as i:
                    right = code.let("right", load(self._in_block(self.wide, across, i), lanes))
                    code.assign(total, total + load(self._in_block(self.wide, down, i) + r) * right)
                code.store(self.sums + ((down * lanes + r) * self.strips.padded + across * lanes), total, "+")
