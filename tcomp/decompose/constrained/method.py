"""Constrained least squares as a `Method`. It fits the models of a job in turn."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tcomp.api.options import Options
from tcomp.decompose.als.defaults import limits_for, with_acceleration
from tcomp.decompose.als.method import ALS
from tcomp.decompose.als.state import Move
from tcomp.decompose.als.steering.trajectory import Trajectory
from tcomp.decompose.als.sweep import EXPECTED_SWEEPS
from tcomp.decompose.checkpoint import ByRow, SavedState, State
from tcomp.decompose.constrained.components import Components
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.job import Job
from tcomp.decompose.method import Method, Outcome, Queue, Run
from tcomp.decompose.result import described_model
from tcomp.decompose.starts.initial import initial_factors
from tcomp.errors import UnsupportedError
from tcomp.models.cp import CPModel, Iteration
from tcomp.models.degeneracy import cancellation, congruences
from tcomp.tensor.arrays import Array, aligned_zeros

# ADMM goes on from where the last sweep left it, so a few steps suffice. Where they cost next to nothing, it has more.
_FEW_STEPS, _MANY_STEPS, _SMALL_FACTOR = 2, 6, 1 << 13
_ROUNDINGS = 16


def method_for(constraints: object, fixed: Any, bias: object, job: Job) -> Method:
    """Plain ALS solves for non-negative rows exactly, and many models at once, so it takes the jobs that it can."""
    structure = Structure.of(job, constraints, fixed, bias)
    if structure.is_only_nonneg:
        return ALS(replace(job, nonneg=tuple(mode for mode, own in enumerate(structure.constraints) if own.nonneg)))
    if job.data.group.size > 1 or job.line_search:
        raise UnsupportedError(
            f"constraints, fixed and bias do not work with {'line_search' if job.line_search else 'comm'}"
        )
    return ConstrainedALS(job, structure)


def working_bytes(job: Job, width: int) -> int:
    """Count the factors with their duals and products, and one update's arrays, which may hold a matrix a row."""
    per_row = 0 if job.data.mask is None else width * width
    return 8 * (sum(job.data.shape) * (6 * width + per_row) + max(job.data.shape) * (12 * width + 5 * per_row))


