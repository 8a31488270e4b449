"""Formulas as a textbook writes them get plans of the right order of cost, and give NumPy's answers."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from small_tensors import assert_equal, integers, peak_bytes, scattered

import tcomp
from tcomp import Declared, Layout, Plan, Step
from tcomp.errors import OptionError, PlanError

RATIO = "P(i,j) = U(i,r) * U(j,r); Y(i,j) = A(i,j) / P(i,j)"
PAGERANK = "d(i) = A(i,j); Y(j) = (0.85 * A(i,j) / d(i) + 0.15 / 30) * x(i)"
RESIDUAL = "Y = sum(i, sum(j, (A(i,j) - sum(r, U(i,r) * U(j,r))) ** 2))"
CHI_SQUARED = "n = A(i,j); E(i,j) = sum(k, A(i,k)) * sum(k, A(k,j)) / n; "


def chi_squared(A, U, x):
    expected = np.outer(A.sum(1), A.sum(0)) / A.sum()
    return ((A - expected) ** 2 / expected).sum()


LINEAR = {  # For each program whose cost should grow as the entries of A do, its value on arrays.
    "Y(i) = A(i,j) * A(j,k) * A(k,l) * A(l,m) * x(m)": lambda A, U, x: A @ A @ A @ A @ x,
    "B(i,k) = A(i,j) * A(j,k); C(i,l) = B(i,k) * B(k,l); Y(i) = C(i,l) * x(l)": lambda A, U, x: A @ A @ A @ A @ x,
    "Y(i,j) = A(i,j) / sqrt(sum(k, A(i,k)) * sum(k, A(k,j)))": lambda A, U, x: (
        A / np.sqrt(np.outer(A.sum(1), A.sum(0)))
    ),
    "Y(i,r) = sum(j, A(i,j) * U(j,r)) / sum(j, sum(s, U(i,s) * U(j,s)) * U(j,r))": lambda A, U, x: (
        A @ U / (U @ U.T @ U)
    ),
    RATIO: lambda A, U, x: A / (U @ U.T),
    "P(i,j) = U(i,r) * U(j,r); Y(i) = P(i,j) * x(j)": lambda A, U, x: U @ U.T @ x,
    PAGERANK: lambda A, U, x: x @ (0.85 * A / A.sum(1)[:, None] + 0.005),
    RESIDUAL: lambda A, U, x: ((A - U @ U.T) ** 2).sum(),
    "P(i,j) = U(i,r) * U(j,r); E(i,j) = A(i,j) - P(i,j); Y(i) = E(i,j) * E(i,j)": lambda A, U, x: (
        (A - U @ U.T) ** 2
    ).sum(1),
    "Y(i,r) = (sum(s, U(i,s) * U(j,s)) - A(i,j)) * U(j,r)": lambda A, U, x: (U @ U.T - A) @ U,
    "Y = sum(i, sum(j, (A(i,j) - x(j)) ** 2))": lambda A, U, x: ((A - x) ** 2).sum(),
    "m(j) = A(i,j) / 30; C(i,j) = A(i,j) - m(j); p(i) = C(i,j) * x(j); Y(j) = C(i,j) * p(i)": lambda A, U, x: (
        (A - A.mean(0)) @ x @ (A - A.mean(0))
    ),
    "Y(i) = x(j) * sum(r, U(i,r) * U(j,r)) / sqrt(x(i) * x(j))": lambda A, U, x: U @ U.T / np.sqrt(np.outer(x, x)) @ x,
    CHI_SQUARED + "Y = sum(i, sum(j, (A(i,j) - E(i,j)) ** 2 / E(i,j)))": chi_squared,
    CHI_SQUARED
    + "R(i,j) = A(i,j) - E(i,j); S(i,j) = R(i,j) ** 2; W(i,j) = 1 / E(i,j); Y = S(i,j) * W(i,j)": chi_squared,
    "B(i,j) = x(i) * x(j); C(i,j) = 2 * B(i,j); D(i,j) = C(i,j) - A(i,j); E(i,j) = D(i,j) ** 2; Y(i) = E(i,j)": (
        lambda A, U, x: ((2 * np.outer(x, x) - A) ** 2).sum(1)
    ),
    "unused(i,j) = x(i) * x(j); Y(i) = A(i,j) * x(j)": lambda A, U, x: A @ x,
}


def declared(n):
    return {"A": Declared((n, n), float, nnz=10 * n), "U": Declared((n, 8), float), "x": Declared((n,), float)}


def cycles_and_bytes(program):
    scheduled = program._compiled.scheduled
    return np.array([sum(forecast.cost.time for forecast in scheduled.forecasts.values()), scheduled.memory])


def rules(program):
    return [rewrite.rule for rewrite in program.plan.rewrites]


@pytest.mark.parametrize("source", LINEAR)
def test_the_cost_is_linear_and_the_answer_right(source, tmp_path):
    small, large = (tcomp.compile(source, declared(n), outputs=["Y"], threads=2) for n in (100_000, 1_000_000))
    assert (cycles_and_bytes(large) < 30 * cycles_and_bytes(small)).all()
    assert "Warning" not in large.explain()
    random = np.random.default_rng(0)
    arrays = {
        "A": np.eye(30) + (random.random((30, 30)) < 0.1),
        "U": 1 + random.random((30, 8)),
        "x": random.random(30),
    }
    operands = arrays | {"A": tcomp.SparseTensor.from_dense(arrays["A"])}
    large.export(tmp_path)
    plan = Plan.from_json(large.plan.to_json())
    for found in tcomp.evaluate(source, operands, plan=plan), tcomp.load_program(tmp_path, operands)()["Y"]:
        np.testing.assert_allclose(found.todense() if hasattr(found, "nnz") else found, LINEAR[source](**arrays))


def test_a_sparse_factor_restricts_a_sum_inside_a_function():
    source = "Y(i,j) = M(i,j) * sqrt(sum(k, A(i,k) * A(k,j)))"
    sizes = {"M": Declared((5000, 5000), float, nnz=5000), "A": Declared((5000, 5000), float, nnz=1_000_000)}
    program = tcomp.compile(source, sizes)
    assert rules(program) == ["mask"] and "only at the entries of M(i,j)" in program.explain()
    M, A = scattered((9, 9), 30), tcomp.SparseTensor.from_dense(np.eye(9, k=1) + 4 * np.eye(9))
    found = tcomp.evaluate(source, {"M": M, "A": A}, plan=program.plan)
    np.testing.assert_allclose(found.todense(), M.todense() * np.sqrt(A.todense() @ A.todense()))


def test_the_order_of_a_dense_chain_is_in_the_plan():
    lengths = [300, 2, 400, 30, 500, 3, 200, 40, 1]
    matrices = [integers(rows, columns) % 2 for rows, columns in pairwise(lengths)]
    source = "Y(i0,i8) = " + " * ".join(f"M{k}(i{k},i{k + 1})" for k in range(8))
    program = tcomp.compile(source, {f"M{k}": matrix for k, matrix in enumerate(matrices)})
    graph = program._compiled.scheduled.graph
    assert max(np.prod(list(graph.lengths(value.factors).values())) for value in graph.contractions) < 100_000
    np.testing.assert_allclose(program()["Y"], np.linalg.multi_dot(matrices))


def test_a_dense_chain_without_an_order_is_not_one_loop_nest():
    matrices = [np.eye(20)] * 10  # One nest would have 20 ** 11 terms.
    assert_equal(tcomp.einsum("ab,bc,cd,de,ef,fg,gh,hi,ij,jk->ak", *matrices, plan=Plan()), np.eye(20))


def test_a_tucker_model_meets_a_sparse_tensor_with_no_large_intermediate():
    operands = {name: Declared((1000, 16), float) for name in "UVW"} | {"G": Declared((16, 16, 16), float)}
    operands["T"] = Declared((1000, 1000, 1000), float, nnz=200_000)
    program = tcomp.compile("Y = T(i,j,k) * U(i,a) * V(j,b) * W(k,c) * G(a,b,c)", operands, threads=1)
    assert cycles_and_bytes(program)[1] < 30e6


def test_the_size_of_a_square_is_predicted_despite_hubs():
    random = np.random.default_rng(0)
    half = scipy.sparse.coo_array((np.ones(30_000), (random.random((2, 30_000)) ** [[6], [1]] * 20_000).astype(int)))
    half.resize(20_000, 20_000)
    graph = (half + half.T).tocsr()
    program = tcomp.compile("B(i,k) = A(i,j) * A(j,k); s = B(i,k)", {"A": graph})
    predicted = next(size for (name, _), size in program._compiled.scheduled.copies.items() if name == "B")
    assert 0.5 < predicted / (10 * (graph @ graph).nnz) < 3


@pytest.mark.parametrize("limit", [10**5, 3 * 10**5, 10**6, 10**7])
def test_intermediates_that_do_not_fit_together_give_way(limit):
    matrices = [np.eye(100)] * 8  # Each product of two takes 80 kB.
    assert_equal(tcomp.einsum("ab,bc,cd,de,ef,fg,gh,hi->ai", *matrices, memory_limit=limit), np.eye(100))


def test_outputs_are_all_that_a_call_returns():
    operands, calls = {"x": np.ones(3), "f": lambda x: calls.append(x.sum()) or x}, []
    source = "a(i) = 2 * x(i); a = call f(a); b = x(i); c(i) = b * x(i)"
    assert tcomp.compile(source, operands, outputs=["c", "b"])().keys() == {"b", "c"}
    assert calls == [6]
    assert tcomp.compile(source, operands, outputs="b")() == {"b": 3}
    for outputs, message in [([], "one or more"), (["x"], "assigns a, b, c"), (3, "list of"), ([None], "list of")]:
        with pytest.raises(OptionError, match=message):
            tcomp.compile(source, operands, outputs=outputs)


def test_a_plan_serves_any_of_the_outputs_that_it_forms():
    source, operands = "a(i) = A(i,j) * x(j); b(j) = A(i,j) * x(i)", {"A": scattered((5, 5), 9), "x": np.ones(5)}
    both, last = (tcomp.compile(source, operands, outputs=outputs) for outputs in (None, ["b"]))
    assert list(last.plan.steps) == ["b"]
    for plan in both.plan, last.plan:
        assert_equal(tcomp.evaluate(source, operands, plan=plan), both()["b"])
    with pytest.raises(PlanError, match="does not form a"):
        tcomp.compile(source, operands, plan=last.plan)


@pytest.mark.parametrize(
    "source",
    [
        "P(i) = A(i,j) * x(j); Y(i) = P(i) * x(i)",  # An empty row is stored as 0, which NaN must reach.
        "P(i) = n(i) * n(i); Y(i) = P(i) * x(i)",  # It wraps in its own type.
        "P(i) = x(i); P = call f(P); Y(i) = P(i) * x(i)",
        "P(i) = 2 * x(i); x = call f(x); Y(i) = P(i) * x(i)",  # The function may overwrite the old x.
        "P(i,j) = E(i,r) * E(j,r); Y(i,j) = A(i,j) * P(i,j)",  # An empty sum is stored as 0.
        "P(i,k) = A(i,k) + 1; Y(i,r) = A(i,i) * log(sum(k, P(i,k) * U(k,r)))",  # That sum can only be dense.
    ],
)
def test_a_rewrite_that_could_change_a_result_is_refused(source):
    operands = {"A": scattered((5, 5), 2), "x": np.ones(5), "n": np.full(5, 100, np.int8), "f": abs}
    operands |= {"U": np.ones((5, 2)), "E": np.ones((5, 0))}
    with pytest.raises(PlanError, match="could change a result"):
        plan = Plan(rewrites=[{"rule": "inline", "value": "P"}], outputs=["Y"])
        tcomp.evaluate(source, operands, plan=plan)


def test_a_sparse_vector_with_a_dense_root_keeps_its_absent_entries():
    v = tcomp.SparseTensor([[1, 3]], [2.0, 0], (4,))
    A = tcomp.SparseTensor.from_dense([[np.nan, 5, np.inf, 0], [0, 0, 0, np.nan]])
    plan = Plan({"y": Step((Layout((0, 1)), Layout((0,), "csr")), ("i", "j"))})
    assert_equal(tcomp.evaluate("y(i) = A(i,j) * v(j)", {"A": A, "v": v}, plan=plan).todense(), np.array([10, np.nan]))


def test_a_stored_plan_of_version_2_runs():
    plan = Plan.from_json((Path(__file__).parent / "samples/plan-v2.json").read_text("utf-8"))
    assert {rewrite.rule for rewrite in plan.rewrites} == {"inline", "mask", "hoist"}
    A, U = np.eye(6, k=1) + np.eye(6), integers(6, 2) % 3 + 1
    source = "P(i,j) = U(i,r) * U(j,r); Y(i,j) = A(i,j) * abs(sum(k, A(i,k) * A(k,j))) * abs(x(j)) / P(i,j)"
    found = tcomp.evaluate(source, {"A": tcomp.SparseTensor.from_dense(A), "U": U, "x": U[:, 0]}, plan=plan)
    np.testing.assert_allclose(found.todense(), A * (A @ A) * U[:, 0] / (U @ U.T))


def test_a_stored_plan_of_version_3_runs():
    plan = Plan.from_json((Path(__file__).parent / "samples/plan-v3.json").read_text("utf-8"))
    assert [rewrite.rule for rewrite in plan.rewrites] == ["inline", "factor", "expand"] and plan.splits[0].dense
    A, x = np.eye(6, k=1) + np.eye(6), integers(6) % 3 + 1.0
    source = "y(j) = (A(i,j) / x(i) + 2) * x(i); z(i) = A(i,j) * x(j) + A(i,j) * y(j); w(i) = A(i,j) * A(j,k) * z(k)"
    found = tcomp.evaluate(source, {"A": tcomp.SparseTensor.from_dense(A), "x": x}, plan=plan)
    np.testing.assert_allclose(found, A @ A @ A @ (x + x @ (A / x[:, None] + 2)))


def test_the_order_of_the_cost_is_not_that_of_a_vectorised_pass():
    program = tcomp.compile("h(i) = A(i,j) * x(j); Y(i) = h(i) / sqrt(sum(k, h(k) ** 2))", declared(100_000))
    assert "of the order of nnz(A) + |" in program.explain()


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("Y(i,k) = X(i,j) * X(j,k)", "by BLAS: O(|i| |j| |k|)"),
        ("Y(i,k) = N(i,j) * N(j,k)", "by NumPy's matmul: O(|i| |j| |k|)"),
        ("Y(i,j) = X(i,j) * x(i)", "by NumPy's multiply: O(|i| |j|)"),
        ("Y(i,j) = 2 * X(i,j)", "by NumPy's multiply: O(|i| |j|)"),
        ("Y(i) = X(i,j) * X(j,i)", "by NumPy's einsum: O(|i| |j|)"),
        ("Y(i) = X(i,j) * X(j,k) * x(k)", "by BLAS: O(|j| |k| + |i| |j|)"),
    ],
)
def test_a_dense_product_is_explained_as_it_runs(source, said):
    operands = {"X": np.ones((9, 9)), "N": np.ones((9, 9), int), "x": np.ones(9)}
    assert said in tcomp.compile(source, operands, plan=Plan()).explain()


def test_a_statement_uses_the_copy_that_a_merge_needs():
    operands = {"A": Declared((250_000,) * 2, float, nnz=1_250_000), "x": Declared((250_000,), float)}
    program = tcomp.compile("Y(i) = x(i) - sum(j, A(i,j) * x(j)) / A(i,i)", operands, runs=10_000)
    assert len(program._compiled.scheduled.copies) == 1


def test_a_chain_of_mode_products_is_not_one_nest():
    operands = {"G": Declared((40,) * 4, float), "C": Declared((40, 40), float)}
    program = tcomp.compile("Y(p,q,r,s) = C(a,p) * C(b,q) * C(c,r) * C(d,s) * G(a,b,c,d)", operands)
    assert [len(value.factors) for value in program._compiled.scheduled.graph.contractions] == [2] * 4


def test_a_term_that_is_stored_is_not_computed_again():
    operands = {"X": Declared((30_000, 40), float), "m": Declared((40,), float), "P": Declared((40, 40), float)}
    program = tcomp.compile("Y(i) = (X(i,j) - m(j)) * P(j,k) * (X(i,k) - m(k))", operands, expand=False)
    assert program.dump("graph").count("X(") == 1


def test_products_hand_on_arrays_that_need_no_permuting():
    arrays = [integers(8, 8, 8, 8) for _ in range(3)] + [integers(*[8] * 6)]
    source = "Y(a,p,q,d,m,n) = W(p,q,b,c) * V(c,d,k,l) * U(a,b,i,j) * S(i,j,k,l,m,n)"
    program = tcomp.compile(source, dict(zip("WVUS", arrays, strict=True)))
    out = program()
    assert_equal(out["Y"], np.einsum("pqbc,cdkl,abij,ijklmn->apqdmn", *arrays, optimize=True))
    assert peak_bytes(lambda: program(out=out)) < out["Y"].nbytes / 8


def test_an_array_that_is_read_twice_is_copied_once():
    X = np.asfortranarray(integers(3000, 32))
    program = tcomp.compile("Y = A(i,j) * sum(f, abs(X(i,f) - X(j,f)))", {"A": scattered((3000, 3000), 50), "X": X})
    program()
    assert peak_bytes(program) < 1.5 * X.nbytes
