"""Forward-mode differentiation of a scalar expression: each value is computed with its derivative (its slope).

Both are bound to variables at each node, so the code is linear in the expression's size. LLVM deletes unused ones.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from tcomp.codegen.builder import Builder
from tcomp.graph.gradient.slopes import chain_rule
from tcomp.ir.algebra import Access, Addition, Apply, Expression, Number, Product
from tcomp.ir.loops import Constant, Expr, Type
from tcomp.ir.operations import Point


class Dual(NamedTuple):
    value: Expr
    slope: Expr | None = None  # None for a constant; a zero slope would give NaN when multiplied by infinity


def differentiated(code: Builder, expression: Expression, variables: Mapping[str, Dual], type: Type) -> Dual:
    known = dict(variables)

    def named(value: Expr, *slopes: Expr | None) -> Dual:
        terms = [slope for slope in slopes if slope is not None]
        return Dual(code.let("value", value), code.let("slope", reduce(Expr.__add__, terms)) if terms else None)

    def add(a: Dual, b: Dual) -> Dual:
        return named(a.value + b.value, a.slope, b.slope)

    def multiply(a: Dual, b: Dual) -> Dual:
        return named(a.value * b.value, a.slope and a.slope * b.value, b.slope and a.value * b.slope)

    def symbol(value: Expr) -> Access:
        """Let a rule refer to a value that has been computed already."""
        known[name := f"#{len(known)}"] = Dual(value)
        return Access(name, ())

    def applied(node: Apply) -> Dual:
        arguments = list(map(dual, node.parts))
        result = code.let("value", node.definition.code(Point(code.let, [value for value, _ in arguments])))
        pairs = zip(node.parts, arguments, strict=True)
        function = replace(node, parts=tuple(a if isinstance(a, Number) else symbol(own.value) for a, own in pairs))
        slope = chain_rule(function, symbol(result), [symbol(own) if own else None for _, own in arguments])
        return Dual(result, dual(slope).value if slope else None)

    def dual(node: Expression) -> Dual:
        match node:
            case Number(number):
                return Dual(Constant(type, number))
            case Access(name):
                return known[name]
            case Addition(parts):
                return reduce(add, map(dual, parts))
            case Product(parts):
                return reduce(multiply, map(dual, parts))
            case Apply():
                return applied(node)
        raise AssertionError(f"a scalar expression has no sums: {node}")

    return dual(expression)
