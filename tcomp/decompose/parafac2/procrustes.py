"""The nearest matrix with orthonormal columns to each of many small ones, by one-sided Jacobi rotations.

LAPACK would spend most of its time on each call's overhead. Rotations also keep the result orthonormal however
ill-conditioned the matrix is, which the inverse root of its Gram matrix would not.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from tcomp.decompose.routine import Routine, read, real, whole
from tcomp.ir.loops import ONE, TASK, ZERO, Clear, Expr, MathCall, Reduce, binary, load, select, widen
from tcomp.ir.machine import Machine
from tcomp.tensor.arrays import Array, aligned_zeros

_LANES, _TASKS_PER_THREAD, _MOST_SWEEPS = 4, 4, 40
_ORTHOGONAL = 1e-14  # the cosine between two columns
_PULL = 1e-13  # So much of the last result is added, to settle the directions that the matrix leaves open.
_TINY = 1e-290


def procrustes(targets: Array, results: Array, starts: Array, machine: Machine) -> Callable[[], None]:
    """Return a call that replaces each block of rows in `results`, which begin at `starts`. None may be singular."""
    rank, tallest = results.shape[1], int(np.diff(starts).max())
    # Each task has room for the tallest block. More tasks than such blocks would fill could not end any sooner.
    tasks = min(len(starts) - 1, machine.threads * _TASKS_PER_THREAD, 2 * len(results) // tallest)
    scratch = aligned_zeros((tasks, rank, _padded(rank) + _padded(tallest)), "float64")
    arrays = {"targets": targets, "results": results, "starts": starts[:-1], "ends": starts[1:], "scratch": scratch}
    return partial(_routine(results.dtype.name, rank).bind(machine.target, tasks, **arrays), machine.threads)


def _padded(count: int) -> int:
    return count + -count % _LANES


def _call(function: str, value: Expr) -> Expr:
    return MathCall(value.type, f"llvm.{function}", value)


@cache
def _routine(dtype: str, rank: int) -> Routine:
    """A column of the scratch has a column of the identity above that of the block, so they are rotated together."""
    code = Routine("procrustes")
    length, count, stride = code.numbers("length", "count", "stride")
    targets, results = (code.array(name, length, rank, dtype=dtype) for name in ("targets", "results"))
    starts, ends = (code.array(name, count, dtype="int64") for name in ("starts", "ends"))
    scratch, top = code.array("scratch", code.tasks, rank, stride) + TASK * rank * stride, _padded(rank)
    with code.for_share("block", count) as block:
        first = code.let("first", load(starts + block))
        rows = code.let("rows", load(ends + block) - first)
        end = code.let("end", ((rows + (_LANES - 1)) & -_LANES) + top)
        target, result = code.let("target", targets + first * rank), code.let("result", results + first * rank)
        peak = code.variable("peak", real(_TINY))
        with code.for_("place", ZERO, rows * rank) as place:
            code.assign(peak, binary("max", peak, _call("fabs", read(target + place))))
        scale = code.let("scale", real(1) / peak)
        with code.for_("column", ZERO, whole(rank)) as column:
            own = code.let("own", scratch + column * stride)
            code.add(Clear(own, end))
            code.store(own + column, real(1))
            with code.for_("row", ZERO, rows) as row:
                entry = row * rank + column
                code.store(own + top + row, read(target + entry) * scale + read(result + entry) * real(_PULL))
        _orthogonalise(code, scratch, stride, rank, end)
        with code.for_("column", ZERO, whole(rank)) as column:
            own = code.let("own", scratch + column * stride)
            square, _, _ = _products(code, own, own, whole(top), end)
            code.store(own, load(own, rank) * (real(1) / _call("sqrt", binary("max", square, real(_TINY)))))
        with code.for_("row", ZERO, rows) as row:
            total = code.variable("total", widen(real(0), rank))
            with code.for_("column", ZERO, whole(rank)) as column:
                own = code.let("own", scratch + column * stride)
                code.assign(total, total + load(own, rank) * load(own + top + row))
            code.store(result + row * rank, total)
    return code


def _orthogonalise(code: Routine, scratch: Expr, stride: Expr, rank: int, end: Expr) -> None:
    sweep, last = code.variable("sweep", ZERO), code.variable("last", ONE)
    with code.while_(sweep < last):
        code.assign(sweep, sweep + 1)
        with code.for_("column", ZERO, whole(rank - 1)) as column, code.for_("other", column + 1, whole(rank)) as other:
            pair = code.let("left", scratch + column * stride), code.let("right", scratch + other * stride)
            left, right, inner = _products(code, *pair, whole(_padded(rank)), end)
            with code.if_(left * right * real(_ORTHOGONAL**2) < inner * inner):
                code.assign(last, binary("min", sweep + 1, _MOST_SWEEPS))
                half = code.let("half", (right - left) * real(0.5))
                root = code.let("root", _call("sqrt", half * half + inner * inner))
                tangent = code.let("tangent", inner / (half + select(half < real(0), -root, root)))
                cosine = code.let("cosine", real(1) / _call("sqrt", real(1) + tangent * tangent))
                sine = code.let("sine", cosine * tangent)
                with code.stepped_for("place", ZERO, end, _LANES) as place:
                    x, y = (code.let("entries", load(own + place, _LANES)) for own in pair)
                    code.store(pair[0] + place, x * cosine - y * sine)
                    code.store(pair[1] + place, x * sine + y * cosine)


def _products(code: Routine, left: Expr, right: Expr, start: Expr, end: Expr) -> list[Expr]:
    """Return the squared lengths of two columns, and their inner product."""
    sums = [code.variable("sums", widen(real(0), _LANES)) for _ in range(3)]
    with code.stepped_for("place", start, end, _LANES) as place:
        x, y = (code.let("entries", load(own + place, _LANES)) for own in (left, right))
        for total, term in zip(sums, (x * x, y * y, x * y), strict=True):
            code.assign(total, total + term)
    return [code.let("sum", Reduce(total.type.over(None), "+", total)) for total in sums]
