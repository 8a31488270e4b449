"""The accuracy and special cases of `exp`, `log`, `log1p` and constant powers."""

import platform
import re

import numpy as np
import pytest

import tcomp

DTYPES = ["float32", "float64"]


def awkward_numbers(dtype, count=20_000):
    """Floats of every size, many where the functions change most, and the neighbours of every threshold."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(count * limits.dtype.itemsize), dtype)
    ends = np.array([limits.smallest_subnormal, limits.smallest_normal, limits.max], dtype)
    roots = np.sqrt([0.5, 2])
    edges = np.concatenate([[0, 0.5, 1, 2, np.inf, np.nan], ends, np.log(ends), roots, roots - 1]).astype(dtype)
    edges = np.concatenate([edges, -edges, np.log(ends[:1]) - np.log(2, dtype=dtype)])
    with np.errstate(all="ignore"):
        near = [np.nextafter(edges, np.array(side, dtype)) for side in (-np.inf, np.inf)]
    spread = [rng.uniform(-size, size, count) for size in (3, -1.1 * np.log(ends[0]))]
    return np.concatenate([edges, *near, any_bits[~np.isnan(any_bits)], *spread], dtype=dtype)


def assert_within(units, found, exact):
    """`exact` may have a wider type, and the units in the last place are those of `found`."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(found.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(found[~finite], rounded[~finite])
        assert (abs(found - exact) / np.spacing(abs(rounded)))[finite].max() <= units


@pytest.mark.parametrize("target", ["native", "x86-64"] if platform.machine() == "x86_64" else ["native"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["exp", "log", "log1p"])
def test_a_function_is_accurate_and_the_same_in_every_position(name, dtype, target):
    x = awkward_numbers(dtype)
    rows = np.sort(np.random.default_rng(1).integers(len(x) // 6, size=len(x)))
    W = tcomp.SparseTensor([rows, np.arange(len(x))], np.ones_like(x), (len(x), len(x)))
    operands = {"x": x, "X": np.repeat(x[:, None], 3, axis=1), "W": W}
    source = f"y(i) = {name}(x(i)); Y(i,j) = {name}(X(i,j)); Z(i,j) = W(i,j) * {name}(x(j))"
    program = tcomp.compile(source, operands, target=target)
    found = program()
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
    assert_within(1.25 if np.finfo(np.longdouble).eps < np.finfo(dtype).eps else 2, found["y"], exact)
    np.testing.assert_array_equal(np.signbit(found["y"][x == 0]), np.signbit(exact[x == 0]))
    for other in (*found["Y"].T, found["Z"].values):
        np.testing.assert_array_equal(other, found["y"], strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_constant_powers_match_numpy_and_call_nothing(dtype):
    x = awkward_numbers(dtype)
    x = x[(x != 0) | ~np.signbit(x)]  # The sign of a zero is not kept.
    exponents = [2, 3, 2.0, 3.0, 0.5, -0.5, 1.5, -1.5, -1, -1.0, -2]
    program = tcomp.compile("; ".join(f"y{n}(i) = x(i) ** {p}" for n, p in enumerate(exponents)), {"x": x})
    assert "pow" not in re.findall(r"call .*@(?:llvm\.)?([a-z]+)", program.dump("llvm"))
    for found, exponent in zip(program().values(), exponents, strict=True):
        with np.errstate(all="ignore"):
            wide = x.astype(np.longdouble)
            assert_within(3, found, np.sqrt(wide) if exponent == 0.5 else wide**exponent)


def test_functions_of_sparse_entries_are_computed_by_the_register():
    rng = np.random.default_rng(2)
    dense = rng.uniform(1, 2, (40, 30)) * (rng.random((40, 30)) < np.linspace(0, 1, 40)[:, None])
    r, c = rng.uniform(1, 2, 40), rng.uniform(1, 2, 30)
    operands = {"S": tcomp.SparseTensor.from_dense(dense), "r": r, "c": c}
    formula = "S(i,j) * log1p(exp(-(S(i,j) / (r(i) * c(j))) ** 3))"
    expected = dense * np.log1p(np.exp(-((dense / np.outer(r, c)) ** 3)))
    program = tcomp.compile(f"Y(i,j) = {formula}", operands)
    np.testing.assert_allclose(program()["Y"].todense(), expected, rtol=1e-13)
    assert not re.search(r"call double @llvm\.fmuladd", program.dump("llvm"))
    np.testing.assert_allclose(tcomp.evaluate(f"y(i) = sum(j, {formula})", operands), expected.sum(1), rtol=1e-13)
