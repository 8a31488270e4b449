"""Runs the searches on a contraction graph, and combines their answers into the best few plans."""

from collections import defaultdict
from dataclasses import dataclass, replace

from tcomp.errors import MemoryLimitError
from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Access, Product, necessary
from tcomp.ir.plan import Plan, Rewrite, Split, Step
from tcomp.ir.units import format_bytes, format_shape
from tcomp.ir.values import Contraction
from tcomp.plan.cost.cardinality import with_rewritten
from tcomp.plan.cost.pricing import Cost, dense_product_cost
from tcomp.plan.problem import Problem
from tcomp.plan.search.dense_kernels import dense_step
from tcomp.plan.search.devices import device_of
from tcomp.plan.search.loop_orders import Copy, priced_steps
from tcomp.plan.search.ordering import choose_splits
from tcomp.plan.search.rewriting import choose_rewrites

_RIVALS = 5
_INTERMEDIATE_SHARES = 1, 1 / 4, 1 / 32, 0


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    cost: Cost


def find_plans(problem: Problem) -> list[Candidate]:
    """Return the cheapest plan, then runners-up that each differ from it in the answer of one search."""
    found = _advised_plans(with_rewritten(problem, problem.graph.giving(problem.preferences.outputs)))
    # Rewrites name terms of the graph, so they serve other lengths only if the graph is built the same way for those.
    nested = problem.graph.nested if found[0].plan.rewrites else None
    return [replace(candidate, plan=replace(candidate.plan, nested=nested)) for candidate in found]


def _advised_plans(problem: Problem) -> list[Candidate]:
    device_of(problem).check(problem.graph)
    try:
        return _fitting_plans(problem)
    except MemoryLimitError:
        if not (advice := problem.preferences.advice) or not advice.followed:
            raise
    advice.followed.clear()  # The formats advised for one operand left too little memory for another.
    return _fitting_plans(replace(problem, preferences=replace(problem.preferences, advice=None)))


def _fitting_plans(problem: Problem) -> list[Candidate]:
    """Intermediates that fit one at a time may not fit together, so a plan that fails is followed by a leaner one."""
    tried = []
    for share in _INTERMEDIATE_SHARES:
        simplified, rewrites = choose_rewrites(replace(problem, intermediate_share=share * problem.intermediate_share))
        ordered, splits = choose_splits(simplified)
        if (rewrites, splits) not in tried:
            tried.append((rewrites, splits))
            try:
                return _plans(ordered, rewrites, splits)
            except MemoryLimitError as error:
                failure = error
    raise failure


def _plans(problem: Problem, rewrites: tuple[Rewrite, ...], splits: tuple[Split, ...]) -> list[Candidate]:
    graph = problem.graph
    results = Cost(0.0, check_results_fit(problem))
    memory = problem.machine.memory - results.memory
    searches: list[list[tuple[dict[str, Step], Cost]]] = []

    by_tensor: defaultdict[str, list[Contraction]] = defaultdict(list)
    others = []
    for contraction in graph.contractions:
        if partitioned := _sole_sparse_factor(graph, contraction):
            by_tensor[partitioned.tensor].append(contraction)
        elif not graph.is_dense_product(contraction):
            others.append(contraction)
        elif tiled := dense_step(problem, contraction):
            searches.append([({contraction.name: tiled}, Cost(dense_product_cost(problem, contraction).time))])

    copies: set[Copy] = set()
    for source, statements in by_tensor.items():
        found = device_of(problem).copy_search(problem, source, statements).arrangements(memory)
        if found[0].cost.memory > memory:
            raise too_large(
                problem, f"the smallest plan for {source}", problem.machine.memory - memory + found[0].cost.memory
            )
        memory -= found[0].cost.memory
        copies.update((source, use.layout) for use in found[0].copy_uses)
        searches.append([(arrangement.steps(), arrangement.cost) for arrangement in found[:_RIVALS]])
    for contraction in others:
        steps = priced_steps(problem, contraction, copies)
        copies.update(steps[0].copies)
        searches.append([({contraction.name: priced.step}, priced.cost) for priced in steps[:_RIVALS]])

    def picks(changed: int, rank: int) -> list[tuple[dict[str, Step], Cost]]:
        return [answers[rank if number == changed else 0] for number, answers in enumerate(searches)]

    def candidate(choice: tuple[int, int]) -> Candidate:
        steps = {name: step for part, _ in picks(*choice) for name, step in part.items()}
        ordered = {name: steps[name] for name in graph.values if name in steps}
        return Candidate(Plan(ordered, splits, rewrites=rewrites, outputs=problem.preferences.outputs), costs[choice])

    rivals = [(number, rank) for number, answers in enumerate(searches) for rank in range(1, len(answers))]
    costs = {choice: results.plus(*(cost for _, cost in picks(*choice))) for choice in [(0, 0), *rivals]}
    fitting = sorted(
        (rival for rival in rivals if costs[rival].memory <= problem.machine.memory), key=costs.__getitem__
    )
    return list(map(candidate, [(0, 0), *fitting[: _RIVALS - 1]]))


def _sole_sparse_factor(graph: ContractionGraph, contraction: Contraction) -> Access | None:
    """Return the only sparse operand, if every term needs it, it repeats no index, and the result is dense."""
    sparse = graph.sparse_accesses(*contraction.factors)
    if len(sparse) != 1 or contraction.type.sparse or sparse[0] not in necessary(Product(contraction.factors)):
        return None
    return sparse[0] if sparse[0].free == sparse[0].indices else None


def check_results_fit(problem: Problem) -> int:
    """Return the bytes of all dense results, or raise if they do not fit. Sparse ones are checked at run time."""
    total = 0
    for value in problem.graph.contractions:
        if not value.type.sparse:
            total += value.type.block_bytes
            if total > problem.machine.memory:
                raise too_large(problem, f"the dense result {value.name} ({format_shape(value.type.shape)})", total)
    return total


def too_large(problem: Problem, what: str, size: float) -> MemoryLimitError:
    limit = format_bytes(problem.machine.memory)
    return MemoryLimitError(f"with {what}, the program needs {format_bytes(size)}, but memory_limit allows {limit}")
