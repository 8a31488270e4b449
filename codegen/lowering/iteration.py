"""Lowers one loop of a nest: over lanes, over a dense range, over one level, or as a merge of several levels."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tcomp.codegen.context import Context, Cursor, Scope
from tcomp.codegen.lowering import spaces
from tcomp.codegen.lowering.levels import children, digit_at, fill_table, is_last_child, level_size, locate, seek
from tcomp.codegen.lowering.read_ahead import read_ahead
from tcomp.codegen.lowering.spaces import Everywhere, Space, Stored
from tcomp.ir.levels import Kind
from tcomp.ir.loops import FALSE, INDEX, TRUE, ZERO, Constant, Expr, Poll, Variable, binary, convert, select
from tcomp.ir.nest import Accumulate, Assemble, Loop, index_of, read_by
from tcomp.ir.parameters import END_ROW, FIRST_ROW, Parameter

Body = Callable[[Scope], None]
Ahead = Callable[[str, Expr], None]  # the prefetch hook; it gets an index and a coordinate that the loop reaches soon
_PREFETCH_AHEAD = 4096  # bytes of rows to prefetch ahead; many more would evict each other from L1
_LOPSIDED = 64  # A gallop costs about as much as this many lookups in a table.
_EXHAUSTED = Constant(INDEX, 2**63 - 1)


def lower_loop(context: Context, loop: Loop, scope: Scope, body: Body, ahead: Ahead) -> None:
    space = spaces.space_of(loop, scope)
    required = spaces.conjuncts(space)

    def enter(inner: Scope) -> None:
        if loop.index in context.kernel.polled:
            context.add(Poll(context.buffer(Parameter("stop"), "stop", INDEX.name)))
        inner = _locate_bound_levels(context, inner)
        # A failed lookup skips the loops inside. A lone addition makes its own test, perhaps with no branch.
        needed = () if isinstance(loop.body, Accumulate) else required
        found = [inner.cursors[part.operand].present for part in needed if isinstance(part, Stored)]
        with context.if_(reduce(Expr.__and__, found or [TRUE])):
            body(_assuming(inner, found))

    guard = spaces.fold(space, _invariant_part, "&", "|")
    with context.if_(guard):
        scope = _assuming(scope, [part.condition for part in required if isinstance(part, Everywhere)])
        scope = _with_tables(context, loop, scope)
        stepped = spaces.without_direct_levels(space, scope)
        stored = [scope.cursors[name] for name in spaces.stored_in(stepped) or spaces.stored_in(space)]
        # A level that cannot be searched must be the one iterated. The others are looked up once the index is bound.
        leaders = [cursor for cursor in stored if not cursor.operand.levels[cursor.depth].searchable] or stored
        if context.kernel.lanes and loop.index == context.kernel.lanes.index:
            lane_loop(context, scope, enter)
        elif len(leaders) == 1 and Stored(leaders[0].operand.name) in required:
            leader = _merge_if_lopsided(context, loop, space, leaders[0], scope, enter)
            _level_loop(context, loop.index, leader, scope, enter, ahead)
        elif spaces.stored_in(stepped):
            _merge_loop(context, loop, stepped, scope, enter)
        else:
            jam, header = context.kernel.jam, (loop.index, *_bounds(context, loop.index))
            with (
                context.jammed_for(*header, jam[1], read_ahead(context, loop, scope.at(*header[:2])))
                if jam and jam[0] == loop.index
                else context.for_(*header) as coordinate
            ):
                enter(scope.at(loop.index, coordinate))


def lane_loop(context: Context, scope: Scope, body: Body) -> None:
    assert context.kernel.lanes
    index, widths = context.kernel.lanes.index, context.kernel.lanes.widths
    if context.pinned.get(index) == sum(widths):
        for number, width in enumerate(widths):
            body(replace(scope.at(index, Constant(INDEX, sum(widths[:number]))), lanes=width))
        return
    first = context.variable(index, ZERO)
    for width in widths:
        with context.while_(first + width <= context.length(index)):
            body(replace(scope.at(index, first), lanes=width))
            context.assign(first, first + width)


def _invariant_part(leaf: Everywhere | Stored) -> Expr:
    return leaf.condition if isinstance(leaf, Everywhere) else TRUE


def _assuming(scope: Scope, conditions: list[Expr]) -> Scope:
    known = [replace(cursor, present=TRUE) for cursor in scope.cursors.values() if cursor.present in conditions]
    return scope.moving(*known)


def _with_tables(context: Context, loop: Loop, scope: Scope) -> Scope:
    """Scatter each fibre that is to be looked up, just outside the outermost loop that reads it."""
    due = (cursor for cursor in scope.cursors.values() if cursor.depth in cursor.operand.tabled and not cursor.tabled)
    return scope.moving(*(fill_table(context, cursor) for cursor in due if cursor.operand.name in read_by(loop)))


def _merge_if_lopsided(context: Context, loop: Loop, space: Space, leader: Cursor, scope: Scope, body: Body) -> Cursor:
    """Gallop through a fibre that is far longer than one in a table, or each neighbour of a hub would pay for it all.

    Return the leader for the loop that looks its coordinates up. It is absent wherever the merge has done the work.
    """
    cursors = [scope.cursors[name] for name in spaces.stored_in(space)]
    ranges = [each.tabled for each in cursors if each.tabled and Stored(each.operand.name) in spaces.conjuncts(space)]
    can_merge = all(cursor.operand.levels[cursor.depth].searchable for cursor in cursors)
    # An unrolled loop must be the only one that adds to its sum.
    if not (ranges and can_merge and leader.depth) or loop.index in context.kernel.unrolled:
        return leader
    shortest = reduce(partial(binary, "min"), (stop - start for start, stop in ranges))
    start, stop = children(context, leader)
    is_lopsided = context.let("lopsided", shortest * _LOPSIDED < stop - start)
    with context.if_(is_lopsided, rare=True):
        untabled = scope.moving(*(replace(cursor, tabled=None) for cursor in cursors))
        _merge_loop(context, loop, spaces.without_direct_levels(space, untabled), untabled, body)
    return replace(leader, present=leader.present & is_lopsided.equals(FALSE))


def _bounds(context: Context, loop: str) -> tuple[Expr, Expr]:
    if context.kernel.tasks.loop == loop:
        return context.let("first", context.task_field(FIRST_ROW)), context.let("end", context.task_field(END_ROW))
    return ZERO, context.length(index_of(loop))


def _locate_bound_levels(context: Context, scope: Scope) -> Scope:
    """Look up every level whose index is bound already: a repeated index, or one iterated in another operand."""
    for cursor in list(scope.cursors.values()):
        while cursor.next_loop is not None and cursor.next_loop in scope.coordinates:
            cursor = locate(context, cursor, scope.coordinates[cursor.next_loop])
            scope = scope.moving(cursor)
    return scope


def _coordinate(context: Context, cursor: Cursor, scope: Scope, depth: int, position: Expr) -> Expr:
    """Return the coordinate at a position: the level's digit, shifted and added to the higher digits of its index."""
    operand = cursor.operand
    higher = [loop for loop in operand.loops[:depth] if index_of(loop) == index_of(operand.loops[depth])]
    digit = digit_at(context, operand, depth, position) << operand.levels[depth].digit.shift
    return scope.coordinates[higher[-1]] + digit if higher else digit


