"""Constraints, fixed modes, weights on cells, biases, the automatic ridge, and rows for new slices."""

from functools import partial

import numpy as np
import pytest
from interruptions import despite_interruptions
from naive_als import ARRAY, SEEN, SPARSE, assert_same_model, start_for, true_fit
from scipy.optimize import isotonic_regression, nnls

import tcomp
from tcomp.api.options import resolve
from tcomp.decompose.checkpoint import Checkpoint
from tcomp.decompose.constrained.isotonic import Isotonic
from tcomp.errors import OperandError, OptionError, ShapeError

GRID = np.linspace(0, 1, 30)[:, None]
PEAKS = np.exp(-(((GRID - [0.25, 0.5, 0.75]) / 0.15) ** 2))
RNG = np.random.default_rng(0)
AMOUNTS, RISING = RNG.random((12, 3)), GRID[::2] ** [0.3, 1, 4]
CLEAN = np.einsum("ir,jr,kr->ijk", AMOUNTS, PEAKS, RISING)
NOISY = CLEAN + 0.03 * RNG.standard_normal(CLEAN.shape)


def is_unimodal(column):
    peak = column.argmax()
    return (np.diff(column[: peak + 1]) >= 0).all() and (np.diff(column[peak:]) <= 0).all()


HOLDS = {
    "nonneg": lambda factor: factor.min() >= 0,
    "unimodal": lambda factor: all(map(is_unimodal, factor.T)),
    "increasing": lambda factor: (np.diff(factor, axis=0) >= 0).all(),
    "simplex": lambda factor: factor.min() >= 0 and np.allclose(factor.sum(axis=0), 1, rtol=1e-12),
    "orthogonal": lambda factor: np.allclose(factor.T @ factor, np.eye(3), atol=1e-12),
}


def test_isotonic_regressions_are_the_best():
    matrix, machine = np.random.default_rng(1).standard_normal((17, 20)), resolve({}, 1).machine
    rising, peaked = (Isotonic(matrix.shape, may_fall, -np.inf, machine)(matrix) for may_fall in (False, True))
    for column, up, up_and_down in zip(matrix.T, rising.T, peaked.T, strict=True):
        np.testing.assert_allclose(up, isotonic_regression(column).x, atol=1e-12)
        halves = (
            [isotonic_regression(column[:at]).x, isotonic_regression(column[at:], increasing=False).x]
            for at in range(1, 17)
        )
        best = min((np.concatenate(both) for both in halves), key=lambda fit: np.linalg.norm(fit - column))
        np.testing.assert_allclose(up_and_down, best, atol=1e-12)


@pytest.mark.parametrize("names", [[name] for name in HOLDS] + [["unimodal", "simplex", ("smooth", 0.1), ("l1", 1e-3)]])
@pytest.mark.parametrize("X", [ARRAY, SPARSE, np.where(SEEN, ARRAY, np.nan)], ids=["dense", "sparse", "missing"])
@pytest.mark.parametrize("mode", [0, 2])
def test_constraints_hold_exactly_and_the_fit_is_true(names, X, mode):
    model = tcomp.cp_als(X, 3, seed=0, constraints={mode: names, 1: "increasing"}, max_iters=12)
    assert all(HOLDS[name](model.factors[mode]) for name in names if name in HOLDS)
    assert HOLDS["increasing"](model.factors[1]) and model.fit > 0.2
    seen = SEEN if X is not SPARSE and np.isnan(X).any() else ...
    assert model.fit == pytest.approx(true_fit(ARRAY, model.todense(), seen), abs=1e-9)


@pytest.mark.parametrize("constraints", ["simplex", ("l1", 1e-5), ["nonneg", ("l1", 1e-5)]], ids=str)
@pytest.mark.parametrize("rank, dtype, tolerance", [(1, "float64", 1e-9), (37, "float64", 1e-7), (5, "float32", 2e-3)])
def test_the_fused_steps_are_those_of_plain_admm(constraints, rank, dtype, tolerance):
    """With weights on the cells, even equal ones, each row is solved by itself in NumPy."""
    X = (np.random.default_rng(2).random((1001, 9, 8)) - 0.2).astype(dtype)
    settings = {"constraints": constraints, "accelerate": False, "max_iters": 4, "tol": 0, "threads": 2}
    fit = partial(tcomp.cp_als, X, rank, init=[np.random.default_rng(n).random((n, rank)) for n in X.shape], **settings)
    fused, plain = fit(), fit(cell_weights=np.ones(X.shape, dtype))
    np.testing.assert_allclose(fused.todense(), plain.todense(), atol=tolerance)
    assert fused.fit == pytest.approx(plain.fit, abs=tolerance)


