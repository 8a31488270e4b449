"""Whole runs of `cp_als` against a naive ALS, pyttb and published fits."""

from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from naive_als import ARRAY, SPARSE, assert_like_naive, assert_same_model, start_for, thinned, true_fit

import tcomp
from tcomp.api.options import resolve
from tcomp.decompose.als.updates.dense import DenseUpdate, Extrapolation

START = start_for(ARRAY.shape, 3)
DATA = Path(__file__).parents[4] / "shared" / "data"
either_kind = pytest.mark.parametrize("X", [SPARSE, ARRAY], ids=["sparse", "dense"])


@either_kind
@pytest.mark.parametrize("order", [*permutations(range(3))])
def test_every_update_order(X, order):
    model = tcomp.cp_als(X, 3, init=START, max_iters=6, tol=0, update_order=order)
    assert (model.update_order, model.iterations, model.converged) == (order, 6, False)
    assert_like_naive(model, ARRAY, START)


@pytest.mark.parametrize("order", [*permutations(range(4))])
def test_every_update_order_of_four_modes_over_one_copy(order):
    """One copy with few threads makes the planner memoize, so a stale partial would show."""
    array, start = thinned((4, 4, 4, 4)), start_for((4, 4, 4, 4), 2)
    tensor = tcomp.SparseTensor.from_dense(array)
    model = tcomp.cp_als(tensor, 2, init=start, max_iters=3, tol=0, update_order=order, copies="one", threads=1)
    assert_like_naive(model, array, start)


@pytest.mark.parametrize("shape", [(8, 6), (5, 1, 6), (3, 4, 2, 5, 3)])
@pytest.mark.parametrize("kind", [tcomp.SparseTensor.from_dense, np.asarray], ids=["sparse", "dense"])
def test_other_orders(shape, kind):
    array, start = thinned(shape), start_for(shape, 2)
    assert_like_naive(tcomp.cp_als(kind(array), 2, init=start, max_iters=4, tol=0), array, start)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (2, 0, 3, 1)])
def test_dense_kernels_read_any_layout_in_place(axes):
    """So many runs are promised that even this small tensor gets generated code and a dimension tree."""
    array = thinned((9, 7, 11, 3)[: len(axes)]).transpose(axes)
    start = start_for(array.shape, 5)
    model = tcomp.cp_als(array, 5, init=start, max_iters=4, tol=0, runs=10**6)
    assert_like_naive(model, array, start)


def test_a_strided_integer_array():
    array = np.arange(18 * 7 * 11).reshape(18, 7, 11)[::-2] % 5
    model = tcomp.cp_als(array, 3, init=START, max_iters=4, tol=0)
    assert model.factors[0].dtype == np.float64
    assert_like_naive(model, array, START)


def test_against_pyttb():
    pyttb = pytest.importorskip("pyttb")
    tensor = pyttb.tensor(ARRAY).to_sptensor()
    model = tcomp.cp_als(tensor, 3, init=pyttb.ktensor(START), max_iters=20, tol=0)
    settings = {"maxiters": 20, "stoptol": 0, "printitn": 0, "dimorder": list(model.update_order)}
    theirs, _, record = pyttb.cp_als(tensor, 3, init=pyttb.ktensor(START), **settings)
    assert model.fit == pytest.approx(record["fit"], abs=1e-8)
    np.testing.assert_allclose(model.to_pyttb().full().data, theirs.full().data, atol=1e-7)


@pytest.mark.skipif(not DATA.is_dir(), reason="the amino and serology data are not part of the project")
@pytest.mark.parametrize(
    ("name", "fits"), [("amino", {1: 0.4032588, 2: 0.6363174, 3: 0.9749515}), ("covid_serology", {2: 0.4941017})]
)
def test_published_fits(name, fits):
    models = tcomp.cp_many(np.load(DATA / f"{name}.npy"), fits, 3, seed=0, tol=1e-11, max_iters=2000)
    assert {rank: models.best(rank).fit for rank in fits} == pytest.approx(fits, abs=1e-7)


@either_kind
def test_float32_stays_float32(X):
    model = tcomp.cp_als(X.astype("float32"), 3, init=START, max_iters=6, tol=0)
    assert {array.dtype.name for array in (model.weights, *model.factors)} == {"float32"}
    assert_like_naive(model, ARRAY, START, 1e-5)
    assert_same_model(tcomp.cp_als(X, 3, init=START, max_iters=6, tol=0, dtype="float32"), model, 1e-6)


@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1e-200), ("f8", 1e200), ("f4", 1e-30), ("f4", 1e30)])
def test_the_unit_of_the_values_does_not_matter(dtype, scale):
    plain, scaled = (tcomp.cp_als((ARRAY * by).astype(dtype), 3, seed=0, max_iters=6) for by in (1, scale))
    assert scaled.fit == pytest.approx(plain.fit, abs=1e-5)
    np.testing.assert_allclose(scaled.weights / scale, plain.weights, rtol=1e-4)


