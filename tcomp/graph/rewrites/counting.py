"""Counting: where a sum has the same term at all of an operand's absent entries, it needs only their number.

`sum(i, abs(A(i,j) - u(j)))` visits every cell, but it is the sum over A's entries plus `abs(u(j))` for each gap.
Nothing is subtracted but whole counts, so no digit is lost.
"""

from dataclasses import replace

from tcomp.graph.checks import with_check
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.terms import Summed, Term, summed_up
from tcomp.graph.sharing import GraphBuilder, intermediate
from tcomp.ir.algebra import (
    Access,
    Addition,
    Apply,
    Expression,
    Number,
    Product,
    Sum,
    accesses,
    factors_of,
    guards,
    necessary,
    product,
)
from tcomp.ir.values import Contraction, counts_terms


class _Inexpressible(Exception):
    """The language has no expression for the term at an absent entry."""


def sites(graph: ContractionGraph, value: Contraction) -> list[Access]:
    if not value.summed or guards(*value.factors) or counts_terms(value.name):
        return []
    optional = (one for one in graph.sparse_accesses(*value.factors) if one not in necessary(Product(value.factors)))
    return [operand for operand in optional if operand.free == operand.indices and _background(value, operand)]


def count(graph: ContractionGraph, value: Contraction, spelling: str) -> ContractionGraph | None:
    operand = next((site for site in sites(graph, value) if str(site) == spelling), None)
    if operand is None or (background := _background(value, operand)) is None:
        return None
    builder, counted = GraphBuilder.up_to(graph, value), _counted(value, operand, background)
    sums = tuple(Summed.of(index, Product(value.factors)) for index in value.summed)
    gaps = _gaps(builder, value, operand, counted)
    terms = (
        Term((Apply((operand,), "stored"), *value.factors), sums),
        Term((gaps, *factors_of(background)), tuple(index for index in sums if index.name not in counted)),
    )
    at_entries, at_gaps = (summed_up(builder, value, term, graph.with_poles) for term in terms)
    if at_entries is None or at_gaps is None:
        return None
    # A fibre without a gap would multiply an infinite background by 0.
    return with_check(
        graph, builder.finished(graph, replace(value, factors=(Addition((at_entries, at_gaps)),))), value.name
    )


def _counted(value: Contraction, operand: Access, background: Expression) -> list[str]:
    return [index for index in operand.indices if index in value.summed and index not in background.free]


def _gaps(builder: GraphBuilder, value: Contraction, operand: Access, counted: list[str]) -> Access:
    """Return an array of the numbers of absent entries. It has a wide type, in which they are exact."""
    kept = tuple(index for index in operand.indices if index not in counted)

    def shared(*factors: Expression) -> Access:
        dtype = "int64" if "int" in value.type.dtype else "float64"
        return builder.share(intermediate(builder.graph, value.name, factors, kept, dtype, fill=True))

    cells, entries = product(builder.length(index, operand) for index in counted), shared(Apply((operand,), "stored"))
    return shared(Addition((cells, product([Number(-1), entries]))))


def _background(value: Contraction, operand: Access) -> Expression | None:
    """Return the value's term where the operand is absent, if it is the same all along one of the summed indices."""
    try:
        background = _without(Product(value.factors), operand)
    except _Inexpressible:
        return None
    return background if background and _counted(value, operand, background) else None


def _without(expression: Expression, operand: Access) -> Expression | None:
    """Return what is left of an expression where the operand is absent. None means that it is then absent too."""
    match expression:
        case _ if expression == operand:
            return None
        case Access() | Number():
            return expression
        case _ if operand not in accesses(expression):
            return expression
        case Sum():
            raise _Inexpressible
    left = [_without(part, operand) for part in expression.parts]
    present = tuple(part for part in left if part is not None)
    match expression:
        case Product():
            return product(present) if len(present) == len(left) else None
        case Addition():
            return Addition(present) if len(present) > 1 else next(iter(present), None)
    deciding = [left[place] for place in expression.definition.support] or [Number(1)]
    if all(part is None for part in deciding):
        return None
    applied = replace(expression, parts=tuple(Number(0) if part is None else part for part in left))
    # A plain number among the arguments can make a function absent where it was a stored 0.
    if _presence(applied.support) != _presence(tuple(part for part in deciding if part is not None)):
        raise _Inexpressible
    return applied


def _presence(support: tuple[Expression, ...]) -> set[Expression]:
    return set() if any(isinstance(part, Number) for part in support) else set(support)
