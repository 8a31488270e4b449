"""The planner's models and its invariants. Which plan the default model picks is a matter of tuning, and not tested."""

from itertools import chain, combinations, permutations

import numpy as np
import pytest
from small_tensors import SWEEP, A, assert_equal, assert_sweep, integers, peak_bytes, scattered, sweep_operands

import tcomp
from tcomp import Layout, Plan, Step
from tcomp.api import pipeline
from tcomp.errors import MemoryLimitError, OptionError
from tcomp.plan.cost.stef import DataMovement, stef_orders
from tcomp.runtime import host
from tcomp.tensor.statistics import whole

TENSOR = scattered((30, 40, 50), 3000)


def test_stef_model_by_hand():
    """Rank 2 and a cache of 50 words: the factors have 8, 20 and 200 words, so only the last is read row by row."""
    model = DataMovement(lengths=[4, 10, 100], fibres=[3, 30, 500], rank=2, cache=50)
    assert [model.factor(level) for level in range(3)] == [6, 20, 1000]
    walk = (2 * 3 + 6) + (2 * 30 + 20) + (2 * 500 + 1000)
    assert [model.mttkrp(level) for level in range(3)] == [walk + 8, walk + 20, walk + 1000]
    assert model.mttkrp(0, saves=[1]) == walk + 8 + 60
    assert model.mttkrp(1, reads=1) == (2 * 3 + 6) + (2 * 30 + 20) + 60 + 20


def test_stef_orders():
    assert stef_orders((9, 2, 7, 4), range(4)) == [(1, 3, 2, 0), (1, 3, 0, 2)]
    assert stef_orders((5,), [0]) == [(0,)]


def fibre_counts(tensor, order):
    return [np.unique(tensor.coords[list(order[: level + 1])], axis=1).shape[1] for level in range(len(order))]


def sweep_in_order(tensor, rank):
    """Every mode's MTTKRP in turn, each followed by an update."""
    modes = range(tensor.ndim)
    lines = [
        f"M{mode}(i{mode},r) = T({','.join(f'i{other}' for other in modes)})"
        + "".join(f" * F{other}(i{other},r)" for other in modes if other != mode)
        + f"; F{mode} = call f(M{mode})"
        for mode in modes
    ]
    factors = {f"F{mode}": np.ones((length, rank)) for mode, length in enumerate(tensor.shape)}
    return "\n".join(lines), {"T": tensor, "f": abs, **factors}


@pytest.mark.parametrize(
    ("shape", "count", "rank"),
    [((3, 4, 900), 3000, 4), ((20, 30, 40), 200, 32), ((2, 3, 50, 60), 4000, 8), ((5, 6, 7, 8), 900, 2)],
)
def test_stef_finds_the_least_movement(shape, count, rank):
    tensor = scattered(shape, count)

    def movement(order, steps):
        model = DataMovement([shape[axis] for axis in order], fibre_counts(tensor, order), rank, host.caches()[2] / 8)
        return sum(model.mttkrp(order.index(mode), saves, reads) for mode, (saves, reads) in enumerate(steps))

    def every_choice(order):
        """Mode 0 saves. A later mode can read a level above which lie it and every mode updated before it."""
        levels = range(1, len(shape) - 1)
        for saved in chain.from_iterable(combinations(levels, size) for size in range(len(shape))):
            usable = [[k for k in saved if set(range(mode + 1)) <= set(order[: k + 1])] for mode in range(len(shape))]
            yield movement(order, [(saved, None), *(((), min(ks, default=None)) for ks in usable[1:])])

    steps = tcomp.compile(*sweep_in_order(tensor, rank), select="stef").plan.steps.values()
    ((layout,),) = {step.layouts for step in steps}
    least = min(chain.from_iterable(map(every_choice, stef_orders(shape, range(len(shape))))))
    assert movement(layout.order, [(step.saves, step.reads) for step in steps]) == least


def forecasts(program):
    return [forecast.cost for forecast in program._compiled.scheduled.forecasts.values()]


