import csv
import errno
import json
import os
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tcomp
from tcomp.errors import FileAccessError, FileFormatError, OperandTypeError, OptionError
from tcomp.models.cp import Iteration

SAMPLES = Path(__file__).parent / "samples"
LABELS = [np.array(["2024-01-02", "2024-03-04"], "datetime64[D]"), ["007", "=é\n", "NA"], [7, 10], None]
LABELLED = tcomp.SparseTensor([[0, 1], [0, 1], [1, 0], [0, 0]], [0.1, -2.0], (2, 3, 2, 2), labels=LABELS)
MODEL = tcomp.CPModel(
    np.array([3.0, 0.1]),
    [np.arange(2.0 * length).reshape(length, 2) / 3 for length in LABELLED.shape],
    loss=0.5,
    fit=0.25,
    converged=True,
    seed=2**100,
    history=(Iteration(0.5, 0.25, 0.01),),
    update_order=(1, 0, 3, 2),
    labels=LABELLED.labels,
)
SPARSE_TARGETS = [(name, None) for name in ("t.tns", "t.tns.gz", "t.txt.bz2", "t.ttx.xz", "t.bin", "t.tcomp")]
SPARSE_TARGETS += [("t.tns", "parti"), ("t.tns", "extended-frostt"), ("t.tns", "toolbox")]


def listed(labels):
    return [None if item is None else item.tolist() for item in labels]


def assert_same_tensor(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_array_equal(found.coords, expected.coords)
    np.testing.assert_array_equal(found.values, expected.values)


def assert_same_model(found):
    assert [array.tolist() for array in (found.weights, *found.factors)] == listed([MODEL.weights, *MODEL.factors])


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 256, 257, 65_537, 2**40, 2**63 - 1]), min_size=1, max_size=5))
    cell = st.tuples(*(st.integers(0, length - 1) for length in shape))
    cells = draw(st.dictionaries(cell, st.floats() | st.integers(-5, 5).map(float), max_size=6))
    return tcomp.SparseTensor(np.array(list(cells), np.int64).reshape(-1, len(shape)).T, [*cells.values()], shape)


@pytest.mark.parametrize(("name", "format"), SPARSE_TARGETS)
@settings(max_examples=20, derandomize=True, deadline=None)
@given(tensors())
def test_sparse_tensors_come_back_exactly(tmp_path_factory, name, format, tensor):
    path = tmp_path_factory.mktemp("trip") / name
    tcomp.write(path, tensor, format=format)
    assert_same_tensor(tcomp.read(path), tensor)


@pytest.mark.parametrize("name", ["t.npy", "t.txt", "t.tns", "t.ttx"])
@pytest.mark.parametrize("shape", [(3,), (2, 3), (2, 3, 4), (2, 0)])
def test_arrays_come_back_exactly(tmp_path, name, shape):
    array = np.random.default_rng(0).normal(size=shape)
    tcomp.write(tmp_path / name, array)
    assert np.array_equal(tcomp.read(tmp_path / name), array)


def test_a_plain_tensor_is_written_as_bare_lines(tmp_path):
    tcomp.write(tmp_path / "t.tns", tcomp.SparseTensor([[0, 1], [2, 0]], [4.0, 5.0]))
    assert (tmp_path / "t.tns").read_text() == "1 3 4\n2 1 5\n"


@pytest.mark.parametrize("name", ["t.tns", "t.ttx", "t.tcomp"])
def test_labels_follow_the_tensor(tmp_path, name):
    tcomp.write(tmp_path / name, LABELLED)
    assert listed(tcomp.read(tmp_path / name).labels) == listed(LABELLED.labels)


def test_labels_that_cannot_follow_are_reported(tmp_path):
    with pytest.warns(UserWarning, match="no place for the labels"):
        tcomp.write(tmp_path / "m.ktensor", MODEL)
    assert_same_model(tcomp.read(tmp_path / "m.ktensor"))


@pytest.mark.parametrize("dtype", ["bool", "int64", "float32", "complex128"])
def test_our_binary_format_keeps_the_type(tmp_path, dtype):
    tcomp.write(tmp_path / "t.tcomp", LABELLED.astype(dtype))
    assert tcomp.read(tmp_path / "t.tcomp").dtype == dtype


def test_a_mapped_tensor_outlives_its_file_being_rewritten(tmp_path):
    tcomp.write(tmp_path / "t.tcomp", LABELLED)
    mapped = tcomp.read(tmp_path / "t.tcomp")
    tcomp.write(tmp_path / "t.tcomp", mapped[:1])
    assert tcomp.einsum("ijkl->", mapped) == pytest.approx(-1.9)


@pytest.mark.parametrize("name", ["tensor-v1.tcomp", "tensor-v2.tcomp", "tensor-v1.tns"])
def test_tensors_of_every_version_stay_readable(name):
    assert_same_tensor(tcomp.read(SAMPLES / name), LABELLED)
    assert listed(tcomp.read(SAMPLES / name).labels) == listed(LABELLED.labels)


def test_models_come_back_whole_from_every_version(tmp_path):
    tcomp.write(tmp_path / "m.npz", MODEL)
    for model in map(tcomp.read, (tmp_path / "m.npz", SAMPLES / "model-v1.npz")):
        assert_same_model(model)
        assert listed(model.labels) == listed(MODEL.labels)
        for name in ("loss", "fit", "converged", "seed", "history", "update_order"):
            assert getattr(model, name) == getattr(MODEL, name)


