"""The report: one HTML page that loads nothing and runs no script."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from html import escape
from importlib.resources import files
from string import Template

import matplotlib.style
from matplotlib import ticker
from matplotlib.figure import Figure

from tcomp.analysis import plots
from tcomp.analysis.findings import Findings
from tcomp.analysis.profiles import legible
from tcomp.analysis.suggestion import (
    BETTER_PREDICTION,
    CONSISTENT,
    STABLE,
    SUBSTANTIAL,
    format_consistency,
    is_undecided,
    verdict,
)
from tcomp.analysis.summary import RankSummary, is_identifiable
from tcomp.io.notices import counted

_WIDTH = 10.4  # inches that a row of panels shares
_MOST_IN_A_ROW = 5
_LINKED = {"poisson-log": "logarithm of the mean", "bernoulli-odds": "odds", "bernoulli-logit": "log odds"}
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "tcomp"}  # text stays text, and equal models give equal bytes


def page(findings: Findings, title: str) -> str:
    with matplotlib.style.context(["default", _SVG, plots.STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser finds the fonts
        sections = "\n".join(_sections(findings))
    template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    texts = {"title": legible(title, 200), "about": _about(findings), "reason": findings.reason}
    is_provisional = any(row.rank == findings.suggested and is_undecided(row) for row in findings.rows)
    texts["standing"] = "Provisional" if is_provisional else "Suggested"
    return template.substitute(
        {name: _text(text) for name, text in texts.items()}, rank=findings.suggested, sections=sections
    )


def _text(text: str) -> str:
    return escape(legible(text, 2 * len(text)))


def _about(findings: Findings) -> str:
    data, rows = findings.data, findings.rows
    parts = [" \N{MULTIPLICATION SIGN} ".join(f"{length:,}" for length in data.shape)]
    if data.known is not None:
        parts.append(f"{counted(data.cells, 'known cell')} ({100 * (data.cells / math.prod(data.shape)):.3g}%)")
    elif hasattr(data.values, "nnz"):
        parts.append(counted(data.values.nnz, "nonzero"))
    if data.deviance:
        how = "exact" if findings.is_exact else "estimated from a sample"
        parts.append(f"loss: {legible(findings.model.loss_name, 200)}, {how}")
    parts.append(f"{counted(sum(len(row.models) for row in rows), 'model')} at {counted(len(rows), 'rank')}")
    return " \N{MIDDLE DOT} ".join(parts)


def _sections(findings: Findings) -> Iterator[str]:
    model = findings.model
    yield _section("Ranks", _rule(findings), _row(plots.rank_panels(findings), 2.1))
    seed = "" if model.seed is None else f", whose seed is {model.seed}"
    lead = f"The best of {counted(len(findings.shown.models), 'start')}{seed}. Negative entries are orange."
    if model.loss_name in _LINKED:
        lead += f" The components add up to the {_LINKED[model.loss_name]}."
    if model.rank > plots.MOST_COMPONENTS:
        lead += f" The first {plots.MOST_COMPONENTS} components are drawn."
    flaw = findings.shown.degeneracy
    warning = f'<p class="warning">This model is degenerate: {_text(flaw)}.</p>' if flaw else ""
    cards = (_component(findings, place) for place in range(min(model.rank, plots.MOST_COMPONENTS)))
    yield _section(f"Components at rank {model.rank}", lead, warning, *cards)
    if model.fit is not None:
        lead = "Each slice's share of the squared error. One that stands out may be an outlier, or need a component."
        yield _section("Residuals", lead, _row(plots.residual_panels(findings), 1.5))
    if panels := plots.convergence_panels(findings):
        ending = "converged after" if model.converged else "had not converged when it was stopped after"
        lead = f"The model above, in dark blue, {ending} {counted(model.iterations, 'iteration')}."
        if model.fit is None:
            lead += " The steep fall at the start is cut off."
        yield _section("Convergence", lead, _row(panels, 2.1))
    yield _section("Every rank", "The figures of the best start, and what counts against it.", _table(findings))


def _rule(findings: Findings) -> str:
    rows, squares, unique = findings.rows, findings.model.fit is not None, is_identifiable(findings.data.shape)
    rule = "A rank passes if it gains more than fitting noise would"
    if rows[0].held_out_error is not None:
        rule = f"A rank passes if it lowers the held-out error by {BETTER_PREDICTION:.0%}"
    if not unique:
        return f"{rule}. A matrix's components can be rotated without changing the model, so read them with care."
    rule += f", has stability of {STABLE:g} or more, and is not degenerate."
    if squares:
        rule += f" It also needs core consistency of {CONSISTENT:g} or more, unless its last component explains"
        rule += f" {SUBSTANTIAL:.0%} of the sum of squares."
    rule += " Dashed lines mark these bounds."
    if any(row.stability is None for row in rows):
        rule += " Stability needs two different starts that converged to nearly the best fit."
    if squares and any(row.core_consistency is None for row in rows):
        rule += " Core consistency is not checked where the core is too large, or the known cells do not settle it."
    return rule


def _section(heading: str, lead: str, *parts: str) -> str:
    return f'<section><h2>{_text(heading)}</h2><p class="lead">{_text(lead)}</p>\n{"".join(parts)}</section>'


def _component(findings: Findings, place: int) -> str:
    weight = findings.model.weights[place]
    heading = f"<h3>Component {place + 1} <span>{f'weight {weight:,.6g}' if weight else 'dead'}</span></h3>"
    return _row(plots.component_panels(findings, place) if weight else [], 1.5, heading)


def _row(panels: Sequence[plots.Panel], height: float, heading: str = "") -> str:
    across = min(max(len(panels), 2), _MOST_IN_A_ROW)
    figures = "".join(
        f"<figure><figcaption>{_text(panel.title)} <small>{_text(panel.note)}</small></figcaption>"
        f"{_svg(panel, _WIDTH / across, height)}</figure>"
        for panel in panels
    )
    return f'<div class="card">{heading}<div class="panels" style="--across: {across}">{figures}</div></div>\n'


def _svg(panel: plots.Panel, width: float, height: float) -> str:
    figure, stream = Figure((width, height)), io.StringIO()
    axes = figure.add_subplot()
    axes.yaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    panel.draw(axes)
    # The margins, in inches, are estimated from the tick labels, since a layout engine would double the time.
    digits = max(map(len, axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))), default=0)
    left, bottom = (0.1 + 0.068 * digits + 0.2 * bool(axes.get_ylabel()), 0.38) if axes.axison else (0, 0.18)
    figure.subplots_adjust(left / width, bottom / height, 1 - 0.1 / width, 1 - 0.13 * axes.axison / height)
    figure.savefig(
        stream, format="svg", transparent=True, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    drawing = stream.getvalue()
    return re.sub('<g id="[^"]*"', "<g", drawing[drawing.index("<svg") :])  # or the ids would repeat in the page


def _table(findings: Findings) -> str:
    def cells(values: Sequence[float | None], spell: Callable[[float], str]) -> list[str]:
        return ["" if value is None else spell(value) for value in values]

    def converged(row: RankSummary) -> str:
        recorded = any(model.history for model in row.models)
        return f"{sum(model.converged for model in row.models)} of {len(row.models)}" if recorded else ""

    rows = findings.rows
    columns = {
        "Rank": [str(row.rank) for row in rows],
        findings.measure: [f"{row.loss:,.7g}" if row.fit is None else f"{row.fit:.4f}" for row in rows],
        "Core consistency": cells([row.core_consistency for row in rows], format_consistency),
        "Stability": ["not reported" if row.stability is None else f"{row.stability:.2f}" for row in rows],
        "Held-out error": cells([row.held_out_error for row in rows], "{:.4g}".format),
        "Converged": list(map(converged, rows)),
        "Verdict": list(map(verdict, rows)),
    }
    columns = {name: texts for name, texts in columns.items() if any(texts)}
    lines = ["<tr>" + "".join(f"<th>{_text(name)}</th>" for name in columns) + "</tr>"]
    for row, texts in zip(rows, zip(*columns.values(), strict=True), strict=True):
        kind = "fails" if row.objections else "passes" if row.converged else "undecided"
        kind = "suggested" if row.rank == findings.suggested else kind
        lines.append(f'<tr class="{kind}">' + "".join(f"<td>{_text(text)}</td>" for text in texts) + "</tr>")
    return f'<div class="card table"><table>{"".join(lines)}</table></div>\n'
