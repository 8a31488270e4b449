"""From a graph to its best few plans."""

from collections import defaultdict
from dataclasses import dataclass, replace

from tcomp.errors import MemoryLimitError
from tcomp.ir.algebra import Access
from tcomp.ir.plan import Plan, Step
from tcomp.ir.units import format_bytes, format_shape
from tcomp.ir.values import Contraction
from tcomp.plan.copies import CopySearch
from tcomp.plan.dense_kernels import dense_step
from tcomp.plan.gpu.search import TeamSearch
from tcomp.plan.graph import ContractionGraph
from tcomp.plan.loop_orders import Copy, priced_steps
from tcomp.plan.ordering import choose_splits
from tcomp.plan.pricing import Cost, dense_product_cost
from tcomp.plan.setting import Setting

_RIVALS = 5


@dataclass(frozen=True)
class Candidate:
    plan: Plan
    cost: Cost


def find_plans(setting: Setting) -> list[Candidate]:
    """The cheapest plan, then its runners-up, each of which differs from it in one search's answer."""
    try:
        return _plans(setting)
    except MemoryLimitError:
        if not (advice := setting.wishes.advice) or not advice.followed:
            raise
    advice.followed.clear()  # the formats advised for one operand left too little for another
    return _plans(replace(setting, wishes=replace(setting.wishes, advice=None)))


def _plans(setting: Setting) -> list[Candidate]:
    setting, splits = choose_splits(setting)
    graph = setting.graph
    results = Cost(0.0, check_results_fit(setting))
    memory = setting.machine.memory - results.memory
    searches: list[list[tuple[dict[str, Step], Cost]]] = []

    driven: defaultdict[str, list[Contraction]] = defaultdict(list)
    others = []
    for contraction in graph.contractions:
        if driver := _driver(graph, contraction):
            driven[driver.tensor].append(contraction)
        elif not graph.is_dense_product(contraction):
            others.append(contraction)
        elif tiled := dense_step(setting, contraction):
            searches.append([({contraction.name: tiled}, Cost(dense_product_cost(setting, contraction).time))])

    copies: set[Copy] = set()
    for source, statements in driven.items():
        found = (TeamSearch if setting.machine.gpu else CopySearch)(setting, source, statements).arrangements(memory)
        if found[0].cost.memory > memory:
            raise too_large(
                setting, f"the smallest plan for {source}", setting.machine.memory - memory + found[0].cost.memory
            )
        memory -= found[0].cost.memory
        copies.update((source, group.layout) for group in found[0].groups)
        searches.append([(arrangement.steps(), arrangement.cost) for arrangement in found[:_RIVALS]])
    for contraction in others:
        steps = priced_steps(setting, contraction, copies)
        copies.update(steps[0].copies)
        searches.append([({contraction.name: priced.step}, priced.cost) for priced in steps[:_RIVALS]])

    def candidate(changed: int, rank: int) -> Candidate:
        picks = [answers[rank if number == changed else 0] for number, answers in enumerate(searches)]
        steps = {name: step for part, _ in picks for name, step in part.items()}
        ordered = {name: steps[name] for name in graph.values if name in steps}
        return Candidate(Plan(ordered, splits), results.plus(*(cost for _, cost in picks)))

    rivals = [candidate(number, rank) for number, answers in enumerate(searches) for rank in range(1, len(answers))]
    fitting = [rival for rival in rivals if rival.cost.memory <= setting.machine.memory]
    return [candidate(0, 0), *sorted(fitting, key=lambda rival: rival.cost)[: _RIVALS - 1]]


def _driver(graph: ContractionGraph, contraction: Contraction) -> Access | None:
    """The sparse operand that leads every sparse loop of a contraction, if that loop order is the one to use."""
    sparse = graph.sparse_accesses(*contraction.factors)
    if len(sparse) != 1 or contraction.type.sparse or sparse[0] not in contraction.factors:
        return None
    return sparse[0] if sparse[0].free == sparse[0].indices else None


def check_results_fit(setting: Setting) -> int:
    """The bytes of all dense results. Sparse ones are counted, and checked, when they are computed."""
    total = 0
    for value in setting.graph.contractions:
        if not value.type.sparse:
            total += value.type.block_bytes
            if total > setting.machine.memory:
                raise too_large(setting, f"the dense result {value.name} ({format_shape(value.type.shape)})", total)
    return total


def too_large(setting: Setting, what: str, size: float) -> MemoryLimitError:
    limit = format_bytes(setting.machine.memory)
    return MemoryLimitError(f"with {what}, the program needs {format_bytes(size)}, but memory_limit allows {limit}")
