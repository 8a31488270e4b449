"""Prepares the forward half of a gradient, so that it stores what the backward half would otherwise compute again.

Each sum inside a function becomes a value, which leaves only tensors to differentiate by. The planner may undo that.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from tcomp.graph.dag import ContractionGraph
from tcomp.graph.gradient.ties import with_fixed_terms, with_shared_zeros, with_stored_terms
from tcomp.graph.rewrites import masking
from tcomp.graph.sharing import GraphBuilder, intermediate
from tcomp.ir.algebra import Access, Expression, Sum, flattened, map_children
from tcomp.ir.operations import SUM
from tcomp.ir.values import CallResult, Contraction, sources
from tcomp.tensor.storage import loadable


def varying(graph: ContractionGraph, operands: Collection[str]) -> set[str]:
    """Return these operands and all that is computed from them."""
    found = set(operands)
    for name, value in graph.values.items():
        if isinstance(value, Contraction | CallResult) and not found.isdisjoint(sources(value)):
            found.add(name)
    return found


def prepared(graph: ContractionGraph, operands: Collection[str], formats: Collection[str]) -> ContractionGraph:
    """`formats` holds the names whose storage the user has chosen."""
    builder, varies, copies = GraphBuilder(graph.outputs), varying(graph, operands), dict[str, str]()
    calls = [value for value in graph.values.values() if isinstance(value, CallResult)]

    def opened(owner: Contraction, expression: Expression) -> Expression:
        if isinstance(expression, Access):
            return replace(expression, tensor=copies.get(expression.tensor, expression.tensor))
        if not isinstance(expression, Sum):
            return map_children(expression, partial(opened, owner))
        factors = [opened(owner, factor) for factor in flattened(expression)]
        return builder.share(intermediate(builder.graph, owner.name, factors, expression.free, owner.type.dtype, True))

    for value in graph.values.values():
        if isinstance(value, Contraction) and value.name in varies:
            value = with_shared_zeros(builder, value)  # The next two steps move parts of it into other values.
            value = replace(value, factors=tuple(opened(value, factor) for factor in value.factors))
            value = value if value.reduction == SUM else with_stored_terms(builder, value)
        builder.add(value)
        if value in calls[:-1] and not value.type.sparse:  # A later call may overwrite the array that this one returns.
            read = Access(value.name, tuple(f"i{axis}" for axis in range(len(value.type.shape))))
            copy = intermediate(builder.graph, value.name, [read], read.indices, loadable(value.type.dtype), True)
            copies[value.name] = builder.share(copy).tensor
    return with_fixed_terms(_masked(builder.graph.pruned(), formats), varies)


def _masked(graph: ContractionGraph, formats: Collection[str]) -> ContractionGraph:
    """Compute each value only where it is needed. The planner could not, once the backward half reads it too."""
    for value in reversed(graph.contractions):
        if value.reduction == SUM and value.name.partition("@")[0] not in formats:
            masks = (mask for mask in masking.narrowing_masks(graph, value) if len(mask.free) > 1)
            if mask := next(masks, None):
                graph = masking.mask(graph, value, str(mask)) or graph
    return graph
