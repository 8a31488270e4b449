"""Labels pass through `hold_out` and `compare`, which also take other libraries' models."""

import numpy as np
import pytest

import tcomp

RANDOM = np.random.default_rng(0)
MODEL = tcomp.CPModel(np.array([2.0]), [RANDOM.random((length, 1)) for length in (3, 4, 5)])
LABELS = {"sample": ["a", "b", "c"], "site": [1, 2, 3, 4], "nm": [250, 260, 270, 280, 290]}


def described(thing):
    return dict(zip(thing.mode_names, (labels.tolist() for labels in thing.labels), strict=True))


def test_a_data_array_stays_labelled():
    cube = pytest.importorskip("xarray").DataArray(MODEL.todense(), LABELS, list(LABELS))
    train, test = tcomp.hold_out(cube)
    assert int(train.isnull().sum()) == test.nnz == 6 and not cube.isnull().any()
    assert described(test) == described(tcomp.compare(train, MODEL, test=test).model) == LABELS
    with pytest.warns(UserWarning, match="test does not have the tensor's labels in mode 'site'"):
        tcomp.compare(train, MODEL, test=test[:, ::-1])


def test_a_sparse_tensor_stays_labelled():
    tensor = tcomp.SparseTensor.from_dense(MODEL.todense()).with_labels(LABELS)
    assert [described(part) for part in tcomp.hold_out(tensor)] == [LABELS, LABELS]


@pytest.mark.parametrize("library", ["pyttb", "tensorly"])
def test_another_librarys_model_is_compared(library):
    pytest.importorskip(library)
    theirs = getattr(MODEL, f"to_{library}")()
    assert tcomp.factor_match(theirs, MODEL) == pytest.approx(1)
    for given in (theirs, [theirs, MODEL]):
        best = tcomp.compare(MODEL.todense(), given, labels=LABELS).model
        assert best.fit == pytest.approx(1) and described(best) == LABELS
