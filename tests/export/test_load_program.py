"""An export serves other operands without the compiler, or says why it cannot."""

import hashlib
import json
import re
import shutil

import numpy as np
import pytest
import random_exports
import scipy.sparse
from small_tensors import DENSE, SPMV, SWEEP, A, assert_equal, assert_sweep, integers, scattered, sweep_operands

import tcomp
from tcomp import Declared, Layout, Plan, SparseTensor, Step, errors
from tcomp.runtime import host, llvm

OPERANDS = {"A": A, "x": np.ones(3)}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    tcomp.compile(SPMV, OPERANDS).export(folder := tmp_path_factory.mktemp("spmv"))
    return folder


@pytest.fixture
def spmv(original, tmp_path):
    return shutil.copytree(original, tmp_path / "spmv")


def rewrite_manifest(folder, **changes):
    """As another release would have written it."""
    manifest = json.loads((folder / "manifest.json").read_bytes()) | changes
    del manifest["checksum"]
    manifest["checksum"] = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))


def test_one_export_serves_other_tensors_without_compiling(tmp_path, monkeypatch):
    program = tcomp.compile(SWEEP, sweep_operands(scattered((5, 6, 7), 40)), threads=2)
    program.export(tmp_path)
    tcomp.evaluate(SPMV, OPERANDS)  # the thread pool is compiled by now
    monkeypatch.delattr(llvm, "_optimised")
    monkeypatch.delattr("tcomp.api.program.compiled_for")
    loaded = tcomp.load_program(tmp_path, sweep_operands(scattered((1, 1, 1), 0), rank=1), threads=3)
    for shape, count, rank in [((70_000, 300, 2), 9_000, 7), ((3, 300, 900), 500, 33), ((4, 4, 4), 0, 2)]:
        operands = sweep_operands(scattered(shape, count), rank)
        assert_sweep(loaded(operands), operands)
    assert loaded.plan == program.plan


def test_the_samples_rank_has_a_fast_path_that_other_ranks_avoid(tmp_path):
    declared = {"A": Declared((90, 80), nnz=500), "X": Declared((80, 13))}
    tcomp.compile("Y(i,r) = A(i,j) * X(j,r)", declared).export(tmp_path)
    assert re.search(r"icmp eq i64 %\S+, 13\b", (tmp_path / "program.ll").read_text())
    loaded = tcomp.load_program(tmp_path, {"A": A, "X": np.ones((3, 1))})
    for rank in (0, 1, 12, 13, 14, 26):
        assert_equal(loaded({"X": integers(3, rank)})["Y"], DENSE @ integers(3, rank))


@pytest.mark.parametrize("seed", [10, 11, 12, 16, 17, 19])
def test_random_programs(seed, tmp_path):
    random_exports.check(seed, tmp_path, from_c=False)


def test_other_libraries_tensors_and_out(spmv):
    out = {"y": np.empty(3)}
    tcomp.load_program(spmv, {"A": scipy.sparse.csr_array(DENSE), "x": np.arange(6.0)[::2]})(out=out)
    assert_equal(out["y"], DENSE @ [0, 2, 4])


def test_dense_products_need_no_blas(tmp_path):
    tcomp.compile("G(r,s) = B(j,r) * B(j,s)", {"B": Declared((100, 8))}).export(tmp_path)
    factor = integers(37, 11)
    assert_equal(tcomp.load_program(tmp_path, {"B": factor})()["G"], factor.T @ factor)


@pytest.mark.parametrize(
    ("operands", "error", "message"),
    [
        ({"A": A}, errors.OperandError, "x is missing"),
        ({"A": DENSE, "x": np.ones(3)}, errors.OperandTypeError, "A is dense, but the export takes it sparse"),
        ({"A": A, "x": np.ones(3, "float32")}, errors.OperandTypeError, "x is float32"),
        ({"A": A, "x": np.ones((3, 1))}, errors.ShapeError, "takes 1 axes"),
        ({"A": A, "x": np.ones(4)}, errors.ShapeError, "index j has length 3 on axis 1 of A, but 4"),
        ({"A": SparseTensor([[2**32], [0]], [1.0], (2**32 + 1, 3)), "x": np.ones(3)}, errors.LimitError, "index width"),
        ({"A": SparseTensor([[0], [0]], [1.0], (2**30, 3)), "x": np.ones(3)}, errors.MemoryLimitError, "memory_limit"),
    ],
)
def test_operands_that_do_not_fit(operands, error, message, original):
    with pytest.raises(error, match=message):
        tcomp.load_program(original, operands, memory_limit=10**9)
    if "x" in operands:
        with pytest.raises(error, match=message):
            tcomp.load_program(original, OPERANDS, memory_limit=10**9)(operands)


