"""A C caller passes compressed rows or columns as they are, and changes values without preparing again."""

import platform
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from c_driver import SANITIZED, STRICT, Compressed, CProgram, require_compiler
from small_tensors import SPMV, assert_equal, integers, scattered

import tcomp
from tcomp import Declared, Layout, Plan, SparseTensor, Step

FIRST_RELEASE = Path(__file__).parents[1] / "promises/samples/c-header-v1"
MATRIX = scipy.sparse.csr_array(scattered((60, 45), 300).todense())
VECTORS = {"x": integers(45), "z": integers(60)}


@pytest.fixture(autouse=True)
def _compiler():
    require_compiler(*SANITIZED)


@pytest.fixture(scope="module")
def both_ways(tmp_path_factory):
    """It keeps one copy by rows and one by columns, so either kind of matrix is in order for one and not the other."""
    declared = {"A": Declared((900, 800), nnz=5000), "x": Declared((800,)), "z": Declared((900,))}
    plan = Plan({"y": Step((Layout((0, 1), "csr"),)), "w": Step((Layout((1, 0)),))})
    folder = tmp_path_factory.mktemp("both")
    tcomp.compile(f"{SPMV}; w(j) = A(i,j) * z(i)", declared, plan=plan).export(folder)
    return folder


def arrays(matrix, width="int32", base=0):
    pointers, indices = (part.astype(width) + base for part in (matrix.indptr, matrix.indices))
    return Compressed(pointers, indices, matrix.data, matrix.shape, f"TC_{matrix.format.upper()}", base)


def with_values(matrix, values):
    return type(matrix)((values, matrix.indices, matrix.indptr), matrix.shape)


def test_rows_and_columns_of_either_width_and_then_new_values(both_ways):
    backwards = np.concatenate([np.arange(*ends)[::-1] for ends in pairwise(MATRIX.indptr)])
    unsorted = scipy.sparse.csr_array((MATRIX.data[backwards], MATRIX.indices[backwards], MATRIX.indptr), MATRIX.shape)
    program, wanted = CProgram(both_ways, {"A": arrays(MATRIX), **VECTORS}), [MATRIX]
    empty = scipy.sparse.csr_array(MATRIX.shape)
    for matrix, *how in [(MATRIX, "int64"), (MATRIX.tocsc(),), (empty,), (unsorted, "int32", 1)]:
        changed = with_values(matrix, integers(matrix.nnz, seed=5))
        program.prepare({"A": arrays(matrix, *how), **VECTORS}).then(VECTORS).then(A=changed.data)
        wanted += [matrix, changed]
    for found, matrix in zip(program.every_run(SANITIZED), wanted, strict=True):
        assert_equal(found["y"], matrix @ VECTORS["x"])
        assert_equal(found["w"], matrix.T @ VECTORS["z"])


def test_new_values_reach_every_layout_and_a_sparse_result(tmp_path):
    tensor, x = scattered((30, 200, 9), 700), integers(200)
    layouts = [Layout((2, 0, 1), "hicoo"), Layout((0, 1, 2), by_length=True)]
    steps = {"y": Step(layouts[:1]), "z": Step(layouts[1:]), "S": Step((Layout((0, 1, 2)),))}
    source = "y(i) = T(i,j,k) * x(j); z(k) = T(i,j,k) * x(j); S(i,j,k) = 2 * T(i,j,k)"
    tcomp.compile(source, {"T": tensor, "x": x}, plan=Plan(steps)).export(tmp_path)
    order, values = np.random.default_rng(0).permutation(tensor.nnz), integers(tensor.nnz, seed=3)
    given = {"T": (tensor.coords[:, order], tensor.values[order], tensor.shape), "x": x}
    found, changed = (
        CProgram(tmp_path, given).then(T=values[order]).run(SANITIZED),
        tensor.with_values(values).todense(),
    )
    assert_equal(found["y"], np.einsum("ijk,j->i", changed, x))
    assert_equal(found["z"], np.einsum("ijk,j->k", changed, x))
    assert_equal(found["S"].todense(), 2 * changed)