@either_kind
def test_standard_form_and_record(X):
    model = tcomp.cp_als(X, 3, init=[-START[0], START[1] - 0.5, START[2]], tol=1e-4)
    weights, factors = model
    assert list(weights) == sorted(weights, reverse=True) and weights[-1] > 0
    np.testing.assert_allclose([np.linalg.norm(factor, axis=0) for factor in factors], 1)
    assert all((factor.max(axis=0) == abs(factor).max(axis=0)).all() for factor in factors[:-1])
    assert model.fit == pytest.approx(true_fit(ARRAY, model.todense()), abs=1e-12)
    assert model.loss == pytest.approx(((ARRAY - model.todense()) ** 2).sum())
    np.testing.assert_allclose(model.predict(SPARSE.coords), model.todense()[ARRAY != 0])
    changes = np.diff([step.fit for step in model.history])
    assert model.converged and model.seed is None and abs(changes[-1]) < 1e-4 <= changes[:-1].min()


def test_a_long_mode_in_standard_form():
    array = thinned((30_000, 2, 3)) - 0.7
    model = tcomp.cp_als(array, 5, seed=0, max_iters=2)
    assert (model.factors[0].max(axis=0) == abs(model.factors[0]).max(axis=0)).all()
    assert model.fit == pytest.approx(true_fit(array, model.todense()), abs=1e-9)


def test_a_model_as_the_start_goes_on_from_it():
    half = tcomp.cp_als(SPARSE, 3, init=START, max_iters=3, tol=0)
    fits = [tcomp.cp_als(SPARSE, 3, init=init, max_iters=n, tol=0).fit for init, n in ((half, 3), (START, 6))]
    assert fits[0] == pytest.approx(fits[1], abs=1e-12)
    assert tcomp.cp_als(SPARSE, 3, init=tuple(half), max_iters=3, tol=0).fit == fits[0]


def test_a_callback_sees_each_iteration_and_can_stop_the_run():
    seen = []

    def watch(model):
        seen.append(model)
        return np.int64(model.iterations) == 4

    model = tcomp.cp_als(SPARSE, 3, init=START, max_iters=6, tol=0, callback=watch)
    assert (model.iterations, model.converged) == (4, False)
    for earlier in seen:  # none of them changed as the run went on
        assert_like_naive(earlier, ARRAY, START)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 5000, 1), "f8"),
        ((1, 3001, 32), "f8"),
        ((7, 101, 13), "f8"),
        ((2, 999, 13), "f4"),
        ((1, 49, 3), "f4"),
        ((1, 400, 170), "f8"),
        ((1, 1, 10), "f8"),
        ((1, 1501, 64), "f8"),
        ((1, 2003, 33), "f4"),
    ],
)
@pytest.mark.parametrize("extrapolates", [False, True])
@pytest.mark.parametrize("roughly", [False, True])
def test_the_dense_update(shape, dtype, extrapolates, roughly):
    generator, (panels, _, width) = np.random.default_rng(0), shape
    old, right = generator.integers(-3, 4, shape), generator.integers(-3, 4, (panels, width, width))
    factor, gram, inner = old.astype(dtype), np.empty(right.shape), np.empty((panels, width))
    before, steps = generator.integers(-3, 4, shape), generator.integers(0, 3, (panels, width)) / 2 * extrapolates
    extrapolation = Extrapolation(before.astype(dtype), steps) if extrapolates else None
    DenseUpdate(factor, right.astype(float), gram, inner, resolve({"threads": 2}, 1).machine, extrapolation)(roughly)
    solved = old @ right
    np.testing.assert_array_equal(factor, new := solved + steps[:, None] * (solved - before))
    assert not extrapolates or np.array_equal(extrapolation.solved, solved)
    np.testing.assert_array_equal(gram, new.mT @ new)
    np.testing.assert_array_equal(inner, (old * new).sum(axis=1))


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 16), (16, 32), (32, 16), (64, 32)])
def test_a_float32_gram_matrix_is_rough_only_if_that_is_allowed(vector_bytes, registers):
    machine = resolve({"threads": 2}, 1).machine
    machine = replace(machine, target=replace(machine.target, vector_bytes=vector_bytes, vector_registers=registers))
    factor, gram = np.random.default_rng(0).random((1, 20_001, 21), np.float32), np.empty((1, 21, 21))
    wide = factor.astype(float)
    update = DenseUpdate(factor, np.eye(21)[None], gram, None, machine)
    update(roughly=True)
    assert 1e-12 < np.abs(gram / (wide.mT @ wide) - 1).max() < 1e-7
    update()
    np.testing.assert_allclose(gram, wide.mT @ wide, rtol=1e-13)
