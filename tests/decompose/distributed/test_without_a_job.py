"""The parts of a distributed run that need no second process."""

import subprocess
import sys

import numpy as np
import pytest

import tcomp
from tcomp.cli import main
from tcomp.decompose.als import planned_block
from tcomp.decompose.als.forecast import forecast, forecast_at_random
from tcomp.decompose.distributed.grid import choose_grid
from tcomp.decompose.distributed.resources import fair_threads
from tcomp.decompose.gcp.strata import own_samples
from tcomp.decompose.gcp.survey import _order_statistics
from tcomp.decompose.starts.uniform import random_factors
from tcomp.models.row_distribution import RowDistribution
from tcomp.processes.group import ALONE


def at_random(shape, count, skew=1):
    generator = np.random.default_rng(0)
    return tcomp.SparseTensor([(generator.random(count) ** skew * n).astype(int) for n in shape], np.ones(count), shape)


def block_sizes(tensor, grid):
    return np.bincount(grid.processes(tensor._entries.columns))


def test_cuts_balance_the_nonzeros_and_boxes_the_cells():
    tensor = at_random((4000, 30, 30), 50_000, skew=2)
    grid, boxes = (choose_grid(tensor._entries, 6, ALONE, boxes) for boxes in (False, True))
    assert grid.sides == (6, 1, 1)  # which shares only the short modes' rows
    assert block_sizes(tensor, grid).max() < 1.02 * tensor.nnz / 6
    cells = [np.prod([len(side) for side in boxes.box(process)]) for process in range(6)]
    assert sum(cells) == 4000 * 30 * 30 and max(cells) < 1.01 * min(cells)


def test_a_grid_avoids_cutting_two_modes_that_go_together():
    i, _, k = at_random((300, 300, 40), 60_000).coords
    band = tcomp.SparseTensor([i, np.clip(i + k % 7, 0, 299), k], np.ones(len(i)))
    assert block_sizes(band, choose_grid(band._entries, 4, ALONE)).max() < 0.27 * band.nnz


def test_a_grid_sees_that_layers_use_rows_of_their_own():
    players = at_random((20, 100, 100), 30_000)
    year, j, k = players.coords
    seasons = tcomp.SparseTensor([year, 20 * j + year, 20 * k + year], players.values)
    assert choose_grid(seasons._entries, 2, ALONE).sides == (2, 1, 1)  # Each player has one season, so none is shared.


def test_a_grid_keeps_fibres_whole():
    tensor = at_random((100, 101, 102), 300_000)
    assert choose_grid(tensor._entries, 4, ALONE).sides[2] == 1


def test_the_forecast_without_a_file_is_near_that_for_such_a_file():
    tensor = at_random((3000, 20_000, 500), 30_000)
    exact, expected = forecast(tensor, 8, 16, {}), forecast_at_random(tensor.shape, tensor.nnz, 8, 16, {})
    assert exact.sides == expected.sides and exact.owned.sum() == sum(tensor.shape)
    assert exact.borrowed.sum() == exact.lent.sum()
    assert exact.sent_bytes.mean() == pytest.approx(expected.sent_bytes[0], rel=0.05)


def test_explain_lists_each_process(tmp_path, capsys):
    tcomp.write(tmp_path / "t.tns", tensor := at_random((50, 9, 9), 700))
    assert main(["explain", str(tmp_path / "t.tns"), "--processes", "1024"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:1025]]
    assert [int(row[0]) for row in rows] == list(range(1024)) and sum(int(row[1]) for row in rows) == tensor.nnz


@pytest.mark.parametrize("source", ["t.tns", "--shape 50x9x9 --nonzeros 3000"])
def test_explain_prices_the_link(tmp_path, monkeypatch, capsys, source):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(planned_block, "_LEAST_SECONDS", 0)
    tcomp.write("t.tns", at_random((50, 9, 9), 3000))
    assert main(f"explain {source} -r 4 --processes 2 --bandwidth 0.001 --latency 1000".split()) == 0
    parts = {name: float(time) for name, time, _ in map(str.split, capsys.readouterr().out.splitlines()[-4:])}
    # The two short modes have 18 rows to fold or expand, and three Gram matrices are summed with their inner products.
    assert parts["transfer"] == pytest.approx((18 * 4 + 3 * 5 * 4) * 64 / 1000, abs=0.01)
    assert parts["latency"] == 2 + 3 + 2 and parts.keys() > {"kernels", "updates"}


