"""PARAFAC2, against TensorLy and planted models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import tcomp
from tcomp.api.options import resolve
from tcomp.decompose.parafac2.procrustes import procrustes
from tcomp.errors import CoordinateError, OperandError, OptionError, ShapeError

RNG = np.random.default_rng(0)
A, B, C = RNG.random((14, 3)) + 0.1, np.eye(3) + 0.3 * RNG.standard_normal((3, 3)), RNG.random((9, 3)) ** 3
HEIGHTS = [3, *RNG.integers(4, 12, 12), 13]
EXACT = [np.linalg.qr(RNG.standard_normal((n, 3)))[0] @ B * a @ C.T for n, a in zip(HEIGHTS, A, strict=True)]
NOISY = [matrix + 0.01 * RNG.standard_normal(matrix.shape) for matrix in EXACT]
START = [RNG.random(factor.shape) for factor in (A, B, C)]
FEW_SWEEPS = {"init": START, "max_iters": 4, "tol": 0}


def assert_is_true(model, slices):
    weights, (A, B, C), projections = model
    error = 0
    for matrix, row, projection in zip(slices, A, projections, strict=True):
        assert_allclose(projection.T @ projection, np.eye(model.rank), atol=1e-12)
        error += (((projection @ B * row * weights @ C.T)[: len(matrix)] - matrix) ** 2).sum()
    assert model.loss == pytest.approx(error, abs=1e-10)
    assert model.fit == pytest.approx(1 - np.sqrt(error) / np.linalg.norm(np.vstack(slices)), abs=1e-6)


def test_it_repeats_tensorly_from_the_same_start():
    tensorly = pytest.importorskip("tensorly")
    start = np.ones(3), [factor.copy() for factor in START], [np.eye(height, 3) for height in HEIGHTS]
    theirs = tensorly.decomposition.parafac2(NOISY, 3, init=start, n_iter_max=4, n_iter_parafac=1, linesearch=False)
    model, to_tensor = tcomp.parafac2(NOISY, 3, **FEW_SWEEPS), tensorly.parafac2_tensor.parafac2_to_tensor
    assert_allclose(model.todense(), to_tensor(theirs), atol=1e-7)
    assert_allclose(to_tensor(model.to_tensorly()), model.todense(), atol=1e-12)
    assert_is_true(model, NOISY)


@pytest.mark.parametrize("settings", [{}, {"nonneg": True}, {"init": "svd", "nonneg": [0]}])
def test_a_planted_model_is_found(settings):
    model = tcomp.parafac2(NOISY, 3, seed=0, **settings)
    assert model.converged and model.loss < ((np.vstack(NOISY) - np.vstack(EXACT)) ** 2).sum()
    planted = np.linalg.norm(B, axis=0), [A, C]
    assert tcomp.factor_match(planted, (model.weights, model.factors[::2])) > 0.9
    assert settings.get("nonneg") is not True or min(model.factors[0].min(), model.factors[2].min()) >= 0
    assert_is_true(model, NOISY)


def test_every_form_of_the_slices_gives_the_same_model():
    expected = tcomp.parafac2(NOISY, 3, **FEW_SWEEPS).todense()
    padded = np.array([np.pad(one, ((0, 13 - len(one)), (0, 0)), constant_values=np.nan) for one in NOISY])
    as_tensors = [tcomp.SparseTensor.from_dense(one) for one in (np.nan_to_num(padded), *NOISY)]
    for slices in (padded, as_tensors[0], as_tensors[1:], [*map(sparse.csr_array, NOISY)], [m.tolist() for m in NOISY]):
        assert_allclose(tcomp.parafac2(slices, 3, **FEW_SWEEPS).todense(), expected, atol=1e-9)


def test_a_sparse_tensor_may_have_empty_rows_and_slices():
    array = RNG.poisson(0.3, (14, 13, 9)) * (RNG.random((14, 13, 1)) < 0.3) * (np.arange(14) != 4)[:, None, None]
    model = tcomp.parafac2(tcomp.SparseTensor.from_dense(array), 3, seed=0, nonneg=True, max_iters=30)
    assert_is_true(model, array)
    cells = np.indices(array.shape).reshape(3, -1)
    assert_allclose(model.predict(cells), model.todense().ravel(), atol=1e-12)


def test_slices_and_columns_keep_their_labels():
    pandas = pytest.importorskip("pandas")
    frames = {f"run {n}": pandas.DataFrame(one, columns=list("abcdefghi")) for n, one in enumerate(NOISY)}
    model = tcomp.parafac2(frames, 3, **FEW_SWEEPS)
    assert model.predict({0: "run 2", 1: 1, 2: "d"}) == pytest.approx(model.todense()[2, 1, 3])
    assert_allclose(model.profiles("run 5"), model.projections[5] @ model.factors[1])
    assert model.to_frames()[2].index[-1] == "i"
    with pytest.raises(CoordinateError, match="row 3 is outside slice 0, which has 3 rows"):
        model.predict([0, 3, 0])
    with pytest.raises(OperandError, match="slice 'odd' labels its columns unlike slice 'run 0'"):
        tcomp.parafac2(frames | {"odd": frames["run 1"].iloc[:, ::-1]}, 3)


@pytest.mark.parametrize(("rank", "dtype"), [(1, "float64"), (5, "float64"), (4, "float32")])
def test_projections_are_the_nearest_and_orthonormal_at_any_condition(rank, dtype):
    blocks = [RNG.standard_normal((rank + extra, rank)) for extra in (0, 1, 6, 30, 2, 3)]
    blocks[1], blocks[4], blocks[5] = blocks[1] * 1e-30, blocks[4] * 0, np.ones_like(blocks[5])
    blocks[2] = blocks[2] * np.logspace(0, -12, rank) @ np.linalg.qr(blocks[0])[0]
    starts, targets = np.cumsum([0, *map(len, blocks)]), np.vstack(blocks).astype(dtype)
    results, tolerance = RNG.random(targets.shape).astype(dtype), 1000 * float(np.finfo(dtype).eps)
    procrustes(targets, results, starts, resolve({}, 1).machine)()
    for block, found in zip(blocks, np.split(results, starts[1:-1]), strict=True):
        assert_allclose(found.T @ found, np.eye(rank), atol=tolerance)
        assert np.vdot(block, found) == pytest.approx(np.linalg.norm(block, "nuc"), rel=10 * tolerance, abs=0)


@pytest.mark.parametrize(
    ("slices", "settings", "error", "message"),
    [
        (NOISY, {"rank": 4}, ShapeError, r"slice 0 has fewer rows \(3\) than the rank \(4\)"),
        ([np.ones((5, 2))] * 3, {}, ShapeError, "have 2 columns, so the rank cannot be 3"),
        ([*NOISY, np.ones((5, 8))], {}, ShapeError, "slice 14 has 8 columns, but slice 0 has 9"),
        ([*NOISY, np.ones(9)], {}, ShapeError, "slice 14 has shape"),
        ([*NOISY, np.full((4, 9), np.nan)], {}, OperandError, "nan at row 0 and column 0 of slice 14"),
        (NOISY[0], {}, ShapeError, "a tensor of order 3"),
        (NOISY, {"nonneg": [1]}, OptionError, "only modes 0 and 2"),
    ],
)
def test_bad_input_is_refused(slices, settings, error, message):
    with pytest.raises(error, match=message):
        tcomp.parafac2(slices, **{"rank": 3} | settings)


def test_slices_may_come_in_an_iterator_or_an_array_of_objects():
    slices = np.array([np.random.default_rng(rows).random((rows, 4)) for rows in (3, 5)], object)
    first, second = (tcomp.parafac2(given, 2, seed=0, max_iters=2, tol=0) for given in (slices, iter(slices)))
    assert first.loss == second.loss and first.shape == (2, 5, 4)
    with pytest.raises(tcomp.TcompError, match="one slice"):
        first.profiles([0, 1])
