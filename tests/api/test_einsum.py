"""`einsum` means what `numpy.einsum` means."""

import numpy as np
import pytest
import scipy.sparse
import sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from small_tensors import DENSE, A, assert_equal, integers, scattered

import tcomp
from tcomp import SparseTensor
from tcomp.errors import LimitError, OperandTypeError, OptionError, ParseError, ShapeError
from tcomp.ir.limits import MAX_OPERANDS


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ji", [(2, 3)]),
        ("bA, Aa", [(2, 3), (3, 4)]),
        ("iji->ij", [(3, 2, 3)]),
        ("i...i", [(3, 2, 3)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...,...->...", [(3, 2), ()]),
        ("ij,ij->ij", [(1, 3), (2, 3)]),
        ("ij,j", [(2, 1), (3,)]),
        ("i,i->i", [(1,), (0,)]),
        ("ij,jr->ir", [(2, 3), (3, 0)]),
        ("i,j", [(2,), (3,)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
    ],
)
def test_subscripts_with_a_sparse_operand(subscripts, shapes):
    first, *rest = (integers(*shape, seed=place + 1) for place, shape in enumerate(shapes))
    assert_equal(tcomp.einsum(subscripts, SparseTensor.from_dense(first), *rest), np.einsum(subscripts, first, *rest))


TERMS = st.lists(st.sampled_from(["i", "j", "K", "..."]), max_size=3).map("".join)


@settings(max_examples=150)
@given(st.lists(TERMS, min_size=1, max_size=3), st.none() | TERMS, st.data())
def test_numpy_and_tcomp_take_and_refuse_the_same_subscripts(terms, result, data):
    """On dense operands, which need no machine code."""
    subscripts = ",".join(terms) + ("" if result is None else f"->{result}")
    orders = [len(term.replace("...", "." * data.draw(st.integers(0, 2)))) for term in terms]
    lengths = st.sampled_from([2, 2, 2, 2, 1, 1, 3])
    arrays = [integers(*(data.draw(lengths) for _ in range(order)), seed=order) for order in orders]
    try:
        wanted = np.einsum(subscripts, *arrays)
    except ValueError:
        with pytest.raises((ParseError, ShapeError)):
            tcomp.einsum(subscripts, *arrays)
    else:
        assert_equal(tcomp.einsum(subscripts, *arrays), wanted)


def test_the_limit_on_operands():
    ones = [np.ones(2)] * MAX_OPERANDS
    assert tcomp.einsum(",".join("i" * MAX_OPERANDS), *ones) == 2
    with pytest.raises(LimitError, match=str(MAX_OPERANDS)):
        tcomp.einsum(",".join("i" * (MAX_OPERANDS + 1)), ones[0], *ones)


def test_sublists():
    assert_equal(tcomp.einsum(A, [30, 1]), np.einsum(DENSE, [30, 1]))
    assert_equal(tcomp.einsum(A, [..., 1], DENSE[0], [1], [...]), DENSE @ DENSE[0])
    assert_equal(tcomp.einsum(A, np.arange(2), range(1)), DENSE.sum(axis=1))
    with pytest.raises(ParseError):
        tcomp.einsum(A, [0, 1.0])


@pytest.mark.parametrize("subscripts", ["ij,jk", "i1", "ij->i->j", "ij->i,j", "i..j", "ij->k", "ij->ii", "ij-j", "i"])
def test_bad_subscripts_get_a_caret(subscripts):
    with pytest.raises((ParseError, ShapeError), match=r"\^"):
        tcomp.einsum(subscripts, A)


@pytest.mark.parametrize(
    ("subscripts", "others", "formats", "is_sparse"),
    [
        ("ij,j->i", [DENSE[0]], None, False),
        ("ij->i", [], None, True),
        ("ij,ij->ij", [DENSE], None, True),
        ("ij,ij->ij", [DENSE], {"result": "dense"}, False),
        ("ij,ij->ij", [DENSE], {0: "dense"}, False),
        ("ij,j->i", [DENSE[0]], {"result": "csf"}, True),
    ],
)
def test_which_results_are_sparse(subscripts, others, formats, is_sparse):
    found = tcomp.einsum(subscripts, A, *others, formats=formats)
    assert isinstance(found, SparseTensor) == is_sparse
    assert_equal(found, np.einsum(subscripts, DENSE, *others))


def test_tensor_times_matrix_keeps_its_last_level_dense():
    tensor, matrix = scattered((4, 5, 6), 12), integers(6, 3)
    found = tcomp.einsum("ijk,kr->ijr", tensor, matrix)
    assert found.nnz == 3 * np.unique(tensor.coords[:2], axis=1).shape[1]
    assert_equal(found, tensor.todense() @ matrix)
    assert_equal(tcomp.einsum("ijr,kr->ijk", found, matrix), tensor.todense() @ matrix @ matrix.T)


def test_dense_products_go_to_blas():
    program = tcomp.compile("C(i,k) = A(i,j) * A(j,k)", {"A": DENSE})
    assert "BLAS" in program.explain()
    assert_equal(program()["C"], DENSE @ DENSE)


@pytest.mark.parametrize("optimize", [True, False, None, "greedy", "optimal", ("greedy", 100), ["einsum_path", (0, 1)]])
def test_optimize_is_taken(optimize):
    assert_equal(tcomp.einsum("ij,jk", DENSE, DENSE, optimize=optimize), DENSE @ DENSE)


@pytest.mark.parametrize(
    ("order", "layouts", "flag"), [("C", "FF", "C"), ("f", "CC", "F"), ("A", "FF", "F"), ("A", "FC", "C")]
)
def test_order(order, layouts, flag):
    found = tcomp.einsum("ij,jk", *(DENSE.copy(layout) for layout in layouts), order=order)
    assert found.flags[flag]
    assert_equal(found, DENSE @ DENSE)


def test_order_leaves_other_results_alone():
    assert isinstance(tcomp.einsum("ij,ij->ij", A, DENSE, order="F"), SparseTensor)
    assert isinstance(tcomp.einsum("ij,ij", DENSE, DENSE, order="F"), np.float64)


@pytest.mark.parametrize("keywords", [{"optimize": "fast"}, {"order": "W"}, {"casting": "any"}, {"dtype": "U1"}])
def test_numpys_keywords_are_checked(keywords):
    with pytest.raises(OptionError, match=next(iter(keywords))):
        tcomp.einsum("ij", DENSE, **keywords)


TYPES = st.sampled_from(["?", "i1", "u1", "i8", "f2", "f4", "f8"])


@settings(max_examples=200)
@given(TYPES, TYPES, st.none() | TYPES, st.sampled_from(["no", "safe", "same_kind", "unsafe"]))
def test_numpy_and_tcomp_take_and_refuse_the_same_casts(first, second, dtype, casting):
    arrays = (DENSE / 2).astype(first), (DENSE.T * 1.5).astype(second)
    try:
        wanted = np.einsum("ij,jk", *arrays, dtype=dtype, casting=casting)
    except TypeError:
        with pytest.raises(OperandTypeError):
            tcomp.einsum("ij,jk", *arrays, dtype=dtype, casting=casting)
    else:
        assert_equal(tcomp.einsum("ij,jk", *arrays, dtype=dtype, casting=casting), wanted)


def test_an_unsafe_cast_converts_the_operands_first_and_the_result_last():
    halves, x = A.with_values(A.values / 2), np.array([1.5, 1, 3])
    assert_equal(tcomp.einsum("ij,j", halves, x, dtype=int, casting="unsafe"), np.array([4, 3, 8]))
    out = np.zeros(3, int)
    assert tcomp.einsum("ij,j", halves, x, out=out, casting="unsafe") is out and out.tolist() == [5, 4, 9]
    assert tcomp.einsum("i,", x.astype(object), 2.5, dtype=int, casting="unsafe").tolist() == [2, 2, 6]
    for casting in "safe", "same_kind":
        with pytest.raises(OperandTypeError):
            tcomp.einsum("ij,j", halves, x, out=out, casting=casting)


def test_bools_give_an_or_of_ands():
    links = DENSE > 0
    for operand in links, SparseTensor.from_dense(links), scipy.sparse.csr_array(links):
        assert_equal(tcomp.einsum("ij,jk", operand, operand), links @ links)
    assert tcomp.einsum("i,i", *np.ones((2, 65536), bool)) is np.True_  # A count in a narrow integer would wrap to 0.
    assert_equal(tcomp.einsum("ij,jk", links, links, out=np.empty((3, 3), bool)), links @ links)


def test_bools_are_still_counted_in_a_type_of_numbers():
    links = DENSE > 0
    assert_equal(tcomp.einsum("ij,jk", links, links, dtype=int), links.astype(int) @ links)
    assert_equal(tcomp.einsum("ij,jk", links, links, out=np.empty((3, 3))), links.astype(float) @ links)


def test_a_long_product_of_bools_outgrows_float32():
    links = np.pad(np.ones((100, 100), bool), (0, 1))
    chain = [part for step in range(24) for part in (links, [step, step + 1])]
    assert_equal(tcomp.einsum(*chain), links)


def test_an_out_for_bools_is_checked():
    with pytest.raises(ShapeError):
        tcomp.einsum("ij->i", DENSE > 0, out=np.empty((2, 3), bool))
    with pytest.raises(OperandTypeError, match="writable"):
        tcomp.einsum("ij->i", DENSE > 0, out=np.broadcast_to(True, 3))


def test_a_sparse_operand_without_axes_is_its_value():
    total = sparse.COO.from_numpy(np.array(3.0))
    assert_equal(tcomp.einsum("ij,->ij", A, total), 3 * DENSE)
    assert tcomp.einsum("", sparse.COO(np.empty((0, 0), int), np.empty(0), shape=())) == 0
