"""The reports on Tucker, PARAFAC2 and coupled models. Their figures are checked against dense arrays."""

import html
import re

import numpy as np
import pytest

import tcomp

pytest.importorskip("matplotlib")
pytestmark = pytest.mark.filterwarnings("ignore:.*lacks")

MARKUP = ["<script>x</script>", r"$\frac{$", "東京 & co"]
ARRAY = np.random.default_rng(0).random((3, 9, 8)).round(1) * (np.arange(8) != 2)
NAMED = tcomp.SparseTensor.from_dense(ARRAY).with_labels({"<u>who</u>": MARKUP, "when": None, "what": None})
SHORT = {"seed": 0, "max_iters": 5, "threads": 1}


@pytest.fixture
def texts(tmp_path):
    def texts(X, model, **options):
        tcomp.report(X, model, tmp_path / "r.html", title="<u>$title</u>", threads=1, **options)
        page = (tmp_path / "r.html").read_text("utf-8")
        assert "<script" not in page and "<u>" not in page
        found = [html.unescape(text).strip() for text in re.findall(">([^<]+)<", page)]
        assert {"<u>$title</u>", *MARKUP, f"{model.fit:.4f}"} <= set(found)
        return found

    return texts


def error_shares(residual):
    errors = np.square(residual).reshape(len(residual), -1).sum(axis=1)
    return errors / errors.sum()


def test_tucker_has_the_largest_core_entries_and_each_slices_error(texts):
    model = tcomp.tucker(NAMED, [2, 2, 1], **SHORT)
    found = texts(NAMED, model)
    largest = max(model.core.flat, key=abs)
    assert found[found.index(f"{largest:,.6g}") + 1] == f"{largest**2 / np.square(ARRAY).sum():.2%}"
    assert {f"{share:.1%}" for share in error_shares(ARRAY - model.todense())} <= set(found)
    assert "model = tcomp.tucker(X, [2, 2, 1], seed=0, **settings)" in found
    with pytest.raises(tcomp.TcompError, match="records a fit"):
        texts(2 * ARRAY, model)
    with pytest.raises(tcomp.TcompError, match="every cell"):
        texts(NAMED, model, absent="missing")
    with pytest.raises(tcomp.TcompError, match=r"tcomp\.report"):
        tcomp.compare(NAMED, model)


def test_parafac2_has_each_slices_fit(texts):
    slices = {name: ARRAY[number, number:] for number, name in enumerate(MARKUP)}
    model = tcomp.parafac2(slices, 2, **SHORT)
    found, dense = "|".join(texts(slices, model)), model.todense()
    for (name, matrix), own in zip(slices.items(), dense, strict=True):
        fit = 1 - np.linalg.norm(matrix - own[: len(matrix)]) / np.linalg.norm(matrix)
        assert f"|{name}|{len(matrix)}|{fit:.4f}|" in found
    with pytest.raises(tcomp.TcompError, match="rows and columns"):
        texts(list(ARRAY), model)


def test_coupled_has_each_components_share_of_each_aligned_tensor(texts):
    matrix = np.array([[1.0, 2], [4, 3]])
    side = tcomp.SparseTensor.from_dense(matrix).with_labels([MARKUP[:0:-1], None])
    model = tcomp.coupled("ijk,il", [NAMED, side], 2, absent=["zero", "missing"], **SHORT)
    found = texts([NAMED, side], model, absent=["zero", "missing"])
    for data, rows, own in zip((ARRAY, matrix), ([0, 1, 2], [2, 1]), model, strict=True):
        assert f"{own.fit:.4f}" in found
        for place, weight in enumerate(own.weights):
            part = tcomp.CPModel(own.weights * (np.arange(2) == place), own.factors).todense()[rows]
            share = np.vdot(part, 2 * data - own.todense()[rows]) / np.vdot(data, data)
            assert f"{share:z.1%} (weight {weight:,.4g})" in found
    with pytest.raises(tcomp.TcompError, match="records a fit"):
        texts([NAMED, side], model)


def test_a_cp_model_gets_the_page_of_a_comparison(texts):
    assert "Components at rank 1" in texts(NAMED, tcomp.cp_als(NAMED, 1, **SHORT))
