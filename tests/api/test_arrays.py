"""A `SparseTensor` has NumPy's habits, gives NumPy's answers, and is never made dense in silence."""

import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from small_tensors import DENSE, A, assert_equal, densely, integers, scattered

import tcomp
from tcomp import SparseTensor
from tcomp.errors import OperandError, OperandTypeError, ShapeError

T = scattered((2, 3, 3), 9)
ROW, COLUMN = np.array([1.0, 2, 4]), np.array([[2.0], [4], [8]])
VECTOR = SparseTensor.from_dense([0, 2.0, 3])
SHOPS, DAYS = ["a", "b", "c"], [5, 6, 7]
SALES = A.with_labels([SHOPS, DAYS])
HUGE = SparseTensor([[3, 2**40 - 1], [5, 2**40 - 2]], [1.0, 2], (2**40, 2**40))


def assert_as_numpy(function, *operands, is_sparse=True):
    found = function(*operands)
    assert isinstance(found, SparseTensor) == is_sparse
    assert_equal(found, function(*map(densely, operands)))


def labels_of(tensor):
    return tensor.labels and [None if names is None else names.tolist() for names in tensor.labels]


@pytest.mark.parametrize(
    "function",
    [
        lambda a: 2 * a,
        lambda a: np.float32(2) * a,
        lambda a: a * 2j,
        lambda a: a / 2,
        lambda a: a**2,
        lambda a: np.power(a, np.float64(0.5)),
        lambda a: abs(-a),
        lambda a: 0 - +a,
        np.sqrt,
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_scalars_and_signs(function, dtype):
    assert_as_numpy(function, A.astype(dtype))


@pytest.mark.parametrize(
    ("function", "a", "b", "is_sparse"),
    [
        (operator.add, A, A.T, True),
        (operator.sub, A, A.T, True),
        (operator.add, A.reshape(1, 3, 3), A, True),
        (operator.mul, A, A.T, True),
        (operator.mul, T, A, True),
        (operator.mul, ROW, A, True),
        (operator.mul, A, COLUMN, True),
        (operator.mul, VECTOR, COLUMN, True),
        (operator.truediv, A, COLUMN, True),
        (operator.sub, DENSE.T, A, False),
        (operator.add, VECTOR.reshape(3, 1), DENSE, False),
        (operator.pow, A, DENSE, False),
        (operator.add, A.astype(bool), A.T.astype(bool), True),
        (operator.truediv, A.astype(bool), ROW > 0, True),
    ],
)
def test_arithmetic_broadcasts(function, a, b, is_sparse):
    assert_as_numpy(function, a, b, is_sparse=is_sparse)


def test_an_absent_entry_stays_absent():
    assert (A * np.nan).nnz == (A / 0).nnz == (A / (0 * COLUMN)).nnz == A.nnz
    gapped = SparseTensor.from_dense([[1.0, 3], [0, 0]])
    assert_equal(gapped / gapped.sum(axis=1, keepdims=True), [[0.25, 0.75], [0, 0]])


def test_a_sum_stores_only_what_its_terms_do():
    rows, columns = VECTOR * COLUMN, VECTOR.reshape(3, 1) * ROW
    assert_as_numpy(operator.add, rows, columns)
    assert (rows + columns).nnz == 8
    assert (HUGE + HUGE.T).nnz == 4 and HUGE.sum() == 3 and HUGE.sum(axis=0).nnz == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda a: a + 1,
        lambda a: 1 / a,
        lambda a: a**0,
        lambda a: 2**a,
        lambda a: a**a,
        lambda a: a - ROW,
        lambda a: COLUMN / a,
        lambda a: a + VECTOR,
        lambda a: operator.iadd(DENSE.copy(), a),
        lambda a: np.dot(a, ROW),
        lambda a: scipy.sparse.csr_array(DENSE).multiply(a),
        lambda a: scipy.sparse.csr_matrix(DENSE) * a,  # For this class it would be a matrix product.
        np.exp,
        np.asarray,
        np.add.reduce,
    ],
)
def test_nothing_turns_dense_in_silence(function):
    with pytest.raises(OperandTypeError, match="todense"):
        function(A)


def test_equality_is_still_identity():
    assert A == A and A.with_values(A.values) != A and len({A, A, A.T}) == 2
    with pytest.raises(OperandTypeError):
        operator.eq(DENSE, A)


