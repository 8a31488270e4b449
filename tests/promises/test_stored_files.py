"""The second promise: every file that a release wrote still opens, with all its content.

Never write a sample again to make a test pass. Make the reader honour it, and give a new layout a new version.
"""

import json
import pickle
import platform
import shutil
import sys

import numpy as np
import pytest
from sample_contents import EXPORTED_PLAN, LABELLED, PLAN, SAMPLES, SPARSE, SWEEP, TESTS, facts, rank_of, runs_of

import tcomp
from tcomp.selector.weights import Weights
from tcomp.training.examples import Example

SELECTOR = TESTS / "selector/samples"
OTHER_MODELS = "tucker", "parafac2", "coupled"
PATTERNS = {
    "checkpoint": "promises/samples/checkpoint-v{}",
    "export": "promises/samples/export-v{}",
    "model": "promises/samples/model-v{}",
    **{name: f"promises/samples/{name}-v{{}}" for name in OTHER_MODELS},
    "native tensor": "io/samples/tensor-v{}.tcomp",
    "plan": "plan/samples/plan-v{}.json",
    "selector example": "selector/samples/example-v{}.npz",
    "selector network": "selector/samples/tnsnet-v{}.npz",
    "selector trees": "selector/samples/trees-v{}.npz",
    "text tensor": "io/samples/tensor-v{}.tns",
}
MTTKRPS = {"MA": "ijk,jr,kr->ir", "MB": "ijk,ir,kr->jr", "MC": "ijk,ir,jr->kr"}


def every_version(*formats):
    paths = [path for format in formats for path in sorted(TESTS.glob(PATTERNS[format].format("*")))]
    return pytest.mark.parametrize("sample", paths, ids=[path.name for path in paths])


def recorded(folder):
    """Return the facts that the release recorded about the things that it stored."""
    return json.loads((folder / "expected.json").read_text("utf-8"))


def assert_close(found, wanted, tolerance, place="the whole"):
    if isinstance(wanted, dict | list):
        assert len(found) == len(wanted), place
        for key in wanted if isinstance(wanted, dict) else range(len(wanted)):
            assert_close(found[key], wanted[key], tolerance, f"{place}[{key!r}]")
    elif isinstance(wanted, float):
        assert found == pytest.approx(wanted, rel=tolerance, abs=tolerance), place
    else:
        assert found == wanted, place


def member(path, name):
    with np.load(path) as archive:
        return archive[name].item()


def test_every_format_has_a_sample_of_each_version_up_to_the_one_written_now(tmp_path):
    program = tcomp.compile("s = T(i,j,k); y(i) = T(i,j,k)", {"T": SPARSE}, outputs=["y"])
    program.export(tmp_path / "export")
    tcomp.write(tmp_path / "model.npz", tcomp.cp_als(SPARSE, 1, seed=0, checkpoint=tmp_path / "run"))
    tcomp.write(tmp_path / "t.tcomp", LABELLED)
    tcomp.write(tmp_path / "t.tns", LABELLED)
    Example.read(SELECTOR / "example-v1.npz").write(tmp_path / "example.npz")
    for name in ("tnsnet", "trees"):
        Weights.read(SELECTOR / f"{name}-v1.npz").write(tmp_path / f"{name}.npz")
    versions = {
        "checkpoint": member(tmp_path / "run/state.npz", "tcomp_checkpoint"),
        "export": json.loads((tmp_path / "export/manifest.json").read_bytes())["version"],
        "model": member(tmp_path / "model.npz", "tcomp_model"),
        "native tensor": int.from_bytes((tmp_path / "t.tcomp").read_bytes()[8:16], "little"),
        "plan": json.loads(program.plan.to_json())["version"],
        "selector example": json.loads(member(tmp_path / "example.npz", "about"))["version"],
        "selector network": json.loads(member(tmp_path / "tnsnet.npz", "about"))["version"],
        "selector trees": json.loads(member(tmp_path / "trees.npz", "about"))["version"],
        "text tensor": int((tmp_path / "t.tns").read_bytes().split()[2]),
    }
    for name in OTHER_MODELS:
        tcomp.write(tmp_path / "other.npz", tcomp.read(SAMPLES / f"{name}-v1/model.npz"))
        versions[name] = member(tmp_path / "other.npz", f"tcomp_{name}")
    for format, pattern in PATTERNS.items():
        assert 1 <= versions[format] < 100, f"the version of the {format} was misread"
        for version in range(1, versions[format] + 1):
            assert (TESTS / pattern.format(version)).exists(), f"store a sample as tests/{pattern.format(version)}"