def test_true_constraints_recover_a_planted_model():
    constraints = {0: "nonneg", 1: ["nonneg", "unimodal"], 2: ["increasing", "nonneg"]}
    models = tcomp.cp_many(NOISY, 3, 3, seed=0, constraints=constraints)
    best = models.best(3)
    assert best.converged and tcomp.factor_match(best, (None, [AMOUNTS, PEAKS, RISING])) > 0.95
    assert_same_model(best, tcomp.cp_als(NOISY, 3, seed=best.seed, constraints=constraints), 0)


def test_penalties_do_what_they_say_in_any_units():
    def factor(penalty, scale=1):
        return tcomp.cp_als(NOISY * scale, 3, seed=0, nonneg=[0, 2], constraints={1: penalty}, max_iters=40).factors[1]

    assert (
        np.square(np.diff(factor(("smooth", 3)), 2, 0)).sum()
        < np.square(np.diff(factor(("smooth", 0.001)), 2, 0)).sum() / 2
    )
    assert (factor(("l1", 0.003)) == 0).sum() > 10
    np.testing.assert_allclose(factor(("l1", 0.003), 1024), factor(("l1", 0.003)), atol=1e-6)
    ridged = tcomp.cp_als(NOISY, 2, seed=0, constraints={1: ("ridge", 0.1)})
    assert ridged.fit == pytest.approx(tcomp.cp_als(NOISY, 2, seed=0, reg=0.1).fit, abs=1e-3)


def test_a_fixed_mode_comes_back_as_it_was_given():
    start = [np.ones((12, 3)), PEAKS * [1, -2, 5], start_for((15,), 3)[0]]
    model = tcomp.cp_als(CLEAN, 3, init=start, fixed=[1])
    assert np.array_equal(model.factors[1], start[1]) and true_fit(CLEAN, model.todense()) > 1 - 1e-4


@pytest.mark.parametrize("kind", [np.asarray, tcomp.SparseTensor.from_dense], ids=["dense", "sparse"])
@pytest.mark.parametrize("extra", [{}, {"constraints": {0: ("smooth", 1e-12)}}], ids=["plain", "constrained"])
def test_weights_give_a_stationary_point_of_the_weighted_error(kind, extra):
    weights = np.random.default_rng(2).random(ARRAY.shape) * SEEN
    model = tcomp.cp_als(kind(ARRAY), 1, seed=0, cell_weights=kind(weights), tol=0, max_iters=60, **extra)
    residual, (_, second, third) = ARRAY - model.todense(), model.factors
    assert model.loss == pytest.approx((weights * residual**2).sum())
    assert model.fit == pytest.approx(1 - np.sqrt(model.loss / (weights * ARRAY**2).sum()))
    assert np.abs(np.einsum("ijk,jr,kr->ir", weights * residual, second, third)).max() < 1e-6


def ratings(noise=0.0):
    generator = np.random.default_rng(3)
    users, films = generator.standard_normal((60, 2)), generator.standard_normal((40, 2))
    full = 3 + generator.standard_normal((60, 1)) + generator.standard_normal(40) + 0.5 * users @ films.T
    seen = generator.random(full.shape) < 0.4
    seen[:, -1] = False
    noisy = full + noise * generator.standard_normal(full.shape)
    return full, tcomp.SparseTensor(np.nonzero(seen), noisy[seen], full.shape)


def test_biases_are_fitted_beside_the_components(tmp_path):
    full, observed = ratings()
    model = tcomp.cp_als(observed, 2, seed=0, absent="missing", bias=True, reg=1e-9)
    weights, (users, films) = model
    np.testing.assert_allclose(((users * weights) @ films.T)[:, :-1], full[:, :-1], atol=1e-3)
    assert np.corrcoef(model.todense()[:, -1], full.mean(axis=1))[0, 1] > 0.9, "an unseen film gets the users' biases"
    tcomp.write(tmp_path / "model.npz", model)
    row = tcomp.read(tmp_path / "model.npz").transform(observed[:1])
    np.testing.assert_allclose(row, users[:1], atol=1e-5)
    assert tcomp.cp_als(observed, 2, init=model, absent="missing", bias=True, reg=1e-9).fit > 0.999