@pytest.mark.parametrize(
    ("name", "data"),
    [("t.tcomp", LABELLED), ("t.bin", LABELLED.with_labels(None)), ("m.npz", MODEL), ("a.npy", np.eye(2))],
)
def test_damaged_binary_files_are_refused_or_stay_in_bounds(file, name, data):
    tcomp.write(path := file(b"", name), data)
    whole = path.read_bytes()
    for place in range(0, len(whole), 1 + len(whole) // 300):
        with pytest.raises(FileFormatError, match=name):
            tcomp.read(file(whole[:place], name))
        with warnings.catch_warnings(action="ignore"):
            try:
                found = tcomp.read(file(whole[:place] + b"\xf9" + whole[place + 1 :], name))
            except FileFormatError as error:
                assert name in str(error)
                continue
        if isinstance(found, tcomp.SparseTensor):
            assert (found.shape > found.coords.T).all()


def test_foreign_future_and_absurd_binary_files_are_refused(file, tmp_path):
    whole = (SAMPLES / "tensor-v1.tcomp").read_bytes()
    np.savez(tmp_path / "future.npz", tcomp_model=2)
    np.savez(tmp_path / "other.npz", x="text")
    tcomp.write(tmp_path / "long.npz", tcomp.CPModel(np.ones(2), [np.ones((900, 2))] * 2))
    np.save(tmp_path / "pickle.npy", np.array([{}]))
    with (tmp_path / "absurd.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": (10**15,)})
    for path, problem in [
        (file(whole[:8] + b"\3" + whole[9:], "future.tcomp"), "version 3"),
        (file(struct.pack("<iQQ4Q", 0, 8, 8, 2, 5, 5, 10**17), "absurd.bin"), "cut off"),
        (tmp_path / "future.npz", "version 2"),
        (tmp_path / "other.npz", "holds no tensor"),
        (file((tmp_path / "long.npz").read_bytes().replace(b"2), }", b"2 , }"), "header.npz"), "not a saved model"),
        (tmp_path / "pickle.npy", "of numbers"),
        (tmp_path / "absurd.npy", "cut off"),
    ]:
        with pytest.raises(FileFormatError, match=problem):
            tcomp.read(path)


def test_splatt_binary_layout(tmp_path):
    tcomp.write(tmp_path / "t.bin", tcomp.SparseTensor([[0, 1], [2, 0]], [4.0, 5.0], (2, 9)))
    assert (tmp_path / "t.bin").read_bytes() == struct.pack("<iQQ8I2f", 0, 4, 4, 2, 2, 9, 2, 0, 1, 2, 0, 4, 5)


def test_splatt_factor_files(tmp_path):
    tcomp.write(tmp_path / "S.mat", MODEL)
    weights, *factors = (np.loadtxt(path) for path in sorted(tmp_path.glob("S.*.mat")))
    assert_same_model(tcomp.CPModel(weights, factors))


def test_labelled_csv_never_holds_a_formula(tmp_path):
    words = ["=1+1", "+x", "-x", "@x", "\t=x", " =x", 'a;=b,"c"', "plain"]
    tcomp.write(
        tmp_path / "m.csv",
        tcomp.CPModel(np.ones(1), [np.ones((8, 1)), -np.ones((1, 1))], labels=(np.array(words), np.array([-5]))),
    )
    with (tmp_path / "m.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.reader(stream))
    assert rows[:2] == [["mode", "label", "component1"], ["weight", "", "1.0"]]
    assert [row[1] for row in rows[2:-1]] == ["'" + word for word in words[:6]] + words[6:]
    assert rows[-1] == ["mode2", "-5", "-1.0"]


def test_a_target_that_cannot_hold_the_data_is_refused(tmp_path):
    with pytest.raises(OptionError, match=r"no suffix for a model; use \.txt, \.npz, \.csv or \.mat"):
        tcomp.write(tmp_path / "m.bin", MODEL)
    with pytest.raises(OperandTypeError, match="complex"):
        tcomp.write(tmp_path / "t.tns", LABELLED.astype(complex))
    with pytest.raises(OperandTypeError, match="path"):
        tcomp.write(LABELLED, tmp_path / "t.tns")
    with pytest.raises(FileAccessError, match="cannot write"):
        tcomp.write(tmp_path / "absent" / "t.tns", LABELLED)
    assert not list(tmp_path.iterdir())


def test_convert_goes_between_sparse_and_dense(file, tmp_path):
    tcomp.convert(file("0 1 5\n"), tmp_path / "a.npy", shape=(2, 2))
    tcomp.convert(tmp_path / "a.npy", tmp_path / "t.tcomp")
    assert tcomp.read(tmp_path / "t.tcomp").todense().tolist() == [[0, 5], [0, 0]]


def test_a_full_disk_leaves_every_old_file_whole(file, tmp_path, monkeypatch):
    old = {file("old", name) for name in ("S.lambda.mat", "S.mode1.mat", "S.mode2.mat")}
    room = iter([True, True, False])

    def fsync(_):
        if not next(room):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(FileAccessError, match=r"S\.mode2\.mat: No space left"):
        tcomp.write(tmp_path / "S.mat", MODEL)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(old, "old")


def test_a_kill_leaves_the_old_file_whole(file):
    path = file("old")
    script = f"import os, tcomp; os.fsync = lambda _: os._exit(9); tcomp.write({json.dumps(str(path))}, [1.0])"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert path.read_text() == "old"


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_writing_keeps_links_and_permissions(file, tmp_path):
    (real := file("old")).chmod(0o640)
    (link := tmp_path / "link.tns").symlink_to(real)
    tcomp.write(link, LABELLED)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert_same_tensor(tcomp.read(real), LABELLED)
