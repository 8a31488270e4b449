"""`select="learned"`. What the shipped weights prefer is a matter of training, so most tests bring their own."""

import subprocess
import sys

import numpy as np
import pytest
from selector_samples import skewed

import tcomp
from tcomp.api import reuse
from tcomp.errors import OptionError
from tcomp.plan.search.candidates import format_name
from tcomp.selector import FORMATS
from tcomp.selector.trees import DEPTH, Trees
from tcomp.selector.weights import PREDICTORS, Weights

TENSOR = skewed((30, 40, 50), 3000)
FACTORS = [np.random.default_rng(length).integers(-3, 4, (length, 4)).astype(float) for length in TENSOR.shape]
OPERANDS = {"T": TENSOR, **dict(zip("ABC", FACTORS, strict=True))}
PRODUCTS = """
MA(i,r) = T(i,j,k) * B(j,r) * C(k,r)
MB(j,r) = T(i,j,k) * A(i,r) * C(k,r)
MC(k,r) = T(i,j,k) * A(i,r) * B(j,r)
"""
LENGTH = 3  # its place among the inputs


@pytest.fixture(autouse=True)
def no_earlier_plans():
    reuse.forget()


@pytest.fixture
def prefer(monkeypatch, tmp_path):
    def use(short, long):
        """Weights that prefer one format for modes of up to 45 indices, and another for longer ones."""
        inner = (len(FORMATS), 1, 2**DEPTH - 1)
        leaves = np.array([[np.repeat([name != short, name != long], 2 ** (DEPTH - 1))] for name in FORMATS], float)
        trees = Trees(np.full(inner, LENGTH, np.uint8), np.full(inner, np.log(45)), leaves)
        Weights(trees, "an abacus", 1).write(tmp_path / "own.npz")
        monkeypatch.setenv("TCOMP_SELECTOR", str(tmp_path / "own.npz"))

    return use


def learned(**options):
    return tcomp.compile(PRODUCTS, OPERANDS, select="learned", **options)


def formats(program):
    return [format_name(step.layouts[0]) for step in program.plan.steps.values()]


@pytest.mark.parametrize(("short", "long"), [("csf", "hicoo"), ("tiled", "coo")])
def test_each_mode_gets_its_format(prefer, short, long):
    prefer(short, long)
    program = learned(copies="all")
    assert formats(program) == [short, short, long]
    assert "learned selector (trees, trained on an abacus) for the formats of T," in program.explain()
    for mode, result in enumerate(program().values()):
        others = [part for axis in range(3) if axis != mode for part in (FACTORS[axis], [axis, 3])]
        assert np.array_equal(result, np.einsum(TENSOR.todense(), [0, 1, 2], *others, [mode, 3]))


def test_a_shared_copy_gets_the_format_that_loses_least(prefer):
    prefer("hicoo", "csf")
    assert formats(learned(copies="one")) == ["hicoo"] * 3


def test_formats_and_plans_overrule_it(prefer):
    prefer("hicoo", "hicoo")
    forced = learned(formats="coo")
    assert formats(forced) == formats(learned(plan=forced.plan)) == ["coo"] * 3
    assert forced.explain().startswith("Chosen by the cost model")


def test_it_yields_to_the_memory_limit(prefer):
    prefer("coo", "coo")
    operands = {"T": tcomp.SparseTensor.from_dense(np.ones(TENSOR.shape)), "x": np.ones(50)}
    options = {"select": "learned", "formats": {"y": "dense"}, "threads": 1}
    for limit, format in [(700_000, "coo"), (600_000, "csf")]:  # an entry takes 11 bytes, or 9
        program = tcomp.compile("y(i,j) = T(i,j,k) * x(k)", operands, memory_limit=limit, **options)
        assert formats(program) == [format]
        assert program.explain().startswith("Chosen by the cost model") == (format == "csf")


def test_it_leaves_memory_for_a_second_operand(prefer):
    prefer("coo", "coo")
    full = tcomp.SparseTensor.from_dense(np.ones(TENSOR.shape))
    source, dense = "y(i,j) = T(i,j,k) * x(k)\nz(i,j) = U(i,j,k) * x(k)", {"y": "dense", "z": "dense"}
    operands = {"T": full, "U": full.with_values(2 * full.values), "x": np.ones(50)}
    program = tcomp.compile(source, operands, select="learned", formats=dense, threads=1, memory_limit=1_150_000)
    assert formats(program) == ["csf", "csf"] and program.explain().startswith("Chosen by the cost model")


def test_merges_and_borrowed_matrices_are_left_to_the_cost_model(prefer):
    prefer("hicoo", "hicoo")
    matrix = skewed((30, 30), 200)
    for source, operand in [("C(i,k) = A(i,j) * A(j,k)", matrix), ("y(i) = A(i,j) * x(j)", matrix.to_scipy())]:
        plans = [tcomp.compile(source, {"A": operand, "x": np.ones(30)}, select=s).plan for s in ("learned", "model")]
        assert plans[0] == plans[1]


def test_a_declared_operand_has_nothing_to_look_at():
    operands = {"A": tcomp.Declared((9, 9), nnz=20), "x": tcomp.Declared((9,))}
    with pytest.raises(OptionError, match="A is only declared"):
        tcomp.compile("y(i) = A(i,j) * x(j)", operands, select="learned")


@pytest.mark.parametrize("name", PREDICTORS)
def test_the_shipped_weights_give_the_same_decomposition(name, monkeypatch):
    monkeypatch.setenv("TCOMP_SELECTOR", name)
    fits = [tcomp.cp_als(TENSOR, 4, seed=0, max_iters=3, select=select).fit for select in ("learned", "model")]
    assert fits[0] == pytest.approx(fits[1], rel=1e-9)


def test_only_learned_selection_imports_the_selector_and_it_needs_no_training_library():
    script = """
import sys, numpy, tcomp
operands = {"A": tcomp.SparseTensor.from_dense(numpy.eye(3)), "x": numpy.ones(3)}
for select in ("model", "learned"):
    tcomp.compile("y(i) = A(i,j) * x(j)", operands, select=select)
    print(*{"tcomp.selector", "lightgbm", "torch", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).splitlines() == ["", "tcomp.selector"]
