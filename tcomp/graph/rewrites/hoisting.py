"""Hoisting: a dense sub-expression becomes a value of its own, so it is computed once and its sums can be reordered.

A constant expression is hoisted like any other, and LLVM folds it.
"""

from collections.abc import Iterator
from dataclasses import replace

from tcomp.graph.dag import ContractionGraph
from tcomp.graph.sharing import GraphBuilder, intermediate, with_part
from tcomp.ir.algebra import (
    Access,
    Expression,
    Number,
    Product,
    Sum,
    children,
    factors_of,
    flattened,
    guards,
    replaced,
    walk,
)
from tcomp.ir.limits import MAX_ORDER
from tcomp.ir.operations import SUM
from tcomp.ir.values import Contraction


def invariants(graph: ContractionGraph, value: Contraction) -> Iterator[Expression]:
    """Yield the dense sub-expressions that hold a sum, and the largest ones that lack one of the value's indices."""
    indices = {*value.indices, *value.summed}

    def search(expression: Expression) -> Iterator[Expression]:
        saves = isinstance(expression, Sum) or not indices <= set(expression.free)
        if saves and _can_stand_alone(graph, expression):
            yield expression
            if not any(isinstance(node, Sum) for node in walk(expression)):
                return
        for child in children(expression):
            yield from search(child)

    if not graph.is_dense_product(value):  # The order of contraction does as much for those.
        yield from _groups(graph, value)
        yield from (found for factor in value.factors for found in search(factor))


def hoist(graph: ContractionGraph, value: Contraction, spelling: str) -> ContractionGraph | None:
    groups = _groups(graph, value)
    terms = (*groups, *(node for factor in value.factors for node in walk(factor)))
    if (term := next((term for term in terms if str(term) == spelling), None)) is None:
        return None
    if not _can_stand_alone(graph, term) or (value.reduction != SUM and term in value.factors):
        return None
    builder = GraphBuilder.up_to(graph, value)
    hoisted = builder.share(intermediate(graph, value.name, flattened(term), term.free, value.type.dtype, fill=True))
    if term in groups:
        return builder.finished(graph, with_part(value, groups[term], hoisted))
    return builder.finished(graph, replace(value, factors=factors_of(replaced(Product(value.factors), term, hoisted))))


def _groups(graph: ContractionGraph, value: Contraction) -> dict[Expression, tuple[int, ...]]:
    """Return the products of dense factors that are no larger than one of them, each with its factors' places."""
    dense = {
        place: frozenset(factor.free)
        for place, factor in enumerate(value.factors)
        if not graph.sparse_accesses(factor) and not guards(factor) and not isinstance(factor, Number)
    }
    groups = (
        tuple(place for place, free in dense.items() if free <= span and (free or not span))
        for span in dict.fromkeys(dense.values())
        if span < {*value.indices, *value.summed}
    )
    return {Product(tuple(value.factors[place] for place in group)): group for group in groups if len(group) > 1}


def _can_stand_alone(graph: ContractionGraph, term: Expression) -> bool:
    """Whether an array can hold the term. One without a sparse operand or a guard is present everywhere."""
    is_dense = not graph.sparse_accesses(term) and not guards(term)
    return is_dense and not isinstance(term, Access | Number) and len(term.free) <= MAX_ORDER
