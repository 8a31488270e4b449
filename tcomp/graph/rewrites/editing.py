"""Tests and small edits that several rules need."""

from collections.abc import Iterable, Mapping

from tcomp.graph.absence import presence
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.sharing import keeps_absence
from tcomp.ir.algebra import Access, Expression, Product, Sum, accesses, children, guards, product, rename, walk
from tcomp.ir.limits import MAX_NESTING
from tcomp.ir.values import CallResult, Contraction

_MOST_OPERANDS = 32  # No rule grows a value past this many operands, or indices, since pricing it would be slow.


def contraction_users(graph: ContractionGraph, value: Contraction) -> list[Contraction]:
    """Return the users of a value if they may be changed along with it, and otherwise none."""
    users = graph.users(value.name)
    contractions = [user for user in users if isinstance(user, Contraction)]
    return contractions if value.name not in graph.fixed and len(contractions) == len(users) else []


def is_kept_apart(graph: ContractionGraph, value: Contraction, user: Contraction) -> bool:
    """Whether no work may move between a value and its user.

    A guard counts the terms of sums as they were written, and a call may overwrite an array that it has returned.
    """
    names = list(graph.values)
    between = names[names.index(value.name) : names.index(user.name)]
    is_guarded = any(access.tensor == value.name for access in accesses(*guards(*user.factors)))
    return is_guarded or any(isinstance(graph.values[name], CallResult) for name in between)


def equals_its_expression(graph: ContractionGraph, value: Contraction) -> bool:
    """Whether the stored value is present exactly where its expression is. An array stores an absent entry as 0."""
    whole = Product(value.factors)
    if guards(whole) or set(value.sparse_indices) != graph.sparse_in(whole).intersection(value.indices):
        return False
    return keeps_absence(graph, value) or presence(graph, whole) is None


def has_sums(value: Contraction) -> bool:
    return bool(value.summed) or any(isinstance(node, Sum) for node in walk(Product(value.factors)))


def is_within_limits(value: Contraction) -> bool:
    def depth(expression: Expression) -> int:
        return 1 + max(map(depth, children(expression)), default=0)

    is_small = max(len(value.accesses), len(all_indices(value.factors)), len(value.factors) / 2) <= _MOST_OPERANDS
    return is_small and depth(Product(value.factors)) <= MAX_NESTING


def all_indices(expressions: Iterable[Expression]) -> set[str]:
    return {index for access in accesses(*expressions) for index in access.indices}


def renamed_apart(expression: Expression, names: Mapping[str, str], taken: set[str]) -> Expression:
    """Rename some indices as `names` says, and the others to names that are not yet `taken`, which then are."""
    fresh = {}
    for index in sorted(all_indices([expression]) - names.keys()):
        fresh[index] = index
        while fresh[index] in taken:
            fresh[index] += "'"
        taken.add(fresh[index])
    return rename(expression, {**fresh, **names})


def definition(value: Contraction, use: Access, taken: set[str]) -> Expression:
    """Return the expression that may stand in the place of one use of a value."""
    body = product(value.factors)
    for index in value.summed:
        body = Sum(index, body)
    return renamed_apart(body, dict(zip(value.indices, use.indices, strict=True)), taken)
