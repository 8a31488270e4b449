"""Calls the compiler's stages in order, from parsed statements to machine code."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tcomp.api.backends import backend_of
from tcomp.api.operands import Bound, Source
from tcomp.api.options import Resolved
from tcomp.errors import MemoryLimitError
from tcomp.graph.build import build_graph
from tcomp.graph.dag import ContractionGraph
from tcomp.ir.caching import cached_property
from tcomp.ir.levels import Format
from tcomp.ir.machine import Machine
from tcomp.ir.nest import Kernel
from tcomp.ir.plan import Plan
from tcomp.ir.values import Input, TensorType
from tcomp.plan.cost.cardinality import with_graph
from tcomp.plan.listing import ScheduledProgram, schedule_program
from tcomp.plan.planner import find_plans
from tcomp.plan.problem import Preferences, Problem
from tcomp.runtime.executable import Executable
from tcomp.runtime.frame import Frame
from tcomp.tensor.arrays import aligned_empty
from tcomp.tensor.storage import Profile, Storage

_TIMED_RUNS = 5
Ranking = list[tuple[Plan, float]]  # Plans with their costs, the cheapest first.


@dataclass(eq=False)
class Compiled:
    """A planned program. It refers to no operand, so caching it keeps no tensor alive."""

    plan: Plan
    scheduled: ScheduledProgram
    machine: Machine
    selector: str
    overflows: int = 0  # how many plans came before it, and ran out of memory
    rivals: list[tuple[Plan, float]] = field(default_factory=list)  # other plans, with cost relative to this one
    frames: list[Frame] = field(default_factory=list)

    @cached_property
    def kernels(self) -> list[Kernel]:
        return [part.kernel for launch in self.scheduled.listing.launches for part in launch.parts]

    @cached_property
    def result_types(self) -> dict[str, TensorType]:
        graph = self.scheduled.graph
        return {name: graph.values[value].type for name, value in graph.outputs.items()}

    @property
    def formats(self) -> set[Format]:
        return {operand.format for kernel in self.kernels for operand in kernel.operands if operand.format}

    @property
    def has_sparse_results(self) -> bool:
        return any(value.type.sparse for value in self.scheduled.graph.contractions)

    @cached_property
    def executable(self) -> Executable:
        return backend_of(self.machine).executable(self.scheduled.listing, self.machine)


def graph_for(source: Source, bound: Bound, options: Resolved, types: Mapping[str, TensorType]) -> ContractionGraph:
    nested = options.plan.nested if options.plan else None
    statements, formats = source.statements, bound.formats
    graph = build_graph(statements, types, bound.functions, options.dtype, formats, bound.out_types, nested)
    if source.gradient is None:
        return graph
    from tcomp.graph.gradient.reverse import differentiated

    result, names, twins = source.gradient
    graph = graph.with_values(Input(name, types[name], twin) for name, twin in twins if name in graph.values)
    return differentiated(graph, statements, result, {name: types.get(name) for name in names}, formats, options.dtype)


def problem_for(source: Source, bound: Bound, options: Resolved) -> Problem:
    """Return the problem for exactly these operands."""
    profiles = {name: datum.profile for name, datum in bound.data.items() if isinstance(datum, Storage)}
    return problem_of(source, bound, options, graph_for(source, bound, options, bound.types), profiles, frozenset())


def problem_of(
    source: Source,
    bound: Bound,
    options: Resolved,
    graph: ContractionGraph,
    profiles: Mapping[str, Profile],
    bounds: frozenset[int],
) -> Problem:
    preferences = Preferences(
        options.runs,
        bound.formats,
        options.copies,
        options.select,
        options.deterministic,
        options.counts_packing,
        outputs=source.outputs,
        expand=options.expand,
        bounds=bounds,
        overflows=options.overflows,
    )
    problem = with_graph(Problem(graph, profiles, options.machine, preferences), graph)
    if options.select != "learned" or options.plan is not None:
        return problem
    from tcomp.selector.choosing import with_learned_formats

    return with_learned_formats(problem, bound.data)


def ranked_plans(problem: Problem, bound: Bound) -> Ranking:
    costs = {candidate.plan: candidate.cost.time for candidate in find_plans(problem)}
    if problem.preferences.select == "measure":
        rivals = [scheduled(problem, [(plan, cost)], "measure") for plan, cost in costs.items()]
        costs = _measure(rivals, bound) or costs  # If none fits, the first call finds that too, and plans again.
    return list(costs.items())


def scheduled(problem: Problem, ranking: Ranking, selector: str) -> Compiled:
    (best, least), *others = ranking
    program = schedule_program(problem, best)
    rivals = [(plan, cost / least if least else 1.0) for plan, cost in others]
    return Compiled(program.plan, program, problem.machine, selector, problem.preferences.overflows, rivals)


def _measure(rivals: list[Compiled], bound: Bound) -> dict[Plan, float]:
    """Time each plan, and list the fastest first. Only one plan's packed copies are held at once, to fit in memory."""
    earlier = {datum: datum.formats for datum in bound.data.values() if isinstance(datum, Storage)}

    def keep_copies_for(compiled: Compiled) -> None:
        for storage, formats in earlier.items():
            storage.keep_only(compiled.formats | formats)

    times = {}
    for compiled in rivals:
        keep_copies_for(compiled)
        with suppress(MemoryLimitError):
            times[compiled] = _time(compiled, bound)
    ranked = sorted(times, key=times.__getitem__)
    keep_copies_for((ranked or rivals)[0])
    return {compiled.plan: times[compiled] for compiled in ranked}


def _time(compiled: Compiled, bound: Bound) -> float:
    """Return the best of several times. The user's functions are skipped, since they must run once and in order."""
    executable, frame, times = compiled.executable, Frame(), []
    computed = {launch.value.name for launch in executable.listing.launches if not launch.value.type.sparse}
    out: dict[str, Any] = {
        name: aligned_empty(type.shape, type.dtype)
        for name, type in compiled.result_types.items()
        if executable.listing.outputs[name] in computed
    }
    backend = backend_of(compiled.machine)
    with backend.selected(compiled.machine):  # Transfers to a device cost every plan the same, so they are not timed.
        operands, out = (
            {name: backend.to_device(datum) if isinstance(datum, np.ndarray) else datum for name, datum in data.items()}
            for data in (bound.data, out)
        )
    for _ in range(1 + _TIMED_RUNS):
        start = time.perf_counter()
        executable.run(operands, None, out, frame)
        executable.wait()
        times.append(time.perf_counter() - start)
    return min(times[1:])
