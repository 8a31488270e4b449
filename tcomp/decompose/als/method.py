"""ALS as a `Method`. A queue feeds one batch, which models leave as they converge (Algorithm 5 of the CALS paper)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tcomp.api.options import Options
from tcomp.decompose.als.batch import Batch, Errors
from tcomp.decompose.als.defaults import limits_for, starts_in_float32, with_acceleration
from tcomp.decompose.als.footprint import factor_bytes, panel_bytes, spare_memory
from tcomp.decompose.als.layout import PanelLayout, choose_layout
from tcomp.decompose.als.panels import panels_needed
from tcomp.decompose.als.state import Columns
from tcomp.decompose.als.sweep import EXPECTED_SWEEPS, outline
from tcomp.decompose.als.trajectory import Move, Trajectory
from tcomp.decompose.checkpoint import ByRow, SavedState, State
from tcomp.decompose.factors import Place
from tcomp.decompose.initial import initial_factors, model_seed, scaled_to_unit_peaks
from tcomp.decompose.job import Job
from tcomp.decompose.method import Outcome, Queue, Run
from tcomp.decompose.random_start import random_factors
from tcomp.decompose.result import cp_model
from tcomp.decompose.revival import wasted_component
from tcomp.ir.caching import cached_property
from tcomp.models.cp import CPModel, Iteration
from tcomp.models.degeneracy import cancellation, congruences
from tcomp.runtime.cuda.arrays import to_host
from tcomp.tensor.arrays import Array

_USUAL_WIDTH = 32  # A typical panel width, for estimating how many sweeps will share the cost of packing.
_SPARE_COLUMNS = 64  # A panel is never padded by more than this.
_ROUNDINGS = 4
_EXACT = 1e-7  # A fit this near to 1 cannot be told from it.
_TOO_NOISY = 1e-5  # float32 is given up when rounding could move the fit by this much.
_SWEEPS_TO_RECOVER = 20


class ALS:
    name: str = "ALS"

    def __init__(self, job: Job) -> None:
        sweeps = job.max_iters if job.tol == 0 else min(job.max_iters, EXPECTED_SWEEPS)
        defaults: Options = {"runs": sweeps * panels_needed(job.ranks, max(*job.ranks, _USUAL_WIDTH))}
        data = job.data.in_range(job.budget.on_host(job.backend))
        self.job = job = with_acceleration(replace(job, data=data, options=defaults | job.options))
        self.settings: dict[str, object] = {"method": "als", "line_search": job.line_search, "update_order": job.order}
        automatic = sorted(job.automatic - {"accelerate"} - ({"init"} if not job.accelerate else set()))
        self.settings |= {"accelerate": job.accelerate or None, "set of automatic settings": automatic or None}
        self.running: dict[int, Run] = {}
        self._trajectories: dict[int, Trajectory] = {}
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
        warm_up, run.max_iters, run.tol = limits_for(self.job, run.rank)
        self.running[run.number], self._trajectories[run.number] = run, Trajectory(warm_up)
        self._batch.add(run.number, place, columns.with_rows(self.job.occupied.restricted))

    def step(self) -> list[Outcome]:
        counts = {number: len(run.history) + 1 for number, run in self.running.items()}
        # A run's last sweeps are plain, so that it does not end on a step too far, and they are in float64.
        left = {number: run.max_iters - counts[number] for number, run in self.running.items()}
        if self._in_float32 and min(left.values()) < 1:
            self._change_to_float64()
        moves = {number: self._trajectories[number].move(self.job.accelerate and left[number] > 0) for number in left}
        errors = self._batch.iterate(moves, counts)
        return [self._outcome(run, moves[number], errors[number]) for number, run in self.running.items()]

    def _outcome(self, run: Run, move: Move, errors: Errors) -> Outcome:
        job, trajectory, norm = self.job, self._trajectories[run.number], self.job.data.norm
        fit = 1 - math.sqrt(errors.residual) / norm if norm else 1.0
        shortfall = math.sqrt(errors.residual + job.reg * errors.weights) / norm if norm else 0.0
        trajectory.record(move, 1 - shortfall)
        # The squared error is a difference of terms as large as the data, or as the weights if components cancel.
        rounding = _ROUNDINGS * self._batch.precision * max(1.0, errors.weights / (norm * norm or 1))
        noise = math.sqrt(shortfall * shortfall + rounding) - shortfall
        if "tol" in job.automatic:
            gain = 0.0 if shortfall + noise < _EXACT else trajectory.gain_left(run.tol, noise)
        else:
            gain = abs(fit - (run.history[-1].fit or 0.0)) if run.history and trajectory.is_warm else math.inf
        if self._in_float32:  # No run stops before it has had a sweep in float64.
            if gain < max(run.tol, noise) or noise > _TOO_NOISY:
                self._change_to_float64()
            gain = math.inf
        outcome = Outcome(errors.residual * job.data.scale * job.data.scale, fit, gain)
        if (
            job.automatic >= {"tol", "max_iters"}
            and not self._in_float32
            and gain >= run.tol
            and trajectory.creeps
            and self._fault(run)
        ):
            return outcome._replace(is_last=True, may_be_minimum=False)  # It would only diverge further.
        return outcome

    def _fault(self, run: Run) -> str | None:
        _, grams, weights, _ = self._batch.columns(run.number)
        order = np.argsort(-weights, kind="stable")  # This is how the model numbers its components.
        return self.job.data.group.broadcast(cancellation(weights[order], congruences(grams)[np.ix_(order, order)]))

    def revive(self, run: Run) -> bool:
        job, trajectory = self.job, self._trajectories[run.number]
        is_revived = len(job.nonneg) == len(job.order) and self._batch.revive_at_a_cell(run.number)
        if not is_revived and job.accelerate and trajectory.revivals < run.rank:
            is_revived = self._revive_at_random(run, trajectory.revivals)
        if is_revived:
            self._trajectories[run.number] = trajectory.revived()
        return is_revived

    def _revive_at_random(self, run: Run, attempt: int) -> bool:
        """The next sweeps turn random columns toward what the other components leave, as the power method would."""
        job, (_, grams, weights, _) = self.job, self._batch.columns(run.number)
        has_room = 1 - (run.history[-1].fit or 0.0) > 100 * math.sqrt(self._batch.precision)
        wasted = job.data.group.broadcast(wasted_component(grams, weights) if has_room else None)
        if wasted is None or run.max_iters - len(run.history) < _SWEEPS_TO_RECOVER:
            return False
        seed = model_seed(run.seed or 0, run.rank, attempt)
        drawn = job.occupied.restricted(random_factors(job.data.ownership.distribution, 1, seed, "float64"))
        columns = [column[:, 0] - 0.5 * (mode not in job.nonneg) for mode, column in enumerate(drawn)]
        self._batch.replace_component(run.number, wasted, columns)
        return True

    def model(self, run: Run) -> CPModel:
        factors, grams, weights, _ = self._batch.columns(run.number)._replace(solved=()).with_rows(self._whole_rows)
        norms = np.sqrt(grams.diagonal(0, 1, 2))
        return cp_model(self.job, run, weights * self.job.data.scale, factors, norms, update_order=self.job.order)

    def finish(self, run: Run) -> CPModel:
        model, run.fault = self.model(self.running.pop(run.number)), self._fault(run)
        self._batch.remove(run.number)
        del self._trajectories[run.number]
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
            if self.job.is_automatic:
                state[f"trajectory{number}"] = self._trajectories[number].as_array()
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
            if job.is_automatic:
                self._trajectories[number] = Trajectory.from_array(state.array(f"trajectory{number}"))
