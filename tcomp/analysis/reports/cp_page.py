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
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from tcomp.analysis.reports import plots
from tcomp.analysis.reports.findings import Findings
from tcomp.analysis.reports.profiles import OUTLYING, legible
from tcomp.analysis.reports.provenance import Provenance
from tcomp.analysis.residuals import component_shares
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
from tcomp.errors import LimitError
from tcomp.io.notices import counted

_WIDTH = 10.4  # inches that a row of panels shares
_MOST_IN_A_ROW = 5
_LINKED = {"poisson-log": "logarithm of the mean", "bernoulli-odds": "odds", "bernoulli-logit": "log odds"}
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "tcomp"}  # text stays text, and equal models give equal bytes


def page(findings: Findings, title: str, provenance: Provenance | None, command: str | None) -> str:
    with matplotlib.style.context(["default", _SVG, plots.STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser finds the fonts
        sections = "\n".join(_sections(findings))
    if provenance:
        sections += _settings(findings, provenance, command)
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
    parts.append(f"{counted(len(findings.models), 'model')} at {counted(len(rows), 'rank')}")
    return " \N{MIDDLE DOT} ".join(parts)


def _sections(findings: Findings) -> Iterator[str]:
    model, count = findings.model, findings.model.rank
    yield _section("Ranks", _rule(findings), _row(plots.rank_panels(findings), 2.1))
    seed = "" if model.seed is None else f", whose seed is {model.seed}"
    lead = f"The best of {counted(len(findings.shown.models), 'start')}{seed}. Negative entries are orange."
    if model.loss_name in _LINKED:
        lead += f" The components add up to the {_LINKED[model.loss_name]}."
    shares = findings.shown.shares or component_shares(findings.data, model)
    if findings.data.deviance is None:
        lead += (
            f" The model explains {sum(shares):z.1%} of the variance, taken about zero, and the shares add up to that."
        )
    if count > plots.MOST_COMPONENTS:
        lead += f" The first {plots.MOST_COMPONENTS} components are drawn."
    flaw = findings.shown.degeneracy
    warning = f'<p class="warning">This model is degenerate: {_text(flaw)}.</p>' if flaw else ""
    cards = (_component(findings, place, shares[place]) for place in range(min(count, plots.MOST_COMPONENTS)))
    yield _section(f"Components at rank {findings.shown.rank}", lead, warning, *cards)
    yield from _residual_sections(findings)
    if panels := plots.convergence_panels(findings):
        ending = "converged after" if model.converged else "had not converged when it was stopped after"
        lead = f"The model above, in dark blue, {ending} {counted(model.iterations, 'iteration')}."
        if model.fit is None:
            lead += " The steep fall at the start is cut off."
        yield _section("Convergence", lead, _row(panels, 2.1))
    yield _section("Every rank", "The figures of the best start, and what counts against it.", _table(findings))


def _residual_sections(findings: Findings) -> Iterator[str]:
    try:
        panels = plots.residual_panels(findings)
    except LimitError as error:
        yield _section("Residuals", f"They are left out, because {error}.")
        return
    lead = f"Each slice's share of the {findings.error}. One that stands out may be an outlier, or need a component."
    yield _section("Residuals", lead, _row(panels, 1.5))
    lead = (
        f"Each slice's share of the {findings.error} against its leverage. The model fits a high slice badly, and "
        f"bends towards one far to the right. Those past {OUTLYING} times either mean are orange, and are listed."
    )
    yield _section("Outliers", lead, _row(plots.leverage_panels(findings), 1.9))


def _settings(findings: Findings, provenance: Provenance, command: str | None) -> str:
    if command:
        lead = "This command repeats the run. A setting that it does not name had this version's default."
    elif command := provenance.call(findings):
        lead = "This call repeats the fit. Its **settings stands for any other arguments, which models do not record."
    else:
        lead = "The models record no random start, so no call is given that repeats them."
    settings = provenance.settings(findings).items()
    items = "".join(f"<div><dt>{name}</dt><dd>{_text(value)}</dd></div>" for name, value in settings if value)
    code = f"<pre>{_text(command)}</pre>" if command else ""
    return _section("Settings", lead, f'<div class="card">{code}<dl>{items}</dl></div>\n')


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
        rule += " Core consistency is not checked with biases, where the core is too large, or where the known cells"
        rule += " do not settle it."
    return rule


def _section(heading: str, lead: str, *parts: str) -> str:
    return f'<section><h2>{_text(heading)}</h2><p class="lead">{_text(lead)}</p>\n{"".join(parts)}</section>'


def _component(findings: Findings, place: int, share: float) -> str:
    model, whole = findings.model, "the model's sum of squares" if findings.data.deviance else "the variance"
    title, panels = f"Component {place + 1}", plots.component_panels(findings, place)
    if place >= findings.shown.rank:  # A bias is constant in every mode but its own.
        panels = [panel for panel, factor in zip(panels, model.factors, strict=True) if np.ptp(factor[:, place])]
        title = "Bias" if panels else "Offset"
    if not (weight := model.weights[place]):
        return _row([], 1.5, f"<h3>{title} <span>dead</span></h3>")
    return _row(panels, 1.5, f"<h3>{title} <span>{share:z.1%} of {whole}</span> <span>weight {weight:,.6g}</span></h3>")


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
