"""Tucker decomposition, against TensorLy, pyttb, a plain HOOI and planted models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tcomp
from tcomp.decompose.tucker import chains, subspace
from tcomp.errors import MemoryLimitError, OptionError, ShapeError, UnsupportedError

RNG = np.random.default_rng(0)
ARRAY = RNG.random((12, 9, 7)) * (RNG.random((12, 9, 7)) < 0.4)
SPARSE = tcomp.SparseTensor.from_dense(ARRAY)
RANKS = 3, 4, 2
START = [RNG.random(shape) for shape in zip(ARRAY.shape, RANKS, strict=True)]
FOUR_SWEEPS = {"init": START, "max_iters": 4, "tol": 0}


def planted(shape, ranks):
    factors = [RNG.standard_normal(pair) for pair in zip(shape, ranks, strict=True)]
    return tcomp.TuckerModel(RNG.standard_normal(ranks), factors).todense()


def assert_is_true(model, array):
    residual = np.linalg.norm(model.todense() - array)
    assert model.fit == pytest.approx(1 - residual / np.linalg.norm(array), abs=1e-7)
    for factor in model.factors:
        assert_allclose(factor.T @ factor, np.eye(factor.shape[1]), atol=1e-12)


@pytest.mark.parametrize("tensor", [ARRAY, np.asfortranarray(ARRAY), SPARSE], ids=["dense", "by columns", "sparse"])
def test_it_repeats_tensorly_from_the_same_start(tensor):
    tensorly = pytest.importorskip("tensorly")
    theirs = tensorly.decomposition.tucker(ARRAY, RANKS, init=(np.ones(RANKS), list(START)), n_iter_max=4, tol=0)
    model = tcomp.tucker(tensor, RANKS, **FOUR_SWEEPS)
    assert_allclose(tensorly.tucker_to_tensor(model), tensorly.tucker_to_tensor(theirs), atol=1e-10)
    assert_allclose(model.to_tensorly().to_tensor(), model.todense(), atol=1e-12)
    assert model.loss == pytest.approx(((model.todense() - ARRAY) ** 2).sum())
    assert_is_true(model, ARRAY)


def test_it_repeats_pyttb_from_the_same_start():
    pyttb = pytest.importorskip("pyttb")
    theirs = pyttb.tucker_als(pyttb.tensor(ARRAY), list(RANKS), stoptol=0, maxiters=4, init=list(START), printitn=0)[0]
    assert_allclose(tcomp.tucker(SPARSE, RANKS, **FOUR_SWEEPS).to_pyttb().double(), theirs.double(), atol=1e-8)


@pytest.mark.parametrize("ranks", [(2, 3, 2), (4, 5, 3), (7, 2, 2)])
@pytest.mark.parametrize("init", [None, "random"])
def test_a_planted_model_is_found_even_with_ranks_to_spare(ranks, init):
    array = planted(ARRAY.shape, (2, 2, 2))
    model = tcomp.tucker(array, ranks, init=init, seed=0)
    assert model.converged and model.iterations < 6 and model.ranks == ranks
    assert_allclose(model.todense(), array, atol=1e-9)
    assert_is_true(model, array)


def test_a_tolerance_chooses_the_ranks():
    array = planted((40, 5, 6), (4, 2, 3))
    assert tcomp.tucker(array, 1e-6).ranks == (4, 2, 3)
    loose, tight = (tcomp.tucker(ARRAY, tolerance) for tolerance in (0.7, 0.3))
    assert loose.fit >= 0.3 and tight.fit >= 0.7 and loose.core.size < tight.core.size < ARRAY.size


def test_krylov_steps_and_runs_of_rows_reach_the_same_optimum(monkeypatch):
    array = planted((90, 9, 7), (3, 4, 4)) + 0.3 * RNG.standard_normal((90, 9, 7))
    exact = tcomp.tucker(array, (3, 4, 4), seed=0)
    monkeypatch.setattr(subspace, "_EXACT", 2)
    monkeypatch.setattr(subspace, "CHUNK", 2)
    model = tcomp.tucker(array, (3, 4, 4), seed=0)
    assert model.fit == pytest.approx(exact.fit, abs=1e-7)
    assert_is_true(model, array)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_chain_that_does_not_fit_is_made_in_blocks(is_sparse, monkeypatch):
    shape, cells = (8000, 10, 10), 4000
    tensor = tcomp.SparseTensor([RNG.integers(length, size=cells) for length in shape], RNG.random(cells), shape)
    tensor, settings = (
        tensor if is_sparse else tensor.todense(),
        {"init": "random", "seed": 0, "max_iters": 2, "tol": 0},
    )
    whole, blocked, in_blocks = tcomp.tucker(tensor, (2, 9, 9), **settings), [], chains.Chains._in_blocks
    monkeypatch.setattr(chains.Chains, "_in_blocks", lambda *given: blocked.append(1) or in_blocks(*given))
    model = tcomp.tucker(tensor, (2, 9, 9), memory_limit=4_000_000, **settings)
    assert blocked
    assert_allclose(model.todense(), whole.todense(), atol=1e-9)


def test_extreme_scales_and_single_precision():
    model = tcomp.tucker(ARRAY, RANKS, **FOUR_SWEEPS)
    for scale in (1e-200, 1e200):
        assert_allclose(tcomp.tucker(ARRAY * scale, RANKS, **FOUR_SWEEPS).core / scale, model.core, atol=1e-9)
    single = tcomp.tucker(ARRAY.astype(np.float32), RANKS, **FOUR_SWEEPS)
    assert single.core.dtype == single.factors[0].dtype == np.float32
    assert single.fit == pytest.approx(model.fit, abs=1e-5)
    assert not tcomp.tucker(np.zeros((4, 3, 2)), 2).core.any()


def test_cells_are_predicted_by_coordinates_and_by_labels():
    tensor = SPARSE.with_labels({"shop": list("abcdefghijkl"), "day": range(1, 10), "hour": None})
    model = tcomp.tucker(tensor, RANKS, **FOUR_SWEEPS)
    assert_allclose(model.predict(SPARSE.coords), model.todense()[tuple(SPARSE.coords)])
    assert model.predict({"shop": "c", "day": 2, "hour": 5}) == pytest.approx(model.todense()[2, 1, 5])
    assert model.to_frames()["day"].shape == (9, 4)


@pytest.mark.parametrize(
    ("tensor", "ranks", "settings", "error", "message"),
    [
        (ARRAY, 8, {}, ShapeError, r"mode 2 has length 7, so its rank cannot be 8; try ranks=\[8, 8, 7\]"),
        (ARRAY, [2, 2], {}, ShapeError, "ranks has 2 items, but the tensor has 3 modes"),
        (ARRAY, [2, 0, 2], {}, OptionError, "each rank must be"),
        (ARRAY, 2.0, {}, OptionError, "whole numbers, or a tolerance"),
        (SPARSE, 0.1, {}, OptionError, "a tolerance needs dense data"),
        (ARRAY, 2, {"init": START}, ShapeError, "factor 0 of init"),
        (np.where(ARRAY, ARRAY, np.nan), 2, {}, UnsupportedError, "missing cells"),
        (SPARSE, 7, {"memory_limit": 10_000}, MemoryLimitError, "Tucker"),
    ],
)
def test_bad_input_is_refused(tensor, ranks, settings, error, message):
    with pytest.raises(error, match=message):
        tcomp.tucker(tensor, ranks, **settings)


def test_a_nearly_exact_fit_has_its_true_loss():
    rng = np.random.default_rng(0)
    exact = np.einsum("ir,jr,kr->kij", *rng.random((3, 20, 2)))
    data = (exact + 1e-5 * rng.standard_normal(exact.shape)).astype(np.float32).transpose(1, 2, 0)
    model = tcomp.tucker(data, 1e-3)
    assert model.loss == pytest.approx(np.square(model.todense() - data).sum(), rel=0.01)


def test_ranks_in_a_dict_are_refused():
    with pytest.raises(tcomp.TcompError, match="order of the modes"):
        tcomp.tucker(np.ones((3, 3)), {1: 3, 2: 3})


def test_the_hosvd_keeps_to_the_memory_limit():
    data, settings = np.random.default_rng(0).random((4, 300, 300)), {"memory_limit": 2_000_000, "seed": 0}
    with pytest.raises(MemoryLimitError, match=r"the HOSVD.*init='random'"):
        tcomp.tucker(data, 4, init="svd", **settings)
    assert_is_true(tcomp.tucker(data, 4, max_iters=1, tol=0, **settings), data)
