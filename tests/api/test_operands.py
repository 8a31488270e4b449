"""What goes in and what comes out: other libraries' tensors, `out=`, options and `memory_limit`."""

import gc
import pickle
import shelve
import weakref
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from small_tensors import DENSE, SPMV, A, assert_equal, integers, peak_bytes, scattered

import tcomp
from tcomp import SparseTensor, errors
from tcomp.api.backends import machine_code

X = np.array([1.0, 10, 100])


def spmv(matrix, x=X, **options):
    return tcomp.evaluate(SPMV, {"A": matrix, "x": x}, **options)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_scipy_formats(format, kind):
    assert_equal(spmv(getattr(scipy.sparse, f"{format}_{kind}")(DENSE)), DENSE @ X)


def test_unsorted_and_repeated_entries_are_taken_and_left_alone():
    matrix = scipy.sparse.csr_array(([1.0, 2, 3, 4], [2, 0, 2, 1], [0, 3, 3, 4]), (3, 3))
    assert_equal(tcomp.einsum("ij,ij->ij", matrix, matrix), matrix.toarray() ** 2)
    assert matrix.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize(("format", "order"), [("csr", (0, 1)), ("csc", (1, 0))])
def test_compressed_matrices_are_read_where_they_lie(format, order):
    matrix = scattered((300, 300), 100_000).to_scipy().asformat(format)
    x, plan = integers(300), tcomp.Plan({"y": tcomp.Step((tcomp.Layout(order, "csr"),))})
    assert_equal(spmv(matrix, x, plan=plan, threads=2), matrix @ x)
    assert peak_bytes(lambda: spmv(matrix, x, plan=plan, threads=2)) < matrix.indices.nbytes


def test_changes_in_place_are_seen():
    matrix, x = scipy.sparse.csr_array(DENSE), X.copy()
    program = tcomp.compile(SPMV, {"A": matrix, "x": x})
    for array, place, value in [
        (x, 0, 1),
        (x, 0, -4),
        (matrix.data, 1, 9),
        (matrix.indices, 2, 0),
        (matrix.indices, 0, 2),
    ]:
        array[place] = value
        assert_equal(program()["y"], matrix.toarray() @ x)


def test_results_do_not_share_memory_with_operands():
    matrix, x = scipy.sparse.csr_array(DENSE), X.copy()
    results = tcomp.compile("B(i,j) = A(i,j); y(i) = x(i); A = call f(A)", {"A": matrix, "x": x, "f": lambda a: a})()
    matrix.data[:] = x[:] = 0
    for name, wanted in {"A": DENSE, "B": DENSE, "y": X}.items():
        assert_equal(results[name], wanted)


@pytest.mark.parametrize(("array", "value"), [("indices", 3), ("indices", -1), ("indptr", 99), ("indptr", -1)])
def test_damaged_matrices_are_refused(array, value):
    matrix = scipy.sparse.csr_array(DENSE)
    program = tcomp.compile(SPMV, {"A": matrix, "x": X})
    getattr(matrix, array)[1] = value
    with pytest.raises(tcomp.TcompError):
        program()


def test_pydata_sparse():
    sparse = pytest.importorskip("sparse")
    tensor = A.to_pydata()
    assert_equal(spmv(tensor), DENSE @ X)
    tensor.data *= 2
    assert_equal(spmv(tensor), 2 * DENSE @ X)
    with pytest.raises(errors.OperandError, match="fill_value"):
        spmv(sparse.COO(tensor, fill_value=1))


def test_pyttb():
    pyttb = pytest.importorskip("pyttb")
    tensor = A.to_pyttb()
    assert_equal(spmv(tensor, pyttb.tensor(X)), DENSE @ X)
    tensor[1, 1] = 6
    assert_equal(spmv(tensor), tensor.double() @ X)
    assert_equal(spmv(pyttb.sptensor(shape=(3, 3))), np.zeros(3))


@pytest.mark.parametrize(
    "x",
    [X[::-1], np.broadcast_to(2.0, 3), X.astype(">f8"), np.frombuffer(b"." + X.tobytes(), offset=1), [1.0, 2, 3]],
    ids=["reversed", "broadcast", "big-endian", "unaligned", "list"],
)
def test_dense_layouts(x):
    assert_equal(spmv(A, x), DENSE @ np.array(x, float))


@pytest.mark.parametrize("x", ["abc", None, [[1], [2, 3]], np.ma.array(X, mask=[0, 1, 0])], ids=repr)
def test_operands_that_are_not_tensors(x):
    with pytest.raises(tcomp.TcompError, match="operand x"):
        spmv(A, x)


def test_other_operands_for_one_call():
    program = tcomp.compile(SPMV, {"A": A, "x": X})
    larger = scattered((5, 4), 9)
    assert_equal(program({"A": larger, "x": integers(4)})["y"], larger.todense() @ integers(4))
    assert_equal(program({"A": A.with_values(-A.values)})["y"], -DENSE @ X)
    assert_equal(program()["y"], DENSE @ X)
    with pytest.raises(errors.OperandError, match="no operand 'z'"):
        program({"z": X})


def test_a_loop_over_new_operands_does_not_hoard_buffers():
    plan = tcomp.Plan({"y": tcomp.Step((tcomp.Layout((1, 0)),), conflict="private")})
    calls = [partial(spmv, SparseTensor([[0], [0]], [1.0], (100_000 + n, 3)), plan=plan, threads=2) for n in range(40)]
    calls[0]()
    assert peak_bytes(lambda: [call().sum() for call in calls]) < 20 * 800_000


