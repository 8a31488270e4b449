"""What `cp_als` does with no settings: its warm-up, acceleration, precision, stopping rule and warnings."""

import math
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from interruptions import despite_interruptions
from naive_als import ARRAY, SEEN, SPARSE, assert_like_naive, assert_same_model, start_for, true_fit

import tcomp
from tcomp.decompose.als import effort
from tcomp.decompose.als.steering.trajectory import Trajectory
from tcomp.decompose.checkpoint import Checkpoint
from tcomp.errors import ConvergenceWarning, OptionError

DATA = Path(__file__).parents[4] / "shared" / "data"
VARIANTS = [{}, {"nonneg": True}, {"nonneg": [1], "reg": 0.01}, {"mask": SEEN, "reg": 0.01}]
each_variant = pytest.mark.parametrize("variant", VARIANTS, ids=["plain", "nonneg", "reg", "mask"])


def planted(rank, cosine, seed=0, weights=1.0, shape=(12, 13, 14)):
    generator, mixing = np.random.default_rng(seed), np.linalg.cholesky((1 - cosine) * np.eye(rank) + cosine).T
    factors = [np.linalg.qr(generator.standard_normal((length, rank)))[0] @ mixing for length in shape]
    return np.einsum("ir,jr,kr->ijk", factors[0] * weights, *factors[1:])


@pytest.fixture
def costly(monkeypatch):
    """Treat every tensor as one that is large enough for float32, and for extrapolating its last mode."""
    for limit in ("_COSTLY", "_ENTRIES_A_ROW", "_WORTH_A_PASS"):
        monkeypatch.setattr(effort, limit, 0)


@pytest.mark.parametrize(("rank", "cosine", "least"), [(3, 0, 1), (5, 0, 0.1), (4, 0.5, 0.1), (3, 0.9, 1), (5, 0.9, 1)])
def test_every_start_finds_a_planted_model(rank, cosine, least):
    models = tcomp.cp_many(planted(rank, cosine, weights=np.geomspace(1, least, rank)), rank, 12, seed=0)
    assert all(model.converged and model.fit > 1 - 1e-5 for model in models)


@pytest.mark.skipif(not DATA.exists(), reason="the real tensors are not beside the project")
@pytest.mark.parametrize(("name", "rank", "optimum"), [("amino", 3, 0.9749515), ("covid_serology", 2, 0.4941017)])
def test_every_start_finds_the_published_optimum(name, rank, optimum):
    models = tcomp.cp_many(np.load(DATA / f"{name}.npy"), rank, 12, seed=0)
    assert all(model.converged and abs(model.fit - optimum) < 1e-5 for model in models)


@each_variant
def test_acceleration_needs_fewer_sweeps(variant):
    X, fits = np.abs(planted(3, 0.9, shape=ARRAY.shape)), {}
    for accelerate in (False, True):
        models = tcomp.cp_many(X, 3, 5, seed=0, init="random", accelerate=accelerate, tol=0, max_iters=60, **variant)
        penalty = [model.loss + variant.get("reg", 0) * (model.weights**2).sum() for model in models]
        fits[accelerate] = np.median(penalty)
    assert fits[True] < fits[False]


@each_variant
@pytest.mark.parametrize("X", [SPARSE, ARRAY], ids=["sparse", "dense"])
def test_every_fit_is_that_of_its_model(X, variant):
    """This holds in the warm-up and after a step too far, since a callback may stop the run there."""
    seen = []
    tcomp.cp_als(X, 3, seed=1, tol=0, max_iters=40, callback=seen.append, **variant)
    assert len(seen) == 40
    for model in seen:
        assert model.fit == pytest.approx(true_fit(ARRAY, model.todense(), variant.get("mask", ...)), abs=1e-9)
        assert variant.get("nonneg") is not True or min(factor.min() for factor in model.factors) >= 0


@each_variant
def test_a_seed_repeats_a_model_of_many(variant):
    for model in tcomp.cp_many(ARRAY, [2, 3], 2, seed=0, max_iters=80, **variant):
        assert_same_model(model, tcomp.cp_als(ARRAY, model.rank, seed=model.seed, max_iters=80, **variant), 1e-7)


def test_jumps_end_a_crawl(monkeypatch):
    X = planted(4, 0.95)
    jumping = tcomp.cp_als(X, 4, seed=0)
    monkeypatch.setattr(effort, "_MOST_UNKNOWNS", 0)
    assert jumping.converged and jumping.fit > 1 - 1e-6
    assert 3 * jumping.iterations < tcomp.cp_als(X, 4, seed=0).iterations


def test_a_checkpoint_resumes_between_jumps(tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "due", True)
    run = partial(tcomp.cp_many, planted(4, 0.95), 4, 1, seed=0)
    assert_same_model(despite_interruptions(partial(run, checkpoint=tmp_path), every=6)[0], run()[0], 0)


def test_plain_als_is_as_it_was():
    start = start_for(ARRAY.shape, 3, seed=7)
    assert_like_naive(tcomp.cp_als(ARRAY, 3, seed=7, accelerate=False, tol=0, max_iters=30), ARRAY, start)
    assert_like_naive(tcomp.cp_als(ARRAY, 3, init=start, tol=0, max_iters=30), ARRAY, start)


