"""The flags of `tcomp cpd` for many models, constraints, missing data and checkpoints."""

import json
import os

import numpy as np
import pytest
from naive_als import ARRAY, SEEN, SPARSE, assert_same_model

import tcomp


@pytest.fixture
def cpd(tmp_path, monkeypatch, run_words):
    monkeypatch.chdir(tmp_path)
    tcomp.write("t.tns", SPARSE)
    tcomp.write("seen.tns", tcomp.SparseTensor.from_dense(SEEN))
    np.save("t.npy", ARRAY)
    np.save("holes.npy", np.where(SEEN, ARRAY, np.nan))

    return lambda arguments, status=0: run_words(["cpd", *arguments.split()], status)


@pytest.mark.parametrize(
    ("flags", "X", "settings"),
    [
        ("t.npy --nonneg", ARRAY, {"nonneg": True}),
        ("t.npy --nonneg-modes 1,3 --update-order 3,1,2", ARRAY, {"nonneg": [0, 2], "update_order": (2, 0, 1)}),
        ("t.npy --line-search --init svd", ARRAY, {"line_search": True, "init": "svd"}),
        ("holes.npy", ARRAY, {"mask": SEEN}),
        ("t.npy --mask seen.tns", ARRAY, {"mask": SEEN}),
        ("t.tns --absent missing --reg 0.01", SPARSE, {"absent": "missing", "reg": 0.01}),
    ],
)
def test_flags_reach_the_library(cpd, flags, X, settings):
    cpd(f"{flags} -r 3 -i 5 --seed 2 -o m.npz")
    assert_same_model(tcomp.read("m.npz"), tcomp.cp_als(X, 3, max_iters=5, seed=2, **settings))


def test_a_saved_model_as_the_start(cpd):
    cpd("t.npy -r 3 -i 2 --seed 2 -o m.npz")
    out = cpd("t.npy -r 3 -i 2 --init m.npz").out
    assert "from --init" in out and f"{tcomp.cp_als(ARRAY, 3, max_iters=4, seed=2).fit:.6f}" in out


def test_many_models(cpd):
    result = json.loads(cpd("t.npy -r 1:2,4 --starts 3 -i 5 --json -o best.npz -o rank{rank}.npz").out)
    models = tcomp.cp_many(ARRAY, [1, 2, 4], 3, max_iters=5, seed=result["run_seed"])
    assert [(found["rank"], found["seed"], found["fit"]) for found in result["models"]] == [
        (model.rank, model.seed, model.fit) for model in models
    ]
    assert (result["rank"], result["fit"], result["iterations"]) == (4, models.best().fit, 5)
    assert result["written"] == ["best.npz", "rank1.npz", "rank2.npz", "rank4.npz"]
    assert [tcomp.read(name).seed for name in result["written"]] == [models.best(rank).seed for rank in (4, 1, 2, 4)]


def test_the_summary_has_a_row_for_each_rank(cpd):
    out, err = cpd("t.npy -r 2:3 -i 2 --seed 1")
    best = tcomp.cp_many(ARRAY, [2, 3], max_iters=2, seed=1).best(3)
    words = out.splitlines()[-1].split()
    assert (words[:2], words[3:]) == (["3", f"{best.fit:.6f}"], ["0", "of", "10", str(best.seed)])
    assert "20, from seed 1" in out and "ALS" in err


def test_a_report(cpd):
    pytest.importorskip("matplotlib")
    result = json.loads(cpd("holes.npy -r 1:2 --starts 2 -i 5 --seed 0 --report r.html --json").out)
    assert result["written"] == ["r.html"] and result["suggestion"]["rank"] in (1, 2) and os.path.getsize("r.html")


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--loss huber(0.5) --absent missing --reg 0.1", {"loss": "huber(0.5)", "absent": "missing", "reg": 0.1}),
        ("--loss (x-m)**2 --mask seen.tns --nonneg-modes 2", {"loss": "(x-m)**2", "mask": SEEN, "nonneg": [1]}),
        (
            "--loss gaussian --sampler semi-stratified --samples 20,30 --rate 0.01 --epoch-steps 5",
            {"loss": "gaussian", "sampler": "semi-stratified", "samples": (20, 30), "rate": 0.01, "epoch_steps": 5},
        ),
    ],
)
def test_flags_reach_generalized_cp(cpd, flags, settings):
    cpd(f"t.tns {flags} -r 2 -i 3 --seed 2 -o m.npz")
    saved, model = tcomp.read("m.npz"), tcomp.gcp(tcomp.read("t.tns"), 2, max_iters=3, seed=2, **settings)
    assert (saved.loss, saved.fit, saved.loss_name) == (model.loss, model.fit, settings["loss"])


def test_many_models_of_another_loss(cpd):
    counts = np.random.default_rng(0).poisson(3, (5, 4, 3))
    np.save("counts.npy", counts)
    command = "counts.npy --loss poisson -r 1:2 --starts 2 --seed 1 --checkpoint run"
    result, models = json.loads(cpd(f"{command} --json").out), tcomp.gcp_many(counts, [1, 2], 2, seed=1)
    assert [found["loss"] for found in result["models"]] == [model.loss for model in models]
    assert (result["fit"], result["loss_name"], result["loss_is_exact"]) == (None, "poisson", True)
    out = cpd(f"{command} --resume").out
    assert "(poisson; exact)" in out and out.splitlines()[-1].split()[1] == f"{models.best().loss:,.8g}"


