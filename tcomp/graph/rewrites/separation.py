"""Division as a factor: `a / sqrt(b * c)` becomes `a * (1 / sqrt(b)) * (1 / sqrt(c))`.

The numerator's factors and sums then join the product around them, and each divisor can leave the loops that it does
not depend on. A value with no sum keeps its true divisions, so that `x / x` is exactly 1.
"""

from dataclasses import replace

from tcomp.graph.checks import with_check
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.editing import is_within_limits
from tcomp.ir.algebra import Apply, Expression, Number, Product, Sum, flattened, guards, product
from tcomp.ir.values import Contraction

_ONE = Number(1)


def sites(graph: ContractionGraph, value: Contraction) -> list[str]:
    return [""] if _separated(value) else []


def separate(graph: ContractionGraph, value: Contraction, _: str) -> ContractionGraph | None:
    changed = _separated(value)
    return with_check(graph, graph.with_values([changed]), value.name) if changed else None


def _separated(value: Contraction) -> Contraction | None:
    if not value.type.dtype.startswith("float") or guards(*value.factors):
        return None
    changed = replace(value, factors=flattened(as_product(Product(value.factors))))
    return changed if changed != value and changed.summed and is_within_limits(changed) else None


def as_product(expression: Expression) -> Expression:
    """Rewrite the quotients and multiplicative functions among an expression's factors as products."""
    match expression:
        case Product(parts):
            return product(as_product(part) for part in parts)
        case Sum(index, body):
            return Sum(index, as_product(body))
        case Apply((numerator, divisor), "/"):
            above = [] if numerator == _ONE else [as_product(numerator)]
            return product([*above, *(replace(expression, parts=(_ONE, part)) for part in _parted(divisor))])
        case Apply((argument, *others)) if expression.definition.is_multiplicative:
            return product(replace(expression, parts=(part, *others)) for part in _parted(argument))
    return expression


def _parted(expression: Expression) -> list[Expression]:
    """Return factors of an expression that each have other indices, or else the expression itself."""
    whole = as_product(expression)
    if not isinstance(whole, Product):
        return [expression]
    groups: dict[frozenset[str], list[Expression]] = {}
    for factor in whole.parts:
        groups.setdefault(frozenset(factor.free), []).append(factor)
    return list(map(product, groups.values())) if len(groups) > 1 else [expression]
