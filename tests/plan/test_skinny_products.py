"""A large matrix times a few columns is read in place by generated code, which BLAS would copy first."""

import numpy as np
import pytest

import tcomp


@pytest.mark.parametrize(
    ("source", "columns", "is_generated"),
    [
        ("Y(i,r) = X(i,j) * B(j,r)", 5, True),
        ("Y(j,r) = X(i,j) * A(i,r)", 5, True),
        ("Y(j,r) = X(i,j) * A(i,r)", 16, False),
        ("Y(i,r) = X(i,j) * B(j,r)", 40, False),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_only_skinny_products_leave_blas(source, columns, is_generated, dtype):
    rng = np.random.default_rng(0)
    X, A, B = (rng.integers(-3, 4, shape).astype(dtype) for shape in [(20_003, 61), (20_003, columns), (61, columns)])
    program = tcomp.compile(source, {"X": X, "A": A, "B": B})
    assert np.array_equal(program()["Y"], X @ B if "B" in source else X.T @ A)
    if dtype == "float64":  # A long float32 sum may leave BLAS for the sake of its accuracy.
        assert ("by BLAS" not in program.explain()) == is_generated
