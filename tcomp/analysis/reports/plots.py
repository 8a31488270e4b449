"""The report's panels. The page draws each on its own, and `figure` draws them on a grid."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tcomp.analysis.components import leverage
from tcomp.analysis.reports.findings import Findings, is_ordered
from tcomp.analysis.reports.profiles import (
    ACCENT,
    BOUND,
    INK,
    MOST_NAMED,
    MUTED,
    VERBATIM,
    Influence,
    draw_profile,
    legible,
)
from tcomp.analysis.suggestion import CONSISTENT, STABLE
from tcomp.errors import OptionError
from tcomp.io.labels import label_texts
from tcomp.models.fitted import Fitted
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import Labels, mode_titles

MOST_COMPONENTS = 50
FAINT = "#a9b8cf"
STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#d0d5dd",
    "axes.formatter.limits": (-5, 9),
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.labelcolor": MUTED,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 8,
    "grid.color": "#e9ecf1",
    "text.usetex": False,
    "xtick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
}


class Panel(NamedTuple):
    title: str
    draw: Callable[[Axes], None]
    note: str = ""


class Mode(NamedTuple):
    """One mode of a model, which makes panels of a value for each of its indices."""

    title: str
    labels: Labels | None
    number: int
    ordered: bool

    def profile(self, values: Array, share: bool = False) -> Panel:
        how: dict[str, Any] = {"labels": self.labels, "mode": self.number, "ordered": self.ordered, "share": share}
        return Panel(self.title, partial(draw_profile, values=values, **how))

    def residuals(self, errors: Array) -> Panel:
        return self.profile(_shares(errors), share=True)

    def outliers(self, leverages: Array, errors: Array, known_slices: int) -> Panel:
        slices = Influence.of(leverages, _shares(errors), known_slices)
        texts = self.names(slices.outliers[:MOST_NAMED])
        more = f" and {len(slices.outliers) - len(texts):,} more" * (len(slices.outliers) > len(texts))
        return Panel(self.title, partial(slices.draw, labels=self.labels, mode=self.number), ", ".join(texts) + more)

    def names(self, indices: Array) -> list[str]:
        return [legible(text, 20) for text in label_texts(self.labels, self.number, indices)]


def modes_of(labels: Labels | None, factors: Sequence[Array]) -> list[Mode]:
    return _modes(labels, [is_ordered(labels[n] if labels else None, factor) for n, factor in enumerate(factors)])


def _modes(labels: Labels | None, ordered: Sequence[bool]) -> list[Mode]:
    titles = mode_titles(labels, len(ordered))
    return [Mode(legible(title, 40), labels, number, ordered[number]) for number, title in enumerate(titles)]


def rank_panels(findings: Findings) -> list[Panel]:
    rows = findings.rows

    def panel(title: str, note: str, values: list[float | None], **marks: Any) -> list[Panel]:
        known = any(value is not None for value in values)
        return [Panel(title, partial(_against_rank, findings=findings, values=values, **marks), note)] if known else []

    scores = [[_score(model) for model in row.models] for row in rows]
    cores = [None if row.core_consistency is None else max(row.core_consistency, 0) for row in rows]
    error = "Mean loss above a perfect prediction's." if findings.data.deviance else "Root mean square."
    return [
        *panel(findings.measure, "A dot for each start.", [starts[0] for starts in scores], dots=scores),
        *panel("Core consistency", "Values below 0 are drawn at 0.", cores, bound=CONSISTENT, top=100),
        *panel(
            "Stability",
            "A dot for each start's match with the best.",
            [row.stability for row in rows],
            dots=[() if row.stability is None else row.matches for row in rows],
            bound=STABLE,
            top=1,
        ),
        *panel("Held-out error", error, [row.held_out_error for row in rows]),
    ]


def convergence_panels(findings: Findings) -> list[Panel]:
    groups = {
        f"Each start at rank {findings.shown.rank}": findings.shown.models,
        "The best start at each rank": tuple(row.models[0] for row in findings.rows),
    }
    return [
        Panel(title, partial(draw_histories, models=models, shown=findings.model, measure=findings.measure))
        for title, models in groups.items()
        if any(model.history for model in models)
    ]


def component_panels(findings: Findings, component: int) -> list[Panel]:
    factors = findings.model.factors
    return [mode.profile(factors[mode.number][:, component]) for mode in _modes(findings.labels, findings.ordered)]


def residual_panels(findings: Findings) -> list[Panel]:
    return [mode.residuals(findings.residuals[mode.number]) for mode in _modes(findings.labels, findings.ordered)]


def leverage_panels(findings: Findings) -> list[Panel]:
    return [
        mode.outliers(leverage(findings.model, number), findings.residuals[number], findings.data.known_slices[number])
        for number, mode in enumerate(_modes(findings.labels, findings.ordered))
    ]


def figure(findings: Findings, what: str) -> Figure:
    from matplotlib import pyplot

    single = {
        "ranks": rank_panels,
        "convergence": convergence_panels,
        "residuals": residual_panels,
        "leverage": leverage_panels,
    }
    if what == "components":
        grid = [
            [
                panel._replace(title=f"Component {place + 1}: {panel.title}")
                for panel in component_panels(findings, place)
            ]
            for place in range(min(findings.model.rank, MOST_COMPONENTS))
        ]
    elif what not in list(single):
        raise OptionError(f"the plots are ranks, convergence, components, residuals and leverage, not {what!r}")
    elif not (grid := [single[what](findings)])[0]:
        raise OptionError("these models have no history to plot")
    with matplotlib.rc_context(STYLE):
        size = (3.3 * len(grid[0]), 2.2 * len(grid))
        drawn, cells = pyplot.subplots(len(grid), len(grid[0]), figsize=size, layout="constrained", squeeze=False)
        for axes, panel in zip(cells.flat, (panel for row in grid for panel in row), strict=True):
            axes.set_title(panel.title, loc="left", color=INK, **VERBATIM)
            panel.draw(axes)
    return drawn


def _shares(errors: Array) -> Array:
    return np.asarray(errors / (errors.sum() or 1))


def _score(record: Any) -> float:
    """Return the fit of a model or of one iteration, or its loss if it has no fit."""
    return float(record.loss if record.fit is None else record.fit)


def _against_rank(
    axes: Axes,
    findings: Findings,
    values: Sequence[float | None],
    dots: Sequence[Sequence[float]] = (),
    bound: float | None = None,
    top: float | None = None,
) -> None:
    ranks = [row.rank for row in findings.rows]
    axes.axvline(findings.suggested, color=ACCENT, alpha=0.1, linewidth=16)
    spread = [(rank, value) for rank, starts in zip(ranks, dots, strict=False) for value in starts]
    axes.plot([rank for rank, _ in spread], [value for _, value in spread], "o", color=FAINT, markersize=2.5)
    axes.plot(ranks, [math.nan if value is None else value for value in values], "o-", color=ACCENT, markersize=4)
    if bound is not None and top is not None:
        axes.axhline(bound, **BOUND)
        axes.set_ylim(-0.05 * top, 1.05 * top)
    axes.dataLim.update_from_data_x(np.array(ranks), ignore=False)  # A rank with no value keeps its place.
    axes.autoscale_view()
    axes.set_xlabel("rank")
    axes.xaxis.set_major_locator(ticker.FixedLocator(ranks, nbins=12))


def draw_histories(axes: Axes, models: Sequence[Fitted], shown: Fitted, measure: str) -> None:
    for model in models:
        look: dict[str, Any] = {"color": ACCENT, "zorder": 3} if model is shown else {"color": FAINT, "lw": 1}
        scores = [_score(iteration) for iteration in model.history]
        axes.plot(range(1, len(scores) + 1), scores, marker="o", markersize=3, markevery=slice(-1, None), **look)
    if shown.fit is None:  # cut off the first losses, which are so high that the rest would look flat
        histories = [[step.loss for step in model.history] for model in models if model.history]
        low, high = min(map(min, histories)), max(losses[len(losses) // 8] for losses in histories)
        if not math.isclose(low, high):
            axes.set_ylim(low - 0.08 * (high - low), high + 0.08 * (high - low))
    axes.set(xlabel="iteration")
    axes.set_ylabel(measure.lower(), **VERBATIM)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True))
