"""Unroll and jam: several iterations of an outer loop share one pass over its inner loops.

They then share that pass's loads too, and their sums are independent, which keeps the multipliers busy.
The scheduler asks for it only where iterations write to different places.
"""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

from tcomp.ir.loops import Assign, Expr, For, If, Let, Statement, Variable, While

_Node = TypeVar("_Node")


def jammed(body: Sequence[Statement], index: Variable, first: Expr, copies: int) -> list[Statement]:
    """The body for `index = first`, and for the `copies - 1` coordinates after it."""
    varying = _varying(body, {index})

    def copy(node: _Node, number: int) -> _Node:
        names = {variable: replace(variable, name=f"{variable.name}.copy{number}") for variable in varying}
        return cast(_Node, _renamed(node, names))

    def interleaved(statements: Sequence[Statement]) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, For | While | If):
                assert varying.isdisjoint(_variables(replace(statement, body=()))), "iterations must branch alike"
                yield replace(statement, body=tuple(interleaved(statement.body)))
            elif varying.isdisjoint(_variables(statement)):
                yield statement
            else:
                yield from (copy(statement, number) for number in range(copies))

    return [*(Let(copy(index, number), first + number) for number in range(copies)), *interleaved(body)]


def _varying(body: Sequence[Statement], known: set[Variable]) -> set[Variable]:
    """The variables whose values depend on the known ones."""
    definitions = [node for node in _nodes(tuple(body)) if isinstance(node, Let | Assign)]
    grown = known | {found.variable for found in definitions if not known.isdisjoint(_variables(found.value))}
    return known if grown == known else _varying(body, grown)


def _nodes(node: Any) -> Iterator[Any]:
    yield node
    parts = [getattr(node, field.name) for field in fields(node)] if isinstance(node, Expr | Statement) else []
    for part in node if isinstance(node, tuple) else parts:
        yield from _nodes(part)


def _variables(node: object) -> set[Variable]:
    return {found for found in _nodes(node) if isinstance(found, Variable)}


def _renamed(node: Any, names: dict[Variable, Variable]) -> Any:
    if isinstance(node, Variable):
        return names.get(node, node)
    if isinstance(node, Expr | Statement):
        return replace(node, **{field.name: _renamed(getattr(node, field.name), names) for field in fields(node)})
    return node
