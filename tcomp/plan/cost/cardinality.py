"""Estimates of how many coordinates a loop visits, and of how many entries a result has."""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from tcomp.graph.dag import ContractionGraph
from tcomp.graph.patterns import Patterns
from tcomp.ir.algebra import Access, Expression, Pointwise, Product, children, distinct, free_indices
from tcomp.ir.plan import Layout
from tcomp.ir.values import CallResult, Contraction
from tcomp.plan.problem import Problem
from tcomp.tensor.statistics import Estimated, whole
from tcomp.tensor.storage import Profile, loadable


class Cardinality:
    """Operands are taken to draw on the same non-empty slices and to have the same hubs, and else to be independent."""

    def __init__(self, problem: Problem, contraction: Contraction) -> None:
        self.problem, self.graph = problem, problem.graph
        self.expression = Product(contraction.factors)
        self.lengths = self.graph.lengths(contraction.accesses)
        self.slices: dict[str, float] = {}
        self._counts: dict[tuple[str, tuple[int, ...]], float] = {}
        self._sparse = list(dict.fromkeys(self.graph.sparse_accesses(*contraction.accesses)))
        for access in self._sparse:
            for index in self.graph.stored_indices(access):
                self.slices[index] = max(self.slices.get(index, 1.0), self._fibres(access, [index]))

    def _fibres(self, access: Access, indices: Collection[str]) -> float:
        profile = self.problem.profiles[access.tensor]
        axes = tuple(axis for axis in profile.type.sparse if access.indices[axis] in indices)
        key = access.tensor, axes
        if key not in self._counts:
            self._counts[key] = profile.statistics.fibres(whole(axes))
        return self._counts[key]

    def list_length(self, access: Access, bound: Collection[str], index: str) -> float:
        """How many coordinates of `index` an operand holds for each tuple of bound coordinates, on average."""
        mean = self._fibres(access, {*bound, index}) / max(self._fibres(access, bound), 1)
        return max(mean, min(mean * self._hub_bias(access, bound), self._fibres(access, [index])))

    def skew(self, index: str, accesses: Iterable[Access] | None = None) -> float:
        """Return the largest skew along `index` among some of the sparse operands, or all of them."""
        skews = (
            self.problem.profiles[access.tensor].statistics.skew(axis)
            for access in (self._sparse if accesses is None else accesses)
            for axis in self.graph.type_of(access).sparse
            if access.indices[axis] == index
        )
        return max(skews, default=1.0)

    def _hub_bias(self, access: Access, bound: Collection[str]) -> float:
        """A slice that is reached along another operand's entries is often a hub, and so longer than the mean.

        The excess is their skew if the two operands have the same hubs, and none if either has no hubs at all.
        """
        own = [index for index in self.graph.stored_indices(access) if index in bound]
        if len(own) != 1:
            return 1.0
        arriving = [
            other
            for other in self._sparse
            if own[0] in (stored := self.graph.stored_indices(other)) and len(set(stored).intersection(bound)) > 1
        ]
        return min(self.skew(own[0], [access]), self.skew(own[0], arriving)) if arriving else 1.0

    def fanout(self, bound: Collection[str], index: str, expression: Expression | None = None) -> float:
        stored = self._stored(expression or self.expression, bound, index)
        return self.lengths[index] if stored is None else stored

    def is_stored(self, bound: Collection[str], index: str, expression: Expression | None = None) -> bool:
        """Whether a loop over the index visits only coordinates that some operand stores."""
        return self._stored(expression or self.expression, bound, index) is not None

    def _stored(self, expression: Expression, bound: Collection[str], index: str) -> float | None:
        """Estimate how many coordinates of `index` the expression holds, or return None if it is dense in `index`."""
        if isinstance(expression, Access):
            return (
                self.list_length(expression, bound, index) if index in self.graph.stored_indices(expression) else None
            )
        unites = isinstance(expression, Pointwise)
        deciding = expression.support if isinstance(expression, Pointwise) else children(expression)
        parts = [self._stored(part, bound, index) for part in deciding]
        counts = [count for count in parts if count is not None]
        if unites and len(counts) < len(parts):
            return None
        if len(counts) > 1:  # Parts that read the same entries have the same coordinates.
            stored = ((part, count) for part, count in zip(deciding, parts, strict=True) if count is not None)
            counts = list({frozenset(self.graph.sparse_accesses(part)): count for part, count in stored}.values())
        if unites:
            return min(sum(counts), self.lengths[index])
        return math.prod(counts) / self.slices[index] ** (len(counts) - 1) if counts else None

    def tuples(self, indices: Iterable[str]) -> float:
        count = 1.0
        bound: list[str] = []
        for index in indices:
            count *= self.fanout(bound, index)
            bound.append(index)
        return count

    def _linked(self, indices: tuple[str, ...]) -> list[str]:
        """Order the indices so that each shares an operand with an earlier one if it can. Only then do hubs show."""
        order: list[str] = []
        while remaining := [index for index in indices if index not in order]:
            reached = free_indices(access for access in self._sparse if not set(access.free).isdisjoint(order))
            order.append(next((index for index in remaining if index in reached), remaining[0]))
        return order

    def entries(self, indices: tuple[str, ...]) -> float:
        """Estimate how many distinct tuples of these indices remain once the others are summed away."""
        joint, cells = self.tuples(self._linked(distinct([*indices, *self.slices]))), self.tuples(indices)
        is_full = joint >= cells and len(self._sparse) == 1
        return cells if is_full else _expected_distinct(joint, cells)


def _expected_distinct(draws: float, cells: float) -> float:
    return -cells * math.expm1(-draws / cells) if cells else 0.0


def with_graph(problem: Problem, graph: ContractionGraph) -> Problem:
    """Return the problem for another graph, with an estimated profile for each sparse value that lacks one."""
    profiles, patterns = dict(problem.profiles), Patterns(graph)
    problem = replace(problem, graph=graph, profiles=profiles)
    for name, value in graph.values.items():
        if value.type.sparse and name not in profiles and isinstance(value, Contraction | CallResult):
            profiles[name] = estimated_profile(problem, value)
            if isinstance(value, Contraction) and (twin := patterns.operand_like(value)) and profiles[twin].kept:
                profiles[name] = replace(profiles[name], has_twin=True)
    return problem


def estimated_profile(problem: Problem, value: Contraction | CallResult) -> Profile:
    skews = {}
    if isinstance(value, CallResult):  # It is expected to look like the version before it.
        previous = problem.profiles.get(value.previous)
        count = previous.statistics.count if previous else max(value.type.shape)
        slices = {axis: float(min(count, value.type.shape[axis])) for axis in value.type.sparse}
    else:
        cardinality = Cardinality(problem, value)
        count = cardinality.entries(value.sparse_indices)
        slices = {axis: min(count, cardinality.tuples([value.indices[axis]])) for axis in value.type.sparse}
        skews = {axis: cardinality.skew(value.indices[axis]) for axis in slices if len(slices) > 1}
    statistics = Estimated(count, slices, value.type.shape, skews)
    # The count is only a guess, so pointers are wide enough for any.
    return Profile(value.type, statistics, "int64", loadable(value.type.dtype), Layout(value.type.sparse), False)


def with_rewritten(problem: Problem, graph: ContractionGraph) -> Problem:
    """As `with_graph`, for a graph in which a name may have gone, or may stand for another value than before."""
    stale = {value.name for value in problem.graph.contractions if graph.values.get(value.name) != value}
    kept = {name: profile for name, profile in problem.profiles.items() if name not in stale}
    return with_graph(replace(problem, profiles=kept), graph)
