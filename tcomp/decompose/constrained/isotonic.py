"""The nearest increasing or unimodal column, in linear time, by pooling adjacent violators (Stout's prefix method)."""

import math
from functools import cache

import numpy as np

from tcomp.decompose.routine import Routine, real
from tcomp.ir.loops import INDEX, ONE, TASK, ZERO, Expr, binary, convert, load, select
from tcomp.ir.machine import Machine
from tcomp.tensor.arrays import Array

_WORTH_THREADS = 1 << 13  # entries


class Isotonic:
    """Projects matrices of one shape. With a `floor` of 0, the peak is the best one for a non-negative column."""

    def __init__(self, shape: tuple[int, int], may_fall: bool, floor: float, machine: Machine) -> None:
        length, width = shape
        self._threads = min(machine.threads, width) if length * width > _WORTH_THREADS else 1
        self._columns = np.empty((width, length))
        self._project = _routine().bind(
            machine.target,
            self._threads,
            columns=self._columns,
            may_fall=int(may_fall),
            floor=np.array(floor),
            levels=np.empty((self._threads, 2, length + 1)),
            gains=np.empty((self._threads, 2, length + 1)),
            sizes=np.empty((self._threads, 2, length + 1), np.int64),
        )

    def __call__(self, matrix: Array) -> Array:
        self._columns[...] = matrix.T
        self._project(self._threads)
        return self._columns.T.copy()


@cache
def _routine() -> Routine:
    code = Routine("isotonic")
    width, length, may_fall = code.numbers("width", "length", "may_fall")
    code.array("columns", width, length)
    code.array("floor")
    for name, dtype in (("levels", "float64"), ("gains", "float64"), ("sizes", INDEX.name)):
        code.array(name, code.tasks, 2, length + 1, dtype=dtype)
    with code.for_share("column", width) as column:
        first = code.let("first", code["columns"] + column * length)
        rising, falling = _Prefixes(code, 0, first, 1), _Prefixes(code, 1, first + (length - 1), -1)
        rising.fit()
        peak = code.variable("peak", length)
        with code.if_(may_fall.differs(0)):
            falling.fit()
            best = code.variable("best", load(rising.gains + length))
            with code.for_("place", ZERO, length) as place:
                gain = code.let("gain", load(rising.gains + place) + load(falling.gains + (length - place)))
                code.assign(peak, select(best < gain, place, peak))
                code.assign(best, binary("max", best, gain))
            falling.write(length - peak)
        rising.write(peak)
    return code


class _Prefixes:
    """The best increasing fit to each prefix of a column, read from one end.

    Entry n has the level and size of the last block in the fit to n numbers, and the sum of that fit's squares.
    """

    def __init__(self, code: Routine, side: int, end: Expr, direction: int) -> None:
        self._code, self._end, self._direction = code, end, direction
        offset = (TASK * 2 + side) * (code["length"] + 1)
        self.levels, self.gains, self.sizes = (
            code.let(name, code[name] + offset) for name in ("levels", "gains", "sizes")
        )

    def fit(self) -> None:
        code = self._code
        code.store(self.gains, real(0))
        code.store(self.levels, real(-math.inf))
        with code.for_("count", ONE, code["length"] + 1) as count:
            total, size = (
                code.variable("total", load(self._end + (count - 1) * self._direction)),
                code.variable("size", ONE),
            )
            before = count - size
            with code.while_(total < load(self.levels + before) * convert(size, "float64")):
                pooled = code.let("pooled", load(self.sizes + before))
                code.assign(total, total + load(self.levels + before) * convert(pooled, "float64"))
                code.assign(size, size + pooled)
            level = code.let("level", total / convert(size, "float64"))
            # Rounding must not leave a block below the one before it.
            code.store(self.levels + count, binary("max", level, load(self.levels + before)))
            code.store(self.sizes + count, size)
            code.store(
                self.gains + count, load(self.gains + before) + total * binary("max", level, load(code["floor"]))
            )

    def write(self, count: Expr) -> None:
        code = self._code
        left = code.variable("left", count)
        with code.while_(left > ZERO):
            start = code.let("start", left - load(self.sizes + left))
            with code.for_("place", start, left) as place:
                code.store(self._end + place * self._direction, load(self.levels + left))
            code.assign(left, start)
