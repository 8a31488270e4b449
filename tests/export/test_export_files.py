"""What `Program.export` and `tcomp compile` write."""

import ctypes
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from c_driver import require_compiler
from small_tensors import DENSE, SPMV, A, assert_equal

import tcomp
from tcomp import Declared, Layout, Plan, Step
from tcomp.cli import main
from tcomp.errors import FileAccessError, OperandError, OptionError, UnsupportedError

SPMM = "Y(i,r) = A(i,j) * X(j,r)"
FILES = ["manifest.json", "program.ll", "program.o", "program.s", "tcomp.h", "tcomp_program.h"]


def spmv():
    return tcomp.compile(SPMV, {"A": Declared((90, 80), nnz=500), "x": Declared((80,))})


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def manifest(folder):
    return json.loads((folder / "manifest.json").read_bytes())


def test_the_manifest_describes_the_export(tmp_path):
    program = tcomp.compile(SPMM, {"A": A.astype("float32"), "X": np.ones((3, 8), "float32")}, formats="csf")
    program.export(tmp_path, pin=["r"])
    assert sorted(contents(tmp_path)) == FILES
    found = manifest(tmp_path)
    assert (found["format"], found["version"], found["source"]) == ("tcomp export", 1, SPMM)
    assert Plan.from_json(json.dumps(found["plan"])) == program.plan
    assert {name: length["pinned"] for name, length in found["lengths"].items()} == {"i": None, "j": None, "r": 8}
    ((kernel,),) = (entry_point["kernels"] for entry_point in found["entry_points"])
    arguments = {argument["name"]: (argument["type"], argument["layout"]) for argument in kernel["arguments"]}
    assert arguments["values_X"] == ("float32", ["j", "r"])
    assert arguments["coordinates_A_1"] == ("uint32", [])
    assert "length_r" not in arguments


def test_a_kernel_with_fewer_tasks_than_threads_still_shares_them_out(tmp_path):
    plan = Plan({"P": Step((Layout((0, 1)), Layout((0, 1))), ("i", "k", "j"), workspace=True)})
    declared = {"A": Declared((1000, 1000), nnz=50_000), "B": Declared((1000, 10**7), nnz=50_000)}
    tcomp.compile("P(i,j) = A(i,k) * B(k,j)", declared, plan=plan, threads=64, memory_limit=10**9).export(tmp_path)
    assert manifest(tmp_path)["entry_points"][0]["kernels"][0]["tasks"]["per_thread"] == 1


@pytest.mark.parametrize(
    ("target", "machine", "widest"),
    [("x86-64-v2", 62, "xmm"), ("x86-64-v3", 62, "ymm"), ("x86-64-v4", 62, "zmm"), ("aarch64", 183, ".2d")],
)
def test_the_target_sets_the_vector_width(target, machine, widest, tmp_path):
    program = tcomp.compile(SPMM, {"A": Declared((90, 80), nnz=500), "X": Declared((80, 16))})
    program.export(tmp_path, target=target, pin=["r"])
    assert max(re.findall(r"[xyz]mm|\.2d", (tmp_path / "program.s").read_text())) == widest
    if sys.platform == "linux":
        assert (tmp_path / "program.o").read_bytes()[18] == machine  # ELF's e_machine


def test_the_same_input_gives_the_same_bytes(tmp_path):
    source = "M(i,r) = T(i,j,k) * B(j,r) * C(k,r); B = call f(M); S(i,j) = T(i,j,k) * T(i,l,k) * B(l,r)"
    arguments = ["compile", source, "T=40x40x50:sparse", "B=40x1", "C=50x1", "--pin", "r,k", "-o"]
    command = [sys.executable, "-m", "tcomp", *arguments, tmp_path / "one"]
    with subprocess.Popen(command, env=os.environ | {"PYTHONHASHSEED": "12345"}):
        assert main([*arguments, str(tmp_path / "two")]) == 0
    assert contents(tmp_path / "one") == contents(tmp_path / "two")


def test_the_ir_uses_the_sources_names(capsys):
    assert main(["compile", "load(stop) = trips(stop,day) * weight(day)", "trips=90x80:csf", "weight=80"]) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in ("_load_compute(", "%trips_coordinates1", "%weight", "%day"))


@pytest.mark.parametrize("name", ["main", "../up", "-o x", "größe", "*/\n"])
def test_any_name_gives_plain_files_in_the_folder(name, tmp_path):
    spmv().export(tmp_path / "out", name=name)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert all(re.fullmatch(r"\w+\.\w+", file, re.ASCII) for file in contents(tmp_path / "out"))
    assert_equal(tcomp.load_program(tmp_path / "out", {"A": A, "x": np.ones(3)})()["y"], DENSE.sum(1))


