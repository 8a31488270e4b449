"""Operands of like size share a plan, in memory and on disk, and no result depends on what ran before it."""

import json
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csc_array, csr_array

import tcomp
from tcomp.api import reuse, stored_plans
from tcomp.errors import MemoryLimitError, ShapeError
from tcomp.runtime import cache
from tcomp.tensor import storage

SPMM = "Y(i,r) = A(i,j) * X(j,r)"


@pytest.fixture(autouse=True)
def searches(tmp_path, monkeypatch):
    """The problems that reach the planner, which starts with no plan in memory or on disk."""
    monkeypatch.setenv("TCOMP_CACHE_DIR", str(tmp_path))
    reuse.forget()
    problems, search = [], reuse.ranked_plans
    monkeypatch.setattr(
        reuse, "ranked_plans", lambda problem, bound: problems.append(problem) or search(problem, bound)
    )
    return problems


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(float)


def untidy(rows, columns, count, index_type=np.int32):
    """A CSR matrix whose rows are unsorted and hold duplicates."""
    rng = np.random.default_rng([rows, columns, count])
    starts = np.append(0, rng.multinomial(count, np.full(rows, 1 / rows)).cumsum())
    matrix = csr_array((integers(count), rng.integers(columns, size=count), starts), (rows, columns))
    matrix.indices[1::5] = matrix.indices[:-1:5]
    matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
    return matrix


def product(matrix, **options):
    X = integers(matrix.shape[1], 4)
    dense = matrix.todense()
    np.testing.assert_array_equal(tcomp.einsum("ij,jr->ir", matrix, X, **options), dense @ X)


@pytest.mark.parametrize("convert", [lambda matrix: matrix, tcomp.SparseTensor.from_sparse])
def test_near_sizes_share_a_plan_and_far_ones_do_not(searches, convert):
    for step in range(6):
        product(convert(untidy(400 + 9 * step, 900 - 7 * step, 6_000 + 31 * step)))
    assert len(searches) == 1
    product(convert(untidy(400, 900, 60)))
    assert len(searches) == 2