def test_given_settings_keep_their_meanings():
    assert tcomp.cp_als(ARRAY, 3, seed=0, tol=0).iterations == 100
    changes = np.abs(np.diff([row.fit for row in tcomp.cp_als(ARRAY, 3, seed=0, init="random", tol=1e-4).history]))
    assert changes[-1] < 1e-4 <= changes[:-1].min()
    with pytest.raises(OptionError, match="choose one"):
        tcomp.cp_als(ARRAY, 3, accelerate=True, line_search=True)
    with pytest.raises(OptionError, match="accelerate"):
        tcomp.cp_als(ARRAY, 3, accelerate="no")


def test_small_gains_that_do_not_shrink_are_no_optimum():
    def gain_left(gains):
        return Trajectory(0, scores=list(0.5 + np.cumsum(gains))).gain_left(1e-6, 1e-15)

    assert gain_left(1e-8 * 1.001 ** np.arange(30)) == math.inf
    assert gain_left(1e-7 * 0.999 ** np.arange(30)) == pytest.approx(1e-7 * 0.999**25 / 0.001, rel=1e-3)
    assert gain_left(1e-3 * 0.5 ** np.arange(30)) < 1e-9


@pytest.mark.parametrize("kind", ["dead", "duplicate"])
def test_a_wasted_component_is_revived(kind):
    X, start = planted(3, 0.3), start_for((12, 13, 14), 3)
    for factor in start:
        factor[:, 2] = factor[:, 1] if kind == "duplicate" else 0
    assert tcomp.cp_als(X, 3, init=start, accelerate=True).fit > 1 - 1e-6
    assert kind == "duplicate" or tcomp.cp_als(X, 3, init=start).fit < 0.9


def test_the_early_sweeps_of_a_costly_run_are_in_float32(costly):
    mixed, double = (tcomp.cp_als(SPARSE, 2, seed=0, **options) for options in ({}, {"dtype": "float64"}))
    assert 1e-12 < abs(mixed.history[2].fit - double.history[2].fit) < 1e-5
    assert mixed.converged and mixed.fit == pytest.approx(double.fit, abs=1e-6)
    for model in (mixed, tcomp.cp_als(SPARSE, 3, seed=0, tol=0, max_iters=4)):
        assert model.weights.dtype == model.factors[0].dtype == np.float64
        assert model.fit == pytest.approx(true_fit(ARRAY, model.todense()), abs=1e-13)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_data_past_the_range_of_float32_stays_in_float64(costly, scale):
    tensor = SPARSE.with_values(SPARSE.values * scale)
    assert_same_model(tcomp.cp_als(tensor, 2, seed=0), tcomp.cp_als(tensor, 2, seed=0, dtype="float64"), 0)


@each_variant
def test_a_checkpoint_resumes_every_stage_to_the_same_bits(costly, variant, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "due", True)
    run = partial(tcomp.cp_many, SPARSE, 2, 1, seed=0, max_iters=40, **variant)
    assert_same_model(despite_interruptions(partial(run, checkpoint=tmp_path), every=6)[0], run()[0], 0)


def test_a_run_that_is_cut_short_says_so():
    with pytest.warns(ConvergenceWarning, match="had not converged after 3 iterations; raise max_iters") as caught:
        assert not tcomp.cp_als(ARRAY, 2, seed=0, max_iters=3).converged
    assert len(caught) == 1 and caught[0].filename == __file__
    with pytest.warns(ConvergenceWarning, match="best models of rank 2, 3 had not") as caught:
        tcomp.cp_many(ARRAY, [2, 3], 4, seed=0, max_iters=3)
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        tcomp.cp_als(ARRAY, 2, seed=0, max_iters=3, tol=0)
        tcomp.cp_als(ARRAY, 2, seed=0, callback=lambda model: True)
        tcomp.cp_als(planted(3, 0.5), 3, seed=0)


def test_diverging_components_are_named():
    """This tensor has rank 3, and models of rank 2 come ever closer to it as their weights grow."""
    X = np.zeros((2, 2, 2))
    X[1, 0, 0] = X[0, 1, 0] = X[0, 0, 1] = 1
    with pytest.warns(ConvergenceWarning, match="components 1 and 2 cancel each other.*try a lower rank"):
        assert not tcomp.cp_als(X, 2, seed=0).converged


def test_scattered_ratings_converge_from_most_starts():
    generator, shape = np.random.default_rng(5), (200, 200, 200)
    coords, factors = generator.integers(200, size=(3, 8000)), generator.standard_normal((3, 200, 2)) + 1
    coords = np.unique(coords, axis=1)
    ratings = tcomp.SparseTensor(coords, np.prod([*map(np.ndarray.__getitem__, factors, coords)], 0).sum(1), shape)
    models = tcomp.cp_many(ratings, 2, 5, seed=0, absent="missing")
    assert sum(model.converged and model.fit > 0.9999 for model in models) >= 4


def test_a_model_in_the_warm_up_is_worth_stopping_at():
    fits = [row.fit for row in tcomp.cp_als(np.abs(planted(4, 0.5)), 4, seed=0).history]
    assert min(fits[3:]) > fits[2] - 0.01


def test_small_components_are_found_beside_a_large_one():
    models = tcomp.cp_many(planted(4, 0.3, weights=np.array([1, 0.01, 0.01, 0.01])), 4, 6, seed=0)
    assert all(model.fit > 1 - 1e-6 for model in models)
