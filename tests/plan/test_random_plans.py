"""The random programs drop a plan that is refused, so they would not notice a compiler that refused too many."""

from random import Random

import pytest
from random_plans import PlanMaker
from random_programs import rewritten_case
from small_tensors import SWEEP, A, scattered, sweep_operands

from tcomp.graph.rewrites.rules import RULES

OPTIONS = {"threads": 3, "deterministic": False}


def makers(source, operands, count):
    return [PlanMaker(Random(seed), source, operands, OPTIONS) for seed in range(count)]


def steps_of(plans):
    return [step for plan in plans for step in plan.steps.values()]


@pytest.fixture
def sweeps():
    return makers(SWEEP, sweep_operands(scattered((9, 8, 7), 60)), 40)


def test_every_kind_of_layout_and_schedule_is_accepted(sweeps):
    plans = [maker.shuffled() for maker in sweeps]
    steps = steps_of(plans)
    layouts = [layout for step in steps for layout in step.layouts]
    assert {layout.kind for layout in layouts} >= {"csf", "coo", "hicoo"}
    assert {step.conflict for step in steps} == {None, "boundary", "owned", "private", "atomic"}
    assert {step.balance for step in steps} == {"work", "nonzeros", "slices"}
    for field in ("tile", "singletons", "by_length"):
        assert any(getattr(layout, field) for layout in layouts), field
    assert any(step.prefetch for step in steps)
    assert any(step.unroll for step in steps)
    assert any(plan.splits for plan in plans)


def test_memos_are_saved_and_read(sweeps):
    steps = steps_of(maker.memoizing((0, 1, 2)) for maker in sweeps[:10])
    assert {level for step in steps for level in step.saves} == {0, 1}
    assert {step.reads for step in steps} >= {None, 1}


def test_a_sparse_result_is_accepted_with_a_workspace_or_tables_and_from_csr():
    steps = steps_of(maker.shuffled() for maker in makers("C(i,j) = A(i,k) * A(k,j)", {"A": A}, 20))
    assert any(step.workspace for step in steps)
    assert any(step.lookup for step in steps)
    assert any(layout.kind == "csr" for step in steps for layout in step.layouts)


def test_every_rewrite_is_drawn():
    plans = [rewritten_case(seed).options["plan"] for seed in range(40)]
    assert {rewrite.rule for plan in plans for rewrite in plan.rewrites} >= RULES.keys() - {"factor", "subtract"}
