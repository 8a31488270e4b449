"""Extrema, ranges, comparisons and `where`. The random programs cover their combinations."""

import numpy as np
import pytest
from random_programs import check, extremum_case
from scipy import sparse, special

import tcomp
from tcomp.errors import ParseError, UnsupportedError

EDGES = np.array([[0, 4.0, 1, 0], [0, 0, 0, 1], [0, 2, 0, 7], [0, 0, 0, 0]])
A = tcomp.SparseTensor.from_dense(EDGES)


def dense(result):
    return result.todense() if isinstance(result, tcomp.SparseTensor) else result


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    check(extremum_case(seed))


def test_shortest_paths():
    step = tcomp.compile("e(j) = min(d(j), amin(i in A(i,j), d(i) + A(i,j)))", {"A": A, "d": np.zeros(4)})
    d = np.array([0, np.inf, np.inf, np.inf])
    for _ in range(3):
        d = step({"d": d})["e"]
    assert d.tolist() == [0, 3, 1, 4]


def test_a_sparse_softmax():
    source = """
        m(i)   = amax(j in S(i,j), S(i,j))
        E(i,j) = stored(S(i,j)) * exp(S(i,j) - m(i))
        P(i,j) = E(i,j) / sum(k, E(i,k))
    """
    found = tcomp.evaluate(source, {"S": A.with_values(A.values * -500)})
    assert np.array_equal(found.coords, A.coords)
    np.testing.assert_allclose(found.values, [0, 1, 1, 1, 0], atol=1e-200)


@pytest.mark.parametrize("dtype", ["float64", "int8", "uint8"])
def test_absent_entries_count_as_zeros_however_long_the_row(dtype):
    array = np.full((3, 256), 5, dtype)
    array[1, 7], array[2] = 0, 0
    tensor = tcomp.SparseTensor.from_dense(array)
    assert dense(tcomp.evaluate("m(i) = amin(j, A(i,j))", {"A": tensor})).tolist() == [5, 0, 0]
    ranged = tcomp.evaluate("m(i) = amin(j in A(i,j), A(i,j))", {"A": tensor}, formats={"m": "dense"})
    assert ranged.tolist() == [5, 5, np.inf if dtype == "float64" else np.iinfo(dtype).max]


@pytest.mark.parametrize("formats", [None, "coo"])
def test_a_min_plus_product_has_an_entry_for_each_path(formats):
    found = tcomp.evaluate("C(i,j) = amin(k in A(i,k) * A(k,j), A(i,k) + A(k,j))", {"A": A}, formats=formats)
    assert (found.coords.tolist(), found.values.tolist()) == ([[0, 0, 2], [1, 3, 3]], [3, 5, 3])


def test_work_is_bounded_by_the_range():
    n = 10**6
    pattern = tcomp.SparseTensor([[0, 0, n - 1], [1, 2, 3]], [1.0, 1, 1], (n, n))
    operands = {"S": pattern, "Q": np.arange(n)[:, None] * np.ones(2)}
    for source in (
        "m(i) = amax(j in S(i,j), sum(r, Q(i,r) * Q(j,r)) + 1)",
        "P(i,j) = Q(i,r) * Q(j,r); m(i) = amax(j in S(i,j), P(i,j) + 1)",
    ):
        assert tcomp.evaluate(source, operands)[[0, 1, -1]].tolist() == [1, -np.inf, 6 * (n - 1) + 1]


def test_the_branch_that_is_not_taken_has_no_effect():
    x = np.array([-1.0, 0, 1, np.e] * 5)
    assert tcomp.evaluate("y(i) = where(x(i) > 0, log(x(i)), -7)", {"x": x}).tolist() == [-7, -7, 0, 1] * 5
    kept = tcomp.evaluate("C(i,j) = where(A(i,j) > 1.5, X(i,j), 0)", {"A": A, "X": np.where(EDGES > 1.5, 3, np.nan)})
    assert np.array_equal(kept.coords, A.coords) and kept.values.tolist() == [3, 0, 0, 3, 3]


def test_unsigned_numbers_compare_as_unsigned():
    assert tcomp.evaluate("y(i) = x(i) > 100", {"x": np.array([200, 3] * 20, np.uint8)}).tolist() == [1, 0] * 20


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tanh_and_sigmoid_are_accurate(dtype):
    sizes = np.append(np.geomspace(1e-30, 80, 500), np.linspace(0.3, 0.9, 100))
    x = np.concatenate([sizes, -sizes, [0, np.inf, -np.inf, np.nan]]).astype(dtype)
    found = tcomp.compile("t(i) = tanh(x(i)); s(i) = sigmoid(x(i)); g(i) = sign(x(i))", {"x": x})()
    for name, function in (("t", np.tanh), ("s", special.expit), ("g", np.sign)):
        np.testing.assert_allclose(found[name], function(x.astype(np.longdouble)), rtol=4 * np.finfo(dtype).eps)


def test_conj():
    z = np.arange(1, 12) * (1 + 2j)
    assert tcomp.evaluate("s = conj(z(i)) * z(i)", {"z": z}) == np.vdot(z, z)
    with pytest.raises(UnsupportedError, match="no order"):
        tcomp.evaluate("s = amax(i, z(i))", {"z": z})


def test_a_tensor_or_index_may_have_a_new_functions_name():
    x = np.array([1.0, -2])
    assert tcomp.evaluate("s = sign(in) * x(in)", {"sign": x, "x": x}) == 5
    assert tcomp.evaluate("amax(i,j) = x(i) * x(j); s = amax(where, where)", {"x": x}) == 5
    assert tcomp.evaluate("s = sign(x)", {"x": -3.0}) == -1


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("y(i) = 0 < A(i,i) < 1", "do not chain"),
        ("y(i) = amax(j on A(i,j), A(i,j))", "expected 'in'"),
        ("y(i) = amax(j in A(i,k), A(i,j))", "does not use it"),
        ("y(i) = amax(j in 2 * A(i,j), A(i,j))", "only a tensor"),
        ("y(i) = exp(j in A(i,j))", "expected an operator"),
        ("y(i) = amax(j, A(i,j) * A(j,k))", "inside or outside this 'amax'"),
        ("y(i) = amin(j, A(i,i))", "nothing in this amin uses j"),
        ("y(i) = where(A(i,i), 1)", "three arguments"),
    ],
)
def test_mistakes_point_into_the_source(source, message):
    with pytest.raises(ParseError, match=f"(?s){message}.*\\^"):
        tcomp.evaluate(source, {"A": A})


def test_a_scipy_matrix_with_repeated_entries_is_summed_before_it_is_compared():
    matrix = sparse.csr_array(([2.0, 3, 4], [1, 1, 0], [0, 3]), shape=(1, 2))
    assert tcomp.evaluate("m(i) = amax(j in A(i,j), A(i,j) * x(j))", {"A": matrix, "x": np.ones(2)}).tolist() == [5]


def test_every_element_along_a_dense_axis_is_counted():
    assert tcomp.evaluate("n(i) = stored(X(i,r))", {"X": np.zeros((2, 11))}).tolist() == [11, 11]
    blocks = tcomp.einsum("ij,r->ijr", A, np.array([-1.0, -2, -3]))
    np.testing.assert_array_equal(blocks.max(axis=2).todense(), -EDGES)
