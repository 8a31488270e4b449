"""What the reports on a single Tucker, PARAFAC2 or coupled model have in common."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tcomp.analysis.reports import markup, plots
from tcomp.models.fitted import Fitted

RESIDUALS = "Each slice's share of the squared error. One that stands out may be an outlier, or need a component."


class Contents(NamedTuple):
    """The parts of a page that depend on the kind of model."""

    kind: str
    about: list[str]
    fit: float
    summary: str
    sections: list[str]
    settings: dict[str, str]
    call: list[str]  # The call that fits the model, up to its seed, and then any keywords that follow.

    def page(self, model: Fitted, title: str | None, command: str | None) -> str:
        summary, sections = self.summary, list(self.sections)
        if model.history:
            summary += f" It {markup.ending(model)}."
            panel = plots.Panel("Fit", partial(plots.draw_histories, models=[model], shown=model, measure="fit"))
            sections.append(
                markup.section("Convergence", f"The model {markup.ending(model)}.", markup.row([panel], 2.1))
            )
        start, *keywords = self.call
        seed = "" if model.seed is None else str(model.seed)
        call = seed and ", ".join([f"model = tcomp.{start}", f"seed={seed}", *keywords, "**settings)"])
        sections.append(markup.settings({"Model": self.kind, **self.settings, "Seed": seed}, command, call))
        title = f"{self.kind} model" if title is None else str(title)
        return markup.document(title, self.about, ("Fit", f"{self.fit:z.4f}"), summary, "\n".join(sections))


def explained(fit: float) -> str:
    return f"{1 - (1 - fit) ** 2:z.1%} of the variance, taken about zero"


def components(rank: int, lead: str, flaws: Sequence[str | None], card: Callable[[int], str]) -> str:
    """`card` draws one component."""
    lead += " Negative entries are orange."
    if rank > plots.MOST_COMPONENTS:
        lead += f" The first {plots.MOST_COMPONENTS} components are drawn."
    cards = map(card, range(min(rank, plots.MOST_COMPONENTS)))
    return markup.section("Components", lead, *map(markup.degenerate, flaws), *cards)
