"""Centring and scaling, split halves, leverage, and the components' shares."""

import numpy as np
import pytest
from planted_tensors import SHAPE, full, noisy, random_model, stored

import tcomp
from tcomp.io.notices import DataWarning

MODEL = random_model(2)
X = noisy(MODEL, 0.05)
_generator = np.random.default_rng(0)
KNOWN = _generator.random(SHAPE) < 0.7
RAW = (5 + _generator.standard_normal(SHAPE)) * _generator.uniform(1, 100, (SHAPE[1], 1))
LABELS = {"sample": list("abcdefghijkl"), "band": None, "site": None}


def sizes(array, mode):
    return np.sqrt(np.nanmean(array**2, tuple({0, 1, 2} - {mode})))


def test_centring_and_scaling_follow_their_definitions():
    Y, undo = tcomp.preprocess(RAW, center=0, scale=1)
    centred = RAW - RAW.mean(axis=0)
    np.testing.assert_allclose(Y, centred / sizes(centred, 1)[:, None], atol=1e-12)
    np.testing.assert_allclose(undo(Y), RAW)
    np.testing.assert_allclose(undo.redo(RAW[:3]), Y[:3], atol=1e-12)
    assert tcomp.preprocess(RAW.astype(np.float32), center=0)[0].dtype == np.float32


@pytest.mark.parametrize(("center", "scale"), [([0], [1]), ([0, 2], [1]), ([0], [1, 2]), ([], [0, 1]), ([0, 1], [1])])
def test_missing_cells_count_for_nothing_in_any_form(center, scale):
    holes = np.where(KNOWN, RAW, np.nan)
    Y, undo = tcomp.preprocess(holes, center, scale)
    for mode in center:
        np.testing.assert_allclose(np.nanmean(Y, mode), 0, atol=1e-9)
    for mode in scale:
        np.testing.assert_allclose(sizes(Y, mode), 1, rtol=0.2 if mode in center else 1e-9)
    np.testing.assert_allclose(undo(Y), holes)
    np.testing.assert_allclose(tcomp.preprocess(RAW, center, scale, mask=KNOWN)[0], Y)
    sparse, sparse_undo = tcomp.preprocess(stored(RAW, KNOWN), center, scale, absent="missing")
    np.testing.assert_allclose(sparse.values, Y[KNOWN], atol=1e-9)
    np.testing.assert_allclose(sparse_undo(X), undo(X))
    for either in (undo, sparse_undo):
        np.testing.assert_allclose(either(stored(X, ~KNOWN)).values, undo(X)[~KNOWN])


def test_a_sparse_tensor_is_scaled_with_its_zeros_and_keeps_its_labels():
    kept = KNOWN & (np.arange(SHAPE[2]) > 0)
    T = stored(RAW, kept).with_labels(LABELS)
    Y, undo = tcomp.preprocess(T, scale=["site", "band"])
    np.testing.assert_allclose(sizes(Y.todense(), 1), 1)
    np.testing.assert_allclose(Y.todense(), tcomp.preprocess(RAW * kept, scale=[2, 1])[0])
    assert Y.mode_names == undo(Y).mode_names == tuple(LABELS) and Y.labels[0].tolist() == LABELS["sample"]
    with pytest.raises(tcomp.TcompError, match="make this sparse tensor dense"):
        tcomp.preprocess(T, center=0)


def test_a_data_array_keeps_its_labels_and_is_matched_by_them():
    xarray = pytest.importorskip("xarray")
    D = xarray.DataArray(X, {"site": np.arange(SHAPE[2])}, tuple(LABELS))
    Y, undo = tcomp.preprocess(D, center="sample")
    xarray.testing.assert_allclose(undo(Y), D)
    with pytest.raises(tcomp.TcompError, match="labels of mode 2"):
        undo.redo(D[:, :, ::-1])
    assert tcomp.split_half(D.where(KNOWN, 99), 2, "band", mask=D.copy(data=KNOWN).T, starts=1) > 0.99


def test_a_fibre_that_was_never_seen_gets_the_overall_mean():
    ratings = tcomp.SparseTensor([[0, 1, 1], [0, 0, 1]], [2.0, 4, 6], (2, 3))
    assert tcomp.preprocess(ratings, center=0, absent="missing")[1](np.zeros((1, 3))).tolist() == [[3, 6, 4]]


def test_rounding_in_a_constant_slice_is_not_scaled_up():
    flat = RAW.copy()
    flat[:, 3], flat[:, 4] = 0.1, 1e9 + X[:, 4]
    Y, undo = tcomp.preprocess(flat, center=0, scale=1)
    assert not Y[:, 3].any() and sizes(Y, 1)[4] == pytest.approx(1)
    np.testing.assert_allclose(undo(Y), flat, rtol=1e-13)


