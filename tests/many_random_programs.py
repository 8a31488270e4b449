"""Several hundred random programs from fixed seeds, against NumPy.

`make fuzz` runs this file. Its name keeps it out of `make test`, which has only five minutes. To repeat one failure,
give pytest its name, such as `tests/many_random_programs.py::test_on_the_cpu[17]`.
"""

import sys

import mock_cupy
import pytest
import random_exports
import random_gpu_programs
from c_driver import require_compiler
from random_gradients import check_random_gradient
from random_programs import check, random_case


@pytest.mark.parametrize("seed", range(600))
def test_on_the_cpu(seed):
    case = random_case(seed)
    print(case)  # pytest shows this only after a failure.
    check(case)


@pytest.mark.parametrize("seed", range(40))  # Each takes as long as seven of the above.
def test_gradients(seed):
    check_random_gradient(seed)


@pytest.mark.parametrize("seed", range(600, 640))
def test_exported_and_run_from_c(seed, tmp_path):
    require_compiler()
    random_exports.check(seed, tmp_path, from_c=True)


@pytest.mark.parametrize("seed", range(100, 148))
def test_on_the_simulated_gpu(seed, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
    monkeypatch.setattr(mock_cupy, "state", mock_cupy.State())
    random_gpu_programs.check(seed)
