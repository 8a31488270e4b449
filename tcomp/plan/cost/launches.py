"""The final choices that depend on a kernel's predicted cost: task and thread counts, and non-temporal stores."""

from dataclasses import dataclass, replace

import numpy as np

from tcomp.ir.instructions import Launch
from tcomp.ir.nest import RESULT, Kernel
from tcomp.ir.plan import Step
from tcomp.ir.values import Input
from tcomp.plan.cost.complexity import Complexity, of_kernel
from tcomp.plan.cost.gpu import TeamPricing
from tcomp.plan.cost.polling import polled_loops
from tcomp.plan.cost.pricing import Cost, StepPricing
from tcomp.tensor.arrays import CACHE_LINE

_WORTH_THREADS = 40_000  # cycles of work
_WORTH_DIVIDING = 600_000  # The same for an operand that lasts for one call, and so needs a new task table each time.
_CROWDED = 4  # Elements that are added to each entry of a workspace.


@dataclass(frozen=True)
class Forecast:
    cost: Cost
    traffic: float  # bytes from beyond L2
    complexity: Complexity
    entries: float = 0.0  # those that it writes to a sparse result, repeats included


def launch_on_teams(pricing: StepPricing, step: Step, kernel: Kernel) -> tuple[Launch, Forecast]:
    """Build a GPU launch. The sizes of HB-CSF's parts are only estimates, so each gets the whole's task count."""
    assert isinstance(pricing, TeamPricing)
    schedule, tasks = pricing.schedule, pricing.tasks(step)
    kernels = [
        replace(part.kernel(step), name=f"{kernel.name}.{slices}") for slices, part in schedule.parts.items()
    ] or [kernel]
    first, *rest = (Launch(schedule.contraction, part, schedule.lengths, tasks, 1, 0) for part in kernels)
    cost = pricing.cost(kernel.tasks.conflict, step.saves, step.reads)
    return replace(first, rest=tuple(rest)), Forecast(cost, pricing.traffic(step), of_kernel(pricing, step.reads))


def launch_on_threads(pricing: StepPricing, step: Step, kernel: Kernel) -> tuple[Launch, Forecast]:
    schedule, value = pricing.schedule, pricing.schedule.contraction
    cost = pricing.cost(kernel.tasks.conflict, step.saves, step.reads)
    kernel = replace(kernel, uncached=_uncached(pricing, kernel), polled=polled_loops(pricing))
    if kernel.result.scattered and pricing.work.writes > _CROWDED * pricing.written_entries:
        kernel = replace(kernel, result=replace(kernel.result, crowded=True))
    threads = pricing.threads
    tasks = threads * step.tasks_per_thread if kernel.tasks.loop or kernel.tasks.operand else 1
    if _is_too_brief_to_divide(pricing, step):
        tasks = 1
    if kernel.tasks.conflict == "private":  # The cost counts one copy per thread, but each task needs its own.
        cost = cost.plus(Cost(0.0, max(tasks - threads, 0) * value.type.block_bytes))
    used = threads if tasks > 1 and pricing.cycles > _WORTH_THREADS else 1

    skipped = pricing.skipped_loops(step.reads)
    lines = sum(
        events["l3_line"] + events["l3_stream"] + events["memory_stream"]
        for loop, events in pricing.work.events.items()
        if loop not in skipped
    )
    launch = Launch(value, kernel, schedule.lengths, tasks, used, int(cost.time / 2))
    traffic = lines * CACHE_LINE + pricing.memo_traffic(step.saves, step.reads)
    entries = pricing.written_entries if value.type.sparse else 0.0
    return launch, Forecast(cost, traffic, of_kernel(pricing, step.reads), entries)


def _is_too_brief_to_divide(pricing: StepPricing, step: Step) -> bool:
    """Kernels that share a memo must also share their tasks, so none of them decides this alone."""
    operand = pricing.schedule.partitioned
    if not operand or step.saves or step.reads is not None or pricing.cycles > _WORTH_DIVIDING:
        return False
    is_input = isinstance(pricing.problem.graph.values[operand.source], Input)
    return is_input and not pricing.problem.profiles[operand.source].kept


def _uncached(pricing: StepPricing, kernel: Kernel) -> tuple[str, ...]:
    """Name the outputs that get non-temporal stores: those written in whole lines and larger than the last cache."""
    lanes, itemsize = kernel.lanes, np.dtype(kernel.dtype).itemsize
    if not lanes or any(width * itemsize % CACHE_LINE for width in lanes.widths):
        return ()
    written = [(memo.name, memo.block, pricing.memo_bytes(len(memo.loops) - 1)) for memo in kernel.saves]
    written.append((RESULT, kernel.result.block, pricing.type.block_bytes))
    return tuple(
        name for name, block, size in written if lanes.index in block and size > pricing.problem.machine.caches[2]
    )
