"""Lowers a scheduled kernel to loop IR, whatever the formats of its operands."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from tcomp.codegen.context import Context, Cursor, Scope, Temporary
from tcomp.codegen.lowering.iteration import Body, lane_loop, lower_loop
from tcomp.codegen.lowering.levels import clear_tables, first_child, holds_entries
from tcomp.codegen.results.dense import DenseWriter
from tcomp.codegen.results.sparse import AppendingWriter, WorkspaceWriter
from tcomp.codegen.results.tree import TreeWriter
from tcomp.codegen.running_sum import RunningSum
from tcomp.ir.algebra import Access, Addition, Apply, Expression, Number, Product
from tcomp.ir.levels import Kind
from tcomp.ir.loops import (
    FALSE,
    TASK,
    TRUE,
    ZERO,
    Binary,
    Constant,
    Expr,
    Function,
    Load,
    Module,
    Prefetch,
    Reduce,
    Type,
    Unary,
    Variable,
    binary,
    convert,
    load,
    or_zero,
    widen,
)
from tcomp.ir.nest import RESULT, Accumulate, Assemble, Kernel, Loop, Nest, Operand, Where, read_by
from tcomp.ir.operations import SUM, Point
from tcomp.ir.parameters import Parameter

Writer = DenseWriter | AppendingWriter | WorkspaceWriter


def lower(kernel: Kernel) -> Module:
    context = Context(kernel)
    functions = []
    for phase in ("count", "compute") if kernel.result.sparse else ("compute",):
        _Lowering(context, counting=phase == "count").run()
        functions.append(Function(phase, context.take()))
    if kernel.tasks.conflict in ("boundary", "private"):
        _dense_writer(kernel).merge(context)
        functions.append(Function("merge", context.take()))
    return Module(kernel.name, tuple(context.parameters.items()), tuple(functions))


def _dense_writer(kernel: Kernel) -> type[DenseWriter]:
    return TreeWriter if kernel.tasks.fan_in else DenseWriter


class _Lowering:
    """Lowers one phase. The count phase walks the same nest as the compute phase; LLVM deletes its unused values."""

    def __init__(self, context: Context, counting: bool) -> None:
        self.context, self.kernel, self.counting = context, context.kernel, counting
        self.writer: Writer
        if not self.kernel.result.sparse:
            self.writer = _dense_writer(self.kernel)(context)
        else:
            self.writer = (WorkspaceWriter if self.kernel.result.scattered else AppendingWriter)(context, counting)

    def run(self) -> None:
        for operand in self.kernel.operands:
            clear_tables(self.context, operand)
        self.nest(self.kernel.body, Scope({operand.name: Cursor(operand) for operand in self.kernel.operands}))
        self.writer.finish()

    def nest(self, nest: Nest, scope: Scope) -> None:
        match nest:
            case Loop(index, body):
                if isinstance(self.writer, DenseWriter):
                    self.writer.before_loop(index)
                lower_loop(self.context, nest, scope, partial(self.nest, body), partial(self.prefetch, scope))
            case Where(temporary, (), Accumulate(_, value), consumer, None):
                result, present = self.value(value, scope)
                named = Temporary(self.context.let(temporary.tensor, result), (), self.context.let("present", present))
                self.nest(consumer, scope.holding(temporary.tensor, named))
            case Where():
                self.where(nest, scope)
            case Assemble(body):
                assert not isinstance(self.writer, DenseWriter)
                with self.writer.assembling(scope):
                    self.nest(body, scope)
            case Accumulate():
                self.accumulate(nest, scope)

    def where(self, where: Where, scope: Scope) -> None:
        context, name = self.context, where.temporary.tensor
        home: Expr
        running, unrolled = None, False
        if where.block:
            block = self.scratch_block(where, scope)
            scratch = Parameter("scratch", name, indices=block)
            home = context.let(name, context.task_part(scratch, f"{name}_scratch", context.total_type(name)))
            if not self.counting:
                context.reset(home, context.volume(block))
        else:
            block = ()
            type = context.element.over(context.lanes_over(where.temporary.indices, scope))
            loop = _innermost_scalar_sum(where, type)
            unrolled = loop in self.kernel.unrolled
            # Such a sum is bound by the latency of addition, so unless it has lanes it gets two accumulators.
            chains = 2 if loop and not unrolled else 1
            running = RunningSum(context, name, type, self.kernel.reduction, chains, name in self.kernel.long_sums)
            home = running.value
        filled = TRUE if self.always_fills(scope) else context.variable(f"{name}_filled", FALSE)
        scope = scope.holding(name, Temporary(home, block, filled, running))
        self.nest(where.producer, scope)
        if running:
            # The GPU passes take the loop in one version.
            running.finish(may_copy_loop=not self.kernel.team, unrolled=unrolled)
        if where.save:
            self.each(where.block, scope, partial(self.save, where.temporary, where.save))
        self.nest(where.consumer, scope)

    def scratch_block(self, where: Where, scope: Scope) -> tuple[str, ...]:
        lanes = self.kernel.lanes
        inside_lanes = lanes and self.context.lanes_over(where.temporary.indices, scope)
        return (*where.block, lanes.index) if lanes and inside_lanes else where.block

    def always_fills(self, scope: Scope) -> bool:
        """Whether a temporary is sure to get a term: nothing can be absent, or it sums a lone operand's fibre."""
        sparse = [cursor for cursor in scope.cursors.values() if cursor.operand.levels]
        if self.kernel.is_guarded:
            return False
        if not sparse:
            return True
        if len(sparse) != 1 or not sparse[0].depth or sparse[0].present != TRUE:
            return False
        operand = sparse[0].operand
        whole = self.kernel.tasks.operand == operand.name and len(set(operand.loops)) == len(operand.loops)
        return whole and operand.levels[0].kind != Kind.DENSE

    def each(self, indices: tuple[str, ...], scope: Scope, body: Body) -> None:
        if not indices:
            body(scope)
        elif self.kernel.lanes and indices[0] == self.kernel.lanes.index:
            lane_loop(self.context, scope, lambda inner: self.each(indices[1:], inner, body))
        else:
            with self.context.for_(indices[0], ZERO, self.context.length(indices[0])) as coordinate:
                self.each(indices[1:], scope.at(indices[0], coordinate), body)

    def save(self, temporary: Access, memo: Operand, scope: Scope) -> None:
        (owner,) = (cursor for cursor in scope.cursors.values() if cursor.operand.levels)
        self.context.overwrite(memo.name, self.address(memo, owner.position, scope), self.value(temporary, scope)[0])

    def accumulate(self, accumulate: Accumulate, scope: Scope) -> None:
        context, target = self.context, accumulate.target
        value, present = self.value(accumulate.value, scope)
        # A value such as `stored(X(i,r))` is the same in every lane, but each lane is still a term of a sum over `r`.
        value = widen(value, context.lanes_over(accumulate.value.free, scope))
        lanes = context.lanes_over(target.indices, scope)
        across_lanes = value.type.lanes and not lanes
        value = Reduce(context.element, self.kernel.reduction.operator, value) if across_lanes else widen(value, lanes)
        if self.add_without_branch(accumulate, scope, value, present):
            return
        with context.if_(TRUE if present == scope.known else present):
            if target.tensor == RESULT:
                self.writer.add(scope, value, accumulate.once)
                return
            temporary = scope.temporaries[target.tensor]
            if isinstance(temporary.filled, Variable):
                context.assign(temporary.filled, TRUE)
            if temporary.running:
                temporary.running.add(value)
            elif not self.counting:
                context.reduce_into(temporary.home + context.offset(temporary.block, scope.coordinates), value)

    def add_without_branch(self, accumulate: Accumulate, scope: Scope, value: Expr, present: Expr) -> bool:
        """No predictor foresees what a table holds, so a term that is looked up in one is added even if it is zero."""
        temporary = scope.temporaries.get(accumulate.target.tensor)
        operands = (operand for operand in self.kernel.operands if operand.name in read_by(accumulate))
        is_looked_up = any(len(operand.levels) - 1 in operand.tabled for operand in operands)
        if not (is_looked_up and temporary and temporary.running and self.kernel.reduction == SUM):
            return False
        if term := _zero_unless(present, value):
            temporary.running.add(term)
            if isinstance(temporary.filled, Variable):
                self.context.assign(temporary.filled, temporary.filled | present)
        return bool(term)

    def value(self, expression: Expression, scope: Scope) -> tuple[Expr, Expr]:
        """Return an expression's value and the condition under which it is present. An absent value is undefined."""
        context = self.context
        match expression:
            case Number(value):
                return Constant(context.element, value), TRUE
            case Product(parts):
                values, conditions = zip(*(self.value(part, scope) for part in parts), strict=True)
                # Scalars go first, so that they are multiplied before they are broadcast.
                ordered = sorted((value for value in values if value != Constant(context.element, 1)), key=_is_vector)
                return reduce(Expr.__mul__, ordered or values[:1]), reduce(Expr.__and__, conditions)
            case Addition(parts):
                terms = [self.value(part, scope) for part in parts]
                zeroed = (or_zero(present, value) for value, present in terms)
                return reduce(Expr.__add__, zeroed), reduce(Expr.__or__, (present for _, present in terms))
            case Apply((Access(_, (index,)),), "coordinate"):
                return convert(scope.coordinates[index], self.kernel.dtype), TRUE
            case Apply(parts):
                terms = [self.value(part, scope) for part in parts]
                function, at = expression.definition, Point(context.let, [or_zero(on, value) for value, on in terms])
                supported = reduce(Expr.__or__, [terms[place][1] for place in function.support] or [TRUE])
                return function.code(at), supported & function.condition(at)
            case Access(name, indices) if name in scope.temporaries:
                temporary = scope.temporaries[name]
                if not temporary.block:
                    return temporary.home, temporary.filled
                address = temporary.home + context.offset(temporary.block, scope.coordinates)
                return convert(load(address, context.lanes_over(indices, scope)), self.kernel.dtype), temporary.filled
            case Access(name):
                cursor = scope.cursors[name]
                operand = cursor.operand
                if operand.format and not operand.memo and operand.format.value_type is None:
                    return Constant(context.element, 1), cursor.present
                address = self.address(operand, cursor.position, scope)
                stored = load(address, context.lanes_over(operand.block, scope), cursor.present)
                return convert(stored, self.kernel.dtype), holds_entries(context, cursor)
        raise AssertionError(f"the scheduler leaves no sum inside an expression: {expression}")

    def address(self, operand: Operand, position: Expr, scope: Scope) -> Expr:
        stored = operand.format.value_type if operand.format and not operand.memo else None
        values = self.context.buffer(Parameter("values", operand.name), operand.name, stored)
        # Tasks that share a node keep a partial sum each. Shifting by the task's number gives them separate rows.
        row = position + TASK if operand.memo else position
        return values + self.context.offset(operand.block, scope.coordinates, row)

    def prefetch(self, scope: Scope, index: str, soon: Expr) -> None:
        """Prefetch row `soon` of each dense matrix whose rows `index` selects, and the start of each CSR matrix's."""
        for operand in self.kernel.operands:
            if operand.format and operand.loops[0] == index and operand.levels[0].kind == Kind.DENSE:
                # In a blocked format, `soon` mixes the digits of two entries, and may lie past the last row.
                root = binary("min", soon, self.context.length(index) - 1)
                position, coordinate = first_child(self.context, Cursor(operand).down(root))
                self.context.add(Prefetch(coordinate, 1))
                if operand.format.value_type and not operand.block and not self.counting:
                    self.context.add(Prefetch(self.address(operand, position, scope), 1))
        if self.counting or not self.kernel.lanes or not scope.lanes:
            return
        row, later = (index, self.kernel.lanes.index), scope.at(index, soon)
        for operand in self.kernel.operands:
            if operand.block == row and not operand.levels:
                self.context.add(Prefetch(self.address(operand, ZERO, later), scope.lanes))
        if isinstance(self.writer, DenseWriter) and self.kernel.result.block == row:
            self.context.add(Prefetch(self.writer.address(later), scope.lanes))


def _innermost_scalar_sum(where: Where, type: Type) -> str | None:
    """Return the loop that produces a temporary, if it has no loop inside it and adds up single floats."""
    match where.producer:
        case Loop(index, Accumulate()) if not type.lanes and type.name.startswith("float"):
            return index
    return None


def _zero_unless(condition: Expr, term: Expr) -> Expr | None:
    """Return a product of scalar loads as one that is zero unless the condition holds, or None for any other term.

    Each load reads a zero instead, since zero times NaN would be NaN, and x86 selects between floats by a branch.
    """
    match term:
        case _ if term.type.lanes:
            return None
        case Constant():
            return or_zero(condition, term)
        case Load(_, _, when):
            return replace(term, when=condition if when == condition else when & condition)
        case Unary(_, "convert", operand) if narrow := _zero_unless(condition, operand):
            return replace(term, operand=narrow)
        case Binary(_, "*", left, right):
            first, second = _zero_unless(condition, left), _zero_unless(condition, right)
            return first * second if first and second else None
    return None


def _is_vector(value: Expr) -> bool:
    return value.type.lanes is not None
