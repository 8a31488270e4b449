"""The report on a coupled model."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tcomp.analysis.components import degeneracy
from tcomp.analysis.evidence import Evidence
from tcomp.analysis.reports import markup
from tcomp.analysis.reports.contents import RESIDUALS, Contents, components
from tcomp.analysis.reports.plots import MOST_COMPONENTS, Mode, modes_of
from tcomp.analysis.reports.profiles import legible
from tcomp.analysis.reports.provenance import constraints_of
from tcomp.analysis.residuals import checked_fit, component_shares, slice_errors
from tcomp.api.options import Options
from tcomp.decompose.budget import Budget
from tcomp.decompose.coupled.tensors import observe_coupled
from tcomp.io.notices import DataWarning, counted
from tcomp.models.coupled import CoupledModel
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.arrays import Array


def contents(
    tensors: Any,
    model: CoupledModel,
    known: Mapping[str, Any],
    options: Options,
    names: Sequence[str],
    group: ProcessGroup,
) -> Contents:
    letters = model.mode_names or ()
    terms = ["".join(letters[mode] for mode in share.modes) for share in model._shares]
    given = {"subscripts": ",".join(terms), "weights": None, **known}
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # The fit has said which labels are lacking.
        parts = observe_coupled(tensors, given, options, group, Budget()).parts
    data, modes = [Evidence.of_observed(part.data, options) for part in parts], _modes(model)
    titles = [f"{legible(name, 40)} ({term})" for name, term in zip(names, terms, strict=True)] if names else terms
    fits, shares, residuals = [], [], []
    for title, tensor, own, share in zip(titles, data, model, model._shares, strict=True):
        errors = [slice_errors(tensor, own, mode) for mode in range(len(share.modes))]
        fits.append(checked_fit(tensor, math.sqrt(errors[0].sum()), own.fit))
        shares.append(component_shares(tensor, own))
        residuals.append(markup.row(list(map(Mode.residuals, [modes[n] for n in share.modes], errors)), 1.5, title))

    def card(place: int) -> str:
        panels = [mode.profile(model.factors[mode.number][:, place]) for mode in modes]
        notes = (f"{own[place]:z.1%} of {term}" for own, term in zip(shares, terms, strict=True))
        return markup.row(panels, 1.5, f"Component {place + 1}", *notes)

    # A component that only some of the tensors have is dead in the others, and that is no fault.
    flaws = (degeneracy(own, may_be_dead=True) for own in model)
    sections = [
        _tensors(titles, data, fits),
        _shares(titles, model, shares),
        components(
            model.rank,
            "Tensors that share a letter share its factor.",
            [flaw and f"in {title}, {flaw}" for title, flaw in zip(titles, flaws, strict=True)],
            card,
        ),
        markup.section("Residuals", RESIDUALS, *residuals),
    ]
    subscripts, constraints = ",".join(terms), {letters[mode]: own for mode, own in constraints_of(model).items()}
    settings = {"Subscripts": subscripts, "Rank": str(model.rank), "Ridge": f"{model.reg:.4g}" if model.reg else ""}
    settings["Constraints"] = ", ".join(f"{letter}: {own}" for letter, own in constraints.items())
    call = [f"coupled({subscripts!r}, tensors, {model.rank}"]
    call += [f"reg={model.reg!r}"] * bool(model.reg) + [f"constraints={constraints}"] * bool(constraints)
    call += [f"{name}={name}" for name in ("mask", "cell_weights") if known[name] is not None]
    call += [f"absent={known['absent']!r}"] * (known["absent"] != "zero")
    each = " and ".join(f"{title} by {fit:z.4f}" for title, fit in zip(titles, fits, strict=True))
    summary = f"A coupled model of rank {model.rank} fits {each}. In the whole fit, each counts by its weight."
    about = [counted(len(model), "tensor"), subscripts]
    return Contents("Coupled", about, model.fit or 0.0, summary, sections, settings, call)


def _modes(model: CoupledModel) -> list[Mode]:
    """A letter's title also has the name that the first of its tensors has for it."""
    names: dict[int, str] = {}
    for share in reversed(model._shares):
        names |= zip(share.modes, share.mode_names or (), strict=False)
    return [
        mode._replace(title=f"{legible(names[mode.number], 36)} ({mode.title})") if mode.number in names else mode
        for mode in modes_of(model.labels, model.factors)
    ]


def _tensors(titles: list[str], data: list[Evidence], fits: list[float]) -> str:
    columns = [
        ("Tensor", titles),
        ("Fit", [f"{fit:z.4f}" for fit in fits]),
        ("Variance explained", [f"{1 - (1 - fit) ** 2:z.1%}" for fit in fits]),
        ("Size", [", ".join(markup.extent(tensor)) for tensor in data]),
    ]
    lead = "The sizes are those after shared modes were aligned by their labels. The variance is taken about zero."
    return markup.section("Tensors", lead, markup.table(columns, "figures"))


def _shares(titles: list[str], model: CoupledModel, shares: list[Array]) -> str:
    shown = range(min(model.rank, MOST_COMPONENTS))
    columns = [("Component", [str(place + 1) for place in shown])]
    for title, own, share in zip(titles, shares, model._shares, strict=True):
        columns.append((title, [f"{own[place]:z.1%} (weight {share.weights[place]:,.4g})" for place in shown]))
    lead = (
        "Each component's share of each tensor's variance. One with a share of only one tensor belongs to that alone."
    )
    return markup.section("Shares", lead, markup.table(columns, "figures"))