def test_an_estimated_loss_is_called_so(cpd):
    tcomp.write("wide.tns", tcomp.SparseTensor([[0, 999]] * 3, [1.0, 1.0]))
    command = "wide.tns --loss bernoulli-odds -r 1 -i 1 --epoch-steps 2 --seed 0 -o m.npz"
    assert "(bernoulli-odds; estimated from a sample)" in cpd(command).out
    assert not tcomp.read("m.npz").loss_is_exact


def test_a_degenerate_model_gets_a_note(cpd):
    np.save("ones.npy", np.ones((2, 2, 2)))
    assert "repeat each other" in cpd("ones.npy -r 2 --seed 0 -q").err


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("flags", ["-r 2", "-r 1:2 --starts 2", "-r 1:2 --starts 2 --report r.html"])
def test_a_diverging_run_gets_one_note_that_names_flags(cpd, flags):
    if "--report" in flags:
        pytest.importorskip("matplotlib")
    np.save("w.npy", np.array([[[0, 1], [1, 0]], [[1, 0], [0, 0]]], float))
    out, err = cpd(f"w.npy {flags} -i 200 --seed 0 -q")
    (note,) = err.splitlines()
    assert "cancel each other" in note and "--nonneg" in note and "--reg" in note and "=" not in note
    assert "(diverging" in out and "-i sets" not in out


@pytest.mark.filterwarnings("always")
def test_a_run_that_is_cut_short_gets_one_note_that_names_flags(cpd):
    out, err = cpd("t.npy -r 2 -i 3 --seed 0 -q")
    (note,) = err.splitlines()
    assert "had not converged after 3 iterations; raise -i" in note and "--init FILE" in note
    assert "not converged; -i sets the limit" in out
    assert not cpd("t.npy -r 2 -i 3 --tol 0 --seed 0 -q").err


def test_only_a_model_among_those_of_its_rank_is_called_best(cpd):
    assert "best model" in cpd("t.npy -r 2 --starts 2 -i 2 --seed 0 -q").out
    out = cpd("t.npy -r 1:2 --starts 2 -i 2 --seed 0 -q").out
    assert "best model" not in out and "least loss" in out and "use --report" in out


def test_the_suggestion_names_its_rank_once(cpd):
    pytest.importorskip("matplotlib")
    out = cpd("t.npy -r 1 --starts 2 --init svd --seed 0 -q --report r.html").out
    assert "suggested rank 1: the highest that passes" in out and "Stability is not reported" in out


def test_checkpoint_and_resume(cpd):
    command = "t.npy -r 2:3 --starts 2 -i 5 --json -q --checkpoint run"
    first, note = cpd(f"{command} --resume")
    assert "starts afresh" in note
    assert "add --resume" in cpd(command, 1).err
    assert json.loads(cpd(f"{command} --resume").out)["models"] == json.loads(first)["models"]
    assert "another reg" in cpd(f"{command} --resume --reg 1", 1).err


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("t.tns -r 5:2", 2, "such as 1:10"),
        ("absent.tns -r 0:2", 1, "at least 1"),
        ("absent.tns -r 1:3,2", 1, "twice"),
        ("absent.tns -r 1:999999999999999999999", 1, "limit of"),
        ("t.tns --starts 0", 1, "starts"),
        ("t.tns --nonneg-modes 0", 1, "from 1 to 3"),
        ("t.tns --update-order 1,2", 1, "1 to 3 once"),
        ("t.tns --init t.tns", 1, "needs a model"),
        ("t.tns --mask t.tns", 1, "cannot weight"),
        ("t.tns --mask seen.tns -o seen.tns", 1, "is the input file"),
        ("absent.tns --resume", 1, "needs --checkpoint"),
        ("absent.tns --checkpoint t.tns", 1, "is a file"),
        ("absent.tns -r 1:2 -o {rank}/m.npz", 1, "cannot write 1"),
        ("absent.tns --report r.txt", 1, ".html"),
        ("absent.tns --epoch-steps 5", 1, "--epoch-steps needs --loss"),
        ("absent.tns --loss poisson --line-search", 1, "--line-search is for ALS"),
        ("absent.tns --loss poisson --tile", 1, "--tile is for ALS"),
        ("absent.tns --loss poisson --method lbfgs --rate 1", 1, "--rate is for Adam"),
        ("absent.tns --loss poison", 1, "poisson"),
        ("absent.tns --loss poisson --samples 1,2,3", 2, "one of zeros"),
        ("t.tns --loss bernoulli-odds", 1, "0 or 1"),
    ],
)
def test_mistakes(cpd, flags, status, message):
    assert message in cpd(flags, status).err


def test_constraints_biases_and_weights(cpd):
    np.save("x.npy", X := np.random.default_rng(0).random((6, 7, 8)))
    np.save("w.npy", X + 1)
    cpd("x.npy -r 2 -i 5 -q --constraints 2:increasing,smooth=0.1 --bias --reg auto --cell-weights w.npy -o m.npz")
    model = tcomp.read("m.npz")
    assert model.rank == 6 and model.reg > 0 and (np.diff(model.factors[1][:, :2], axis=0) >= 0).all()
    assert model.loss == pytest.approx(((X + 1) * (X - model.todense()) ** 2).sum())
    cpd("x.npy -r 2 -i 2 -q --init m.npz --fixed 3 -o again.npz")
    assert np.array_equal(tcomp.read("again.npz").factors[2], model.factors[2][:, :2])
