"""The summation convention: places an explicit sum for each index that does not appear on the left side."""

from dataclasses import replace

from tcomp.errors import LimitError, ParseError
from tcomp.ir import limits
from tcomp.ir.algebra import (
    Access,
    Addition,
    Apply,
    Assignment,
    Expression,
    Pointwise,
    Product,
    Span,
    Sum,
    accesses,
    children,
    map_children,
    rename,
    walk,
)
from tcomp.ir.operations import SUM


def make_assignment(target: Access, value: Expression) -> Assignment:
    check_limits(target, value)
    for index in target.indices:
        if target.indices.count(index) > 1:
            raise ParseError(target.point(f"index {index} is repeated in the result"))
        if index not in value.free:
            raise ParseError(target.point(f"index {index} of the result is not used on the right, so it has no length"))
    value = _separate_sums(value, set(value.free))
    for index in value.free:
        # A sum around the whole product stays implicit, so that a network's hundreds of indices do not nest.
        is_outermost = isinstance(value, Product) and sum(index in factor.free for factor in value.parts) > 1
        if index not in target.indices and not is_outermost:
            value = _sum_over(index, value, target)
    value = _separate_sums(value, set(value.free))
    # Both spellings of an outermost sum give one statement.
    while isinstance(value, Sum) and value.reduction == SUM and not isinstance(value.body, Pointwise):
        value = value.body
    return Assignment(target, value)


def check_limits(target: Access, value: Expression) -> None:
    operands = sum(not children(node) for node in walk(value))
    if len(accesses(value)) > limits.MAX_OPERANDS or operands > 3 * limits.MAX_OPERANDS:
        raise LimitError(target.point(f"the statement has more operands than the limit of {limits.MAX_OPERANDS}"))
    for access in (target, *accesses(value)):
        if len(access.indices) > limits.MAX_ORDER:
            raise LimitError(access.point(f"the order is {len(access.indices)}; the limit is {limits.MAX_ORDER}"))


def _sum_over(index: str, expression: Expression, target: Access, around: int = 0) -> Expression:
    if (around := around + isinstance(expression, Sum)) >= limits.MAX_NESTED_SUMS:
        raise LimitError(target.point(f"the statement's sums nest deeper than the limit of {limits.MAX_NESTED_SUMS}"))
    users = sum(index in child.free for child in children(expression))
    if isinstance(expression, Apply) and expression.function == "stored":
        return Sum(index, expression)
    if isinstance(expression, Sum) and expression.reduction != SUM:
        raise _ambiguous(index, expression.reduction.name, expression.span)
    if users == 1 and isinstance(expression, Apply) and not expression.is_linear_in(index):
        raise _ambiguous(index, expression.function, expression.span)
    if users == 1 or isinstance(expression, Addition):
        return map_children(
            expression, lambda child: _sum_over(index, child, target, around) if index in child.free else child
        )
    return Sum(index, expression)


def _ambiguous(index: str, function: str, span: Span | None) -> ParseError:
    doubt = f"{index} is summed, but could be summed inside or outside this '{function}'"
    message = f"{doubt}; write sum({index}, ...) where you mean it"
    return ParseError(span.point(message) if span else message)


def _separate_sums(expression: Expression, taken: set[str]) -> Expression:
    """Give each sum an index of its own, by adding primes, so that later passes can move sums freely."""
    if isinstance(expression, Sum):
        fresh = expression.index
        while fresh in taken:
            fresh += "'"
        taken.add(fresh)
        expression = replace(expression, index=fresh, body=_rename_free(expression.body, expression.index, fresh))
    return map_children(expression, lambda child: _separate_sums(child, taken))


def _rename_free(expression: Expression, old: str, new: str) -> Expression:
    if old == new or old not in expression.free:
        return expression
    if isinstance(expression, Access):
        return rename(expression, {old: new})
    if isinstance(expression, Sum) and expression.index == new:  # This sum would capture the new name.
        expression = replace(expression, index=new + "'", body=_rename_free(expression.body, new, new + "'"))
    return map_children(expression, lambda child: _rename_free(child, old, new))
