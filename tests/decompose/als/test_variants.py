"""Ridge, non-negativity, missing data, line search and the SVD start."""

import numpy as np
import pytest
from naive_als import ARRAY, SEEN, SPARSE, assert_like_naive, assert_same_model, khatri_rao, start_for, true_fit

import tcomp
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.observed import observe
from tcomp.decompose.starts.svd import svd_factors

START = start_for(ARRAY.shape, 3)
SHORT_RUN = {"init": START, "max_iters": 6, "tol": 0}
either_kind = pytest.mark.parametrize("X", [SPARSE, ARRAY], ids=["sparse", "dense"])


@either_kind
@pytest.mark.parametrize("seen", [None, SEEN], ids=["whole", "masked"])
@pytest.mark.parametrize("nonneg", [(), (1,), (0, 1, 2)])
@pytest.mark.parametrize("reg", [0, 0.05])
def test_against_least_squares_by_row(X, seen, nonneg, reg):
    model = tcomp.cp_als(X, 3, mask=seen, nonneg=nonneg, reg=reg, **SHORT_RUN)
    assert_like_naive(model, ARRAY, START, seen=seen, nonneg=nonneg, reg=reg)
    assert all(model.factors[mode].min() >= 0 for mode in nonneg)


def test_nonneg_at_a_rank_of_several_vectors():
    start = start_for(ARRAY.shape, 11)
    model = tcomp.cp_als(ARRAY, 11, init=start, nonneg=True, max_iters=5, tol=0)
    assert_like_naive(model, ARRAY, start, nonneg=range(3))


def test_a_nonneg_last_mode_leaves_the_sign_to_a_free_one():
    model = tcomp.cp_als(-ARRAY, 3, nonneg=[2], seed=0)
    assert model.factors[2].min() >= 0 and model.fit == pytest.approx(true_fit(-ARRAY, model.todense()))


def test_nonneg_from_a_start_with_negative_entries():
    for seed in range(20):
        start = [factor - 0.5 for factor in start_for(ARRAY.shape, 3, seed)]
        model = tcomp.cp_als(ARRAY, 3, init=start, nonneg=True, max_iters=1)
        assert min(factor.min() for factor in model.factors) >= 0
        assert model.fit == pytest.approx(true_fit(ARRAY, model.todense()))


def test_nonneg_on_negative_data_fits_nothing():
    model = tcomp.cp_als(-ARRAY, 3, nonneg=True, seed=0)
    assert (model.fit, model.weights.tolist()) == (0, [0, 0, 0])


def test_float32_with_a_mask_and_constraints():
    model = tcomp.cp_als(ARRAY.astype("f4"), 3, mask=SEEN, nonneg=[0], **SHORT_RUN)
    assert_like_naive(model, ARRAY, START, 1e-5, seen=SEEN, nonneg=[0])


def test_every_way_to_mark_missing_cells():
    cells = np.argwhere(SEEN).T
    ways = [
        (np.where(SEEN, ARRAY, np.nan), {}),
        (np.asfortranarray(np.where(SEEN, ARRAY, np.inf)), {"mask": SEEN.astype(int)}),
        (np.ma.array(ARRAY, mask=~SEEN), {}),
        (ARRAY, {"mask": tcomp.SparseTensor.from_dense(SEEN)}),
        (tcomp.SparseTensor(cells, ARRAY[SEEN], ARRAY.shape), {"absent": "missing"}),  # stored zeros are observed
    ]
    for X, marks in ways:
        assert_like_naive(tcomp.cp_als(X, 3, **marks, **SHORT_RUN), ARRAY, START, seen=SEEN)


def test_a_mask_over_stored_entries():
    model = tcomp.cp_als(SPARSE, 3, absent="missing", mask=SEEN, reg=0.01, **SHORT_RUN)
    assert_like_naive(model, ARRAY, START, seen=SEEN & (ARRAY != 0), reg=0.01)


def test_rows_with_too_few_observations_get_the_shortest_solution():
    seen = SEEN.copy()
    seen[:2] = False
    seen[1, 0, 0] = True
    model = tcomp.cp_als(ARRAY + 1, 3, mask=seen, **SHORT_RUN)
    assert not model.factors[0][0].any()
    assert_like_naive(model, ARRAY + 1, START, 1e-5, seen=seen)


@pytest.mark.parametrize("kind", [tcomp.SparseTensor.from_dense, np.asarray], ids=["sparse", "dense"])
@pytest.mark.parametrize("extra", [{}, {"nonneg": True}, {"mask": SEEN}], ids=["plain", "nonneg", "masked"])
def test_line_search_crosses_a_swamp_sooner(kind, extra):
    array = khatri_rao([factor + 0.5 for factor in start_for(ARRAY.shape, 3, seed=5)]).sum(axis=1).reshape(ARRAY.shape)
    tensor, settings = kind(array), {"init": START, "max_iters": 60, "tol": 0, **extra}
    plain, searched = (tcomp.cp_als(tensor, 3, line_search=on, **settings) for on in (False, True))
    assert searched.loss < plain.loss
    assert np.diff([step.fit for step in searched.history]).min() > -1e-9
    assert searched.fit == pytest.approx(true_fit(array, searched.todense(), extra.get("mask", ...)), abs=1e-9)
    assert "nonneg" not in extra or min(factor.min() for factor in searched.factors) >= 0


@either_kind
def test_the_svd_start_holds_the_leading_singular_vectors(X):
    for mode, factor in enumerate(svd_factors(observe(X), 3, 0, (), {}, Budget())):
        vectors = np.linalg.svd(np.moveaxis(ARRAY, mode, 0).reshape(len(factor), -1))[0][:, :3]
        np.testing.assert_allclose(abs(vectors.T @ factor), np.eye(3), atol=1e-9)
    first, second = (tcomp.cp_als(X, 3, init="svd", seed=4, max_iters=3) for _ in range(2))
    assert_same_model(first, second, tolerance=0)


def test_the_svd_start_never_densifies():
    """An unfolding would have 10^8 columns. The components are orthogonal, so the start is already the answer."""
    diagonal = np.arange(0, 10_000, 1000)
    tensor = tcomp.SparseTensor([diagonal] * 3, 2.0 ** np.arange(10), (10_000,) * 3)
    model = tcomp.cp_als(tensor, 3, init="svd", max_iters=1, memory_limit=20e6)
    np.testing.assert_allclose(model.weights, [512, 256, 128])
