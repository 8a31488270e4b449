"""Tensors on which other tools go wrong, and arguments that must be refused."""

import numpy as np
import pytest
from naive_als import ARRAY, SEEN, SPARSE, assert_same_model, start_for, true_fit

import tcomp

FIT_FLOOR = 1e-7  # the fit comes from a difference of squares
either_kind = pytest.mark.parametrize("kind", [tcomp.SparseTensor.from_dense, np.asarray], ids=["sparse", "dense"])


def test_duplicates_are_summed():
    model = tcomp.cp_als(tcomp.SparseTensor([[0, 0]] * 3, [1.0, 2.0], (1, 1, 1)), 1)
    assert (model.weights[0], model.fit) == pytest.approx((3, 1), abs=FIT_FLOOR)


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_empty_slices_and_idle_threads(threads):
    model = tcomp.cp_als(tcomp.SparseTensor([[0, 2], [0, 0], [1, 1]], [6.0, 8.0], (4, 2, 2)), 1, threads=threads)
    np.testing.assert_allclose([*model.weights, *model.factors[0][:, 0]], [10, 0.6, 0, 0.8, 0])


@either_kind
@pytest.mark.parametrize("nonneg", [False, True])
def test_singular_gram_matrices(kind, nonneg):
    tensor = kind(np.ones((2, 2, 2)))
    for model in [
        *(tcomp.cp_als(tensor, 2, seed=seed, nonneg=nonneg) for seed in range(20)),
        *tcomp.cp_many(tensor, 2),
    ]:
        assert model.fit == pytest.approx(1, abs=FIT_FLOOR)
        np.testing.assert_allclose(model.todense(), 1, atol=1e-9)


@either_kind
@pytest.mark.parametrize("rank", [5, 170])
def test_a_rank_above_every_length(kind, rank):
    array = np.arange(1.0, 9).reshape(2, 2, 2)
    tensor = kind(array)
    for seed in range(20 if rank == 5 else 1):
        model = tcomp.cp_als(tensor, rank, seed=seed)
        assert model.fit == pytest.approx(1, abs=10 * FIT_FLOOR)
        np.testing.assert_allclose(model.todense(), array, atol=1e-7)


@either_kind
@pytest.mark.parametrize("hidden", [0, 1e6, np.nan])
def test_hidden_cells_do_not_leak(kind, hidden):
    array, mask = np.einsum("i,j,k", [1.0, 2], [1, 3], [1, 5]), np.ones((2, 2, 2), bool)
    array[1, 1, 1], mask[1, 1, 1] = hidden, False
    model = tcomp.cp_als(kind(array), 1, mask=mask, seed=0, tol=0)
    assert model.predict([1, 1, 1]) == pytest.approx(30)


