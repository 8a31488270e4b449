"""The loop IR of the two routines that solve ALS's small systems for every model at once."""

from collections.abc import Callable
from functools import cache

from tcomp.decompose.als.updates.tableau import LANES, Model, larger, tableau_routine
from tcomp.decompose.routine import Routine, read, real, whole
from tcomp.ir.loops import FALSE, INDEX, ONE, TASK, TRUE, ZERO, Expr, convert, load, select

_LARGEST_INVERTED = 160  # LAPACK's blocking wins from about this rank
_PIVOTS_PER_COMPONENT = 40  # guards against cycling caused by rounding; a warm start needs far fewer than one
_UNSTABLE = 1e4  # Undoing a pivot this large amplifies rounding errors by about as much.
_ATTEMPTS = 5


@cache
def inverses() -> Routine:
    """Fill each model's block of `right`, the matrix by which the MTTKRP is multiplied to give the factor.

    A model that is too large or too near singular is marked in `left`, for LAPACK.
    """
    code = tableau_routine("inverses")
    code.array("right", code["panels"], code["width"], code["width"])
    code.array("left", code["panels"] * code["width"], dtype=INDEX.name)
    with code.for_share("model", load(code["models"])) as number:
        model = Model(code, number)
        right = code.let("right", code["right"] + model.panel * model.width * model.width)
        inverse_trace = code.variable("inverse_trace", real(0))
        code.assign(model.singular, whole(_LARGEST_INVERTED) < model.rank)
        with code.if_(model.rank <= _LARGEST_INVERTED):
            model.write_normal(model.rows)
            with code.for_("k", ZERO, model.rank) as k:
                model.pivot(k)
            with model.for_columns("r") as (r, row):
                with model.for_columns("s") as (s, column):
                    entry = load(model.rows + (r * model.stride + s)) * load(model.unscale + r) * load(model.shrink + s)
                    code.store(right + (row * model.width + column), entry)
                code.assign(inverse_trace, inverse_trace + load(model.diagonal(r)))
        trace = convert(model.rank, "float64") * (real(1) + model.ridge)
        # The product of the traces bounds the condition number.
        with code.if_(model.singular | (real(0.1) < trace * inverse_trace * model.tiny)):
            code.store(code["left"] + number, ONE)
    return code


@cache
def row_solutions(dtype: str, nonneg: bool, by_row: bool) -> Routine:
    """Solve for each row of `factor` in turn, starting from the active set of its current values.

    With `by_row`, each row has its own normal matrix of unnormalised columns, packed as the table `pairs` says.
    """
    code = tableau_routine("row_solutions")
    panels, length, width = code.numbers("panels", "length", "width")
    for name in ("factor", "mttkrp"):
        code.array(name, panels, length, width, dtype=dtype)
    if by_row:
        code.array("normals", panels, length, *code.numbers("pair_count"), dtype=dtype)
        code.array("pairs", width, width, dtype=INDEX.name)
    first, end = code.share(length, TASK, code.tasks)
    with code.for_("model", ZERO, load(code["models"])) as number:
        model = Model(code, number)
        system = _RowSystem(model, dtype, nonneg)
        if not by_row:
            system.read_normal(None)
        with code.for_("i", first, end) as i:
            code.poll()
            row = code.let("row", model.panel * length + i)
            if by_row:
                normal = code.let("normal", code["normals"] + row * code["pair_count"])
                system.read_normal(lambda at: read(normal + load(code["pairs"] + at)))
            system.solve(code.let("start", row * model.width))
    return code


class _RowSystem:
    def __init__(self, model: Model, dtype: str, nonneg: bool) -> None:
        self.model, self.code, self.dtype, self.nonneg = model, model.code, dtype, nonneg
        self.original = model.take_rows(model.rank + 1)  # the tableau before any pivot
        self.passive = model.take_rows(ONE)  # 1 for each component that is pivoted, or is about to be
        self.largest = self.code.variable("largest", real(0))  # the largest diagonal entry
        self.unit = self.code.variable("unit", real(1))  # its reciprocal, by which the tableau is scaled

    def read_normal(self, raw_entry: Callable[[Expr], Expr] | None) -> None:
        code, model, largest = self.code, self.model, self.largest
        model.write_normal(self.original, raw_entry)
        code.assign(largest, real(0))
        with code.for_("r", ZERO, model.rank) as r:
            code.assign(largest, larger(largest, load(self.original + (r * model.stride + r))))
        code.assign(self.unit, select(real(1e-300) < largest, real(1) / largest, real(0)))

    def solve(self, start: Expr) -> None:
        code, model = self.code, self.model
        factor, size = code["factor"] + start, code.variable("size", real(0))
        with model.for_columns("r") as (r, column):
            right = read(code["mttkrp"] + (start + column)) * load(model.unscale + r)
            right = code.let("right", right)
            code.store(self.original + (model.rank * model.stride + r), real(0) - right)
            code.assign(size, larger(size, larger(right, real(0) - right)))
            free = real(0) < read(factor + column) if self.nonneg else TRUE
            code.store(self.passive + r, select(free, real(1), real(0)))

        # A singular system is tried again with a slight ridge, which gives the solution of least length. One more
        # try, with the ridge centred on that solution, removes its bias.
        ridge, attempts = code.variable("ridge", real(0)), code.variable("attempts", ZERO)
        again, biased = code.variable("again", TRUE), code.variable("biased", FALSE)
        with code.while_(again & (attempts < _ATTEMPTS)):
            self._start(ridge)
            code.assign(again, FALSE)
            if self.nonneg:
                with code.if_(self._exchange(code.let("noise", size * self.unit * real(-1e-14)))):
                    code.assign(again, TRUE)
            with code.if_(biased):
                with code.for_("r", ZERO, model.rank) as r:
                    constant = self.original + (model.rank * model.stride + r)
                    code.store(constant, load(constant) - ridge * self.largest * self._solution(r))
                code.assign(biased, FALSE)
                code.assign(again, TRUE)
            with code.if_(model.singular & ridge.equals(real(0))):
                code.assign(ridge, model.tiny)
                code.assign(biased, TRUE)
                code.assign(again, TRUE)
            code.assign(attempts, attempts + 1)

        with model.for_columns("r") as (r, column):
            value = code.let("value", self._solution(r) * load(model.shrink + r))
            code.store(factor + column, convert(larger(value, real(0)) if self.nonneg else value, self.dtype))

    def _solution(self, r: Expr) -> Expr:
        return load(self.model.constants + r) * load(self.passive + r)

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
        """Pivot until the active set is optimal, and return whether the pivots lost too much precision."""
        code, model = self.code, self.model
        k, unstable = code.variable("k", ZERO), code.variable("unstable", FALSE)
        pivots = code.variable("pivots", model.rank * _PIVOTS_PER_COMPONENT)
        with code.while_((k < model.rank) & pivots.differs(0)):
            current = code.let("current", k)
            code.assign(k, k + 1)
            with code.if_(load(model.constants + current) < noise):
                code.assign(unstable, unstable | (real(_UNSTABLE) < load(model.diagonal(current))))
                model.pivot(current)
                code.store(self.passive + current, real(1) - load(self.passive + current))
                code.assign(pivots, pivots - 1)
                code.assign(k, ZERO)
        return unstable