@pytest.mark.parametrize("bias", [False, True])
def test_the_automatic_ridge_predicts_better_and_is_recorded(bias):
    full, observed = ratings(noise=0.7)
    fit = partial(tcomp.cp_als, observed, 4, seed=0, absent="missing", bias=bias, max_iters=40)
    chosen = fit(reg="auto")
    errors = [np.abs(model.todense() - full)[:, :-1].mean() for model in (chosen, fit(reg=1e-6), fit(reg=10))]
    assert errors[0] < 0.9 * min(errors[1:])
    assert_same_model(chosen, fit(reg=chosen.reg), 0)


def test_thin_rows_get_a_warning_that_names_the_cure():
    with pytest.warns(UserWarning, match="rows of mode 0 have too few.*bias=True and reg='auto'"):
        tcomp.cp_als(ratings()[1], 12, seed=0, absent="missing", max_iters=1, tol=0)


@pytest.mark.parametrize("mode", [0, 1])
def test_the_old_slices_give_the_old_rows(mode):
    model = tcomp.cp_als(NOISY, 3, seed=0, constraints={1: ["unimodal", "nonneg"], 2: "simplex"}, tol=1e-13)
    np.testing.assert_allclose(model.transform(NOISY, mode), model.factors[mode], atol=1e-4)


def test_new_rows_honour_the_constraint_and_missing_cells():
    model, new = tcomp.cp_als(NOISY, 3, seed=0, nonneg=True), CLEAN[:1] - 0.9 * CLEAN[1:2]
    design = np.einsum("r,jr,kr->jkr", model.weights, *model.factors[1:])
    seen = np.random.default_rng(0).random(new.shape) < 0.5
    wanted = nnls(design[seen[0]], new[seen])[0]
    assert (wanted == 0).any()
    np.testing.assert_allclose(model.transform(np.where(seen, new, np.nan))[0], wanted, atol=1e-8)


@pytest.mark.parametrize(
    "structure", [{"bias": True, "constraints": {1: "unimodal"}}, {"constraints": {0: ("l1", 0.01), 1: "simplex"}}]
)
def test_a_checkpoint_resumes_to_the_same_bits(tmp_path, monkeypatch, structure):
    monkeypatch.setattr(Checkpoint, "due", True)
    run = partial(tcomp.cp_many, NOISY, 2, 2, seed=0, max_iters=12, **structure)
    for model, expected in zip(despite_interruptions(partial(run, checkpoint=tmp_path), every=5), run(), strict=True):
        assert_same_model(model, expected, 0)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"constraints": {1: ["orthogonal", "simplex"]}}, OptionError, "mode 1 cannot be both orthogonal and simplex"),
        ({"constraints": {1: "orthogonal"}, "rank": 8}, OptionError, "mode 1 has length 7"),
        ({"constraints": {2: "convex"}}, OptionError, "mode 2 has the constraint 'convex'"),
        ({"constraints": {0: ("l1", -1)}}, OptionError, "l1 in mode 0"),
        ({"constraints": {3: "nonneg"}}, OptionError, "from 0 to 2"),
        ({"fixed": [1]}, OptionError, "mode 1 is fixed, so init"),
        ({"fixed": [1], "constraints": {1: "nonneg"}, "init": start_for(ARRAY.shape, 2)}, OptionError, "cannot also"),
        ({"cell_weights": np.ones((9, 6, 11))}, ShapeError, "length 6 in mode 1"),
        ({"cell_weights": -ARRAY}, OperandError, "not negative.*of mode 2"),
        ({"X": SPARSE, "reg": "auto"}, OptionError, "absent='missing'"),
    ],
)
def test_mistakes_name_the_mode(settings, error, message):
    with pytest.raises(error, match=message):
        tcomp.cp_als(**{"X": ARRAY, "rank": 2} | settings)