def run_c(folder, text, *objects, flags=SANITIZED[1:]):
    (folder / "main.c").write_text(f"#include <stdio.h>\n{text}")
    subprocess.run(["cc", *flags, *STRICT, "main.c", *objects, "-o", "main", "-lm"], cwd=folder, check=True)
    return subprocess.run([folder / "main"], stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


def test_damaged_matrices_are_refused(both_ways):
    damage = {
        "p.matrix_A.count = 2": "last pointer does not match its count",
        "pointers[2] = 1000": "last pointer does not match its count",
        "pointers[1] = 1000": "pointers decrease",
        "pointers[1] = -1": "pointers decrease",
        "pointers[0] = 1": "first pointer must equal its base",
        "p.matrix_A.base = 2": "base must be 0 or 1",
        "indices[2] = 3": "a coordinate lies outside its tensor",
        "indices[2] = -1": "a coordinate lies outside its tensor",
        "indices[1] = 2": "have the same coordinates",
        "p.matrix_A.indices = NULL": "lacks its indices or its values",
        "p.matrix_A = TC_CSR(3, pointers, (short *)indices, values)": "must have 32 or 64 bits",
        "p.matrix_A = TC_CSR(3, pointers, indices, (float *)values)": "not of the type that the export takes",
        "(void)0": "accepted",
    }
    trials = "".join(f"TRY({change});" for change in damage)
    text = f"""
        #include "tcomp_program.h"
        #define TRY(change) {{ \\
            int pointers[] = {{0, 2, 3}}, indices[] = {{2, 0, 1}}; \\
            p.matrix_A = TC_CSR(3, pointers, indices, values); \\
            change; \\
            tc_error error = tcomp_program_prepare(&p); \\
            puts(!error ? "accepted" : tcomp_program_update_A(&p, values) ? error : "updated though not prepared"); }}
        int main(void) {{
            static tcomp_program p;
            double values[] = {{1, 2, 3}};
            p.length_i = 2, p.length_j = 3;
            {trials}
            tcomp_program_release(&p);
        }}
    """
    for line, message in zip(run_c(both_ways, text, "program.o"), damage.values(), strict=True):
        assert message in line


@pytest.mark.parametrize(
    ("sample", "fitting", "unfitting", "rule"),
    [(1, 1, "2, 0", "all be 1"), (7, 255, "256, -1", "fit in uint8_t"), (0.5, 1.25, "1e300, 1e-300", "fit in float")],
)
def test_a_pinned_operand_takes_its_declared_type_and_refuses_what_does_not_fit(
    sample, fitting, unfitting, rule, tmp_path
):
    matrix = SparseTensor.from_dense(np.full((256, 256), float(sample)))
    tcomp.compile("s = A(i,j)", {"A": matrix}).export(tmp_path, pin=["A"])
    text = f"""
        #include "tcomp_program.h"
        int main(void) {{
            static tcomp_program p;
            static long long pointers[257], indices[] = {{9}};
            double good[] = {{{sample}, {fitting}}}, bad[] = {{{unfitting}, 0.1, {"0.3" if sample == 0.5 else "nan"}}};
            p.length_i = p.length_j = 256, pointers[256] = 1;
            p.matrix_A = TC_CSR(1, pointers, indices, bad);
            puts(tcomp_program_prepare(&p));
            p.matrix_A.values = good;
            if (tcomp_program_prepare(&p) || tcomp_program_update_A(&p, good + 1)) return 1;
            for (int at = 0; at < 4; at++) puts(tcomp_program_update_A(&p, bad + at));
            if (!tcomp_program_run1(&p)) printf("%g\\n", *p.out_s);
            tcomp_program_release(&p);
        }}
    """.replace("nan", 'strtod("nan", NULL)')
    printed = run_c(tmp_path, text, "program.o", flags=[*SANITIZED[1:], "-O1", "-ffast-math"])
    assert printed == [f"A is pinned, so its values must {rule}"] * 5 + [str(fitting)]


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the code is for x86-64 Linux")
@pytest.mark.parametrize("headers", [("old/tcomp_old.h", "tcomp_program.h"), ("tcomp_program.h", "old/tcomp_old.h")])
def test_one_file_includes_a_header_of_the_first_release_and_a_new_one(headers, both_ways):
    shutil.copytree(FIRST_RELEASE, both_ways / "old", dirs_exist_ok=True)
    text = (
        "".join(f'#include "{header}"\n' for header in headers)
        + """
        int main(void) {
            static tcomp_old old;
            static tcomp_program p;
            const int64_t rows[] = {1, 0}, columns[] = {0, 1};
            const double values[] = {2, 3}, later[] = {4, 5}, x[] = {1, 10};
            const tc_sparse matrix = {2, {rows, columns}, values};
            old.length_i = old.length_j = p.length_i = p.length_j = 2;
            old.in_A = p.in_A = matrix, old.in_x = p.in_x = p.in_z = x;
            if (tcomp_old_prepare(&old) || tcomp_old_run1(&old)) return 1;
            if (tcomp_program_prepare(&p) || tcomp_program_update_A(&p, later) || tcomp_program_run1(&p)) return 1;
            printf("%g %g %g %g", old.out_y[0], old.out_y[1], p.out_y[0], p.out_y[1]);
            tcomp_old_release(&old), tcomp_program_release(&p);
        }
    """
    )
    assert run_c(both_ways, text, "program.o", "old/old.o") == ["30 2 50 4"]
