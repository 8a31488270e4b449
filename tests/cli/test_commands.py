import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tcomp

TENSOR = tcomp.SparseTensor.from_dense(np.random.default_rng(0).poisson(0.7, (4, 5, 6)).astype(float))
COMMAND = [sys.executable, "-m", "tcomp"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and pipes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(tcomp.__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    tcomp.write("t.tns", TENSOR)


@pytest.fixture
def run(run_words):
    return lambda *arguments, status=0: run_words([word for each in arguments for word in each.split(" ")], status)


def test_cpd_gives_the_librarys_result(run):
    out, err = run("cpd t.tns -r 3 -i 7 --tol 0 --reg 0.1 --seed 5 -t 1 --json")
    model, result = tcomp.cp_als(TENSOR, 3, max_iters=7, tol=0, reg=0.1, seed=5, threads=1), json.loads(out)
    assert (result["fit"], result["iterations"], result["seed"], result["written"]) == (model.fit, 7, 5, [])
    assert "ALS" in err


@pytest.mark.parametrize("flags", ["--csf one", "--csf all --tile", "--formats hicoo", "--select stef", "--threads=2"])
def test_planning_flags_change_only_rounding(run, flags):
    result = json.loads(run("cpd t.tns --rank 2 -i=5 --seed 1 --json", flags).out)
    assert result["fit"] == pytest.approx(tcomp.cp_als(TENSOR, 2, max_iters=5, seed=1).fit, abs=1e-9)


def test_nothing_is_written_unless_asked(run):
    for flags in ("-q", "-q -s S -o m.npz --nowrite"):
        out, err = run("cpd t.tns -r 2", flags)
        assert ("written     nothing" in out, err, os.listdir()) == (True, "", ["t.tns"])


def test_every_output_holds_the_same_model(run):
    written = json.loads(run("cpd t.tns -r 2 -o m.npz -o m.ktensor -s S --json").out)["written"]
    assert written == ["m.npz", "m.ktensor", "S.lambda.mat", "S.mode1.mat", "S.mode2.mat", "S.mode3.mat"]
    weights, *factors = map(np.loadtxt, written[2:])
    for model in (tcomp.read("m.ktensor"), tcomp.CPModel(weights, factors)):
        assert np.array_equal(model.todense(), tcomp.read("m.npz").todense())


def test_duplicates_are_noted(run):
    Path("d.tns").write_text("1 1 1 1.0\n1 1 1 2.0\n")
    out, err = run("cpd d.tns -r 1 --json -q")
    assert (json.loads(out)["weights"], json.loads(out)["fit"]) == (pytest.approx([3]), pytest.approx(1))
    assert err == "tcomp: note: d.tns: summed 1 duplicate entry\n"


def test_a_table_is_decomposed_and_read_out_by_label(run):
    pytest.importorskip("duckdb")
    Path("t.csv").write_text('from,"at,local",n\nLGA\x1b[2J,7:00,90\nJFK,10:00,1\n')
    out = run('cpd t.csv --modes from,"at,local" --value n -r 1').out
    assert out.endswith("component 1 of 1, weight 90\n  from      LGA\\x1b[2J (1.00)\n  at,local  7:00 (1.00)\n")


def test_a_dense_file_is_decomposed(run):
    run("convert t.tns t.npy")
    fits = [json.loads(run("cpd -r 2 --seed 0 --json", name).out)["fit"] for name in ("t.npy", "t.tns")]
    assert fits[0] == pytest.approx(fits[1], abs=1e-9)


def test_stats(run):
    result = json.loads(run("stats t.tns --shape 4x5x9 --json").out)
    assert (result["shape"], result["nnz"], result["slices"]) == ([4, 5, 9], TENSOR.nnz, [4, 5, 6])
    assert result["sum"] == TENSOR.values.sum()
    assert "mode3  9       3 " in run("stats t.tns --shape 4,5,9").out


def test_a_saved_plan_is_followed(run):
    explained = run("explain t.tns -r 4 --formats coo --save-plan p.json").out
    assert "coo" in explained
    assert json.loads(run("explain t.tns -r 4 --plan p.json --dump plan").out) == json.loads(Path("p.json").read_text())
    assert json.loads(run("cpd t.tns -r 4 -i 2 --plan p.json --json").out)["iterations"] == 2


def test_a_dense_tensor_is_explained_as_it_will_be_fitted(run):
    np.save("d.npy", TENSOR.todense())
    assert "csf" not in run("explain d.npy -r 4 --save-plan p.json").out
    assert json.loads(run("cpd d.npy -r 4 -i 2 --plan p.json --json").out)["iterations"] == 2


def test_stats_counts_nan_apart(run):
    np.save("d.npy", [[3, np.nan], [0, 4]])
    result = json.loads(run("stats d.npy --json").out)
    assert (result["nnz"], result["nan"], result["norm"]) == (2, 1, 5)


def test_compile(run):
    source = "M(i,r)=a*T(i,j,k)*B(j,r)*C(k,r)"
    assert "define" in run("compile", source, "T=t.tns B=5x8 C=6x8 a=scalar").out
    Path("step.tc").write_text(f"{source}\nM = call f(M)\n")
    run("compile step.tc T=t.tns B=5x8 C=6x8 a=scalar --emit asm -o out/code")
    assert ".globl" in Path("out/code/step.s").read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("cpd absent.tns", 1, "cannot read absent.tns"),
        ("cpd t.tns -r 0", 1, "rank"),
        ("cpd t.tns -r x", 2, "--rank"),
        ("cpd t.tns --csf three", 2, "--csf"),
        ("cpd t.tns --memory-limit 100", 1, "may be used"),
        ("cpd t.tns --memory-limit lots", 2, "such as 500MB"),
        ("cpd t.tns --plan t.tns", 1, "t.tns: the plan is not valid JSON"),
        ("cpd t.tns --value n", 1, "--value needs --modes"),
        ("cpd t.tns -o t.tns", 1, "is the input file"),
        ("cpd absent.tns -o absent/m.npz", 1, "cannot write absent/m.npz"),
        ("cpd absent.tns -s absent/S", 1, "cannot write absent/S.lambda.mat"),
        ("cpd absent.tns -o m.xyz", 1, "no suffix for a model"),
        ("convert absent.tns t.xyz", 1, "no suffix that names a format"),
        ("compile y(i)=T(i", 1, "^"),
        ("compile y(i)=T(i,j,k) U=3", 1, "NAME=VALUE"),
        ("compile y(i)=T(i,j,k)*x(j) T=t.tns x=7", 1, "7"),
        ("compile absent.tc", 1, "neither a file nor a statement"),
        ("fit", 2, "invalid choice"),
    ],
)
def test_a_mistake_gets_a_short_message(run, arguments, status, message):
    out, err = run(arguments, status=status)
    assert (out, "tcomp: error: " in err, message in err) == ("", True, True), err
    assert os.listdir() == ["t.tns"]


@posix_only
def test_ctrl_c_gives_no_traceback():
    arguments = ["cpd", "t.tns", "-i", "100000000", "--tol", "0", "-o", "m.npz"]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE) as process:
        seen = b""
        while b"fit" not in seen and (more := process.stderr.read1()):
            seen += more
        process.send_signal(signal.SIGINT)
        err = process.communicate(timeout=20)[1]
    assert (process.returncode, b"Traceback" in err, os.listdir()) == (130, False, ["t.tns"])


@posix_only
def test_a_closed_pipe_is_quiet_and_loses_no_model():
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["cpd", "t.tns", "-r", "1", "--seed", "0", "-q", "-o", "m.npz"]
    done = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr, tcomp.read("m.npz").rank) == (141, b"", 1)


def test_a_matrix_from_matlab_is_read_by_columns(run):
    Path("m.txt").write_text("matrix\n2\n2 2\n1\n2\n3\n4\n")
    assert "--matrix-by" in run("convert m.txt m.npy")[1]
    assert run("convert m.txt m.npy --matrix-by columns")[1] == ""
    assert tcomp.read("m.npy").tolist() == [[1, 3], [2, 4]]