@either_kind
def test_a_dead_component(kind):
    array = np.zeros((2, 2, 2), np.float32)
    array[0, 0, 0] = 5
    tensor = kind(array)
    for seed in range(10):
        weights, factors = model = tcomp.cp_als(tensor, 2, nonneg=True, seed=seed)
        assert all((part >= 0).all() for part in (weights, *factors))
        np.testing.assert_allclose(model.todense(), array, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("extra", [{}, {"line_search": True}, {"nonneg": True}])
def test_components_that_fade_away_stay_finite(dtype, extra):
    array = np.zeros((2,) * 6, dtype)
    array[(0,) * 6], start = 1, [np.array([[1, 1e-4], [0, 1]])] * 6
    model = tcomp.cp_als(array, 2, init=start, reg=0.5, tol=0, max_iters=12, **extra)
    assert model.fit == pytest.approx(true_fit(array, model.todense()), abs=1e-5)


def test_a_zero_column_in_the_start_gets_weight_zero():
    start = start_for(ARRAY.shape, 3)
    start[2][:, 0] = 0
    model = tcomp.cp_als(SPARSE, 3, init=start, update_order=(0, 1, 2))
    assert model.weights[2] == 0 and model.fit == pytest.approx(true_fit(ARRAY, model.todense()))
    np.testing.assert_allclose([np.linalg.norm(factor, axis=0) for factor in model.factors], 1)


@either_kind
def test_a_tensor_of_zeros(kind):
    model = tcomp.cp_als(kind(np.zeros((2, 2, 2))), 2)
    assert (model.fit, model.weights.tolist(), model.todense().any()) == (1, [0, 0], False)


def test_the_seed_alone_decides_the_bits():
    first = tcomp.cp_als(SPARSE, 3)
    np.random.seed(1)
    assert_same_model(tcomp.cp_als(SPARSE, 3, seed=first.seed), first, tolerance=0)
    assert tcomp.cp_als(SPARSE, 3).seed != first.seed


def test_the_callers_arrays_are_left_alone():
    array, start = np.where(SEEN, ARRAY, np.nan), start_for(ARRAY.shape, 3)
    for given in (array, *start):
        given.flags.writeable = False
    assert tcomp.cp_als(array, 3, init=start, max_iters=2).iterations == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rank": 0}, "rank must be a whole number"),
        ({"rank": 2.5}, "rank must be a whole number"),
        ({"rank": 10**9}, "may be used"),
        ({"X": tcomp.SparseTensor([[0]] * 3, [1.0], (2**40, 2, 2))}, "renumber the indices"),
        ({"X": SPARSE.with_values(np.where(SPARSE.values > 1.5, np.nan, 1))}, r"holds nan at \("),
        ({"X": np.full((2, 2), np.inf)}, r"holds inf at \(0, 0\)"),
        ({"X": np.full((2, 2), 3e38, "float32")}, "outside the range of float32"),
        ({"X": ARRAY * 1e60, "dtype": "float32"}, "outside the range of float32"),
        ({"X": ARRAY * 1e-60, "dtype": "float32"}, "outside the range of float32"),
        ({"X": SPARSE.with_values(SPARSE.values * 1e-60), "dtype": "float32"}, "outside the range of float32"),
        ({"X": np.full((2, 2), np.nan)}, "every cell"),
        ({"X": np.ones(3)}, "two or more modes"),
        ({"X": np.ones((3, 0))}, "no empty one"),
        ({"X": ARRAY * 1j}, "float32 or float64"),
        ({"X": "flights.tns"}, "the tensor to decompose"),
        ({"X": ARRAY, "absent": "missing"}, "is for sparse tensors"),
        ({"absent": "unknown"}, "absent must be"),
        ({"dtype": "int32"}, "float32 or float64"),
        ({"mask": SEEN[1:]}, "mask has shape"),
        ({"mask": SEEN * 0.5}, "cannot weight"),
        ({"mask": SEEN & False}, "every cell"),
        ({"max_iters": 0}, "max_iters"),
        ({"tol": np.nan}, "tol must be"),
        ({"reg": -1}, "reg must be"),
        ({"seed": -1}, "seed"),
        ({"nonneg": [3]}, "from 0 to 2"),
        ({"nonneg": 1}, "list of modes"),
        ({"nonneg": [True, False, True]}, "each mode in nonneg"),
        ({"line_search": "no"}, "True or False"),
        ({"callback": 3}, "must be a function"),
        ({"update_order": (0, 1, 1)}, "each of the modes"),
        ({"init": "nvecs"}, "'random', 'svd'"),
        ({"init": start_for(ARRAY.shape, 2)}, r"must be \(9, 3\)"),
        ({"init": start_for((9, 7), 3)}, "has 2 factors"),
        ({"init": [factor * np.inf for factor in start_for(ARRAY.shape, 3)]}, "finite"),
        ({"iterations": 3}, "unknown option 'iterations'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(tcomp.TcompError, match=message):
        tcomp.cp_als(**{"X": SPARSE, "rank": 3} | arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ranks": []}, "empty"),
        ({"ranks": [2, 2]}, "twice"),
        ({"ranks": range(3)}, "at least 1"),
        ({"ranks": range(1, 10**18)}, "limit of 100,000"),
        ({"starts": 0}, "starts"),
        ({"init": start_for(ARRAY.shape, 3)}, "one start"),
    ],
)
def test_bad_arguments_for_many(arguments, message):
    with pytest.raises(tcomp.TcompError, match=message):
        tcomp.cp_many(**{"X": SPARSE, "ranks": 3} | arguments)


@either_kind
@pytest.mark.parametrize("settings", [{}, {"init": "svd"}, {"absent": "zero", "tol": 0, "line_search": True}])
def test_a_start_that_the_constraint_kills_is_revived(kind, settings):
    array = -np.ones((2, 3, 3))
    array[:, 1, 1] = 2
    for model in tcomp.cp_many(kind(array), [1, 2], 8, seed=0, nonneg=True, max_iters=20, **settings):
        np.testing.assert_allclose(model.todense(), np.maximum(array, 0), atol=1e-4)


def test_a_component_stays_dead_if_no_cell_is_positive():
    model = tcomp.cp_als(-np.ones((2, 3, 3)), 1, nonneg=True)
    assert (model.weights[0], model.converged) == (0, True)
