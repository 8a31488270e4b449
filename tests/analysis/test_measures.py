"""Each measure against a plain calculation."""

import itertools
import math

import numpy as np
import pytest
import scipy.sparse
from planted_tensors import SHAPE, full, noisy, plain_consistency, random_model, stored

import tcomp
from tcomp import CPModel, TcompError
from tcomp.analysis.components import degeneracy

MODEL = random_model(3)
X = noisy(MODEL, 2.0)
KNOWN = np.random.default_rng(2).random(SHAPE) < 0.6
EVERYWHERE = np.ones(SHAPE, bool)

# The input, its options, the array that it stands for, and that array's known cells.
INPUTS = {
    "dense": (X, {}, X, EVERYWHERE),
    "fortran": (np.asfortranarray(X), {}, X, EVERYWHERE),
    "sparse": (stored(X, KNOWN), {}, X * KNOWN, EVERYWHERE),
    "nan": (np.where(KNOWN, X, np.nan), {}, X, KNOWN),
    "mask": (np.where(KNOWN, X, 1e6), {"mask": KNOWN}, X, KNOWN),
    "ratings": (stored(X, KNOWN), {"absent": "missing"}, X, KNOWN),
    "sparse mask": (stored(X, X > 0), {"mask": KNOWN}, X.clip(min=0), KNOWN),
}
every_input = pytest.mark.parametrize(("tensor", "options", "array", "known"), INPUTS.values(), ids=INPUTS)


@every_input
def test_core_consistency(tensor, options, array, known):
    expected = plain_consistency(array, MODEL, known)
    assert tcomp.core_consistency(tensor, MODEL, **options) == pytest.approx(expected, abs=1e-3)


@every_input
def test_fit_and_slice_residuals(tensor, options, array, known):
    squares = (array - full(MODEL)) ** 2 * known
    comparison = tcomp.compare(tensor, [MODEL], **options)
    for mode, errors in enumerate(comparison.residuals()):
        np.testing.assert_allclose(errors, np.moveaxis(squares, mode, 0).sum(axis=(1, 2)))
    assert comparison.model.loss == pytest.approx(squares.sum())
    assert comparison.model.fit == pytest.approx(1 - math.sqrt(squares.sum()) / np.linalg.norm(array * known))


def test_core_consistency_agrees_with_tensorlys_mode_products():
    tenalg = pytest.importorskip("tensorly.tenalg")
    core = tenalg.multi_mode_dot(X, [np.linalg.pinv(factor * np.cbrt(MODEL.weights)) for factor in MODEL.factors])
    core[np.diag_indices(3, 3)] -= 1
    assert tcomp.core_consistency(X, MODEL.to_tensorly()) == pytest.approx(100 - 100 * np.sum(core**2) / 3)


def test_core_consistency_at_order_four():
    model = random_model(2, shape=(4, 5, 3, 6))
    array = noisy(model, 1.0)
    assert tcomp.core_consistency(stored(array, array != 0), model) == pytest.approx(plain_consistency(array, model))


def test_an_exact_model_is_consistent_even_if_its_rank_exceeds_a_length():
    model = random_model(3, shape=(2, 6, 7))
    assert tcomp.core_consistency(full(model), model) == pytest.approx(100)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_core_consistency_ignores_units_signs_and_dead_components(unit):
    a, b, c = (np.hstack([factor, factor[:, :1]]) for factor in MODEL.factors)
    other = (np.append(MODEL.weights, 0) * -unit, [-a * 8, b / 8, c])
    assert tcomp.core_consistency(X * unit, other) == pytest.approx(plain_consistency(X, MODEL))


def test_a_sparse_tensor_is_never_made_dense():
    small, shape = (X * KNOWN), (100_000,) * 3
    tensor = tcomp.SparseTensor(np.nonzero(KNOWN), X[KNOWN], shape)
    model = CPModel(MODEL.weights, [np.pad(f, [(0, 100_000 - len(f)), (0, 0)]) for f in MODEL.factors])
    comparison = tcomp.compare(tensor, [model])
    assert comparison.ranks[3].core_consistency == pytest.approx(plain_consistency(small, MODEL))
    assert comparison.model.loss == pytest.approx(np.sum((small - full(MODEL)) ** 2))


