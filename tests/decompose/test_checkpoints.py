"""Runs that are interrupted or killed, and go on."""

import signal
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
from interruptions import despite_interruptions, interrupt_after
from naive_als import ARRAY, SEEN, SPARSE, assert_same_model

import tcomp
from tcomp.decompose.checkpoint import Checkpoint

MANY = {"ranks": [2, 3], "starts": 8, "seed": 1, "tol": 1e-3, "max_iters": 15}


@pytest.fixture
def always_due(monkeypatch):
    monkeypatch.setattr(Checkpoint, "due", True)


@pytest.mark.parametrize("extra", [{}, {"mask": SEEN, "nonneg": [0, 2], "line_search": True}], ids=["plain", "all"])
def test_one_model_resumes_to_the_same_bits(tmp_path, always_due, extra):
    settings, seen = {"max_iters": 9, "tol": 0, **extra}, []
    with pytest.raises(KeyboardInterrupt):
        tcomp.cp_als(SPARSE, 3, checkpoint=tmp_path, callback=interrupt_after(4), **settings)
    model = tcomp.cp_als(SPARSE, 3, checkpoint=tmp_path, callback=lambda m: seen.append(m.iterations), **settings)
    assert seen == [5, 6, 7, 8, 9]
    assert_same_model(model, tcomp.cp_als(SPARSE, 3, seed=model.seed, **settings), tolerance=0)


@pytest.mark.parametrize("X", [SPARSE, ARRAY], ids=["sparse", "dense"])
def test_many_models_survive_repeated_interruptions(tmp_path, always_due, X):
    models = despite_interruptions(partial(tcomp.cp_many, X, checkpoint=tmp_path, **MANY), every=40)
    for model, expected in zip(models, tcomp.cp_many(X, **MANY), strict=True):
        assert_same_model(model, expected, 1e-12)
    again = tcomp.cp_many(X, checkpoint=tmp_path, callback=interrupt_after(0), **MANY)
    assert [model.fit for model in again] == [model.fit for model in models]


def test_a_kill_loses_no_finished_model(tmp_path):
    script = f"""
import numpy, os, signal, tcomp
def die(_):
    if len(os.listdir("run") if os.path.isdir("run") else ()) > 3:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
tcomp.cp_many(numpy.load("x.npy"), checkpoint="run", callback=die, **{MANY})
"""
    np.save(tmp_path / "x.npy", ARRAY)
    killed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert killed.returncode and not killed.stderr
    finished, rerun = {tcomp.read(path).seed for path in tmp_path.glob("run/model-*.npz")}, set()
    models = tcomp.cp_many(ARRAY, checkpoint=tmp_path / "run", callback=lambda model: rerun.add(model.seed), **MANY)
    assert len(finished) >= 3 and rerun and finished.isdisjoint(rerun)
    for model, expected in zip(models, tcomp.cp_many(ARRAY, **MANY), strict=True):
        assert_same_model(model, expected, 1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": ARRAY + SEEN}, "another tensor"),
        ({"mask": SEEN}, "another tensor or mask"),
        ({"rank": 2}, "ranks"),
        ({"seed": 2}, r"seed \(1 then, 2 now\)"),
        ({"nonneg": True}, "nonneg"),
        ({"max_iters": 3}, "max_iters"),
    ],
)
def test_another_jobs_checkpoint_is_refused_and_kept(tmp_path, change, message):
    settings = {"X": ARRAY, "rank": 3, "seed": 1, "max_iters": 2, "checkpoint": tmp_path}
    tcomp.cp_als(**settings)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(tcomp.TcompError, match=message):
        tcomp.cp_als(**settings | change)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize("kind", [tcomp.SparseTensor.from_dense, np.asarray], ids=["sparse", "dense"])
