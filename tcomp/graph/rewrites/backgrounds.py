"""Two rules for a sum whose term has a *background*: a value where a sparse operand is absent. As written, such a sum
visits every cell.

If the background is the same all along a summed index, as in `sum(i, abs(A(i,j) - u(j)))`, it is multiplied by the
*count* of absent entries, and no digit is lost. Otherwise, as in `sum(j, exp(A(i,j)) * x(j))`, it is summed everywhere
and *subtracted* again at the entries, which may cancel.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from tcomp.graph import cancellation
from tcomp.graph.checks import with_check
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.expansion import opaque_parts, total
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
    flattened,
    free_indices,
    guards,
    product,
    walk,
)
from tcomp.ir.values import Contraction, counts_terms


class _Inexpressible(Exception):
    """The language has no expression for the term at an absent entry."""


def countable(graph: ContractionGraph, value: Contraction) -> list[Access]:
    return [operand for operand, background in _backgrounds(graph, value) if _counted(value, operand, background)]


def subtractable(graph: ContractionGraph, value: Contraction) -> list[Access]:
    """Multiplying out reaches an operand that no function or divisor hides."""
    hidden = accesses(*(part for node in walk(Product(value.factors)) for part in opaque_parts(node)))
    return [
        operand
        for operand, background in _backgrounds(graph, value)
        if operand in hidden and not _counted(value, operand, background)
    ]


def count(graph: ContractionGraph, value: Contraction, spelling: str) -> ContractionGraph | None:
    if (operand := _spelled(countable(graph, value), spelling)) is None:
        return None
    builder, background = GraphBuilder.up_to(graph, value), dict(_backgrounds(graph, value))[operand]
    counted, sums = _counted(value, operand, background), Summed.all_of(value)
    gaps = _gaps(builder, value, operand, counted)
    terms = (
        Term((Apply((operand,), "stored"), *value.factors), sums),
        Term((gaps, *factors_of(background)), tuple(index for index in sums if index.name not in counted)),
    )
    if not (parts := _summed_up(builder, value, terms, graph)):
        return None
    # A fibre without a gap would multiply an infinite background by 0.
    return with_check(graph, builder.finished(graph, replace(value, factors=(Addition(parts),))), value.name)


def subtract(graph: ContractionGraph, value: Contraction, spelling: str) -> ContractionGraph | None:
    if (operand := _spelled(subtractable(graph, value), spelling)) is None:
        return None
    builder, background = GraphBuilder.up_to(graph, value), dict(_backgrounds(graph, value))[operand]
    change = Addition((product(value.factors), product([Number(-1), background])))
    sums, factors = Summed.all_of(value), flattened(background)
    own_sums = (Summed.of(index, background) for index in free_indices(factors) if index not in background.free)
    terms = Term((Apply((operand,), "stored"), change), sums), Term(factors, (*sums, *own_sums))
    if not (parts := _summed_up(builder, value, terms, graph)):
        return None
    changed = replace(value, factors=(total(value, parts, drops_noise=True),))
    if "int" not in value.type.dtype:
        builder.add(margin := cancellation.margin(value, parts, parts))
        changed = replace(changed, margin=margin.name)
    return with_check(graph, builder.finished(graph, changed), value.name, may_defer=False)


def _spelled(operands: list[Access], spelling: str) -> Access | None:
    return next((operand for operand in operands if str(operand) == spelling), None)


def _summed_up(
    builder: GraphBuilder, value: Contraction, terms: Sequence[Term], graph: ContractionGraph
) -> tuple[Expression, ...]:
    """Return each term with its sums done, or nothing if that is not possible for one of them."""
    parts = tuple(part for term in terms if (part := summed_up(builder, value, term, graph.with_poles)) is not None)
    return parts if len(parts) == len(terms) else ()


def _counted(value: Contraction, operand: Access, background: Expression) -> list[str]:
    return [index for index in operand.indices if index in value.summed and index not in background.free]


def _gaps(builder: GraphBuilder, value: Contraction, operand: Access, counted: list[str]) -> Access:
    """Return an array of the numbers of absent entries. It has a wide type, in which they are exact."""
    kept = tuple(index for index in operand.indices if index not in counted)

    def shared(*factors: Expression) -> Access:
        dtype = "int64" if "int" in value.type.dtype else "float64"
        return builder.share(intermediate(builder.graph, value.name, factors, kept, dtype, fill=len(kept) < 2))

    cells, entries = product(builder.length(index, operand) for index in counted), shared(Apply((operand,), "stored"))
    return shared(Addition((cells, product([Number(-1), entries]))))


def _backgrounds(graph: ContractionGraph, value: Contraction) -> Iterator[tuple[Access, Expression]]:
    """Yield each sparse operand that has a summed index, with the value's term where that operand is absent."""
    if guards(*value.factors) or counts_terms(value.name):
        return
    for operand in graph.sparse_accesses(*value.factors):
        if operand.free == operand.indices and set(operand.free) & set(value.summed):
            with suppress(_Inexpressible):
                if (background := _without(graph, Product(value.factors), operand)) is not None:
                    yield operand, background


def _without(graph: ContractionGraph, expression: Expression, operand: Access) -> Expression | None:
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
    left = [_without(graph, part, operand) for part in expression.parts]
    present = tuple(part for part in left if part is not None)
    match expression:
        case Product():
            return product(present) if len(present) == len(left) else None
        case Addition():
            return Addition(present) if len(present) > 1 else next(iter(present), None)
        case Apply(_, "where" | "where_stored") if left[0] is None and _is_dense(graph, left[2]):
            return left[2]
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


def _is_dense(graph: ContractionGraph, branch: Expression | None) -> bool:
    """Whether a branch is present everywhere, and makes its `where` so. The number 0 does not."""
    return not (branch is None or (isinstance(branch, Number) and not branch.value) or graph.sparse_accesses(branch))
