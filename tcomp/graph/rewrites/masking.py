"""Masking: a value is computed only where a sparse factor lets its uses matter.

Inlining an array often does as much, and stores nothing. So one is masked only if it is an extremum, if a user has
another type, or if its sums would be repeated in several users or stand in an extremum.
"""

from dataclasses import replace

from tcomp.graph.dag import ContractionGraph
from tcomp.graph.patterns import Patterns
from tcomp.graph.rewrites.editing import (
    contraction_users,
    equals_its_expression,
    has_sums,
    is_kept_apart,
    is_within_limits,
)
from tcomp.graph.sharing import keeps_absence
from tcomp.ir.algebra import Access, Apply, Expression, Product, children, necessary, within
from tcomp.ir.operations import SUM
from tcomp.ir.values import Contraction


def sites(graph: ContractionGraph, value: Contraction) -> list[Access]:
    users = contraction_users(graph, value)
    is_alike = value.reduction == SUM and all(user.type.dtype == value.type.dtype for user in users)
    has_one_sum_as_user = [user.reduction for user in users] == [SUM]
    inlines_well = is_alike and (has_one_sum_as_user or not has_sums(value))
    return narrowing_masks(graph, value) if value.type.sparse or not inlines_well else []


def narrowing_masks(graph: ContractionGraph, value: Contraction) -> list[Access]:
    """Leave out the masks that are known to be present wherever the value is."""
    own, patterns = Access(value.name, value.indices), Patterns(graph)
    return [mask for mask in _masks(graph, value) if not patterns.implies([own], mask)]


def _masks(graph: ContractionGraph, value: Contraction) -> list[Access]:
    """Return, under the value's own index names, the sparse tensors without which none of its uses matters."""
    users = contraction_users(graph, value)
    if not users or not equals_its_expression(graph, value):
        return []
    uses = [(user, use) for user in users for use in user.accesses if use.tensor == value.name]
    if any(use.free != use.indices or is_kept_apart(graph, value, user) for user, use in uses):
        return []
    first, *others = (_masks_of_use(graph, value, user, use) for user, use in uses)
    shared = (mask for mask in first if all(mask in other for other in others))
    return [mask for mask in shared if mask not in necessary(Product(value.factors))]


def _masks_of_use(graph: ContractionGraph, value: Contraction, user: Contraction, use: Access) -> list[Access]:
    """A tensor that is computed after the value cannot mask it, but an earlier one with the same pattern can."""
    names, order = dict(zip(use.indices, value.indices, strict=True)), list(graph.values)
    earlier = set(order[: order.index(value.name)])
    sparse = (access for access in necessary(Product(user.factors)) if graph.type_of(access).sparse)
    found = (
        access if access.tensor in earlier else Patterns(graph).twin(access)
        for access in sparse
        if names.keys() >= set(access.indices)
    )
    return [
        Access(mask.tensor, tuple(map(names.__getitem__, mask.indices))) for mask in found if mask.tensor in earlier
    ]


def mask(graph: ContractionGraph, value: Contraction, spelling: str) -> ContractionGraph | None:
    if (chosen := next((mask for mask in _masks(graph, value) if str(mask) == spelling), None)) is None:
        return None
    factors: tuple[Expression, ...] = Apply((chosen,), "stored"), *value.factors
    if value.reduction != SUM:
        domain, terms = children(value.factors[0])
        factors = (within([factors[0], domain], terms),)
    type = graph.result_type(factors, value.indices, value.type.dtype, graph.sparse_in(Product(factors)))
    masked = replace(value, type=type, factors=factors)
    return graph.with_values([masked]) if keeps_absence(graph, masked) and is_within_limits(masked) else None
