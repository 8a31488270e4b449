"""Predicted memory is near the peak, `memory_limit` bounds it, and a plan that does not fit gives way to the next."""

import numpy as np
import pytest
import scipy.sparse
from small_tensors import assert_equal, integers, peak_bytes, scattered

import tcomp
from tcomp import SparseTensor
from tcomp.api import reuse
from tcomp.errors import MemoryLimitError
from tcomp.plan.cost.cardinality import Cardinality

WALKS = "Y = C(i,j) * C(j,k) * C(k,l) * C(l,i)"
GRAPH = scattered((3000, 3000), 21_000)


def closed_walks(graph):
    square = graph.to_scipy().tocsr() @ graph.to_scipy().tocsr()
    return square.multiply(square.T).sum()


@pytest.fixture
def optimist(monkeypatch):
    """Make the planner expect a hundredth of the entries that a sparse result has."""
    entries = Cardinality.entries
    monkeypatch.setattr(Cardinality, "entries", lambda self, indices: entries(self, indices) / 100)
    monkeypatch.setenv("TCOMP_NO_CACHE", "1")
    reuse.forget()
    yield
    reuse.forget()


@pytest.mark.parametrize(
    "source", [WALKS, "Y(i,k) = C(i,j) * C(j,k)", "P(i,k) = C(i,j) * C(j,k); Y = sum(i, sum(k, abs(P(i,k) - P(k,i))))"]
)
def test_the_prediction_is_near_the_peak(source):
    """The graph is so dense that an intermediate pays, and outweighs the copies that only the first run makes."""
    program = tcomp.compile(source, {"C": scattered((4000, 4000), 40_000)}, outputs="Y")
    program()
    program._compiled.frames.clear()  # They hold the buffers and intermediates of that run.
    assert 0.9 < program._compiled.scheduled.memory / peak_bytes(program) < 2


@pytest.mark.parametrize("limit", [2e6, 4e6, 8e6])
@pytest.mark.parametrize("is_misled", [False, True])
def test_the_limit_bounds_the_peak(request, is_misled, limit):
    if is_misled:
        request.getfixturevalue("optimist")
    program = tcomp.compile(WALKS, {"C": GRAPH}, memory_limit=limit)
    assert program()["Y"] == closed_walks(GRAPH)
    program._compiled.frames.clear()
    assert peak_bytes(program) < limit


@pytest.mark.parametrize("select", ["model", "measure"])
def test_a_plan_that_overflows_gives_way(optimist, select):
    program = tcomp.compile(WALKS, {"C": GRAPH}, memory_limit=1.5e6, select=select)
    assert program.plan.splits
    assert program()["Y"] == closed_walks(GRAPH)
    assert not program.plan.splits


def test_a_borrowed_matrix_gives_way_at_each_call(optimist):
    program = tcomp.compile(WALKS, {"C": scipy.sparse.csr_array(GRAPH.to_scipy())}, memory_limit=1.5e6)
    assert program()["Y"] == closed_walks(GRAPH) == tcomp.evaluate(WALKS, {"C": GRAPH}, memory_limit=1.5e6)
    assert program.plan.splits


def test_a_run_that_may_have_changed_its_operands_is_not_repeated(optimist):
    calls, x = [], np.ones(3)
    operands = {"C": GRAPH, "x": x, "f": lambda x: calls.append(1) or x}
    with pytest.raises(MemoryLimitError, match="sparse result"):
        tcomp.evaluate(f"x = call f(x); {WALKS}", operands, memory_limit=1.5e6)
    assert calls == [1]
    with pytest.raises(MemoryLimitError, match="sparse result"):
        tcomp.compile(f"y(i) = 2 * x(i); {WALKS}", operands, memory_limit=1.5e6)(out={"y": x})


@pytest.mark.parametrize(
    "source",
    [
        "a(i,r) = T(i,j,k) * U(k,r); b(k,r) = T(i,j,k) * U(i,r); c(j,r) = S(i,j,k) * U(k,r);"
        "Y = a(i,r) * b(i,r) * c(i,r)",
        "a(i,r) = T(i,j,k) * U(k,r); b(k,r) = T(i,j,k) * U(i,r); Y(i,j,k) = T(i,j,k) * S(k,j,i) * a(i,r) * b(k,r)",
    ],
    ids=["two tensors", "a merge"],
)
def test_a_larger_limit_never_fails_where_a_smaller_one_works(source):
    random = np.random.default_rng(0)
    operands = {name: SparseTensor(random.integers(40, size=(3, 9000)), integers(9000), (40,) * 3) for name in "TS"}
    operands["U"] = integers(40, 8)
    wanted, worked = tcomp.evaluate(source, operands), False
    for limit in np.geomspace(1.2e5, 4e5, 6):
        try:
            found = tcomp.evaluate(source, operands, memory_limit=limit, runs=10**6, threads=2)
        except MemoryLimitError:
            assert not worked
        else:
            worked = True
            assert_equal(found, wanted.todense() if isinstance(wanted, SparseTensor) else wanted)
    assert worked
