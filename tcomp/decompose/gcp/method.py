"""Generalized CP as a `Method`. It fits one model at a time, with either solver."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from tcomp.arguments import one_of
from tcomp.decompose.checkpoint import SavedState, State
from tcomp.decompose.gcp.adam import Adam, AdamSettings
from tcomp.decompose.gcp.criterion import Criterion, Solver
from tcomp.decompose.gcp.lbfgs import LBFGS
from tcomp.decompose.gcp.loss import Loss
from tcomp.decompose.gcp.objective import Objective
from tcomp.decompose.gcp.start import balanced, scaled_start
from tcomp.decompose.gcp.strata import Cells
from tcomp.decompose.gcp.survey import survey
from tcomp.decompose.job import Job
from tcomp.decompose.method import Outcome, Queue, Run
from tcomp.decompose.result import cp_model
from tcomp.decompose.starts.initial import initial_factors
from tcomp.decompose.starts.revival import revived_columns
from tcomp.errors import OperandError, OptionError
from tcomp.models.cp import CPModel, Iteration
from tcomp.tensor.arrays import Array

SolverName = Literal["auto", "lbfgs", "adam"]
MOST_ITERATIONS = {"lbfgs": 1000, "adam": 100}
_ADAM_ONLY = ("sampler", "samples", "rate", "epoch_steps")
_DEAD = 1e-4  # A non-negative weight only tends to 0, so below this share of the tensor's norm it counts as dead.


class GCP:
    _solver: Solver

    def __init__(self, job: Job, loss: str, solver: str, given: Mapping[str, Any]) -> None:
        chosen, order = Loss.of(loss), len(job.data.shape)
        job.data.group.agree({"loss": chosen.name})
        cells = Cells(job.data, chosen, job.budget)
        self._kind = kind = _chosen_solver(one_of("method", solver, get_args(SolverName)), given, job, cells)
        self.name, self._adam = "Adam" if kind == "adam" else "L-BFGS", AdamSettings.of(given, cells)
        self.settings: dict[str, object] = {"loss": chosen.name, "method": kind, **self._adam._asdict()}
        job.data.group.agree({**self.settings, "nonneg": job.nonneg})
        # Count the models, one start with the copies made in scaling it, and two numbers for each row.
        models = 8 * sum(job.data.shape) * (sum(job.ranks) + 3 * max(job.ranks) + 2)
        job.check_fits(models)
        if kind == "adam" and self._adam.sampler != "full":
            cells.reserve_for_sampling(job.budget)
        found = survey(cells, chosen, job.options, job.budget, signed=len(job.nonneg) < order)
        job.budget.hold(models, "the models")
        self.job = replace(
            job,
            max_iters=job.max_iters if "max_iters" in given else MOST_ITERATIONS[kind],
            nonneg=job.nonneg if found.takes_negatives else tuple(range(order)),
        )
        self._criterion = Criterion(self.job, chosen, cells, found)
        self.running: dict[int, Run] = {}

    def start(self, queue: Queue) -> None:
        if not self.running:
            self._begin(queue.pop(next(iter(queue.by_rank))))

    def _begin(self, run: Run) -> None:
        self.running[run.number] = run
        self._solve_from(scaled_start(self._criterion, initial_factors(self.job, run, "float64", self.job.budget)), run)
        if not math.isfinite(self._solver.loss):
            raise OperandError(
                f"the loss {self._criterion.loss.name} is {self._solver.loss} at the start; "
                "bound it with nonneg=, keep its logarithms and divisors from 0, or give another init"
            )

    def _solve_from(self, start: Sequence[Array], run: Run) -> None:
        vars(self).pop("_solver", None)  # Free the old solver's arrays before the new ones are allocated.
        is_adam = self._kind == "adam"
        self._solver = (
            Adam(self._criterion, start, self._adam, run.seed or 0) if is_adam else LBFGS(self._criterion, start)
        )

    def step(self) -> list[Outcome]:
        return [self._solver.iterate()]

    def revive(self, run: Run) -> bool:
        """Restart the weakest component if it is dead, and keep the change only if it lowers the loss."""
        job, store, before = self.job, self._solver.factors, self._solver.loss
        weights = store.norms().prod(axis=0)
        if len(job.nonneg) < len(store.shape) or not job.data.group.any(weights.min() < _DEAD * job.data.norm):
            return False
        held = [matrix[0, :, : run.rank] for matrix in store.matrices]
        if not (found := revived_columns(job.data, held, np.ones(run.rank))):
            return False
        old, dead = [factor.copy() for factor in store.columns], job.data.group.broadcast(int(weights.argmin()))
        new, weights = [factor.copy() for factor in old], np.where(np.arange(run.rank) == dead, found[0], 1)
        for factor, column in zip(new, found[1], strict=True):
            factor[:, dead] = column[: len(factor)]
        del store, held
        self._solve_from(balanced(job, weights, new), run)
        if not (is_better := self._solver.loss < before):
            self._solve_from(old, run)
        return is_better

    def model(self, run: Run) -> CPModel:
        store, name, is_exact = self._solver.factors, self._criterion.loss.name, self._solver.loss_is_exact
        norms = store.norms()
        return cp_model(self.job, run, norms.prod(axis=0), store.columns, norms, loss_name=name, loss_is_exact=is_exact)

    def finish(self, run: Run) -> CPModel:
        """Replace an estimated loss by the exact one, if that is affordable."""
        criterion, model = self._criterion, self.model(self.running.pop(run.number))
        if model.loss_is_exact or not criterion.cells.exact_is_affordable:
            return model
        loss = Objective(criterion.loss, criterion.cells.exact(), self._solver.factors, True, with_gradient=False)()
        return replace(model, loss=loss, fit=criterion.fit(loss), loss_is_exact=True)

    def state(self) -> State:
        (run,) = self.running.values()
        history = np.array([(step.loss, step.time) for step in run.history])
        return {"number": np.array(run.number), "history": history, **self._solver.state()}

    def restore(self, state: SavedState, runs: Sequence[Run]) -> None:
        self._begin(run := runs[int(state.array("number"))])
        self._solver.restore(state)
        history = state.array("history").tolist()
        run.history = [Iteration(loss, self._criterion.fit(loss), when) for loss, when in history]


def _chosen_solver(solver: str, given: Mapping[str, Any], job: Job, cells: Cells) -> str:
    for_adam = [name for name in _ADAM_ONLY if name in given]
    if solver == "auto":
        solver = "lbfgs" if cells.exact_is_affordable and not for_adam else "adam"
    if for_adam and solver == "lbfgs":
        raise OptionError(f"{for_adam[0]} is for method='adam'")
    if job.line_search and solver == "adam":
        raise OptionError("Adam has no line search; L-BFGS always has one")
    return solver
