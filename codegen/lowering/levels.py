"""Access to one level of a sparse operand: the range of a position's children, their coordinates, and search."""

from dataclasses import replace

from tcomp.codegen.context import Context, Cursor
from tcomp.ir.levels import Kind
from tcomp.ir.loops import ONE, TRUE, ZERO, Clear, Expr, Variable, binary, convert, load_index, select
from tcomp.ir.nest import Operand
from tcomp.ir.parameters import LEVEL_RANGES, Parameter


def level_size(context: Context, operand: Operand, depth: int) -> Expr:
    return context.scalar(Parameter("size", operand.name, depth), f"{operand.name}_size{depth}")


def children(context: Context, cursor: Cursor) -> tuple[Expr, Expr]:
    """Return the range of a cursor's children that this task visits. It is empty where the operand is absent."""
    operand, depth = cursor.operand, cursor.depth
    assert operand.format
    divided = context.kernel.tasks.operand == operand.name
    if operand.format.levels[depth].kind == Kind.FLAGGED:  # its flags mark where each fibre in the range ends
        return _task_range(context, depth)
    if depth == 0:
        start, stop = _task_range(context, 0) if divided else (ZERO, level_size(context, operand, 0))
    else:
        name = f"{operand.name}_pointers{depth}"
        pointers = context.buffer(Parameter("pointers", operand.name, depth), name, operand.format.pointer_width)
        start, stop = (load_index(pointers + (cursor.position + side), cursor.present) for side in (0, 1))
        if divided:
            first, end = _task_range(context, depth)
            start, stop = binary("max", start, first), binary("min", stop, end)
    return context.let("start", start), context.let("stop", stop)


def holds_entries(context: Context, cursor: Cursor) -> Expr:
    """Whether any entry lies under a cursor. Only a dense level has positions with none."""
    if not cursor.depth or cursor.operand.levels[cursor.depth - 1].kind != Kind.DENSE:
        return cursor.present
    start, stop = children(context, cursor)
    return start < stop


def _task_range(context: Context, depth: int) -> tuple[Expr, Expr]:
    return context.task_field(LEVEL_RANGES + 2 * depth), context.task_field(LEVEL_RANGES + 2 * depth + 1)


def is_last_child(context: Context, operand: Operand, depth: int, position: Expr) -> Expr:
    flags = context.buffer(Parameter("flags", operand.name, depth), f"{operand.name}_flags{depth}", "uint8")
    return (load_index(flags + (position >> 3)) >> (position & 7) & 1).differs(0)


def digit_at(context: Context, operand: Operand, depth: int, position: Expr, when: Expr = TRUE) -> Expr:
    if operand.levels[depth].kind == Kind.DENSE:
        return position
    return load_index(_coordinates(context, operand, depth) + position, when)


def _coordinates(context: Context, operand: Operand, depth: int) -> Expr:
    name = f"{operand.name}_coordinates{depth}"
    return context.buffer(Parameter("coordinates", operand.name, depth), name, operand.levels[depth].width)


def seek(context: Context, cursor: Cursor, position: Variable, stop: Expr, wanted: Expr) -> None:
    """Advance to the first coordinate that is not below `wanted`, in time logarithmic in the distance."""
    step = context.variable("step", ONE)

    def step_falls_short() -> Expr:
        probe = position + step - 1
        return (probe < stop) & (digit_at(context, cursor.operand, cursor.depth, probe, probe < stop) < wanted)

    with context.while_(step_falls_short()):
        context.assign(position, position + step)
        context.assign(step, step << 1)
    with context.while_(step > ONE):
        context.assign(step, step >> 1)
        context.assign(position, position + select(step_falls_short(), step, ZERO))


def first_child(context: Context, cursor: Cursor) -> tuple[Expr, Expr]:
    """Return the position of a cursor's first child, and the address of its coordinate. Neither need exist."""
    start, _ = children(context, cursor)
    return start, _coordinates(context, cursor.operand, cursor.depth) + start


def _table(context: Context, operand: Operand, depth: int) -> Expr:
    """For each coordinate, one more than the position at which this task last saw it, or else zero."""
    assert operand.format
    table = Parameter("scratch", operand.name, depth, (operand.loops[depth],))
    return context.task_part(table, f"{operand.name}_table{depth}", operand.format.pointer_width)


def clear_tables(context: Context, operand: Operand) -> None:
    """Once for each task is enough, since what earlier fibres leave in a table lies outside the range of later ones."""
    for depth in operand.tabled:
        context.add(Clear(_table(context, operand, depth), context.length(operand.loops[depth])))


def fill_table(context: Context, cursor: Cursor) -> Cursor:
    operand, depth = cursor.operand, cursor.depth
    start, stop = children(context, cursor)
    with context.for_(f"{operand.name}_p{depth}", start, stop) as position:
        context.store(_table(context, operand, depth) + digit_at(context, operand, depth, position), position + 1)
    return replace(cursor, tabled=(start, stop))


def locate(context: Context, cursor: Cursor, wanted: Expr) -> Cursor:
    """Descend to a coordinate that an enclosing loop has already fixed."""
    if cursor.operand.levels[cursor.depth].kind == Kind.DENSE:
        return cursor.down(wanted)
    if cursor.tabled:
        (start, stop), name = cursor.tabled, cursor.operand.name
        after = context.let("after", load_index(_table(context, cursor.operand, cursor.depth) + wanted))
        # The distance to a position beyond the stop wraps around, so one comparison tests both ends.
        is_ours = convert(stop - after, "uint64") < convert(stop - start, "uint64")
        return cursor.down(context.let(f"{name}_p{cursor.depth}", after - 1), context.let(f"{name}_found", is_ours))
    start, stop = children(context, cursor)
    if cursor.depth and cursor.operand.levels[cursor.depth].digit == cursor.operand.levels[cursor.depth - 1].digit:
        return cursor.down(start, context.let(f"{cursor.operand.name}_found", start < stop))  # It is on a diagonal.
    position = context.variable(f"{cursor.operand.name}_p{cursor.depth}", start)
    seek(context, cursor, position, stop, wanted)
    inside = position < stop
    found = inside & digit_at(context, cursor.operand, cursor.depth, position, inside).equals(wanted)
    return cursor.down(position, context.let(f"{cursor.operand.name}_found", found))
