"""Loop IR for many small symmetric systems, all solved by one operation: the principal pivot.

A tableau holds y = G x - m as a row for each input and one for the constant. A pivot exchanges an input x_k with its
output y_k, and a second pivot undoes the first. After all of them the rows hold the inverse of G, and the constant row
holds the solution. For x >= 0, the constant row holds x_k where k was pivoted and the gradient elsewhere, so the optimum
is where none of it is negative. Pivoting on the first negative entry gets there (Murty's rule).
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tcomp.codegen.builder import Builder
from tcomp.ir.loops import (
    FALSE,
    INDEX,
    ONE,
    TASK,
    TRUE,
    ZERO,
    Clear,
    Constant,
    Expr,
    Function,
    Module,
    Store,
    Type,
    Variable,
    binary,
    convert,
    load,
    select,
)
from tcomp.ir.nest import Parameter

LANES = 8
_REAL = Type("float64")


def real(value: float) -> Expr:
    return Constant(_REAL, value)


def read(address: Expr) -> Expr:
    return convert(load(address), _REAL.name)


def larger(a: Expr, b: Expr) -> Expr:
    return select(a < b, b, a)


def scratch_size(width: int) -> int:
    """The numbers that each task needs: two tableaux, and a few rows."""
    return (2 * width + 6) * -(-width // LANES) * LANES


class Routine(Builder):
    """A function over the models of some panels. Its parameters come into being when they are first used."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self._parameters: dict[str, Variable] = {}

    def number(self, name: str) -> Expr:
        return self._parameters.setdefault(name, Variable(INDEX, f"given.{name}"))

    def array(self, name: str, dtype: str = _REAL.name) -> Expr:
        return self._parameters.setdefault(name, Variable(Type(dtype, pointer=True), f"given.{name}"))

    def store(self, address: Expr, value: Expr) -> None:
        self.add(Store(address, value))

    def module(self) -> Module:
        parameters = tuple((Parameter("values", name), variable) for name, variable in self._parameters.items())
        return Module(self._name, parameters, (Function("compute", self.take()),))

    @contextmanager
    def for_models(self) -> Iterator["Model"]:
        with self.for_("model", ZERO, self.number("models")) as number:
            yield Model(self, number)


class Model:
    """One model's place, read from a row of `Panels.table`, and its tableau."""

    def __init__(self, code: Routine, number: Expr) -> None:
        self.code, self.number, self.width = code, number, code.number("width")
        entry = code.let("entry", code.array("table", INDEX.name) + number * (self.width + 2))
        self.panel, self.rank = code.let("panel", load(entry)), code.let("rank", load(entry + 1))
        self._columns = entry + 2
        self.stride = code.let("stride", (self.rank + (LANES - 1)) & -LANES)
        self._free = code.array("scratch") + TASK * code.number("scratch_size")
        self.rows = self.take_rows(self.rank + 1)
        self.constants = code.let("constants", self.rows + self.rank * self.stride)
        self._pivot_row = self.take_rows(ONE)
        self.tiny = code.let("tiny", load(code.array("tiny")))
        self.singular = code.variable("singular", FALSE)

    def take_rows(self, count: Expr) -> Expr:
        """Zeroed scratch."""
        start = self.code.let("rows", self._free)
        self.code.add(Clear(start, count * self.stride))
        self._free = start + count * self.stride
        return start

    @contextmanager
    def for_columns(self, hint: str) -> Iterator[tuple[Expr, Expr]]:
        """Each component's number, and its column in the panel."""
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
