"""How many tasks each kernel gets. Every task has buffers of its own, so large buffers mean fewer tasks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tcomp.ir.instructions import Launch
from tcomp.ir.nest import Assemble, Loop, Nest, Where
from tcomp.ir.parameters import Parameter
from tcomp.ir.precision import doubled

_THREAD_BYTES = 16 << 20  # A thread gets several tasks only while their buffers fit in this.
_GRANTED_BYTES = 1 << 20  # A kernel's task buffers may take this much under any memory_limit.


def fit_tasks(launches: Sequence[Launch], threads: int, memory: float) -> list[Launch]:
    """Reduce each launch's task count until the task buffers fit in `memory`, keeping at least one task."""
    room = max(memory / max(len(launches), 1), _GRANTED_BYTES)

    def fitting(launch: Launch) -> int:
        each = max(task_bytes(launch), 1)
        return max(1, min(launch.tasks, threads * max(_THREAD_BYTES // each, 1), int(room // each)))

    # A memo has rows for each task, so all kernels that save or read one must keep the same task count.
    cut = [fitting(launch) for launch in launches if _memoizes(launch) and fitting(launch) < launch.tasks]

    def fitted(launch: Launch) -> Launch:
        tasks = min([launch.tasks, *cut]) if _memoizes(launch) else fitting(launch)
        return replace(launch, tasks=tasks, rest=tuple(map(fitted, launch.rest)))

    return list(map(fitted, launches))


def task_bytes(launch: Launch) -> int:
    """Return the size of one task's buffers. On a CPU, private copies of the result count in the step's cost."""
    kernel, result = launch.kernel, launch.kernel.result
    scratch = _scratch(kernel.body, kernel.lanes.index if kernel.lanes else None)
    parameters = [Parameter("scratch", indices=block) for block in scratch]
    if kernel.tasks.conflict == "boundary" or (kernel.tasks.conflict == "private" and kernel.tasks.fan_in):
        parameters.append(Parameter("spare"))
    if result.scattered:
        parameters.append(Parameter("workspace", indices=result.scattered + result.block))
    parameters += [Parameter("scratch", indices=(each.loops[at],)) for each in kernel.operands for at in each.tabled]
    buffers = kernel.task_buffers(lambda indices: math.prod(launch.lengths[index] for index in indices))
    dtype = doubled(kernel.dtype) if kernel.long_sums else kernel.dtype
    return np.dtype(dtype).itemsize * sum(map(buffers.part, parameters))


def _memoizes(launch: Launch) -> bool:
    return any(operand.memo for operand in (*launch.kernel.operands, *launch.kernel.saves))


def _scratch(nest: Nest, lane: str | None) -> Iterator[tuple[str, ...]]:
    match nest:
        case Loop(_, body) | Assemble(body):
            yield from _scratch(body, lane)
        case Where(temporary, block, producer, consumer):
            if block:
                yield tuple(index for index in temporary.indices if index in (*block, lane))
            yield from _scratch(producer, lane)
            yield from _scratch(consumer, lane)
