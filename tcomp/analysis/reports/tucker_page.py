"""The report on a Tucker model."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tcomp.analysis.components import largest_entries
from tcomp.analysis.evidence import Evidence
from tcomp.analysis.reports import markup
from tcomp.analysis.reports.contents import RESIDUALS, Contents, explained
from tcomp.analysis.reports.plots import Mode, modes_of
from tcomp.analysis.residuals import checked_fit
from tcomp.api.options import Options
from tcomp.errors import OperandError, ShapeError
from tcomp.ir.units import format_shape
from tcomp.models.tucker import TuckerModel
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.arrays import Array

_CORE_ENTRIES = 10
_MOST_COLUMNS = 20
_COLUMNS_ACROSS = 5
_LABELS = 3
_FAINT = 0.1  # A label does not name a column below this share of its largest entry.
_ORTHONORMAL = 1e-3  # wide enough for a long factor in float32


def contents(X: Any, model: TuckerModel, options: Options, group: ProcessGroup) -> Contents:
    data = Evidence.of(X, None, "zero", options, group=group)
    if model.shape != data.shape:
        raise ShapeError(f"the model is {format_shape(model.shape)}, but the tensor is {format_shape(data.shape)}")
    if data.known is not None:
        raise OperandError("the tensor has missing cells, and a Tucker model is fitted to every cell")
    core, factors = model.core.astype(np.float64) / data.scale, [one.astype(np.float64) for one in model.factors]
    if not all(np.allclose(one.T @ one, np.eye(one.shape[1]), atol=_ORTHONORMAL) for one in factors):
        raise OperandError("the report needs factors with orthonormal columns, such as tucker returns")
    errors = list(_slice_errors(data, core, factors))
    fit = checked_fit(data, math.sqrt(errors[0].sum()), model.fit)
    modes, shares = modes_of(data.labels or model.labels, factors), np.square(core / (data.norm or 1))
    leverages = [np.square(factor).sum(axis=1) for factor in factors]
    sections = [
        _core(model, shares, modes),
        *_factors(factors, shares, modes),
        markup.section("Residuals", RESIDUALS, markup.row(list(map(Mode.residuals, modes, errors)), 1.5)),
        markup.outliers(list(map(Mode.outliers, modes, leverages, errors, data.shape))),
    ]
    ranks = markup.lengths(model.ranks)
    summary = f"A Tucker model with a core of {ranks} explains {explained(fit)}."
    call = [f"tucker(X, {list(model.ranks)}"]
    return Contents("Tucker", markup.extent(data), fit, summary, sections, {"Ranks": ranks}, call)


def _slice_errors(data: Evidence, core: Array, factors: list[Array]) -> Iterator[Array]:
    """|X - M|² = |X|² - 2 <X, M> + |M|², in which no term visits the cells that a sparse tensor does not store."""
    products = data.expand(core, factors, times=data.values)
    for mode, factor in enumerate(factors):
        others = tuple(other for other in range(core.ndim) if other != mode)
        own = np.einsum("ir,ir->i", factor @ np.tensordot(core, core, (others, others)), factor)
        yield (data.squares_by_slice(data.values, mode) - 2 * data.sums_by_slice(products, mode) + own).clip(min=0)


def _core(model: TuckerModel, shares: Array, modes: list[Mode]) -> str:
    cells = largest_entries(model.core, _CORE_ENTRIES)

    def described(mode: Mode, column: int) -> str:
        (rows,) = largest_entries(values := model.factors[mode.number][:, column], _LABELS)
        rows = rows[abs(values[rows]) >= _FAINT * abs(values[rows[0]])]
        signs = np.where(values[rows] < 0, "(\N{MINUS SIGN})\N{NO-BREAK SPACE}", "")
        return f"Column {column + 1}: {', '.join(map(str.__add__, signs, mode.names(rows)))}"

    columns = [
        ("Value", [f"{value:,.6g}" for value in model.core[cells]]),
        ("Share", [f"{share:.2%}" for share in shares[cells]]),
        *((mode.title, [described(mode, column) for column in cells[mode.number]]) for mode in modes),
    ]
    lead = (
        f"An entry joins one column of each factor, which is named here by its largest labels, with "
        "(\N{MINUS SIGN}) for a negative one. "
        f"These {len(cells[0])} "
        f"of the {model.core.size:,} entries explain {shares[cells].sum():.1%} of the variance."
    )
    return markup.section("The largest entries of the core", lead, markup.table(columns, "labels"))


def _factors(factors: list[Array], shares: Array, modes: list[Mode]) -> Iterator[str]:
    by_column = [np.moveaxis(shares, n, 0).reshape(rank, -1).sum(axis=1) for n, rank in enumerate(shares.shape)]
    panels = [Mode(mode.title, None, 0, True).profile(by_column[mode.number], share=True) for mode in modes]
    lead = "The share of the variance that each column explains. Where a mode's last are small, a lower rank would do."
    yield markup.section("Ranks", lead, markup.row(panels, 1.5))
    cards = []
    for mode, factor, own in zip(modes, factors, by_column, strict=True):
        panels = [
            mode.profile(factor[:, column])._replace(title=f"Column {column + 1}", note=f"{share:.1%} of the variance")
            for column, share in enumerate(own[:_MOST_COLUMNS])
        ]
        notes = [f"the first {len(panels)} of {len(own):,} columns"] * (len(own) > len(panels))
        cards.append(markup.row(panels, 1.5, mode.title, *notes, across=_COLUMNS_ACROSS))
    yield markup.section("Factors", "Each has orthonormal columns. Negative entries are orange.", *cards)
