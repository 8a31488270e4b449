"""The derivative of `amax` and `amin`: the terms that equal the extremum share it equally."""

from collections.abc import Collection
from dataclasses import replace

from tcomp.graph.dag import ContractionGraph
from tcomp.graph.sharing import GraphBuilder, intermediate
from tcomp.ir.algebra import (
    Access,
    Addition,
    Apply,
    Expression,
    Number,
    Product,
    accesses,
    children,
    factors_of,
    map_children,
    product,
    rename,
    walk,
    within,
)
from tcomp.ir.operations import SUM
from tcomp.ir.values import Contraction


def with_stored_terms(builder: GraphBuilder, extremum: Contraction) -> Contraction:
    """Make sure that a second kernel finds the very same terms, to the last bit, or else none might be the extremum.

    One addition or multiplication of stored values rounds the same everywhere. Longer terms are stored themselves.
    """
    domain, terms = children(extremum.factors[0])
    operands = [node for node in walk(terms) if not isinstance(node, Addition | Product) and node != Number(-1)]
    if len(operands) > 2 or any(isinstance(node, Apply) for node in operands):
        whole, dtype = product([domain, terms]), extremum.type.dtype
        terms = builder.share(intermediate(builder.graph, extremum.name, factors_of(whole), whole.free, dtype, False))
    return replace(extremum, factors=(within([domain], terms),))


def with_fixed_terms(graph: ContractionGraph, varying: Collection[str]) -> ContractionGraph:
    """Keep the planner from inlining the values in an extremum's terms, which could then round differently."""
    extrema = (value for value in graph.contractions if value.reduction != SUM and value.name in varying)
    read = {access.tensor for value in extrema for access in accesses(children(value.factors[0])[1])}
    return graph.with_values(replace(value, is_fixed=True) for value in graph.contractions if value.name in read)


def winning_terms(builder: GraphBuilder, extremum: Contraction) -> tuple[Expression, ...]:
    """Return the factors of a sum that has the extremum's derivative, which is the mean of the terms that attain it."""
    domain, terms = children(extremum.factors[0])
    share = Apply((terms, _ties(builder, extremum)), "/")
    return *factors_of(domain), Apply((_attains(extremum), share, Number(0)), "where")


def with_shared_zeros(builder: GraphBuilder, value: Contraction) -> Contraction:
    """Give absent entries their shares where an extremum with no range is 0, as the zeros of an array have theirs.

    `graph/extrema.py` brings them in by a `max` or `min` with 0, whose slope would be a half however many they are.
    """

    def changed(expression: Expression) -> Expression:
        match expression:
            case Apply((is_full, Access() as read, with_zero), "where", None):  # Having no span, it is not the user's.
                extremum = builder.values[read.tensor]
                assert isinstance(extremum, Contraction)
                share = rename(_stored_share(builder, extremum), dict(zip(extremum.indices, read.indices, strict=True)))
                tied = Apply((Apply((read, Number(0)), "=="), product([read, share]), with_zero), "where")
                return replace(expression, parts=(is_full, read, tied))
        return map_children(expression, changed)

    return replace(value, factors=tuple(map(changed, value.factors)))


def _attains(extremum: Contraction) -> Apply:
    return Apply((children(extremum.factors[0])[1], Access(extremum.name, extremum.indices)), "==")


def _ties(builder: GraphBuilder, extremum: Contraction) -> Access:
    domain, _ = children(extremum.factors[0])
    return _beside(builder, extremum, product([domain, _attains(extremum)]))


def _stored_share(builder: GraphBuilder, extremum: Contraction) -> Access:
    """Return the fraction of the ties that are present, if the absent terms tie too."""
    (domain, terms), (index,) = children(extremum.factors[0]), extremum.summed
    ties, length = _ties(builder, extremum), builder.length(index, extremum.factors[0])
    losses = _beside(builder, extremum, product([domain, Apply((terms, children(_attains(extremum))[1]), "!=")]))
    return _beside(builder, extremum, Apply((ties, Addition((length, product([Number(-1), losses])))), "/"))


def _beside(builder: GraphBuilder, extremum: Contraction, terms: Expression) -> Access:
    """Sum the terms into a value of the extremum's own type."""
    owner = f"{extremum.name}.ties"  # The extremum's own numbered names are for values that come before it.
    value = intermediate(builder.graph, owner, factors_of(terms), extremum.indices, extremum.type.dtype, fill=True)
    return builder.share(replace(value, type=extremum.type))
