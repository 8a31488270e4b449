"""Vector sums: a loop that adds up a scalar for each entry takes several entries at a time, one in each lane."""

from dataclasses import replace

from tcomp.codegen.passes.side_by_side import SideBySide
from tcomp.ir.loops import (
    Assign,
    Binary,
    Constant,
    For,
    If,
    Let,
    Reduce,
    Statement,
    Variable,
    While,
    binary,
    convert,
)
from tcomp.ir.nest import UNROLLED_ENTRIES


def as_vector_sum(loop: For, total: Variable, identity: Constant) -> list[Statement] | None:
    """Return a loop over whole groups of entries and one over the rest, or None if the loop does more than add.

    `total` must hold the identity when the loop starts. The lanes add in the type of `identity`, which may be wider.
    """
    lets = [statement for statement in loop.body if isinstance(statement, Let)]
    flags = tuple(found for found in loop.body if isinstance(found, Assign) and isinstance(found.value, Constant))
    match [statement for statement in loop.body if statement not in (*lets, *flags)]:
        case [Assign(assigned, Binary(_, operator, earlier, term)) as addition] if assigned == earlier == total:
            pass
        case _:
            return None
    first = replace(loop.variable, name=f"{loop.variable.name}.group")
    sums = Variable(identity.type.over(UNROLLED_ENTRIES), f"{total.name}.lanes")
    group = SideBySide(first.name, loop.variable, [first + lane for lane in range(UNROLLED_ENTRIES)], lets)
    added = binary(operator, sums, convert(group.vector(term), sums.type.name))
    is_whole = first + UNROLLED_ENTRIES <= loop.stop
    groups = (
        Assign(sums, replace(identity, type=sums.type)),
        While(is_whole, (*group.statements, Assign(sums, added), Assign(first, first + UNROLLED_ENTRIES))),
        Assign(total, convert(Reduce(identity.type, operator, sums), total.type.name)),
    )
    return [
        *(flags if loop.nonempty or not flags else [If(loop.start < loop.stop, flags)]),
        Assign(first, loop.start),
        If(is_whole, groups),
        For(loop.variable, first, loop.stop, False, (*lets, addition)),
    ]
