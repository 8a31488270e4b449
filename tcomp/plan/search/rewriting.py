"""Chooses the rewrites of the graph that lower its rough cost.

The search is greedy, with a lookahead: a rule that opens a bracket may gain nothing by itself, so it is judged together
with the rewrites that it makes possible. A formula may hide its brackets behind any number of names, so inlining all
the outsized values behind it counts as a single move.
"""

from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from tcomp.errors import PlanError
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites.rules import RULES, cancels, expands, proposals, rewritten
from tcomp.ir.algebra import Access, Pointwise, Product, walk
from tcomp.ir.plan import Rewrite
from tcomp.ir.values import Contraction, sources
from tcomp.plan.cost.cardinality import with_rewritten
from tcomp.plan.cost.rough import Rough, held_bytes, is_nearly_full, stored_bytes
from tcomp.plan.problem import Problem
from tcomp.plan.search.elimination import Network

_LEAST_GAIN = 1.15  # A smaller factor is within the error of the estimates.
_LEAST_SAVING = 300_000  # cycles; a program that is quick anyway is left as written
_CHANGE_OF_ORDER = 4  # A square is multiplied out only if that divides the number of terms by this.
_OUT_OF_MEMORY = 1e6  # The factor on the time of a value that does not fit. It is finite so that costs still compare.
_OUTSIZED = 4  # A value is outsized if it is this much larger than all the operands that its user comes from.
_CANCELLING = ("expand", "subtract")  # These rules make terms that may cancel.
_SPLITTING = (*_CANCELLING, "count")  # A count of absent entries is a bracket, which is exact only if it stays whole.
_INLINING = ("inline", "dissolve")
_LOOKAHEAD, _PER_REWRITE = 2, 1.02


class Rewritten(NamedTuple):
    problem: Problem
    rewrites: tuple[Rewrite, ...] = ()


class _State(NamedTuple):
    problem: Problem
    rewrites: tuple[Rewrite, ...] = ()
    terms: frozenset[str] = frozenset()  # The values that splitting a sum has made.

    def after(self, rewrite: Rewrite) -> "_State":
        graph = rewritten(self.problem.graph, rewrite)
        made = graph.values.keys() - self.problem.graph.values.keys() if rewrite.rule in _SPLITTING else ()
        terms = self.terms.union(made).intersection(graph.values)
        return _State(with_rewritten(self.problem, graph), (*self.rewrites, rewrite), terms)


class _Move(NamedTuple):
    after: _State
    opens: bool  # Whether it may be worth making only for the sake of those that can follow it.
    cancels: bool


def choose_rewrites(problem: Problem) -> Rewritten:
    names = problem.graph.values if problem.is_rewritable else ()
    found = _Search().improved(_State(problem), names, _LOOKAHEAD)
    return Rewritten(found.problem, found.rewrites)


class _Search:
    def __init__(self) -> None:
        self._costs: dict[Hashable, Rough] = {}

    def improved(self, state: _State, names: Collection[str], lookahead: int) -> _State:
        """Apply each value's best move until none gains. The last go first, since they decide what is needed."""
        pending = [name for name in state.problem.graph.values if name in names]
        while pending:
            value = state.problem.graph.values.get(pending.pop())
            if isinstance(value, Contraction) and (savings := list(self._savings(state, value, lookahead))):
                _, after = max(savings, key=lambda saving: saving[0])
                again = {*pending, *_nearby(after.problem, state.problem)}
                state, pending = after, [name for name in after.problem.graph.values if name in again]
        return state

    def _savings(self, state: _State, value: Contraction, lookahead: int) -> Iterator[tuple[float, _State]]:
        """Yield the moves at a value that are worth making, each with the cycles saved."""
        problem = state.problem
        for after, opens, loses_digits in _moves(state, value, lookahead == _LOOKAHEAD):
            fills = after.rewrites[-1].rule == "fill"
            # A term that has been stored already costs nothing more, so reading it needs no margin.
            reuses = (
                after.rewrites[-1].rule == "hoist" and after.problem.graph.values.keys() <= problem.graph.values.keys()
            )
            nearby = _nearby(after.problem, problem)
            touched = nearby | _nearby(problem, after.problem)
            at_stake = (step for step in problem.graph.contractions if step.name in touched)
            if sum(self._cost(problem, step).cycles for step in at_stake) < _LEAST_SAVING:
                continue
            if lookahead and opens:
                after = self.improved(after, nearby, lookahead - 1)
            old, new = self._changed_cost(problem, after.problem), self._changed_cost(after.problem, problem)
            # Each further rewrite has to earn its place, so that of two ways to one graph the shorter wins.
            new_cycles = new.cycles * _PER_REWRITE ** (len(after.rewrites) - len(state.rewrites))
            gains = old.cycles > max(new.cycles * _LEAST_GAIN, new.cycles + _LEAST_SAVING)
            gains |= (fills and is_nearly_full(problem, value)) or (reuses and new.cycles < old.cycles)
            if gains and (old.terms > _CHANGE_OF_ORDER * new.terms or not loses_digits):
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