def test_a_scipy_matrix_has_residuals_but_no_core():
    model = random_model(2, shape=(6, 5))
    array = noisy(model, 0.3)
    comparison = tcomp.compare(scipy.sparse.csr_array(array), [model])
    np.testing.assert_allclose(comparison.residuals()[1], np.sum((array - full(model)) ** 2, axis=0))
    assert comparison.ranks[2].core_consistency is None


def test_a_core_past_the_limit_is_refused():
    shape = (30,) * 5
    with pytest.raises(TcompError, match="the limit is"):
        tcomp.core_consistency(tcomp.SparseTensor([[0]] * 5, [1.0], shape), random_model(30, shape=shape))


def plain_match(model, other):
    def score(r, s):
        cosines = [abs(a[:, r] @ b[:, s]) for a, b in zip(model.factors, other.factors, strict=True)]
        mine, theirs = model.weights[r], other.weights[s]
        return math.prod(cosines) * (1 - abs(mine - theirs) / max(mine, theirs))

    choices = itertools.permutations(range(other.rank), model.rank)
    return max(np.mean([score(r, s) for r, s in enumerate(choice)]) for choice in choices)


@pytest.mark.parametrize("ranks", [(1, 1), (4, 4), (3, 5)])
def test_factor_match_finds_the_best_of_all_matchings(ranks):
    for seed in range(10):
        model, other = random_model(ranks[0], seed, (2, 3, 2)), random_model(ranks[1], seed + 10, (2, 3, 2))
        assert tcomp.factor_match(model, other) == pytest.approx(plain_match(model, other))
        assert tcomp.factor_match(other, model) == pytest.approx(plain_match(model, other))


def test_factor_match_agrees_with_tensorly_at_equal_weights():
    metrics = pytest.importorskip("tensorly.metrics")
    mine, theirs = (random_model(4, seed, (3, 4, 3)).factors for seed in (0, 1))
    expected, _ = metrics.congruence_coefficient(mine, theirs)
    assert tcomp.factor_match((None, mine), (None, theirs)) == pytest.approx(expected)


def test_factor_match_ignores_order_signs_and_scaling():
    a, b, c = (factor[:, ::-1] for factor in MODEL.factors)
    assert tcomp.factor_match(MODEL, (MODEL.weights[::-1] / 6, [-2 * a, 3 * b, -c])) == pytest.approx(1)


def test_a_dead_component_matches_only_a_dead_one():
    dead = CPModel(MODEL.weights * [1, 1, 0], MODEL.factors)
    assert tcomp.factor_match(dead, dead) == pytest.approx(1)
    assert tcomp.factor_match(dead, MODEL) == pytest.approx(2 / 3)


def fitted(model, fit):
    return CPModel(*model, loss=(1 - fit) ** 2, fit=fit)


def test_stability_is_the_median_match_in_the_better_half_of_the_starts():
    array = noisy(MODEL, 0.1)
    fit = 1 - np.linalg.norm(array - full(MODEL)) / np.linalg.norm(array)
    others = [random_model(3, seed) for seed in range(1, 7)]

    def stability(*lags):
        starts = [fitted(other, fit - lag) for other, lag in zip(others, lags, strict=False)]
        return tcomp.compare(array, [*starts, fitted(MODEL, fit)]).ranks[3].stability

    matches = [plain_match(MODEL, other) for other in others]
    assert stability(6e-4, 5e-4, 4e-4, 3e-4, 2e-4, 1e-4) == pytest.approx(np.median(matches[3:]))
    assert stability(1e-4, 0.1, 0.2, 0.3) == pytest.approx(matches[0])  # the stuck ones have no say
    assert stability(0.003) is None  # little in fit, but 3% of the residual
    assert stability() is None


