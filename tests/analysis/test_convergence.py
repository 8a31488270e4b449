"""A rank is not judged by starts that did not converge, or that began alike."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from planted_tensors import full, noisy, random_model

import tcomp

COVID = Path(__file__).parents[3] / "shared/data/covid_serology.npy"
X = noisy(random_model(3), 0.1)
pytestmark = pytest.mark.filterwarnings("ignore:the best model")


@pytest.fixture(scope="module")
def starts():
    return list(tcomp.cp_many(X, 3, 4, seed=0))


def stopped(model, lag=0.0):
    return replace(model, converged=False, fit=model.fit - lag)


def row_of(*models):
    return tcomp.compare(X, models).ranks[3]


def test_different_starts_that_reach_one_optimum_are_stable(starts):
    row = row_of(*starts)
    assert row.stability == pytest.approx(1, abs=1e-3)
    assert row.converged and row.why_no_stability is None and not row.objections


def test_svd_starts_are_one_start_even_from_files(tmp_path):
    models = []
    for model in tcomp.cp_many(X, [1, 2, 3, 4], 3, seed=0, init="svd"):
        tcomp.write(tmp_path / "m.npz", model)
        models.append(tcomp.read(tmp_path / "m.npz"))
    comparison = tcomp.compare(X, models)
    assert {(row.stability, row.why_no_stability) for row in comparison.ranks.values()} == {
        (None, "the starts all began alike")
    }
    assert comparison.rank == 3 and "Stability is not reported, because the starts all began alike" in comparison.reason


def test_svd_starts_of_another_loss_are_one_start():
    counts = np.random.default_rng(0).poisson(2000 * np.abs(full(random_model(1))))
    row = tcomp.compare(counts, tcomp.gcp_many(counts, 1, 3, seed=0, init="svd")).ranks[1]
    assert row.why_no_stability == "the starts all began alike"


def test_one_seed_or_one_given_start_counts_once(starts):
    assert row_of(starts[0], replace(starts[1], seed=starts[0].seed)).stability is None
    assert row_of(*(tcomp.cp_als(X, 3, init=random_model(3, 5), tol=tol) for tol in (1e-6, 1e-9))).stability is None


def test_svd_starts_do_not_outvote_random_ones(starts):
    other = replace(starts[0], factors=random_model(3, 9).factors, fit=starts[0].fit - 1e-5)
    assert row_of(*tcomp.cp_many(X, 3, 3, seed=1, init="svd"), other).stability < 0.5


def test_unconverged_starts_have_no_say_in_stability(starts):
    astray = [replace(stopped(model), factors=random_model(3, model.seed).factors) for model in starts[2:]]
    row = row_of(*starts[:2], *(stopped(model, 1e-5) for model in astray))
    assert row.stability == pytest.approx(1, abs=1e-3) and min(row.matches) < 0.5
    row = row_of(starts[0], *(stopped(model, 1e-5) for model in astray))
    assert (row.stability, row.why_no_stability) == (None, "fewer than two different starts converged")
    assert row.converged and not row.objections


def test_a_rank_has_converged_if_a_start_as_good_as_the_best_has(starts):
    assert row_of(stopped(starts[0]), replace(starts[1], fit=starts[1].fit - 1e-5)).converged
    assert not row_of(stopped(starts[0]), replace(starts[1], fit=starts[1].fit - 1e-2)).converged


def test_models_with_no_history_are_finished_and_different(starts):
    row = row_of(tuple(starts[0]), tuple(starts[0]))
    assert row.converged and row.stability == pytest.approx(1)


@pytest.mark.parametrize("limits", [{"tol": 0, "max_iters": 40}, {"max_iters": 6}])
def test_runs_that_were_cut_short_give_a_provisional_rank(limits):
    comparison = tcomp.compare(X, tcomp.cp_many(X, [2, 3, 4], 4, seed=0, **limits))
    assert comparison.model.rank == 3 and comparison.reason.startswith("Rank 3 is only a provisional choice")
    assert "At ranks 2, 3 and 4 the best start did not converge" in comparison.reason
    assert "allow more iterations" in comparison.reason
    for row in comparison.ranks.values():
        assert (row.converged, row.stability, row.objections) == (False, None, ())
    assert comparison.ranks[4].doubts and f"So far at rank 4, {comparison.ranks[4].doubts[0]}" in comparison.reason


def test_a_provisional_rank_comes_with_the_highest_that_passes(starts, tmp_path):
    comparison = tcomp.compare(X, [tcomp.cp_als(X, 1, seed=0), *map(stopped, starts)])
    assert comparison.rank == 3 and "The highest that passes is rank 1." in comparison.reason
    pytest.importorskip("matplotlib")
    comparison.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "Provisional rank" in page and "<td>not reported</td>" in page
    assert "undecided, since the best start did not converge; stability is not reported, because no start" in page


def test_divergence_counts_against_a_rank():
    """This tensor has rank 3, and models of rank 2 come ever closer to it as their weights grow."""
    W = np.zeros((4, 4, 4))
    W[1, 0, 0] = W[0, 1, 0] = W[0, 0, 1] = 1
    comparison = tcomp.compare(W, tcomp.cp_many(W, [1, 2], 2, seed=0, max_iters=200))
    row = comparison.ranks[2]
    assert not row.converged and "cancel each other" in row.objections[0]
    assert comparison.rank == 1 and "unknown" not in comparison.reason


@pytest.mark.skipif(not COVID.exists(), reason="../shared/data/covid_serology.npy is absent")
def test_covid_serology_is_stable_at_rank_2_and_diverges_at_rank_3():
    data = np.load(COVID)
    comparison = tcomp.compare(data, tcomp.cp_many(data, [1, 2, 3], 4, seed=0))
    assert comparison.rank == 2 and comparison.ranks[2].stability > 0.99
    assert "components 1 and 2 cancel each other" in comparison.reason.partition("At rank 3")[2]
