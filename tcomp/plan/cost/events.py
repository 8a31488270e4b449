"""The default cost model. It counts what a kernel's nest does, and prices each kind of event in cycles."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from tcomp.ir.algebra import Access, Apply, Expression, Number, accesses, map_accesses, necessary, walk
from tcomp.ir.levels import Kind
from tcomp.ir.machine import Machine
from tcomp.ir.nest import RESULT, UNROLLED_ENTRIES, Accumulate, Assemble, Kernel, Loop, Nest, Operand, Where, index_of
from tcomp.plan.cost.caches import level_sizes, miss_rates, prefix_of
from tcomp.plan.cost.cardinality import Cardinality
from tcomp.plan.schedule.step import LARGEST_WORKSPACE, Schedule
from tcomp.tensor.arrays import CACHE_LINE

# Cycles of one core; only the ratios matter to a choice. benchmarks/calibrate.py fits those before "merge".
CYCLES = {
    "step": 0.7,  # a position of a level, or a coordinate of a dense loop
    "exit": 15.0,  # a loop that ends where the branch predictor does not expect it
    "vector": 1.5,  # an operation on one register
    "update": 1.4,  # one register added to memory
    "ragged_update": 2.0,  # the extra cost of an update where rows are not a whole number of registers long
    "l2_line": 1.7,  # a cache line of a row that misses L1
    "l3_line": 4.5,  # the extra cost if it also misses L2
    "memory_line": 14.0,  # the extra cost if it also misses L3
    "skipping_line": 45.0,  # a line of a row that comes in order but after a gap, which the hardware does not foresee
    "shared_line": 45.0,  # a line that another core has just written
    "l3_stream": 5.7,  # a cache line of an array that is read or written in order
    "memory_stream": 16.0,
    "conversion": 0.9,  # a narrow value widened
    "merge": 6.0,  # a step of a co-iteration
    "lookup": 5.0,  # a coordinate written to a table, or looked up in one
    "function": 1.0,  # a cycle of an element-wise function, as its row in the table of operations counts them
    "mark": 6.0,  # an addition to a workspace
    "entry": 12.0,  # an entry of a sparse result
    "sort": 120.0,  # an entry sorted, on one thread
    "pack": 25.0,  # an entry packed without sorting, on one thread
    "atomic": 25.0,
}
FITTED = tuple(CYCLES)[: tuple(CYCLES).index("merge")]
_UNROLLING_SAVES = 0.4  # of the steps and operations, for the entries that fill whole groups
_SHORT_ROW = 32  # entries
_TABLE_CLEARINGS = 4  # for each thread, as each of its tasks has a table
_TABLE_SHARE = 1 / 64  # the most of the memory that a table for each thread may take
Events = defaultdict[str, float]


def stream_kind(footprint: float, machine: Machine) -> str:
    """Return the event that prices a cache line when the threads together stream repeatedly over `footprint` bytes."""
    if footprint <= machine.caches[1] * machine.threads / 2:
        return "l2_line"
    return "l3_stream" if footprint <= machine.caches[2] / 2 else "memory_stream"


def price(events: Events) -> float:
    return sum(CYCLES[kind] * count for kind, count in events.items())


@dataclass
class Work:
    """A kernel's event counts, keyed by the innermost enclosing loop. The key "" means outside every loop."""

    events: defaultdict[str, Events] = field(default_factory=lambda: defaultdict(lambda: defaultdict(float)))
    visits: dict[str, float] = field(default_factory=dict)
    points: dict[tuple[str, ...], float] = field(default_factory=dict)  # of each path of loops, counting every lane
    sizes: dict[str, list[float]] = field(default_factory=dict)  # of each sparse operand's levels
    parents: dict[str, str] = field(default_factory=dict)
    drivers: dict[str, list[Operand]] = field(default_factory=dict)  # whose entries each loop visits; none if dense
    prefetch: dict[str, None] = field(default_factory=dict)  # the indices whose rows are worth fetching ahead
    unroll: list[str] = field(default_factory=list)  # the loops that are counted as unrolled
    lookup: list[str] = field(default_factory=list)  # the loops that are counted as intersecting by tables
    writes: float = 0.0  # elements added to the result
    appended: float = 0.0  # entries of a sparse result, repeats included

    def under(self, loop: str) -> list[str]:
        return [
            loop,
            *(inner for child, parent in self.parents.items() if parent == loop for inner in self.under(child)),
        ]

    def cycles(self, loop: str = "") -> float:
        """Return the cycles spent in a loop, including the loops inside it."""
        return sum(price(self.events[inner]) for inner in self.under(loop))

    def starts(self, loop: str) -> float:
        return self.visits.get(self.parents[loop], 1.0)