def _moves(state: _State, value: Contraction, unfolds: bool) -> Iterator[_Move]:
    problem = state.problem
    for rewrite in proposals(problem.graph, value):
        if after := _tried(state, rewrite):
            yield _Move(after, _opens_something(problem, value, rewrite), cancels(problem.graph, rewrite))
    if unfolds and value.summed and (unfolded := _unfolded(state, value.name)):
        yield unfolded


def _unfolded(state: _State, name: str) -> _Move | None:
    """Inline each outsized value that the named one reads, and each that it then reads, for as long as there is one."""
    limit, move, seen = _largest_usual(state.problem, name), None, set[str]()
    while unseen := [source for source in _read_by(state.problem.graph, name) if source.name not in seen]:
        problem, source = state.problem, unseen[-1]
        seen.add(source.name)
        for rewrite in _inlinings(problem, source) if held_bytes(problem, source.name) > limit else ():
            if after := _tried(state, rewrite):
                state, move = after, _Move(after, True, cancels(problem.graph, rewrite) or bool(move and move.cancels))
                break
    return move


def _largest_usual(problem: Problem, name: str) -> float:
    """Return the bytes above which the named value, or one behind it, is outsized."""
    return _OUTSIZED * sum(
        held_bytes(problem, value.name) for value in problem.graph.behind(name) if not sources(value)
    )


def _read_by(graph: ContractionGraph, name: str) -> list[Contraction]:
    return [value for value in graph.contractions if name in graph.readers[value.name]]


def _inlinings(problem: Problem, value: Contraction) -> Iterator[Rewrite]:
    return (rewrite for rewrite in proposals(problem.graph, value) if rewrite.rule in _INLINING)


def _hides_cancellation(state: _State, rewrite: Rewrite) -> bool:
    """Whether it multiplies out inside a term of a sum that was split, where no margin can see what is lost.

    Inlining first and expanding once leads to the same steps, unless a sparse sum would have to stand in a bracket.
    """
    graph = state.problem.graph
    if rewrite.rule not in _INLINING:
        return rewrite.rule in _CANCELLING and rewrite.value in state.terms
    is_dense = not any(graph.values[name].type.sparse for name in sources(graph.values[rewrite.value]))
    is_dense |= rewrite.rule == "dissolve"
    return is_dense and not state.terms.isdisjoint(graph.readers[rewrite.value]) and cancels(graph, rewrite)


def _tried(state: _State, rewrite: Rewrite) -> _State | None:
    if not _is_allowed(state.problem, rewrite) or _hides_cancellation(state, rewrite):
        return None
    try:
        return state.after(rewrite)
    except PlanError:
        return None


def _is_allowed(problem: Problem, rewrite: Rewrite) -> bool:
    preferences = problem.preferences
    if RULES[rewrite.rule].assumes_finite and not preferences.assumes_finite:
        return False
    if rewrite.rule in (*_INLINING, "mask", "fill") and problem.forced_format(rewrite.value):
        return False
    if rewrite.rule == "dissolve" and held_bytes(problem, rewrite.value) <= _largest_usual(problem, rewrite.value):
        return False
    return preferences.expand or not expands(problem.graph, rewrite)


def _opens_something(problem: Problem, value: Contraction, rewrite: Rewrite) -> bool:
    if rewrite.rule == "hoist":  # What is left may be a product for BLAS, once every function has gone.
        return bool(value.summed) and not problem.graph.sparse_accesses(*value.accesses)
    if rewrite.rule != "inline":
        return rewrite.rule in ("expand", "factor", "separate", "count", "subtract", "dissolve")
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
