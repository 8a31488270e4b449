"""What needs neither a GPU nor CuPy: plans, PTX, and what NVIDIA's assembler makes of it."""

import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache

import pytest
from gpu_schedules import SCHEDULES, STATEMENTS, compiled

import tcomp
from tcomp import Declared
from tcomp.cli import main

_WHEEL = f"{sysconfig.get_path('purelib')}/nvidia/cuda_nvcc/bin"  # of the `dev` extra
PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path=_WHEEL)


@pytest.fixture(autouse=True)
def without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)


def declared(shape=(100_000, 200, 300_000), nnz=10**8, rank=32):
    factors = {name: Declared((length, rank)) for name, length in zip("ABC", shape, strict=True)}
    return {"T": Declared(shape, nnz=nnz), **factors}


@cache
def ptx_of(schedule):
    return compiled(schedule, declared()).dump("ptx")


@pytest.mark.skipif(sys.platform != "linux" and not PTXAS, reason="the dev extra has ptxas only for Linux")
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_it_assembles_without_spills(schedule, tmp_path):
    assert PTXAS, "install the dev extra, or put ptxas on PATH"
    (tmp_path / "kernels.ptx").write_text(ptx := ptx_of(schedule))
    for architecture in ("sm_80", "sm_90"):
        command = [PTXAS, "--verbose", "--warning-as-error", f"--gpu-name={architecture}", "kernels.ptx"]
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        assert report.count(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads") == ptx.count(".entry")


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_accesses_are_global_and_rows_are_loaded_in_batches(schedule):
    ptx = ptx_of(schedule)
    assert set(re.findall(r"\b(?:ld|st|atom)\.(?:relaxed\.gpu\.)?(\w+)", ptx)) == {"param", "global"}
    assert "atom.cas" not in ptx and ".cas." not in ptx
    between_arithmetic = re.split(r"fma\.|mul\.f64|bra", ptx)
    assert (
        max(stretch.count("ld.global.nc.b64") + stretch.count("ld.global.nc.f64") for stretch in between_arithmetic)
        >= 8
    )


@pytest.mark.parametrize("rank, threads", [(1, 1), (3, 4), (16, 16), (17, 32), (500, 32)])
def test_a_warp_runs_several_tasks_at_a_small_rank(rank, threads):
    program = tcomp.compile(STATEMENTS["MA"], declared(rank=rank), device="cuda", formats="csf")
    assert f"; {threads} threads a task" in program.dump("nest")


def test_the_planner_follows_the_fibres_and_the_memory():
    def steps(operands, **options):
        source = "\n".join(STATEMENTS.values())
        return tcomp.compile(source, operands, device="cuda", runs=10_000, **options).plan.steps

    short_slices = steps(declared((10**6,) * 3, 5 * 10**6))
    assert [step.layouts[0].kind for step in short_slices.values()] == ["fcoo", "fcoo"]
    saving, reading = steps(declared((3000, 2000, 1000), 10**9), deterministic=False).values()
    assert saving.layouts[0].kind == "csf" and saving.saves == (reading.reads,)
    first, second = steps(declared((10**6,) * 3), deterministic=False, memory_limit=2.5e9).values()
    assert first.layouts == second.layouts and "atomic" in (first.conflict, second.conflict)


def test_a_program_for_the_cpu_dumps_ptx_too():
    ptx = tcomp.compile("y(i) = A(i,j) * x(j)", {"A": Declared((9, 9), nnz=20), "x": Declared((9,))}).dump("ptx")
    assert ".visible .entry tcomp_y_compute" in ptx


def test_the_command_prints_ptx_or_writes_it(capsys, tmp_path):
    command = ["compile", "y(i) = A(i,j) * x(j)", "A=9x9:fcoo", "x=9"]
    assert main([*command, "--emit", "ptx"]) == 0
    printed = capsys.readouterr().out
    assert main([*command, "--device", "cuda", "-o", str(tmp_path / "new")]) == 0
    assert ".entry" in printed and (tmp_path / "new/program.ptx").read_text() == printed
    assert main([*command, "--device", "cuda", "--emit", "library", "-o", str(tmp_path)]) == 1
    assert "for a GPU, --emit is ptx or llvm" in capsys.readouterr().err


def test_explain_dumps_ptx_and_forecasts_no_processes(capsys, tmp_path):
    (path := tmp_path / "small.tns").write_text("1 1 1\n2 3 4\n")
    assert main(["explain", str(path), "-r", "2", "--formats", "fcoo", "--dump", "ptx"]) == 0
    assert ".entry tcomp_M1_compute" in capsys.readouterr().out
    assert main(["explain", str(path), "--device", "cuda", "--processes", "2"]) != 0
    assert "--device cuda does not go with --processes" in capsys.readouterr().err