def test_a_mapping_that_makes_its_values_on_demand():
    shelf = shelve.Shelf({})
    shelf.update(a=[2.0], b=[3.0], c=[5.0], d=[7.0])
    assert tcomp.evaluate("y = a(i) * b(i) * c(i) * d(i)", shelf) == 210


def test_formats_by_position_follow_the_order_of_the_operands():
    for first, second in ("AB", "BA"):
        program = tcomp.compile("y = A(i,j); z = B(i,j)", {first: A, second: A}, formats={0: "hicoo"})
        assert f"{first} as hicoo" in program.explain()


def test_a_program_refuses_to_be_pickled():
    with pytest.raises(errors.OperandTypeError, match="its plan"):
        pickle.dumps(tcomp.compile(SPMV, {"A": A, "x": X}))


def test_repeated_calls_compile_nothing_and_keep_no_operand_alive():
    spmv(A)
    compiled, x, tensor = machine_code.cache_info(), X.copy(), A.with_values(A.values)
    spmv(tensor, x)
    references = weakref.ref(x), weakref.ref(tensor._storage)
    del x, tensor
    gc.collect()
    assert machine_code.cache_info() == compiled
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("view", [np.s_[:3], np.s_[1:4], np.s_[::2], np.s_[2::-1], np.s_[3:]], ids=str)
def test_out_may_overlap_an_operand(view):
    memory = np.append(X, [7.0, 7, 7])
    out = memory[view]
    assert spmv(A, memory[:3], out=out) is out
    assert_equal(out, DENSE @ X)


def test_out_may_overlap_a_borrowed_matrix():
    matrix = scipy.sparse.csr_array(DENSE)
    assert_equal(spmv(matrix, out=matrix.data[2:]), DENSE @ X)


def test_out_may_be_an_operand_that_a_later_statement_reads():
    x, z = X.copy(), -X
    tcomp.compile("y(i) = A(i,j) * x(j); w(i) = A(i,j) * x(j) + z(i)", {"A": A, "x": x, "z": z})(out={"y": z, "w": x})
    assert_equal(z, DENSE @ X)
    assert_equal(x, DENSE @ X - X)


def test_results_can_be_fed_back():
    program = tcomp.compile("x(i) = A(i,j) * x(j); s = x(i)", {"A": A, "x": X})
    results = program()
    again = program({"x": results["x"]}, out=results)
    assert again["x"] is results["x"]
    assert_equal(again["x"], DENSE @ DENSE @ X)
    assert again["s"] == again["x"].sum()


def test_out_makes_an_einsum_dense_and_may_be_of_another_type():
    assert_equal(tcomp.einsum("ij->ji", A, out=np.ones((3, 3), np.float32)), DENSE.T.astype(np.float32))


@pytest.mark.parametrize(
    "out",
    [np.zeros(4), np.zeros(3, int), np.zeros(3, "U40"), np.broadcast_to(0.0, 3), np.ma.zeros(3), [0, 0, 0]],
    ids=repr,
)
def test_out_that_cannot_hold_the_result(out):
    with pytest.raises((errors.ShapeError, errors.OperandTypeError), match="out"):
        spmv(A, out=out)


@pytest.mark.parametrize(
    "option",
    [
        {"threads": 0},
        {"threads": 1.5},
        {"threads": 10**6},
        {"memory_limit": -1},
        {"memory_limit": float("nan")},
        {"dtype": str},
        {"dtype": "f8,,"},
        {"formats": "ell"},
        {"formats": {"B": "csf"}},
        {"formats": {"x": "csf"}},
        {"select": "best"},
        {"copies": 2},
        {"runs": 0},
        {"target": "z80"},
        {"device": "tpu"},
        {"colour": 1},
    ],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises(tcomp.TcompError, match=next(iter(option))):
        spmv(A, **option)


@pytest.mark.parametrize(("factors", "mode"), [([DENSE], 0), ([DENSE, DENSE], 2), ([DENSE, DENSE[:2]], 0), (None, 0)])
def test_mttkrp_checks_its_arguments(factors, mode):
    with pytest.raises((errors.ShapeError, errors.OptionError, errors.OperandTypeError)):
        tcomp.mttkrp(A, factors, mode)


def test_a_dense_result_past_the_limit_is_refused_before_it_runs():
    vector = SparseTensor([[0]], [1.0], (10**12,))
    with pytest.raises(errors.MemoryLimitError, match="24 TB"):
        tcomp.compile("Y(i,j) = b(i) * x(j)", {"b": vector, "x": X})


def test_a_sparse_result_past_the_limit_is_refused_with_its_size():
    vector = SparseTensor.from_dense(np.ones(1000))
    with pytest.raises(errors.MemoryLimitError, match="1000000 entries"):
        tcomp.einsum("i,j->ij", vector, vector, memory_limit=10**6)


def test_every_error_is_also_a_built_in():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type) and kind is not tcomp.TcompError]
    kinds = [kind for kind in kinds if not issubclass(kind, Warning)]
    assert kinds
    for kind in kinds:
        assert issubclass(kind, tcomp.TcompError) and any(base.__module__ == "builtins" for base in kind.__bases__)
