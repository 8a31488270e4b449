"""A CP model stands for the same tensor after it is handed to another library."""

import copy
import dataclasses
import pickle
import weakref

import numpy as np
import pytest

import tcomp

RANDOM = np.random.default_rng(0)
MODEL = tcomp.CPModel(np.array([2.0, 0.3]), [RANDOM.normal(size=(length, 2)) for length in (2, 3, 4)])


def test_a_model_converts_to_pyttb():
    pytest.importorskip("pyttb")
    np.testing.assert_allclose(MODEL.to_pyttb().full().data, MODEL.todense())


def test_a_model_converts_to_tensorly():
    pytest.importorskip("tensorly")
    np.testing.assert_allclose(MODEL.to_tensorly().to_tensor(), MODEL.todense())


def test_tensorly_starts_from_a_model_and_permutes_one():
    tensorly = pytest.importorskip("tensorly")
    before = MODEL.todense()
    resumed = tensorly.decomposition.parafac(before, 2, init=MODEL, n_iter_max=1)
    np.testing.assert_allclose(resumed.to_tensor(), before, atol=1e-9)
    swapped = tcomp.CPModel(MODEL.weights[::-1], [factor[:, ::-1] for factor in MODEL.factors])
    for given in (swapped, [swapped]):
        permuted, _ = tensorly.cp_tensor.cp_permute_factors(MODEL, given)
        np.testing.assert_array_equal(permuted.weights, MODEL.weights)
    assert swapped.weights.tolist() == [0.3, 2.0]
    np.testing.assert_array_equal(MODEL.todense(), before)


@pytest.mark.parametrize("library", ["pyttb", "tensorly"])
def test_another_librarys_model_is_written(tmp_path, library):
    pytest.importorskip(library)
    tcomp.write(tmp_path / "model.npz", getattr(MODEL, f"to_{library}")())
    np.testing.assert_array_equal(tcomp.read(tmp_path / "model.npz").todense(), MODEL.todense())


def test_a_model_is_a_pair_that_compares_by_identity():
    pickled = [pickle.loads(pickle.dumps(MODEL, protocol)) for protocol in range(pickle.HIGHEST_PROTOCOL + 1)]
    twins = [copy.copy(MODEL), copy.deepcopy(MODEL), dataclasses.replace(MODEL, seed=1), *pickled]
    assert len({MODEL, *twins}) == len(twins) + 1
    for twin in twins:
        assert twin != MODEL and len(twin) == 2
        assert twin[0] is twin.weights and tuple(twin)[1] is twin.factors
        np.testing.assert_array_equal(twin.todense(), MODEL.todense())


def test_a_model_is_one_object_to_python():
    assert weakref.ref(MODEL)() is MODEL
    assert repr(MODEL) == "%s" % MODEL  # noqa: UP031
    assert type(dataclasses.replace(MODEL, seed=1)) is tcomp.CPModel


def test_a_released_pickle_of_protocol_0_loads():
    opening = b"ccopy_reg\n_reconstructor\n(ctcomp.formats.model\nCPModel\nc__builtin__\nobject\nNtR"
    state = pickle.dumps({"weights": MODEL.weights, "factors": MODEL.factors, "_spread": None}, 0)
    np.testing.assert_array_equal(pickle.loads(opening + state[:-1] + b"b.").todense(), MODEL.todense())


def test_tensorly_starts_from_the_other_models():
    theirs, dense = pytest.importorskip("tensorly.decomposition"), MODEL.todense()
    start = tcomp.tucker(dense, 2)
    np.testing.assert_allclose(theirs.tucker(dense, [2, 2, 2], init=start, n_iter_max=1).to_tensor(), dense, atol=1e-9)
    start = tcomp.parafac2(dense, 2, seed=0, max_iters=30, tol=0)
    resumed = theirs.parafac2(dense, 2, init=start, n_iter_max=1, linesearch=False)
    assert np.square(resumed.to_tensor() - dense).sum() <= start.loss + 1e-9
    with pytest.raises(tcomp.TcompError, match="not for a Parafac2Model"):
        tcomp.leverage(start, 0)
