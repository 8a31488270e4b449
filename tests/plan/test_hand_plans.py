"""Plans written by hand or saved as JSON."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from small_tensors import DENSE, SWEEP, A, assert_equal, integers, scattered, sweep_operands

import tcomp
from tcomp import Layout, Plan, Split, Step
from tcomp.errors import OptionError, PlanError

SAMPLE = (Path(__file__).parent / "samples" / "plan-v1.json").read_text()
OPERANDS = sweep_operands(scattered((4, 5, 6), 60))
ROWS, COLUMNS = Layout((0, 1)), Layout((1, 0))


def test_round_trip():
    plan = tcomp.compile(SWEEP, OPERANDS).plan
    assert Plan.from_json(plan.to_json()) == plan
    assert hash(Plan.from_json(plan.to_json())) == hash(plan)
    assert tcomp.compile(SWEEP, OPERANDS, plan=plan).plan == plan


@pytest.mark.parametrize(("later", "version"), [({}, 1), ({"unroll": ("j",)}, 3), ({"lookup": ("j",)}, 3)])
def test_a_step_needs_a_later_version_only_if_it_uses_a_later_field(later, version):
    plan = Plan({"y": Step((ROWS,), **later)})
    written = json.loads(plan.to_json())
    assert (written["version"], written["steps"]["y"].keys() & {"unroll", "lookup"}) == (version, later.keys())
    assert Plan.from_json(plan.to_json()) == plan


def test_editing_a_plan_leaves_its_program_alone():
    program = tcomp.compile("y = A(i,j)", {"A": A})
    program.plan.steps.clear()
    assert "y" in program.plan.steps


def test_split_contracts_some_factors_first():
    """The intermediate is sparse, so that the rows that are absent from A stay absent."""
    plan = Plan({"y.1": Step((ROWS,)), "y": Step((Layout((0,)), ROWS), loops=("i", "j"))}, (Split("y", (1, 2)),))
    assert Plan.from_json(plan.to_json()) == plan
    program = tcomp.compile("y(i) = A(i,j) * A(j,k) * x(k)", {"A": A, "x": integers(3)}, plan=plan)
    assert "y.1(j) = A(j,k) * x(k)" in program.dump("graph")
    assert_equal(program()["y"], DENSE @ DENSE @ integers(3))


def edited(**changes):
    return json.dumps(json.loads(SAMPLE) | changes)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (SAMPLE[:-9], "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "not a saved plan"),
        (edited(version=999), "version 999"),
        (edited(steps=[]), "steps must be"),
        (edited(steps={"y": {"colour": 1}}), "colour"),
        (edited(steps={"y": {"layouts": [{}]}}), "order"),
        (edited(steps={"y": {"saves": [1.5]}}), r"saves\[0\] must be int"),
        (edited(steps={"y": {"conflict": "locks"}}), "must be one of"),
        (edited(step={}), "unknown field"),
    ],
    ids=range(10),
)
def test_damaged_json(text, says):
    with pytest.raises(PlanError, match=says):
        Plan.from_json(text)


@pytest.mark.parametrize(
    ("step", "says"),
    [
        (Step(), "needs 1 layouts"),
        (Step((Layout((0, 0)),)), "each of the axes"),
        (Step((Layout((0, 1), singletons=2),)), "root"),
        (Step((Layout((0, 1), tile=(1, 3)),)), "power of two"),
        (Step((Layout((0, 1), "coo", by_length=True),)), "only csf"),
        (Step((ROWS,), loops=("i",)), "each of i, j"),
        (Step((ROWS,), loops=("j", "i")), "do not follow the layout"),
        (Step((COLUMNS,), conflict="boundary"), "conflict policy"),
        (Step((COLUMNS,), conflict="atomic"), "deterministic=False"),
        (Step((ROWS,), saves=(1,)), "partial sums only"),
        (Step((ROWS,), reads=0), "no earlier step"),
        (Step((ROWS,), tasks_per_thread=0), "tasks per thread"),
        (Step((ROWS,), prefetch=("k",)), "prefetch may name only i, j"),
        (Step((ROWS,), unroll=("k",)), "unroll may name only i, j"),
        (Step((ROWS,), lookup=("k",)), "lookup may name only i, j"),
        (Step((ROWS,), lane="j"), "dense index"),
        (Step((ROWS,), jam="i"), "dense product"),
    ],
)
def test_invalid_steps(step, says):
    with pytest.raises(PlanError, match=says):
        tcomp.compile("y(i) = A(i,j) * x(j)", {"A": A, "x": integers(3)}, plan=Plan({"y": step}))


@pytest.mark.parametrize(
    ("plan", "error"),
    [
        (Plan({"z": Step((ROWS, ROWS))}), PlanError),
        (Plan({"y": Step((Layout((0, 1), "coo"), ROWS))}), PlanError),
        (Plan({}, (Split("y", (0, 7)),)), PlanError),
        (SAMPLE, OptionError),
    ],
    ids=["other name", "merged coo", "split", "text"],
)
def test_plans_that_do_not_fit(plan, error):
    with pytest.raises(error):
        tcomp.compile("y(i,j) = A(i,j) + A(i,j)", {"A": A}, plan=plan)


def test_a_split_may_not_fill_in_absent_entries():
    operands = {"a": tcomp.SparseTensor([[]], [], (3,)), "U": np.ones((3, 2)), "v": np.full(2, np.nan)}
    plan = tcomp.Plan({"y.1": tcomp.Step((tcomp.Layout((0,)),))}, (tcomp.Split("y", (0, 1)),))
    with pytest.raises(tcomp.TcompError, match="absent entries"):
        tcomp.evaluate("y = a(i) * U(i,r) * v(r)", operands, plan=plan)
    assert tcomp.evaluate("y = a(i) * U(i,r) * v(r)", operands) == 0


def test_an_extremum_whose_blocks_are_written_a_cell_at_a_time():
    operands = {"D": tcomp.SparseTensor([[0], [1]], [1.0], (1, 2)), "X": tcomp.SparseTensor.from_dense([[-1.0], [-2]])}
    plan = Plan({"Y": Step((COLUMNS, ROWS), loops=("k", "i", "j"))})
    found = tcomp.evaluate("Y(i,k) = amax(j in D(j,i), X(k,j))", operands, plan=plan)
    assert found.todense().tolist() == [[0, 0], [-1, -2]]


def test_a_guarded_step_zeroes_the_part_that_each_task_owns():
    source = "Y(k,i) = max(sum(j, abs(sum(l, u(l) * B(l,j)) - v(k))), 0) * Z(i,r)"
    u, v = tcomp.SparseTensor.from_dense(np.zeros(2)), tcomp.SparseTensor([[4]], [2.0], (5,))
    operands = {"u": u, "v": v, "B": np.ones((2, 2)), "Z": np.array([[1, 0], [np.nan, 0], [1, 2]])}
    plan = tcomp.compile(source, operands).plan
    steps = {**plan.steps, "Y": Step(loops=("i", "r", "k"), lane="r")}
    program = tcomp.compile(source, operands, plan=replace(plan, steps=steps))
    found = program(out={"Y": np.full((5, 3), 7.0)})["Y"]
    assert_equal(found, np.array([[0, 0, 0]] * 4 + [[4, np.nan, 12]]))


def test_a_guarded_sum_stays_absent_cell_by_cell():
    source = "y(i) = sum(k, sum(l, abs(sum(j, T(j,i,k)) - v(k) * u(l))) ** 2) * z(i)"
    T, v = tcomp.SparseTensor([[0], [1], [0]], [2.0], (1, 2, 2)), tcomp.SparseTensor.from_dense(np.zeros(2))
    operands = {"T": T, "v": v, "u": np.ones(2), "z": np.array([np.nan, 1])}
    assert tcomp.evaluate(source, operands).tolist() == [0, 16]