@every_version("native tensor", "text tensor")
def test_a_tensor_reads(sample):
    assert facts(tcomp.read(sample)) == facts(LABELLED) | {"modes": ["mode1", "mode2", "mode3", "mode4"]}


@every_version("model")
@pytest.mark.parametrize("name", ["als", "gcp"])
def test_a_model_reads(sample, name):
    found, wanted = facts(tcomp.read(sample / f"{name}.npz")), recorded(sample)[name]
    numbered = wanted["labels"] and ["mode1", "mode2", "mode3", "mode4"]  # a file names the modes that had no names
    assert found == wanted | {"modes": numbered}


@every_version(*OTHER_MODELS)
def test_a_model_of_another_kind_reads(sample):
    found, wanted = facts(tcomp.read(sample / "model.npz")), recorded(sample)["model"]
    assert found == wanted | {"modes": wanted["modes"] or ["mode1", "mode2", "mode3"]}


def assert_sweep(run):
    """`run` is given the operands of a sweep over three modes. Small integers make every sum exact."""
    random = np.random.default_rng(0)
    array = random.integers(1, 4, (40, 20, 50)) * (random.random((40, 20, 50)) < 0.1) * 1.0
    factors = [random.integers(-3, 4, (length, 5)) * 1.0 for length in array.shape]
    given = {"T": tcomp.SparseTensor.from_dense(array), "solve": lambda product: product % 5 - 2}
    results = run(given | dict(zip("ABC", factors, strict=True)))
    for mode, (name, subscripts) in enumerate(MTTKRPS.items()):
        product = np.einsum(subscripts, array, *factors[:mode], *factors[mode + 1 :])
        np.testing.assert_array_equal(results[name], product)
        factors[mode] = given["solve"](product)
    return results


def test_a_plan_reads_and_runs():
    """Later versions add rewrites, which a sweep has no use for. tests/plan/test_whole_programs.py runs those."""
    plan = tcomp.Plan.from_json((TESTS / PATTERNS["plan"].format(1)).read_text("utf-8"))
    assert plan == PLAN
    assert_sweep(lambda operands: tcomp.compile(SWEEP, operands, plan=plan, threads=3)())


on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="the code is for x86-64 Linux"
)


@on_x86_linux
@pytest.mark.parametrize("last", [3.0, np.inf])
def test_an_export_with_a_check_runs(last):
    """With an infinity, the multiplied-out form would give NaN in the row of -1."""
    S, x = -np.eye(5), np.array([0, 1, 2, 5, last])
    operands = {"S": tcomp.SparseTensor.from_dense(S), "x": x}
    found = tcomp.load_program(TESTS / PATTERNS["export"].format(2), operands)()["y"]
    np.testing.assert_array_equal(found, ((S + 2) * x + 1).sum(axis=1))


@on_x86_linux
@pytest.mark.parametrize("threads", [1, 3])
def test_an_export_runs(threads):
    """The sample holds machine code, so this fails if the runtime stops calling kernels as that version says."""
    sample = TESTS / PATTERNS["export"].format(1)
    matrix = np.arange(90_000.0).reshape(300, 300) % 97 // 94 * (np.arange(300) % 4)

    def run(operands):
        loaded = tcomp.load_program(sample, operands | {"S": tcomp.SparseTensor.from_dense(matrix)}, threads=threads)
        assert loaded.plan == EXPORTED_PLAN
        return loaded()

    np.testing.assert_array_equal(assert_sweep(run)["P"].todense(), matrix @ matrix)


