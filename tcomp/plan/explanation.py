"""The text that `explain` prints for a plan."""

from collections.abc import Iterator, Sequence

import numpy as np

from tcomp.ir.algebra import distinct
from tcomp.ir.instructions import Check, DenseProduct, Launch
from tcomp.ir.machine import Machine
from tcomp.ir.pairwise import routine
from tcomp.ir.plan import Plan, Step
from tcomp.ir.units import format_bytes, format_shape
from tcomp.ir.values import Contraction
from tcomp.plan.cost.complexity import in_words
from tcomp.plan.cost.pricing import pairs_of
from tcomp.plan.listing import ScheduledProgram

_SELECTORS = {
    "model": "the cost model",
    "stef": "STeF's data-movement model",
    "measure": "timing the cost model's best plans",
    "plan": "the plan= option",
}
_POLICIES = {
    "boundary": "ranges of nonzeros, boundary rows replicated",
    "private": "private copies of the result",
    "atomic": "atomic additions",
    "owned": "each task owns its part of the result",
}


def explain(
    plan: Plan, scheduled: ScheduledProgram, machine: Machine, selector: str, rivals: Sequence[tuple[Plan, float]]
) -> str:
    """`rivals` are the runner-up plans, each with its cost as a multiple of the chosen plan's."""
    chooser = _SELECTORS.get(selector, selector)
    forecasts = scheduled.forecasts.values()
    sparse = scheduled.sparse_memory
    estimated = f", of which {format_bytes(sparse)} is an estimate for sparse results" if sparse else ""
    lines = [
        f"Chosen by {chooser}, for {machine}.",
        f"Predicted: {sum(forecast.cost.time for forecast in forecasts) / 1e6:.3g} million cycles a run, "
        f"{format_bytes(sum(forecast.traffic for forecast in forecasts))} of traffic beyond L2, "
        f"{format_bytes(scheduled.memory)} of memory{estimated}.",
        f"The cost is of the order of {in_words(forecast.complexity for forecast in forecasts)}.",
        *_warnings(scheduled),
    ]
    if scheduled.rewrites:
        lines += ["", "Rewrites", *(f"  {rewrite}" for rewrite in scheduled.rewrites)]
    if scheduled.copies:
        lines += ["", "Stored copies"]
        lines += [
            f"  {source} as {layout}: {format_bytes(size)}" for (source, layout), size in scheduled.copies.items()
        ]
    lines += ["", "Steps"]
    for instruction in scheduled.listing.instructions:
        if isinstance(instruction, Launch):
            lines += _launch(instruction, plan.steps[instruction.value.name], scheduled)
        elif isinstance(instruction, DenseProduct):
            means = "CuPy's einsum" if machine.gpu else _routines(instruction.value, scheduled)
            lines += [f"  {instruction.value}", f"      dense product, by {means}: {_order(scheduled, instruction)}"]
        elif isinstance(instruction, Check):
            cancelled = " or has lost half its digits" if instruction.value.margin else ""
            lines.append(f"      if {instruction.value.name} is not finite{cancelled}, it is computed again as written")
        else:
            lines.append(f"  {instruction}")
    if rivals:
        lines += ["", "Runners-up"]
        for rival, ratio in rivals:
            changed = (f"{name} {_summary(step)}" for name, step in rival.steps.items() if step != plan.steps.get(name))
            lines.append(f"  {ratio:.2f}x  {'; '.join(changed)}")
    return "\n".join(lines)


def _launch(launch: Launch, step: Step, scheduled: ScheduledProgram) -> Iterator[str]:
    kernel, forecast = launch.kernel, scheduled.forecasts[launch.value.name]
    notes = [f"{launch.tasks} tasks: {_POLICIES[kernel.tasks.conflict]}" if launch.tasks > 1 else "one task"]
    notes += [f"lanes over {kernel.lanes.index}"] if kernel.lanes else []
    notes += [f"prefetch by {','.join(step.prefetch)}"] if kernel.prefetch else []
    notes += [f"the workspace is over {','.join(kernel.result.scattered)}"] if kernel.result.scattered else []
    notes += [] if kernel.result.canonical else ["entries are sorted afterwards"]
    yield f"  {launch.value}"
    yield f"      {_summary(step)}"
    yield f"      {'; '.join(notes)}"
    cycles, traffic = f"{forecast.cost.time / 1e6:.3g} million cycles", format_bytes(forecast.traffic)
    yield f"      {cycles}, {traffic} of traffic: {_order(scheduled, launch)}"


def _routines(value: Contraction, scheduled: ScheduledProgram) -> str:
    names = (routine(pair.operands, pair.kept) for pair in pairs_of(value, scheduled.graph.lengths(value.factors)))
    has_blas = np.dtype(value.type.dtype).char in "fdFD"
    return " and ".join(distinct("BLAS" if name == "matmul" and has_blas else f"NumPy's {name}" for name in names))


def _order(scheduled: ScheduledProgram, step: Launch | DenseProduct) -> str:
    return f"O({in_words([scheduled.forecasts[step.value.name].complexity])})"


def _warnings(scheduled: ScheduledProgram) -> Iterator[str]:
    for name, forecast in scheduled.forecasts.items():
        for operand in forecast.complexity.scanned:
            cells = format_shape(scheduled.graph.values[operand].type.shape)
            yield f"Warning: {name} visits all {cells} cells of {operand}, and not only its entries."


def _summary(step: Step) -> str:
    notes = [f"on {', '.join(map(str, step.layouts))}"] if step.layouts else []
    notes += [f"loops {','.join(step.loops)}"] if step.loops else []
    notes += [step.conflict] if step.conflict else []
    notes += ["with a workspace"] if step.workspace else []
    notes += [f"unrolls {','.join(step.unroll)}"] if step.unroll else []
    notes += [f"looks up {','.join(step.lookup)} in tables"] if step.lookup else []
    notes += [f"reads the memo of level {step.reads}"] if step.reads is not None else []
    notes += [f"memoizes level {' and '.join(map(str, step.saves))}"] if step.saves else []
    return ", ".join(notes)
