"""ALS as a `Method`. A queue feeds one batch, which models leave as they converge (Algorithm 5 of the CALS paper)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tcomp.api.options import Options
from tcomp.decompose.als.batch import Batch
from tcomp.decompose.als.defaults import starts_in_float32, with_acceleration
from tcomp.decompose.als.footprint import factor_bytes, panel_bytes, spare_memory
from tcomp.decompose.als.layout import PanelLayout, choose_layout
from tcomp.decompose.als.panels import panels_needed
from tcomp.decompose.als.state import Columns
from tcomp.decompose.als.steering.model import Steering
from tcomp.decompose.als.sweep import EXPECTED_SWEEPS, outline
from tcomp.decompose.checkpoint import ByRow, SavedState, State
from tcomp.decompose.factors import Place
from tcomp.decompose.job import Job
from tcomp.decompose.method import Outcome, Queue, Run
from tcomp.decompose.result import cp_model
from tcomp.decompose.starts.initial import initial_factors, scaled_to_unit_peaks
from tcomp.ir.caching import cached_property
from tcomp.models.cp import CPModel, Iteration
from tcomp.runtime.cuda.arrays import to_host
from tcomp.tensor.arrays import Array

_USUAL_WIDTH = 32  # A typical panel width, for estimating how many sweeps will share the cost of packing.
_SPARE_COLUMNS = 64  # A panel is never padded by more than this.
_TOO_NOISY = 1e-5  # float32 is given up when rounding could move the fit by this much.


class ALS:
    name: str = "ALS"

    def __init__(self, job: Job) -> None:
        sweeps = job.max_iters if job.tol == 0 else min(job.max_iters, EXPECTED_SWEEPS)
        defaults: Options = {"runs": sweeps * panels_needed(job.ranks, max(*job.ranks, _USUAL_WIDTH))}
        data = job.data.in_range(job.budget.on_host(job.backend))
        self.job = job = with_acceleration(replace(job, data=data, options=defaults | job.options))
        self.settings: dict[str, object] = {"method": "als", "line_search": job.line_search, "update_order": job.order}
        self.settings |= job.automatic_settings
        self.running: dict[int, Run] = {}
        self._steering: dict[int, Steering] = {}
        self._memory = spare_memory(job)
        self._in_float32 = starts_in_float32(job)

    @cached_property
    def _batch(self) -> Batch:
        """Built on first use, since `restore` sets its own and a checkpoint of finished models needs none."""
        return self._new_batch(choose_layout(self.job, self._memory))

    def _new_batch(self, layout: PanelLayout) -> Batch:
        """Both precisions run the plan for float64, so that they share their packed copies of the tensor."""
        job, data = self.job, self.job.data
        if not self._in_float32:
            return Batch(job, layout, self._memory)
        options = layout.plan_options(job, self._memory)
        plan = outline(data.values, data.shape, data.dtype, layout.width, job.order, options, counts_packing=True).plan
        return Batch(replace(job, data=replace(data, dtype="float32")), layout, self._memory, plan)

    def _change_to_float64(self) -> None:
        early, self._in_float32 = self._batch, False
        self._batch = Batch(self.job, early.layout, self._memory, early.plan)
        for number, place in early.panels.places.items():
            self._batch.add(number, place, early.columns(number))

    def start(self, queue: Queue) -> None:
        """The largest models go first, and smaller ones fill the gaps."""
        job = self.job
        for rank in sorted(queue.by_rank, reverse=True):
            while rank in queue.by_rank and (place := self._batch.panels.find(rank)):
                run = queue.pop(rank)
                budget = job.budget.only(self._memory - panel_bytes(job, max(job.ranks)) + factor_bytes(job, rank))
                factors = initial_factors(job, run, job.data.dtype, budget)
                if not isinstance(job.init, str):  # The first update undoes any scaling, so the weights do not matter.
                    factors = [scaled_to_unit_peaks(factor, job.data.dtype, job.data.group) for factor in factors]
                self._add(run, place, Columns.starting(factors, job.data))
        if not queue.by_rank:
            self._batch = self._batch.compacted()

    def _add(self, run: Run, place: Place, columns: Columns) -> None:
        self.running[run.number], self._steering[run.number] = run, Steering(self.job, run)
        self._batch.add(run.number, place, columns.with_rows(self.job.occupied.restricted))

    def step(self) -> list[Outcome]:
        if self._in_float32 and any(steering.is_last_sweep for steering in self._steering.values()):
            self._change_to_float64()
        batch, counts = self._batch, {number: len(run.history) + 1 for number, run in self.running.items()}
        errors = batch.iterate({number: steering.move(batch) for number, steering in self._steering.items()}, counts)
        outcomes = [steering.outcome(batch, errors[number]) for number, steering in self._steering.items()]
        return [self._unfinished(*outcomes)] if self._in_float32 else outcomes

    def _unfinished(self, outcome: Outcome) -> Outcome:
        """Hold back the end of a run in float32, so that its last sweep is in float64."""
        (run,), (steering,) = self.running.values(), self._steering.values()
        if outcome.is_last or outcome.gain < max(run.tol, steering.noise) or steering.noise > _TOO_NOISY:
            self._change_to_float64()
        return Outcome(outcome.loss, outcome.fit, math.inf)

    def revive(self, run: Run) -> bool:
        return self._steering[run.number].revive(self._batch)

    def model(self, run: Run) -> CPModel:
        factors, grams, weights, _ = self._batch.columns(run.number)._replace(solved=()).with_rows(self._whole_rows)
        norms = np.sqrt(grams.diagonal(0, 1, 2))
        return cp_model(self.job, run, weights * self.job.data.scale, factors, norms, update_order=self.job.order)

    def finish(self, run: Run) -> CPModel:
        model, run.fault = self.model(self.running.pop(run.number)), self._steering.pop(run.number).fault(self._batch)
        self._batch.remove(run.number)
        return model

    def _whole_rows(self, factors: Sequence[Array]) -> Sequence[Array]:
        """Return factors on the host, with the rows of empty slices put back."""
        return self.job.occupied.expanded(list(map(to_host, factors)))

    def state(self) -> State:
        places = self._batch.panels.places
        state: dict[str, Array | ByRow] = {"layout": np.array(self._batch.layout), "numbers": np.array(list(places))}
        if self.job.accelerate:
            state["in_float32"] = np.array(self._in_float32)
        for number, (panel, columns) in places.items():
            saved = self._batch.columns(number).with_rows(self._whole_rows)
            factors, state[f"grams{number}"], state[f"weights{number}"], solved = saved
            state[f"factors{number}"], state[f"place{number}"] = ByRow(np.vstack(factors)), np.append(panel, columns)
            state[f"history{number}"] = np.array(self.running[number].history)
            state |= self._steering[number].state()
            if solved:
                state[f"solved{number}"] = ByRow(np.vstack(solved))
        return state

    def restore(self, state: SavedState, runs: Sequence[Run]) -> None:
        """Generated code will trust the layout and the places, so they are checked."""
        job, (count, width, stacked) = self.job, state.array("layout").tolist()
        if not (1 <= count <= len(runs) and max(job.ranks) <= width <= sum(job.ranks) + _SPARE_COLUMNS):
            raise ValueError("its panels do not suit the models")
        self._in_float32 = self._in_float32 and bool(state.array("in_float32"))
        self._batch = self._new_batch(PanelLayout(count, width, bool(stacked)))
        for number in state.array("numbers").tolist():
            run, (panel, *columns) = runs[number], state.array(f"place{number}").tolist()
            free = np.flatnonzero(~self._batch.panels.used[panel])
            if panel < 0 or len(columns) != run.rank or not np.array_equal(np.intersect1d(free, columns), columns):
                raise ValueError(f"model {number} has no place")
            run.history = [Iteration(*row) for row in state.array(f"history{number}").tolist()]
            factors = job.data.ownership.by_mode(state.rows(f"factors{number}"))
            solved = job.data.ownership.by_mode(state.rows(f"solved{number}")) if job.accelerate else []
            saved = Columns(factors, state.array(f"grams{number}"), state.array(f"weights{number}"), solved)
            self._add(run, Place(panel, np.array(columns)), saved)
            self._steering[number].restore(state)
