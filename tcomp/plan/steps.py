"""Turns a plan's steps into instructions, with a cost forecast for each and the memory that they need together."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tcomp.errors import PlanError
from tcomp.ir.instructions import DenseProduct, Instruction, Launch
from tcomp.ir.limits import MAX_TASKS_PER_THREAD
from tcomp.ir.plan import Layout, Step
from tcomp.ir.values import CallResult, Contraction, Length
from tcomp.plan.cost.complexity import of_dense_product
from tcomp.plan.cost.launches import Forecast
from tcomp.plan.cost.memory import check_results_fit, packing_per_entry, sparse_peak, too_large
from tcomp.plan.cost.pricing import dense_product_cost
from tcomp.plan.problem import Problem
from tcomp.plan.search.dense_kernels import blas_type
from tcomp.plan.search.devices import device_of
from tcomp.plan.search.gpu import stored_cost

_WORTH_BLAS_THREADS = 270_000  # cycles of work


class ScheduledSteps(NamedTuple):
    instructions: dict[str, Instruction]
    forecasts: dict[str, Forecast]
    copies: dict[tuple[str, Layout], float]  # The bytes of each stored copy, by operand and layout.
    memory: float  # All but the tasks' buffers and the sparse results.
    sparse_memory: float  # It is only an estimate, so the run decides whether it fits.


def schedule_steps(problem: Problem, steps: Mapping[str, Step]) -> ScheduledSteps:
    """Raises if the memory that is known before a run is over the limit."""
    graph, threads = problem.graph, problem.machine.threads
    instructions: dict[str, Instruction] = {}
    forecasts: dict[str, Forecast] = {}
    copies: dict[tuple[str, Layout], float] = {}
    memos: dict[Hashable, dict[Hashable, str]] = {}
    sparse: dict[str, Launch] = {}
    memory: float = check_results_fit(problem)
    for name, value in graph.values.items():
        if isinstance(value, CallResult | Length):
            instructions[name] = value
        elif isinstance(value, Contraction) and name not in steps:
            cost = dense_product_cost(problem, value)
            is_large = cost.time > _WORTH_BLAS_THREADS
            instructions[name] = DenseProduct(value, blas_type(problem, value), threads if is_large else None)
            forecasts[name] = Forecast(cost, 0.0, of_dense_product(value, graph.lengths(value.factors)))
        elif isinstance(value, Contraction):
            step = steps[name]
            launch, forecasts[name] = _launch(
                problem, value, step, memos.setdefault((step.balance, step.tasks_per_thread), {})
            )
            instructions[name] = launch
            if value.type.sparse:
                sparse[name] = launch
            else:
                memory += forecasts[name].cost.memory
            for access, layout in zip(graph.sparse_accesses(*value.factors), step.layouts, strict=True):
                copies[access.tensor, layout] = stored_cost(problem, access.tensor, layout).memory
    memory += sum(size for (source, _), size in copies.items() if source not in sparse)
    if memory > problem.machine.memory * (1 + 1e-9):
        raise too_large(problem, "the plan's copies and buffers", memory)
    for name, launch in sparse.items():
        layouts = (layout for source, layout in copies if source == name)
        instructions[name] = sparse[name] = replace(launch, packing=packing_per_entry(problem, launch, layouts))
    peak = sparse_peak(problem, sparse, {name: forecasts[name].entries for name in sparse})
    return ScheduledSteps(instructions, forecasts, copies, memory, peak)


def _launch(problem: Problem, value: Contraction, step: Step, memos: dict[Hashable, str]) -> tuple[Launch, Forecast]:
    if not 1 <= step.tasks_per_thread <= MAX_TASKS_PER_THREAD:
        raise PlanError(f"the step for {value.name} must have 1 to {MAX_TASKS_PER_THREAD} tasks per thread")
    device = device_of(problem)
    schedule = device.schedule(problem, value, step.layouts, step.loops, step.lane)
    memos.update(
        {schedule.partials[level].key: f"{value.name}:{level}" for level in step.saves if level in schedule.partials}
    )
    kernel = schedule.kernel(step, memos)
    return device.launch(device.pricing(schedule, step.workspace), step, kernel)
