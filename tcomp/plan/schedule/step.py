"""Turns one step of a plan into a kernel, and refuses a step that cannot give the right answer."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from tcomp.errors import LimitError, PlanError
from tcomp.graph.canonical import canonical
from tcomp.ir.algebra import (
    Access,
    Expression,
    Product,
    Sum,
    accesses,
    distinct,
    free_indices,
    guards,
    map_accesses,
    necessary,
    replaced,
    walk,
)
from tcomp.ir.caching import cached_property
from tcomp.ir.limits import MAX_LOOPS
from tcomp.ir.nest import RESULT, Kernel, Lanes, Nest, Operand, Result, Tasks, digit_loop, index_of
from tcomp.ir.operations import SUM
from tcomp.ir.parameters import WORD_BITS
from tcomp.ir.plan import GPU_LAYOUTS, Conflict, Layout, Step
from tcomp.ir.precision import with_long_sums
from tcomp.ir.values import Contraction, counts_terms
from tcomp.plan.problem import Problem
from tcomp.plan.schedule.lanes import choose_lanes, is_pinned, register_tile
from tcomp.plan.schedule.nesting import Nester, factor_out_sums, has_scratch
from tcomp.tensor.arrays import bits_for, coordinate_type

LARGEST_WORKSPACE = 1 << 26  # elements


class Partial(NamedTuple):
    """The partial sum over the subtree of each node at one level of a copy. Partials with equal keys are equal."""

    key: Hashable
    node: Sum
    block: tuple[str, ...]


class Schedule:
    """A contraction with its layouts and loop order fixed. `kernel` settles the rest."""

    refused_layouts: tuple[str, ...] = GPU_LAYOUTS

    def __init__(
        self,
        problem: Problem,
        contraction: Contraction,
        layouts: tuple[Layout, ...],
        loops: tuple[str, ...] | None,
        lane: str | None = None,
    ) -> None:
        self.problem, self.contraction, self.layouts = problem, contraction, layouts
        self.lengths = problem.graph.lengths(contraction.factors)
        if len(self.lengths) > MAX_LOOPS:
            raise LimitError(f"{contraction.name} cannot be split into steps of at most {MAX_LOOPS} indices")
        self.bounds = problem.preferences.bounds
        self.lanes, self.wanted_lane = self.choose_lanes(lane), lane
        self.lane = self.lanes.index if self.lanes else None
        wanted = len(problem.graph.sparse_accesses(*contraction.factors))
        self._require(len(layouts) == wanted, f"it needs {wanted} layouts, one for each use of a sparse operand")
        for layout in layouts:
            self._require(layout.kind not in self.refused_layouts, f"{layout.kind} needs device='cuda'")
        self.operands: dict[str, Operand] = {}
        self.sources: dict[str, Access] = {}
        self._uses: dict[tuple[Access, Layout | None], Operand] = {}
        self._layouts_left = iter(layouts)
        self.factors = [map_accesses(factor, self._operand) for factor in contraction.factors]
        self.sparse = [operand for operand in self.operands.values() if operand.levels]
        self.order = self._loop_order(loops)
        self._check_levels()
        # A temporary array is present or absent as a whole, so no operand or guard may decide that along its axes.
        deciding = {loop for operand in self.sparse for loop in operand.loops}
        deciding.update(free_indices(guard.parts[1] for guard in guards(*self.factors)))
        dense = {index: length for index, length in self.lengths.items() if index not in deciding}
        self.expression = factor_out_sums(self.factors, contraction.indices, self.order, dense)
        self.spine = [loop for loop in self.order if loop in (*contraction.indices, *self.expression.free)]
        self.repeating = {
            loop
            for operand in self.sparse
            for loop, level in zip(operand.loops, operand.levels, strict=True)
            if not level.searchable
        }

    def choose_lanes(self, wanted: str | None) -> Lanes | None:
        return choose_lanes(self.problem.graph, self.contraction, self.problem.machine.target, wanted, self.bounds)

    def _require(self, holds: bool, reason: str) -> None:
        if not holds:
            raise PlanError(f"the step for {self.contraction} is not valid: {reason}")

    def _operand(self, access: Access) -> Access:
        """Equal accesses in equal layouts are one operand, so that a tensor is never merged with itself."""
        type = self.problem.graph.type_of(access)
        layout = next(self._layouts_left) if type.sparse else None
        if layout and (access, layout) in self._uses:
            return self._uses[access, layout].access
        name = access.tensor
        while name in self.operands or name == RESULT:
            name += "'"
        axes = tuple(sorted(type.block, key=lambda axis: access.indices[axis] == self.lane))
        operand = Operand(name, access.tensor, tuple(access.indices[axis] for axis in axes), axes)
        if layout:
            format = self.problem.profiles[access.tensor].format(layout, self._is_streamed(access, layout))
            loops = tuple(digit_loop(access.indices[level.digit.axis], level.digit.shift) for level in format.levels)
            operand = replace(
                operand, format=format if format.block == axes else replace(format, block=axes), loops=loops
            )
        self.operands[name], self.sources[name], self._uses[access, layout] = operand, access, operand
        return operand.access

    def _is_streamed(self, access: Access, layout: Layout) -> bool:
        """Whether its leaves may come in any order: it is a plain factor of a dense sum, and no merge reads them."""
        value, graph = self.contraction, self.problem.graph
        is_plain = access in value.factors and access.free == access.indices
        if layout != self.problem.profiles[access.tensor].native or layout.kind != "csr" or not is_plain:
            return False
        stored = [index for other in graph.sparse_accesses(*value.factors) for index in graph.stored_indices(other)]
        return stored.count(access.indices[layout.order[-1]]) == 1 and value.reduction == SUM and not value.type.sparse

    def _loop_order(self, loops: tuple[str, ...] | None) -> list[str]:
        stored = [loop for operand in self.sparse for loop in operand.loops]
        indices = distinct(index_of(loop) for loop in free_indices(self.factors))
        if loops is None:
            lane = [self.lane] if self.lane in indices else []
            first = lane if self.sparse and not self.contraction.type.sparse else []
            rest = [index for index in (*self.contraction.indices, *indices) if index not in lane]
            loops = distinct([*first, *(loop for loop in stored if loop in indices), *rest, *lane])
        self._require(sorted(loops) == sorted(indices), f"loops must hold each of {', '.join(indices)} once")
        # The loops over tile or block numbers go outside all other loops of their operand.
        digits = [loop for loop in stored if loop not in indices]
        at = int(loops[:1] == (self.lane,))
        return [*loops[:at], *digits, *loops[at:]]

    def _check_levels(self) -> None:
        leaders = [
            operand
            for (access, layout), operand in self._uses.items()
            if layout
            and not all(level.searchable for level in operand.levels)
            and not self._is_streamed(access, layout)
        ]
        for operand in leaders:
            alone = len(leaders) == 1 and operand.access in necessary(Product(tuple(self.factors)))
            self._require(
                alone and len(set(self.sources[operand.name].indices)) == len(self.sources[operand.name].indices),
                f"{operand.source} is merged or searched, so its layout must be plain csf",
            )
        for operand in self.sparse:
            places = [self.order.index(loop) for loop in distinct(operand.loops)]
            self._require(places == sorted(places), f"the loops do not follow the layout of {operand.source}")

    @cached_property
    def partitioned(self) -> Operand | None:
        """The operand whose nonzeros can be divided among tasks. It is the only sparse one, and every term needs it."""
        if len(self.sparse) != 1 or self.contraction.type.sparse:
            return None
        (operand,) = self.sparse
        is_needed = operand.access in necessary(Product(tuple(self.factors)))
        return operand if is_needed and len(set(operand.loops)) == len(operand.loops) else None

    @cached_property
    def partials(self) -> dict[int, Partial]:
        """The partial sums that can be memoized, by level of the partitioned operand."""
        if not (partitioned := self.partitioned) or not partitioned.format:
            return {}
        sums = {node.index: node for node in walk(self.expression) if isinstance(node, Sum)}
        partials = {}
        for run in partitioned.format.runs[1:]:
            if (node := sums.get(partitioned.loops[run.start])) is None:
                continue
            factors = [map_accesses(factor, self._as_written) for factor in self.factors if factor in walk(node)]
            form = canonical(factors, [loop for loop in node.free if loop == index_of(loop)])
            dense = [index for index in form.results if index not in partitioned.loops]
            lane = dense.index(self.lane) if self.lane in dense else None
            key = form.key, lane, self.layouts[0], run.start, self.contraction.type.dtype, self.contraction.reduction
            partials[run.start - 1] = Partial(key, node, tuple(sorted(dense, key=lambda index: index == self.lane)))
        return partials

    def _as_written(self, access: Access) -> Expression:
        return self.sources[access.tensor]

    @cached_property
    def owned_loop(self) -> str | None:
        """The outermost loop that can be divided among tasks so that no two of them write the same element."""
        results = self.contraction.indices if not self.contraction.type.sparse else None
        shareable = (
            loop for loop in self.spine if loop != self.lane and (results is None or index_of(loop) in results)
        )
        return next(shareable, None)

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        """The valid policies for write conflicts between tasks, with the default first. Atomics can only add."""
        return tuple(policy for policy in self._conflicts() if policy != "atomic" or self.contraction.reduction == SUM)

    def _conflicts(self) -> tuple[Conflict, ...]:
        if self.contraction.type.sparse or not set(self.order) - {self.lane}:
            return ("owned",)
        if self.partitioned and self.partitioned.loops[0] in self.contraction.indices:
            return "boundary", "owned", "private", "atomic"
        outermost = next(loop for loop in self.order if loop != self.lane)
        return ("owned", "private", "atomic") if self.owned_loop == outermost else ("private", "atomic", "owned")

    def tasks(self, step: Step) -> Tasks:
        conflict = step.conflict or self.conflicts[0]
        self._require(conflict in self.conflicts, f"its conflict policy must be one of {', '.join(self.conflicts)}")
        self._require(
            conflict != "atomic" or not self.problem.preferences.deterministic, "atomics need deterministic=False"
        )
        if conflict == "owned":
            return Tasks(conflict, loop=self.owned_loop)
        if self.partitioned:
            return Tasks(conflict, operand=self.partitioned.name, balance=step.balance)
        return Tasks(conflict, loop=next(loop for loop in self.order if loop != self.lane))

    @cached_property
    def scattered(self) -> tuple[str, ...]:
        """The result's sparse indices that the outermost loops do not visit in order, which a workspace would span."""
        sparse = self.contraction.sparse_indices
        in_order = set(takewhile(lambda loop: loop in sparse and loop not in self.repeating, self.spine))
        return tuple(index for index in sparse if index not in in_order)

    def _result(self, tasks: Tasks, workspace: bool) -> tuple[Result, frozenset[str] | None]:
        """Return the result's layout and, if it is sparse, the loops that enclose its assembly."""
        sparse = self.contraction.sparse_indices
        dense = [index for index in self.contraction.indices if index not in sparse]
        dtype = self.contraction.type.dtype
        if not sparse:
            by_rows = {"owned": tasks.loop, "boundary": self.partitioned and self.partitioned.loops[0]}.get(
                tasks.conflict
            )
            # If every element is stored once, no task has to zero its rows, and they need not be contiguous.
            is_guarded = any(counts_terms(operand.source) for operand in self.operands.values())
            covered = not self.sparse and not is_guarded and set(self.spine) <= set(dense)
            first = index_of(by_rows) if isinstance(by_rows, str) and not covered else None
            return Result(dtype, tuple(sorted(dense, key=lambda index: (index == self.lane, index != first)))), None
        in_order, scattered = len(sparse) - len(self.scattered), self.scattered if workspace else ()
        around = self.spine[: in_order if scattered else max(map(self.spine.index, sparse)) + 1]
        size = math.prod(self.lengths[index] for index in (*scattered, *dense))
        self._require(not scattered or size <= LARGEST_WORKSPACE, f"a workspace of {size} elements is too large")
        columns = (*(loop for loop in around if loop in sparse), *scattered)
        widths = tuple(coordinate_type(self.lengths[index]) for index in columns)
        block = tuple(sorted(dense, key=lambda index: index == self.lane))
        return Result(dtype, block, columns, widths, scattered, 0 < in_order == len(around)), frozenset(around)

    def looked_up(self, index: str) -> list[Operand]:
        """Return the operands that get a table if the loop over `index` intersects by lookup.

        One operand is stepped through instead: the one that cannot be searched, or else the one whose fibre changes
        most often, and whose table would therefore be used least. A root has no table, since it can be dense.
        """

        def lead(operand: Operand) -> tuple[bool, int]:
            depth = operand.loops.index(index)
            return not operand.levels[depth].searchable, self.order.index(operand.loops[depth - 1]) if depth else -1

        holders = [operand for operand in self.sparse if index in operand.loops]
        leader = max(holders, key=lead, default=None)
        return [operand for operand in holders if operand is not leader and operand.loops[0] != index]

    def _register_tile(self, jam: str | None, body: Nest) -> tuple[Lanes | None, tuple[str, int] | None]:
        if jam is None:
            return self.lanes, None
        rows = set(self.contraction.indices) - {self.lane}
        dense = self.problem.graph.is_dense_product(self.contraction)
        self._require(
            dense and jam in rows and bool(self.lane), "jam must name a row index of a dense product with lanes"
        )
        self._require(not has_scratch(body, jam), "every sum inside the jammed loop must fit in registers")
        assert self.lane
        dtype, target = self.contraction.type.dtype, self.problem.machine.target
        lanes, copies = register_tile(self.lane, self.lengths[self.lane], dtype, target, self.bounds)
        return lanes, (jam, copies)

    def kernel(self, step: Step, memos: Mapping[Hashable, str] | None = None) -> Kernel:
        """`memos` names the buffer of each partial that the step saves or reads."""
        tasks, expression, operands = self.tasks(step), self.expression, dict(self.operands)
        levels = [*step.saves, *([] if step.reads is None else [step.reads])]
        self._require(set(levels) <= set(self.partials), f"it has partial sums only at levels {list(self.partials)}")
        for field, named in {"prefetch": step.prefetch, "unroll": step.unroll, "lookup": step.lookup}.items():
            self._require(set(named) <= set(self.lengths), f"{field} may name only {', '.join(self.lengths)}")
        for index in step.lookup:
            self._require(self.lengths[index] <= LARGEST_WORKSPACE, f"{index} is too long for a table to look it up in")
            for operand in self.looked_up(index):
                tabled = (*operands[operand.name].tabled, operand.loops.index(index))
                operands[operand.name] = replace(operand, tabled=tabled)
        self._require(not levels or tasks.operand is not None, 'memoization does not go with conflict="owned"')
        self._require(step.reads is None or all(level < step.reads for level in step.saves), "it saves what it skips")

        def memo(level: int, name: str) -> Operand:
            assert self.partitioned and memos is not None
            key, _, block = self.partials[level]
            self._require(key in memos, f"no earlier step with the same layout and tasks saves level {level}")
            return replace(
                self.partitioned, name=name, loops=self.partitioned.loops[: level + 1], block=block, memo=memos[key]
            )

        if step.reads is not None and self.partitioned:
            operands[self.partitioned.name] = stand_in = memo(step.reads, self.partitioned.name)
            expression = replaced(expression, self.partials[step.reads].node, stand_in.access)
        saves = {self.partials[level].node.index: memo(level, f"memo#{level}") for level in step.saves}
        result, around = self._result(tasks, step.workspace)
        inner = [node.index for factor in self.factors for node in walk(factor) if isinstance(node, Sum)]
        nester = Nester([*self.order, *inner], self.lane, self.repeating, saves, around)
        body = nester.nest(Access(RESULT, result.sparse + result.block), expression)
        pinned = tuple(
            (index, n) for index, n in self.lengths.items() if index == self.lane and is_pinned(n, self.bounds)
        )
        keys = math.prod(self.lengths[index] for index in result.scattered)
        lanes, jam = self._register_tile(step.jam, body)
        kernel = Kernel(
            self.contraction.name,
            self.contraction.type.dtype,
            tuple(operands[name] for name in distinct(access.tensor for access in accesses(expression))),
            result,
            body,
            tasks,
            lanes,
            pinned,
            step.prefetch,
            max(1, -(-bits_for(keys) // WORD_BITS)) if result.scattered else 0,
            tuple(saves.values()),
            jam,
            reduction=self.contraction.reduction,
            unrolled=step.unroll,
        )
        return with_long_sums(kernel, self.lengths.__getitem__)