@pytest.mark.parametrize(
    ("a", "b", "is_sparse"),
    [
        (A, ROW, False),
        (ROW, A, False),
        (A, COLUMN, False),
        (DENSE, A, False),
        (A, A, True),
        (VECTOR, VECTOR, False),
        (T, A, True),
        (T, ROW, True),
        (integers(4, 1, 2, 3), T, True),
    ],
)
def test_matmul(a, b, is_sparse):
    assert_as_numpy(operator.matmul, a, b, is_sparse=is_sparse)


@pytest.mark.parametrize("kind", ["csr_array", "coo_array", "lil_array", "dok_array", "csr_matrix"])
def test_scipy_on_either_side(kind):
    other = getattr(scipy.sparse, kind)(DENSE.T)
    assert_equal(other @ A, DENSE.T @ DENSE)
    assert_equal(A @ other, DENSE @ DENSE.T)
    assert_equal(other - A, DENSE.T - DENSE)
    assert_equal(other * A if kind.endswith("array") else A * other, DENSE.T * DENSE)


@pytest.mark.parametrize("axes", [1, 2, (1, 0), ([-1, 1], [0, 1])])
def test_tensordot(axes):
    assert_equal(tcomp.tensordot(T, A, axes), np.tensordot(T.todense(), DENSE, axes))


def test_transpose():
    for tensor in T, T.todense(), T.to_pydata():
        assert_equal(tcomp.transpose(tensor, (1, -1, 0)), T.todense().transpose(1, 2, 0))
    assert T.T is T.T and pickle.loads(pickle.dumps(T)).T.shape == (3, 3, 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda t: np.einsum("ijk,k", t, ROW, optimize=True),
        lambda t: np.tensordot(DENSE, t, (1, 1)),
        lambda t: np.reshape(t, (6, 3)),
        lambda t: np.sum(t, axis=0),
        np.transpose,
        np.shape,
    ],
)
def test_numpys_functions_hand_over(function):
    assert_equal(function(T), function(T.todense()))


@pytest.mark.parametrize(
    ("axis", "keepdims", "is_sparse"),
    [(None, False, False), (None, True, False), (0, False, True), ((0, -1), True, True)],
)
@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_reductions(name, axis, keepdims, is_sparse):
    signed = T.with_values(T.values * (-1) ** np.arange(T.nnz))
    assert_as_numpy(operator.methodcaller(name, axis, keepdims=keepdims), signed, is_sparse=is_sparse)


def test_an_extremum_counts_a_zero_only_where_one_is_absent():
    negative = SparseTensor.from_dense([[-1, -2], [0, -3], [0, 0]])
    assert_equal(np.max(negative, axis=1), np.array([-1, 0, 0]))
    assert HUGE.min() == 0 and HUGE.max() == 2 and A.astype(bool).max() is np.True_


def test_a_sum_widens_as_numpys_does():
    assert_equal(SparseTensor.from_dense(np.full((2, 2), 100, np.int8)).sum(), np.int64(400))
    assert_equal(A.astype(bool).sum(), np.int64(A.nnz))
    assert_equal((A / 2).sum(dtype=int), np.int64(9))


@pytest.mark.parametrize("shape", [18, (-1, 2), (3, 1, 6), [2, 9]])
def test_reshape(shape):
    assert_as_numpy(lambda t: t.reshape(shape), T)
    assert_as_numpy(lambda t: t.reshape(shape), T.transpose((2, 0, 1)))


def test_reshape_has_no_limit_on_cells():
    folded = HUGE.reshape(2**20, -1)
    assert folded.coords.T.tolist() == [[0, 3 * 2**40 + 5], [2**20 - 1, 2**60 - 2]]
    assert SparseTensor([], [], (0, 4)).reshape(2, 0, 2).shape == (2, 0, 2)


def test_labels_follow_their_axes():
    for same in -SALES, SALES * ROW, A + SALES, SALES / SALES.sum(axis=1, keepdims=True):
        assert labels_of(same) == [SHOPS, DAYS]
    assert labels_of(SALES @ SALES.T) == [SHOPS, SHOPS]
    assert labels_of(tcomp.tensordot(SALES, A, (0, 0))) == [DAYS, None]
    assert labels_of(SALES.sum(axis=0)) == labels_of(SALES.max(axis=0)) == [DAYS]
    assert labels_of(SALES.reshape(3, 1, 3)) == [SHOPS, None, DAYS]
    assert labels_of(SALES[:1] * A) == [None, DAYS]
    assert labels_of(SALES.reshape(9)) == [None]


