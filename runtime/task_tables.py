"""Task tables: where each task starts and ends, and which rows of the result it owns."""

from collections.abc import Mapping

import numpy as np

from tcomp.ir.nest import Kernel
from tcomp.ir.parameters import END_ROW, FIRST_ROW, LEVEL_RANGES, SHARED_ROW
from tcomp.ir.plan import Balance
from tcomp.tensor.arrays import Array
from tcomp.tensor.packing import Packed

_NODE_WORK = 4  # the cost of a node that starts a loop, relative to that of a leaf
_SAMPLES_PER_TASK = 32


def task_table(kernel: Kernel, copies: Mapping[str, Packed], count: int, rows: int) -> Array:
    """Divide a kernel into `count` tasks. A table that depends on a packed copy is cached on that copy."""
    tasks = kernel.tasks
    if tasks.operand:
        packed = copies[tasks.operand]
        key: tuple[object, ...] = tasks.balance, count, rows
        if key not in packed.task_tables:
            packed.task_tables[key] = by_nonzeros(packed, count, tasks.balance, rows)
        return packed.task_tables[key]
    stepping = [operand for operand in kernel.operands if tasks.loop in operand.loops]
    if not stepping or not tasks.loop:
        return by_rows(None, 0, count, rows)
    largest = max(stepping, key=lambda operand: copies[operand.name].sizes[-1])
    packed, depth = copies[largest.name], largest.loops.index(tasks.loop)
    if (key := (depth, count, rows)) not in packed.task_tables:
        packed.task_tables[key] = by_rows(packed, depth, count, rows)
    return packed.task_tables[key]


def by_nonzeros(packed: Packed, tasks: int, balance: Balance, rows: int) -> Array:
    """STeF's Algorithm 3: cut the leaves, and find each cut's ancestors. A node that is cut belongs to both tasks."""
    table = np.zeros((tasks, LEVEL_RANGES + 2 * len(packed.sizes)), np.int64)
    table[:, SHARED_ROW] = -1
    table[-1, END_ROW] = rows
    if not packed.sizes[-1]:
        return table
    if tasks == 1:
        table[0, LEVEL_RANGES + 1 :: 2] = packed.sizes
        return table
    cuts = _cuts(packed, tasks, balance)
    working = np.flatnonzero(cuts[:-1] < cuts[1:])
    firsts, lasts = _ancestors(packed, cuts[working]), _ancestors(packed, cuts[working + 1] - 1)
    for depth, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        table[working, LEVEL_RANGES + 2 * depth] = first
        table[working, LEVEL_RANGES + 2 * depth + 1] = last + 1
    # A row belongs to the task in which it begins.
    first_rows, last_rows = _digits(packed, 0, firsts[0]), _digits(packed, 0, lasts[0])
    table[working[1:], SHARED_ROW] = np.where(first_rows[1:] == last_rows[:-1], first_rows[1:], -1)
    table[working[:-1], END_ROW] = last_rows[:-1] + 1
    table[working[-1], END_ROW] = rows
    table[:, END_ROW] = np.maximum.accumulate(table[:, END_ROW])
    table[1:, FIRST_ROW] = table[:-1, END_ROW]
    return table


def with_unbroken_runs(table: Array) -> Array:
    """Give each empty task the shared row of the next nonempty one, so that tasks sharing a row are consecutive."""
    working = np.flatnonzero(table[:, -2] < table[:, -1])
    following = np.append(table[working, SHARED_ROW], -1)[working.searchsorted(np.arange(len(table)))]
    unbroken = table.copy()
    unbroken[:, SHARED_ROW] = following
    return unbroken


def by_rows(packed: Packed | None, depth: int, tasks: int, rows: int) -> Array:
    """Cut a loop into coordinate ranges with about equal numbers of `packed`'s leaves, or else of equal length."""
    if packed and packed.sizes[-1] and tasks > 1:
        samples = tasks * _SAMPLES_PER_TASK
        leaves = np.arange(samples) * packed.sizes[-1] // samples
        coordinates = np.sort(_digits(packed, depth, _ancestors(packed, leaves)[depth]))
        cuts = list(coordinates[_SAMPLES_PER_TASK::_SAMPLES_PER_TASK] << packed.format.levels[depth].digit.shift)
    else:
        cuts = [rows * task // tasks for task in range(1, tasks)]
    table = np.zeros((tasks, LEVEL_RANGES), np.int64)
    table[:, FIRST_ROW], table[:, END_ROW] = [0, *cuts], [*cuts, rows]
    return table


def _cuts(packed: Packed, tasks: int, balance: Balance) -> Array:
    leaves, shares = packed.sizes[-1], np.arange(tasks + 1)
    if balance == "nonzeros":
        return np.array(shares * leaves // tasks)
    if balance == "slices":
        cuts: Array = shares * packed.sizes[0] // tasks
        for pointers in packed.pointers:
            cuts = cuts if pointers is None else pointers[cuts].astype(np.int64)
        return cuts
    samples = np.arange(tasks * _SAMPLES_PER_TASK + 1) * (leaves - 1) // (tasks * _SAMPLES_PER_TASK)
    ancestors = _ancestors(packed, samples)
    work = samples + _NODE_WORK * sum(ancestors[run.start] for run in packed.format.runs[:-1])
    cuts = np.interp(shares * (work[-1] / tasks), work, samples).astype(np.int64)
    return np.concatenate([[0], cuts[1:-1], [leaves]])


def _ancestors(packed: Packed, leaves: Array) -> list[Array]:
    """The position at each level that these leaves lie under."""
    positions = [leaves]
    for pointers in packed.pointers[:0:-1]:
        below = positions[0]
        positions.insert(
            0, below if pointers is None else pointers.searchsorted(below.astype(pointers.dtype), "right") - 1
        )
    return positions


def _digits(packed: Packed, depth: int, positions: Array) -> Array:
    stored = packed.coordinates[depth]
    return positions if stored is None else stored[positions].astype(np.int64)
