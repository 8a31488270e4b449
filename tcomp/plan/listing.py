"""Turns a plan, found or written by hand, into the listing that runs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from tcomp.errors import PlanError
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.patterns import Patterns
from tcomp.graph.rewrites.rules import described, expands, rewritten
from tcomp.graph.sharing import apply_splits
from tcomp.ir.instructions import Check, DenseProduct, Fallback, Instruction, Launch, Listing
from tcomp.ir.plan import Layout, Plan
from tcomp.ir.values import Contraction, Input, counts_terms, is_margin
from tcomp.plan.cost.cardinality import with_graph, with_rewritten
from tcomp.plan.cost.effort import effort_of, total_cycles
from tcomp.plan.cost.launches import Forecast
from tcomp.plan.cost.pricing import dense_product_cost
from tcomp.plan.cost.rough import held_bytes
from tcomp.plan.planner import find_plans
from tcomp.plan.problem import Problem
from tcomp.plan.schedule.task_counts import fit_tasks, task_bytes
from tcomp.plan.search.axis_orders import with_axes_ordered
from tcomp.plan.search.devices import device_of
from tcomp.plan.search.loop_orders import priced_steps
from tcomp.plan.steps import schedule_steps
from tcomp.tensor.statistics import Estimated

_ROOM_FOR_A_FALLBACK = 1 << 28  # bytes
_WAKES_BLAS_THREADS = 50_000  # cycles; OpenBLAS shares out a dot product from 10,000 terms


@dataclass(frozen=True)
class ScheduledProgram:
    plan: Plan
    graph: ContractionGraph
    listing: Listing
    forecasts: dict[str, Forecast]
    copies: dict[tuple[str, Layout], float]  # The bytes of each stored copy, by operand and layout.
    memory: float  # The predicted peak of all that `memory_limit` covers.
    sparse_memory: float  # The part of that which is an estimate of sparse results.
    rewrites: list[str]


def reshaped(problem: Problem, plan: Plan) -> tuple[Problem, list[str]]:
    """Return the problem with the graph that the plan's steps are for, and a description of each rewrite."""
    wanted, notes = problem.preferences.outputs or tuple(problem.graph.outputs), []
    if plan.outputs is not None and (lacking := [name for name in wanted if name not in plan.outputs]):
        raise PlanError(f"the plan does not form {lacking[0]}; it is for outputs={list(plan.outputs)}")
    problem = with_rewritten(problem, problem.graph.giving(plan.outputs))
    for rewrite in plan.rewrites:
        after = rewritten(problem.graph, rewrite)
        if not problem.preferences.expand and expands(problem.graph, rewrite):
            raise PlanError(f"the plan multiplies out {rewrite.value}, but expand=False forbids that")
        notes.append(described(problem.graph, rewrite))
        problem = with_rewritten(problem, after)
    graph = apply_splits(problem.graph, plan.splits)
    return with_graph(problem, replace(graph, outputs={name: graph.outputs[name] for name in wanted})), notes


