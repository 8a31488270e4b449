"""Task tables: where each task starts and ends, and which rows of the result it owns."""

import numpy as np

from tcomp.formats.arrays import Array
from tcomp.formats.packing import Packed
from tcomp.ir.nest import END_ROW, FIRST_ROW, LEVEL_RANGES, SHARED_ROW
from tcomp.ir.plan import Balance

_NODE_WORK = 4  # a node that starts a loop, in leaves
_SAMPLES_PER_TASK = 32


def by_nonzeros(packed: Packed, tasks: int, balance: Balance, rows: int) -> Array:
    """STeF's Algorithm 3: cut the leaves, and find each cut's ancestors. A node that is cut belongs to both tasks."""
    table = np.zeros((tasks, LEVEL_RANGES + 2 * len(packed.sizes)), np.int64)
    table[:, SHARED_ROW] = -1
    table[-1, END_ROW] = rows
    if not packed.sizes[-1]:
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


def by_rows(packed: Packed | None, depth: int, tasks: int, rows: int) -> Array:
    """Ranges of coordinates that hold about as many of an operand's leaves each, or that are equally long."""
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
    if balance == "nonzeros" or tasks == 1:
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
