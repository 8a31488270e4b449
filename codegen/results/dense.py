"""Writing a dense result: how it is zeroed, where conflicting tasks write, and how their parts are merged."""

from tcomp.codegen.context import Context, Scope
from tcomp.codegen.results.row_carries import RowCarries
from tcomp.ir.loops import ONE, TASK, ZERO, Expr, Variable, binary, load, select
from tcomp.ir.nest import RESULT, Accumulate, Kernel, Loop, Nest, Where, index_of
from tcomp.ir.parameters import END_ROW, FIRST_ROW, SHARED_ROW, Parameter
from tcomp.ir.precision import carries_by_row

_MERGE_LANES = 16


class DenseWriter:
    """Each task zeroes the part that it is about to add to, which also brings that part into its own cache."""

    def __init__(self, context: Context) -> None:
        self.context, self.block = context, context.kernel.result.block
        self.conflict = context.kernel.tasks.conflict
        self.result = self.base = result_of(context)
        self.unwritten: Variable | None = None
        self.prepare()
        self.carries = RowCarries(context, *self._own_rows()) if carries_by_row(context.kernel) else None

    def prepare(self) -> None:
        context = self.context
        size = context.volume(self.block)
        if self.conflict == "private":
            copy = spare_part(context, TASK - 1)
            self.base = context.let("copy", select(TASK.equals(0), self.result, copy))
            context.reset(self.base, size)
        elif self.conflict != "atomic":  # atomic results are zeroed before the launch
            self.row_size = context.volume(self.block[1:])
            self.first = context.let("first_row", context.task_field(FIRST_ROW))
            self.end = context.let("end_row", context.task_field(END_ROW))
            if self.conflict == "boundary":
                self.boundary = context.let("boundary", spare_part(context))
                context.reset(self.boundary, self.row_size)
            if _streams_rows(context.kernel):
                self.unwritten = context.variable("unwritten", self.first)
            elif not _covers_result(context.kernel):
                assert not (loop := context.kernel.tasks.loop) or index_of(loop) == self.block[0]
                self._clear_rows(self.first, self.end)

    def _own_rows(self) -> tuple[Expr, Expr]:
        """Return the range of rows, as `RowCarries` numbers them, that this task may add to, boundary included."""
        context = self.context
        if self.conflict == "private":
            return ZERO, context.volume(self.block[:-1])
        first = binary("max", self.first - 1, 0) if self.conflict == "boundary" else self.first
        return first * context.volume(self.block[1:-1]), self.end * context.volume(self.block[1:-1])

    def _row_start(self, row: Expr) -> Expr:
        offset = row * self.context.length(self.block[-1])
        if self.conflict != "boundary":
            return self.base + offset
        shared = self.boundary + (offset - (self.first - 1) * self.row_size)
        return select(offset < self.first * self.row_size, shared, self.result + offset)

    def before_loop(self, loop: str) -> None:
        if self.unwritten and loop == self.block[0]:  # each tile of lanes passes over the rows again
            self.context.assign(self.unwritten, self.first)

    def address(self, scope: Scope) -> Expr:
        context = self.context
        if self.conflict != "boundary":
            return self.base + context.offset(self.block, scope.coordinates)
        row = scope.coordinates[self.block[0]]
        start = select(row < self.first, self.boundary, self.result + row * self.row_size)
        return start + context.offset(self.block[1:], scope.coordinates)

    def add(self, scope: Scope, value: Expr, once: bool) -> None:
        context = self.context
        if self.unwritten:
            row = scope.coordinates[self.block[0]]
            with context.if_(self.unwritten < row):
                self._clear_rows(self.unwritten, row)
            context.assign(self.unwritten, row + 1)
            context.overwrite(RESULT, self.address(scope), value)
            return
        if once and self.conflict != "atomic":
            context.store(self.address(scope), value)
        else:
            context.reduce_into(self.address(scope), value, atomic=self.conflict == "atomic")
        if self.carries:
            self.carries.count(scope.coordinates, self.address(scope.at(self.block[-1], ZERO)))

    def finish(self) -> None:
        if self.carries:
            self.carries.finish(self._row_start)
        if self.unwritten:
            self._clear_rows(self.unwritten, self.end)

    def _clear_rows(self, first: Expr, end: Expr) -> None:
        self.context.reset(self.result + first * self.row_size, (end - first) * self.row_size)

    @staticmethod
    def merge(context: Context) -> None:
        """Add the boundary rows or the private copies to the result, always in the order of their tasks."""
        block, tasks = context.kernel.result.block, context.scalar(Parameter("tasks"), "tasks")
        if context.kernel.tasks.conflict == "boundary":
            size = context.volume(block[1:])
            with context.for_("other", ONE, tasks) as other:
                row = context.let("row", context.task_field(SHARED_ROW, other))
                with context.if_(row.differs(-1)):
                    source = spare_part(context, other)
                    _add_range(context, result_of(context) + row * size, source, ZERO, size)
            return
        size = context.volume(block)
        share = context.let("share", binary("/", size + tasks - 1, tasks))
        start, stop = context.let("start", share * TASK), context.let("stop", binary("min", share * (TASK + 1), size))
        with context.for_("other", ZERO, tasks - 1) as other:
            _add_range(context, result_of(context), spare_part(context, other), start, stop)


def result_of(context: Context) -> Expr:
    return context.buffer(Parameter("result"), RESULT, context.kernel.result.dtype)


def spare_part(context: Context, task: Expr = TASK) -> Expr:
    """Return the start of a task's boundary row or private copy."""
    return context.task_part(Parameter("spare"), "spare", context.kernel.result.dtype, task)


def _add_range(context: Context, target: Expr, source: Expr, start: Expr, stop: Expr) -> None:
    target, source = context.let("target", target), context.let("source", source)
    at = context.variable("at", start)
    for lanes in (_MERGE_LANES, None):
        with context.while_(at + (lanes or 1) <= stop):
            context.reduce_into(target + at, load(source + at, lanes))
            context.assign(at, at + (lanes or 1))


def _write_loops(kernel: Kernel) -> tuple[list[str], bool]:
    """Return the loops around the write to the result, and whether they write each element at most once."""
    loops: list[str] = []
    nest: Nest = kernel.body
    while isinstance(nest, Loop | Where):
        loops += [nest.index] if isinstance(nest, Loop) else []
        nest = nest.body if isinstance(nest, Loop) else nest.consumer
    return loops, isinstance(nest, Accumulate) and nest.once


def _covers_result(kernel: Kernel) -> bool:
    """Whether every element is stored exactly once, so that nothing needs zeroing."""
    return _write_loops(kernel)[1] and not kernel.is_guarded and not any(operand.levels for operand in kernel.operands)


def _streams_rows(kernel: Kernel) -> bool:
    """Whether whole rows are stored once each, in ascending order, so that only the gaps need zeroing."""
    loops, once = _write_loops(kernel)
    lane = kernel.lanes.index if kernel.lanes else None
    rows = tuple(loop for loop in loops if loop != lane)
    ascending = all(
        level.searchable
        for operand in kernel.operands
        for loop, level in zip(operand.loops, operand.levels, strict=True)
        if loop in rows
    )
    return once and ascending and len(rows) == 1 and rows == kernel.result.block[:1] and not _covers_result(kernel)
