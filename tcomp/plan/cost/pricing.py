"""The cost of a scheduled step under each conflict policy and choice of memos, and that of copies and BLAS calls."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tcomp.ir.algebra import accesses
from tcomp.ir.caching import cached_property
from tcomp.ir.levels import Kind
from tcomp.ir.nest import RESULT
from tcomp.ir.pairwise import Pair, pairs, volume
from tcomp.ir.plan import Conflict, Layout, Step
from tcomp.ir.values import Contraction
from tcomp.plan.cost.caches import level_sizes
from tcomp.plan.cost.cardinality import Cardinality
from tcomp.plan.cost.events import CYCLES, count_work, stream_kind
from tcomp.plan.problem import Problem
from tcomp.plan.schedule.step import Schedule
from tcomp.tensor.arrays import CACHE_LINE
from tcomp.tensor.storage import Profile

_TASKS_PER_THREAD = 8  # Used where extra tasks cost nothing, so that an idle thread can take work from a slower one.
_WORTH_A_TASK = 100_000  # cycles
CALL, PACKING_CALL = 20_000, 600_000  # cycles of Python around each step, and around the packing of a copy
_GATHER = 5  # cycles to put one value into levels that are packed already


class Cost(NamedTuple):
    time: float = 0.0  # in cycles from start to finish, or in the unit of another model
    memory: float = 0.0  # bytes

    def plus(self, *others: Cost) -> Cost:
        return Cost(
            self.time + sum(other.time for other in others), self.memory + sum(other.memory for other in others)
        )


class StepPricing:
    def __init__(self, schedule: Schedule, workspace: bool = False) -> None:
        self.schedule, self.problem, self.threads = schedule, schedule.problem, schedule.problem.machine.threads
        loops = tuple(loop for loop in schedule.order if loop in schedule.lengths)
        self.base = Step(schedule.layouts, loops, workspace=workspace, lane=schedule.wanted_lane)
        self.kernel = schedule.kernel(self.base)
        self.work = count_work(schedule, self.kernel)
        self.cycles = self.work.cycles()
        self.type = schedule.contraction.type
        self._costs: dict[tuple[Conflict, tuple[int, ...], int | None], Cost] = {}

    @property
    def conflicts(self) -> list[Conflict]:
        allowed = self._allowed_conflicts()
        return allowed[:1] if allowed[0] == "boundary" else allowed

    def _allowed_conflicts(self) -> list[Conflict]:
        deterministic = self.problem.preferences.deterministic
        return [policy for policy in self.schedule.conflicts if policy != "atomic" or not deterministic]

    def step(self, conflict: Conflict, saves: Collection[int] = (), reads: int | None = None) -> Step:
        partitioned = self.schedule.partitioned
        skipped = partitioned.loops[reads + 1 :] if partitioned and reads is not None else ()
        prefetch = tuple(index for index in self.work.prefetch if index not in skipped)
        free = conflict in ("boundary", "atomic") or (
            conflict == "owned" and self._repeated_cycles() < 0.01 * self.cycles
        )
        each = min(_TASKS_PER_THREAD, max(1, int(self.cycles / self.threads / _WORTH_A_TASK))) if free else 1
        tasks = each if self.threads > 1 else 1
        step = replace(self.base, conflict=conflict, saves=tuple(saves), reads=reads, tasks_per_thread=tasks)
        unroll = tuple(index for index in self.work.unroll if index not in skipped)
        return replace(step, prefetch=prefetch, unroll=unroll, lookup=tuple(self.work.lookup))

    def cost(self, conflict: Conflict, saves: Collection[int] = (), reads: int | None = None) -> Cost:
        if (choice := (conflict, tuple(saves), reads)) not in self._costs:
            self._costs[choice] = self._cost(*choice)
        return self._costs[choice]

    def _cost(self, conflict: Conflict, saves: Collection[int], reads: int | None) -> Cost:
        shared = self.cycles + sum(map(self._memo_cycles, saves))
        if reads is not None:
            shared += self._memo_cycles(reads) - self.work.cycles(self.schedule.partials[reads].node.index)
        memory = sum(map(self.memo_bytes, saves))
        serial, threads = CALL + self._transposing, float(self.threads)
        if self.type.sparse:
            return self._sparse_cost(serial)
        if conflict == "owned":
            serial += self._repeated_cycles() * (1 - 1 / threads)
            threads = self._useful_threads()
        elif conflict == "private":
            memory += (threads - 1) * self.type.block_bytes
            shared += 3 * (threads - 1) * self._stream_cycles(self.type.block_bytes)
            still_cached = min(self.type.block_bytes, self.problem.machine.caches[1] / 4)  # by the core that wrote them
            shared += (threads - 1) * still_cached / CACHE_LINE * CYCLES["shared_line"]
        elif conflict == "atomic":
            shared += self.work.writes * CYCLES["atomic"]
        if RESULT in self.kernel.long_sums:  # Each copy of the result has its totals in double precision.
            memory += 2 * self.type.block_bytes * (self.threads if conflict == "private" else 1)
        if conflict != "boundary":
            shared += self._stream_cycles(self.type.block_bytes)
        return Cost(serial + shared / threads, memory)

    @cached_property
    def written_entries(self) -> float:
        """The entries that the kernel writes to a sparse result. Unless it writes them in order, some are repeats."""
        result = self.kernel.result
        entries = Cardinality(self.problem, self.schedule.contraction).entries(result.sparse)
        if result.canonical:
            return entries
        return entries * self.threads if result.scattered else max(entries, self.work.appended)

    def _sparse_cost(self, serial: float) -> Cost:
        result, lengths, entries = self.kernel.result, self.schedule.lengths, self.written_entries
        size = self.type.block_bytes + sum(np.dtype(width).itemsize for width in result.widths)
        cells = math.prod(lengths[index] for index in result.scattered) if result.scattered else 0
        workspace = self.type.block_bytes * cells
        serial += 0 if result.canonical else entries * (CYCLES["sort"] + size)
        if result.sparse != self.schedule.contraction.sparse_indices:  # whoever reads it will sort it
            serial += entries * CYCLES["sort"] / 2
        serial += self._stream_cycles(workspace) / self.problem.preferences.runs
        shared = 1.5 * self.cycles + entries * (CYCLES["entry"] + size)
        return Cost(serial + shared / self._useful_threads(), entries * size + self.threads * workspace)

    def _useful_threads(self) -> float:
        loop = self.schedule.owned_loop
        if loop is None:
            return 1
        if any(layout.by_length and layout.tile and layout.tile[0] == layout.order[0] for layout in self.base.layouts):
            return self.threads  # Tiles of sorted rows are proposed only if they divide well.
        coordinates = self.work.visits[loop] / max(self.work.starts(loop), 1e-9)
        # Whole slices seldom divide evenly among threads, and the imbalance grows as they get fewer.
        return max(
            1.0, self.threads / (1.1 + self.threads / max(coordinates * 4, self.schedule.lengths.get(loop, 0) / 4, 1))
        )

    def _repeated_cycles(self) -> float:
        """Return the cycles that every task repeats: the loops outside the owned loop, and finding its own rows."""
        loop = self.schedule.owned_loop
        if loop is None:
            return 0.0
        scanned = loop in self.schedule.repeating
        finding = self.work.visits[loop] * 6 if scanned else self.work.starts(loop) * 40
        return self.cycles - self.work.cycles(loop) + finding

    @cached_property
    def _transposing(self) -> float:
        graph, kernel = self.problem.graph, self.kernel
        moved = [
            operand for operand in kernel.operands if not operand.levels and operand.axes != tuple(sorted(operand.axes))
        ]
        size = sum(graph.values[operand.source].type.block_bytes for operand in moved)
        turned = not self.type.sparse and kernel.result.block != self.schedule.contraction.indices
        return size + turned * self.type.block_bytes

    def _stream_cycles(self, size: float) -> float:
        return size / CACHE_LINE * CYCLES[stream_kind(size, self.problem.machine)]

    def memo_bytes(self, level: int) -> float:
        partitioned, lengths = self.schedule.partitioned, self.schedule.lengths
        assert partitioned
        nodes = self.work.sizes[partitioned.name][level]
        block = math.prod(lengths[index] for index in self.schedule.partials[level].block)
        return nodes * block * np.dtype(self.type.dtype).itemsize

    def memo_traffic(self, saves: Collection[int], reads: int | None) -> float:
        return sum(self.memo_bytes(level) for level in (*saves, reads) if level is not None)

    def skipped_loops(self, reads: int | None) -> list[str]:
        return [] if reads is None else self.work.under(self.schedule.partials[reads].node.index)

    def _memo_cycles(self, level: int) -> float:
        return self._stream_cycles(self.memo_bytes(level))


def copy_bytes(profile: Profile, layout: Layout) -> float:
    format = profile.format(layout)
    sizes = level_sizes(profile.statistics, format)
    values = np.dtype(format.value_type).itemsize if format.value_type else 0
    total = sizes[-1] * values * math.prod(profile.type.shape[axis] for axis in format.block)
    for depth, level in enumerate(format.levels):
        total += sizes[depth] * np.dtype(level.width).itemsize
        if depth and level.kind == Kind.COMPRESSED:
            total += sizes[depth - 1] * np.dtype(format.pointer_width).itemsize
    return total


def is_in_order(profile: Profile, layout: Layout) -> bool:
    return layout.order == profile.native.order and not layout.tile and layout.kind != "hicoo"


def copy_cost(problem: Problem, source: str, layout: Layout) -> Cost:
    """Return one run's share of the time to pack a copy, and the copy's size."""
    profile = problem.profiles[source]
    if layout == profile.native and layout.kind == "csr":
        return Cost()
    in_order = is_in_order(profile, layout)
    each = CYCLES["pack"] + CYCLES["sort"] * ((not in_order) + 0.7 * layout.by_length + (layout.kind == "hicoo"))
    is_refilled = profile.has_twin and problem.preferences.keeps_levels
    runs = problem.preferences.runs if profile.kept or is_refilled else 1
    refilling = profile.statistics.count * _GATHER if is_refilled and (layout.by_length or not in_order) else 0
    size = copy_bytes(profile, layout)
    if problem.preferences.counts_packing:
        size += packing_bytes(profile, layout)
    return Cost((profile.statistics.count * each + PACKING_CALL) / runs + refilling, size)


def rent(problem: Problem, size: float) -> Cost:
    """Return the time that a further copy of an operand must save to earn its memory: that of reading it once."""
    return Cost(size / CACHE_LINE * CYCLES["memory_stream"] / problem.machine.threads)


def packing_bytes(profile: Profile, layout: Layout) -> float:
    """The temporary arrays of packing: each node's first entry, and for a sort its keys and the sorted entries."""
    format, in_order = profile.format(layout), is_in_order(profile, layout) and not layout.by_length
    nodes = level_sizes(profile.statistics, format)[format.runs[-2].start] if len(format.runs) > 1 else 0
    entry = sum(np.dtype(level.width).itemsize for level in format.levels) + np.dtype(profile.type.dtype).itemsize
    return 24 * nodes + profile.statistics.count * (1 if in_order else 16 + entry)


def pairs_of(contraction: Contraction, lengths: Mapping[str, int]) -> list[Pair]:
    """Return the steps in which NumPy multiplies a dense product's arrays, leaving its scalars aside if it can."""
    arrays = [access.indices for access in contraction.accesses if access.indices]
    if len(arrays) < 2 and not contraction.summed:
        arrays += [()] * min(len(contraction.factors) - len(arrays), 2 - len(arrays))
    return list(pairs(arrays, contraction.indices, lengths))


def dense_product_cost(problem: Problem, contraction: Contraction) -> Cost:
    graph = problem.graph
    lengths = graph.lengths(contraction.factors)
    operations = sum(volume(pair.indices, lengths) for pair in pairs_of(contraction, lengths))
    touched = contraction.type.block_bytes + sum(
        graph.type_of(access).block_bytes for access in accesses(*contraction.factors)
    )
    return Cost(CALL + operations / 8 / problem.machine.threads + touched / 4, contraction.type.block_bytes)
