"""Unrolled sums, tables and crowded workspaces, on fibres that are longer than those of the random programs."""

import numpy as np
import pytest
from guard_pages import guard_pages
from small_tensors import SPMV, assert_equal, integers, scattered

import tcomp
from tcomp import Layout, Plan, SparseTensor, Step
from tcomp.errors import PlanError

ROWS, CSR = Layout((0, 1)), Layout((0, 1), "csr")
SORTED_ROWS = Layout((0, 1), tile=(0, 8), by_length=True)
STAIRS = np.tril(integers(23, 23) + 4, -1)  # Its rows have every length from 0 to 22.
MASKED = "y(i,j) = A(i,j) * B(i,k) * C(j,k)"


def compiled(source, operands, step):
    return tcomp.compile(source, operands, plan=Plan({"y": step}), threads=3)


def run_twice(program):
    with guard_pages(True):
        program()
        return program()["y"]


@pytest.mark.parametrize(
    ("layout", "stored", "dtype"),
    [(ROWS, "float64", "float64"), (CSR, "float32", "float32"), (SORTED_ROWS, "uint8", "float64")],
    ids=str,
)
def test_an_unrolled_sum_takes_every_entry_once(layout, stored, dtype):
    operands = {"A": SparseTensor.from_dense(STAIRS.astype(stored)), "x": integers(23, dtype=dtype)}
    program = compiled(SPMV, operands, Step((layout,), unroll=("j",), tasks_per_thread=2))
    assert ".lanes" in program.dump("loops")
    assert_equal(run_twice(program), STAIRS.astype(dtype) @ operands["x"])


def test_an_unrolled_sum_of_no_terms_is_absent():
    operands = {"A": SparseTensor.from_dense(STAIRS), "x": np.ones(23), "d": np.full(23, np.inf)}
    program = compiled("y(i) = d(i) * A(i,j) * x(j)", operands, Step((CSR,), unroll=("j",)))
    assert_equal(run_twice(program), np.where(np.arange(23), np.inf, 0))


def test_functions_are_unrolled_with_their_sum():
    operands = {"A": SparseTensor.from_dense(STAIRS), "x": integers(23)}
    program = compiled("y(i) = A(i,j) * exp(x(j))", operands, Step((ROWS,), unroll=("j",)))
    np.testing.assert_allclose(run_twice(program), STAIRS @ np.exp(operands["x"]), rtol=1e-13)


def test_a_long_unrolled_sum_keeps_its_digits():
    terms = 1_000_003
    row = SparseTensor([np.zeros(terms, int), np.arange(terms)], np.full(terms, 0.1, np.float32))
    program = compiled(SPMV, {"A": row, "x": np.ones(terms, np.float32)}, Step((ROWS,), unroll=("j",)))
    np.testing.assert_allclose(program()["y"], [float(np.float32(0.1)) * terms], rtol=1e-6)


@pytest.mark.parametrize("last", [ROWS, CSR], ids=str)
def test_a_table_forgets_earlier_fibres_and_ignores_what_it_does_not_find(last):
    a, b, c = (scattered((40, 40), 300, seed) for seed in range(3))
    b, c = (each.with_values(np.where(np.arange(each.nnz) % 20, each.values, np.nan)) for each in (b, c))
    step = Step((ROWS, ROWS, last), ("i", "j", "k"), prefetch=("j",), lookup=("k",))
    program = compiled(MASKED, {"A": a, "B": b, "C": c}, step)
    assert "for k with tables of B:" in program.dump("nest")

    mask, left, right = a.todense()[:, :, None], b.todense()[:, None], c.todense()
    present = (mask != 0) & (left != 0) & (right != 0)
    found = run_twice(program)
    assert_equal(found, np.where(present, mask * left * right, 0).sum(axis=2))
    assert found.nnz == present.any(axis=2).sum()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_hub_is_merged_with_a_short_fibre_and_looked_up_in_a_long_one(dtype):
    arrow = np.eye(300, dtype=dtype)
    arrow[0], arrow[:, 0] = integers(2, 300, dtype=dtype) + 4
    step = Step((ROWS, ROWS, CSR), tuple("ijk"), lookup=("k",))
    program = compiled(MASKED, dict.fromkeys("ABC", SparseTensor.from_dense(arrow)), step)
    assert "if lopsided" in program.dump("loops")
    assert_equal(run_twice(program), arrow * (arrow @ arrow.T))


def test_tables_at_several_depths_count_cliques():
    edges = (scattered((25, 25), 400).todense() != 0).astype(np.int64)
    source = "y = C(i,j) * C(i,k) * C(i,l) * C(j,k) * C(j,l) * C(k,l)"
    step = Step((ROWS,) * 6, tuple("ijkl"), lookup=tuple("jkl"))
    program = compiled(source, {"C": SparseTensor.from_dense(edges)}, step)
    assert run_twice(program) == np.einsum("ij,ik,il,jk,jl,kl->", *[edges] * 6)


def test_an_index_may_be_too_long_for_a_table():
    wide = SparseTensor([[0], [2**40]], [1.0])
    with pytest.raises(PlanError, match="j is too long for a table"):
        compiled("y = A(i,j) * B(i,j)", {"A": wide, "B": wide}, Step((ROWS, ROWS), lookup=("j",)))


def test_a_crowded_workspace_keeps_entries_that_cancel():
    left, right = integers(6, 50, dtype=int) | 1, integers(50, 200, seed=1, dtype=int) | 1
    operands = {"A": SparseTensor.from_dense(left), "B": SparseTensor.from_dense(right)}
    program = compiled("y(i,j) = A(i,k) * B(k,j)", operands, Step((ROWS, CSR), tuple("ikj"), workspace=True))
    assert "if (word" in program.dump("loops")
    found = run_twice(program)
    assert_equal(found, left @ right)
    assert found.nnz == 6 * 200 > np.count_nonzero(left @ right)


def test_an_export_sizes_its_tables_by_its_operands(tmp_path):
    small, large = ({"A": scattered((side, side), 8 * side)} for side in (20, 300))
    step = Step((ROWS, ROWS, CSR), tuple("ijk"), prefetch=("j",), lookup=("k",))
    compiled("y(i,j) = A(i,j) * A(i,k) * A(j,k)", small, step).export(tmp_path)
    assert '"scratch"' in (tmp_path / "manifest.json").read_text()
    dense = large["A"].todense()
    assert_equal(run_twice(tcomp.load_program(tmp_path, large)), dense * (dense @ dense.T))


def test_an_export_merges_along_an_axis_that_may_be_too_long_for_a_table(tmp_path):
    small, wide = (dict.fromkeys("AB", SparseTensor([[0, 0], [1, last]], [2.0, 3.0])) for last in (9, 2**32 - 2))
    compiled("y = A(i,j) * B(i,j)", small, Step((ROWS, ROWS), lookup=("j",))).export(tmp_path)
    assert tcomp.load_program(tmp_path, wide)()["y"] == 13
