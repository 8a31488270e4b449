"""Multiplying out: a sum over a product with brackets becomes an addition of sums, each with loops of its own.

`(A(i,j) + c) * x(j)` visits every cell, but `A(i,j) * x(j)` and `c * x(j)` do not.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tcomp.graph import cancellation
from tcomp.graph.canonical import canonical
from tcomp.graph.checks import with_check
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.editing import all_indices, renamed_apart
from tcomp.graph.rewrites.separation import as_product
from tcomp.graph.rewrites.terms import Summed, Term, summed_up
from tcomp.graph.sharing import GraphBuilder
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
    guards,
    map_children,
    product,
    rename,
    walk,
)
from tcomp.ir.values import Contraction, counts_terms

_MOST_TERMS, _HIGHEST_POWER = 32, 4


def sites(graph: ContractionGraph, value: Contraction) -> list[object]:
    """Return each bracket, and the empty text that stands for all of them."""
    found = _brackets(graph, _with_plain_squares(value)) if value.summed else []
    return [*found, *[""] * (len(set(found)) > 1)]


def multiplies_brackets(graph: ContractionGraph, value: Contraction, _: str = "") -> bool:
    """Whether the value multiplies one bracket by another, which may have been given a name, or by itself."""
    return _degree(graph, Product(_with_plain_squares(value).factors)) > 1


def expand(graph: ContractionGraph, value: Contraction, spelling: str) -> ContractionGraph | None:
    value = _with_plain_squares(value)
    chosen = [bracket for bracket in _brackets(graph, value) if spelling in ("", str(bracket))]
    if not chosen or not value.summed or (value.type.sparse and guards(*value.factors)) or counts_terms(value.name):
        return None
    taken = all_indices(value.factors)
    choices = [_terms(graph, factor, taken) if factor in chosen else [Term((factor,))] for factor in value.factors]
    if len(terms := _products([*choices, [Term((), Summed.all_of(value))]])) > _MOST_TERMS:
        return None
    builder, like_terms = GraphBuilder.up_to(graph, value), defaultdict[object, list[Expression]](list)
    for term in terms:
        if (summed := summed_up(builder, value, term, graph.with_poles)) is None:
            return None
        like_terms[tuple(sorted(str(part) for part in factors_of(summed) if not isinstance(part, Number)))].append(
            summed
        )
    parts = tuple(_collected(like, value.type.dtype) for like in like_terms.values())
    may_cancel = "int" not in value.type.dtype and multiplies_brackets(graph, value)
    drops_noise = len(parts) > 1 and (may_cancel or _is_under_a_root(graph, value))
    changed = replace(value, factors=factors_of(total(value, parts, drops_noise)))
    if may_cancel:
        diagonals = (summed_up(builder, value, term, graph.with_poles) for term in filter(None, map(_diagonal, terms)))
        if len(sizes := (*parts, *filter(None, diagonals))) > 1:
            builder.add(margin := cancellation.margin(value, parts, sizes))
            changed = replace(changed, margin=margin.name)
    return with_check(graph, builder.finished(graph, changed), value.name, may_defer=not changed.margin)


def opaque_parts(expression: Expression) -> tuple[Expression, ...]:
    """Return the arguments of a function that nothing can be multiplied out of."""
    if not isinstance(expression, Apply) or expression.function == "stored" or _exponent(expression):
        return ()
    return expression.parts[expression.definition.is_linear :]


def _diagonal(term: Term) -> Term | None:
    """If a term multiplies a sum by a copy of itself, return its part in which both sums are at the same place.

    `sum(r, a(r)) ** 2` is a single term, but its error follows `sum(r, a(r) ** 2)`, in which nothing cancels.
    """
    same = {index.name: index.origin for index in term.summed}
    originals = tuple(index for index in term.summed if index.name == index.origin)
    if len(originals) == len(term.summed) or not {index.name for index in originals}.issuperset(same.values()):
        return None
    copies = Counter(rename(factor, same) for factor in term.factors)
    powers = (Apply((factor, Number(count)), "**") if count > 1 else factor for factor, count in copies.items())
    return Term(tuple(powers), originals)


def total(value: Contraction, terms: tuple[Expression, ...], drops_noise: bool) -> Expression:
    """Add up the terms that a value was split into, so that rounding does not leave it without a root."""
    added, is_real = Addition(terms) if len(terms) > 1 else terms[0], value.type.dtype.startswith("float")
    if is_real and _is_never_negative(value):
        return cancellation.never_negative(added)
    return cancellation.without_negative_noise(terms, value.type.dtype) if is_real and drops_noise else added


def _is_under_a_root(graph: ContractionGraph, value: Contraction) -> bool:
    """Whether a root is taken of the value, or of one that is computed from it."""

    def is_root(node: Expression) -> bool:
        match node:
            case Apply((_, Number(exponent)), "**"):
                return not float(exponent.real).is_integer()
        return isinstance(node, Apply) and node.function in ("sqrt", "**")

    derived = {value.name}
    for later in graph.contractions:
        if derived.intersection(later.operands):
            derived.add(later.name)
            radicands = (
                node.parts[0] for node in walk(Product(later.factors)) if isinstance(node, Apply) and is_root(node)
            )
            if any(access.tensor in derived for access in accesses(*radicands)):
                return True
    return False


def _with_plain_squares(value: Contraction) -> Contraction:
    """Drop each `abs` that an even power or an equal factor makes needless. No complex statement has one."""

    def bare(expression: Expression) -> Expression:
        return expression.parts[0] if isinstance(expression, Apply) and expression.function == "abs" else expression

    def plain(expression: Expression) -> Expression:
        match expression := map_children(expression, plain):
            case Apply((base, exponent)) if _exponent(expression) in (2, 4):
                return replace(expression, parts=(bare(base), exponent))
            case Product(parts) if sum(bare(part) is not part for part in parts) > 1:
                unpaired = _unpaired(parts)
                return product(part if part in unpaired else bare(part) for part in parts)
        return expression

    factors = flattened(plain(Product(value.factors)))
    return value if factors == value.factors else replace(value, factors=factors)


def _degree(graph: ContractionGraph, expression: Expression, follows_names: bool = True) -> int:
    """Return the most brackets that are multiplied together in it. A sum that is raised to a power counts as one."""
    match expression:
        case Product(parts):
            return sum(_degree(graph, part, follows_names) for part in parts)
        case Apply((first, _), "/") | Sum(_, first):
            return _degree(graph, first, follows_names)
        case Addition(parts) if _is_bracket(graph, expression):
            return max(1, *(_degree(graph, part, follows_names) for part in parts))
        case Apply((base, _)) if _is_bracket(graph, expression):
            has_sum = any(isinstance(factor, Sum) for factor in factors_of(base))
            return max(has_sum, _degree(graph, base, follows_names)) * _exponent(expression)
        case Access(name) if follows_names and isinstance(source := graph.values[name], Contraction):
            return 0 if source.summed else _degree(graph, Product(source.factors), follows_names=False)
    return 0


def _brackets(graph: ContractionGraph, value: Contraction) -> list[Expression]:
    def opens(expression: Expression) -> bool:
        match expression:
            case Product(parts):
                return any(map(opens, parts))
            case Apply((first, _), "/") | Sum(_, first):
                return opens(first)
        return _is_bracket(graph, expression)

    return [factor for factor in value.factors if opens(factor)]


def _is_bracket(graph: ContractionGraph, expression: Expression) -> bool:
    """Whether it is an addition, or a small power, that hides some structure. `x(i) + z(i)` hides none."""
    if isinstance(expression, Addition):
        is_uneven = len(expression.free) > 1 and any(len(part.free) < len(expression.free) for part in expression.parts)
        return is_uneven or _has_structure(graph, expression)
    if isinstance(expression, Apply) and _exponent(expression):
        base = expression.parts[0]
        is_outer_product = any(set(factor.free) not in (set(), set(base.free)) for factor in factors_of(base))
        if isinstance(base, Access):
            return isinstance(source := graph.values[base.tensor], Contraction) and bool(source.summed and base.indices)
        return is_outer_product or _has_structure(graph, base) or _is_bracket(graph, base)
    return False


def _has_structure(graph: ContractionGraph, expression: Expression) -> bool:
    """Whether some part is sparse, is a sum, is an outer product, or is a computed matrix that may be any of those."""
    for node in walk(expression):
        if isinstance(node, Sum) or (
            isinstance(node, Product) and all(set(p.free) < set(node.free) for p in node.parts)
        ):
            return True
        if isinstance(node, Access):
            source = graph.values[node.tensor]
            if source.type.sparse or (isinstance(source, Contraction) and len(node.indices) > 1):
                return True
    return False


def _exponent(power: Apply) -> int:
    """Return the exponent of a power that can be multiplied out, and otherwise 0."""
    match power:
        case Apply((_, Number(exponent)), "**") if exponent in range(2, _HIGHEST_POWER + 1):
            return int(exponent.real)
    return 0


def _terms(graph: ContractionGraph, expression: Expression, taken: set[str]) -> list[Term]:
    match expression:
        case Product(parts):
            return _products([_terms(graph, part, taken) for part in parts])
        case Sum(index, body):
            return [Term(factors, (*summed, Summed.of(index, body))) for factors, summed in _terms(graph, body, taken)]
        case Apply((numerator, divisor), "/") if numerator != Number(1):
            reciprocal = as_product(replace(expression, parts=(Number(1), divisor)))
            return _products([_terms(graph, numerator, taken), [Term(factors_of(reciprocal))]])
        case Addition(parts) if _is_bracket(graph, expression):
            return [term for part in parts for term in _terms(graph, part, taken)]
        case Apply((base, _)) if _is_bracket(graph, expression):
            first = _terms(graph, base, taken)
            copies = (_copied(graph, base, first, taken) for _ in range(_exponent(expression) - 1))
            return _products([first, *copies])
    return [Term((expression,))]


def _copied(graph: ContractionGraph, base: Expression, terms: list[Term], taken: set[str]) -> list[Term]:
    """Return the `terms` of a power's base again, with new names for their summed indices."""
    copy = renamed_apart(base, {index: index for index in base.free}, taken)
    return [
        Term(factors, tuple(new._replace(origin=old.origin) for new, old in zip(summed, term.summed, strict=True)))
        for (factors, summed), term in zip(_terms(graph, copy, taken), terms, strict=True)
    ]


