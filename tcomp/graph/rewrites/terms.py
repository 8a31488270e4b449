"""The terms into which a rule may split a sum, and the values that then hold each term's own sums."""

import itertools
from typing import NamedTuple

from tcomp.graph.rewrites.editing import is_within_limits
from tcomp.graph.sharing import GraphBuilder, intermediate, keeps_absence, needs_absence
from tcomp.ir.algebra import Access, Expression, Product, accesses, free_indices, product
from tcomp.ir.limits import MAX_ORDER
from tcomp.ir.values import Contraction


class Summed(NamedTuple):
    name: str
    holder: Access  # It has the index, and so gives its length.
    origin: str  # In a copy of a power's base, the index that it is a copy of. Otherwise its own name.

    @classmethod
    def of(cls, index: str, expression: Expression) -> "Summed":
        return cls(index, next(access for access in accesses(expression) if index in access.indices), index)

    @classmethod
    def all_of(cls, value: Contraction) -> "tuple[Summed, ...]":
        return tuple(cls.of(index, Product(value.factors)) for index in value.summed)


class Term(NamedTuple):
    factors: tuple[Expression, ...]
    summed: tuple[Summed, ...] = ()  # A summed index need not be in any factor.


def summed_up(builder: GraphBuilder, owner: Contraction, term: Term, with_poles: set[str]) -> Expression | None:
    """Make a value of the factors that the term's sums or its sparsity concern, and return it times the others."""
    graph, summed = builder.graph, {index.name for index in term.summed}
    inside = [factor for factor in term.factors if summed & set(factor.free) or graph.sparse_accesses(factor)]
    present = free_indices(inside)
    inside += [
        factor for factor in term.factors if factor not in inside and needs_absence(graph, factor, inside, with_poles)
    ]
    outside = [factor for factor in term.factors if factor not in inside]
    outside += [builder.length(index.name, index.holder) for index in term.summed if index.name not in present]
    if summed.isdisjoint(present):
        return product([*outside, *inside])
    # An outer product is left to the addition, which would otherwise have to read it from memory.
    for group in [inside] if owner.type.sparse else _connected(inside):
        if summed.isdisjoint(free_indices(group)):
            outside += group
            continue
        indices = tuple(index for index in owner.indices if index in free_indices(group))
        part = intermediate(builder.graph, owner.name, group, indices, owner.type.dtype, fill=not owner.type.sparse)
        if len(indices) > MAX_ORDER or not is_within_limits(part):
            return None
        if owner.type.sparse and not keeps_absence(graph, part):
            return None
        outside.append(builder.share(part))
    return product(outside)


def _connected(factors: list[Expression]) -> list[list[Expression]]:
    """Divide factors into groups that share no index."""
    groups: list[list[Expression]] = []
    for factor in factors:
        linked = [group for group in groups if set(factor.free).intersection(free_indices(group))]
        groups = [*(group for group in groups if group not in linked), [*itertools.chain(*linked), factor]]
    return groups
