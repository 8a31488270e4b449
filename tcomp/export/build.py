"""Builds an export's description, and the LLVM IR of its kernels, from a planned program."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tcomp.codegen.llvm.emit import emit, link
from tcomp.codegen.lowering.lower import lower
from tcomp.errors import LimitError, MemoryLimitError, PlanError
from tcomp.export import describe, schema
from tcomp.export.general import generalised, length_limits, with_fast_path
from tcomp.export.lengths import Axes, find_lengths, with_computed_axes
from tcomp.ir.algebra import Statement
from tcomp.ir.instructions import Check, Launch
from tcomp.ir.limits import MAX_LENGTH
from tcomp.ir.machine import Machine
from tcomp.ir.operations import SUM
from tcomp.ir.parameters import Artifact
from tcomp.ir.plan import Plan, Step
from tcomp.ir.values import CallResult, Contraction, Input, Length, TensorType
from tcomp.plan.cost.effort import effort_of, total_cycles
from tcomp.plan.listing import ScheduledProgram, as_written, reshaped, schedule_program
from tcomp.plan.planner import find_plans
from tcomp.plan.problem import Problem
from tcomp.plan.schedule.lanes import choose_lanes
from tcomp.plan.schedule.step import Schedule
from tcomp.tensor.storage import loadable


@dataclass(frozen=True)
class Built:
    export: schema.Export
    plan: Plan
    llvm: str


def build(
    name: str,
    statements: Sequence[Statement],
    inputs: Mapping[str, TensorType],
    problem: Problem,
    plan: Plan,
    pin: Collection[str],
) -> Built:
    """`pin` names the indices and inputs whose lengths stay as in the sample; a pinned input keeps its value type."""
    problem = _with_full_width_values(problem, pin)
    split, plan, scheduled = _scheduled(problem, plan)
    lengths = find_lengths(statements, inputs, split.graph)
    builder = _Builder({length: lengths.samples[length] for length in lengths.named_by(pin)})
    export = builder.program(name, inputs, split, scheduled, lengths.axes)
    export = replace(
        export,
        lengths={length: builder.length(length) for length in lengths.samples},
        densified=tuple(tensor for tensor in inputs if problem.preferences.formats.get(tensor) == "dense"),
    )
    return Built(export, plan, link(builder.artifacts, problem.machine.target))


def _scheduled(problem: Problem, plan: Plan) -> tuple[Problem, Plan, ScheduledProgram]:
    """Give every product a kernel. Return the problem as the plan reshapes it, the fuller plan, and its schedule."""
    split, _ = reshaped(problem, plan)
    left_to_blas = (value for value in split.graph.contractions if value.name not in plan.steps)
    plan = replace(plan, steps={**plan.steps, **{value.name: _dense_step(split, value) for value in left_to_blas}})
    return split, plan, schedule_program(problem, plan)


@dataclass
class _Builder:
    """Gathers the code of a program and of the programs that its checks run, and the limits that it puts on lengths."""

    pinned: Mapping[str, int]
    artifacts: list[Artifact] = field(default_factory=list)
    limits: dict[str, int] = field(default_factory=dict)

    def program(
        self, name: str, inputs: Mapping[str, TensorType], problem: Problem, scheduled: ScheduledProgram, axes: Axes
    ) -> schema.Export:
        steps: list[schema.Kernel | CallResult] = []
        measured: dict[str, str] = {}
        checks: dict[str, schema.Check] = {}
        for instruction in scheduled.listing.instructions:
            match instruction:
                case Launch():
                    steps.append(self._kernel(name, instruction, axes, problem.machine))
                case CallResult():
                    steps.append(instruction)
                case Length():
                    measured[instruction.name] = axes[instruction.source][instruction.axis]
                case Check(value):
                    prefix, cycles = f"{name}_{len(checks) + 1}_as_written", total_cycles(scheduled.forecasts)
                    checks[value.name] = self._check(prefix, as_written(problem, value), value, axes, cycles)
                case _:
                    raise AssertionError(f"an export cannot run {instruction}")
        computed = {key: value.type for key, value in problem.graph.values.items() if not isinstance(value, Input)}
        values = {
            key: schema.Value(
                type.dtype, axes[key], type.sparse, problem.profiles[key].value_type if type.sparse else type.dtype
            )
            for key, type in {**inputs, **computed}.items()
        }
        return schema.Export(
            name=name,
            target=describe.target(problem.machine.target),
            lengths={length: self.length(length) for value in values.values() for length in value.shape},
            values=values,
            inputs=tuple(inputs),
            densified=(),
            outputs=dict(scheduled.listing.outputs),
            entry_points=describe.entry_points(name, steps),
            measured=measured,
            checks=checks,
            extrema={
                value.name: value.reduction.name for value in problem.graph.contractions if value.reduction != SUM
            },
        )

    def length(self, name: str) -> schema.Length:
        return schema.Length(self.pinned.get(name), self.limits.get(name, MAX_LENGTH))

    def _kernel(self, prefix: str, sampled: Launch, axes: Axes, machine: Machine) -> schema.Kernel:
        kernel = generalised(sampled, axes, self.pinned, machine.target)
        # The export's name goes into every symbol, so that one C program can link several.
        launch = replace(sampled, kernel=replace(kernel, name=f"{prefix}_{kernel.name}"))
        module = with_fast_path(lower(launch.kernel), dict(sampled.kernel.pinned))
        self.artifacts.append(emit(module, machine.target))
        for length, limit in length_limits(launch, axes):
            self.limits[length] = min(self.length(length).limit, limit)
        return describe.kernel(launch, module, self.artifacts[-1], axes, machine.threads)

    def _check(self, name: str, problem: Problem, value: Contraction, outer: Axes, usual_cycles: float) -> schema.Check:
        try:
            split, _, scheduled = _scheduled(problem, find_plans(problem)[0].plan)
        except (MemoryLimitError, LimitError) as error:
            # The JIT raises this only when it meets a number that is not finite, so the export waits until then too.
            refusal = f"{value.name} holds a NaN or an infinity, and cannot be computed as written: {error}"
            return schema.Check(None, refusal, value.margin)
        inputs = {read: problem.graph.values[read].type for read in value.rereads}
        axes = with_computed_axes({read: outer[read] for read in inputs}, split.graph)
        effort = effort_of(split.graph, scheduled.forecasts, usual_cycles)
        program = self.program(name, inputs, split, scheduled, axes)
        return schema.Check(program, None, value.margin, schema.Effort(effort.cycles, effort.axes, effort.slowdown))


def _with_full_width_values(problem: Problem, pin: Collection[str]) -> Problem:
    """Store unpinned inputs' values at full width, since only the sample's are known to fit a narrower type."""
    profiles = {
        tensor: profile if tensor in pin else replace(profile, value_type=loadable(profile.type.dtype))
        for tensor, profile in problem.profiles.items()
    }
    return replace(problem, profiles=profiles)


def _dense_step(problem: Problem, product: Contraction) -> Step:
    """Schedule a dense product as a kernel, since an export has no BLAS. Where possible it is register-tiled."""
    lanes = choose_lanes(problem.graph, product, problem.machine.target)
    if not lanes or lanes.index not in product.indices:
        return Step()
    rows = [index for index in product.indices if index != lanes.index]
    loops = (*rows[:-1], lanes.index, *rows[-1:], *product.summed)
    if rows and product.summed:
        with suppress(PlanError):
            Schedule(problem, product, (), loops).kernel(jammed := Step(loops=loops, jam=rows[-1]))
            return jammed
    return Step()
