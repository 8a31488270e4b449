"""Prefetching for a register-tiled product, so that reading its large operand from memory overlaps the arithmetic.

A tile reads a few short runs, or one element of many, and the hardware's prefetcher follows neither. So a cursor goes
through the operand in storage order, a block ahead of the tiles and at the pace at which they use it up.
"""

from tcomp.codegen.context import Context, Scope
from tcomp.ir.loops import ZERO, Assign, Prefetch, Statement, binary
from tcomp.ir.nest import Loop, read_by
from tcomp.ir.parameters import Parameter

_FRACTION_BITS = 16  # Where many tiles share the same rows, a step uses up less than one element.


def read_ahead(context: Context, loop: Loop, scope: Scope) -> list[Statement]:
    """Return the statements for each innermost step of the jammed loop, whose first row `scope` holds."""
    kernel, steps = context.kernel, list[Statement]()
    assert kernel.jam and kernel.lanes
    (jam, copies), lane = kernel.jam, kernel.lanes.index
    for operand in kernel.operands if jam in kernel.prefetch else ():
        inside = tuple(index for index in operand.block if index == jam or index not in scope.coordinates)
        if (
            operand.name not in read_by(loop)
            or jam not in inside
            or lane in inside
            or inside != operand.block[-len(inside) :]
        ):
            continue
        # If the jammed index leads, each tile has a block of its own. Otherwise all of them share one.
        block = context.volume(inside[1:]) * (copies if inside[0] == jam else context.length(inside[0]))
        first = context.offset(operand.block, dict.fromkeys(inside, ZERO) | dict(scope.coordinates))
        start = context.let("ahead", context.buffer(Parameter("values", operand.name), operand.name) + (first + block))
        columns = [index for index in kernel.result.block if index not in (*operand.block, *scope.coordinates, lane)]
        passes = context.volume(columns)
        if lane not in scope.coordinates:
            passes *= (context.length(lane) + (kernel.lanes.widths[0] - 1)) / kernel.lanes.widths[0]
        pace = context.let("pace", (ZERO + (copies << _FRACTION_BITS)) / binary("max", passes, 1))
        cursor = context.variable("cursor", ZERO)
        steps += [Prefetch(start + (cursor >> _FRACTION_BITS), 1), Assign(cursor, cursor + pace)]
    return steps
