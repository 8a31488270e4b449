"""The simplifier's rules keep every result, and the planner uses those that lose digits only where they must."""

import re
from collections import Counter

import numpy as np
import pytest
import random_rewrites
from small_tensors import assert_equal, integers, scattered

import tcomp
from tcomp import Declared, SparseTensor
from tcomp.errors import PlanError
from tcomp.graph.rewrites.rules import RULES

N = 50_000
LARGE = {name: Declared((N, N), nnz=20 * N) for name in "AB"} | {name: Declared((N,)) for name in "xz"}
LARGE |= {"U": Declared((N, 8)), "X": Declared((N, 100)), "m": Declared((100,)), "P": Declared((100, 100))}
RESIDUAL = "s = sum(i, sum(j, (A(i,j) - sum(r, U(i,r) * U(j,r))) ** 2))"


def planned(source, **options):
    return tcomp.compile(source, LARGE, outputs=[source.split(";")[-1].split("=")[0].split("(")[0].strip()], **options)


def cycles(program):
    return sum(forecast.cost.time for forecast in program._compiled.scheduled.forecasts.values())


def rules(program):
    return {rewrite.rule for rewrite in program.plan.rewrites}


def test_random_rewrites_keep_values_and_patterns():
    applied = Counter(rule for seed in range(600) for rule in random_rewrites.check(seed))
    assert applied.keys() == {*RULES, "split"}


@pytest.mark.parametrize(
    ("source", "x", "wanted"),
    [
        ("y(i) = (A(i,j) - z(i)) * x(j)", [np.inf, 1], [np.inf, -np.inf]),  # Multiplied out, inf - inf.
        ("y(i) = (A(i,j) - z(i)) * x(j)", [1e308, 0], [1e308, -1e308]),  # Multiplied out, it overflows.
        ("y(i) = x(i) * A(i,j) * A(j,k) * A(k,l) * z(l)", [1, np.nan], [8, 0]),  # The row that meets NaN is empty.
        ("y(i) = A(i,j) * z(j) / sqrt(x(i) * x(j))", [-2, -2], [1, 0]),  # Each root alone is NaN.
        ("y(i) = A(i,j) * x(j) - A(i,j) * z(j)", [3, np.nan], [4, 0]),
    ],
)
def test_a_plan_that_assumes_finite_numbers_is_right_without_them(source, x, wanted):
    program = planned(source)
    assert "computed again as written" in program.explain()
    operands = {"A": SparseTensor([[0], [0]], [2.0], (2, 2)), "x": np.array(x, float), "z": np.ones(2)}
    assert_equal(tcomp.evaluate(source, operands, plan=program.plan), np.array(wanted, float))


@pytest.mark.parametrize(
    ("source", "twin"),
    [
        ("y(j) = sum(i, abs(A(i,j) - x(j)))", lambda a, x: abs(a - x).sum(0)),
        ("s = sum(i, sum(j, exp(A(i,j))))", lambda a, x: np.exp(a).sum()),
        ("y(j) = sum(i, log(A(i,j) + x(j)))", lambda a, x: np.log(a + x).sum(0)),  # The full column has log(0).
        ("p(i,j) = (A(i,j) + 1) / (x(i) + 9); y(i) = sum(j, p(i,j) * log(p(i,j)))", None),
    ],
)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_equal_terms_at_absent_entries_are_counted(source, twin, dtype):
    program = planned(source)
    assert "count" in rules(program) and cycles(program) < N * N / 10
    a, x = np.array([[2, 0, 0], [1, 3, 0], [4, 0, 0]], dtype), np.array([0, 2, 5], dtype)
    p = (a + 1) / (x[:, None] + 9)
    found = tcomp.evaluate(source, {"A": SparseTensor.from_dense(a), "x": x}, plan=program.plan)
    np.testing.assert_allclose(found, twin(a, x) if twin else (p * np.log(p)).sum(1), rtol=1e-6)
    assert found.dtype == dtype


