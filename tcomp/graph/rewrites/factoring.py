"""Pulling out a common factor: `A(i,j) * x(j) + A(i,j) * z(j)` becomes `A(i,j) * (x(j) + z(j))`, which reads A once."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

from tcomp.graph.checks import with_check
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.editing import (
    all_indices,
    contraction_users,
    definition,
    equals_its_expression,
    is_kept_apart,
    is_within_limits,
)
from tcomp.graph.sharing import GraphBuilder, intermediate, tolerates_zeros
from tcomp.ir.algebra import (
    Access,
    Addition,
    Expression,
    Number,
    factors_of,
    flattened,
    free_indices,
    product,
    rename,
)
from tcomp.ir.limits import MAX_ORDER
from tcomp.ir.values import Contraction

_MOST_PAIRS = 16


class _Pair(NamedTuple):
    """Two terms of an addition, as the factors that they have in common and the rest of each."""

    addition: Addition
    places: tuple[int, int]
    common: list[Expression]
    rests: tuple[list[Expression], list[Expression]]


def sites(graph: ContractionGraph, value: Contraction) -> Iterator[Expression]:
    return (product(pair.common) for pair in islice(_pairs(graph, value), _MOST_PAIRS))


def factor(graph: ContractionGraph, value: Contraction, spelling: str) -> ContractionGraph | None:
    if (pair := next((pair for pair in _pairs(graph, value) if str(product(pair.common)) == spelling), None)) is None:
        return None
    builder, needed = GraphBuilder.up_to(graph, value), {*pair.addition.free, *free_indices(pair.common)}

    def stored(factors: list[Expression], kept: set[str]) -> Access | None:
        indices = tuple(index for index in free_indices(factors) if index in kept)
        part = intermediate(builder.graph, value.name, factors, indices, value.type.dtype, fill=True)
        return builder.share(part) if len(indices) <= MAX_ORDER and is_within_limits(part) else None

    first, second = (
        product(rest or [Number(1)]) if needed >= set(free_indices(rest)) else stored(rest, needed)
        for rest in pair.rests
    )
    if not first or not second:
        return None
    both, others = [*pair.common, Addition((first, second))], list(pair.addition.parts)
    del others[pair.places[1]], others[pair.places[0]]
    if others:
        if not (shared := stored(both, set(pair.addition.free))):
            return None
        both = [Addition((shared, *others))]
    place = value.factors.index(pair.addition)
    changed = replace(value, factors=(*value.factors[:place], *both, *value.factors[place + 1 :]))
    return with_check(graph, builder.finished(graph, changed), value.name) if is_within_limits(changed) else None


def _pairs(graph: ContractionGraph, value: Contraction) -> Iterator[_Pair]:
    for addition in value.factors if tolerates_zeros(value) else ():
        if not isinstance(addition, Addition):
            continue
        taken = all_indices(value.factors)
        opened = [(place, _opened(graph, value, term, taken)) for place, term in enumerate(addition.parts)]
        for (one, first), (other, second) in combinations([found for found in opened if found[1]], 2):
            for names in _alignments(first, second, set(addition.free)):
                rest, common = [rename(factor, names) for factor in second], list[Expression]()
                own = list(first)
                for factor in first:
                    if factor in rest and factor.free:
                        common.append(factor)
                        own.remove(factor)
                        rest.remove(factor)
                yield _Pair(addition, (one, other), common, (own, rest))


def _opened(graph: ContractionGraph, user: Contraction, term: Expression, taken: set[str]) -> list[Expression]:
    """Return the factors of a term that reads a sum which nothing else does, with that sum written out; or none."""
    for place, factor in enumerate(factors := factors_of(term)):
        if not isinstance(factor, Access) or not isinstance(source := graph.values[factor.tensor], Contraction):
            continue
        others = factors[:place] + factors[place + 1 :]
        is_private = contraction_users(graph, source) == [user] and user.operands.count(source.name) == 1
        if not (is_private and source.summed and source.type.dtype == user.type.dtype):
            continue
        # An array holds 0 for an empty sum, which a NaN among the other factors would have to reach.
        is_exact = equals_its_expression(graph, source) or (
            tolerates_zeros(source) and all(isinstance(other, Number) for other in others)
        )
        if is_exact and not is_kept_apart(graph, source, user) and 0 not in graph.lengths(source.factors).values():
            return [*others, *flattened(definition(source, factor, taken))]
    return []


def _alignments(first: list[Expression], second: list[Expression], free: set[str]) -> Iterator[dict[str, str]]:
    """Yield ways to rename the second product's summed indices so that it shares an operand with the first."""
    for ours in first:
        for theirs in second:
            if isinstance(ours, Access) and isinstance(theirs, Access) and ours.tensor == theirs.tensor:
                names = {old: new for old, new in zip(theirs.indices, ours.indices, strict=True) if old not in free}
                is_one_to_one = len(set(names.values()) - free) == len(names)
                if names and is_one_to_one and rename(theirs, names) == ours:
                    yield names
