"""One compiled listing, run on operands that are shorter than those that it was planned for."""

import numpy as np
import pytest
import scipy.sparse

import tcomp
from tcomp import SparseTensor
from tcomp.api.program import run
from tcomp.errors import ShapeError
from tcomp.tensor import storage


def operands(rows, columns, sparse=SparseTensor.from_dense):
    random = np.random.default_rng(rows)
    matrix = random.integers(1, 4, (rows, columns)) * (random.random((rows, columns)) < 0.02) * 1.0
    dense = {"X": random.integers(0, 4, (columns, 4)) * 1.0, "y": random.integers(0, 4, rows) * 1.0}
    return {"A": sparse(matrix), "f": lambda Y: 2 * Y, **dense}, matrix


def run_as_planned(program, given, out=None):
    return run(program._compiled, program._bind(given), out, [])["R"]


@pytest.mark.parametrize("format", [None, "hicoo"])
@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("R(i,r) = A(i,j) * X(j,r)", lambda A, X, y: A @ X),
        ("R(j) = A(i,j) * y(i)", lambda A, X, y: y @ A),
        ("R(j,i) = A(i,j) * y(i)", lambda A, X, y: A.T * y),
        ("R(r,i) = X(j,r) * A(i,j); Y(r,i) = R(r,i) * y(i); R = call f(Y)", lambda A, X, y: 2 * (A @ X).T * y),
        ("R(i,r) = y(i) * X(j,r); Y(i,r) = A(i,j) * X(j,r); R = call f(Y)", lambda A, X, y: 2 * A @ X),
    ],
)
def test_shorter_operands_run_on_the_same_code(source, wanted, format):
    program = tcomp.compile(source, operands(1100, 600)[0], formats=format, outputs=["R"])
    for shape in (1100, 600), (200, 530), (700, 100), (0, 100), (1100, 600):
        given, matrix = operands(*shape)
        result = run_as_planned(program, given)
        result = result.todense() if isinstance(result, SparseTensor) else result
        np.testing.assert_array_equal(result, wanted(matrix, given["X"], given["y"]), strict=True)


def test_out_has_the_shape_of_this_run_and_scipy_is_not_repacked(monkeypatch):
    program = tcomp.compile("R(i,r) = A(i,j) * X(j,r)", operands(1100, 600, scipy.sparse.csr_array)[0])
    given, matrix = operands(200, 300, scipy.sparse.csr_array)
    monkeypatch.delattr(storage, "pack")
    np.testing.assert_array_equal(run_as_planned(program, given, {"R": np.empty((200, 4))}), matrix @ given["X"])
    with pytest.raises(ShapeError, match=r"R has shape \(200, 4\)"):
        run_as_planned(program, given, {"R": np.empty((1100, 4))})


def test_a_length_that_the_code_cannot_take_is_refused():
    program = tcomp.compile("R(i,r) = A(i,j) * X(j,r)", operands(300, 300)[0])
    for given in operands(5000, 300)[0], operands(300, 300)[0] | {"X": np.ones((300, 3))}:
        with pytest.raises(ShapeError, match="the kernel for R"):
            run_as_planned(program, given)