@pytest.mark.parametrize("name", ["dense", "nan", "ratings"])
def test_hold_out_splits_the_known_entries_and_their_error_is_measured(name):
    tensor, options, _, known = INPUTS[name]
    train, test = tcomp.hold_out(tensor, 0.25, seed=3)
    held = test.todense() != 0
    kept = np.nan_to_num(train.todense() if options else train)
    assert test.nnz == round(known.sum() / 4)
    assert not kept[held].any()
    np.testing.assert_array_equal(kept + test.todense(), X * known)
    np.testing.assert_array_equal(tcomp.hold_out(tensor, 0.25, seed=3)[1].coords, test.coords)
    expected = np.sqrt(np.mean((X - full(MODEL))[held] ** 2))
    for given in (test, np.where(held, X, np.nan)):
        assert tcomp.compare(train, [MODEL], test=given, **options).ranks[3].held_out_error == pytest.approx(expected)


def test_hold_out_keeps_zeros_and_labels_and_leaves_its_input_alone():
    zeros = np.zeros((4, 5), np.float32)
    train, test = tcomp.hold_out(zeros, 0.5)
    assert (test.nnz, np.isnan(train).sum(), train.dtype, zeros.any()) == (10, 10, np.float32, False)
    labelled = tcomp.SparseTensor.from_dense(np.ones((2, 2))).with_labels([["a", "b"], None])
    assert [list(part.labels[0]) for part in tcomp.hold_out(labelled, 0.5)] == [["a", "b"]] * 2


def test_degeneracy():
    a, b, c = MODEL.factors
    near = [np.column_stack([f[:, 0], f[:, 0] + 0.02 * f[:, 1], f[:, 2]]) for f in MODEL.factors]
    angles = 2 * np.pi * np.arange(3) / 3
    fan = np.array([np.cos(angles), np.sin(angles), [0.05] * 3])  # three vectors that nearly sum to nothing
    assert degeneracy(MODEL) is None
    assert degeneracy(CPModel(np.array([1.0, 0, 1]), [a, b, c])) == "1 of the 3 components is dead"
    assert degeneracy(CPModel(np.array([9.0, -9, 1]), near)).startswith("components 1 and 2 cancel")
    assert degeneracy(CPModel(np.ones(3), near)).startswith("components 1 and 2 repeat")
    assert "others cancel it" in degeneracy(CPModel(np.ones(3), [fan, np.ones((2, 3)), np.ones((2, 3))]))
    with pytest.warns(UserWarning, match="rank 3 is degenerate: components 1 and 2 cancel") as caught:
        tcomp.compare(X, [(np.array([9.0, -9, 1]), near)])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tcomp.compare(X, []), "no models"),
        (lambda: tcomp.compare(X, 3), "iterable"),
        (lambda: tcomp.compare(X, ["model"]), "expected a CPModel"),
        (lambda: tcomp.compare(X[1:], [MODEL]), "must be 11"),
        (lambda: tcomp.compare(X, [fitted(MODEL, 0.9)]), "records a fit of 0.9000"),
        (lambda: tcomp.compare(X, [MODEL, CPModel(*MODEL, loss_name="gamma")]), "gamma and gaussian"),
        (lambda: tcomp.compare(X, [MODEL], test=X[1:]), "test has shape"),
        (lambda: tcomp.compare(X, [MODEL], labels=[["a"], None, None]), "length 12"),
        (lambda: tcomp.compare(X, [MODEL], labels=3), "labels must"),
        (lambda: tcomp.compare(X, [MODEL], thread=1), "unknown option"),
        (lambda: tcomp.compare(X, [MODEL]).residuals(4), "those compared, 3"),
        (lambda: tcomp.core_consistency(X, (MODEL.weights * np.nan, MODEL.factors)), "finite"),
        (lambda: tcomp.factor_match(MODEL, random_model(3, shape=(2, 2))), "must be 12"),
        (lambda: tcomp.hold_out(X, 10), "between 0 and 1"),
        (lambda: tcomp.hold_out(X, 1e-9), "empty"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(TcompError, match=message):
        call()