def test_new_slices_of_the_wrong_lengths_are_refused():
    with pytest.raises(ShapeError, match="mode 2 has length 10 in the new slices, but 11"):
        tcomp.cp_als(ARRAY, 1, seed=0).transform(ARRAY[:2, :, 1:])


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_a_column_that_l1_empties_stays_empty(mode):
    model = tcomp.cp_als(NOISY, 3, seed=0, constraints={mode: ("l1", 2.0)})
    assert model.converged and not model.weights.any() and model.fit == 0


@pytest.mark.parametrize("constraints", [{0: ("l1", 0.01)}, {1: ("l1", 0.003)}, {1: ("smooth", 5), 2: ("ridge", 0.05)}])
def test_one_old_slice_gives_its_old_row_under_penalties(constraints):
    model = tcomp.cp_als(NOISY, 2, seed=0, constraints=constraints)
    np.testing.assert_allclose(model.transform(NOISY[:1]), model.factors[0][:1], atol=1e-3)


def test_new_rows_suit_any_units_types_and_dead_components():
    tiny = tcomp.CPModel(np.full(3, 1e-200), [AMOUNTS, PEAKS, RISING])
    np.testing.assert_allclose(tiny.transform(CLEAN * 1e-200), AMOUNTS, atol=1e-6)
    model = tcomp.CPModel(np.array([1, 0]), [np.array([[1, 1]]), np.array([[1, 1], [0, 1]])])
    np.testing.assert_allclose(model.transform([[0.5, 0.2]]), [[0.5, 0]])


def test_new_slices_that_could_be_misread_are_refused():
    cube = tcomp.SparseTensor.from_dense(NOISY[:4, :4, :4]).with_labels(dict.fromkeys("abc"))
    model = tcomp.cp_als(cube, 1, bias=True, seed=0, max_iters=3, tol=0)
    with pytest.raises(ShapeError, match="transpose them"):
        model.transform(cube.transpose(["a", "c", "b"]), absent="zero")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", [np.asarray, tcomp.SparseTensor.from_dense])
def test_biases_make_a_large_offset_harmless(kind, dtype):
    settings = {"bias": True, "seed": 0, "cell_weights": 1 + GRID[None], "max_iters": 60, "tol": 0}
    plain, shifted = (tcomp.cp_als(kind((NOISY + offset).astype(dtype)), 2, **settings) for offset in (0, 1000))
    error = (settings["cell_weights"] * (shifted.todense() - (NOISY + 1000)) ** 2).sum()
    assert shifted.loss == pytest.approx(error, rel=1e-3) and error == pytest.approx(plain.loss, rel=0.01)
    assert 1 - shifted.fit == pytest.approx(np.sqrt(error / (1.5 * NOISY.size)) / 1000, rel=0.01)


def test_empty_slices_are_left_out_of_the_sweeps(tmp_path, monkeypatch):
    cells = tcomp.SparseTensor.from_dense(NOISY[:, :, 9])
    spread = tcomp.SparseTensor(cells.coords * 1000, cells.values, (12_000, 30_000))
    settings = {"absent": "missing", "bias": True, "constraints": {0: "nonneg"}, "max_iters": 12, "tol": 0}
    start = [AMOUNTS[:, :2], PEAKS[:, :2]]
    compact = tcomp.cp_als(cells, 2, init=start, reg=0.01, **settings)
    # The ridge is the same, but the biases' prior goes by the observed share.
    fit = partial(tcomp.cp_als, spread, 2, init=[one.repeat(1000, axis=0) for one in start], reg=0.01, **settings)
    model = fit(memory_limit=8_000_000)
    assert model.loss == pytest.approx(np.square(model.predict(spread.coords) - spread.values).sum())
    assert model.fit == pytest.approx(compact.fit, abs=0.01)
    assert not model.factors[0][1, :3].any() and np.ptp(model.factors[0][:, 3:], axis=0).max() == 0
    monkeypatch.setattr(Checkpoint, "due", True)
    assert_same_model(despite_interruptions(partial(fit, checkpoint=tmp_path), every=4), model, 0)


def test_rows_that_are_solved_together_count_against_the_memory_limit():
    X, settings = tcomp.SparseTensor([np.arange(3000), np.arange(3000) % 20], np.ones(3000)), {"absent": "missing"}
    with pytest.raises(tcomp.errors.MemoryLimitError, match="rank-12 model"):
        tcomp.cp_als(X, 12, constraints={0: ("smooth", 1)}, memory_limit=20_000_000, **settings)
