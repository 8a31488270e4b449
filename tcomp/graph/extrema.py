"""Turns each `amax` and `amin` into values of its own, since a kernel has one reduction.

The reduction itself visits only the terms that are present. Absent ones count as zeros, so unless the source gives the
range with `in`, the terms are counted too, and 0 takes part wherever some are missing.
"""

from collections.abc import Callable, Collection
from dataclasses import replace

from tcomp.graph.absence import presence
from tcomp.graph.sharing import GraphBuilder, intermediate
from tcomp.ir.algebra import Access, Apply, Expression, Number, Sum, factors_of, map_children, product, walk, within
from tcomp.ir.operations import SUM
from tcomp.ir.values import Contraction


def is_extremum(expression: Expression) -> bool:
    return isinstance(expression, Sum) and expression.reduction != SUM


class Extrema:
    """Extracts the extrema of one statement, whose result is `owner`. `store` makes a value of any other expression."""

    def __init__(self, builder: GraphBuilder, owner: Contraction, store: Callable[[Expression], Access]) -> None:
        self._builder, self._graph, self._owner, self._store = builder, builder.graph, owner, store

    def extracted(self, expression: Expression) -> Expression:
        """Return the expression with a stored value in the place of each extremum, the innermost first."""
        expression = map_children(expression, self.extracted)
        if not isinstance(expression, Sum) or expression.reduction == SUM:
            return expression
        domain, terms, has_range = self._terms(expression)
        sparse = self._sparse_indices(expression, has_range)
        value = self._value((within(domain, terms),), expression.free, self._owner.type.dtype, sparse)
        extremum = self._builder.share(replace(value, reduction=expression.reduction.of_type(value.type.dtype)))
        if has_range or not domain:
            return extremum
        with_zero = Apply((extremum, Number(0)), expression.reduction.operator)
        return Apply((self._is_full(expression.index, product(domain), sparse), extremum, with_zero), "where")

    def _sparse_indices(self, extremum: Sum, has_range: bool) -> Collection[str]:
        """It is dense, and has the identity where it has no term, if the result is. Else the usual rule decides."""
        sparse, owner = self._graph.sparse_in(extremum), self._owner
        if set(extremum.free) <= set(owner.indices):
            return sparse.intersection(owner.sparse_indices)
        return sparse if not has_range or len(sparse) > 1 or sparse.intersection(owner.sparse_indices) else ()

    def _terms(self, extremum: Sum) -> tuple[tuple[Expression, ...], Expression, bool]:
        """Return the factors that say where there is a term, the term with no sum in it, and whether `in` was used."""
        terms, domain = extremum.body, tuple[Expression, ...]()
        if has_range := isinstance(terms, Apply) and terms.function == "within":
            domain, terms = factors_of(terms.parts[0]), terms.parts[1]
        if any(isinstance(node, Sum) for node in walk(terms)):
            terms = self._store(product([*(one for one in domain if set(one.free) <= set(terms.free)), terms]))
        if not has_range and (present := presence(self._graph, terms)):
            domain = tuple(one if _is_pattern(one) else Apply((one,), "stored") for one in factors_of(present))
        return domain, terms, has_range

    def _is_full(self, index: str, domain: Expression, sparse: Collection[str]) -> Expression:
        """Return what is 1 where every term is present. The count is in float64, where it cannot wrap."""
        if index not in domain.free:
            return domain
        indices = tuple(other for other in domain.free if other != index)
        count = self._builder.share(self._value(factors_of(domain), indices, "float64", sparse))
        test = Apply((count,), "stored"), Apply((count, self._builder.length(index, domain)), "==")
        return self._builder.share(self._value(test, indices, "float64", sparse))

    def _value(
        self, factors: tuple[Expression, ...], indices: tuple[str, ...], dtype: str, sparse: Collection[str]
    ) -> Contraction:
        value = intermediate(self._graph, self._owner.name, factors, indices, dtype, fill=True)
        return replace(value, type=self._graph.result_type(factors, indices, dtype, sparse))


def _is_pattern(expression: Expression) -> bool:
    return isinstance(expression, Apply) and expression.function == "stored"
