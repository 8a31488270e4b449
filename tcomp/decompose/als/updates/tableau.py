"""Loop IR for many small symmetric systems, all solved by one operation: the principal pivot.

A tableau holds y = G x - m as a row for each input and one for the constant. A pivot exchanges an input x_k with its
output y_k, and a second pivot undoes the first. After all of them the rows hold the inverse of G, and the constant row
holds the solution. For x >= 0, the constant row holds x_k where k was pivoted and the gradient elsewhere, so the
optimum is where none of it is negative. Pivoting on the first negative entry gets there (Murty's rule).
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tcomp.decompose.routine import Routine, real
from tcomp.ir.loops import FALSE, INDEX, ONE, TASK, TRUE, ZERO, Clear, Expr, binary, load, select

LANES = 8


def larger(a: Expr, b: Expr) -> Expr:
    return select(a < b, b, a)


def scratch_shape(width: Any) -> tuple[Any, Any]:
    """Each task needs two tableaux and a few more rows, all padded to whole vectors. `width` may be loop IR."""
    return width * 2 + 8, (width + (LANES - 1)) & -LANES


def tableau_routine(name: str) -> Routine:
    """Return a routine with the parameters that `Model` reads."""
    code = Routine(name)
    order, panels, width, _ = code.numbers("order", "panels", "width", "mode")
    code.array("table", panels * width, width + 2, dtype=INDEX.name)
    code.array("models", dtype=INDEX.name)
    code.array("grams", order, panels, width, width)
    code.array("norms", order, panels, width)
    code.array("expected", panels, width)
    code.array("scratch", code.tasks, *scratch_shape(width))
    code.array("ridges", panels, width)
    code.array("tiny")
    return code


class Model:
    """One model's place, read from a row of `Panels.table`, and its tableau."""

    def __init__(self, code: Routine, number: Expr) -> None:
        self.code, self.width = code, code["width"]
        entry = code.let("entry", code["table"] + number * (self.width + 2))
        self.panel, self.rank = code.let("panel", load(entry)), code.let("rank", load(entry + 1))
        self._columns = entry + 2
        self.stride = code.let("stride", (self.rank + (LANES - 1)) & -LANES)
        self._free = code["scratch"] + math.prod(scratch_shape(self.width), start=TASK)
        self.rows = self.take_rows(self.rank + 1)
        self.constants = code.let("constants", self.rows + self.rank * self.stride)
        self._pivot_row = self.take_rows(ONE)
        self.tiny = code.let("tiny", load(code["tiny"]))
        self.ridge = code.let("ridge", load(code["ridges"] + (self.panel * self.width + load(self._columns))))
        self.singular = code.variable("singular", FALSE)
        self.unscale = self.take_rows(ONE)  # the scales that normalise the other modes' Khatri-Rao product
        self.shrink = self.take_rows(ONE)  # one over the expected weight, or 0 for a dead component
        with self.for_columns("r") as (r, column):
            norm = self.over_other_modes("norms", ONE, column)
            for row, divisor in ((self.unscale, norm), (self.shrink, self._expected(column))):
                code.store(row + r, select(real(0) < norm, real(1) / divisor, real(0)))

    def _expected(self, column: Expr) -> Expr:
        return load(self.code["expected"] + (self.panel * self.width + column))

    def over_other_modes(self, name: str, rows: Expr, at: Expr) -> Expr:
        """Multiply one entry over all modes but the updated one. The array has `rows` rows per mode and panel."""
        code, product = self.code, self.code.variable("product", real(1))
        with code.for_("mode", ZERO, code["order"], nonempty=True) as mode:
            entry = load(code[name] + ((mode * code["panels"] + self.panel) * rows * self.width + at))
            code.assign(product, product * select(mode.equals(code["mode"]), real(1), entry))
        return product

    def write_normal(self, target: Expr, raw_entry: Callable[[Expr], Expr] | None = None) -> None:
        """Write the normal matrix of the normalised columns to `target`, with the ridge added.

        `raw_entry` maps an offset in a panel's matrix to the entry for the unnormalised columns. By default that is
        the product of the other modes' Gram matrices.
        """
        code = self.code
        with self.for_columns("r") as (r, row):
            with code.for_("s", ZERO, r + 1, nonempty=True) as s:
                at = code.let("at", row * self.width + load(self._columns + s))
                raw = raw_entry(at) if raw_entry else self.over_other_modes("grams", self.width, at)
                entry = code.let("entry", raw * load(self.unscale + r) * load(self.unscale + s))
                code.store(target + (r * self.stride + s), entry)
                code.store(target + (s * self.stride + r), entry)
            diagonal = target + (r * self.stride + r)
            code.store(diagonal, (load(diagonal) if raw_entry else real(1)) + self.ridge)

    def take_rows(self, count: Expr) -> Expr:
        """Allocate and zero `count` rows of the task's workspace."""
        start = self.code.let("rows", self._free)
        self.code.add(Clear(start, count * self.stride))
        self._free = start + count * self.stride
        return start

    @contextmanager
    def for_columns(self, hint: str) -> Iterator[tuple[Expr, Expr]]:
        """Open a loop over the components. Yields each one's number and its column in the panel."""
        with self.code.for_(hint, ZERO, self.rank, nonempty=True) as component:
            yield component, self.code.let("column", load(self._columns + component))

    @contextmanager
    def for_vectors(self, count: Expr) -> Iterator[Expr]:
        with self.code.for_("vector", ZERO, count >> (LANES.bit_length() - 1), nonempty=True) as vector:
            yield self.code.let("at", vector * LANES)

    def diagonal(self, k: Expr) -> Expr:
        return self.rows + (k * self.stride + k)

    def pivot(self, k: Expr) -> None:
        code, row = self.code, self.code.let("row", self.rows + k * self.stride)
        value = code.let("pivot", load(row + k))
        with code.if_(value < self.tiny):
            code.assign(self.singular, TRUE)
        reciprocal = code.let("reciprocal", binary("/", real(1), larger(value, self.tiny * real(0.5))))
        with self.for_vectors(self.stride) as at:
            code.store(self._pivot_row + at, load(row + at, LANES) * reciprocal)
        with code.for_("other", ZERO, self.rank + 1, nonempty=True) as other:
            target = code.let("target", self.rows + other * self.stride)
            multiple = code.let("multiple", load(target + k))
            with self.for_vectors(self.stride) as at:
                code.store(target + at, load(target + at, LANES) - load(self._pivot_row + at, LANES) * multiple)
            code.store(target + k, real(0) - multiple * reciprocal)
        with self.for_vectors(self.stride) as at:
            code.store(row + at, load(self._pivot_row + at, LANES))
        code.store(row + k, reciprocal)