@pytest.mark.parametrize(
    ("source", "twin"),
    [
        ("y(i) = exp(A(i,j)) * x(j)", lambda a, x: np.exp(a) @ x),
        ("y(i) = sum(j, abs(A(i,j) - x(j)))", lambda a, x: abs(a - x).sum(1)),
        ("y(i) = where(A(i,j), 0, 1) * x(j)", lambda a, x: (a == 0) @ x),
        ("y(i) = sum(j, x(j) / (A(i,j) + x(j)))", lambda a, x: (x / (a + x)).sum(1)),
        ("y(i) = exp(A(i,j) - x(i)) * x(j)", lambda a, x: np.exp(a - x[:, None]) @ x),
        ("y(i) = sum(j, A(i,j) == A(j,i))", lambda a, x: (a == a.T).sum(1)),
        (
            "u(j) = A(i,j) / 3; Z(i,j) = (A(i,j) - u(j)) / x(j); y(i) = Z(i,j) * x(j)",
            lambda a, x: (a - a.mean(0)).sum(1),
        ),
        (
            "D(i,j) = A(i,j) - sum(k, sum(l, A(k,l))) / sum(k, x(k)); y(i) = D(i,j) * x(j)",
            lambda a, x: (a - a.sum() / x.sum()) @ x,
        ),
    ],
)
def test_a_dense_background_is_summed_apart(source, twin):
    program, a, x = planned(source), np.array([[2.0, 0, 0], [1, 3, 0], [0, 0, 0]]), np.array([1.0, 2, 5])
    assert cycles(program) < N * N / 10
    found = tcomp.evaluate(source, {"A": SparseTensor.from_dense(a), "x": x}, plan=program.plan)
    np.testing.assert_allclose(found, twin(a, x), atol=1e-12)


def test_absent_entries_are_counted_only_in_the_fibres_that_have_a_background():
    source, t = "u(j,k) = T(i,j,k) / 3; s = sum(i, sum(j, sum(k, abs(T(i,j,k) - u(j,k)))))", scattered((3, 4, 5), 12)
    program = tcomp.compile(source, {"T": Declared((N, N, N), nnz=20 * N)}, outputs=["s"])
    assert cycles(program) < N * N / 10
    found = tcomp.evaluate(source, {"T": t}, plan=program.plan)
    np.testing.assert_allclose(found, abs(t.todense() - t.todense().mean(0)).sum())


@pytest.mark.parametrize(
    ("source", "twin"),
    [
        (
            "P(i,j) = A(i,j) - U(i,r) * U(k,r) * A(k,j); s = sum(i, sum(j, P(i,j) ** 2))",
            lambda a, u: ((a - u @ u.T @ a) ** 2).sum(),
        ),
        (
            "Z(i,j) = where(A(i,j), A(i,j), sum(r, U(i,r) * U(j,r))); Y(i,r) = Z(i,j) * U(j,r)",
            lambda a, u: np.where(a, a, u @ u.T) @ u,
        ),
        ("P(i,j) = A(i,k) * U(k,r) * U(j,r); s = A(i,j) * P(i,j)", lambda a, u: (a * (a @ u @ u.T)).sum()),
        (
            "u(j) = A(i,j) / 6; C(i,j) = A(i,j) - u(j); K(i,k) = C(i,j) * C(k,j); Y(i,r) = K(i,k) * U(k,r)",
            lambda a, u: (a - a.mean(0)) @ (a - a.mean(0)).T @ u,
        ),
    ],
)
def test_an_outsized_array_with_a_sparse_part_is_not_formed(source, twin):
    program, A, U = planned(source), scattered((6, 6), 9), integers(6, 8)
    assert cycles(program) < N * N / 10
    found = tcomp.evaluate(source, {"A": A, "U": U}, plan=program.plan)
    np.testing.assert_allclose(found, twin(A.todense(), U), atol=1e-9)