@pytest.mark.parametrize(
    ("sample", "name"),
    [(sample, name) for sample in sorted(SAMPLES.glob("*checkpoint-v*")) for name in runs_of(sample)],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_checkpoint_resumes_to_what_its_release_reached_without_a_break(sample, name, tmp_path):
    (run, data), seen = runs_of(sample)[name], []
    folder = shutil.copytree(sample / name, tmp_path / "run")
    result = run(data, checkpoint=folder, callback=seen.append)
    assert next(model.iterations for model in seen if rank_of(model) == 2) == 4
    assert_close(facts(result), recorded(sample)[name], 1e-7)


@every_version("checkpoint")
def test_a_checkpoint_still_knows_its_own_tensor(sample, tmp_path):
    run, tensor = runs_of(sample)["als-sparse"]
    folder = shutil.copytree(sample / "als-sparse", tmp_path / "run")
    with pytest.raises(tcomp.TcompError, match="another tensor"):
        run(tensor.with_values(tensor.values[::-1]), checkpoint=folder)


@every_version("selector network", "selector trees")
def test_the_selectors_weights_predict_and_choose(sample, monkeypatch, tmp_path):
    """predictions.json has what LightGBM and PyTorch gave for the sample example, with the sample weights."""
    name = sample.name.partition("-")[0]
    Weights.read(sample).write(tmp_path / "again.npz")
    for weights in map(Weights.read, (sample, tmp_path / "again.npz")):
        assert (weights.tensors, weights.fine_tuned) == ({"tnsnet": 40, "trees": 233}[name], False)
        found = weights.predictor.losses(Example.read(SELECTOR / "example-v1.npz"))
        np.testing.assert_allclose(found, json.loads((SELECTOR / "predictions.json").read_bytes())[name], atol=1e-5)
    assert str(weights) == f"{name}, trained on skylake-avx512 with 2 threads"
    monkeypatch.setenv("TCOMP_SELECTOR", str(sample))
    factors = [np.ones((length, 2)) for length in SPARSE.shape]
    assert tcomp.mttkrp(SPARSE, factors, 0, select="learned")[:, 0].tolist() == SPARSE.todense().sum((1, 2)).tolist()


@every_version("selector example")
def test_the_selectors_example_reads(sample):
    example = Example.read(sample)
    assert (example.source, example.machine) == ("sample", "skylake-avx512 with 1 thread")
    with np.load(sample) as archive:
        for name in ("vectors", "pictures", "seconds", "trial"):
            np.testing.assert_array_equal(getattr(example, name), archive[name], strict=True)


def unpickled(name):
    return pickle.loads((SAMPLES / f"pickles-v1/{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", recorded(SAMPLES / "pickles-v1"))
def test_a_pickle_loads(name):
    """A pickle names the modules and the private attributes of what it holds, so moving those can break it."""
    assert_close(facts(unpickled(name)), recorded(SAMPLES / "pickles-v1")[name], 1e-12)


@pytest.mark.parametrize("name", recorded(SAMPLES / "generalized-pickles-v1"))
def test_a_pickled_comparison_of_generalized_models_loads_and_reports(name, tmp_path):
    folder = SAMPLES / "generalized-pickles-v1"
    comparison = pickle.loads((folder / f"{name}.pickle").read_bytes())
    for found in comparison, pickle.loads(pickle.dumps(comparison)):
        assert_close(facts(found), recorded(folder)[name], 1e-12)
    found.report(tmp_path / "report.html")
    assert "huber" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["als\ncp_als", "als\ncp_many", "generalized.functions\ngcp"])
def test_a_pickled_function_loads(name):
    assert pickle.loads(f"ctcomp.cp.{name}\n.".encode()) is getattr(tcomp, name.split()[1])


def test_a_pickled_einsum_loads():
    assert pickle.loads(b"ctcomp.api.functions\neinsum\n.") is tcomp.einsum


def test_unpickled_things_work_with_todays_functions():
    assert unpickled("plan") == PLAN
    assert tcomp.einsum("ij->i", unpickled("table")).todense().tolist() == [7, 4]
    assert tcomp.compare(unpickled("tensor"), unpickled("models")).ranks.keys() == {1, 2}