class ConstrainedALS:
    name: str = "constrained ALS"

    def __init__(self, job: Job, structure: Structure) -> None:
        nonneg = tuple(mode for mode, own in enumerate(structure.constraints) if own.nonneg or own.simplex)
        self.job = job = with_acceleration(replace(job, data=job.data.in_range(job.budget), nonneg=nonneg))
        self._structure, self.running = structure, dict[int, Run]()
        self.settings: dict[str, object] = {"method": "constrained als", "update_order": job.order}
        self.settings |= structure._asdict() | job.automatic_settings
        width = max(job.ranks) + structure.bias * (len(job.order) + 1)
        needed = working_bytes(job, width) + 8 * sum(job.data.shape) * width * len(job.ranks)
        job.check_fits(needed)
        self._options = Options(runs=EXPECTED_SWEEPS * len(job.ranks)) | job.options
        self._options["memory_limit"] = job.budget.left - needed + working_bytes(job, width) // 4

    def start(self, queue: Queue) -> None:
        if self.running:
            return
        job, run = self.job, queue.pop(next(iter(queue.by_rank)))
        self._prepare(run)
        start = initial_factors(job, run, "float64", job.budget)
        weights = np.zeros(run.rank) if isinstance(job.init, str) else job.init.weights / job.data.scale
        self._model.begin(start, weights)

    def _prepare(self, run: Run) -> None:
        warm_up, run.max_iters, run.tol = limits_for(self.job, run.rank)
        self.running[run.number], self._trajectory = run, Trajectory(warm_up)
        self._model = model = Components(self.job, self._structure, run.rank)
        self._solved = [np.zeros(factor.shape) for factor in model.factors]
        self._order = [mode for mode in self.job.order if model.free_columns(mode)]
        updates = {mode: partial(self._update, mode) for mode in self._order}
        pairings = {mode: partial(lambda pairs, _: pairs, pairs) for mode, pairs in enumerate(model.pairs)}
        arrays = {"M": model.factors, "N": model.pairs}
        out = {
            f"{name}{mode}": aligned_zeros(like[mode].shape, self.job.data.dtype)
            for name, like in arrays.items()
            for mode in (self._order if like else ())
        }
        self._sweep = model.writer().sweep(updates, self._options, pairings)._repeater(out)

    def _update(self, mode: int, mttkrp: Array, packed: Array | None = None) -> Array:
        model, is_last = self._model, mode == self._order[-1]
        move, normal = Move() if is_last else self._move, model.normal(mode, packed)
        if self._structure.bias:
            model.update_offset(mode, mttkrp, normal)
        steps = _MANY_STEPS if mttkrp.size < _SMALL_FACTOR else _FEW_STEPS
        model.update(mode, mttkrp, normal, move.ridge * self.job.observed_share, steps, 0.0)
        if is_last:
            self._error = model.squared_error(mode, mttkrp, normal)
        elif self.job.accelerate:
            before, self._solved[mode] = self._solved[mode], (solved := model.factors[mode].astype(np.float64))
            if move.step:
                model.put(mode, model.feasible(mode, solved + move.step * (solved - before)))
        return model.factors[mode]

    def step(self) -> list[Outcome]:
        job, (run,), trajectory = self.job, self.running.values(), self._trajectory
        self._move = trajectory.move(job.accelerate and len(run.history) + 1 < run.max_iters)
        self._sweep()
        norm = job.data.norm or 1.0
        fit, shortfall = 1 - math.sqrt(self._error) / norm, math.sqrt(self._error + self._model.penalty()) / norm
        trajectory.record(self._move, 1 - shortfall)
        noise = math.sqrt(shortfall**2 + _ROUNDINGS * np.finfo(job.data.dtype).eps) - shortfall
        gain = (
            trajectory.gain_left(run.tol, noise) if "tol" in job.automatic else trajectory.change_in(fit, run.history)
        )
        return [Outcome(self._error * job.data.scale**2, fit, gain)]

    def revive(self, run: Run) -> bool:
        """A component of weight 0 keeps its columns, and returns by itself if the constraints let it."""
        return False

    def model(self, run: Run) -> CPModel:
        """Fixed factors come back as they were given, and the components then keep their order."""
        model, (constraints, fixed, _), rank = self._model, self._structure, run.rank
        weights, factors = model.weights * self.job.data.scale, [factor.astype(np.float64) for factor in model.factors]
        signed = [mode for mode, own in enumerate(constraints) if mode not in fixed and not own.keeps_sign]
        for mode, factor in enumerate(factors):
            columns = factor[:, :rank]
            if mode in fixed and not isinstance(self.job.init, str):
                columns[...] = self.job.init.factors[mode]
                norms = np.linalg.norm(columns, axis=0)
                weights[:rank] = np.divide(weights[:rank], norms, out=np.zeros(rank), where=norms > 0)
            elif constraints[mode].simplex:
                weights[:rank] *= (sums := columns.sum(axis=0))
                columns /= sums
            elif mode in signed[:-1]:
                signs = np.where(columns.max(axis=0) >= -columns.min(axis=0), 1, -1)
                columns *= signs
                factors[signed[-1]][:, :rank] *= signs
        order = np.arange(model.width)
        if not fixed:
            order[:rank] = np.argsort(-model.weights[:rank], kind="stable")
        fields = {"update_order": self.job.order, "_constraints": constraints, "_biases": model.width - rank}
        return described_model(self.job, run, weights[order], [factor[:, order] for factor in factors], **fields)

    def finish(self, run: Run) -> CPModel:
        model, order = self._model, np.argsort(-self._model.weights[: run.rank], kind="stable")
        order = np.arange(run.rank) if self._structure.fixed else order
        run.fault = cancellation(model.weights[order], congruences(model.grams)[np.ix_(order, order)])
        return self.model(self.running.pop(run.number))

    def state(self) -> State:
        (run,), model = self.running.values(), self._model
        state = {"number": np.array(run.number), "history": np.array(run.history), "weights": model.weights}
        state |= {"trajectory": self._trajectory.as_array(), **{f"duals{n}": own for n, own in enumerate(model.duals)}}
        return {**state, "factors": ByRow(np.vstack(model.factors)), "solved": ByRow(np.vstack(self._solved))}

    def restore(self, state: SavedState, runs: Sequence[Run]) -> None:
        self._prepare(run := runs[int(state.array("number"))])
        model, by_mode = self._model, self.job.data.ownership.by_mode
        run.history = [Iteration(*row) for row in state.array("history").tolist()]
        self._trajectory, model.weights[...] = Trajectory.from_array(state.array("trajectory")), state.array("weights")
        self._solved = by_mode(state.rows("solved"))
        for mode, factor in enumerate(by_mode(state.rows("factors"))):
            model.factors[mode][...], model.duals[mode][...] = factor, state.array(f"duals{mode}")
            model.measure(mode)
