"""Filling: a sparse value that is nearly full is stored as an array, so that its users need not search it."""

from dataclasses import replace

from tcomp.graph.absence import presence
from tcomp.graph.checks import with_check
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.editing import contraction_users
from tcomp.graph.sharing import tolerates_zeros
from tcomp.ir.algebra import Apply, Expression, Product, accesses, children, guards, has_pole, tested_parts, walk
from tcomp.ir.values import Contraction, counts_terms, is_margin


def sites(graph: ContractionGraph, value: Contraction) -> list[str]:
    return [""] if value.type.sparse and value.name not in graph.fixed else []


def fill(graph: ContractionGraph, value: Contraction, _: str) -> ContractionGraph | None:
    users = contraction_users(graph, value)
    if not value.type.sparse or not users or counts_terms(value.name):
        return None
    filled = graph.with_values([replace(value, type=replace(value.type, sparse=()))])
    for user in users:
        whole = Product(user.factors)
        if _asks_if_stored(whole, value.name) or _could_escape_the_check(whole, value.name):
            return None
        if not tolerates_zeros(user) and presence(graph, whole) != presence(filled, whole):
            return None
    for user in reversed(users):  # One user's check may serve an earlier user too.
        if _tells_absent_from_zero(Product(user.factors), value.name) and not is_margin(user.name):
            # Where a stored 0 meets a pole, the check fails on finite data, and so it should have little to redo.
            meets_pole = has_pole(Product(user.factors), graph.with_poles)
            filled = with_check(graph, filled, user.name, may_defer=not meets_pole)
    return filled


def _asks_if_stored(expression: Expression, name: str) -> bool:
    asking = (node for node in walk(expression) if isinstance(node, Apply) and node.function == "stored")
    return any(access.tensor == name for access in accesses(*asking, *guards(expression)))


def _could_escape_the_check(expression: Expression, name: str) -> bool:
    """Whether a stored 0 could become NaN inside a comparison, whose result would be wrong and yet finite."""
    return any(children(part) and _tells_absent_from_zero(part, name) for part in tested_parts(expression))


def _tells_absent_from_zero(expression: Expression, name: str) -> bool:
    """An argument that does not decide where its function is present counts as 0 when absent, as it does if filled."""
    if not children(expression):
        return any(access.tensor == name for access in accesses(expression))
    deciding = expression.support if isinstance(expression, Apply) else children(expression)
    parts = (part for part in children(expression) if children(part) or part in deciding)
    return any(_tells_absent_from_zero(part, name) for part in parts)