@pytest.mark.parametrize(("shape", "rank"), [((3, 4, 900), 32), ((200, 30, 4), 4), ((2, 50, 3, 60), 16)])
def test_the_search_finds_the_mode_order_and_memos_that_brute_force_does(shape, rank):
    """Whatever the prices are. Over so many runs, packing costs nothing."""
    source, operands = sweep_in_order(scattered(shape, 3000), rank)
    options = {"threads": 1, "runs": 10**15, "formats": "csf", "copies": "one"}

    def cycles(**plan):
        return sum(cost.time for cost in forecasts(tcomp.compile(source, operands, **options, **plan)))

    found, inner = [], range(1, len(shape) - 1)
    for order in permutations(range(len(shape))):
        for saved in chain.from_iterable(combinations(inner, size) for size in range(len(shape) - 1)):
            usable = [[k for k in saved if set(range(mode + 1)) <= set(order[: k + 1])] for mode in range(len(shape))]
            if all(k in usable[1] for k in saved):
                steps = {
                    f"M{mode}": Step((Layout(order),), reads=min(ks, default=None)) for mode, ks in enumerate(usable)
                }
                found.append(cycles(plan=Plan(steps | {"M0": Step((Layout(order),), saves=saved)})))
    assert cycles() <= min(found) * (1 + 1e-6) < max(found)


def traffic(tensor, layout, threads):
    operands = {"T": tensor, "X": np.broadcast_to(1.0, (tensor.shape[1], 32))}
    plan = Plan({"Y": Step((layout,), conflict="private")})
    program = tcomp.compile("Y(i,r) = T(i,j) * X(j,r)", operands, plan=plan, threads=threads)
    return program._compiled.scheduled.forecasts["Y"].traffic


def test_each_thread_fetches_rows_for_itself_unless_tiles_deal_them_out(monkeypatch):
    monkeypatch.setattr(host, "caches", lambda: (1 << 10, 1 << 14, 1 << 30))
    tensor, plain, tiled = scattered((50, 400), 9000), Layout((0, 1)), Layout((0, 1), tile=(1, 16))
    added = [traffic(tensor, layout, threads=2) - traffic(tensor, layout, threads=1) for layout in (plain, tiled)]
    assert added[1] < 400 * 32 * 8 / 2 < added[0]  # half the size of X


def test_rows_far_apart_cost_more_than_adjacent_ones(monkeypatch):
    monkeypatch.setattr(host, "caches", lambda: (1 << 10, 1 << 14, 1 << 30))

    def cycles(stride):
        tensor = tcomp.SparseTensor([stride * np.arange(500), np.arange(500) % 4], np.ones(500))
        operands = {"T": tensor, "X": np.broadcast_to(1.0, (tensor.shape[0], 32))}
        return forecasts(tcomp.compile("Y(j,r) = T(i,j) * X(i,r)", operands, plan=Plan({"Y": Step((Layout((0, 1)),))})))

    assert cycles(stride=10)[0].time > cycles(stride=1)[0].time


def test_fibre_counts_are_exact_when_small_and_close_when_large():
    for tensor, tolerance in [(TENSOR, 0), (scattered((300, 400, 500), 50_000), 0.15)]:
        for order in permutations(range(3), 2):
            found = tensor._storage.profile.statistics.fibres(whole(order))
            assert found == pytest.approx(fibre_counts(tensor, order)[-1], rel=tolerance)


@pytest.mark.parametrize("source", [SWEEP, "Y(i,k,r) = T(i,j,k) * T(i,l,k) * B(j,r) * B(l,r)"], ids=["sweep", "merge"])
def test_index_names_do_not_change_the_cost(source):
    renamed = source.replace("call", "CALL").replace("solve", "SOLVE").translate(str.maketrans("ijklr", "zyxba"))
    renamed = renamed.replace("CALL", "call").replace("SOLVE", "solve")
    np.testing.assert_allclose(*(forecasts(tcomp.compile(text, sweep_operands(TENSOR))) for text in (source, renamed)))


