"""Data arrays bring their labels to a decomposition, and masks broadcast."""

import numpy as np
import pytest

import tcomp
from tcomp.decompose.data.observed import observe
from tcomp.errors import OperandError, ShapeError

ARRAY = np.arange(1.0, 37).reshape(3, 3, 4) % 7
SPARSE = tcomp.SparseTensor.from_dense(ARRAY)
NAMES = ("sample", "site", "nm")
BRIEF = {"seed": 0, "max_iters": 2, "tol": 0}


@pytest.fixture
def cube():
    coords = {"nm": [250.0, 260, 270, 280], "sample": ["a", "b", "c"], "batch": ("site", [1, 1, 2])}
    return pytest.importorskip("xarray").DataArray(ARRAY.copy(), coords, NAMES)


def assert_labelled(thing):
    assert thing.mode_names == NAMES
    assert [mode if mode is None else mode.tolist() for mode in thing.labels] == [
        list("abc"),
        None,
        [250, 260, 270, 280],
    ]


def test_a_data_array_labels_its_model(cube, tmp_path):
    model = tcomp.cp_als(cube, 2, update_order=["nm", "site", "sample"], **BRIEF)
    assert model.loss == tcomp.cp_als(ARRAY, 2, update_order=[2, 1, 0], **BRIEF).loss
    tcomp.write(tmp_path / "model.npz", model)
    for thing in (model, tcomp.read(tmp_path / "model.npz"), tcomp.SparseTensor.from_dense(cube)):
        assert_labelled(thing)
    assert_labelled(tcomp.gcp(cube, 2, nonneg=["nm"], **BRIEF))
    with pytest.warns(UserWarning, match="no place for a DataArray's labels"):
        tcomp.write(tmp_path / "cube.npy", cube)


def test_a_data_array_as_a_mask_is_aligned_by_name(cube):
    seen = (cube > 1).any("nm") & (cube.sample != "b")
    expected = np.broadcast_to(seen.values[:, :, None], ARRAY.shape)
    np.testing.assert_array_equal(observe(cube, seen.T).mask, expected)
    with pytest.raises(OperandError, match="labels in mode 'sample'"):
        observe(cube, seen[::-1])


@pytest.mark.parametrize("mask", [np.array([1.0, 0, 1, 1]), np.array([1, 0, 1]).reshape(3, 1, 1), np.eye(3, 4)])
def test_a_mask_of_numbers_broadcasts(mask):
    whole = np.broadcast_to(mask, ARRAY.shape) == 1
    np.testing.assert_array_equal(observe(ARRAY, mask).mask, whole)
    for absent, seen in [("zero", whole), ("missing", whole & (ARRAY != 0))]:
        found = observe(SPARSE, mask, absent)
        np.testing.assert_array_equal(found.mask.todense(), seen)
        np.testing.assert_array_equal(found.values.todense(), ARRAY * seen)


def test_a_mask_that_broadcasts_over_ratings_is_never_expanded():
    ratings = tcomp.SparseTensor([[0, 1], [5, 6], [7, 8]], [1.0, 2], (2, 10**8, 10**8))
    assert observe(ratings, np.array([0, 1]).reshape(2, 1, 1), "missing").values.values.tolist() == [2]
    with pytest.raises(ShapeError, match="mask has shape"):
        observe(ratings, np.ones(2))
