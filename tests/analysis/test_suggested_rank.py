"""The rule, on tensors whose rank is known."""

from pathlib import Path

import numpy as np
import pytest
from planted_tensors import full, noisy, random_model

import tcomp

AMINO = Path(__file__).parents[3] / "shared/data/amino.npy"
pytestmark = pytest.mark.filterwarnings("ignore:the best model")


def compared(X, ranks=range(1, 7), starts=4, **options):
    return tcomp.compare(X, tcomp.cp_many(X, ranks, starts, seed=0, threads=1), threads=1, **options)


@pytest.mark.skipif(not AMINO.exists(), reason="../shared/data/amino.npy is absent")
def test_amino_is_three_acids():
    comparison = compared(np.load(AMINO), range(1, 6), 10)
    assert comparison.rank == 3
    assert comparison.ranks[3].core_consistency == pytest.approx(99.8, abs=0.15)
    assert comparison.ranks[4].objections
    assert "At rank 4, " in comparison.reason
    with pytest.warns(UserWarning, match="mode 1 is split instead"):
        assert min(tcomp.split_half(np.load(AMINO), 3, seed=seed, threads=1) for seed in range(2)) > 0.95


@pytest.mark.parametrize("level", [0, 0.1, 1.0])
@pytest.mark.parametrize("rank", [1, 2, 4])
def test_planted_rank_is_found(rank, level):
    assert compared(noisy(random_model(rank, seed=rank), level)).rank == rank


def test_noise_gets_no_second_component():
    assert compared(np.random.default_rng(0).standard_normal((12, 14, 10))).rank == 1


def test_a_matrix_is_judged_by_its_fit_alone():
    assert compared(noisy(random_model(3, shape=(30, 20)), 0.2), range(1, 5), 2).rank == 3


def test_held_out_error_objects_to_a_component_that_only_fits_the_training_entries():
    truth = random_model(2)
    extra = tcomp.CPModel(
        np.append(truth.weights, 1), [*map(np.hstack, zip(truth[1], random_model(1, 5)[1], strict=True))]
    )
    train, test = noisy(extra, 0.1), noisy(truth, 0.1)
    assert tcomp.compare(train, [truth, extra]).rank == 3
    comparison = tcomp.compare(train, [truth, extra], test=test)
    assert comparison.rank == 2
    assert "predicts the held-out entries no better than rank 2" in comparison.reason


def test_held_out_error_outweighs_the_estimate_of_noise():
    one = random_model(1)
    two = tcomp.CPModel(np.append(one.weights, 0.2), [*map(np.hstack, zip(one[1], random_model(1, 5)[1], strict=True))])
    train = noisy(two, 1.0)
    assert "fitting noise" in tcomp.compare(train, [one, two]).reason
    assert tcomp.compare(train, [one, two], test=full(two)).rank == 2


def test_unused_identifiers_are_not_parameters():
    array = noisy(random_model(2, shape=(30, 20)), 0.1)
    ratings = tcomp.SparseTensor(np.argwhere(array).T * 50, array.ravel())
    models = tcomp.cp_many(ratings, [1, 2, 3], 1, seed=0, absent="missing")
    assert tcomp.compare(ratings, models, absent="missing").rank == 2


@pytest.mark.parametrize(("weight", "rank"), [(0.5, 2), (0.05, 1)])
def test_only_a_substantial_component_outweighs_low_core_consistency(weight, rank):
    factors = [np.eye(length, 2) for length in (12, 14, 10)]
    one, two = tcomp.CPModel(np.ones(1), [f[:, :1] for f in factors]), tcomp.CPModel(np.array([1, weight]), factors)
    X = full(two)
    X[0, 1, 1] = X[1, 0, 1] = X[1, 1, 0] = 0.8 * weight ** (2 / 3)
    comparison = tcomp.compare(X, [one, two])
    assert comparison.ranks[2].core_consistency < 70
    assert comparison.rank == rank
    assert ("may interact" in comparison.reason) == (rank == 2)


def test_ranks_that_share_a_low_core_consistency_are_told_apart_by_their_gain():
    factors, weights = [np.eye(length, 3) for length in (12, 14, 10)], np.array([1, 0.5, 0.05])
    models = [tcomp.CPModel(weights[:rank], [f[:, :rank] for f in factors]) for rank in (1, 2, 3)]
    X = full(models[2])
    X[0, 1, 1] = X[1, 0, 1] = X[1, 1, 0] = 0.5
    comparison = tcomp.compare(X, models)
    assert comparison.rank == 2 and all(comparison.ranks[rank].core_consistency < 70 for rank in (2, 3))
    assert comparison.ranks[3].objections[-1] == (
        "the last component explains only 0.12% of the sum of squares (components that may interact need 1%)"
    )


def test_the_reason_says_when_the_ranks_tried_were_too_few_or_too_many():
    X = noisy(random_model(2), 0.05)
    assert "No higher rank was tried" in compared(X, [1, 2]).reason
    assert compared(X, [5, 6]).reason.startswith("No rank tried passes")