def schedule_program(problem: Problem, plan: Plan) -> ScheduledProgram:
    problem, rewrites = reshaped(problem, plan)
    graph, threads = problem.graph, problem.machine.threads
    device_of(problem).check(graph)  # A plan's splits may have made a sparse value.
    needed = [contraction.name for contraction in graph.contractions if not graph.is_dense_product(contraction)]
    # A plan that was written by hand or saved earlier may lack steps for margins, and for counts of a sum's terms.
    lacking = (value for value in graph.contractions if value.name not in plan.steps)
    added = (value for value in lacking if counts_terms(value.name) or is_margin(value.name))
    plan = replace(plan, steps={**plan.steps, **{value.name: priced_steps(problem, value)[0].step for value in added}})
    if not set(needed) <= set(plan.steps) <= {contraction.name for contraction in graph.contractions}:
        raise PlanError(f"the plan has steps for {list(plan.steps)}, but this program needs them for {needed}")
    if not problem.machine.gpu:
        problem = replace(problem, graph=(graph := with_axes_ordered(graph, plan.steps)))
    instructions, forecasts, copies, memory, sparse_memory = schedule_steps(problem, plan.steps)
    launches = [instruction for instruction in instructions.values() if isinstance(instruction, Launch)]
    for launch in fit_tasks(launches, threads, (problem.machine.memory - memory) / 2):  # Sparse results get half.
        instructions[launch.value.name] = launch
        memory = min(memory + launch.tasks * task_bytes(launch), problem.machine.memory)
    instructions |= _products_on_one_thread(problem, instructions, forecasts)
    instructions |= _with_twins(graph, instructions)
    checked = tuple(_with_checks(problem, instructions, total_cycles(forecasts)))
    listing = Listing(checked, graph.outputs, int(problem.machine.memory - memory))
    return ScheduledProgram(plan, graph, listing, forecasts, copies, memory + sparse_memory, sparse_memory, rewrites)


def _with_twins(graph: ContractionGraph, instructions: dict[str, Instruction]) -> dict[str, Launch]:
    patterns = Patterns(graph)
    launches = (each for each in instructions.values() if isinstance(each, Launch) and each.value.type.sparse)
    return {each.value.name: replace(each, twin=patterns.operand_like(each.value)) for each in launches}


def _products_on_one_thread(
    problem: Problem, instructions: dict[str, Instruction], forecasts: dict[str, Forecast]
) -> dict[str, DenseProduct]:
    """Return the dense products on one thread, if even then they take less time than the parallel kernels.

    BLAS's threads spin for many milliseconds after a call, and meanwhile a parallel kernel runs at half its speed.
    """
    alone = replace(problem, machine=replace(problem.machine, threads=1))
    products = {name: each for name, each in instructions.items() if isinstance(each, DenseProduct)}
    times = {name: dense_product_cost(alone, each.value).time for name, each in products.items()}
    parallel = (name for name, each in instructions.items() if isinstance(each, Launch) and each.threads > 1)
    if sum(times.values()) >= sum(forecasts[name].cost.time for name in parallel):
        return {}
    return {name: replace(each, threads=1) for name, each in products.items() if times[name] > _WAKES_BLAS_THREADS}


def as_written(problem: Problem, value: Contraction) -> Problem:
    """Return the problem of computing a checked value with no assumption that numbers are finite.

    It holds estimates in the place of statistics, so that a cached program keeps no tensor alive.
    """
    graph = ContractionGraph({step.name: step for step in value.as_written}, {value.name: value.name})
    profiles = {
        name: replace(profile, statistics=Estimated.like(profile.statistics, profile.type))
        for name, profile in problem.profiles.items()
        if isinstance(graph.values.get(name), Input)
    }
    preferences = replace(
        problem.preferences, select="model", advice=None, outputs=None, assumes_finite=False, overflows=0
    )
    # The plan has reserved no memory for this, so it should not buy speed with values far larger than its operands.
    room = max(_ROOM_FOR_A_FALLBACK, *(held_bytes(problem, name) for name in (value.name, *value.rereads)))
    share = min(1.0, room / max(problem.machine.memory, 1))
    return with_graph(Problem(graph, profiles, problem.machine, preferences, share), graph)


def _planned(problem: Problem, usual_cycles: float) -> Fallback:
    program = schedule_program(problem, find_plans(problem)[0].plan)
    return Fallback(program.listing, effort_of(program.graph, program.forecasts, usual_cycles))


def _with_checks(problem: Problem, instructions: dict[str, Instruction], cycles: float) -> Iterator[Instruction]:
    checked = {value.name: value for value in problem.graph.checked}
    for name, instruction in instructions.items():
        yield instruction
        if value := checked.get(name):
            yield Check(value, value.rereads, cache(partial(_planned, as_written(problem, value), cycles)))
