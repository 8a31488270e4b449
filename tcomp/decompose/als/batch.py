"""The models that are running: one fused sweep advances them all (Algorithm 4 of the CALS paper)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np

from tcomp.decompose.als.effort import extrapolated_modes
from tcomp.decompose.als.footprint import panel_bytes
from tcomp.decompose.als.layout import PanelLayout
from tcomp.decompose.als.line_search import LineSearch
from tcomp.decompose.als.panels import Panels, panels_needed
from tcomp.decompose.als.state import AlsFactors, Columns, Move, reciprocal
from tcomp.decompose.als.updates.factor_update import FactorUpdate, InverseUpdate, RowUpdate
from tcomp.decompose.als.updates.gpu import GpuUpdate
from tcomp.decompose.factors import Place
from tcomp.decompose.job import Job
from tcomp.decompose.starts.revival import revived_columns
from tcomp.ir.plan import Plan
from tcomp.tensor.arrays import Array

_COMPACT_AT = 3 / 4  # A batch is compacted once its models fit in this share of its panels.


class Errors(NamedTuple):
    """The squared norms of a model's residual and of its weights."""

    residual: float
    weights: float


class Batch:
    """Models are identified by their numbers in the job. `memory` covers both the panels and the sweep's plan."""

    def __init__(self, job: Job, layout: PanelLayout, memory: int, plan: Plan | None = None) -> None:
        self._job, self.layout, self._memory = job, layout, memory
        self.panels = Panels(layout.panels, layout.width)
        self._state = state = AlsFactors(job.active, self.panels, job.machine, extrapolated_modes(job))
        updates = [_update_for(job, state, mode) for mode in range(len(job.order))]
        self._last, self._changed, self._has_swept = updates[job.order[-1]], False, False
        self.precision = float(np.finfo(job.data.dtype).eps)
        self._moves: list[Move] = []
        out = {
            f"{name}{mode}": layout.operand(array)
            for mode, update in enumerate(updates)
            for name, array in (("M", update.mttkrp), ("N", update.normals))
            if array is not None
        }
        calls = {mode: partial(_call, updates[mode], layout.operand(state.matrices[mode])) for mode in job.order}
        pairings = {mode: partial(_pair, state, layout, mode) for mode in range(len(state.pairs))}
        options = layout.plan_options(job, memory)
        self._sweep = layout.writer(job, state).sweep(calls, options | {"plan": plan} if plan else options, pairings)
        self._repeat = self._sweep._repeater(out)
        self._search = LineSearch(job, layout, state, options) if job.line_search else None

    @property
    def plan(self) -> Plan:
        return self._sweep.plan

    def add(self, number: int, place: Place, columns: Columns) -> None:
        self.panels.add(number, place)
        self._state.put_columns(place, columns)
        self._changed = True

    def remove(self, number: int) -> None:
        self.panels.remove(number)
        self._changed = True

    def columns(self, number: int) -> Columns:
        return self._state.columns(self.panels.places[number])

    def solved_weights(self, number: int) -> Array:
        return self._state.solved_weights[:, *self.panels.places[number]]

    def put(self, number: int, columns: Columns) -> None:
        self._state.put_columns(self.panels.places[number], columns)
        self._changed = True

    def compacted(self) -> Batch:
        """Return a batch of the same models in fewer panels if enough have finished. It reuses the same kernels."""
        if self.layout.panels == 1 or not self._changed:
            return self
        ranks = {number: len(place.columns) for number, place in self.panels.places.items()}
        count = panels_needed(ranks.values(), self.layout.width)
        both = (count + self.layout.panels) * panel_bytes(self._job, self.layout.width)
        if count > _COMPACT_AT * self.layout.panels or both > self._memory:
            return self
        smaller = Batch(self._job, self.layout._replace(panels=count), self._memory, self.plan)
        for number in sorted(ranks, key=lambda number: -ranks[number]):
            place = smaller.panels.find(ranks[number])
            assert place
            smaller.add(number, place, self.columns(number))
        return smaller

    def revive_at_a_cell(self, number: int) -> bool:
        """Restart one component of weight 0 in a non-negative model, if there is one."""
        state, place, data = self._state, self.panels.places[number], self._job.active
        if not data.group.any(not (weights := state.weights[place]).all()):
            return False
        factors = [matrix[place.panel][:, place.span] for matrix in state.matrices]
        if found := revived_columns(data, factors, weights * reciprocal(state.norms[:, *place].prod(axis=0))):
            owned = [column[:count] for column, count in zip(found[1], data.ownership.owned, strict=True)]
            self.replace_component(number, int(weights.argmin()), owned)
        return bool(found)

    def replace_component(self, number: int, component: int, columns: Sequence[Array]) -> None:
        """`columns` has the owned rows of a column for each mode. The next update gives the component its weight."""
        state, (panel, places) = self._state, self.panels.places[number]
        for mode, column in enumerate(columns):
            state.owned[mode][panel, :, places[component]] = column
            state.measure(mode)
        self._changed = True

    def _prepare(self, moves: list[Move]) -> None:
        state = self._state
        if self._changed:
            self.panels.index()
            state.refresh()
        if self._changed or moves != self._moves:
            reg, share = self._job.reg, self._job.data.observed_share
            table = [(step, reg + ridge * share, separates) for step, ridge, separates in (*moves, Move())]
            np.array(table).T.take(self.panels.owners, 1, state.moves)
            # Orthogonal columns would break a constraint on signs, and mean nothing over scattered observed cells.
            can_separate = not self._job.nonneg and self._job.data.mask is None
            state.is_separating = can_separate and any(move.separates for move in moves)
        self._changed, self._moves = False, moves
        if self._job.order[-1] in state.solved:
            self._last.extrapolate()

    def iterate(self, moves: Mapping[int, Move], iterations: Mapping[int, int]) -> dict[int, Errors]:
        """Advance each model by one iteration, which is numbered as in `iterations`."""
        # The first sweep allocates what all will need. If it runs out of memory, that is raised on every process.
        with self._state.group.in_lockstep() if self._has_swept else nullcontext():
            self._prepare([moves[number] for number in self.panels.places])
            if self._search:
                self._search.begin(np.array([iterations[number] for number in self.panels.places]))
            self._repeat()
            errors = self._state.squared_errors(self._job.order[-1], self._last.inner, self._last.normals)
            errors = self._search.finish(errors) if self._search else errors
        self._has_swept = True
        weights = self.panels.totals(self._state.weights**2)
        return dict(zip(self.panels.places, map(Errors, errors.tolist(), weights.tolist()), strict=True))


def _update_for(job: Job, state: AlsFactors, mode: int) -> FactorUpdate:
    if not job.backend.is_host:
        return GpuUpdate(job, state, mode)
    return (RowUpdate if mode in job.nonneg or job.data.mask is not None else InverseUpdate)(job, state, mode)


def _call(update: FactorUpdate, factor: Array, *products: Array) -> Array:
    """Run an update for the sweep's `call` statement, and return the new factor."""
    for product, buffer in zip(products, (update.mttkrp, update.normals), strict=False):
        if buffer is not None and not np.may_share_memory(product, buffer):  # Generated kernels write it in place.
            buffer[...] = product
    update()
    return factor


def _pair(state: AlsFactors, layout: PanelLayout, mode: int, _: Array) -> Array:
    state.pair(mode)
    return layout.operand(state.pairs[mode])
