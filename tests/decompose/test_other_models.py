"""What Tucker, PARAFAC2 and coupled models get from the driver, and their files."""

import pickle
from functools import partial

import numpy as np
import pytest
from interruptions import despite_interruptions
from numpy.testing import assert_equal

import tcomp
from tcomp.decompose.checkpoint import Checkpoint
from tcomp.errors import ConvergenceWarning, OptionError

RNG = np.random.default_rng(0)
NAMES = {"shop": list("abcdef"), "day": np.arange("2020-01", "2020-06", dtype="M8[M]"), "hour": None}
TENSOR, MATRIX = tcomp.SparseTensor.from_dense(RNG.poisson(0.7, (6, 5, 4))).with_labels(NAMES), RNG.random((6, 3))
FITS = {
    "tucker": lambda tensor, **settings: tcomp.tucker(tensor, (3, 2, 2), **settings),
    "parafac2": lambda tensor, **settings: tcomp.parafac2(tensor, 2, nonneg=[0], **settings),
    "coupled": lambda tensor, **settings: tcomp.coupled("ijk,il", [tensor, MATRIX], 2, nonneg=["l"], **settings),
}


@pytest.fixture(params=FITS)
def fit(request):
    return partial(FITS[request.param], seed=1, max_iters=8, tol=0)


def contents(model):
    record = model.loss, model.fit, model.seed, model.converged, [row[:2] for row in model.history]
    return type(model), model.factors, model.todense(), model.labels, model.mode_names, record


def test_the_best_of_many_starts_is_repeated_by_its_seed(fit):
    seen = {}
    best = fit(TENSOR, starts=3, callback=lambda model: seen.update({model.seed: model.fit}))
    assert len(seen) == 3 and best.fit == max(seen.values())
    assert_equal(contents(fit(TENSOR, seed=best.seed)), contents(best))


def test_a_callback_stops_it_and_a_spent_run_warns(fit):
    assert fit(TENSOR, callback=lambda model: model.iterations == 2, progress=True).iterations == 2
    with pytest.warns(ConvergenceWarning, match="the model had not converged after 2 iterations"):
        assert not fit(TENSOR, max_iters=2, tol=None).converged


def test_an_interrupted_run_goes_on_to_the_same_bits(fit, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "due", True)
    resumed = despite_interruptions(partial(fit, TENSOR, starts=2, checkpoint=tmp_path), every=5)
    assert_equal(contents(resumed), contents(fit(TENSOR, starts=2)))
    with pytest.raises(OptionError, match="another tensor"):
        fit(TENSOR * 2, starts=2, checkpoint=tmp_path)


def test_a_model_is_saved_whole(fit, tmp_path):
    tcomp.write(tmp_path / "model.npz", model := fit(TENSOR))
    assert_equal(contents(tcomp.read(tmp_path / "model.npz")), contents(model))
    assert_equal(contents(pickle.loads(pickle.dumps(model))), contents(model))
    with pytest.raises(OptionError, match=r"use \.npz"):
        tcomp.write(tmp_path / "model.txt", model)
