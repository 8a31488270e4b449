"""The loop IR of the two routines that solve ALS's small systems for every model at once."""

from tcomp.cp.tableau import LANES, Model, Routine, larger, read, real
from tcomp.ir.loops import (
    FALSE,
    INDEX,
    ONE,
    TASK,
    TRUE,
    ZERO,
    Constant,
    Expr,
    Module,
    binary,
    convert,
    load,
    select,
)

_LARGEST_INVERTED = 160  # LAPACK's blocking wins from about this rank
_PIVOTS_PER_COMPONENT = 40  # a bound on cycling by rounding; a warm start needs far less than one
_UNSTABLE = 1e4  # undoing a pivot this large has cost that many times the precision
_ATTEMPTS = 4


def inverses() -> Module:
    """Invert each model's block of `normals`. Those that are too large or too near singular are listed in `left`."""
    code = Routine("inverses")
    left, count = code.array("left", INDEX.name), code.variable("count", ZERO)
    with code.for_models() as model:
        corner = code.let("corner", model.panel * model.width * model.width)
        trace, inverse_trace = code.variable("trace", real(0)), code.variable("inverse_trace", real(0))
        code.assign(model.singular, Constant(INDEX, _LARGEST_INVERTED) < model.rank)
        with code.if_(model.rank <= _LARGEST_INVERTED):
            with model.for_columns("r") as (r, row):
                with model.for_columns("s") as (s, column):
                    entry = load(code.array("normals") + (corner + row * model.width + column))
                    code.store(model.rows + (r * model.stride + s), entry)
                code.store(model.diagonal(r), larger(load(model.diagonal(r)), real(1)))  # a dead column has 0
                code.assign(trace, trace + load(model.diagonal(r)))
            with code.for_("k", ZERO, model.rank) as k:
                model.pivot(k)
            with model.for_columns("r") as (r, row):
                with model.for_columns("s") as (s, column):
                    entry = load(model.rows + (r * model.stride + s))
                    code.store(code.array("inverses") + (corner + row * model.width + column), entry)
                code.assign(inverse_trace, inverse_trace + load(model.diagonal(r)))
        # The product of the traces bounds the condition number.
        with code.if_(model.singular | (real(0.1) < trace * inverse_trace * model.tiny)):
            code.assign(count, count + 1)
            code.store(left + count, model.number)
    code.store(left, count)
    return code.module()


def row_solutions(dtype: str, nonneg: bool, by_row: bool) -> Module:
    """Solve for each row of `factor` in turn, starting from the active set that it holds.

    `by_row`: each row has a normal matrix of its own, of raw columns, with the entry for a pair of them at `pairs`.
    """
    code = Routine("row_solutions")
    length, tasks = code.number("length"), code.number("tasks")
    first = code.let("first", binary("/", length * TASK, tasks))
    end = code.let("end", binary("/", length * (TASK + 1), tasks))
    with code.for_models() as model:
        system = _RowSystem(model, dtype, nonneg)
        if not by_row:
            system.read_normal(code.array("normals") + model.panel * model.width * model.width, raw=False)
        with code.for_("i", first, end) as i:
            row = code.let("row", model.panel * length + i)
            if by_row:
                system.read_normal(code.array("normals", dtype) + row * code.number("pair_count"), raw=True)
            system.solve(code.let("start", row * model.width))
    return code.module()


class _RowSystem:
    def __init__(self, model: Model, dtype: str, nonneg: bool) -> None:
        self.model, self.code, self.dtype, self.nonneg = model, model.code, dtype, nonneg
        self.original = model.take_rows(model.rank + 1)  # the tableau before any pivot
        self.passive = model.take_rows(ONE)  # 1 for each component that is pivoted, or is about to be
        self.unit = self.code.variable("unit", real(1))  # what brings the largest diagonal entry to 1

    def _by_column(self, name: str, column: Expr) -> Expr:
        return load(self.code.array(name) + (self.model.panel * self.model.width + column))

    def read_normal(self, normal: Expr, raw: bool) -> None:
        code, model = self.code, self.model
        largest = code.variable("largest", real(0))
        with model.for_columns("r") as (r, row):
            target = code.let("target", self.original + r * model.stride)
            with model.for_columns("s") as (s, column):
                at = row * model.width + column
                entry = read(normal + (load(code.array("pairs", INDEX.name) + at) if raw else at))
                scale = self._by_column("unscale", row) * self._by_column("unscale", column) if raw else real(1)
                code.store(target + s, entry * scale)
            code.store(target + r, load(target + r) + load(code.array("reg")))
            code.assign(largest, larger(largest, load(target + r)))
        code.assign(self.unit, select(real(1e-300) < largest, binary("/", real(1), largest), real(0)))

    def solve(self, start: Expr) -> None:
        code, model = self.code, self.model
        factor, size = code.array("factor", self.dtype) + start, code.variable("size", real(0))
        with model.for_columns("r") as (r, column):
            right = code.let("right", read(code.array("mttkrp", self.dtype) + (start + column)))
            right = code.let("right", right * self._by_column("unscale", column))
            code.store(self.original + (model.rank * model.stride + r), real(0) - right)
            code.assign(size, larger(size, larger(right, real(0) - right)))
            free = real(0) < read(factor + column) if self.nonneg else TRUE
            code.store(self.passive + r, select(free, real(1), real(0)))

        # A singular system is tried again with a slight ridge, which gives the solution of least length.
        ridge, attempts = code.variable("ridge", real(0)), code.variable("attempts", ZERO)
        again = code.variable("again", TRUE)
        with code.while_(again & (attempts < _ATTEMPTS)):
            self._start(ridge)
            code.assign(again, FALSE)
            if self.nonneg:
                with code.if_(self._exchange(code.let("noise", size * self.unit * real(-1e-14)))):
                    code.assign(again, TRUE)
            with code.if_(model.singular & ridge.equals(real(0))):
                code.assign(ridge, model.tiny)
                code.assign(again, TRUE)
            code.assign(attempts, attempts + 1)

        with model.for_columns("r") as (r, column):
            value = load(model.constants + r) * load(self.passive + r) * self._by_column("shrink", column)
            value = code.let("value", value)
            code.store(factor + column, convert(larger(value, real(0)) if self.nonneg else value, self.dtype))

    def _start(self, ridge: Expr) -> None:
        code, model = self.code, self.model
        with model.for_vectors((model.rank + 1) * model.stride) as at:
            code.store(model.rows + at, load(self.original + at, LANES) * self.unit)
        with code.if_(real(0) < ridge), code.for_("k", ZERO, model.rank) as k:
            code.store(model.diagonal(k), load(model.diagonal(k)) + ridge)
        code.assign(model.singular, FALSE)
        with code.for_("k", ZERO, model.rank) as k, code.if_(real(0) < load(self.passive + k)):
            model.pivot(k)

    def _exchange(self, noise: Expr) -> Expr:
        """Pivot until the active set is optimal. Returns whether that took too much of the precision."""
        code, model = self.code, self.model
        k, unstable = code.variable("k", ZERO), code.variable("unstable", FALSE)
        pivots = code.variable("pivots", model.rank * _PIVOTS_PER_COMPONENT)
        with code.while_((k < model.rank) & (ZERO < pivots)):
            current = code.let("current", k)
            code.assign(k, k + 1)
            with code.if_(load(model.constants + current) < noise):
                code.assign(unstable, unstable | (real(_UNSTABLE) < load(model.diagonal(current))))
                model.pivot(current)
                code.store(self.passive + current, real(1) - load(self.passive + current))
                code.assign(pivots, pivots - 1)
                code.assign(k, ZERO)
        return unstable
