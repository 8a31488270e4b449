"""Inlining: a value's expression takes the place of each use of it, so that the value is never stored."""

from dataclasses import replace
from itertools import permutations

from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.editing import (
    all_indices,
    contraction_users,
    definition,
    equals_its_expression,
    has_sums,
    is_kept_apart,
    is_within_limits,
)
from tcomp.graph.sharing import apply_splits
from tcomp.ir.algebra import (
    Access,
    Addition,
    Expression,
    Number,
    Product,
    Sum,
    accesses,
    flattened,
    map_children,
    product,
    walk,
)
from tcomp.ir.operations import SUM
from tcomp.ir.plan import Split
from tcomp.ir.precision import doubled
from tcomp.ir.values import Contraction


def sites(graph: ContractionGraph, value: Contraction) -> list[str]:
    return [""] if value.indices and value.name not in graph.fixed else []


def inline(graph: ContractionGraph, value: Contraction, _: str) -> ContractionGraph | None:
    users = contraction_users(graph, value)
    if not value.indices or not users:
        return None
    if not equals_its_expression(graph, value):
        if value.type.sparse or has_sums(value):
            return None
        # An array stores 0 for an absent entry, and adding 0 does the same.
        value = replace(value, factors=(Addition((product(value.factors), Number(0))),))
    if any(not _holds(user.type.dtype, value.type.dtype) or is_kept_apart(graph, value, user) for user in users):
        return None
    if has_sums(value) and any(user.reduction != SUM for user in users):
        return None
    nested = (factor for user in users for factor in user.factors if not isinstance(factor, Access))
    if graph.sparse_accesses(*value.factors) and any(access.tensor == value.name for access in accesses(*nested)):
        sums = (node for user in users for node in walk(Product(user.factors)) if isinstance(node, Sum))
        if any(access.tensor == value.name for access in accesses(*sums)):
            return None
        # Only a dense sum can stand inside a function. Sparse ones are done first, which pays if they fall apart.
        while value.summed:
            if len(group := _linked(value, value.summed[0])) == len(value.factors):
                return None
            graph = apply_splits(graph, [Split(value.name, group)])
            value = next(other for other in graph.contractions if other.name == value.name)
    inlined = [_with_inlined(user, value) for user in users]
    return graph.with_values(inlined) if all(map(is_within_limits, inlined)) else None


def is_squared(graph: ContractionGraph, value: Contraction, _: str) -> bool:
    """Whether a user multiplies the value's sums by sums like them. Multiplied out, those lose half their digits."""

    def sums(user: Contraction) -> list[Access]:
        sources = ((factor, graph.values[factor.tensor]) for factor in user.factors if isinstance(factor, Access))
        return [factor for factor, source in sources if isinstance(source, Contraction) and source.summed]

    return any(
        set(first.indices) == set(second.indices)
        or (first.tensor == second.tensor and any(map(str.__eq__, first.indices, second.indices)))
        for user in contraction_users(graph, value)
        for first, second in permutations(sums(user), 2)
        if first.tensor == value.name
    )


def _holds(outer: str, inner: str) -> bool:
    """Whether arithmetic of the inner type may be done in the outer one, which at most makes it more precise."""
    return outer in (inner, doubled(inner))


def _linked(value: Contraction, index: str) -> tuple[int, ...]:
    """Return the places of the factors that a chain of summed indices links to this one."""
    reached = {index}
    while True:
        places = tuple(place for place, factor in enumerate(value.factors) if reached.intersection(factor.free))
        found = {other for place in places for other in value.factors[place].free if other in value.summed}
        if found == reached:
            return places
        reached = found


def _with_inlined(user: Contraction, value: Contraction) -> Contraction:
    taken = all_indices(user.factors)

    def substituted(expression: Expression) -> Expression:
        if isinstance(expression, Access) and expression.tensor == value.name:
            return definition(value, expression, taken)
        expression = map_children(expression, substituted)
        return product(expression.parts) if isinstance(expression, Product) else expression

    return replace(user, factors=flattened(substituted(Product(user.factors))))
