"""The page and the plots."""

import argparse
import io
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from planted_tensors import full, noisy, random_model

import tcomp
from tcomp.cli.fitting import report

pyplot = pytest.importorskip("matplotlib.pyplot")
pyplot.switch_backend("agg")
pytestmark = pytest.mark.filterwarnings("ignore:the best model")

LONG = ["$5 and $6", r"$\frac{$", "<b>bold</b> & co", "</text></svg>", "東京 Москва", "القاهرة", r"a\$b --> ${x}"]
SHORT = ["$x$", "<i>", "&lt;", "東京"]
NAMES = ["<h1>$a$</h1>", "数量 $_$", "day"]
DAYS = np.arange("2024-01-01", "2024-02-10", dtype="M8[D]")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def comparison():
    X = noisy(random_model(2, shape=(len(LONG), len(SHORT), len(DAYS))), 0.1)
    models = tcomp.cp_many(X, [1, 2, 3], 3, seed=0, threads=1)
    return tcomp.compare(X, models, labels=dict(zip(NAMES, [LONG, SHORT, DAYS], strict=True)))


@pytest.fixture(scope="module")
def page(comparison, tmp_path_factory):
    comparison.report(path := tmp_path_factory.mktemp("report") / "report.html", title="<u>$rank</u>")
    return Page(path)


def test_the_page_has_every_part(page, comparison):
    parts = {
        "Fit",
        "Core consistency",
        "Stability",
        "Component 1",
        "Component 2",
        "Residuals",
        "Outliers",
        "Convergence",
    }
    assert {*parts, comparison.reason, f"{comparison.model.fit:.4f}"} <= set(page.texts)
    assert page.tags.count("svg") == 3 + 2 * 3 + 3 + 3 + 2


def test_the_page_is_self_contained(page):
    assert not {"script", "link", "img", "image"} & set(page.tags)
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("href", "src")))


def test_labels_stay_text_on_the_page(page):
    assert {*LONG, *SHORT, *NAMES, "<u>$rank</u>"} <= set(page.texts)
    assert not {"b", "i", "u"} & set(page.tags)
    assert page.tags.count("h1") == 1


@pytest.mark.filterwarnings("ignore:Glyph", "ignore:Matplotlib currently")
def test_labels_stay_text_in_a_figure(comparison):
    figure = comparison.plot("components", rank=1)
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(stream := io.StringIO(), format="svg")
    for text in ("$5 and $6", r"$\frac{$", "$x$", r"a\$b --&gt; ${x}", "Component 1: 数量 $_$"):
        assert f">{text}</text>" in stream.getvalue()


def test_plots_draw_the_figures_of_the_comparison(comparison):
    rows = comparison.ranks.values()
    fit, _, stability = comparison.plot().axes
    np.testing.assert_array_equal(fit.lines[2].get_xydata(), [(row.rank, row.fit) for row in rows])
    np.testing.assert_array_equal(stability.lines[2].get_ydata(), np.array([row.stability for row in rows], float))
    starts = comparison.plot("convergence").axes[0]
    np.testing.assert_array_equal(starts.lines[0].get_ydata(), [step.fit for step in comparison.model.history])
    days = comparison.plot("components").axes[-1]
    np.testing.assert_array_equal(days.lines[0].get_ydata(), comparison.model.factors[2][:, 1])
    errors = comparison.residuals()[1]
    bars = comparison.plot("residuals").axes[1].patches
    np.testing.assert_allclose([bar.get_height() for bar in bars], errors / errors.sum())
    with pytest.raises(tcomp.TcompError, match="the plots are"):
        comparison.plot("fit")


def test_the_page_gives_each_components_share(page, comparison):
    assert {f"{share:.1%} of the variance" for share in comparison.ranks[2].shares} <= set(page.texts)


