"""The joint search for a sparse tensor's copies, layouts and memos, over the statements with no other sparse operand.

A stretch is a run of consecutive statements that traverse one copy. STeF has one stretch, STeF2 a second for the last
mode, and one copy per mode has a stretch per statement. Choosing each statement's layout alone would share nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tcomp.ir.plan import Layout, Step
from tcomp.ir.values import Contraction
from tcomp.plan.cost.pricing import Cost, StepPricing, copy_cost, rent
from tcomp.plan.cost.stef import StefPricing, stef_orders
from tcomp.plan.problem import Problem
from tcomp.plan.schedule.step import Schedule
from tcomp.plan.search.candidates import Order, flattenings, format_name, plain_layout, sortings, storage_orders, tiles
from tcomp.plan.search.memoization import CopyUse, copy_uses

_REFINED_ORDERS = 3  # For each stretch, this many of the best level orders are also tried tiled, flattened and sorted.
_WORTH_REFINING = 200_000  # cycles; below it, no layout can save as much as pricing it costs
_BEAM = 8
# Above this tensor order the full search takes seconds, so it is abridged unless all runs visit this many nodes.
_ALWAYS_SEARCHED_ORDER, _WORTH_SEARCHING = 4, 1_000_000_000
_ABRIDGED_ORDERS = 4
# Nodes with wide blocks cost more, so the search is also made if its abridged plan takes this long.
_SEARCH_CYCLES = 1e9


@dataclass(frozen=True)
class Arrangement:
    copy_uses: tuple[CopyUse, ...]
    cost: Cost

    def steps(self) -> dict[str, Step]:
        return {name: step for use in self.copy_uses for name, step in use.steps().items()}


class CopySearch:
    def __init__(
        self, problem: Problem, source: str, statements: Sequence[Contraction], offered: Sequence[Layout] = ()
    ) -> None:
        """The `offered` copies are made for other statements anyway, and so cost nothing."""
        self.problem, self.source, self.statements, self.offered = problem, source, statements, offered
        self.profile, self.forced = problem.profiles[source], problem.forced_format(source)
        self.stef = problem.preferences.select == "stef"
        order = len(self.profile.type.sparse)
        visits = self.profile.statistics.count * order * len(statements) * problem.preferences.runs
        self.is_abridged = order > _ALWAYS_SEARCHED_ORDER and visits < _WORTH_SEARCHING
        self._pricings: dict[tuple[int, Layout], StepPricing] = {}
        self._copies: dict[Layout, Cost] = {}
        self.result_axes: list[list[int]] = []
        self.row_bytes = 1
        for statement in statements:
            (access,) = problem.graph.sparse_accesses(*statement.factors)
            self.result_axes.append(
                [axis for axis in self.profile.type.sparse if access.indices[axis] in statement.indices]
            )
            lengths = problem.graph.lengths(statement.factors)
            row = max((length for index, length in lengths.items() if index not in access.indices), default=1)
            self.row_bytes = max(self.row_bytes, min(row, 128) * np.dtype(statement.type.dtype).itemsize)
        advice = problem.preferences.advice
        self.losses = advice.losses(source, self.row_bytes) if advice and not self.forced else None

    def pricings(self, stretch: range, layout: Layout) -> list[StepPricing]:
        for number in stretch:
            if (number, layout) not in self._pricings:
                self._pricings[number, layout] = self._pricing(self.statements[number], layout)
        return [self._pricings[number, layout] for number in stretch]

    def _pricing(self, statement: Contraction, layout: Layout) -> StepPricing:
        return (StefPricing if self.stef else StepPricing)(Schedule(self.problem, statement, (layout,), None))

    def copy(self, layout: Layout) -> Cost:
        if layout not in self._copies:
            self._copies[layout] = Cost() if layout in self.offered else self._copy_cost(layout)
        return self._copies[layout]

    def _copy_cost(self, layout: Layout) -> Cost:
        cost = copy_cost(self.problem, self.source, layout)
        return Cost(0.0, cost.memory) if self.stef else cost

    def arrangements(self, memory: float) -> list[Arrangement]:
        """Return the best few arrangements within `memory`, the best first, or the smallest one if none fits."""
        count = len(self.statements)
        best: dict[int, list[Arrangement]] = {0: [Arrangement((), Cost())]}
        for stretch in self._stretches():
            grown = [
                self._extended(before, use)
                for use in self.copy_uses(stretch, self.forced or self._learned(stretch))
                for before in best.get(stretch.start, ())
            ]
            best[stretch.stop] = _pruned([*best.get(stretch.stop, ()), *grown], memory)
        runs = self.problem.preferences.runs
        if self.is_abridged and any(found.cost.time * runs > _SEARCH_CYCLES for found in best[count][:1]):
            self.is_abridged = False
            return self.arrangements(memory)
        if not best[count] or best[count][0].cost.memory > memory:
            if self.losses:  # The advised formats do not fit, so search again without the advice.
                self.losses = None
                return self.arrangements(memory)
            best[count] = _pruned([*best[count], *self._compact()], memory)
        if self.losses and (advice := self.problem.preferences.advice):
            advice.followed.add(self.source)
        return self._earning([found for found in best[count] if found.cost.memory <= memory] or best[count][-1:])

    def _earning(self, found: list[Arrangement]) -> list[Arrangement]:
        """Put first an arrangement with fewer copies, if the fastest's further ones do not earn their memory."""
        if self.stef or self.problem.machine.gpu or self.problem.preferences.copies:
            return found

        def made(arrangement: Arrangement) -> list[float]:
            layouts = dict.fromkeys(use.layout for use in arrangement.copy_uses if use.layout not in self.offered)
            return [self.copy(layout).memory for layout in layouts]

        def time(other: Arrangement) -> float:
            saved = min(sum(made(found[0])) - sum(made(other)), found[0].cost.memory - other.cost.memory)
            return other.cost.time - rent(self.problem, saved).time

        best = min([found[0], *(other for other in found if len(made(other)) < len(made(found[0])))], key=time)
        return [best, *(other for other in found if other is not best)]

    def _stretches(self) -> Iterator[range]:
        count, copies = len(self.statements), self.problem.preferences.copies or ("one" if self.stef else None)
        longest = len(self.profile.type.sparse)
        for stop in range(1, count + 1):
            for start in range(stop):
                whole = stop - start == count
                allowed = {
                    "one": whole,
                    "two": count == 1 or (not whole and (start == 0 or stop == count)),
                    "all": stop - start == 1,
                    None: whole or (stop - start <= longest and not self.is_abridged),
                }
                if allowed[copies]:
                    yield range(start, stop)

    def _learned(self, stretch: range) -> str | None:
        """Return the format with the least predicted loss, summed over the modes that the stretch computes."""
        if not (by_axis := self.losses):
            return None
        served = [axis for number in stretch for axis in self.result_axes[number] or self.profile.type.sparse]
        return min(by_axis[0], key=lambda format: sum(by_axis[axis][format] for axis in served))

    def _orders(self, stretch: range) -> list[Order]:
        kept = self.result_axes[stretch.start]
        if self.stef:
            orders = stef_orders(self.profile.type.shape, self.profile.type.sparse)
            if stretch.start:  # a further copy has the mode that it serves as its root
                orders = [tuple(dict.fromkeys([*kept, *order])) for order in orders]
        else:
            orders = storage_orders(self.profile, self.result_axes)
            served = {axis for number in stretch for axis in self.result_axes[number]}
            if self.problem.preferences.copies == "all" or (
                len(self.profile.type.sparse) > 3 and len(stretch) < len(self.statements)
            ):
                orders = [order for order in orders if order[0] in served] or orders
            orders = orders[:_ABRIDGED_ORDERS] if self.is_abridged else orders
        return orders

    def copy_uses(self, stretch: range, format: str | None) -> list[CopyUse]:
        """The best ways to serve a stretch from one copy, in the given format or in any."""
        found: dict[Layout, list[CopyUse]] = {}

        def time(layout: Layout) -> float:
            if layout not in found:
                found[layout] = copy_uses(self.pricings(stretch, layout))
            return found[layout][0].cost.time + self.copy(layout).time

        ranked = sorted((plain_layout(self.profile, order, format) for order in self._orders(stretch)), key=time)
        is_open = format in (None, "csf") and not self.forced and not self.stef
        if format == "tiled":
            found.clear()
        if format == "tiled" or (is_open and time(ranked[0]) > _WORTH_REFINING):
            for plain in ranked[:_REFINED_ORDERS]:
                self._refine(plain, format, time)
            if format is None and len(stretch) == 1:
                # A level order whose short fibres make it slow as CSF may be the fastest as COO.
                for order in {plain.order[0]: plain.order for plain in reversed(ranked)}.values():
                    time(Layout(order, "coo"))
        if is_open and self.problem.preferences.copies is None:
            for layout in self.offered:
                time(layout)
        return [use for layout in self._shortlist(found, time) for use in found[layout]]

    def _shortlist(self, layouts: Collection[Layout], time: Callable[[Layout], float]) -> list[Layout]:
        """Return the fastest few layouts, the smallest in case memory is tight, and those that cost nothing."""
        smallest = min(layouts, key=lambda layout: self.copy(layout).memory)
        offered = (layout for layout in layouts if layout in self.offered)
        return list(dict.fromkeys([*sorted(layouts, key=time)[:_BEAM], smallest, *offered]))

    def _refine(self, plain: Layout, format: str | None, time: Callable[[Layout], float]) -> None:
        """Choose the tiling first, then price its flattened and sorted variants. All combinations take too long."""
        profile, forced = self.profile, format == "tiled"
        tilings = [] if format == "csf" else tiles(profile, plain.order, self.row_bytes, self.problem.machine, forced)
        best = min([*([] if forced else [plain]), *(Layout(plain.order, tile=tile) for tile in tilings)], key=time)
        for flattened in (best, *flattenings(profile, best)):
            if format in (None, format_name(flattened)):
                for layout in (flattened, *sortings(profile, flattened, self.row_bytes, self.problem.machine)):
                    time(layout)

    def _compact(self) -> list[Arrangement]:
        """Return arrangements with one COO or HiCOO copy, which is slow but small, for when memory is tight."""
        order, everything = self.profile.native.order, range(len(self.statements))
        layouts = [] if self.forced else [Layout(order, "coo"), Layout(order, "hicoo")]
        start = Arrangement((), Cost())
        return [
            self._extended(start, use) for layout in layouts for use in copy_uses(self.pricings(everything, layout))
        ]

    def _extended(self, before: Arrangement, use: CopyUse) -> Arrangement:
        is_new = all(use.layout != other.layout for other in before.copy_uses)
        return Arrangement(
            (*before.copy_uses, use), before.cost.plus(use.cost, self.copy(use.layout) if is_new else Cost())
        )


def _pruned(arrangements: list[Arrangement], memory: float) -> list[Arrangement]:
    """Keep the fastest few arrangements that fit, then those that are smaller than every faster one."""
    kept: list[Arrangement] = []
    seen, least, fitting = set(), math.inf, 0
    for arrangement in sorted(arrangements, key=lambda found: (found.cost.memory > memory, found.cost)):
        cost = (round(arrangement.cost.time), arrangement.cost.memory)  # Equal costs mean the same steps.
        if cost not in seen and (
            arrangement.cost.memory < least or (fitting < _BEAM and arrangement.cost.memory <= memory)
        ):
            kept.append(arrangement)
            seen.add(cost)
            least, fitting = min(least, arrangement.cost.memory), fitting + 1
    return kept