@pytest.mark.parametrize(("x", "z", "wanted"), [([np.nan, 1], [1, 1], np.nan), ([1, 1], [np.inf, 1], 0)])
def test_a_dissolved_array_keeps_the_zeros_of_its_empty_rows(x, z, wanted):
    source = "P(i,k) = A(i,j) * U(j,r) * U(k,r) * z(k); y(i) = P(i,k) * x(k)"
    program = planned(source)
    assert "dissolve" in rules(program)
    operands = {"A": SparseTensor([[0], [0]], [2.0], (2, 2)), "U": np.ones((2, 8))}
    operands |= {"x": np.array(x, float), "z": np.array(z, float)}
    assert_equal(tcomp.evaluate(source, operands, plan=program.plan)[1], np.float64(wanted))


def test_a_background_that_drowns_the_entries_is_noticed():
    source, a = "y(i) = exp(A(i,j)) * x(j)", np.full((2, 2), -50.0)
    found = tcomp.evaluate(source, {"A": SparseTensor.from_dense(a), "x": np.ones(2)}, plan=planned(source).plan)
    np.testing.assert_allclose(found, np.exp(a).sum(1))
    assert "subtract" in rules(planned(source)) - rules(planned(source, expand=False))


@pytest.mark.parametrize("term", ["abs(A(i,j) - U(j,r)) ** 3", "max(A(i,j) - U(j,r), U(j,r) - A(i,j))"])
def test_the_distance_of_a_row_from_itself_has_a_root(term):
    source, a = f"Y(i,r) = sqrt(sum(j, {term}))", np.random.default_rng(0).random((8, 50))
    program = planned(source)
    assert "subtract" in rules(program)
    found = tcomp.evaluate(source, {"A": SparseTensor.from_dense(a), "U": a.T}, plan=program.plan)
    np.testing.assert_allclose(np.diag(found), 0, atol=1e-6)


def test_a_sum_that_a_complement_empties_has_a_root():
    source = "V(i,r) = (1 - A(i,j)) * U(j,r); Y(i,r) = sqrt(V(i,r))"
    U = np.random.default_rng(0).random((300, 8))
    A = SparseTensor.from_dense(np.ones((2, 300)))
    program = planned(source)
    assert "expand" in rules(program)
    np.testing.assert_allclose(tcomp.evaluate(source, {"A": A, "U": U}, plan=program.plan), 0, atol=1e-5)


@pytest.mark.parametrize(("formula", "wanted"), [("u(i) / x(i) < 1", 1), ("where(u(i) / x(i), x(i) + 5, 7)", 7)])
def test_no_comparison_sees_the_nan_of_a_filled_entry(formula, wanted):
    source = f"u(i) = A(i,j); y(i) = {formula}"
    operands = {"A": SparseTensor([[1], [0]], [2.0], (2, 2)), "x": np.array([0.0, 1])}
    assert tcomp.evaluate(source, operands, plan=planned(source).plan)[0] == wanted


def test_integers_need_no_check_and_still_wrap():
    source = "s = sum(i, sum(j, (A(i,j) - 100) ** 2))"
    plan = tcomp.compile(source, {"A": Declared((N, N), "int8", nnz=N)}).plan
    dense = np.eye(5, 7, dtype=np.int8) * 3
    program = tcomp.compile(source, {"A": SparseTensor.from_dense(dense)}, plan=plan)
    assert "expand" in rules(program) and "computed again" not in program.explain()
    assert program()["s"] == ((dense - 100) ** 2).sum(dtype=np.int8)