def _level_loop(context: Context, loop: str, cursor: Cursor, scope: Scope, body: Body, ahead: Ahead) -> None:
    operand, depth = cursor.operand, cursor.depth
    level, is_task_loop = operand.levels[depth], context.kernel.tasks.loop == loop

    def visit(position: Expr) -> None:
        coordinate = context.let(loop, _coordinate(context, cursor, scope, depth, position))
        ours: Expr = TRUE
        if is_task_loop and not level.searchable:
            first, end = _bounds(context, loop)
            ours = (first <= coordinate) & (coordinate < end)
        with context.if_(ours):
            if loop in context.kernel.prefetch and level.kind != Kind.DENSE:
                row = (scope.lanes or 1) * np.dtype(context.kernel.dtype).itemsize
                distance = min(max(_PREFETCH_AHEAD // row, 8), 32)
                soon = binary("min", position + distance, level_size(context, operand, depth) - 1)
                ahead(loop, context.let(f"{loop}_soon", _coordinate(context, cursor, scope, depth, soon)))
            body(scope.at(loop, coordinate, cursor.down(position)))

    if level.kind == Kind.SINGLETON:
        visit(cursor.position)
        return
    start, stop = children(context, cursor)
    if Kind.FLAGGED in (below.kind for below in operand.levels[depth + 1 :]):
        _, last = children(context, cursor.down(start))
        ends = partial(is_last_child, context, operand, depth + 1)
        with context.segmented_for(f"{operand.name}_p{depth}", start, last, ends) as position:
            visit(position)
        return
    nonempty = depth > 0 and cursor.present == TRUE and operand.levels[depth - 1].kind != Kind.DENSE
    if is_task_loop and level.searchable:
        first, end = _bounds(context, loop)
        start = _position_of(context, cursor, start, stop, first)
        stop, nonempty = _position_of(context, cursor, start, stop, end), False
    with context.for_(f"{operand.name}_p{depth}", start, stop, nonempty) as position:
        visit(position)


def _position_of(context: Context, cursor: Cursor, start: Expr, stop: Expr, coordinate: Expr) -> Variable:
    position = context.variable(f"{cursor.operand.name}_p{cursor.depth}", start)
    seek(context, cursor, position, stop, coordinate)
    return position


def _merge_loop(context: Context, loop: Loop, space: Space, scope: Scope, body: Body) -> None:
    """A leapfrog join: take the least coordinate that may be in the space, seek each operand to it, and test it."""
    cursors = {name: scope.cursors[name] for name in spaces.stored_in(space)}
    first, end = _bounds(context, loop.index)
    positions: dict[str, Variable] = {}
    stops: dict[str, Expr] = {}
    for name, cursor in cursors.items():
        start, stops[name] = children(context, cursor)
        positions[name] = context.variable(f"{name}_p{cursor.depth}", start)
        if first != ZERO:
            seek(context, cursor, positions[name], stops[name], first)

    def head(name: str, ahead: int = 0) -> Expr:
        position, cursor = positions[name] + ahead, cursors[name]
        inside = position < stops[name]
        return select(inside, digit_at(context, cursor.operand, cursor.depth, position, inside), _EXHAUSTED)

    heads = {name: context.variable(f"{name}_head", head(name)) for name in cursors}

    def least(floor: Expr) -> Expr:
        def of(leaf: Everywhere | Stored) -> Expr:
            return heads[leaf.operand] if isinstance(leaf, Stored) else select(leaf.condition, floor, _EXHAUSTED)

        return spaces.fold(space, of, "max", "min")

    coordinate = context.variable(loop.index, least(first))

    def step(following: Callable[[str], Expr]) -> None:
        for name in cursors if spaces.can_lag(space) else ():
            with context.if_(heads[name] < coordinate):
                context.assign(positions[name], positions[name] + 1)
                seek(context, cursors[name], positions[name], stops[name], coordinate)
                context.assign(heads[name], head(name))
        here = {name: context.let(f"{name}_here", heads[name].equals(coordinate)) for name in cursors}

        def holds(leaf: Everywhere | Stored) -> Expr:
            return here[leaf.operand] if isinstance(leaf, Stored) else leaf.condition

        in_space = spaces.fold(space, holds, "&", "|")
        with context.if_(in_space if spaces.can_lag(space) else TRUE):
            certain = spaces.conjuncts(space)
            moved = (
                cursors[name].down(positions[name], TRUE if Stored(name) in certain else here[name]) for name in here
            )
            body(replace(scope.at(loop.index, coordinate, *moved), known=in_space))
        for name in cursors:
            # This load need not wait for the comparison, which shortens the loop-carried dependence.
            context.assign(heads[name], select(here[name], following(name), heads[name]))
            context.assign(positions[name], positions[name] + convert(here[name], INDEX.name))
        context.assign(coordinate, least(coordinate + 1))

    def unguarded(name: str) -> Expr:
        return digit_at(context, cursors[name].operand, cursors[name].depth, positions[name] + 1)

    # Guards against reading past a fibre are a fifth of a union's step, and are needless until one nears its end.
    if len(cursors) > 1 and not spaces.can_lag(space) and _is_innermost(loop):
        in_task = coordinate < end if context.kernel.tasks.loop == loop.index else TRUE
        lasts = {name: context.let("last", stops[name] - 1) for name in cursors}
        with context.while_(reduce(Expr.__and__, (positions[name] < lasts[name] for name in cursors), in_task)):
            step(unguarded)
    with context.while_(coordinate < end):
        step(partial(head, ahead=1))


def _is_innermost(loop: Loop) -> bool:
    return isinstance(loop.body.body if isinstance(loop.body, Assemble) else loop.body, Accumulate)
