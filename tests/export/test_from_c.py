"""An export is enough by itself: C and C++ programs run it with no Python in the process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import random_exports
from c_driver import STRICT, CProgram, require_compiler
from small_tensors import DENSE, SPMV, A, assert_equal, integers, scattered

import tcomp
from tcomp import Layout, Plan, Step

EXAMPLE = Path(__file__).parents[2] / "examples" / "c"


@pytest.fixture(autouse=True)
def _compiler():
    require_compiler()


def test_the_example(tmp_path):
    require_compiler("cc", "-fopenmp")
    if not shutil.which("make"):
        pytest.skip("there is no make")
    folder = shutil.copytree(EXAMPLE, tmp_path / "c", ignore=shutil.ignore_patterns("kernels", "sweep"))
    settings = ["CC=cc", f"TCOMP={sys.executable} -m tcomp", f"CFLAGS={' '.join(STRICT)}"]
    subprocess.run(["make", *settings], cwd=folder, check=True)
    environment = os.environ | {"OMP_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"}
    printed = subprocess.run([folder / "sweep"], env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert printed.count("agrees") == 6
    assert "own_memo" in (folder / "kernels" / "tcomp_sweep.h").read_text()


@pytest.mark.parametrize("seed", [1, 2, 7, 9])
def test_random_programs(seed, tmp_path):
    random_exports.check(seed, tmp_path, from_c=True)


def test_every_layout_is_packed(tmp_path):
    layouts = [Layout((2, 0, 1), "hicoo"), Layout((1, 2, 0), "coo"), Layout((0, 1, 2), by_length=True)]
    layouts.append(Layout((0, 2, 1), singletons=1, tile=(1, 64)))
    source = "\n".join(f"y{number}(i) = T(i,j,k) * x{number}(j)" for number in range(len(layouts)))
    plan = Plan({f"y{number}": Step((layout,)) for number, layout in enumerate(layouts)})

    def operands(shape):
        vectors = {f"x{number}": integers(shape[1], seed=number) for number in range(len(layouts))}
        return {"T": scattered(shape, 3000), **vectors}

    tcomp.compile(source, operands((300, 20_000, 5)), plan=plan).export(tmp_path)
    given = operands((40, 70_000, 300))
    tensor = given["T"]
    for name, found in CProgram(tmp_path, given).run().items():
        terms = tensor.values * given[name.replace("y", "x")][tensor.coords[1]]
        assert_equal(found, np.bincount(tensor.coords[0], terms, 40))


def test_awkward_names_stay_plain_in_cpp(tmp_path):
    require_compiler("c++")
    source = "main(int,größe) = class(int,NULL) * errno(NULL,größe); é = main(p,a) * u00e9; u00e9 = 2 * é"
    operands = {"class": A, "errno": DENSE, "u00e9": 3.0}
    tcomp.compile(source, operands).export(tmp_path, name="stdint")
    results = CProgram(tmp_path, operands).run(["c++", "-std=c++11", "-I."])
    total = (DENSE @ DENSE).sum()
    assert_equal(results["main"], DENSE @ DENSE)
    assert (results["é"], results["u00e9"]) == (3 * total, 6 * total)


def test_one_program_links_two_exports(tmp_path):
    for name in ("one", "two"):
        tcomp.compile(SPMV, {"A": A, "x": np.ones(3)}).export(tmp_path / name, name=name)
    (tmp_path / "main.c").write_text("""
        #include "one/tcomp_one.h"
        #include "two/tcomp_two.h"
        static tcomp_one one;
        static tcomp_two two;
        int main(void) { return !tcomp_one_run1(&one) || tcomp_two_prepare(&two) || tcomp_two_run1(&two); }
    """)
    subprocess.run(["cc", *STRICT, "main.c", "one/one.o", "two/two.o", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "main"]).returncode == 0


@pytest.mark.parametrize(
    ("coords", "shape", "message"),
    [
        ([[0, 3], [0, 0]], (3, 3), "a coordinate lies outside its tensor"),
        ([[1, 1], [2, 2]], (3, 3), "two entries of a sparse tensor have the same coordinates"),
        ([[0, 1], [0, 0]], (2**33, 3), "length_i must be from 0 to 4294967296"),
    ],
)
def test_bad_operands_are_refused(coords, shape, message, tmp_path):
    tcomp.compile(SPMV, {"A": A, "x": np.ones(3)}).export(tmp_path)
    with pytest.raises(RuntimeError, match=f"exit 1: {message}"):
        CProgram(tmp_path, {"A": (coords, [1, 1], shape), "x": np.ones(3)}).run()