def test_a_declaration_can_ask_for_wide_indices(tmp_path):
    tcomp.compile("s = A(i,j)", {"A": Declared((2**40, 3), nnz=2**33)}, memory_limit=2**50).export(tmp_path)
    assert tcomp.load_program(tmp_path, {"A": SparseTensor([[5, 2**50], [0, 0]], [1.0, 2], (2**51, 3))})()["s"] == 3


def test_a_pinned_operand_keeps_its_lengths_and_its_narrow_values(tmp_path):
    tensor = SparseTensor.from_dense(np.ones((300, 300)))
    tcomp.compile(SPMV, {"A": tensor, "x": np.ones(300)}).export(tmp_path, pin=["A"])
    loaded = tcomp.load_program(tmp_path, {"A": SparseTensor.from_dense(np.eye(300)), "x": np.arange(300.0)})
    assert_equal(loaded()["y"], np.arange(300.0))
    with pytest.raises(errors.OperandError, match="its values must all be 1"):
        loaded({"A": SparseTensor.from_dense(2 * np.eye(300))})
    with pytest.raises(errors.ShapeError, match="pinned to 300"):
        loaded({"A": SparseTensor.from_dense(np.eye(3)), "x": np.ones(3)})


def test_a_row_too_long_for_the_workspace(tmp_path):
    plan = Plan({"P": Step((Layout((0, 1)), Layout((0, 1))), ("i", "k", "j"), workspace=True)})
    tcomp.compile("P(i,j) = A(i,k) * B(k,j)", {"A": A, "B": A}, plan=plan).export(tmp_path)
    with pytest.raises(errors.LimitError, match="workspace"):
        tcomp.load_program(tmp_path, {"A": A, "B": SparseTensor([[0], [0]], [1.0], (3, 2**30))})


def test_settled_options_are_refused(original):
    with pytest.raises(errors.OptionError, match="dtype was settled by the export"):
        tcomp.load_program(original, OPERANDS, dtype="float32")


@pytest.mark.parametrize(
    ("target", "features", "message"),
    [("aarch64", [], "cannot run code for aarch64"), ("x86-64-v4", ["avx512f"], "lacks avx512f")],
)
def test_the_wrong_cpu(target, features, message, tmp_path, monkeypatch):
    tcomp.compile(SPMV, OPERANDS).export(tmp_path, target=target)
    system = llvm.host_cpu()[0].partition("-")[2]
    used = host.targets.features_of(host.targets.named("x86-64-v4", f"x86_64-{system}"))
    monkeypatch.setattr(host, "host_cpu", lambda: (f"x86_64-{system}", "other", {f: f not in features for f in used}))
    with pytest.raises(errors.UnsupportedError, match=message):
        tcomp.load_program(tmp_path, OPERANDS)


@pytest.mark.parametrize("file", ["manifest.json", "program.o", "program.ll", "tcomp_program.h"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: re.sub(b"compute", b"commute", data, count=1)]
)
def test_a_damaged_file(file, damage, spmv):
    (spmv / file).write_bytes(damage((spmv / file).read_bytes()))
    with pytest.raises(errors.FileFormatError, match=f"{file} is damaged"):
        tcomp.load_program(spmv, OPERANDS)


@pytest.mark.parametrize("file", ["manifest.json", "program.o"])
def test_a_missing_file(file, spmv):
    (spmv / file).unlink()
    with pytest.raises(errors.FileAccessError, match=f"cannot read .*{file}"):
        tcomp.load_program(spmv, OPERANDS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "format version 3, but this tcomp reads only up to 2"),
        ({"format": "other"}, "not the manifest of an export"),
        ({"lengths": {"i": {"pinned": None, "limit": 9, "multiple_of": 4}}}, "needs a newer tcomp"),
    ],
)
def test_a_manifest_from_elsewhere(changes, message, spmv):
    rewrite_manifest(spmv, **changes)
    with pytest.raises(errors.FileFormatError, match=message):
        tcomp.load_program(spmv, OPERANDS)


def test_running_needs_only_the_manifest_and_the_object_file(spmv):
    rewrite_manifest(spmv, plan={"format": "tcomp plan", "version": 99})
    for path in (*spmv.glob("*.[hs]"), *spmv.glob("*.ll")):
        path.unlink()
    assert_equal(tcomp.load_program(spmv, OPERANDS)()["y"], DENSE.sum(1))