def test_the_call_on_the_page_repeats_the_models(page, comparison, tmp_path):
    X = noisy(random_model(2, shape=(len(LONG), len(SHORT), len(DAYS))), 0.1)
    tcomp.compare(X, [comparison.ranks[1].models[0]]).report(tmp_path / "one.html")
    names = {"tcomp": tcomp, "X": X, "settings": {"threads": 1}}
    for texts in (page.texts, Page(tmp_path / "one.html").texts):
        exec(next(text for text in texts if " = tcomp." in text), names)
    assert {model.seed for model in names["models"]} == {
        model.seed for row in comparison.ranks.values() for model in row.models
    }
    assert names["model"].seed == comparison.ranks[1].models[0].seed


@pytest.mark.parametrize(
    ("labels", "is_smooth", "form"),
    [
        (None, True, "curve"),
        (None, False, "top"),
        (np.arange(1, 41), False, "top"),
        (np.arange(1980, 2020), False, "curve"),
        ([f"n{index}" for index in range(40)], True, "top"),
        (list("ABCDEFGHIJKL"), True, "top"),
        ([f"{hour}:00" for hour in range(12)], False, "columns"),
    ],
)
def test_only_a_sequence_is_drawn_in_its_order(labels, is_smooth, form):
    model = random_model(1, shape=(40 if labels is None else len(labels), 2, 2))
    if is_smooth:
        model.factors[0].sort(axis=0)
    axes = tcomp.compare(full(model), [model], labels=[labels, None, None]).plot("components").axes[0]
    assert ("curve" if axes.lines else "columns" if axes.axison else "top") == form


def test_biases_and_constraints_are_stated_and_not_counted_as_components(tmp_path):
    X = 3 + noisy(random_model(1), 0.1)
    model = tcomp.cp_als(X, 1, seed=0, bias=True, reg=0.01, constraints={1: ("smooth", 0.1)}, max_iters=5)
    comparison = tcomp.compare(X, [model])
    assert comparison.rank == 1 and not comparison.ranks[1].degeneracy
    comparison.report(tmp_path / "r.html")
    texts, names = Page(tmp_path / "r.html").texts, {"tcomp": tcomp, "X": X, "settings": {"max_iters": 5}}
    assert [texts.count(title) for title in ("Component 1", "Component 2", "Bias", "Offset")] == [1, 0, 3, 1]
    exec(next(text for text in texts if " = tcomp." in text), names)
    assert names["model"].fit == model.fit


def test_outliers_are_named_on_the_plot_of_leverage():
    model = random_model(2, shape=(30, 14, 10))
    model.factors[0][4] *= 30
    X = noisy(model, 0.01)
    X[9] += 0.02 * np.random.default_rng(2).standard_normal(X[9].shape)
    labels = [[f"${index}$" for index in range(30)], None, None]
    comparison = tcomp.compare(X, [model], labels=labels)
    names = {text.get_text(): text.xy for text in comparison.plot("leverage").axes[0].texts}
    errors = comparison.residuals()[0]
    assert names["$4$"][0] == pytest.approx(tcomp.leverage(model, 0).max())
    assert names["$9$"][1] == pytest.approx(errors.max() / errors.sum())
    assert len(names) <= 3


def test_a_dead_model_and_unprintable_labels_still_give_a_page(tmp_path):
    model = random_model(2, shape=(2, 2, 2))
    model.weights[1] = 0
    labels = [["two\nlines\0\udc80", "x" * 10_000], [np.nan, 1.5], None]
    tcomp.compare(full(model), [model], labels=labels).report(tmp_path / "report.html")
    texts = Page(tmp_path / "report.html").texts
    assert {"two lines\ufffd\ufffd", "x" * 25 + "\u2026", "nan", "dead"} <= set(texts)
    assert "This model is degenerate: 1 of the 2 components is dead." in texts


def test_only_drawing_needs_matplotlib(comparison, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert len(comparison.residuals()) == 3
    with pytest.raises(tcomp.TcompError, match="pip install matplotlib"):
        comparison.plot()


@pytest.mark.parametrize(("name", "message"), [("report.pdf", r"\.html"), ("absent/report.html", "absent")])
def test_the_command_refuses_a_bad_path_before_the_run(tmp_path, name, message):
    arguments = argparse.Namespace(file=tmp_path / "in.tns", report=tmp_path / name, nowrite=False, hold_out=None)
    with pytest.raises(tcomp.TcompError, match=message):
        report.check(arguments)
