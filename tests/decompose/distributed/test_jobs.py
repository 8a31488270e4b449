"""Real MPI jobs, which talk through shared memory, pipes or the loopback, and so stay on this machine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from random_jobs import assert_close

import tcomp

HERE = Path(__file__).parent
MPIEXEC = shutil.which("mpiexec.gforker", path=Path(sys.executable).parent)  # from the mpich wheel
ENVIRONMENT = {"PYTHONPATH": str(HERE.parents[2]), "OPENBLAS_NUM_THREADS": "1"}  # idle BLAS threads spin
# Each process takes itself to be alone on a node. A node that is silent for two seconds counts as lost.
OVER_TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "TCOMP_LINK_TIMEOUT": "2"}
OVER_TCP["FI_TCP_IFACE"] = "lo0" if sys.platform == "darwin" else "lo"
pytestmark = pytest.mark.skipif(not MPIEXEC, reason="needs the mpich wheel, from the extra `dev`")

# Starting a process costs more than most scenarios do. The jobs of three and of one are killed and resumed.
SCENARIOS = {
    2: [
        "variants_of_als_are_those_of_one_process",
        "other_models_are_those_of_one_process",
        "local_samples_estimate_the_whole_gradient",
        "adam_resumes_and_reports_its_true_loss",
        "an_error_on_one_process_is_raised_on_all",
        "empty_slices_may_be_unevenly_shared",
        "fibre_counts_do_not_depend_on_the_parts",
        "the_forecast_is_what_is_sent",
        "rows_travel_in_the_type_in_use",
        "files_of_equal_size_are_not_taken_for_one",
    ],
    4: [
        "als_is_that_of_one_process",
        "the_command_resumes_what_one_process_began",
        "processes_may_hold_nothing",
        "gcp_is_that_of_one_process",
        "files_are_read_in_portions",
        "models_are_written_and_read_in_pieces",
        "a_row_travels_once_though_it_is_extrapolated",
        "the_forecast_is_what_is_sent",
    ],
}


def started(processes, *arguments, **variables):
    return launched(["-n", processes, sys.executable, *arguments], variables)


def launched(arguments, variables):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [MPIEXEC, *map(str, arguments)], env=os.environ | ENVIRONMENT | variables, text=True, **streams
    )


def ended(job):
    """A job that hangs fails the test."""
    try:
        out, error = job.communicate(timeout=240)
    finally:
        job.terminate()
    return job.returncode, out, error


@pytest.mark.parametrize("processes", SCENARIOS)
def test_scenarios(tmp_path, processes):
    names = SCENARIOS[processes]
    status, out, error = ended(started(processes, "-m", "mpi4py", HERE / "scenarios.py", tmp_path, *names))
    assert (status, out.split()) == (0, names), error


def assert_all_checks_pass(script, folder):
    names = re.findall(r"^def (\w+)\(folder", script.read_text(), re.MULTILINE)
    status, out, error = ended(started(2, "-m", "mpi4py", script, folder, *names))
    assert (status, out.split()) == (0, names), error


def test_nothing_is_refused_for_being_distributed(tmp_path):
    assert_all_checks_pass(HERE / "whole_jobs.py", tmp_path)


def test_inputs_may_look_different_from_each_process(tmp_path):
    assert_all_checks_pass(HERE / "uneven_inputs.py", tmp_path)


@pytest.fixture
def file(tmp_path):
    array = np.random.default_rng(0).poisson(0.4, (30, 7, 50)) * np.arange(1, 8)[:, None]
    tcomp.write(tmp_path / "counts.tns", tcomp.SparseTensor.from_dense(array))
    return tmp_path / "counts.tns"


def test_a_job_over_tcp_outlives_a_killed_process_and_a_missing_file(tmp_path, file, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["cpd", file.name, "--mpi", "-r", 3, "--seed", 1, "--tol", 0, "-i", 6, "-q"]
    command += ["--checkpoint", tmp_path / "run", "-o", tmp_path / "model.npz"]
    status, out, error = ended(started(3, HERE / "dying.py", "killed", *command, **OVER_TCP))
    assert status and "slow, but alive" in out
    assert "has died" in error or "signaled with Killed" in error, error  # The launcher may be the first to notice.
    with np.load(tmp_path / "run" / "state.npz") as state:
        assert 1 <= len(state["history0"]) < 6

    each = ["-n", 1, sys.executable, "-m", "tcomp", *command, "--resume"]
    status, _, error = ended(launched([*each, ":", "-wdir", tmp_path / "run", *each], OVER_TCP))
    assert status and error.count("tcomp: error") == 1
    assert "cannot read counts.tns: No such file or directory (process 1, on " in error
    assert not (tmp_path / "model.npz").exists()

    status, _, error = ended(started(1, "-m", "tcomp", *command, "--resume"))
    assert status == 0, error
    expected = tcomp.cp_als(tcomp.read(file), 3, seed=1, tol=0, max_iters=6)
    assert_close(tcomp.read(tmp_path / "model.npz"), expected)


def test_an_exception_in_lockstep_ends_the_job(file):
    status, _, error = ended(started(2, HERE / "dying.py", "raises", "cpd", file, "--mpi", "-r", 3, "-q"))
    assert status and "process 1 raised MemoryError" in error


def test_a_bad_line_in_one_portion_ends_the_job_with_one_message(file):
    lines = file.read_text().splitlines()
    file.write_text("\n".join([*lines, "1 2 three 4"]))
    status, out, error = ended(started(2, "-m", "tcomp", "cpd", file, "--mpi"))
    assert status and not out
    assert error.count("tcomp: error") == 1 and f"line {len(lines) + 1}: expected" in error and "Traceback" not in error
