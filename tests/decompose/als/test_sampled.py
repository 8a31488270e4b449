"""Sampled ALS: its index, its draws, and the runs that `samples=` gives."""

import math
import tracemalloc

import numpy as np
import pytest

import tcomp
from tcomp.cli import main
from tcomp.decompose.als.sampled import fibres
from tcomp.decompose.als.sampled.leverage import drawn_rows, leverage_chances
from tcomp.decompose.budget import Budget
from tcomp.errors import MemoryLimitError, OptionError, UnsupportedError


def planted(shape, rank=3):
    generator = np.random.default_rng(0)
    factors = [generator.random((length, rank)) ** 3 * (generator.random((length, rank)) < 0.4) for length in shape]
    return tcomp.SparseTensor.from_dense(sum(math.prod(np.ix_(*(f[:, r] for f in factors))) for r in range(rank)))


X = planted((60, 50, 40))


def true_fit(model, tensor):
    columns = ([factor[:, r].astype(float) for factor in model.factors] for r in range(model.rank))
    dense = sum(weight * math.prod(np.ix_(*vectors)) for weight, vectors in zip(model.weights, columns, strict=True))
    return 1 - np.linalg.norm(tensor.todense() - dense) / tensor.norm()


def assert_same_bits(model, other):
    for ours, theirs in zip([model.weights, *model.factors], [other.weights, *other.factors], strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("mode", range(3))
@pytest.mark.parametrize("keys", ["numbers", "hashes", "collisions"])
def test_the_index_finds_each_fibre(mode, keys, monkeypatch):
    if keys == "collisions":
        monkeypatch.setattr(fibres, "hashed", lambda columns, dtype: (sum(columns.values()) % 7).astype(dtype) << 60)
    roomy = X if keys == "numbers" else tcomp.SparseTensor(X.coords, X.values, (2**30,) * 3)
    generator = np.random.default_rng(1)
    wanted = {axis: generator.integers(X.shape[axis], size=50) for axis in range(3) if axis != mode}
    found = fibres.FibreIndex(roomy._entries, mode).matrix(wanted, Budget())
    found.resize(50, X.shape[mode])
    np.testing.assert_array_equal(found.toarray(), np.moveaxis(X.todense(), mode, -1)[tuple(wanted.values())])


def test_scores_are_those_of_the_column_space():
    factor = np.random.default_rng(0).random((20, 3))
    expected = (np.linalg.qr(factor)[0] ** 2).sum(axis=1) / 3
    np.testing.assert_allclose(leverage_chances(np.hstack([factor, factor[:, :1]])), expected)


def test_heavy_rows_are_certain_and_the_others_unbiased():
    generator, rounds = np.random.default_rng(0), 1000
    chances = {0: np.array([0.1, 0.6, 0.3]), 2: np.array([0.5, 0.5]), 3: np.array([0.15, 0.7, 0.15])}
    totals = np.zeros((rounds, 3, 2, 3))
    for total in totals:
        rows, weights = drawn_rows(chances, 25, generator)
        np.add.at(total, tuple(rows.values()), weights)
    np.testing.assert_array_equal((totals == 1).all(axis=0), math.prod(np.ix_(*chances.values())) >= 1 / 25)
    np.testing.assert_allclose(totals.mean(axis=0), 1, atol=0.3)
    assert totals.mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    ("shape", "dtype"), [(X.shape, "float64"), ((90, 80), "float32"), ((20, 15, 18, 12), "float64")]
)
def test_a_planted_model_is_found_and_its_fit_is_exact(shape, dtype):
    tensor = planted(shape)
    model = tcomp.cp_als(tensor, 3, samples=200, seed=0, dtype=dtype)
    assert model.iterations <= 2 and (not model.converged or model.fit > 1 - 1e-7) and model.weights.dtype == dtype
    assert model.fit > 0.995
    assert model.fit == pytest.approx(true_fit(model, tensor), abs=1e-6 if dtype == "float64" else 2e-3)


def test_the_sampled_iterations_do_the_work():
    first = tcomp.cp_als(X, 3, samples=60, seed=0).history[0].fit
    assert first > 0.995 > tcomp.cp_als(X, 3, seed=0, max_iters=2).history[0].fit


def test_given_limits_govern_the_exact_sweeps():
    assert tcomp.cp_als(X, 3, samples=60, seed=0, max_iters=5, tol=0).iterations == 5
    assert tcomp.cp_als(X, 3, samples=60, seed=0, tol=1e-5).converged


