"""Masking: a value is computed only where a sparse factor lets its one use matter.

An array is masked only if its type differs from its user's, or if either is an extremum. Otherwise inlining it does as
much, and stores nothing.
"""

from dataclasses import replace

from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.editing import contraction_users, equals_its_expression, is_kept_apart, is_within_limits
from tcomp.graph.sharing import keeps_absence
from tcomp.ir.algebra import Access, Apply, Expression, Product, children, necessary, within
from tcomp.ir.operations import SUM
from tcomp.ir.values import Contraction


def sites(graph: ContractionGraph, value: Contraction) -> list[Access]:
    alike = (
        user.type.dtype == value.type.dtype and user.reduction == value.reduction == SUM
        for user in contraction_users(graph, value)
    )
    return masks(graph, value) if value.type.sparse or not all(alike) else []


def masks(graph: ContractionGraph, value: Contraction) -> list[Access]:
    """Return, under the value's own index names, the sparse operands without which its only user is absent."""
    users = contraction_users(graph, value)
    if len(users) != 1 or users[0].operands.count(value.name) != 1 or not equals_its_expression(graph, value):
        return []
    (user,) = users
    (use,) = (access for access in user.accesses if access.tensor == value.name)
    if use.free != use.indices or is_kept_apart(graph, value, user):
        return []
    names, order = dict(zip(use.indices, value.indices, strict=True)), list(graph.values)
    found = (
        Access(access.tensor, tuple(names[index] for index in access.indices))
        for access in necessary(Product(user.factors))
        if graph.type_of(access).sparse and names.keys() >= set(access.indices)
        if order.index(access.tensor) < order.index(value.name)
    )
    return [mask for mask in found if mask not in necessary(Product(value.factors))]


def mask(graph: ContractionGraph, value: Contraction, spelling: str) -> ContractionGraph | None:
    if (chosen := next((mask for mask in masks(graph, value) if str(mask) == spelling), None)) is None:
        return None
    factors: tuple[Expression, ...] = Apply((chosen,), "stored"), *value.factors
    if value.reduction != SUM:
        domain, terms = children(value.factors[0])
        factors = (within([factors[0], domain], terms),)
    type = graph.result_type(factors, value.indices, value.type.dtype, graph.sparse_in(Product(factors)))
    masked = replace(value, type=type, factors=factors)
    return graph.with_values([masked]) if keeps_absence(graph, masked) and is_within_limits(masked) else None