def _products(choices: list[list[Term]]) -> list[Term]:
    """Multiply one term of each list in every way. The list is cut short once it is known to be too long."""
    return [
        Term(sum((term.factors for term in chosen), ()), sum((term.summed for term in chosen), ()))
        for chosen in itertools.islice(itertools.product(*choices), _MOST_TERMS + 1)
    ]


def _collected(terms: list[Expression], dtype: str) -> Expression:
    """Add up terms that differ only in their numbers. A total of 0 keeps its term, which may be NaN."""
    one = 1 if "int" in dtype else 1.0
    numbers = ([part.value for part in factors_of(term) if isinstance(part, Number)] for term in terms)
    weight = sum(math.prod(factors, start=one) for factors in numbers)
    weight = (weight + 2**63) % 2**64 - 2**63 if isinstance(weight, int) else weight
    others = [part for part in factors_of(terms[0]) if not isinstance(part, Number)]
    return product(others if others and weight == 1 else [Number(weight), *others])


def _is_never_negative(value: Contraction) -> bool:
    def is_nonnegative(factor: Expression) -> bool:
        if isinstance(factor, Apply) and factor.function == "/":
            return all(is_nonnegative(inner) for part in factor.parts for inner in factors_of(part))
        if isinstance(factor, Apply) and factor.function == "**":
            return _exponent(factor) in (2, 4) or is_nonnegative(factor.parts[0])
        if isinstance(factor, Apply):
            return factor.function == "abs"
        return isinstance(factor, Number) and factor.value.real >= 0

    return not _unpaired([factor for factor in value.factors if not is_nonnegative(factor)])


def _unpaired(factors: Sequence[Expression]) -> list[Expression]:
    """Return the factors that occur an odd number of times, whatever the names of their summed indices."""
    forms = [canonical([factor], factor.free) for factor in factors]
    return [factor for factor, form in zip(factors, forms, strict=True) if forms.count(form) % 2]
