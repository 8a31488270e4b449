"""Starting is quick because nothing heavy is imported until it is needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tcomp


def test_help_imports_no_dependency():
    command = [sys.executable, "-X", "importtime", "-m", "tcomp", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "compile" in done.stdout and "tcomp" in imported
    assert not imported & {"numpy", "scipy", "llvmlite", "networkx", "lark", "matplotlib", "duckdb", "mpi4py"}
    assert not imported & {"filelock", "psutil"}


def test_a_decomposition_imports_only_what_it_uses():
    script = (
        "import sys, tcomp; tcomp.cp_als(tcomp.SparseTensor.from_dense([[1.0, 2], [0, 4]]), 1); print(*sys.modules)"
    )
    imported = set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split())
    assert "llvmlite" in imported
    assert not imported & {
        "scipy",
        "networkx",
        "lark",
        "numpy.ma",
        "matplotlib",
        "duckdb",
        "mpi4py",
        "filelock",
        "tqdm",
    }


def test_checkers_see_the_names_that_programs_do():
    tree = ast.parse(Path(tcomp.__file__).read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("tcomp")]
    homes = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert sorted(homes) == sorted(tcomp.__all__) == dir(tcomp)
    for name, module in homes.items():
        assert getattr(tcomp, name) is getattr(sys.modules[module], name)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'einsun'"):
        tcomp.einsun  # noqa: B018