@pytest.mark.parametrize(
    "source",
    [
        "v(j) = sum(i, (X(i,j) - m(j)) ** 2)",
        "C(j,k) = (X(i,j) - m(j)) * (X(i,k) - m(k))",
        "D(i,j) = X(i,j) - m(j); C(j,k) = D(i,j) * D(i,k)",
        "d(i) = (X(i,j) - m(j)) * P(j,k) * (X(i,k) - m(k))",
        "s = A(i,j) * (x(i) - x(j)) ** 2",
        "d(i) = sum(k, sum(r, A(i,k) * (U(i,r) - U(k,r)) ** 2))",
    ],
)
def test_a_square_is_not_multiplied_out_for_a_constant_factor(source):
    assert "expand" not in rules(planned(source))


def test_a_square_that_is_multiplied_out_is_named():
    text = planned(RESIDUAL).explain()
    assert "expands a square" in text and "nnz(A) |r|" in text and "has lost half its digits" in text


@pytest.mark.parametrize("square", ["{0} ** 2.0", "abs({0}) ** 2", "abs({0}) ** 2.0", "abs({0}) * abs({0})"])
def test_a_square_may_be_spelled_in_any_way(square):
    source = f"s = sum(i, sum(j, {square.format('(A(i,j) - sum(r, U(i,r) * U(j,r)))')}))"
    program = planned(source)
    assert cycles(program) < 1.3 * cycles(planned(RESIDUAL))
    A, U = scattered((6, 6), 9), integers(6, 8)
    assert tcomp.evaluate(source, {"A": A, "U": U}, plan=program.plan) == ((A.todense() - U @ U.T) ** 2).sum()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_model_of_another_type_is_not_formed(dtype):
    source = "P(i,j) = U(i,r) * U(j,r); Y(i,j) = A(i,j) * P(i,j)"
    program = tcomp.compile(source, LARGE | {"U": Declared((N, 8), dtype)}, outputs=["Y"])
    assert cycles(program) < 3 * cycles(planned(source))
    A, U = scattered((6, 6), 9), (7 * integers(6, 8)).astype(dtype)  # As int8, P wraps.
    assert_equal(tcomp.evaluate(source, {"A": A, "U": U}, plan=program.plan).todense(), A.todense() * (U @ U.T))


def test_single_precision_is_inlined_into_a_residual_of_double_precision():
    source = "P(i,j) = U(i,r) * U(j,r); s = sum(i, sum(j, (A(i,j) - P(i,j)) ** 2))"
    program = tcomp.compile(source, LARGE | {"U": Declared((N, 8), "float32")}, outputs=["s"])
    assert cycles(program) < 1.3 * cycles(planned(RESIDUAL))
    A, U = scattered((6, 6), 9), integers(6, 8).astype("float32")
    assert tcomp.evaluate(source, {"A": A, "U": U}, plan=program.plan) == ((A.todense() - U @ U.T) ** 2).sum()


def test_multiplying_out_can_be_forbidden():
    written = planned(RESIDUAL, expand=False)
    assert "expand" not in rules(written)
    assert re.search("Warning: s visits all .* cells of A", written.explain())
    with pytest.raises(PlanError, match="expand=False"):
        planned(RESIDUAL, expand=False, plan=planned(RESIDUAL).plan)


@pytest.mark.parametrize(
    "family",
    [
        ["y(i) = (A(i,j) + B(i,j)) * x(j)", "y(i) = A(i,j) * x(j) + x(k) * B(i,k)"],
        ["y(i) = A(i,j) * (x(j) + z(j))", "y(i) = A(i,j) * x(j) + z(j) * A(i,j)"],
        ["y(i,r) = A(i,j) / x(j) * U(j,r)", "y(i,r) = A(i,j) * (1 / x(j)) * U(j,r)", "y(i,r) = U(j,r) * A(i,j) / x(j)"],
    ],
)
def test_equal_formulas_cost_about_the_same(family):
    costs = [cycles(planned(source)) for source in family]
    assert max(costs) < 1.3 * min(costs)


def test_an_operand_is_not_merged_with_itself():
    assert "A'" not in planned("s = A(i,j) * log(A(i,j)) * A(i,j)").dump("loops")
