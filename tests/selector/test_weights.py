"""The NumPy predictors, and their files."""

import json

import numpy as np
import pytest
from selector_samples import SAMPLES

from tcomp.errors import FileFormatError, OptionError
from tcomp.selector.examples import Example
from tcomp.selector.weights import PREDICTORS, SHIPPED, Weights, weights_in_use


@pytest.mark.parametrize("name", PREDICTORS)
def test_predictions_are_the_training_library_s(name, tmp_path):
    """predictions.json has what LightGBM and PyTorch gave for the sample example, with the sample weights."""
    Weights.read(SAMPLES / f"{name}-v1.npz").write(tmp_path / "again.npz")
    found = Weights.read(tmp_path / "again.npz").predictor.losses(Example.read(SAMPLES / "example-v1.npz"))
    np.testing.assert_allclose(found, json.loads((SAMPLES / "predictions.json").read_text())[name], atol=1e-5)


@pytest.mark.parametrize("name", PREDICTORS)
def test_the_shipped_weights_are_small_and_name_their_cpu(name, monkeypatch):
    monkeypatch.setenv("TCOMP_SELECTOR", name)
    weights = weights_in_use()
    assert (weights.name, weights.machine) == (name, "skylake-avx512 with 2 threads") and weights.tensors >= 1000
    assert (SHIPPED / f"{name}.npz").stat().st_size < 200_000


def about(arrays, **changes):
    return {"about": json.dumps(json.loads(str(arrays["about"])) | changes)}


@pytest.mark.parametrize(
    ("name", "change", "complaint"),
    [
        ("trees", lambda arrays: about(arrays, version=2), "version 2"),
        ("trees", lambda arrays: about(arrays, predictor="forest"), "forest"),
        ("trees", lambda arrays: {"about": "[1]"}, "lacks the mark"),
        ("trees", lambda arrays: {"leaves": np.array([print], object)}, "pickle"),
        ("trees", lambda arrays: {"leaves": arrays["leaves"] * np.nan}, "finite"),
        ("trees", lambda arrays: {"leaves": arrays["leaves"][:, 1:]}, "leaves"),
        ("trees", lambda arrays: {"features": arrays["features"] + 150}, "unknown feature"),
        ("tnsnet", lambda arrays: {"output.bias": np.ones(5)}, "shapes"),
        ("tnsnet", lambda arrays: {"deviation": 0 * arrays["deviation"]}, "deviation"),
        ("example", lambda arrays: {}, "holds no weights"),
    ],
)
def test_wrong_weights_are_refused(name, change, complaint, tmp_path):
    with np.load(SAMPLES / f"{name}-v1.npz") as archive:
        np.savez(tmp_path / "bad.npz", **(dict(archive) | change(archive)))
    with pytest.raises(FileFormatError, match=f"bad.npz.*{complaint}"):
        Weights.read(tmp_path / "bad.npz")


def test_damaged_files_are_refused(tmp_path):
    whole = (SAMPLES / "trees-v1.npz").read_bytes()
    for damaged in (b"", b"1 1 1 1.0\n", whole[:-30], whole[:700] + bytes(50) + whole[750:]):
        (tmp_path / "bad.npz").write_bytes(damaged)
        with pytest.raises(FileFormatError, match=r"bad\.npz is damaged"):
            Weights.read(tmp_path / "bad.npz")


def test_missing_weights_are_not_replaced_by_the_shipped_ones(monkeypatch):
    monkeypatch.setenv("TCOMP_SELECTOR", "tress")
    with pytest.raises(OptionError, match=r"TCOMP_SELECTOR.*tress"):
        weights_in_use()
