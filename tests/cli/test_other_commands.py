"""`tcomp tucker`, `tcomp parafac2` and `tcomp coupled`."""

import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from naive_als import ARRAY, SEEN, SPARSE

import tcomp

SLICES = {f"s{number}": ARRAY[number, number:] for number in range(3)}
SIDE = ARRAY[:, 0, :3]
SHORT = {"seed": 2, "max_iters": 4}


@pytest.fixture
def run(tmp_path, monkeypatch, run_words):
    monkeypatch.chdir(tmp_path)
    tcomp.write("t.tns", SPARSE)
    for name, array in {"t": ARRAY, "seen": SEEN, "side": SIDE, **SLICES}.items():
        np.save(name, array)
    Path("sales.csv").write_text("shop,item,n\nN,tea,1\nN,jam,2\nS,tea,5\nS,jam,3\n")
    Path("shops.csv").write_text("site;trait\nS;big\nN;old\nW;big\n")

    return lambda command, status=0: run_words(shlex.split(command), status)


@pytest.mark.parametrize(
    ("command", "fit"),
    [
        ("tucker t.tns -r 2,3,2 --starts 2", lambda: tcomp.tucker(SPARSE, [2, 3, 2], starts=2, **SHORT)),
        ("tucker t.npy -r 0.3", lambda: tcomp.tucker(ARRAY, 0.3, **SHORT)),
        ("parafac2 s0.npy s1.npy s2.npy -r 2 --nonneg", lambda: tcomp.parafac2(SLICES, 2, nonneg=True, **SHORT)),
        ("parafac2 t.npy -r 2 --nonneg-modes 3", lambda: tcomp.parafac2(ARRAY, 2, nonneg=[2], **SHORT)),
        (
            "coupled il,ijk side.npy -r 2 --weights 3,1 --constraints l:nonneg --with t.npy --mask seen.npy",
            lambda: tcomp.coupled("il,ijk", [SIDE, ARRAY], 2, weights=[3, 1], nonneg=["l"], mask=[None, SEEN], **SHORT),
        ),
    ],
)
def test_flags_reach_the_library(run, command, fit):
    result, wanted = json.loads(run(f"{command} --seed 2 -i 4 -o m.npz --json").out), fit()
    assert (result["fit"], result["seed"], result["written"]) == (pytest.approx(wanted.fit), wanted.seed, ["m.npz"])
    for found, factor in zip(tcomp.read("m.npz").factors, wanted.factors, strict=True):
        np.testing.assert_allclose(found, factor, atol=1e-9)
    column = wanted.factors[0][:, result["core"][0]["columns"][0] - 1 if "core" in result else 0]
    assert result["components"][0][0]["values"][0] == pytest.approx(max(column, key=abs))


def test_each_table_has_its_own_flags_and_notes_name_the_files(run):
    printed = run("coupled si,st sales.csv --modes shop,item --value n -r 1 --with shops.csv --modes site,trait")
    assert "mode 'shop' of sales.csv lacks 1 of the 3 labels" in printed.err
    assert re.search(r"tensor st +shops.csv: 3 x 2, 3 nonzeros, fit 0", printed.out)
    assert re.search(r"\n  i  tea \(0\.\d\d\), jam", printed.out)


@pytest.mark.filterwarnings("always::tcomp.errors.ConvergenceWarning")
def test_a_run_goes_on_from_a_model_or_a_checkpoint(run):
    first = run("parafac2 t.npy -r 2 -i 3 -o m.npz --checkpoint state")
    assert "had not converged after 3 iterations; raise -i, or save it with -o" in first.err
    assert "add --resume" in run("parafac2 t.npy -r 2 -i 3 --checkpoint state", 1).err
    fit = tcomp.read("m.npz").fit
    assert f"{fit:.6f}" in run("parafac2 t.npy -r 2 -i 3 --checkpoint state --resume").out
    assert json.loads(run("parafac2 t.npy -r 2 --init m.npz --json").out)["fit"] > fit
    assert "needs a TuckerModel, but m.npz holds a Parafac2Model" in run("tucker t.npy --init m.npz", 1).err


def test_the_reports_command_repeats_the_best_start(run):
    pytest.importorskip("matplotlib")
    first = run("tucker t.tns -r 2,3,2 -i 2 --seed 1 --starts=2 --checkpoint state --report r.html --json")
    command = html.unescape(re.search("<pre>tcomp (.*)</pre>", Path("r.html").read_text("utf-8"))[1])
    assert "starts" not in command and "state" not in command
    assert json.loads(run(f"{command} --nowrite").out)["fit"] == json.loads(first.out)["fit"]


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("tucker t.npy -r 2,2", 1, "-r has 2 ranks, but t.npy has 3 modes"),
        ("tucker t.npy -r 2,99,2", 1, f"mode 2 has length {ARRAY.shape[1]}, .* try -r 2,{ARRAY.shape[1]},2"),
        ("tucker t.tns -r 0.1", 1, "needs dense data"),
        ("tucker t.npy -r 1.5", 2, "expected ranks"),
        ("tucker t.npy -o m.ktensor", 1, r"\.npz"),
        ("tucker t.npy --report r.pdf", 1, r"\.html"),
        ("parafac2 side.npy", 1, "side.npy has 2 modes"),
        ("parafac2 s0.npy side.npy -r 2", 1, "slice 'side' has 3 columns"),
        ("parafac2 s0.npy s0.npy", 1, "s0.npy is given twice"),
        ("parafac2 t.npy -r 99", 1, "slice 1 has fewer rows"),
        ("parafac2 t.npy -r 2 --constraints 2:nonneg", 1, "only modes 1 and 3"),
        ("coupled ijk,il t.npy side.npy --nonneg-modes z", 1, "from 1 to 4 or one of 'i'"),
        ("coupled ijk,il t.npy", 1, "need 2 files, not 1"),
        ("coupled ijk,li t.npy side.npy", 1, "as mode 1 of t.npy and 3 as mode 2 of side.npy"),
        ("coupled ijk,il t.npy side.npy --weights 1", 1, "--weights needs a number for each"),
        ("coupled ijk,il t.npy side.npy --weights 1,0", 2, "above 0"),
        ("coupled ijk,il t.npy side.npy --mask seen.npy", 1, "--mask is for one tensor"),
    ],
)
def test_errors_speak_of_flags_and_count_from_one(run, command, status, message):
    assert re.search(message, run(command, status).err)
