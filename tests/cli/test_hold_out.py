"""`tcomp cpd --hold-out`, and the command that the report gives."""

import html
import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from naive_als import ARRAY, SEEN, SPARSE

import tcomp
from tcomp.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tcomp.write("t.tns", SPARSE)
    tcomp.write("seen.tns", tcomp.SparseTensor.from_dense(SEEN))
    np.save("<b> t.npy", ARRAY)

    def run(command, status=0):
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        assert main() == status
        return capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("flags", "X", "known"),
    [
        ("'<b> t.npy' --mask seen.tns", ARRAY, {"mask": SEEN}),
        ("t.tns --absent missing", SPARSE, {}),
        ("t.tns --mask seen.tns", SPARSE, {"mask": SEEN}),
    ],
)
def test_the_error_is_that_on_cells_which_the_fit_never_saw(run, flags, X, known):
    result = json.loads(run(f"tcomp cpd {flags} -r 2 -i 5 --seed 3 --hold-out 0.2 --json").out)
    train, test = tcomp.hold_out(X, 0.2, **known)
    model = tcomp.cp_als(train, 2, seed=3, max_iters=5, absent="zero" if X is ARRAY else "missing")
    assert result["held_out_cells"] == test.nnz and (not known or SEEN[tuple(test.coords)].all())
    assert result["held_out_error"] == pytest.approx(np.sqrt(np.mean((model.predict(test.coords) - test.values) ** 2)))


def test_held_out_entries_are_not_fitted_as_zeros(run):
    assert "--absent missing" in run("tcomp cpd t.tns --hold-out 0.1", status=1).err


def test_the_command_in_the_report_writes_the_same_report(run):
    pytest.importorskip("matplotlib")
    printed = run("tcomp cpd '<b> t.npy' -r 1 --starts 2 -i 5 --hold-out 0.2 --checkpoint run --report r.html").out
    page = Path("r.html").read_text("utf-8")
    assert "its held-out error" in printed and "Held-out error" in page and "<b>" not in page
    Path("r.html").unlink()
    run(html.unescape(re.search("<pre>(.*)</pre>", page)[1]))
    assert Path("r.html").read_text("utf-8") == page
