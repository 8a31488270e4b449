"""The report on a PARAFAC2 model."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tcomp.analysis.components import degeneracy, largest_entries, leverage
from tcomp.analysis.evidence import Evidence
from tcomp.analysis.reports import markup
from tcomp.analysis.reports.contents import Contents, components, explained
from tcomp.analysis.reports.plots import FAINT, Mode, Panel, modes_of
from tcomp.analysis.reports.profiles import ACCENT, curve_places, mark_places
from tcomp.analysis.residuals import checked_fit, component_shares, slice_errors
from tcomp.api.options import Options
from tcomp.decompose.budget import Budget
from tcomp.decompose.parafac2.slices import stacked
from tcomp.errors import ShapeError
from tcomp.io.notices import counted
from tcomp.models.cp import CPModel
from tcomp.models.parafac2 import Parafac2Model
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import names_of

_CURVES = 10
_LISTED = 20
_BINS = 20
_NARROWEST = 1e-4  # Fits that differ by less are not spread over the bins.
_ROLES = "Slices", "Rows", "Columns"


def contents(X: Any, model: Parafac2Model, options: Options) -> Contents:
    """With the slices stacked, the model is a CP model of one matrix, and is judged as that."""
    matrix, stacking, labels = stacked(X, model.rank, Budget())
    (A, B, C), slices, count = model.factors, stacking.slices, len(stacking.heights)
    if matrix.shape[1] != len(C) or not all(map(np.array_equal, stacking, model.projections._stacking)):
        raise ShapeError("the slices do not have the model's rows and columns; give those that it was fitted to")
    data = Evidence.of(matrix, None, "zero", options)
    flat = CPModel(model.weights, [model.projections._stacked @ B * A[slices], C])
    errors = np.bincount(slices, slice_errors(data, flat, 0), count)
    squares = np.bincount(slices, data.squares_by_slice(data.values, 0), count)
    fit, shares = checked_fit(data, math.sqrt(errors.sum()), model.fit), component_shares(data, flat)
    # The middle factor has no row for each index. The rows are drawn in order wherever their labels allow it.
    modes = modes_of(labels := labels or model.labels, [A, np.ones((model.shape[1], 0)), C])
    across, down, columns = modes if names_of(labels) else (mode._replace(title=_ROLES[mode.number]) for mode in modes)

    def card(place: int) -> str:
        if not (weight := model.weights[place]):
            return markup.row([], 1.5, f"Component {place + 1}", "dead")
        panels = [across.profile(A[:, place]), _profiles(model, place, across, down), columns.profile(C[:, place])]
        notes = f"{shares[place]:z.1%} of the variance", f"weight {weight:,.6g}"
        return markup.row(panels, 1.5, f"Component {place + 1}", *notes)

    turned = CPModel(model.weights, model.factors)
    lead = "Each slice has a profile of its own over its rows, which is scaled by the slice's entry."
    heights = np.diff(stacking.starts)
    sections = [
        components(model.rank, lead, [degeneracy(turned)], card),
        _residuals(across, heights, errors, squares, columns.residuals(slice_errors(data, flat, 1))),
        markup.outliers([across.outliers(leverage(turned, 0), errors, count)]),
    ]
    rows = " to ".join(dict.fromkeys(f"{height:,}" for height in (heights.min(), heights.max())))
    about = [f"{counted(count, 'slice')} of {rows} rows and {counted(len(C), 'column')}", *markup.extent(data)[1:]]
    summary = f"A PARAFAC2 model of rank {model.rank} explains {explained(fit)}."
    settings, call = {"Rank": str(model.rank)}, [f"parafac2(slices, {model.rank}"]
    return Contents("PARAFAC2", about, fit, summary, sections, settings, call)


def _profiles(model: Parafac2Model, place: int, across: Mode, down: Mode) -> Panel:
    (A, B, _), (heights, starts, rows) = model.factors, model.projections._stacking
    (chosen,) = largest_entries(A[:, place], _CURVES)

    def profile(number: int) -> tuple[Array, Array]:
        own = slice(starts[number], starts[number + 1])
        return rows[own], model.projections._stacked[own] @ B[:, place] * A[number, place]

    (heaviest,) = across.names(chosen[:1])
    if (places := curve_places(down.labels, 1, int(heights[chosen].max()))) is None:
        own, values = profile(chosen[0])
        names = own + 1 if not down.labels or down.labels[1] is None else down.labels[1][own]
        return Mode(down.title, (names,), 0, False).profile(values)._replace(note=f"In slice {heaviest}.")
    which = "Every slice" if len(chosen) == len(A) else f"The {len(chosen)} largest slices"
    curves = [np.bincount(*profile(number)) for number in chosen]  # Each ends where only padding would follow.
    return Panel(down.title, partial(_curves, places=places, curves=curves), f"{which}; {heaviest} is dark blue.")


def _curves(axes: Axes, places: Array, curves: list[Array]) -> None:
    for number, values in enumerate(curves):
        order = np.argsort(places[: len(values)])
        look: dict[str, Any] = {"color": FAINT, "lw": 0.8} if number else {"color": ACCENT, "lw": 1.4, "zorder": 3}
        axes.plot(places[order], values[order], **look)
    mark_places(axes, places)


def _residuals(slices: Mode, heights: Array, errors: Array, squares: Array, by_column: Panel) -> str:
    unexplained = errors / np.where(squares, squares, 1)
    panels = [
        slices.residuals(errors)._replace(note="Each one's share of the squared error."),
        by_column._replace(note="Each one's share of the squared error."),
        Panel("The slices' fits", partial(_histogram, fits=1 - np.sqrt(unexplained[squares > 0]))),
    ]
    (worst,) = largest_entries(errors, _LISTED)
    columns = [
        (slices.title, slices.names(worst)),
        ("Rows", [f"{height:,}" for height in heights[worst]]),
        ("Fit", [f"{1 - math.sqrt(unexplained[one]):z.4f}" if squares[one] else "" for one in worst]),
        ("Share of the error", [f"{100 * share:#.3g}%" for share in errors[worst] / (errors.sum() or 1)]),
    ]
    listed = "every slice" if len(worst) == len(errors) else f"the {len(worst)} slices with the most error"
    lead = f"A slice that stands out may be an outlier, or need a component. The table has {listed}."
    return markup.section("Residuals", lead, markup.row(panels, 1.5), markup.table(columns, "figures"))


def _histogram(axes: Axes, fits: Array) -> None:
    low = float(fits.min(initial=1))
    span = low - _NARROWEST, float(fits.max(initial=low)) + _NARROWEST
    axes.hist(fits, _BINS, range=span, color=ACCENT, rwidth=0.9)
    axes.set(xlabel="fit", ylabel="slices")
    axes.locator_params("x", nbins=5)
    axes.locator_params("y", integer=True)