def test_a_checkpoint_knows_its_tensor_by_content_and_not_by_layout(tmp_path, kind):
    cube, settings = ARRAY[:7, :, :7].copy(), {"max_iters": 2, "update_order": (0, 1, 2), "checkpoint": tmp_path}
    model = tcomp.cp_als(kind(cube), 3, **settings)
    assert tcomp.cp_als(kind(cube.T.copy()).transpose(), 3, **settings).fit == model.fit
    with pytest.raises(tcomp.TcompError, match="another tensor"):
        tcomp.cp_als(kind(cube).transpose(), 3, **settings)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"tcomp_checkpoint": 4}, "has version 4"),
        ({"about": "{"}, "damaged"),
        ({"place0": [0, 0, 1, 99]}, "damaged"),
        ({"place0": [0, 1, 1, 1]}, "damaged"),
        ({"layout": [10**12, 4, 0]}, "damaged"),
        ({"factors0": np.ones((2, 3))}, "damaged"),
        (None, "damaged"),
    ],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, damage, message):
    with pytest.raises(KeyboardInterrupt):
        tcomp.cp_als(ARRAY, 3, checkpoint=tmp_path, callback=interrupt_after(1))
    state = tmp_path / "state.npz"
    if damage:
        with np.load(state) as saved:
            arrays = dict(saved)
        np.savez(state, **arrays | damage)
    else:
        state.write_bytes(state.read_bytes()[:500])
    with pytest.raises(tcomp.TcompError, match=message):
        tcomp.cp_als(ARRAY, 3, checkpoint=tmp_path)


@pytest.mark.parametrize(("name", "message"), [("", "other files"), ("notes", "is a file"), ("a/b", "cannot write")])
def test_an_unfit_folder_is_refused_before_the_run(tmp_path, name, message):
    (tmp_path / "notes").touch()
    with pytest.raises(tcomp.TcompError, match=message):
        tcomp.cp_als(ARRAY, 3, checkpoint=tmp_path / name, callback=interrupt_after(0))


def test_ctrl_c_stops_a_run_promptly_and_leaves_the_library_usable():
    before, sent = tcomp.cp_als(SPARSE, 3, seed=0), []

    def press():
        sent.append(time.monotonic())
        signal.raise_signal(signal.SIGINT)

    timer = threading.Timer(0.1, press)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            tcomp.cp_als(SPARSE, 3, max_iters=10**6, tol=0)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert time.monotonic() - sent[0] < 2
    assert_same_model(tcomp.cp_als(SPARSE, 3, seed=0), before, tolerance=0)


@pytest.mark.parametrize("method", [tcomp.cp_als, tcomp.gcp])
def test_a_folder_serves_one_run_at_a_time(tmp_path, method):
    refusals = []

    def intrude(_):
        with pytest.raises(tcomp.errors.FileAccessError, match="in use by another run") as refusal:
            method(np.abs(ARRAY) + 1, 2, checkpoint=tmp_path)
        refusals.append(refusal)

    first = method(np.abs(ARRAY), 2, max_iters=2, checkpoint=tmp_path, callback=intrude)
    assert refusals
    assert method(np.abs(ARRAY), 2, max_iters=2, checkpoint=tmp_path).loss == first.loss


def test_drafts_that_a_kill_left_are_cleared(tmp_path):
    for name in (".state.npz.0123abcd.part", ".model-00003.npz.0123abcd.part", "film.mp4.part"):
        (tmp_path / name).write_bytes(b"half")
    tcomp.cp_als(ARRAY, 2, max_iters=2, checkpoint=tmp_path)
    assert [file.name for file in tmp_path.glob("*.part")] == ["film.mp4.part"]


def test_finished_models_take_the_labels_of_the_present_tensor(tmp_path):
    for first in (100, 200, None):
        labels = first and [first + np.arange(length) for length in SPARSE.shape]
        model = tcomp.cp_als(SPARSE.with_labels(labels), 2, max_iters=2, checkpoint=tmp_path)
        assert (model.labels and model.labels[0][0]) == first