def test_the_seed_decides_the_bits():
    model = tcomp.cp_als(X, 3, samples=60)
    assert_same_bits(model, tcomp.cp_als(X, 3, samples=60, seed=model.seed))
    assert not np.array_equal(model.factors[0], tcomp.cp_als(X, 3, samples=60, seed=model.seed + 1).factors[0])


@pytest.mark.parametrize(
    "tensor",
    [
        tcomp.SparseTensor([[3], [2], [1]], [2.0], X.shape),
        tcomp.SparseTensor(np.tile(np.arange(40), (3, 1)), np.arange(1, 41), X.shape),
        tcomp.SparseTensor(X.coords, X.values * 1e200, X.shape),
        planted((60, 50, 2)),
    ],
)
def test_awkward_tensors_get_their_true_fit(tensor):
    model = tcomp.cp_als(tensor, 3, samples=20, seed=0)
    scale = tensor.norm()
    small = tcomp.CPModel(model.weights / scale, model.factors)
    assert 0 < model.fit == pytest.approx(true_fit(small, tensor.with_values(tensor.values / scale)), abs=1e-6)


@pytest.mark.parametrize("count", [0, X.nnz])
def test_a_tensor_of_zeros(count):
    model = tcomp.cp_als(tcomp.SparseTensor(X.coords[:, :count], np.zeros(count), X.shape), 3, samples=20, seed=0)
    assert model.fit == 1
    assert not model.weights.any()


@pytest.mark.parametrize("limits", [{}, {"max_iters": 9}, {"max_iters": 4, "tol": 0, "accelerate": False}])
def test_a_checkpoint_resumes_only_the_same_run(limits, tmp_path):
    def interrupt(model):
        if model.iterations == 2:
            raise KeyboardInterrupt

    settings = {"seed": 0, "checkpoint": tmp_path, **limits}
    with pytest.raises(KeyboardInterrupt):
        tcomp.cp_als(X, 3, samples=60, callback=interrupt, **settings)
    for samples, cause in [(61, "another number of samples"), (None, "another method")]:
        with pytest.raises(OptionError, match=cause):
            tcomp.cp_als(X, 3, samples=samples, **settings)
    assert_same_bits(tcomp.cp_als(X, 3, samples=60, **settings), tcomp.cp_als(X, 3, samples=60, seed=0, **limits))


def test_memory_stays_within_the_least_limit_that_is_accepted():
    tensor, limit = planted((250, 200, 150)), 8e6
    with pytest.raises(MemoryLimitError, match="sampled ALS needs"):
        tcomp.cp_als(tensor, 3, samples=2000, memory_limit=limit)
    while True:
        try:
            tcomp.cp_als(tensor, 3, samples=2000, seed=0, memory_limit=(limit := limit * 1.2))
            break
        except MemoryLimitError:
            assert limit < 1e9
    tracemalloc.start()
    try:
        tcomp.cp_als(tensor, 3, samples=2000, seed=0, memory_limit=limit)
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("tensor", "settings", "error", "cause"),
    [
        (X.todense(), {}, UnsupportedError, "for sparse tensors"),
        (X, {"absent": "missing"}, UnsupportedError, "missing cells"),
        (X, {"nonneg": True}, UnsupportedError, "nonneg"),
        (X, {"device": "cuda"}, UnsupportedError, "sampled ALS is not available"),
        (X, {"init": "svd"}, OptionError, "its own start"),
        (X, {"samples": 2}, OptionError, "at least 3"),
        (X, {"samples": True}, OptionError, "whole number"),
        (X, {"samples": 10**15}, MemoryLimitError, "lower samples"),
    ],
)
def test_refusals(tensor, settings, error, cause):
    with pytest.raises(error, match=cause):
        tcomp.cp_als(tensor, 3, **{"samples": 60} | settings)


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tcomp.write("t.tcomp", X)
    command = ["cpd", "t.tcomp", "-r", "3", "--seed", "0", "--samples"]
    assert main([*command, "60", "-o", "m.npz"]) == 0
    assert_same_bits(tcomp.read("m.npz"), tcomp.cp_als(X, 3, samples=60, seed=0))
    for flags, cause in [(["60,5"], "one count"), (["60", "--starts", "2"], "fits one model")]:
        assert main([*command, *flags]) == 1
        assert cause in capsys.readouterr().err