@pytest.mark.parametrize(
    ("result", "factors"),
    [
        ("M(j,r)", ["T(i,j,k)", "A(i,r)", "C(k,r)"]),
        ("Y(i,j)", ["S(i,j)", "A(i,r)", "B(j,r)"]),
        ("Y(i,k)", ["S(i,j)", "T(i,j,k)"]),
        ("Y(i,r)", ["S(i,j)", "S(l,j)", "A(l,r)"]),
    ],
    ids=["mttkrp", "sddmm", "merge", "chain"],
)
def test_the_order_of_operands_does_not_change_the_cost(result, factors):
    operands = sweep_operands(TENSOR) | {"S": scattered((30, 40), 200)}
    programs = [tcomp.compile(f"{result} = {' * '.join(order)}", operands) for order in (factors, factors[::-1])]
    np.testing.assert_allclose(*(np.sum(forecasts(program), axis=0) for program in programs))


@pytest.mark.parametrize(
    "options",
    [{}, {"select": "stef"}, {"formats": "hicoo"}, {"formats": "coo", "deterministic": False}, {"formats": "tiled"}],
    ids=str,
)
def test_planned_sweeps_are_right(options):
    operands = sweep_operands(TENSOR)
    program = tcomp.compile(SWEEP, operands, threads=3, **options)
    assert_sweep(program(), operands)
    layouts = [layout for step in program.plan.steps.values() for layout in step.layouts]
    if "formats" in options:
        assert {"tiled" if layout.tile else layout.kind for layout in layouts} == {options["formats"]}


@pytest.mark.parametrize(("copies", "counts"), [("one", {1}), ("two", {1, 2}), ("all", {3})])
def test_copies(copies, counts):
    plan = tcomp.compile(SWEEP, sweep_operands(TENSOR), copies=copies).plan
    assert len({step.layouts for step in plan.steps.values()}) in counts


def test_atomics_need_permission():
    plan = tcomp.compile(SWEEP, sweep_operands(TENSOR), threads=64, copies="one").plan
    assert all(step.conflict != "atomic" for step in plan.steps.values())


def test_measuring_keeps_the_answer_and_the_operands():
    x = integers(3)
    program = tcomp.compile("x(i) = A(i,j) * x(j)", {"A": A, "x": x}, select="measure")
    assert "timing" in program.explain()
    assert np.array_equal(x, integers(3))
    assert np.array_equal(program()["x"], A.todense() @ x)


def test_measuring_leaves_no_loser_s_copy_behind():
    tensor = scattered((30, 40), 300)
    program = tcomp.compile("y(j) = T(i,j) * x(i)", {"T": tensor, "x": integers(30)}, select="measure")
    program()
    assert "Runners-up" in program.explain()
    assert len(tensor._storage.formats) == 1


def test_measuring_overrules_the_model(monkeypatch):
    timed = []

    def each_faster_than_the_last(compiled, bound):
        timed.append(compiled.plan)
        return 1 / len(timed)

    monkeypatch.setattr(pipeline, "_time", each_faster_than_the_last)
    operands = sweep_operands(TENSOR)
    measured, modelled = (tcomp.compile(SWEEP, operands, select=select).plan for select in ("measure", "model"))
    assert timed[0] == modelled != measured == timed[-1]


def test_many_threads_do_not_multiply_a_long_result():
    """With one copy, two modes are not at the root. A private result for each thread would take 1.6 GB."""
    operands = sweep_operands(scattered((100_000,) * 3, 3000), rank=16)
    program = tcomp.compile(SWEEP, operands, threads=64, copies="one", memory_limit=10**8)
    assert peak_bytes(program) < 10**8 + 3 * operands["A"].nbytes  # `solve` makes arrays too
    assert_sweep(program(), operands)


