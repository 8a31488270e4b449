"""An export follows the run-time lengths, and computes a value again as written if it is not finite or cancels."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from c_driver import SANITIZED, CProgram, require_compiler
from small_tensors import assert_equal, integers, scattered

import tcomp
from tcomp import Layout, Plan, SparseTensor, Step
from tcomp.api import pipeline
from tcomp.errors import AccuracyWarning, MemoryLimitError
from tcomp.grammar.parser import parse
from tcomp.graph.build import build_graph

FAST_MATH = ["cc", "-std=c99", "-O2", "-ffast-math"]


@pytest.fixture(autouse=True)
def _compiler():
    require_compiler(*SANITIZED)


@pytest.fixture
def checked(monkeypatch):
    """Give values another formula to fall back on, so that a result shows which of the two ran."""

    def attach(**formulas):
        def with_checks(*arguments):
            graph = build_graph(*arguments)
            values, types = dict(graph.values), {name: value.type for name, value in graph.values.items()}
            for name, (source, reads) in formulas.items():
                other = build_graph(parse(source), {read: types[read] for read in reads}, {}, None, (), {})
                values[name] = replace(values[name], as_written=tuple(other.values.values()))
            return replace(graph, values=values)

        monkeypatch.setattr(pipeline, "build_graph", with_checks)

    return attach


def spoiled(array, number=np.inf):
    return np.where(np.arange(array.size).reshape(array.shape) == array.size - 1, number, array)


@pytest.mark.parametrize(
    "layout",
    [Layout((1, 0), "csr"), Layout((0, 1), "hicoo"), Layout((0, 1), tile=(1, 64))],
    ids=["csr", "hicoo", "tiled"],
)
def test_the_fallback_finds_a_sparse_operand_in_a_packed_copy_and_follows_its_updates(layout, checked, tmp_path):
    checked(y=("t(j) = 2 * z(j); y(i) = A(i,j) * t(j)", ["A", "z"]))
    source, sample = "t(j) = x(j) + z(j); y(i) = A(i,j) * t(j); s = y(i)", scattered((300, 400), 900)
    plan = Plan({"t": Step(), "y": Step((layout,))})
    tcomp.compile(source, {"A": sample, "x": np.ones(400), "z": np.ones(400)}, plan=plan).export(tmp_path)
    A, other, x, z = scattered((70, 900), 2000), scattered((70, 900), 500), integers(900), integers(900, seed=1)
    finite, infinite = {"x": x, "z": z}, {"x": np.full(900, np.inf), "z": z}
    first, second = (A.with_values(integers(A.nnz, seed=seed)) for seed in (2, 3))
    program = CProgram(tmp_path, {"A": A, **finite}).then(infinite, A=first.values[::-1].copy())
    program.then(A=second.values[::-1].copy()).then(finite).prepare({"A": other, **finite}).then(infinite)
    runs = [(A, finite), (first, infinite), (second, infinite), (second, finite), (other, infinite)]
    loaded = tcomp.load_program(tmp_path, {"A": A, **finite})
    for from_c, (matrix, given) in zip(program.every_run(SANITIZED), runs, strict=True):
        wanted = matrix.todense() @ (x + z if given is finite else 2 * z)
        for found in from_c, loaded({"A": matrix, **given}):
            assert_equal(found["y"], wanted)
            assert found["s"] == wanted.sum()


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_sparse_value_is_computed_again_from_a_computed_one_under_fast_math(dtype, checked, tmp_path):
    checked(S=("S(i,j) = P(i,j) * 3", ["P"]))
    source = "P(i,j) = A(i,j) * z(j); S(i,j) = P(i,j) * x(j); y(i) = S(i,j)"
    A, z = SparseTensor.from_dense(1 + np.arange(12).reshape(3, 4).astype(dtype)), integers(4).astype(dtype)
    operands = {"A": A, "x": np.ones(4, dtype), "z": z}
    tcomp.compile(source, operands).export(tmp_path)
    bad = spoiled(operands["x"], np.nan).astype(dtype)
    runs = [({}, z), ({"x": bad}, 3 * z), ({"x": bad, "z": 2 * z}, 6 * z)]
    program, loaded = CProgram(tmp_path, operands), tcomp.load_program(tmp_path, operands)
    for given, _ in runs[1:]:
        program.then(given)
    for from_c, (given, scale) in zip(program.every_run(FAST_MATH), runs, strict=True):
        for found in from_c, loaded(given):
            assert_equal(found["S"].todense(), A.todense() * scale)
            assert_equal(found["y"], A.todense() @ scale)


def test_a_sparse_operand_that_only_the_fallback_reads_is_kept(checked, tmp_path):
    checked(y=("y(i) = A(i,j) * z(j)", ["A", "z"]))
    A, z = scattered((8, 8), 20), integers(8)
    operands = {"A": A, "x": spoiled(np.ones(8)), "z": z}
    tcomp.compile("y(i) = x(i) + z(i); t(i) = A(i,j) * z(j) * x(i)", operands).export(tmp_path)
    assert_equal(CProgram(tmp_path, operands).run(SANITIZED)["y"], A.todense() @ z)


def test_a_fallback_that_cannot_fit_is_an_error_only_when_it_is_needed(checked, tmp_path, monkeypatch):
    checked(y=("y(i) = x(i) * 2", ["x"]))
    monkeypatch.setattr("tcomp.export.build.find_plans", Mock(side_effect=MemoryLimitError('no "room"??!')))
    tcomp.compile("y(i) = x(i) + x(i)", {"x": np.ones(9)}).export(tmp_path)
    loaded, message = (
        tcomp.load_program(tmp_path, {"x": np.ones(3)}),
        r'y holds a NaN or an infinity, .*: no "room"\?\?!',
    )
    assert loaded()["y"].tolist() == CProgram(tmp_path, {"x": np.ones(3)}).run()["y"].tolist() == [2, 2, 2]
    with pytest.raises(MemoryLimitError, match=message):
        loaded({"x": spoiled(np.ones(3))})
    with pytest.raises(RuntimeError, match=message):
        CProgram(tmp_path, {"x": spoiled(np.ones(3))}).run()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_lost_digits_are_recovered_or_reported_according_to_the_lengths_of_the_run(dtype, tmp_path):
    source = "s = sum(i, sum(j, (y(i) - y(j)) ** 2))"
    tcomp.compile(source, {"y": tcomp.Declared((20_000,), dtype)}).export(tmp_path)
    offset = 1e6 if dtype == "float32" else 1.7e9
    few, many = ((offset + np.arange(n) % 2).astype(dtype) for n in (100, 1_000_000))
    loaded = tcomp.load_program(tmp_path, {"y": few})
    assert loaded()["s"] == CProgram(tmp_path, {"y": few}).run(FAST_MATH)["s"] == 100**2 / 2
    centred = {"y": many - many[0]}
    assert loaded(centred)["s"] == CProgram(tmp_path, centred).run()["s"] == np.array(1e12 / 2, dtype)
    with pytest.warns(AccuracyWarning, match="s was multiplied out"):
        loaded({"y": many})
    with pytest.raises(RuntimeError, match="s was multiplied out"):
        CProgram(tmp_path, {"y": many}).run()
