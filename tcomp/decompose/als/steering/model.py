"""All that is decided for one model between two sweeps: its next move, whether it is done, and its revival."""

import math

import numpy as np

from tcomp.decompose.als.batch import Batch, Errors
from tcomp.decompose.als.defaults import limits_for
from tcomp.decompose.als.effort import makes_jumps
from tcomp.decompose.als.state import Move
from tcomp.decompose.als.steering.newton import Newton
from tcomp.decompose.als.steering.trajectory import PLAIN_SWEEPS, Trajectory
from tcomp.decompose.checkpoint import SavedState, State
from tcomp.decompose.job import Job
from tcomp.decompose.method import Outcome, Run
from tcomp.decompose.starts.initial import model_seed
from tcomp.decompose.starts.revival import wasted_component
from tcomp.decompose.starts.uniform import random_factors
from tcomp.models.degeneracy import cancellation, congruences

_ROUNDINGS = 4
_EXACT = 1e-7  # A fit this near to 1 cannot be told from it.
_SWEEPS_TO_RECOVER = 20
_OPPOSED, _VAST = -0.99, 10  # The cosine of two components that diverge, or their weights over the data's norm.


class Steering:
    def __init__(self, job: Job, run: Run) -> None:
        self._job, self._run, self._move = job, run, Move()
        warm_up, run.max_iters, run.tol = limits_for(job, run.rank)
        self._begin(Trajectory(warm_up))
        self.noise = 0.0  # How far rounding may have moved the latest fit.

    def _begin(self, trajectory: Trajectory) -> None:
        self._trajectory = trajectory
        self._newton = Newton(max(trajectory.warm_up, PLAIN_SWEEPS)) if makes_jumps(self._job, self._run.rank) else None

    @property
    def is_last_sweep(self) -> bool:
        return len(self._run.history) + 1 >= self._run.max_iters

    def move(self, batch: Batch) -> Move:
        """Prepare the next sweep. A run's last one is plain, so that it does not end on a step too far."""
        self._move = self._trajectory.move(self._job.accelerate and not self.is_last_sweep)
        if self._newton and self._newton.is_due():
            number, error = self._run.number, ((1 - self._trajectory.scores[-1]) * self._job.data.norm) ** 2
            if start := self._newton.start(batch.columns(number), error, may_jump=not self.is_last_sweep):
                batch.put(number, start)
                self._move = Move()
        return self._move

    def outcome(self, batch: Batch, errors: Errors) -> Outcome:
        job, run, trajectory, norm = self._job, self._run, self._trajectory, self._job.data.norm
        fit = 1 - math.sqrt(errors.residual) / norm if norm else 1.0
        shortfall = math.sqrt(errors.residual + job.reg * errors.weights) / norm if norm else 0.0
        trajectory.record(self._move, 1 - shortfall)
        # The squared error is a difference of terms as large as the data, or as the weights if components cancel.
        rounding = _ROUNDINGS * batch.precision * max(1.0, self._relative_size(errors) ** 2)
        self.noise = math.sqrt(shortfall * shortfall + rounding) - shortfall
        if self._newton and self._newton.attempt:
            model, weights = batch.columns(run.number), batch.solved_weights(run.number)
            self._newton.after_sweep(job, model, weights, errors.residual, rounding * norm * norm)
        if "tol" in job.automatic:
            gain = 0.0 if shortfall + self.noise < _EXACT else trajectory.gain_left(run.tol, self.noise)
        else:
            gain = trajectory.change_in(fit, run.history)
        outcome = Outcome(errors.residual * job.data.scale * job.data.scale, fit, gain)
        if "tol" in job.automatic and gain < run.tol:  # The fit settles even where the weights grow without bound.
            return outcome._replace(may_be_minimum=not self._diverges(batch, errors))
        if job.automatic >= {"tol", "max_iters"} and trajectory.creeps and self.fault(batch):
            return outcome._replace(is_last=True, may_be_minimum=False)  # It would only diverge further.
        return outcome

    def _relative_size(self, errors: Errors) -> float:
        """The norm of the weights over that of the data. The weights span the missing cells too."""
        return math.sqrt(errors.weights * self._job.data.observed_share) / (self._job.data.norm or 1)

    def _diverges(self, batch: Batch, errors: Errors) -> bool:
        is_opposed = congruences(batch.columns(self._run.number).grams).min() < _OPPOSED
        return self._job.data.group.any(bool(is_opposed) or self._relative_size(errors) > _VAST)

    def fault(self, batch: Batch) -> str | None:
        _, grams, weights, _ = batch.columns(self._run.number)
        order = np.argsort(-weights, kind="stable")  # This is how the model numbers its components.
        return self._job.data.group.broadcast(cancellation(weights[order], congruences(grams)[np.ix_(order, order)]))

    def revive(self, batch: Batch) -> bool:
        job, revivals = self._job, self._trajectory.revivals
        is_revived = len(job.nonneg) == len(job.order) and batch.revive_at_a_cell(self._run.number)
        if not is_revived and job.accelerate and revivals < self._run.rank:
            is_revived = self._revive_at_random(batch)
        if is_revived:
            self._begin(Trajectory(0, revivals=revivals + 1))
        return is_revived

    def _revive_at_random(self, batch: Batch) -> bool:
        """The next sweeps turn random columns toward what the other components leave, as the power method would."""
        job, run, (_, grams, weights, _) = self._job, self._run, batch.columns(self._run.number)
        has_room = 1 - (run.history[-1].fit or 0.0) > 100 * math.sqrt(batch.precision)
        wasted = job.data.group.broadcast(wasted_component(grams, weights) if has_room else None)
        if wasted is None or run.max_iters - len(run.history) < _SWEEPS_TO_RECOVER:
            return False
        seed = model_seed(run.seed or 0, run.rank, self._trajectory.revivals)
        drawn = job.occupied.restricted(random_factors(job.data.ownership.distribution, 1, seed, "float64"))
        columns = [column[:, 0] - 0.5 * (mode not in job.nonneg) for mode, column in enumerate(drawn)]
        batch.replace_component(run.number, wasted, columns)
        return True

    def state(self) -> State:
        arrays = {"trajectory": self._trajectory.as_array(), **(self._newton.state() if self._newton else {})}
        return {f"{name}{self._run.number}": array for name, array in arrays.items()} if self._job.is_automatic else {}

    def restore(self, state: SavedState) -> None:
        if self._job.is_automatic:
            self._trajectory = Trajectory.from_array(state.array(f"trajectory{self._run.number}"))
        if self._newton:
            self._newton = Newton.restored(state, self._run.number, self._job)