def test_a_tensor_of_the_same_size_with_other_statistics_is_planned_anew(searches):
    spread = np.random.default_rng(0).integers(400, size=(2, 3_000))
    for coords in (spread, [spread[0] % 4 * 100 + spread[1] // 4, spread[1] % 4], spread[:, ::-1]):
        product(tcomp.SparseTensor(coords, integers(3_000), (400, 400)))
    assert len(searches) == 2


def test_a_program_shares_a_plan_among_the_operands_that_replace_its_own(searches):
    program = tcomp.compile(SPMM, {"A": untidy(5, 6, 7), "X": integers(6, 4)})
    for length in (300, 350, 400):
        A, X = untidy(length, length + 1, 3_000), integers(length + 1, 4)
        np.testing.assert_array_equal(program({"A": A, "X": X})["Y"], A @ X)
    assert len(searches) == 2


def test_lengths_that_round_alike_must_still_be_equal():
    product(untidy(300, 400, 3_000))
    with pytest.raises(ShapeError, match=r"length 400 .* but 401"):
        tcomp.einsum("ij,jr->ir", untidy(300, 400, 3_000), integers(401, 4))


def test_a_length_in_a_result_is_the_true_one():
    for length in (300, 301, 5_000, 5_001):
        A, x = untidy(7, length, 3_000), integers(length)
        found = tcomp.evaluate("y(i) = sum(j, A(i,j) + x(j) + 1)", {"A": A, "x": x})
        np.testing.assert_array_equal(found, (A.toarray() + x + 1).sum(1))


@pytest.mark.parametrize("keep", [False, True])
def test_the_bits_do_not_depend_on_earlier_calls(keep):
    rng = np.random.default_rng(0)
    calls = []
    for rows, count, hubs in [(2_100, 33_000, 0), (4_000, 65_000, 0), (4_000, 65_000, 3), (3_000, 50_000, 1)]:
        matrix = untidy(rows, 3_000, count)
        matrix.data = rng.standard_normal(count)
        matrix.indices[::2] >>= 3 * hubs
        calls.append((tcomp.SparseTensor.from_sparse(matrix) if keep else matrix, rng.standard_normal((rows, 8))))

    def results(order):
        cache.clear()
        reuse.forget()
        return {number: tcomp.einsum("ij,ir->jr", *calls[number], threads=3).tobytes() for number in order}

    assert results([0, 1, 2, 3]) == results([3, 2, 1, 0])


def test_the_memory_limit_applies_to_the_true_sizes():
    x, y = integers(4_097), integers(100)
    size = x.nbytes * len(y)
    np.testing.assert_array_equal(tcomp.einsum("i,j->ij", x, y, memory_limit=1.05 * size), np.outer(x, y))
    with pytest.raises(MemoryLimitError, match="5000"):
        tcomp.einsum("i,j->ij", integers(5_000), y, memory_limit=1.05 * size)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_csr_is_read_in_place_in_any_order(monkeypatch, index_type):
    monkeypatch.delattr(storage, "pack")
    A, x = untidy(3_000, 2_000, 200_000, index_type), integers(2_000)
    product(A)
    for _ in range(2):
        np.testing.assert_array_equal(tcomp.einsum("ij,j->i", A, x), A @ x)
        A.data[::3] += 1
        A.indices[:] = A.indices[::-1].copy()
    tracemalloc.start()
    tcomp.einsum("ij,j->i", A, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A.indices.nbytes / 4


@pytest.mark.parametrize("shape", [(30, 20), (3_000, 200), (200, 3_000)])
def test_a_matrix_that_is_used_twice_is_not_sorted(monkeypatch, shape):
    monkeypatch.delattr(storage, "pack")
    A, X = untidy(*shape, 20 * shape[0]), integers(shape[1], 16)
    np.testing.assert_array_equal(tcomp.einsum("ik,ij,jr->kr", A, A, X), A.T @ (A @ X))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("y(j) = A(i,j) * x(i)", lambda A, x: x @ A),
        ("y(i) = A(i,i) * x(i)", lambda A, x: A.diagonal() * x),
        ("y(k) = A(i,k) * A(i,j) * x(j)", lambda A, x: A @ x @ A),
        ("y(i) = A(i,j) * A(j,k) * x(k)", lambda A, x: A @ A @ x),
        ("y(j,k) = A(i,j) * A(i,k)", lambda A, x: A.T @ A),
        ("y(i) = A(i,j) * A(j,i)", lambda A, x: (A * A.T).sum(1)),
        ("y(i) = A(i,j) * sum(k, abs(A(i,k))) * x(j)", lambda A, x: A @ x * abs(A).sum(1)),
        ("y(i) = A(i,j) * A(i,j)", lambda A, x: (A * A).sum(1)),
        ("y(i) = abs(A(i,j)) * x(j)", lambda A, x: abs(A) @ x),
        ("B(i,j) = A(i,j) * x(j)", lambda A, x: A * x),
        ("y(i) = A(i,j) * x(j); s = y(i) * y(i)", lambda A, x: (A @ x) @ (A @ x)),
        ("y(i) = A(i,j) * x(j); z(j) = A(i,j) * y(i)", lambda A, x: (A @ x) @ A),
        ("y(i) = A(i,j) * (x(i) - x(j)) * (x(i) - x(j))", lambda A, x: (A * (x[:, None] - x) ** 2).sum(1)),
    ],
)
@pytest.mark.parametrize("formats", [None, "dense result"])
def test_duplicates_count_as_their_sum(source, expected, formats):
    rows, x = untidy(300, 300, 9_000), integers(300)
    formats = formats and {source.split("; ")[-1][0]: "dense"}
    for A in (rows, csc_array(rows.T)):
        found = tcomp.evaluate(source, {"A": A, "x": x}, formats=formats)
        found = found.todense() if isinstance(found, tcomp.SparseTensor) else found
        np.testing.assert_array_equal(found, expected(A.toarray(), x))


def mttkrp_plan(**options):
    """Plan as a new process would."""
    reuse.forget()
    T = tcomp.SparseTensor(np.random.default_rng(0).integers(50, size=(3, 900)), integers(900))
    operands = {"T": T, "B": integers(50, 4)}
    return tcomp.compile(
        "M(i,r) = T(i,j,k) * B(j,r) * B(k,r); N(k,r) = T(i,j,k) * M(i,r)", operands, **options
    ).explain()


def test_a_stored_plan_serves_only_the_same_options_and_compiler(searches, monkeypatch):
    assert mttkrp_plan() == mttkrp_plan()
    assert len(searches) == 1
    mttkrp_plan(threads=7)
    mttkrp_plan(expand=False)
    monkeypatch.setattr(stored_plans, "_compiler", lambda: "another release")
    mttkrp_plan()
    assert len(searches) == len(cache.entries("plan")) == 4


def without_steps(content):
    (record,) = json.loads(content)
    return json.dumps([record | {"plans": [[tcomp.Plan({}).to_json(), 1.0]]}]).encode()


@pytest.mark.parametrize("damage", [None, lambda content: content[:-9], lambda content: b"[7]", without_steps])
def test_a_damaged_plan_is_replaced(searches, damage):
    expected = mttkrp_plan()
    (path,) = cache.entries("plan")
    if damage:  # The checksum does not find these.
        cache._write(path, damage(cache._read(path)))
    else:
        path.write_bytes(path.read_bytes()[:-1])
    assert mttkrp_plan() == mttkrp_plan() == expected
    assert len(searches) == 2
