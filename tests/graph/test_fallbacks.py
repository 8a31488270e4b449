"""A rewritten value is computed again when it must be, not for an empty row, and never slowly in silence."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from small_tensors import assert_equal

import tcomp
from tcomp import Declared, SparseTensor
from tcomp.errors import AccuracyWarning, PerformanceWarning
from tcomp.runtime import executable

pytestmark = pytest.mark.filterwarnings("error")
N = 50_000
LARGE = {"A": Declared((N, N), nnz=20 * N), "U": Declared((N, 4)), "V": Declared((N, 4))} | {
    name: Declared((N,)) for name in "dwxyz"
}
SPREAD = "Y = sum(i, sum(j, (y(i) - y(j)) ** 2))"
WEIGHTED = "w(i) * (A(i,j) - sum(r, U(i,r) * U(j,r))) ** 2"


def as_if_large(source, **operands):
    """Run small operands by the plan for large ones."""
    plan = tcomp.compile(source, LARGE, outputs=["Y"]).plan
    assert plan.rewrites or plan.splits
    return tcomp.evaluate(source, operands, plan=plan)


@pytest.fixture
def recomputed(monkeypatch):
    """The names of the values whose checks have failed."""
    names, decide = [], executable.must_compute_again

    def recorded(check, values):
        names.extend([check.value.name] * (again := decide(check, values)))
        return again

    monkeypatch.setattr(executable, "must_compute_again", recorded)
    return names


@pytest.mark.parametrize(
    "source",
    [
        SPREAD,
        "Y = sum(i, sum(j, (y(i) - y(j)) * (z(i) - z(j))))",
        "D(i,j) = y(i) - y(j); Y = D(i,j) * D(i,j)",
        "D(i,j) = y(i) - y(j); Y = D(i,j) * (z(i) - z(j))",
        "v(i) = sum(j, (y(i) - y(j)) ** 2); Y = v(i)",
        "Y = sum(i, sum(j, (y(i) - y(j)) ** 4))",
    ],
)
@pytest.mark.parametrize("offset", [0, 1e3, 1e5, 1e7, 1.7e9])
def test_half_the_digits_survive_any_offset(source, offset, recomputed):
    y = offset + np.random.default_rng(0).standard_normal(200)
    wanted = ((y[:, None] - y) ** (4 if "** 4" in source else 2)).sum()
    assert as_if_large(source, y=y, z=y + 0) == pytest.approx(wanted, rel=1e-7)
    assert offset or not recomputed


@pytest.mark.parametrize(
    "source",
    [
        "Y = sum(i, sum(j, sum(r, U(i,r) * V(j,r)) ** 2))",
        "P(i,j) = U(i,r) * V(j,r); Y = sum(i, sum(j, P(i,j) ** 2))",
        "P(i,j) = U(i,r) * V(j,r); Y = sum(i, sum(j, (A(i,j) - P(i,j)) ** 2))",
    ],
)
def test_components_that_cancel_inside_a_squared_sum_are_noticed(source):
    y, ones, empty = 1.7e9 + np.arange(100) % 2, np.ones(100), SparseTensor.from_dense(np.zeros((100, 100)))
    assert as_if_large(source, A=empty, U=np.c_[y, ones], V=np.c_[ones, -y]) == 100**2 / 2


def test_a_sparse_result_is_checked_too():
    source = "Y(i,k) = sum(j, A(i,k) * (y(i) - y(j)) ** 2)"
    y = 1.7e9 + np.arange(4)
    found = as_if_large(source, A=SparseTensor.from_dense(np.eye(4)), y=y)
    assert_equal(found.todense(), np.diag([14.0, 6, 6, 14]))


def test_a_plan_that_has_no_step_for_a_margin_gets_one():
    plan = tcomp.compile(SPREAD, LARGE).plan
    steps = dict(plan.steps)
    del steps["Y.margin"]
    assert tcomp.evaluate(SPREAD, {"y": 1.7e9 + np.arange(2)}, plan=replace(plan, steps=steps)) == 2


def exact_fit(n, seed):
    U = np.zeros((n, 4))
    U[:9] = np.random.default_rng(seed).random((9, 4))
    A = scipy.sparse.coo_array(U[:9] @ U[:9].T)
    A.resize(n, n)
    return {"A": SparseTensor.from_sparse(A), "U": U, "w": np.linspace(1, 2, n)}


@pytest.mark.parametrize("seed", range(6))
def test_an_exact_fit_of_a_huge_matrix_warns_and_has_a_norm(seed, recomputed):
    with pytest.warns(AccuracyWarning, match="1e-16 of that size.*expand=False") as caught:
        norm = tcomp.evaluate(f"Y = sqrt(sum(i, sum(j, {WEIGHTED})))", exact_fit(300_000, seed))
    assert 0 <= norm < 1e-6 and not recomputed and caught[0].filename == __file__


def test_entries_that_cancel_among_others_are_neither_negative_nor_computed_again(recomputed):
    operands = exact_fit(12, 0)
    operands["U"][9:] = [1e-2, 0, 0, 0]
    operands["A"] = SparseTensor.from_dense(operands["U"] @ operands["U"].T * (np.arange(12) < 11)[:, None])
    source = f"Y(i) = sum(j, {WEIGHTED})"
    found = as_if_large(source, **operands)
    assert (found >= 0).all() and found[:11].max() < 1e-12 and not recomputed
    assert as_if_large(source, **operands | {"w": -operands["w"]})[11] == -found[11] < 0


def test_an_overflow_is_not_clamped_away():
    y = np.full(100, np.sqrt(1.6e306))
    found = as_if_large("Y(i) = sum(j, (y(i) - z(j)) ** 2)", y=y, z=0.8 * y)
    np.testing.assert_allclose(found, 0.04 * 1.6e308)


@pytest.mark.parametrize(
    "source",
    [
        "Y(i) = (0.85 * A(i,j) / d(i) + 0.005) * x(j)",
        "Y(j) = (0.85 * A(i,j) / d(i) + 0.005) * x(i)",
        "Y(i) = (A(i,j) * d(i) ** -1 + 0.005) * x(j)",
        "r(i) = 1 / d(i); Y(i) = (r(i) * A(i,j) + 0.005) * x(j)",
        "s(i) = A(i,j); Y(i) = (A(i,j) / s(i) + 0.005) * x(j)",
        "P(i,j) = A(i,j) / d(i); Y(i) = P(i,j) * P(j,k) * P(k,l) * x(l)",
        "Y(i) = A(i,j) * A(j,k) * log(d(j)) * x(k)",
        "S(j,k) = A(j,u) * A(k,u) / (d(j) * d(k)); Y(k) = x(j) * S(j,k)",
    ],
)
def test_a_dangling_vertex_fails_no_check(source, recomputed):
    links = np.ones((5, 5)) * np.arange(5)[:, None]  # Every vertex links to the first, which links to none.
    operands = {"A": SparseTensor.from_dense(links), "d": links.sum(1), "x": np.arange(1.0, 6)}
    found = as_if_large(source, **operands)
    assert not recomputed
    np.testing.assert_allclose(found, tcomp.compile(source, operands)()["Y"], equal_nan=False)


def test_a_far_slower_fallback_warns_once_for_each_place():
    program = tcomp.compile("Y(i) = (A(i,j) + 0.5) * x(j)", {"A": scipy.sparse.eye(6000), "x": np.full(6000, np.inf)})
    with warnings.catch_warnings(record=True) as caught:
        program({"x": np.ones(6000)})
        warnings.simplefilter("default")
        results = [program()["Y"] for _ in range(3)]
    assert np.isposinf(results).all()
    assert [(each.category, each.filename) for each in caught] == [(PerformanceWarning, __file__)]


def test_a_fallback_does_not_store_every_cell():
    operands = LARGE | {"A": Declared((12_000, 12_000), nnz=50_000), "U": Declared((12_000, 64))}
    source = "P(i,j) = U(i,r) * U(j,r); Y = sum(i, sum(j, (A(i,j) - P(i,j)) ** 2))"
    check = tcomp.compile(source, operands, outputs=["Y"])._compiled.scheduled.listing.instructions[-1]
    assert max(step.value.type.block_bytes for step in check.as_written().listing.instructions) < 1e8


def test_an_empty_row_of_a_contingency_table_costs_no_visit_to_every_cell(recomputed):
    source = (
        "n = A(i,j); E(i,j) = sum(k, A(i,k)) * sum(k, A(k,j)) / n; Y = sum(i, sum(j, (A(i,j) - E(i,j)) ** 2 / E(i,j)))"
    )
    assert as_if_large(source, A=SparseTensor.from_dense(np.diag([0.0, 4, 4]))) == 8
    assert "Y" not in recomputed