def test_a_library_holds_the_kernels_and_goes_with_them(tmp_path):
    require_compiler()
    spmv().export(tmp_path, library=True)
    (library,) = tmp_path.glob("libprogram.*")
    assert ctypes.CDLL(str(library))[manifest(tmp_path)["entry_points"][0]["kernels"][0]["phases"]["compute"]]
    spmv().export(tmp_path)
    assert sorted(contents(tmp_path)) == FILES


@pytest.mark.parametrize(("linker", "message"), [("absent-cc", "there is no absent-cc"), ("false", "cannot link")])
def test_without_a_linker_nothing_is_written(linker, message, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", linker)
    with pytest.raises(UnsupportedError, match=message):
        spmv().export(tmp_path / "out", library=True)
    assert not (tmp_path / "out").exists()


def test_only_its_own_manifest_is_replaced(tmp_path):
    (path := tmp_path / "manifest.json").write_text('{"name": "program"}')
    with pytest.raises(FileAccessError, match="not from an export named program"):
        spmv().export(tmp_path)
    assert contents(tmp_path) == {"manifest.json": b'{"name": "program"}'}
    path.unlink()
    spmv().export(tmp_path)
    with pytest.raises(FileAccessError, match="not from an export named A"):
        spmv().export(tmp_path, name="A")
    path.write_bytes(path.read_bytes()[:200])
    spmv().export(tmp_path)
    assert manifest(tmp_path)["name"] == "program"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pin": ["k"]}, "pin names 'k'"),
        ({"pin": 3}, "pin must be a list"),
        ({"target": "pentium"}, "target must be one of"),
        ({"name": ""}, "name must be"),
        ({"name": "x" * 300}, "name must be"),
    ],
)
def test_bad_settings(settings, message, tmp_path):
    with pytest.raises(OptionError, match=message):
        spmv().export(tmp_path, **settings)


def test_a_declared_program_runs_once_it_has_data():
    with pytest.raises(OperandError, match="A is only declared"):
        spmv()()
    assert_equal(spmv()({"A": A, "x": np.ones(3)})["y"], DENSE.sum(1))


@pytest.mark.parametrize(
    ("shape", "settings"), [((2, -1), {}), ((2, 2), {"nnz": 5}), ((2,), {"dtype": "text"}), ((2**62, 4), {})]
)
def test_bad_declarations(shape, settings):
    with pytest.raises(tcomp.TcompError):
        Declared(shape, **settings)


def test_the_command_takes_a_source_file_and_a_sample(tmp_path):
    (tmp_path / "spmv.tc").write_text(f"# größe\r\n{SPMV} * a\r\n", "utf-8-sig")
    tcomp.write(tmp_path / "a.tns", A)
    operands = [f"A={tmp_path / 'a.tns'}", "x=3:float32", "a=scalar"]
    assert main(["compile", str(tmp_path / "spmv.tc"), *operands, "--emit", "object", "-o", str(tmp_path)]) == 0
    assert (tmp_path / "tcomp_spmv.h").exists()
    loaded = tcomp.load_program(tmp_path, {"A": A, "x": np.ones(3, "float32"), "a": 2})
    assert_equal(loaded()["y"], 2 * DENSE.sum(1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.tc"], "neither a file nor a statement"),
        ([SPMV, "A=3x3:csf"], "x is neither an operand"),
        ([SPMV, "A=3x3:csf", "z=3"], "one of A, x"),
        (["."], "neither a file nor a statement"),
        ([SPMV, "A=3x3:csf", "x=3", "x=4"], "x is given twice"),
        ([SPMV, f"A={Path(__file__).parents[1] / 'io/samples/model-v1.npz'}", "x=3"], "holds a model"),
        ([SPMV, "A=3x3:csv", "x=3"], "'csv' in 3x3:csv is not a format"),
        ([SPMV, "A=3x3:nnz=10", "x=3"], "nnz must be"),
        ([SPMV, "A=3x3:csf", "x=4"], "index j has length 3"),
        ([SPMV, "A=absent.tns", "x=3"], "cannot read absent.tns"),
        ([SPMV, "A=3x3:csf", "x=3", "--emit", "library"], "add -o DIR"),
    ],
)
def test_the_commands_errors(arguments, message, capsys):
    assert main(["compile", *arguments]) == 1
    assert message in capsys.readouterr().err
