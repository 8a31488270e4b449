"""Vector calls: a loop over single entries computes its costly functions for a register of entries at a time.

Only their arguments are gathered. The loop's own body still runs once for each entry, in order, and picks its lane.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tcomp.codegen.passes.rewriting import buffer_of, dependent, nodes, read_only, variables
from tcomp.codegen.passes.side_by_side import SideBySide
from tcomp.ir.loops import Assign, Expr, For, If, Lane, Let, Load, MathCall, Statement, While, binary

_NESTING = For | While | If


def with_vector_calls(body: Sequence[Statement], symbols: Collection[str], vector_bytes: int) -> tuple[Statement, ...]:
    """Rewrite each loop that calls one of these functions on a scalar which it can compute ahead of time."""

    def is_costly(node: Any) -> bool:
        return isinstance(node, MathCall) and node.symbol in symbols and not node.type.lanes

    if not any(map(is_costly, nodes(tuple(body)))):
        return tuple(body)
    constant = read_only(body)

    def block(statements: Sequence[Statement]) -> tuple[Statement, ...]:
        done: list[Statement] = []
        for statement in statements:
            if isinstance(statement, _NESTING):
                statement = replace(statement, body=block(statement.body))
            done += in_batches(statement) if isinstance(statement, For) else [statement]
        return tuple(done)

    def in_batches(loop: For) -> list[Statement]:
        inside = list(nodes(loop.body))
        changing = {node.variable for node in inside if isinstance(node, Assign | For)}
        changing |= variables(tuple(buffer_of(node.address) for node in inside if isinstance(node, Load))) - constant
        changing = dependent(loop.body, changing)
        # A load under a condition, or in an inner loop, may be out of bounds elsewhere.
        straight = tuple(statement for statement in loop.body if not isinstance(statement, _NESTING))
        lets = [let for let in straight if isinstance(let, Let) and let.variable not in changing]
        varying = dependent(lets, {loop.variable})
        calls = [node for node in nodes(straight) if is_costly(node) and not varying.isdisjoint(variables(node))]
        calls = [call for call in calls if changing.isdisjoint(variables(call))]
        if not calls or not changing.isdisjoint(variables(loop.stop)):
            return [loop]
        lanes = vector_bytes // max(np.dtype(call.type.name).itemsize for call in calls)
        return _batched(loop, lets, calls, lanes)

    return block(body)


def _batched(loop: For, lets: list[Let], calls: list[Expr], lanes: int) -> list[Statement]:
    first, last = (replace(loop.variable, name=f"{loop.variable.name}.{end}") for end in ("first", "last"))
    # The spare lanes of the last batch repeat its last entry.
    batch = SideBySide(first.name, loop.variable, [binary("min", first + n, last) for n in range(lanes)], lets)
    picked = {call: Lane(call.type, batch.vector(call), loop.variable - first) for call in calls}
    ahead = (Let(last, binary("min", first + lanes, loop.stop) - 1), *batch.statements)
    body = tuple(
        statement if isinstance(statement, _NESTING) else _replaced(statement, picked) for statement in loop.body
    )
    each = For(loop.variable, first, last + 1, True, body)
    return [Assign(first, loop.start), While(first < loop.stop, (*ahead, each, Assign(first, first + lanes)))]


def _replaced(node: Any, replacements: dict[Expr, Lane]) -> Any:
    """Replace the outermost matches, so that a call within a call is not picked out by itself."""
    if isinstance(node, Expr) and node in replacements:
        return replacements[node]
    if not isinstance(node, Expr | Statement):
        return node
    return type(node)(*(_replaced(part, replacements) for part in vars(node).values()))