def test_counts_past_32_bits(capsys):
    shape, count = "x".join(["4757"] * 4), "524288000000"
    assert main(["explain", "--shape", shape, "--nonzeros", count, "--processes", "8192"]) == 0
    out = capsys.readouterr().out
    assert "64,000,000" in out and "8 x 8 x 8 x 16" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--processes 4", "name a FILE"),
        ("t.tns --nonzeros 5", "does not go with"),
        ("--shape 3x3 --nonzeros 10 --processes 2", "from 0 to 9"),
        ("--shape 3x3 --nonzeros 1 --processes 0", "at least 1"),
        ("--shape 3x3 --nonzeros 1 --processes 99999999999", "the limit is"),
        ("--shape 3x3 --nonzeros 1 --processes 2 --latency 0", "give all of"),
        ("t.tns --bandwidth 1 --latency 1", "give all of"),
        ("--shape 3x3 --nonzeros 1 --processes 2 --bandwidth 0 --latency 1", "above 0"),
        ("--shape 3x3 --nonzeros 1 --processes 2 --bandwidth 1 --latency nan", "at least 0"),
    ],
)
def test_explain_refuses(capsys, arguments, message):
    assert main(["explain", *arguments.split()]) == 1 and message in capsys.readouterr().err


def test_any_rows_of_a_start_are_those_of_the_whole():
    shape, rows = (70_000, 5), (np.array([0, 3, 21_846, 69_999]), np.array([], int))
    generator = np.random.default_rng(4)
    whole = [generator.random((length, 3)) for length in shape]
    assert all(map(np.array_equal, random_factors(RowDistribution.evenly(ALONE, shape), 3, 4, "float64"), whole))
    assert np.array_equal(random_factors(RowDistribution(ALONE, shape, rows), 3, 4, "float64")[0], whole[0][rows[0]])


@pytest.mark.parametrize(
    ("share", "processes", "expected"),
    [(1.0, 1, (300, 700)), (0.25, 4, (75, 175)), (0.5, 4, (150, 100)), (1.0, 4, (225, 25)), (0.0, 4, (25, 225))],
)
def test_boxes_draw_equally_many_samples_of_which_a_tenth_are_of_each_kind(share, processes, expected):
    assert own_samples(300, 700, share, processes) == expected


def test_one_process_draws_what_was_asked_however_lopsided():
    assert own_samples(5, 10_000, 1.0, 1) == (5, 10_000) and own_samples(10_000, 5, 1.0, 1) == (10_000, 5)


def test_order_statistics():
    ordered = np.array([-1e300, -2.5, -2.5, -1e-310, 3e-320, 1, 1, 7, 1.7e308])
    assert np.array_equal(_order_statistics(ordered, np.arange(9), ALONE), ordered)


@pytest.mark.parametrize(
    ("bound", "threads"),
    [([range(8)] * 3, 2), ([range(2)] * 4, 1), ([range(4), range(4, 8)], 4), ([range(6), range(6), range(6, 12)], 3)],
)
def test_processes_share_the_cores_that_they_may_use(bound, threads):
    assert fair_threads(set(bound[0]), list(map(set, bound))) == threads


def test_without_mpi4py_only_mpi_is_refused():
    script = """if True:
        import sys, numpy, tcomp, tcomp.cli; tcomp.gcp, tcomp.read
        assert "mpi4py" not in sys.modules
        sys.modules["mpi4py"] = None
        sys.exit(tcomp.cli.main(["cpd", "t.tns", "--mpi"]))
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1 and "extra `mpi`" in result.stderr and "Traceback" not in result.stderr