def test_mistakes_in_preprocessing_are_named():
    undo = tcomp.preprocess(RAW, center=0)[1]
    with pytest.raises(tcomp.TcompError, match="do not fit"):
        undo(RAW[:, :1])
    with pytest.raises(tcomp.TcompError, match="todense"):
        undo(MODEL)
    with pytest.raises(tcomp.TcompError, match="center must be a number from 0 to 2"):
        tcomp.preprocess(RAW, center=True)
    with pytest.raises(tcomp.TcompError, match="scaled within modes 0, 1 at once"):
        tcomp.preprocess([[1, 0], [1, 0], [1, 0], [1, 1.0]], scale=[0, 1])


def test_a_skipped_mode_and_the_weights_do_not_count():
    other = tcomp.CPModel(np.array([9.0, 1]), [np.ones((3, 2)), *(-factor[:, ::-1] for factor in MODEL.factors[1:])])
    assert tcomp.factor_match(MODEL, other, skip_mode=0) == pytest.approx(1)
    with pytest.raises(tcomp.TcompError, match="it must be"):
        tcomp.factor_match(MODEL, other, skip_mode=1)


def test_leverage_is_the_diagonal_of_the_hat_matrix():
    A = MODEL.factors[1]
    expected = np.diag(A @ np.linalg.inv(A.T @ A) @ A.T)
    np.testing.assert_allclose(tcomp.leverage(MODEL, 1), expected)
    repeated_and_dead = [1, 1, 1, 0], [np.c_[factor, factor[:, 0], np.ones(len(factor))] for factor in MODEL.factors]
    np.testing.assert_allclose(tcomp.leverage(repeated_and_dead, 1), expected)
    assert not tcomp.leverage((np.zeros(2), MODEL.factors), 1).any()


@pytest.mark.parametrize("known", [np.ones(SHAPE, bool), KNOWN])
def test_the_shares_split_what_the_model_explains(known):
    model = tcomp.CPModel(MODEL.weights * [1, -0.2], MODEL.factors)
    row = tcomp.compare(X, [model], mask=known).ranks[2]
    first, second = (full((model.weights * pick, model.factors)) for pick in np.eye(2))

    def explained(part):
        return 1 - np.sum((X - part)[known] ** 2) / np.sum(X[known] ** 2)

    assert sum(row.shares) == pytest.approx(1 - row.unexplained)
    assert row.shares[0] == pytest.approx((explained(first) + explained(first + second) - explained(second)) / 2)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_weighted_model_is_judged_by_its_weights(is_sparse):
    weights = KNOWN * np.linspace(0.01, 1, SHAPE[0])[:, None, None]
    T, known = (stored(X, KNOWN), {"absent": "missing"}) if is_sparse else (X, {})
    comparison = tcomp.compare(T, [MODEL], cell_weights=weights, **known)
    np.testing.assert_allclose(comparison.residuals()[1], (weights * (X - full(MODEL)) ** 2).sum((0, 2)))
    # Weights that depend on one mode alone amount to scaling that mode.
    roots = np.sqrt(np.linspace(0.01, 1, SHAPE[0]))[:, None]
    scaled = MODEL.weights, [MODEL.factors[0] * roots, *MODEL.factors[1:]]
    row, same = comparison.ranks[2], tcomp.compare(X * roots[:, None], [scaled], mask=KNOWN).ranks[2]
    assert (row.fit, *row.shares) == pytest.approx((same.fit, *same.shares))
    assert row.core_consistency == pytest.approx(same.core_consistency, abs=1e-3)


def test_halves_agree_on_true_components_only():
    assert tcomp.split_half(X, 2, starts=2) > 0.99
    assert tcomp.split_half(X, 3, starts=2) < 0.8


def test_halves_share_no_slice_and_get_their_part_of_the_settings(monkeypatch):
    calls = []

    def spy(half, rank, **settings):
        calls.append((half, settings))
        return tcomp.cp_many(half, rank, **settings)

    monkeypatch.setattr("tcomp.analysis.halves.cp_many", spy)
    T = tcomp.SparseTensor.from_dense(np.where(KNOWN, X, 99)).with_labels(LABELS)
    assert tcomp.split_half(T, 2, "sample", mask=KNOWN, init=MODEL, max_iters=5) > 0.99
    assert all(settings["mask"].shape == half.shape for half, settings in calls)
    first, second = (half.labels[0].tolist() for half, _ in calls)
    assert sorted(first + second) == LABELS["sample"] and len(first) == len(second)


@pytest.mark.parametrize("weights", [KNOWN * 2.0, np.full((1, SHAPE[1], 1), 2.0)])
def test_halves_take_cell_weights_and_biases(weights):
    assert tcomp.split_half(np.where(weights, X + 3, 99), 2, cell_weights=weights, bias=True, starts=1) > 0.95


def test_a_mode_that_is_too_short_gives_way_to_the_longest():
    with pytest.warns(DataWarning, match="mode 0 has 3 slices .* mode 1 is split instead"):
        assert tcomp.split_half(X[:3], 2, starts=2) > 0.99
    with pytest.raises(tcomp.TcompError, match="cannot be split"):
        tcomp.split_half(np.ones((1, 1)), 1)