def test_a_tables_modes_keep_their_names():
    table = A.with_labels({"shop": SHOPS, "day": DAYS})
    assert (2 * table * A).sum(axis=0).mode_names == ("day",)


@pytest.mark.parametrize("function", [operator.add, operator.mul, operator.matmul])
def test_labels_that_disagree_are_refused(function):
    with pytest.raises(OperandError, match="with_labels"):
        function(SALES, A.with_labels([SHOPS[::-1], DAYS]))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda: A * np.ones(2), ShapeError),
        (lambda: A @ np.ones(1), ShapeError),
        (lambda: A @ 2, ShapeError),
        (lambda: T @ np.ones((3, 3, 3)), ShapeError),
        (lambda: tcomp.tensordot(A, A, 3), ShapeError),
        (lambda: tcomp.tensordot(A, COLUMN, (0, 1)), ShapeError),
        (lambda: tcomp.tensordot(A, A, 1.0), OperandTypeError),
        (lambda: tcomp.aslinearoperator(T), ShapeError),
        (lambda: A.sum(axis=2), ShapeError),
        (lambda: A.sum(axis=(0, 0)), ShapeError),
        (lambda: A.sum(axis=0.0), OperandTypeError),
        (lambda: A[:0].max(axis=0), ShapeError),
        (lambda: A.reshape(2, -1), ShapeError),
        (lambda: A.reshape(-3, -3), ShapeError),
        (lambda: A.reshape(4.5, 2), OperandTypeError),
        (lambda: A.astype(bool) - A.astype(bool), OperandTypeError),
        (lambda: A.astype("uint8") * 300, OperandError),
        (lambda: A * "2", OperandTypeError),
        (lambda: A * None, TypeError),
        (lambda: A @ scipy.sparse.linalg.aslinearoperator(DENSE), OperandTypeError),
    ],
)
def test_mistakes(function, error):
    with pytest.raises(error):
        function()


class Unknown:
    """Like JAX's sparse arrays, it has a length and items but no `__array__`."""

    def __len__(self):
        return 3

    def __getitem__(self, index):
        raise AssertionError("it was read item by item")

    def __rmatmul__(self, other):
        return "its own product"


@pytest.mark.parametrize("operand", [Unknown(), [[Unknown()]]])
def test_an_unknown_operand_is_refused_unread(operand):
    with pytest.raises(OperandTypeError, match="Unknown"):
        tcomp.einsum("ij,j", A, operand)


def test_an_unknown_operand_may_take_over_an_operator():
    assert A @ Unknown() == "its own product"


@pytest.mark.parametrize("wrap", [tcomp.aslinearoperator, lambda a: a, lambda a: tcomp.aslinearoperator(a.to_scipy())])
def test_scipys_solvers(wrap):
    solution, status = scipy.sparse.linalg.cg(wrap(A.T @ A), ROW, rtol=1e-12)
    assert status == 0 and np.allclose(DENSE.T @ DENSE @ solution, ROW)
    values = scipy.sparse.linalg.svds(wrap(A), k=2, v0=ROW)[1]
    assert np.allclose(sorted(values, reverse=True), np.linalg.svdvals(DENSE)[:2])


def test_the_adjoint_is_conjugated():
    z = ROW + 1j
    assert_equal(tcomp.aslinearoperator(A * (1 + 2j)).H @ z, (1 - 2j) * DENSE.T @ z)


def test_opt_einsum():
    contract = pytest.importorskip("opt_einsum").contract
    for operands in (A, DENSE, A), (DENSE, A, A):
        assert_equal(contract("ij,jk,kl->li", *operands), (DENSE @ DENSE @ DENSE).T)


def test_a_tensor_loads_the_compiler_only_to_compute():
    script = (
        "import sys, tcomp; A = tcomp.SparseTensor.from_dense([[1.0, 2]]).T.reshape(2)\n"
        "print('tcomp.api' in sys.modules, (-A).values)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False [-1. -2.]\n"