@dataclass(frozen=True)
class _Point:
    loop: str = ""
    bound: tuple[str, ...] = ()
    visits: float = 1.0
    tiles: int = 1  # The factor by which the lane loop's tiles multiply `visits`.


def count_work(schedule: Schedule, kernel: Kernel) -> Work:
    counter = _Counter(schedule, kernel)
    counter.nest(kernel.body, _Point())
    return counter.work


class _Counter:
    def __init__(self, schedule: Schedule, kernel: Kernel) -> None:
        self.schedule, self.kernel, self.problem = schedule, kernel, schedule.problem
        self.work = Work()
        self.itemsize = np.dtype(kernel.dtype).itemsize
        self.operands = {operand.name: operand for operand in kernel.operands}
        self.sparse = [operand for operand in kernel.operands if operand.levels]
        self.sizes = self.work.sizes = {
            operand.name: level_sizes(self.problem.profiles[operand.source].statistics, operand.format)
            for operand in self.sparse
            if operand.format
        }
        self.cardinality = None if schedule.partitioned else Cardinality(self.problem, schedule.contraction)

    def count(self, at: _Point, kind: str, each: float) -> None:
        self.work.events[at.loop][kind] += at.visits * each

    def nest(self, nest: Nest, at: _Point) -> None:
        match nest:
            case Loop(index, body):
                inside = self.loop(nest, at)
                if index not in at.bound:
                    self.work.parents.setdefault(index, at.loop)
                self.work.visits[index] = inside.visits
                self.work.points[inside.bound] = inside.visits * self.elements(inside.bound, inside)
                self.nest(body, inside)
            case Where(temporary, block, producer, consumer, _):
                if block:
                    size = math.prod(self.schedule.lengths[index] for index in block if index != self.schedule.lane)
                    self.count(at, "update", size * self.registers(temporary.indices, at) + 8)
                self.nest(producer, at)
                if isinstance(producer, Loop) and isinstance(producer.body, Accumulate) and not block:
                    self.consider_unrolling(producer.index, producer.body, at)
                self.nest(consumer, at)
            case Assemble(body):
                self.work.appended = at.visits
                self.nest(body, at)
            case Accumulate(target, value, once):
                operations = sum(self.registers(node.free, at) for node in walk(value) if isinstance(node, Access))
                self.count(at, "vector", operations)
                for node in walk(value):
                    if isinstance(node, Apply):
                        self.count(at, "function", node.definition.cycles * self.registers(node.free, at))
                for access in accesses(value):
                    if access.tensor in self.operands:
                        self.read(self.operands[access.tensor], at)
                if self.schedule.lane in value.free and self.schedule.lane not in target.indices:
                    self.count(at, "vector", 12)  # adding up the lanes
                if target.tensor == RESULT:
                    self.work.writes = at.visits * self.elements(target.indices, at)
                    updates = self.registers(target.indices, at) * (0.5 if once else 1)
                    self.count(at, "update", updates)
                    self.count(at, "ragged_update", updates * self.is_ragged(target.indices))
                    self.rows(self.kernel.result.scattered + self.kernel.result.block, at, weight=1.5)
                    self.count(at, "mark", bool(self.kernel.result.scattered))

    def consider_unrolling(self, loop: str, addition: Accumulate, at: _Point) -> None:
        """Groups of entries take fewer instructions, but leave a second loop with an exit of its own."""
        holders = [operand for operand in self.sparse if loop in operand.loops]
        is_scalar = self.schedule.lane not in (*addition.target.indices, *addition.value.free)
        if self.problem.machine.gpu or len(holders) != 1 or not is_scalar or np.dtype(self.kernel.dtype).kind != "f":
            return
        (holder,), events, visits = holders, self.work.events[loop], self.work.visits[loop]
        if holder.levels[holder.loops.index(loop)].kind != Kind.COMPRESSED or not visits:
            return
        if holder.access not in necessary(addition.value):
            return
        share = _UNROLLING_SAVES * (1 - at.visits * (UNROLLED_ENTRIES - 1) / 2 / visits)
        change: Events = defaultdict(float, {kind: -share * events[kind] for kind in ("step", "vector", "conversion")})
        change["exit"] += events["exit"]
        change["vector"] += 2 * at.visits  # adding up the lanes
        if price(change) < 0:
            self.work.unroll.append(loop)
            for kind, count in change.items():
                events[kind] += count

    def elements(self, indices: tuple[str, ...], at: _Point) -> float:
        lane = self.schedule.lane
        return self.schedule.lengths[lane] / at.tiles if lane in indices and lane else 1

    def registers(self, indices: tuple[str, ...], at: _Point) -> float:
        return math.ceil(self.elements(indices, at) * self.itemsize / self.problem.machine.target.vector_bytes)

    def is_ragged(self, indices: tuple[str, ...]) -> bool:
        lane, register = self.schedule.lane, self.problem.machine.target.vector_bytes
        return lane is not None and lane in indices and bool(self.schedule.lengths[lane] * self.itemsize % register)

    def loop(self, loop: Loop, at: _Point) -> _Point:
        index, lanes = loop.index, self.kernel.lanes
        inside = replace(at, loop=index, bound=(*at.bound, index))
        if lanes and index == lanes.index:
            tiles = math.ceil(self.schedule.lengths[index] / lanes.widths[0])
            return replace(inside, visits=at.visits * tiles, tiles=tiles)
        stepping = [operand for operand in self.sparse if index in operand.loops]
        leader = next((operand for operand in stepping if index in self.schedule.repeating), None)
        if stepping and (leader or not self.cardinality):
            leader = next(o for o in stepping if not self.cardinality or not o.levels[o.loops.index(index)].searchable)
            sizes, depth = [1.0, *self.sizes[leader.name]], leader.loops.index(index)
            fanout, self.work.drivers[index] = sizes[depth + 1] / max(sizes[depth], 1), [leader]
            self.count(replace(inside, visits=at.visits * fanout), "merge", 4 * (len(stepping) - 1))
        elif stepping and self.cardinality:
            leader, fanout = self.merge(loop, stepping, at, inside)
        else:
            fanout = self.schedule.lengths[index]
        inside = replace(inside, visits=at.visits * fanout)
        self.count(inside, "step", 1)
        if leader:
            self.level(leader, leader.loops.index(index), fanout, at, inside)
        return inside

    def merge(self, loop: Loop, stepping: list[Operand], at: _Point, inside: _Point) -> tuple[Operand, float]:
        assert self.cardinality
        sources = self.schedule.sources
        expression = map_accesses(_inlined(loop), lambda access: sources.get(access.tensor, Number(1)))
        fanout = self.cardinality.fanout(at.bound, loop.index, expression)
        if self.cardinality.is_stored(at.bound, loop.index, expression):
            self.work.drivers[loop.index] = stepping
        lengths = {
            operand.name: self.cardinality.list_length(sources[operand.name], at.bound, loop.index)
            for operand in stepping
            if operand.levels[operand.loops.index(loop.index)].kind != Kind.DENSE
        }
        lists = sorted(lengths.values())
        if lists and at.bound and any(self.has_far_rows(each) for each in stepping if each.name not in lengths):
            self.work.prefetch[loop.index] = None
        vectors = sum(operand.loops == (loop.index, loop.index) for operand in stepping)
        if lists and vectors:  # Each coordinate of the shortest list is looked up, whether or not it is found.
            self.count(inside, "merge", vectors * lists[0])
        if len(lists) > 1:
            searches = sum(
                max(lists[0], 1) * (1 + 2 * math.log2(1 + length / max(lists[0], 1))) for length in lists[1:]
            )
            merging: Events = defaultdict(float, merge=at.visits * max(searches, fanout))
            if (tables := self.by_tables(loop, lengths, at)) and price(tables) < price(merging):
                self.work.lookup.append(loop.index)
            for kind, count in (tables if loop.index in self.work.lookup else merging).items():
                self.work.events[loop.index][kind] += count
        return stepping[0], fanout

    def has_far_rows(self, csr: Operand) -> bool:
        """Whether a matrix exceeds L2, and a row that is picked at random ends before the hardware fetches ahead."""
        (rows, entries), cache = self.sizes[csr.name], self.problem.machine.caches[1]
        return len(set(csr.loops)) > 1 and cache / self.itemsize < entries < _SHORT_ROW * rows

    def by_tables(self, loop: Loop, lengths: dict[str, float], at: _Point) -> Events:
        """Count the work of intersecting lists of these lengths by lookup. There is none if that is not an option."""
        events, machine, index = defaultdict[str, float](float), self.problem.machine, loop.index
        tabled, size = self.schedule.looked_up(index), self.schedule.lengths[index]
        stepped = lengths.keys() - {operand.name for operand in tabled}
        is_intersection = lengths.keys() <= {access.tensor for access in necessary(_inlined(loop))}
        fits = size <= min(LARGEST_WORKSPACE, _TABLE_SHARE * machine.memory / machine.threads / 8)
        if len(stepped) != 1 or not is_intersection or not fits or self.problem.is_thrifty:
            return events
        lookups = at.visits * lengths[stepped.pop()]
        for operand in tabled:
            assert operand.format
            fillings = self.work.visits[operand.loops[operand.loops.index(index) - 1]]
            table = size * np.dtype(operand.format.pointer_width).itemsize
            events["lookup"] += (accessed := lookups + fillings * lengths[operand.name])
            events["exit"] += fillings
            events["l3_line"] += accessed * max(0.0, 1 - machine.caches[1] / max(table, 1))
            events["memory_line"] += accessed * max(0.0, 1 - machine.caches[2] / max(table, 1))
            events["memory_stream"] += _TABLE_CLEARINGS * machine.threads * table / CACHE_LINE
        return events

    def level(self, operand: Operand, depth: int, fanout: float, at: _Point, inside: _Point) -> None:
        format, level, sizes = operand.format, operand.levels[depth], self.sizes[operand.name]
        assert format
        width: float = np.dtype(level.width).itemsize
        if level.kind == Kind.COMPRESSED and depth:
            surprise = min(1.0, 1.2 * (1 - 1 / max(fanout, 1)) ** 0.75)
            if format.by_length and depth == format.runs[-1].start:
                siblings = sizes[depth - 1] / max(sizes[format.runs[-2].start - 1], 1)
                surprise *= min(1.0, 0.1 + 1.5 / math.sqrt(max(siblings, 1)))
            self.work.events[inside.loop]["exit"] += at.visits * surprise
            self.count(inside, "step", 3 / max(fanout, 1))
            width += np.dtype(format.pointer_width).itemsize / max(fanout, 1)
        self.stream(inside, width, sizes[-1] * 4)

    def stream(self, at: _Point, size: float, footprint: float) -> None:
        self.count(at, stream_kind(footprint, self.problem.machine), size / CACHE_LINE)

    def read(self, operand: Operand, at: _Point) -> None:
        if not operand.format:
            self.rows(operand.block, at, weight=1)
        elif operand.format.value_type and not operand.memo:
            size = np.dtype(operand.format.value_type).itemsize * self.elements(operand.block, at)
            self.stream(at, size, self.sizes[operand.name][-1] * size)
            self.count(at, "conversion", operand.format.value_type != self.kernel.dtype)

    def rows(self, block: tuple[str, ...], at: _Point, weight: float) -> None:
        """Charge an access to an array for the misses of the innermost sparse level that selects its row."""
        selecting = [
            (at.bound.index(index), operand, index)
            for operand in self.sparse
            for index in block
            if index in operand.loops and index in at.bound
        ]
        if not selecting:
            return
        _, operand, index = max(selecting, key=lambda found: found[0])
        assert operand.format
        size = self.elements(block, at) * self.itemsize
        row = size * math.prod(self.schedule.lengths[i] for i in block if i not in (*operand.loops, self.schedule.lane))
        depth, machine = operand.loops.index(index), self.problem.machine
        statistics = self.problem.profiles[operand.source].statistics
        # The root's rows come in order, each once. If the root is their tile, they do so nearly.
        if depth == 0 or (depth == 1 and index == index_of(operand.loops[0])):
            rows = statistics.fibres(prefix_of(operand.format, depth + 1))
            new = size * min(1.0, rows * at.tiles / max(at.visits, 1))
            self.stream(at, weight * new, row * rows)
            if row * rows > machine.caches[1]:
                self.count(at, "skipping_line", new / CACHE_LINE * (1 - rows / self.schedule.lengths[index]))
            return
        rates = miss_rates(statistics, operand.format, depth, self.sizes[operand.name][depth], row, machine)
        for kind, rate in zip(("l2_line", "l3_line", "memory_line"), rates, strict=True):
            self.count(at, kind, weight * rate * max(1.0, size / CACHE_LINE))
        # Even rare L2 misses are worth a prefetch, since mispredicted loop exits stop the processor running ahead.
        if self.kernel.lanes and rates[0] and row * self.schedule.lengths[index] > machine.caches[1]:
            self.work.prefetch[index] = None


def _inlined(nest: Nest) -> Expression:
    """The expression that a nest adds up, with its temporaries replaced by their definitions."""
    match nest:
        case Loop(_, body) | Assemble(body):
            return _inlined(body)
        case Where(temporary, _, producer, consumer, _):
            return map_accesses(
                _inlined(consumer), lambda access: _inlined(producer) if access == temporary else access
            )
    return nest.value
