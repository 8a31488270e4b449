"""`compare` and the report, for generalized CP models."""

from dataclasses import replace

import numpy as np
import pytest
from planted_tensors import SHAPE, full, stored
from scipy.special import xlogy

import tcomp
from tcomp.analysis.deviance import Deviance
from tcomp.decompose.data.observed import observe

_generator = np.random.default_rng(0)
PLANTED = tcomp.CPModel(np.full(2, 3.0), [_generator.gamma(0.7, size=(n, 2)) for n in SHAPE], loss_name="poisson")
COUNTS = _generator.poisson(full(PLANTED)).astype(float)
ONES = np.minimum(COUNTS, 1)


@pytest.mark.parametrize(("X", "loss"), [(COUNTS, "poisson"), (ONES, "bernoulli-odds")])
def test_the_planted_rank_is_suggested_though_higher_ones_lower_the_loss(X, loss):
    X = tcomp.SparseTensor.from_dense(X)
    comparison = tcomp.compare(X, tcomp.gcp_many(X, [1, 2, 3], 1, loss, seed=0, max_iters=60))
    assert comparison.ranks[3].loss < comparison.ranks[2].loss
    assert comparison.rank == 2 and "than fitting noise would" in comparison.reason
    assert comparison.ranks[2].core_consistency is None


@pytest.mark.parametrize(
    ("X", "loss", "perfect"),
    [
        (COUNTS, "poisson-log", (COUNTS - xlogy(COUNTS, COUNTS)).sum()),
        (COUNTS, "x * log(x / m) + m", COUNTS.sum()),
        (ONES, "bernoulli-logit", 0),
    ],
)
def test_the_loss_of_a_perfect_model(X, loss, perfect):
    deviance = Deviance(observe(tcomp.SparseTensor.from_dense(X)), loss, True, {})
    assert deviance.perfect == pytest.approx(perfect, abs=1e-6)


def test_held_out_error_is_the_mean_loss_above_a_perfect_one():
    train, test = tcomp.hold_out(COUNTS, 0.2)
    x, m = test.values, PLANTED.predict(test.coords)
    row = tcomp.compare(train, [PLANTED], test=test).ranks[2]
    assert row.held_out_error == pytest.approx(np.mean(xlogy(x, x / m) + m - x), rel=1e-5)


def _huber(x, m):
    return np.where(abs(x - m) < 1, (x - m) ** 2, 2 * abs(x - m) - 1)


@pytest.mark.parametrize("form", ["dense", "sparse", "holes", "stored"])
@pytest.mark.parametrize(
    ("loss", "excess"), [("poisson", lambda x, m: xlogy(x, x / m) + m - x), ("huber(1.0)", _huber)]
)
def test_residuals_are_each_slices_deviance(form, loss, excess, monkeypatch):
    monkeypatch.setattr("tcomp.analysis.deviance._CELLS_AT_ONCE", 500)
    known = np.random.default_rng(1).random(SHAPE) < (0.7 if form in ("holes", "stored") else 1)
    X = {"sparse": tcomp.SparseTensor.from_dense(COUNTS), "stored": stored(COUNTS, known)}
    X = X.get(form, np.where(known, COUNTS, np.nan))
    comparison = tcomp.compare(X, [replace(PLANTED, loss_name=loss)], absent="missing" if form == "stored" else "zero")
    cells = known * excess(COUNTS, full(PLANTED))
    for found, axes in zip(comparison.residuals(), [(1, 2), (0, 2), (0, 1)], strict=True):
        np.testing.assert_allclose(found, cells.sum(axes), rtol=1e-6)


def test_residuals_that_would_visit_too_many_zeros_are_left_out(tmp_path):
    pytest.importorskip("matplotlib")
    X = tcomp.SparseTensor([[0, 1]] * 3, [1.0, 1], (2000,) * 3)
    model = tcomp.CPModel(np.ones(1), [np.full((2000, 1), 0.01)] * 3, loss=1e3, loss_is_exact=False)
    assert tcomp.compare(X, [replace(model, loss_name="poisson")]).residuals()[0][5] == pytest.approx(4)
    tcomp.compare(X, [replace(model, loss_name="bernoulli-odds")]).report(tmp_path / "r.html")
    assert "visit all 8,000,000,000 cells" in (tmp_path / "r.html").read_text("utf-8")


def test_a_stuck_start_does_not_count_against_stability():
    stuck = replace(PLANTED, factors=[factor[::-1] for factor in PLANTED.factors])
    assert tcomp.compare(COUNTS, [PLANTED, stuck]).ranks[2].stability is None
    assert tcomp.compare(COUNTS, [PLANTED, PLANTED]).ranks[2].stability == pytest.approx(1)


def test_mistakes_are_named():
    comparison = tcomp.compare(COUNTS, [PLANTED])
    with pytest.raises(tcomp.TcompError, match="records a loss"):
        tcomp.compare(2 * COUNTS, [comparison.model])


def test_the_page_names_the_loss(tmp_path):
    pytest.importorskip("matplotlib")
    model = replace(tcomp.gcp(COUNTS, 1, seed=0), loss_is_exact=False)
    tcomp.compare(COUNTS, [model]).report(tmp_path / "r.html")
    assert "loss: poisson, estimated from a sample" in (tmp_path / "r.html").read_text("utf-8")