@pytest.mark.parametrize(
    ("formats", "step"),
    [
        ("dense", Step((Layout((0, 1, 2)),), tasks_per_thread=16)),
        ("csf", Step((Layout((0, 2, 1)),), tasks_per_thread=16, workspace=True)),
    ],
    ids=["boundary rows", "workspaces"],
)
def test_tasks_are_fewer_where_their_buffers_are_large(formats, step):
    tensor, x = scattered((3, 100_000, 4), 200), integers(4)
    options = {"formats": {"M": formats}, "plan": Plan({"M": step}), "threads": 8, "memory_limit": 10**7}
    program = tcomp.compile("M(i,j) = T(i,j,k) * x(k)", {"T": tensor, "x": x}, **options)
    assert peak_bytes(program) < 2 * 10**7  # large arrays are padded to whole huge pages
    assert_equal(program()["M"], tensor.todense() @ x)


def test_steps_that_share_a_memo_lose_tasks_together():
    tensor, x, csf = scattered((3, 100_000, 4), 200), integers(4), (Layout((0, 1, 2)),)
    plan = Plan({"M": Step(csf, saves=(1,)), "y": Step(csf, reads=1)})
    source = "M(i,j) = T(i,j,k) * x(k); y(i) = T(i,j,k) * x(k)"
    program = tcomp.compile(
        source, {"T": tensor, "x": x}, formats={"M": "dense"}, plan=plan, threads=64, memory_limit=10**7
    )
    assert "64 tasks" not in program.explain()
    assert_equal(program()["y"], (tensor.todense() @ x).sum(axis=1))


def test_a_low_rank_term_is_not_written_out():
    matrix, factor, x = scattered((4200, 4200), 50), integers(4200, 2), integers(4200)
    operands = {"A": matrix, "U": factor, "x": x}
    found = tcomp.evaluate("y(i) = (A(i,j) + U(i,r) * U(j,r)) * x(j)", operands, memory_limit=10**6)
    assert_equal(found, matrix.to_scipy() @ x + factor @ (factor.T @ x))


def test_a_private_copy_for_every_task_counts_against_the_limit():
    plan = Plan({"y": Step((Layout((0, 1)),), conflict="private", tasks_per_thread=16)})
    with pytest.raises(MemoryLimitError):
        tcomp.compile(
            "y(j) = A(i,j)",
            {"A": scattered((3, 10**5), 9)},
            formats={"y": "dense"},
            plan=plan,
            threads=2,
            memory_limit=10**7,
        )


@pytest.mark.parametrize("threads", [1, 64])
def test_plans_shrink_to_fit_until_they_are_refused(threads):
    operands, limit, fitted = sweep_operands(TENSOR), 400_000, 0
    with pytest.raises(MemoryLimitError, match="memory_limit"):
        while True:
            memory = tcomp.compile(SWEEP, operands, memory_limit=limit, threads=threads)._compiled.scheduled.memory
            assert memory <= limit
            limit, fitted = int(0.7 * memory), fitted + 1
    assert fitted


def test_explain_and_every_dump():
    program = tcomp.compile("y(i,r) = A(i,j) * X(j,r)", {"A": A, "X": integers(3, 8)})
    assert all(word in program.explain() for word in ("y(i,r) = A(i,j) * X(j,r)", "traffic", "memory"))
    marks = {"graph": "input A", "dot": '"A" -> "y"', "plan": '"y"', "nest": "y", "loops": "y", "llvm": "x double>"}
    for stage, mark in (marks | {"asm": "ret"}).items():
        assert mark in program.dump(stage)
    with pytest.raises(OptionError, match="stages"):
        program.dump("bytecode")


def test_wide_blocks_earn_a_small_tensor_the_full_search():
    """In a Tucker sweep on one copy, the mode at the leaves would scatter a whole block for each entry."""
    source = ""
    for mode in "abcde":
        others = "abcde".replace(mode, "")
        source += f"Y{mode}({mode},{','.join(f'r{other}' for other in others)}) = T(a,b,c,d,e)"
        source += "".join(f" * U{other}({other},r{other})" for other in others) + f"; U{mode} = call f(U{mode})\n"
    operands = {"T": scattered((12,) * 5, 100_000), "f": abs} | {f"U{mode}": np.ones((12, 12)) for mode in "abcde"}
    program = tcomp.compile(source, operands, runs=10, threads=2, formats={f"Y{mode}": "dense" for mode in "abcde"})
    assert len({step.layouts for step in program.plan.steps.values()}) > 1
