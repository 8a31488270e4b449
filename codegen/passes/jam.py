"""Unroll and jam: several iterations of an outer loop share one pass over its inner loops.

They then share that pass's loads too, and their sums are independent, which keeps the arithmetic units busy.
The scheduler asks for it only where iterations write to different places.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar, cast

from tcomp.codegen.passes.rewriting import dependent, nodes, renamed, variables
from tcomp.ir.loops import Expr, For, If, Let, Statement, Variable, While

_Node = TypeVar("_Node")


def jammed(
    body: Sequence[Statement], index: Variable, first: Expr, copies: int, each_step: Sequence[Statement] = ()
) -> list[Statement]:
    """The body for `index = first`, and for the `copies - 1` coordinates after it.

    Its innermost loops begin with `each_step`.
    """
    varying = dependent(body, {index})

    def copy(node: _Node, number: int) -> _Node:
        names = {variable: replace(variable, name=f"{variable.name}.copy{number}") for variable in varying}
        return cast(_Node, renamed(node, names))

    def interleaved(statements: Sequence[Statement]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, For | While | If):
                assert varying.isdisjoint(variables(replace(statement, body=()))), "iterations must branch alike"
                is_innermost = sum(isinstance(node, For | While) for node in nodes(statement)) == 1
                added = each_step if is_innermost and not isinstance(statement, If) else ()
                yield replace(statement, body=(*added, *interleaved(statement.body)))
            elif varying.isdisjoint(variables(statement)):
                yield statement
            else:
                yield from (copy(statement, number) for number in range(copies))

    return [*(Let(copy(index, number), first + number) for number in range(copies)), *interleaved(body)]
