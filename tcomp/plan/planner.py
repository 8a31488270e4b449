"""Runs the searches on a contraction graph, and combines their answers into the best few plans."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from tcomp.errors import MemoryLimitError
from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Access, Product, necessary
from tcomp.ir.plan import Plan, Rewrite, Split, Step
from tcomp.ir.values import Contraction, Input
from tcomp.plan.cost.cardinality import with_rewritten
from tcomp.plan.cost.memory import check_results_fit, too_large
from tcomp.plan.cost.pricing import Cost, copy_cost, dense_product_cost
from tcomp.plan.cost.rough import stored_bytes
from tcomp.plan.problem import Problem
from tcomp.plan.search.dense_kernels import dense_steps
from tcomp.plan.search.devices import device_of
from tcomp.plan.search.loop_orders import Copy, PricedStep, ranked, unpacked_steps
from tcomp.plan.search.ordering import choose_splits
from tcomp.plan.search.rewriting import choose_rewrites
from tcomp.plan.steps import schedule_steps

_RIVALS = 5
_SHRINKING = 0.99, 0.99, 1 / 4, 1 / 32, 0  # The room for an intermediate, as a share of the last graph's largest.
_Answers = list[tuple[dict[str, Step], Cost]]  # From one search, the best first.


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    cost: Cost


class _Outline(NamedTuple):
    """All of a plan but its steps. The problem has the graph that these rewrites and splits give."""

    problem: Problem
    rewrites: tuple[Rewrite, ...]
    splits: tuple[Split, ...]


def find_plans(problem: Problem) -> list[Candidate]:
    """Return the cheapest plan that fits, then runners-up that each differ from it in the answer of one search."""
    wanted = with_rewritten(problem, problem.graph.giving(problem.preferences.outputs))
    device_of(wanted).check(wanted.graph)
    seen: set[Plan] = set()
    for found in _plans_in_turn(wanted):
        seen.add(found[0].plan)
        if len(seen) > problem.preferences.overflows:
            # Rewrites name terms of the graph, so they serve other lengths only if it is built the same way for those.
            nested = problem.graph.nested if found[0].plan.rewrites else None
            return [replace(candidate, plan=replace(candidate.plan, nested=nested)) for candidate in found]
    raise MemoryLimitError("every plan has run out of memory")


def _plans_in_turn(problem: Problem) -> Iterator[list[Candidate]]:
    """Yield ever leaner plans that are expected to fit, and then those that fit only if an estimate is too high."""
    doubtful, failure, has_plan = [], MemoryLimitError(), False
    for outline in _outlines(problem):
        try:
            found = _plans(outline)
            scheduled = schedule_steps(outline.problem, found[0].plan.steps)
        except MemoryLimitError as error:
            failure = error
            continue
        has_plan = True
        if scheduled.sparse_memory and scheduled.memory + scheduled.sparse_memory > problem.machine.memory:
            doubtful.append(outline)
        else:
            yield found
    if not has_plan:
        raise failure
    yield from map(_plans, doubtful)


def _outlines(problem: Problem) -> Iterator[_Outline]:
    """Yield graphs with ever smaller intermediates, each first for the fastest steps and then for the smallest.

    The later ones follow from the sizes of intermediates and not from the limit, so a larger limit reaches them too.
    """
    tried, share, advice = [], problem.intermediate_share, problem.preferences.advice
    for shrinking in (*_SHRINKING, 0):
        simplified, rewrites = choose_rewrites(replace(problem, intermediate_share=share))
        ordered, splits = choose_splits(simplified)
        if (rewrites, splits) not in tried:
            tried.append((rewrites, splits))
            yield _Outline(ordered, rewrites, splits)
            unadvised = replace(ordered, preferences=replace(ordered.preferences, advice=None))
            if advice and advice.followed:  # The formats advised for one operand may leave too little for another.
                advice.followed.clear()
                yield _Outline(unadvised, rewrites, splits)
            yield _Outline(replace(unadvised, is_thrifty=True), rewrites, splits)
        graph = ordered.graph
        sizes = (
            stored_bytes(ordered, value) for value in graph.contractions if value.name not in graph.outputs.values()
        )
        if not share or not (largest := max((size for size in sizes if size <= ordered.room), default=0)):
            return
        share = shrinking * largest / problem.machine.memory


def _plans(outline: _Outline) -> list[Candidate]:
    problem, rewrites, splits = outline
    results = Cost(0.0, check_results_fit(problem))
    searches = _searches(problem, problem.machine.memory - results.memory)

    def picks(changed: int, rank: int) -> _Answers:
        return [answers[rank if number == changed else 0] for number, answers in enumerate(searches)]

    def candidate(choice: tuple[int, int]) -> Candidate:
        steps = {name: step for part, _ in picks(*choice) for name, step in part.items()}
        ordered = {name: steps[name] for name in problem.graph.values if name in steps}
        return Candidate(Plan(ordered, splits, rewrites=rewrites, outputs=problem.preferences.outputs), costs[choice])

    rivals = [(number, rank) for number, answers in enumerate(searches) for rank in range(1, len(answers))]
    costs = {choice: results.plus(*(cost for _, cost in picks(*choice))) for choice in [(0, 0), *rivals]}
    fitting = sorted(
        (rival for rival in rivals if costs[rival].memory <= problem.machine.memory), key=costs.__getitem__
    )
    return list(map(candidate, [(0, 0), *fitting[: _RIVALS - 1]]))


def _searches(problem: Problem, memory: float) -> list[_Answers]:
    graph, searches, tiled = problem.graph, list[_Answers](), dense_steps(problem)
    by_tensor: defaultdict[str, list[Contraction]] = defaultdict(list)
    others: dict[str, list[PricedStep]] = {}
    for contraction in graph.contractions:
        if partitioned := _sole_sparse_factor(graph, contraction):
            by_tensor[partitioned.tensor].append(contraction)
        elif not graph.is_dense_product(contraction):
            others[contraction.name] = unpacked_steps(problem, contraction)
        elif step := tiled.get(contraction.name):
            searches.append([({contraction.name: step}, Cost(dense_product_cost(problem, contraction).time))])

    # A merge has little choice of layout, so the copies that merges want are offered to the other statements.
    merged = {copy for steps in _ranked_in_turn(problem, others, ()).values() for copy in steps[0].copies}
    memory -= sum(copy_cost(problem, *copy).memory for copy in merged if isinstance(graph.values[copy[0]], Input))
    copies: set[Copy] = set()
    for source, statements in by_tensor.items():
        offered = sorted((layout for name, layout in merged if name == source), key=str)
        search = device_of(problem).copy_search(problem, source, statements, offered)
        found = search.arrangements(0 if problem.is_thrifty else memory)
        if not isinstance(graph.values[source], Contraction):  # A computed operand's size is only an estimate.
            if (size := found[0].cost.memory) > memory:
                raise too_large(problem, f"the smallest plan for {source}", problem.machine.memory - memory + size)
            memory -= size
        copies.update((source, use.layout) for use in found[0].copy_uses)
        searches.append([(arrangement.steps(), arrangement.cost) for arrangement in found[:_RIVALS]])
    for name, steps in _ranked_in_turn(problem, others, copies - merged).items():
        searches.append([({name: priced.step}, priced.cost) for priced in steps[:_RIVALS]])
    return searches


def _ranked_in_turn(
    problem: Problem, unpacked: dict[str, list[PricedStep]], existing: Collection[Copy]
) -> dict[str, list[PricedStep]]:
    """Rank each value's steps, given the copies that the best steps of the earlier values make."""
    copies, found = set(existing), {}
    for name, steps in unpacked.items():
        found[name] = ranked(problem, steps, copies)
        copies.update(found[name][0].copies)
    return found


def _sole_sparse_factor(graph: ContractionGraph, contraction: Contraction) -> Access | None:
    """Return the only sparse operand, if every term needs it, it repeats no index, and the result is dense."""
    sparse = graph.sparse_accesses(*contraction.factors)
    if len(sparse) != 1 or contraction.type.sparse or sparse[0] not in necessary(Product(contraction.factors)):
        return None
    return sparse[0] if sparse[0].free == sparse[0].indices else None
