"""Iteration spaces: the coordinates of one loop at which its body has anything to add.

A product's space is the intersection of its factors' spaces, and an addition's is the union. The code for a space grows
with the number of operands, whereas a merge lattice grows with the number of their subsets.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

from tcomp.codegen.context import Scope
from tcomp.ir.algebra import Access, Addition, Apply, Expression, Number, Product, Sum, distinct
from tcomp.ir.levels import Kind
from tcomp.ir.loops import FALSE, TRUE, Expr, Operator, binary
from tcomp.ir.nest import Accumulate, Assemble, Loop, Nest, Where


@dataclass(frozen=True)
class Everywhere:
    """Every coordinate, provided that a loop-invariant condition holds."""

    condition: Expr = TRUE


@dataclass(frozen=True)
class Stored:
    """The coordinates in an operand's next level."""

    operand: str


@dataclass(frozen=True)
class Intersection:
    parts: tuple[Space, ...]


@dataclass(frozen=True)
class Union:
    parts: tuple[Space, ...]


Space = Everywhere | Stored | Intersection | Union


def space_of(loop: Loop, scope: Scope) -> Space:
    def of_nest(nest: Nest, produced: Mapping[str, Space]) -> Space:
        match nest:
            case Loop(_, body) | Assemble(body):
                return of_nest(body, produced)
            case Where(temporary, _, producer, consumer):
                return of_nest(consumer, {**produced, temporary.tensor: of_nest(producer, produced)})
            case Accumulate(_, value):
                return of_expression(value, produced)

    def of_expression(expression: Expression, produced: Mapping[str, Space]) -> Space:
        match expression:
            case Product(parts):
                return _join(Intersection, (of_expression(part, produced) for part in parts))
            case Addition(parts):
                return _join(Union, (of_expression(part, produced) for part in parts))
            case Apply(parts):
                # An argument that does not decide where the result is present still has to be looked up there.
                looked_up = (Addition((part, Number(1))) for part in parts if part not in expression.support)
                return of_expression(Product((Addition(expression.support), *looked_up)), produced)
            case Access(name) if name in produced:
                return produced[name]
            case Access(name) if name in scope.temporaries:
                return Everywhere(scope.temporaries[name].filled)
            case Access(name):
                cursor = scope.cursors[name]
                return Stored(name) if cursor.next_loop == loop.index else Everywhere(cursor.present)
            case Number() | Sum():
                return Everywhere()

    return of_nest(loop.body, {})


def _join(kind: type[Intersection | Union], spaces: Iterable[Space]) -> Space:
    neutral: Expr = TRUE if kind is Intersection else FALSE
    condition = neutral
    parts: list[Space] = []
    for space in spaces:
        for part in space.parts if isinstance(space, kind) else (space,):
            if isinstance(part, Everywhere):
                condition = binary("&" if kind is Intersection else "|", condition, part.condition)
            elif part not in parts:
                parts.append(part)
    if condition != neutral or not parts:
        parts.append(Everywhere(condition))
    return parts[0] if len(parts) == 1 else kind(tuple(parts))


def without_direct_levels(space: Space, scope: Scope) -> Space:
    """A dense level or a table finds any coordinate at once, so it is looked up rather than stepped through."""
    match space:
        case Stored(name):
            cursor = scope.cursors[name]
            return Everywhere() if cursor.tabled or cursor.operand.levels[cursor.depth].kind == Kind.DENSE else space
        case Intersection(parts) | Union(parts):
            return _join(type(space), (without_direct_levels(part, scope) for part in parts))
    return space


def conjuncts(space: Space) -> tuple[Space, ...]:
    return space.parts if isinstance(space, Intersection) else (space,)


def stored_in(space: Space) -> list[str]:
    if isinstance(space, Intersection | Union):
        return list(distinct(name for part in space.parts for name in stored_in(part)))
    return [space.operand] if isinstance(space, Stored) else []


def can_lag(space: Space) -> bool:
    """Whether the loop can skip coordinates that an operand stores, so that the operand must seek to catch up."""
    if isinstance(space, Intersection) and sum(bool(stored_in(part)) for part in space.parts) > 1:
        return True
    return isinstance(space, Intersection | Union) and any(
        can_lag(part) or (isinstance(part, Intersection) and stored_in(part)) for part in space.parts
    )


def fold(space: Space, leaf: Callable[[Everywhere | Stored], Expr], meet: Operator, join: Operator) -> Expr:
    if isinstance(space, Everywhere | Stored):
        return leaf(space)
    operator = meet if isinstance(space, Intersection) else join
    return reduce(lambda a, b: binary(operator, a, b), (fold(part, leaf, meet, join) for part in space.parts))
