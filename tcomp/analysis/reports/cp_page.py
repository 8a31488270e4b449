"""The report on CP models, which compares their ranks."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tcomp.analysis.reports import markup, plots
from tcomp.analysis.reports.findings import Findings
from tcomp.analysis.reports.profiles import legible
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

_LINKED = {"poisson-log": "logarithm of the mean", "bernoulli-odds": "odds", "bernoulli-logit": "log odds"}


def page(findings: Findings, title: str, provenance: Provenance | None, command: str | None) -> str:
    with markup.drawing():
        sections = "\n".join(_sections(findings))
    if provenance:
        sections += markup.settings(provenance.settings(findings), command, provenance.call(findings))
    is_provisional = any(row.rank == findings.suggested and is_undecided(row) for row in findings.rows)
    measure = "Provisional rank" if is_provisional else "Suggested rank"
    return markup.document(title, _about(findings), (measure, str(findings.suggested)), findings.reason, sections)


def _about(findings: Findings) -> list[str]:
    data, rows = findings.data, findings.rows
    parts = markup.extent(data)
    if data.deviance:
        how = "exact" if findings.is_exact else "estimated from a sample"
        parts.append(f"loss: {legible(findings.model.loss_name, 200)}, {how}")
    parts.append(f"{counted(len(findings.models), 'model')} at {counted(len(rows), 'rank')}")
    return parts


def _sections(findings: Findings) -> Iterator[str]:
    model, count = findings.model, findings.model.rank
    yield markup.section("Ranks", _rule(findings), markup.row(plots.rank_panels(findings), 2.1))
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
    warning = markup.degenerate(findings.shown.degeneracy)
    cards = (_component(findings, place, shares[place]) for place in range(min(count, plots.MOST_COMPONENTS)))
    yield markup.section(f"Components at rank {findings.shown.rank}", lead, warning, *cards)
    yield from _residual_sections(findings)
    if panels := plots.convergence_panels(findings):
        lead = f"The model above, in dark blue, {markup.ending(model)}."
        if model.fit is None:
            lead += " The steep fall at the start is cut off."
        yield markup.section("Convergence", lead, markup.row(panels, 2.1))
    yield markup.section("Every rank", "The figures of the best start, and what counts against it.", _table(findings))


def _residual_sections(findings: Findings) -> Iterator[str]:
    try:
        panels = plots.residual_panels(findings)
    except LimitError as error:
        yield markup.section("Residuals", f"They are left out, because {error}.")
        return
    lead = f"Each slice's share of the {findings.error}. One that stands out may be an outlier, or need a component."
    yield markup.section("Residuals", lead, markup.row(panels, 1.5))
    yield markup.outliers(plots.leverage_panels(findings), findings.error)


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


def _component(findings: Findings, place: int, share: float) -> str:
    model, whole = findings.model, "the model's sum of squares" if findings.data.deviance else "the variance"
    title, panels = f"Component {place + 1}", plots.component_panels(findings, place)
    if place >= findings.shown.rank:  # A bias is constant in every mode but its own.
        panels = [panel for panel, factor in zip(panels, model.factors, strict=True) if np.ptp(factor[:, place])]
        title = "Bias" if panels else "Offset"
    if not (weight := model.weights[place]):
        return markup.row([], 1.5, title, "dead")
    return markup.row(panels, 1.5, title, f"{share:z.1%} of {whole}", f"weight {weight:,.6g}")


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
    kinds = ["fails" if row.objections else "passes" if row.converged else "undecided" for row in rows]
    kinds[[row.rank for row in rows].index(findings.suggested)] = "suggested"
    return markup.table([(name, texts) for name, texts in columns.items() if any(texts)], "verdicts", kinds)
