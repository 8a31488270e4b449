"""The chain rule for expressions that hold no sum, by the slopes in the table of operations."""

import ast
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from tcomp.ir.algebra import Access, Addition, Apply, Expression, Number, Product, children, factors_of, product

_SYMBOLS = {ast.Div: "/", ast.Pow: "**", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "=="}


def slope(expression: Expression, variable: Access) -> Expression | None:
    """Return the derivative with respect to one element, or None if the expression does not vary with it.

    It is built from the inside out, so that a branch which is not taken discards its slope even if that is NaN.
    """
    parts = children(expression)
    slopes = [slope(part, variable) for part in parts]
    match expression:
        case Addition():
            return _total(slopes)
        case Product():
            return _total(times([*parts[:place], own, *parts[place + 1 :]]) for place, own in enumerate(slopes) if own)
        case Apply():
            return chain_rule(expression, expression, slopes)
    return Number(1) if expression == variable else None


def chain_rule(function: Apply, result: Expression, slopes: Sequence[Expression | None]) -> Expression | None:
    """Return a function's derivative, given its result and the derivatives of its arguments."""
    names = dict(zip("ab", function.parts, strict=False), y=result)
    rules = zip(function.definition.slopes, slopes, strict=True) if any(slopes) else ()
    return _total(_filled_in(_parsed(rule), names | {"d": own}) for rule, own in rules if rule and own)


def times(factors: Iterable[Expression]) -> Expression:
    """Return a product with its numbers folded into one."""
    flat = factors_of(product(factors))
    number = math.prod(factor.value for factor in flat if isinstance(factor, Number))
    others = [factor for factor in flat if not isinstance(factor, Number)]
    return product(others if others and number == 1 else [Number(number), *others])


def _total(terms: Iterable[Expression | None]) -> Expression | None:
    found = tuple(filter(None, terms))
    return Addition(found) if len(found) > 1 else next(iter(found), None)


@cache
def _parsed(rule: str) -> ast.expr:
    """An expression with no indices is also Python, whose parser spares this layer the grammar."""
    return ast.parse(rule, mode="eval").body


def _filled_in(node: ast.expr, names: Mapping[str, Expression]) -> Expression:
    match node:
        case ast.Constant(int(value) | float(value)):
            return Number(value)
        case ast.Name(name):
            return names[name]
        case ast.UnaryOp(ast.USub(), operand):
            return times([Number(-1), _filled_in(operand, names)])
        case ast.Call(ast.Name(function), arguments):
            return _applied(function, *(_filled_in(argument, names) for argument in arguments))
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            a, b = _filled_in(left, names), _filled_in(right, names)
            if isinstance(operator, ast.Add | ast.Sub):
                b = times([Number(-1), b]) if isinstance(operator, ast.Sub) else b
                return (
                    Number(a.value + b.value) if isinstance(a, Number) and isinstance(b, Number) else Addition((a, b))
                )
            return times([a, b]) if isinstance(operator, ast.Mult) else _applied(_SYMBOLS[type(operator)], a, b)
    raise AssertionError(f"a slope cannot hold {ast.unparse(node)}")


def _applied(function: str, *arguments: Expression) -> Expression:
    """Leave a product where a function is one, since the planner can take that apart."""
    match function, arguments:
        case "**", (base, Number(1)):
            return base
        case "scaled", (Number(value), _) if value:
            return times(arguments)
    return Apply(arguments, function)
