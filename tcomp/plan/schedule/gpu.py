"""Schedules a step for a GPU. The loop nest is as on a CPU, but a team of threads within one warp runs each task."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import replace

from tcomp.ir.caching import cached_property
from tcomp.ir.levels import Slices
from tcomp.ir.machine import WARP
from tcomp.ir.nest import Kernel, Lanes, Team
from tcomp.ir.plan import GPU_LAYOUTS, Conflict, Step
from tcomp.ir.precision import with_long_sums
from tcomp.plan.schedule.lanes import lane_widths
from tcomp.plan.schedule.step import Partial, Schedule
from tcomp.tensor.layouts import hybrid_parts

GRAIN = 32  # The fewest nonzeros for a task. A shorter range would cost more to find and to merge than to walk.
FAN_IN = 32  # of the tree that merges the tasks' partial results
_LANES_A_THREAD = 4  # With more, the running sums of all the levels would need too many registers.
_LARGEST_BATCH, _LOADS_IN_FLIGHT = 4, 16  # Loop iterations in a batch, and outstanding loads for one thread.


class TeamSchedule(Schedule):
    refused_layouts = ()

    def choose_lanes(self, wanted: str | None) -> Lanes | None:
        lanes = super().choose_lanes(wanted)
        if lanes is None or (len(self.lengths) == 1 and wanted is None):  # A sole index is divided among tasks.
            return None
        return Lanes(lanes.index, lane_widths(self.lengths[lanes.index], WARP, WARP * _LANES_A_THREAD))

    @cached_property
    def team(self) -> Team:
        """A team has a thread for each lane, up to a warp, so at a small rank one warp runs several tasks."""
        widest = self.lanes.widths[0] if self.lanes else 1
        threads = min(WARP, 1 << (widest - 1).bit_length())
        loads = math.ceil(widest / threads) * max(len(self.operands), 1)
        return Team(threads, max(1, min(_LARGEST_BATCH, _LOADS_IN_FLIGHT // loads)))

    @cached_property
    def parts(self) -> dict[Slices, TeamSchedule]:
        """For HB-CSF, a schedule for each class of slices. Their results add up to the step's."""
        if not self.partitioned or self.layouts[0].kind != "hbcsf":
            return {}
        source, profiles = self.partitioned.source, self.problem.profiles
        loops, parts = tuple(loop for loop in self.order if loop in self.lengths), {}
        for slices, layout in hybrid_parts(self.layouts[0], profiles[source].type).items():
            problem = replace(self.problem, profiles={**profiles, source: profiles[source].part(layout.order, slices)})
            parts[slices] = TeamSchedule(problem, self.contraction, (layout,), loops, self.lane)
        return parts

    @cached_property
    def partials(self) -> dict[int, Partial]:
        return {} if self.parts else super().partials

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        """Excludes "owned" for F-COO, whose flags cannot be searched, and HB-CSF, whose parts add to one result."""
        by_nonzeros = self.partitioned and self.layouts[0].kind in GPU_LAYOUTS
        return tuple(policy for policy in super().conflicts if policy != "owned" or not by_nonzeros)

    def kernel(self, step: Step, memos: Mapping[Hashable, str] | None = None) -> Kernel:
        for field, given in {"jam": step.jam, "unroll": step.unroll, "lookup": step.lookup}.items():
            self._require(not given, f"{field} is for a CPU")
        if any(layout.kind in GPU_LAYOUTS for layout in self.layouts):
            self._require(self.partitioned is not None, "fcoo and hbcsf are for the only sparse factor of a product")
            assert self.partitioned
            root, below = map(self.order.index, self.partitioned.loops[:2])
            self._require(below == root + 1, "no loop may come between the top two levels of fcoo or hbcsf")
        kernel = super().kernel(step, memos)
        tasks = replace(kernel.tasks, padding=1, grain=GRAIN, fan_in=FAN_IN)
        return with_long_sums(replace(kernel, tasks=tasks, prefetch=(), team=self.team), self.lengths.__getitem__)
