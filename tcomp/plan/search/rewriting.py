"""Chooses the rewrites of the graph that lower its rough cost.

The search is greedy, with a lookahead: a rule that opens a bracket may gain nothing by itself, so it is judged together
with the rewrites that it makes possible.
"""

from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tcomp.errors import PlanError
from tcomp.graph.rewrites.rules import RULES, cancels, expands, proposals, rewritten
from tcomp.ir.algebra import Access, Pointwise, Product, walk
from tcomp.ir.plan import Rewrite
from tcomp.ir.values import Contraction
from tcomp.plan.cost.cardinality import with_rewritten
from tcomp.plan.cost.rough import Rough, is_nearly_full, stored_bytes
from tcomp.plan.problem import Problem
from tcomp.plan.search.elimination import Network

_LEAST_GAIN = 1.15  # A smaller factor is within the error of the estimates.
_LEAST_SAVING = 300_000  # cycles; a program that is quick anyway is left as written
_CHANGE_OF_ORDER = 4  # A square is multiplied out only if that divides the number of terms by this.
_OUT_OF_MEMORY = 1e6  # The factor on the time of a value that does not fit. It is finite so that costs still compare.
_LOOKAHEAD, _PER_REWRITE = 2, 1.02


class Rewritten(NamedTuple):
    problem: Problem
    rewrites: tuple[Rewrite, ...] = ()


def choose_rewrites(problem: Problem) -> Rewritten:
    names = problem.graph.values if problem.is_rewritable else ()
    return _Search().improved(Rewritten(problem), names, _LOOKAHEAD)


class _Search:
    def __init__(self) -> None:
        self._costs: dict[Hashable, Rough] = {}

    def improved(self, state: Rewritten, names: Collection[str], lookahead: int) -> Rewritten:
        """Apply each value's best rewrite until none gains. The last go first, since they decide what is needed."""
        pending = [name for name in state.problem.graph.values if name in names]
        while pending:
            value = state.problem.graph.values.get(pending.pop())
            if isinstance(value, Contraction) and (savings := list(self._savings(state, value, lookahead))):
                _, after = max(savings, key=lambda saving: saving[0])
                again = {*pending, *_nearby(after.problem, state.problem)}
                state, pending = after, [name for name in after.problem.graph.values if name in again]
        return state

    def _savings(self, state: Rewritten, value: Contraction, lookahead: int) -> Iterator[tuple[float, Rewritten]]:
        """Yield the rewrites of a value that are worth making, each with the cycles saved."""
        problem = state.problem
        for rewrite in filter(lambda rewrite: _is_allowed(problem, rewrite), proposals(problem.graph, value)):
            with suppress(PlanError):
                after = Rewritten(
                    with_rewritten(problem, rewritten(problem.graph, rewrite)), (*state.rewrites, rewrite)
                )
                nearby = _nearby(after.problem, problem)
                touched = nearby | _nearby(problem, after.problem)
                at_stake = (step for step in problem.graph.contractions if step.name in touched)
                if sum(self._cost(problem, step).cycles for step in at_stake) < _LEAST_SAVING:
                    continue
                if lookahead and _opens_something(problem, value, rewrite):
                    after = self.improved(after, nearby, lookahead - 1)
                old, new = self._changed_cost(problem, after.problem), self._changed_cost(after.problem, problem)
                # Each further rewrite has to earn its place, so that of two ways to one graph the shorter wins.
                new_cycles = new.cycles * _PER_REWRITE ** (len(after.rewrites) - len(state.rewrites))
                gains = old.cycles > max(new.cycles * _LEAST_GAIN, new.cycles + _LEAST_SAVING)
                gains |= rewrite.rule == "fill" and is_nearly_full(problem, value)
                if gains and (old.terms > _CHANGE_OF_ORDER * new.terms or not cancels(problem.graph, rewrite)):
                    yield old.cycles - new_cycles, after

    def _changed_cost(self, problem: Problem, other: Problem) -> Rough:
        return Rough().plus(*(self._cost(problem, value) for value in _changed(problem, other)))

    def _cost(self, problem: Problem, value: Contraction) -> Rough:
        types = (problem.graph.values[name].type for name in value.operands)
        counts = (problem.profiles[name].statistics.count for name in value.operands if name in problem.profiles)
        if (key := (value, *types, *counts)) not in self._costs:
            fits = value.name in problem.graph.outputs.values() or stored_bytes(problem, value) <= problem.room
            cycles, terms = Network(problem, value).cheapest_orders()[0].total
            self._costs[key] = Rough(cycles * (1 if fits else _OUT_OF_MEMORY), terms)
        return self._costs[key]


def _is_allowed(problem: Problem, rewrite: Rewrite) -> bool:
    preferences = problem.preferences
    if RULES[rewrite.rule].assumes_finite and not preferences.assumes_finite:
        return False
    if rewrite.rule in ("inline", "mask", "fill") and problem.forced_format(rewrite.value):
        return False
    return preferences.expand or not expands(problem.graph, rewrite)


def _opens_something(problem: Problem, value: Contraction, rewrite: Rewrite) -> bool:
    """Whether the rewrite may be worth making only for the sake of those that can follow it."""
    if rewrite.rule == "hoist":  # What is left may be a product for BLAS, once every function has gone.
        return bool(value.summed) and not problem.graph.sparse_accesses(*value.accesses)
    if rewrite.rule != "inline":
        return rewrite.rule in ("expand", "factor", "separate")
    users = [user for user in problem.graph.users(value.name) if isinstance(user, Contraction) and user.summed]
    wrapped = (
        node for user in users for factor in user.factors if not isinstance(factor, Access) for node in walk(factor)
    )
    is_wrapped = any(isinstance(node, Access) and node.tensor == value.name for node in wrapped)
    return bool(users) and (is_wrapped or any(isinstance(node, Pointwise) for node in walk(Product(value.factors))))


def _changed(problem: Problem, other: Problem) -> list[Contraction]:
    """Return the contractions that the other problem lacks, or has in another form or on other types of operand."""
    ours, theirs = problem.graph.values, other.graph.values
    return [
        value
        for value in problem.graph.contractions
        if theirs.get(value.name) != value or any(ours[name].type != theirs[name].type for name in value.operands)
    ]


def _nearby(problem: Problem, before: Problem) -> set[str]:
    return {name for value in _changed(problem, before) for name in (value.name, *value.operands)}
