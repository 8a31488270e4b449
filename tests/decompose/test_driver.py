"""A method that the driver has never seen gets many starts, stopping, callbacks and checkpoints from it."""

from functools import partial

import numpy as np
import pytest
from interruptions import despite_interruptions

from tcomp.decompose.arguments import ranks_and_starts
from tcomp.decompose.checkpoint import ByRow, Checkpoint
from tcomp.decompose.driver import decompose
from tcomp.decompose.method import Decomposition, Outcome
from tcomp.decompose.result import cp_model
from tcomp.decompose.starts.initial import initial_factors
from tcomp.errors import UnsupportedError
from tcomp.models.cp import Iteration

MATRIX = np.random.default_rng(0).random((6, 5))


class PowerIteration:
    """It finds the leading singular vectors of a matrix."""

    name = "power iteration"

    def __init__(self, job):
        self.job, self.settings, self.running = job, {"method": self.name}, {}

    def start(self, queue):
        if not self.running:
            run = queue.pop(1)
            self.running, self.vectors = {run.number: run}, initial_factors(self.job, run, "float64", self.job.budget)

    def step(self):
        matrix, before = self.job.data.values, self.vectors[0]
        left = matrix @ self.vectors[1] / np.linalg.norm(matrix @ self.vectors[1])
        self.vectors = [left, matrix.T @ left]
        return [Outcome(float(((matrix - left @ self.vectors[1].T) ** 2).sum()), None, np.abs(left - before).max())]

    def revive(self, run):
        return False

    def model(self, run):
        norms = np.array([np.linalg.norm(vector, axis=0) for vector in self.vectors])
        return cp_model(self.job, run, norms.prod(axis=0), self.vectors, norms)

    def finish(self, run):
        return self.model(self.running.pop(run.number))

    def state(self):
        (run,) = self.running.values()
        return {"run": np.array(run.number), "log": np.array(run.history, float), "uv": ByRow(np.vstack(self.vectors))}

    def restore(self, state, runs):
        run = runs[int(state.array("run"))]
        run.history = [Iteration(loss, None, time) for loss, _, time in state.array("log").tolist()]
        self.running, self.vectors = {run.number: run}, self.job.data.ownership.by_mode(state.rows("uv"))


def fit(matrix=MATRIX, **given):
    settings = {"seed": 0, "max_iters": 50, "tol": 1e-9, **given}
    return decompose(
        Decomposition("power", PowerIteration), matrix, partial(ranks_and_starts, 1, 2), settings, {}
    ).models


def test_it_stops_at_the_tolerance_or_the_limit():
    for model in fit():
        assert model.converged and model.iterations < 50
        assert model.weights[0] == pytest.approx(np.linalg.norm(MATRIX, 2))
    assert [(model.converged, model.iterations) for model in fit(max_iters=2)] == [(False, 2)] * 2


def test_it_resumes_from_arrays_that_only_it_knows(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "due", True)
    for model, whole in zip(despite_interruptions(partial(fit, checkpoint=tmp_path), 5), fit(), strict=True):
        assert (model.iterations, model.loss) == (whole.iterations, whole.loss)


def test_a_job_that_needs_what_the_method_lacks_is_refused():
    with pytest.raises(UnsupportedError, match="power does not work with missing cells"):
        fit(np.where(MATRIX < 0.2, np.nan, MATRIX))
    with pytest.raises(UnsupportedError, match="with nonneg"):
        fit(nonneg=True)
