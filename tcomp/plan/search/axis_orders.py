"""The order of the axes of an array that one BLAS product hands to the next, so that neither has to permute it.

Only NumPy sees such an array, so its order is no part of a plan.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product

from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Access, distinct
from tcomp.ir.pairwise import Indices, cheapest_stack, is_gemm
from tcomp.ir.values import Contraction, sources

_WORTH_ORDERING = 1 << 16  # bytes
_MOST_ORDERS = 6


def with_axes_ordered(graph: ContractionGraph, compiled: Collection[str]) -> ContractionGraph:
    """The products form trees. Orders are proposed from the roots down, and the cheapest found from the leaves up."""
    gemms = {value.name: value for value in graph.contractions if value.name not in compiled and _is_gemm(value)}
    orders = {name: [value.indices] for name, value in gemms.items()}
    movable = {name for name in gemms if _is_movable(graph, gemms[name], gemms)}
    if not movable:
        return graph
    for name, value in reversed(gemms.items()):
        for access, other in (value.accesses, value.accesses[::-1]):
            if access.tensor in movable:
                own = dict(zip(access.indices, gemms[access.tensor].indices, strict=True))
                found = (
                    tuple(map(own.__getitem__, order))
                    for kept in orders[name]
                    for order in _in_place(access, other, kept)
                )
                orders[access.tensor] = list(dict.fromkeys([*orders[access.tensor], *found]))[:_MOST_ORDERS]

    # For each order of a product's axes: the least cycles of its tree, and the products as they then are.
    best: dict[str, list[tuple[float, tuple[Contraction, ...]]]] = {}

    def ways(access: Access) -> Iterator[tuple[float, tuple[Contraction, ...], Access]]:
        if access.tensor not in movable:
            yield 0.0, (), access
            return
        names = dict(zip(gemms[access.tensor].indices, access.indices, strict=True))
        for cycles, tree in best[access.tensor]:
            yield cycles, tree, replace(access, indices=tuple(map(names.__getitem__, tree[-1].indices)))

    def trees(value: Contraction, kept: Indices) -> Iterator[tuple[float, tuple[Contraction, ...]]]:
        lengths = graph.lengths(value.factors)
        type = replace(value.type, shape=tuple(map(lengths.__getitem__, kept)))
        for (left, before, first), (right, after, second) in product(*map(ways, value.accesses)):
            cycles = left + right + cheapest_stack(first.indices, second.indices, kept, lengths).cycles
            yield cycles, (*before, *after, replace(value, type=type, indices=kept, factors=(first, second)))

    for name, value in gemms.items():
        best[name] = [min(trees(value, kept), key=lambda tree: tree[0]) for kept in orders[name]]
    return graph.with_values(value for name in gemms if name not in movable for value in best[name][0][1])


def _is_gemm(value: Contraction) -> bool:
    return value.factors == value.accesses and is_gemm([access.indices for access in value.accesses], value.indices)


def _is_movable(graph: ContractionGraph, value: Contraction, gemms: Collection[str]) -> bool:
    if len(value.indices) < 3 or value.type.block_bytes < _WORTH_ORDERING or value.name in graph.fixed:
        return False
    users = graph.users(value.name)
    return len(users) == 1 and users[0].name in gemms and len(set(sources(users[0]))) == 2


def _in_place(access: Access, other: Access, kept: Indices) -> Iterator[Indices]:
    """Yield the result's order, with the summed indices in the place of those that the other operand brings."""
    for holder in (other, access):
        summed = [index for index in holder.indices if index not in kept]
        yield distinct(own for index in kept for own in ([index] if index in access.indices else summed))
