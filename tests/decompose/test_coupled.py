"""Coupled models, against a plain ALS in NumPy and planted models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tcomp
from tcomp.errors import OperandError, OptionError, ShapeError

RNG = np.random.default_rng(0)
LENGTHS = dict(zip("ijkl", (11, 8, 6, 7), strict=True))
FACTORS = {letter: RNG.random((length, 3)) ** 2 for letter, length in LENGTHS.items()}
START = {letter: RNG.random((length, 3)) for letter, length in LENGTHS.items()}


def tensor_of(term, factors=FACTORS, weights=(1, 1, 1)):
    return np.einsum(f"r,{','.join(letter + 'r' for letter in term)}->{term}", weights, *map(factors.get, term))


X, Y = (tensor_of(term) + 0.01 * RNG.standard_normal([LENGTHS[n] for n in term]) for term in ("ijk", "li"))


def plain_als(tensors, masks, weights, order, sweeps):
    factors = dict(START)
    for letter in order * sweeps:
        normal, right = 0, 0
        for term, tensor, mask, weight in zip(("ijk", "li"), tensors, masks, weights, strict=True):
            if letter in term:
                others = [other for other in term if other != letter]
                r, s = ("".join(f",{other}{column}" for other in others) for column in "rs")
                matrices = [factors[other] for other in others]
                right += weight * np.einsum(f"{term}{r}->{letter}r", tensor * mask, *matrices)
                normal += weight * np.einsum(f"{term}{r}{s}->{letter}rs", mask, *matrices, *matrices)
        factors[letter] = np.linalg.solve(normal, right[..., None])[..., 0]
    return tensor_of("ijk", factors), tensor_of("li", factors)


def assert_is_true(models, tensors, weights=(1, 1)):
    errors = [np.nansum((model.todense() - tensor) ** 2) for model, tensor in zip(models, tensors, strict=True)]
    assert_allclose([model.loss for model in models], errors, atol=1e-10)
    assert models.loss == pytest.approx(np.dot(errors, weights), abs=1e-10)
    norm = np.dot([np.nansum(tensor**2) for tensor in tensors], weights)
    assert models.fit == pytest.approx(1 - np.sqrt(models.loss / norm))


@pytest.mark.parametrize("missing", [(), (0,), (0, 1)])
def test_it_is_plain_als_from_a_given_start(missing):
    masks = [1.0 * (RNG.random(one.shape) > 0.2 * (n in missing)) for n, one in enumerate((X, Y))]
    settings = {"weights": [1, 5], "init": list(START.values()), "max_iters": 3, "tol": 0, "mask": masks}
    models = tcomp.coupled("ijk,li", [X, Y], 3, **settings)
    assert_allclose(models.todense()[0], (expected := plain_als([X, Y], masks, [1, 5], "ikjl", 3))[0], atol=1e-6)
    assert_allclose(models.todense()[1], expected[1], atol=1e-6)
    assert_is_true(models, [np.where(mask, one, np.nan) for mask, one in zip(masks, (X, Y), strict=True)], [1, 5])


def test_a_planted_model_is_found_and_its_factor_is_shared():
    tensor, matrix = models = tcomp.coupled("ijk,li", [tcomp.SparseTensor.from_dense(X), Y], 3, seed=0)
    assert models.converged and np.array_equal(tensor.factors[0], matrix.factors[1])
    assert tcomp.factor_match(matrix, (None, [FACTORS["l"], FACTORS["i"]])) > 0.9  # Alone, a matrix would not tell.
    assert_is_true(models, [X, Y])
    again = tcomp.coupled("ijk,li", [X, Y], 3, init=models, max_iters=1)
    assert again.fit == pytest.approx(models.fit, abs=1e-7)


@pytest.mark.parametrize(("weights", "nonneg"), [((5, -2, 0), False), ((500, 20, 0), True)])
def test_a_tensor_whose_modes_are_all_shared_has_its_own_weights(weights, nonneg):
    tensors = [tensor_of("ijk"), tensor_of("ji", weights=weights) / max(weights)]
    models = tcomp.coupled("ijk,ji", tensors, 3, seed=0, nonneg=nonneg)
    assert models.fit > 0.999 and (not nonneg or models[1].weights.min() >= 0)
    assert_is_true(models, tensors)


def test_constraints_and_fixed_modes_hold():
    wanted = {"i": ["nonneg", ("l1", 1e-3)], "j": "simplex", "l": "unimodal"}
    models = tcomp.coupled("ijk,li", [X, Y], 3, constraints=wanted, fixed=["k"], init=[*FACTORS.values()], max_iters=20)
    (i, j, k), falls = models[0].factors, np.diff(models[1].factors[0], axis=0) < 0
    assert i.min() >= 0 and np.array_equal(k, FACTORS["k"])
    assert_allclose(j.sum(axis=0), 1)
    assert not (np.logical_or.accumulate(falls) & (np.diff(models[1].factors[0], axis=0) > 0)).any()
    assert_is_true(models, [X, Y])


def test_tensors_on_far_scales_are_balanced_by_weights():
    plain = tcomp.coupled("ijk,li", [X, Y], 3, seed=0, max_iters=5, tol=0)
    scaled = tcomp.coupled("ijk,li", [X * 1e100, Y], 3, weights=[1e-200, 1], seed=0, max_iters=5, tol=0)
    assert_allclose([model.fit for model in scaled], [model.fit for model in plain], rtol=1e-7)


def test_shared_modes_are_aligned_by_label():
    pandas, names, order = pytest.importorskip("pandas"), np.array(list("abcdefghijk")), RNG.permutation(11)
    tensor = tcomp.SparseTensor.from_dense(X).with_labels({"user": names, "day": None, "hour": None})
    frame, settings = pandas.DataFrame(Y[:, order], columns=names[order]), {"seed": 0, "max_iters": 5, "tol": 0}
    models = tcomp.coupled("ijk,li", [tensor, frame], 3, **settings)
    assert models[0].mode_names == ("user", "day", "hour") and list(models[1].labels[1]) == list(names)
    assert_is_true(models, [X, Y])
    with pytest.warns(UserWarning, match="lacks 2 of the 11 labels; their cells are missing"):
        fewer = tcomp.coupled("ijk,li", [tensor, frame.drop(columns=["c", "f"])], 3, **settings)
    assert_is_true(fewer, [X, np.where(np.isin(names, ["c", "f"]), np.nan, Y)])
    with pytest.raises(OperandError, match="no label in common"):
        tcomp.coupled("ijk,li", [tensor, frame.rename(columns=str.upper)], 3)


def test_consecutive_identifiers_are_labels_too():
    pandas = pytest.importorskip("pandas")
    frames = [pandas.DataFrame(Y, index=pandas.RangeIndex(first, first + 7)) for first in (5, 8)]
    with pytest.warns(UserWarning, match="lacks 3 of the 10 labels"):
        assert tcomp.coupled("ij,ik", frames, 1, max_iters=1, tol=0).labels[0].tolist() == list(range(5, 15))


def test_many_matrices_may_share_a_mode():
    matrices = [FACTORS["i"] @ RNG.random((3, 2)) for _ in range(18)]
    models = tcomp.coupled(",".join("a" + letter for letter in "bcdefghijklmnopqrs"), matrices, 3, seed=0, max_iters=40)
    assert min(model.fit for model in models) > 0.999


@pytest.mark.parametrize(
    ("subscripts", "settings", "error", "message"),
    [
        ("ijk,il", {}, ShapeError, "'i' has lengths 11 as mode 0 of tensor 0 and 7 as mode 0 of tensor 1"),
        ("ij,li", {}, ShapeError, "tensor 0 has 3 modes, but its subscripts are 'ij'"),
        ("ijk", {}, OptionError, "is for 1 tensor, not 2"),
        ("ijk,li->l", {}, OptionError, "a letter for each mode"),
        ("ijj,li", {}, OptionError, "repeats a letter"),
        ("ijk,li", {"weights": [1, -1]}, OptionError, "above 0, not -1"),
        ("ijk,li", {"mask": [None, np.ones((2, 2))]}, ShapeError, "tensor 1: mask has shape"),
        ("ijk,li", {"constraints": {"m": "nonneg"}}, OptionError, "'i', 'j', 'k', 'l', not 'm'"),
    ],
)
def test_bad_input_is_refused(subscripts, settings, error, message):
    with pytest.raises(error, match=message):
        tcomp.coupled(subscripts, [X, Y], 3, **settings)
