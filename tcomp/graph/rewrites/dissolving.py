"""Dissolving: inlining a sum over a sparse operand where that alone would lose its zeros, or put it inside a function.

The sparse part of `P(i,j) = Q(i,r) * Q(k,r) * A(k,j)` is first stored as an array over `r` and `j`. What is left is a
dense sum, which may stand anywhere. The array's zeros may meet an infinity, and so each user of `P` gets a check.
"""

from tcomp.graph.checks import with_check
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.editing import contraction_users, equals_its_expression
from tcomp.graph.rewrites.filling import fill
from tcomp.graph.rewrites.inlining import inline
from tcomp.graph.sharing import GraphBuilder, needs_absence, part_of, with_part
from tcomp.ir.algebra import Access, Expression, Product, accesses, guards, tested_parts
from tcomp.ir.limits import MAX_ORDER
from tcomp.ir.values import Contraction, is_margin


def sites(graph: ContractionGraph, value: Contraction) -> list[str]:
    """Inlining alone serves a value that equals its expression, wherever it is a plain factor."""
    if len(value.indices) < 2 or not value.summed or not graph.sparse_accesses(*value.factors):
        return []
    factors = (factor for user in contraction_users(graph, value) for factor in user.factors)
    is_nested = any(use.tensor == value.name and use != factor for factor in factors for use in accesses(factor))
    return [""] if is_nested or not equals_its_expression(graph, value) else []


def dissolve(graph: ContractionGraph, value: Contraction, _: str) -> ContractionGraph | None:
    users, name = contraction_users(graph, value), value.name
    compared = accesses(*(part for user in users for part in tested_parts(Product(user.factors))))
    if not users or guards(*value.factors) or any(access.tensor == name for access in compared):
        return None
    parts, filled = _sparse_parts(graph, value), fill(graph, value, "") if value.type.sparse else graph
    if not parts or not filled:
        return None
    builder = GraphBuilder.up_to(filled, value)
    value = next(other for other in filled.contractions if other.name == name)
    for factors in parts:
        places = [place for place, factor in enumerate(value.factors) if factor in factors]
        part = part_of(builder.graph, value, places, fill=True)
        if len(places) == len(value.factors) or len(part.indices) > MAX_ORDER:
            return None
        value = with_part(value, places, builder.share(part))
    if not (after := inline(builder.finished(filled, value), value, "")):
        return None
    for user in reversed(users):  # One user's check may serve an earlier user too.
        after = after if is_margin(user.name) else with_check(graph, after, user.name)
    return after


def _sparse_parts(graph: ContractionGraph, value: Contraction) -> list[list[Expression]]:
    """Return the sparse factors together with those that their sums need, unless that leaves nothing to inline.

    In an array, factors with full blocks may be taken one by one instead. A matrix less its sparse means is such a one.
    """
    sparse = [factor for factor in value.factors if graph.sparse_accesses(factor)]
    summed = graph.sparse_in(Product(tuple(sparse))).intersection(value.summed)
    part = [factor for factor in value.factors if factor in sparse or summed.intersection(factor.free)]
    part += [factor for factor in value.factors if needs_absence(graph, factor, part, graph.with_poles)]
    if sparse and not set(part).issuperset(value.factors):
        return [part]
    has_blocks = all(isinstance(factor, Access) and graph.type_of(factor).block for factor in sparse)
    return [[factor] for factor in dict.fromkeys(sparse)] if has_blocks and not value.type.sparse else []
