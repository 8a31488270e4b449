"""Whole decompositions on the device, against the CPU's."""

import numpy as np
import pytest

import tcomp
from tcomp.errors import OperandError, OperandTypeError, OptionError, UnsupportedError

_rng = np.random.default_rng(0)
SPARSE = tcomp.SparseTensor(_rng.integers([[20], [25], [30]], size=(3, 40)), _rng.random(40), (20, 25, 30))
DENSE = np.asfortranarray(_rng.random((9, 10, 11)))


def assert_alike(found, wanted, tolerance=1e-9):
    assert found.iterations == wanted.iterations and found.fit == pytest.approx(wanted.fit, abs=tolerance)
    assert all(type(factor) is np.ndarray for factor in found.factors)
    np.testing.assert_allclose(found.todense(), wanted.todense(), atol=tolerance * wanted.weights.max())


@pytest.mark.cases(
    "options",
    mock=[{}],
    gpu=[{}, {"deterministic": False}, *({"formats": name} for name in ("coo", "fcoo", "csf", "hbcsf"))],
)
def test_many_models_of_a_sparse_tensor(cupy, options):
    settings = {"ranks": [1, 3], "starts": 2, "seed": 0, "max_iters": 2, "reg": 0.01}
    found = tcomp.cp_many(SPARSE, **settings, device="cuda", **options)
    for pair in zip(found, tcomp.cp_many(SPARSE, **settings), strict=True):
        assert_alike(*pair)


@pytest.mark.parametrize("tensor", [tcomp.SparseTensor.from_dense(np.eye(10, 12)), DENSE])
def test_only_small_matrices_cross_during_an_iteration(mock, tensor):
    counts = []
    for iterations in (1, 1, 3):  # the first run also sends a sparse tensor's copies, which stay
        mock.transfers.clear()
        tcomp.cp_als(tensor, 2, seed=0, max_iters=iterations, tol=0, runs=50, device="cuda")
        counts.append(sum(size > 4 * 4 * 8 for _, size in mock.transfers))  # a dense panel has 4 columns
    assert counts[1] == counts[2] > 0


def test_many_models_of_a_dense_tensor_leave_at_different_times(cupy):
    settings = {"ranks": range(1, 9), "starts": 4, "seed": 0, "max_iters": 30, "tol": 1e-3, "accelerate": False}
    for pair in zip(tcomp.cp_many(DENSE, **settings, device="cuda"), tcomp.cp_many(DENSE, **settings), strict=True):
        assert_alike(*pair)


@pytest.mark.parametrize(
    "scale, dtype, tolerance", [(1, "float64", 1e-9), (1e200, "float64", 1e-9), (1, "float32", 1e-3)]
)
def test_a_tensor_that_is_on_the_device_already(cupy, monkeypatch, scale, dtype, tolerance):
    monkeypatch.setattr("tcomp.decompose.data.observed._GPU_PIECE", 400)
    tensor = (DENSE * scale).astype(dtype)
    init = [np.random.default_rng(length).random((length, 3)) for length in tensor.shape]
    found = tcomp.cp_als(cupy.asarray(tensor), 3, init=list(map(cupy.asarray, init)), tol=0, max_iters=5, device="cuda")
    assert_alike(found, tcomp.cp_als(tensor, 3, init=init, tol=0, max_iters=5), tolerance)


@pytest.mark.parametrize(
    "tensor, start",
    [
        (DENSE, {"rank": 2, "init": [np.ones((length, 2)) for length in DENSE.shape]}),
        (DENSE[:2, :2, :2], {"rank": 7, "seed": 0}),
        (DENSE * 0, {"rank": 2, "seed": 0}),
    ],
)
def test_singular_normal_matrices(cupy, tensor, start):
    settings = {**start, "tol": 0, "max_iters": 2}
    assert_alike(tcomp.cp_als(tensor, **settings, device="cuda"), tcomp.cp_als(tensor, **settings), 1e-6)


def test_a_run_goes_on_from_its_checkpoint(cupy, tmp_path, monkeypatch):
    def interrupt(model):
        if model.iterations == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr("tcomp.decompose.checkpoint.Checkpoint.due", True)
    settings = {"seed": 0, "tol": 0, "max_iters": 5}
    with pytest.raises(KeyboardInterrupt):
        tcomp.cp_als(cupy.asarray(DENSE), 2, **settings, device="cuda", checkpoint=tmp_path, callback=interrupt)
    seen = []
    found = tcomp.cp_als(DENSE, 2, **settings, device="cuda", checkpoint=tmp_path, callback=seen.append)
    assert_alike(found, tcomp.cp_als(DENSE, 2, **settings))
    assert len(seen) == 3


@pytest.mark.parametrize(
    "options, feature",
    [
        ({"nonneg": True}, "nonneg"),
        ({"line_search": True}, "line_search"),
        ({"mask": SPARSE}, "mask="),
        ({"absent": "missing"}, "absent='missing'"),
        ({"init": "svd"}, "init='svd'"),
        ({"comm": object()}, "comm="),
    ],
)
def test_what_the_device_lacks_is_refused(cupy, options, feature):
    with pytest.raises(UnsupportedError, match=f"{feature} is not available with device='cuda'"):
        tcomp.cp_als(SPARSE, 2, device="cuda", **options)


def test_missing_cells_and_other_losses_are_refused(cupy):
    holed = np.where(DENSE < 0.1, np.nan, DENSE)
    with pytest.raises(UnsupportedError, match="missing cells"):
        tcomp.cp_als(holed, 2, device="cuda")
    with pytest.raises(OperandError, match="NaN or infinity"):
        tcomp.cp_als(cupy.asarray(holed), 2, device="cuda")
    with pytest.raises(OperandTypeError, match="is on a GPU"):
        tcomp.cp_als(cupy.asarray(DENSE), 2)
    with pytest.raises(UnsupportedError, match="gcp is not available"):
        tcomp.gcp(SPARSE, 2, device="cuda")
    with pytest.raises(UnsupportedError, match="analysis is not available"):
        tcomp.compare(DENSE, [tcomp.cp_als(DENSE, 1, max_iters=1)], device="cuda")


def test_a_tensor_on_the_device_is_checked_as_one_on_the_host(cupy):
    with pytest.raises(OperandError, match="outside the range of float32"):
        tcomp.cp_als(cupy.asarray(DENSE * 1e-60), 2, device="cuda", dtype="float32")
    with pytest.raises(OptionError, match="absent must be"):
        tcomp.cp_als(cupy.asarray(DENSE), 2, device="cuda", absent="nothing")
