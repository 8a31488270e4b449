"""The parts of a report: one HTML page that loads nothing and runs no script. All text is escaped here."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from html import escape
from importlib.metadata import version
from importlib.resources import files
from itertools import zip_longest
from string import Template

import matplotlib.style
from matplotlib import ticker
from matplotlib.figure import Figure

from tcomp.analysis.evidence import Evidence
from tcomp.analysis.reports.plots import STYLE, Panel
from tcomp.analysis.reports.profiles import OUTLYING, legible
from tcomp.io.notices import counted
from tcomp.models.fitted import Fitted

_WIDTH = 10.4  # inches that a row of panels shares
_MOST_IN_A_ROW = 5
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "tcomp"}  # text stays text, and equal models give equal bytes


@contextmanager
def drawing() -> Iterator[None]:
    """Panels must be drawn within this."""
    with matplotlib.style.context(["default", _SVG, STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # the browser finds the fonts
        yield


def document(title: str, about: Sequence[str], headline: tuple[str, str], reason: str, sections: str) -> str:
    """`headline` is the name and the value of the figure at the top, and `reason` stands beside it."""
    template = Template(files(__package__).joinpath("page.html").read_text("utf-8"))
    texts = {"title": legible(title, 200), "about": " \N{MIDDLE DOT} ".join(about), "reason": reason}
    texts["measure"], texts["figure"] = headline
    return template.substitute({name: _text(text) for name, text in texts.items()}, sections=sections)


def section(heading: str, lead: str, *parts: str) -> str:
    return f'<section><h2>{_text(heading)}</h2><p class="lead">{_text(lead)}</p>\n{"".join(parts)}</section>'


def row(panels: Sequence[Panel], height: float, title: str = "", *notes: str, across: int = 0) -> str:
    count = max(len(panels), 2)
    across = across or math.ceil(count / math.ceil(count / _MOST_IN_A_ROW))  # Several rows are filled evenly.
    spans = "".join(f" <span>{_text(note)}</span>" for note in notes)
    heading = f"<h3>{_text(title)}{spans}</h3>" if title else ""
    figures = "".join(
        f"<figure><figcaption>{_text(panel.title)} <small>{_text(panel.note)}</small></figcaption>"
        f"{_svg(panel, _WIDTH / across, height)}</figure>"
        for panel in panels
    )
    return f'<div class="card">{heading}<div class="panels" style="--across: {across}">{figures}</div></div>\n'


def table(columns: Sequence[tuple[str, Sequence[str]]], style: str, row_styles: Sequence[str] = ()) -> str:
    """The styles are classes of the page."""
    lines = ["<tr>" + "".join(f"<th>{_text(name)}</th>" for name, _ in columns) + "</tr>"]
    for texts, own in zip_longest(zip(*(texts for _, texts in columns), strict=True), row_styles):
        cells = "".join(f"<td>{_text(text)}</td>" for text in texts)
        lines.append(f'<tr class="{own}">{cells}</tr>' if own else f"<tr>{cells}</tr>")
    return f'<div class="card table"><table class="{style}">{"".join(lines)}</table></div>\n'


def degenerate(flaw: str | None) -> str:
    return f'<p class="warning">This model is degenerate: {_text(flaw)}.</p>' if flaw else ""


def outliers(panels: Sequence[Panel], error: str = "squared error") -> str:
    lead = (
        f"Each slice's share of the {error} against its leverage. The model fits a high slice badly, and "
        f"bends towards one far to the right. Those past {OUTLYING} times either mean are orange, and are listed."
    )
    return section("Outliers", lead, row(panels, 1.9))


def settings(values: Mapping[str, str], command: str | None, call: str | None) -> str:
    if command:
        lead = "This command repeats the run. A setting that it does not name had this version's default."
    elif command := call:
        lead = "This call repeats the fit. Its **settings stands for any other arguments, which models do not record."
    else:
        lead = "The models record no random start, so no call is given that repeats them."
    values = {**values, "Version": f"tcomp {version('tcomp')}"}
    items = "".join(f"<div><dt>{name}</dt><dd>{_text(value)}</dd></div>" for name, value in values.items() if value)
    code = f"<pre>{_text(command)}</pre>" if command else ""
    return section("Settings", lead, f'<div class="card">{code}<dl>{items}</dl></div>\n')


def lengths(shape: Sequence[int]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(f"{length:,}" for length in shape)


def extent(data: Evidence) -> list[str]:
    """Return the tensor's shape, and its count of cells unless it is dense and whole."""
    if data.known is not None:
        share = data.cells / math.prod(data.shape)
        return [lengths(data.shape), f"{counted(data.cells, 'known cell')} ({100 * share:.3g}%)"]
    is_sparse = hasattr(data.values, "nnz")
    return [lengths(data.shape), *([counted(data.nonzeros or data.values.nnz, "nonzero")] if is_sparse else [])]


def ending(model: Fitted) -> str:
    how = "converged after" if model.converged else "had not converged when it was stopped after"
    return f"{how} {counted(model.iterations, 'iteration')}"


def _text(text: str) -> str:
    return escape(legible(text, 2 * len(text)))


def _svg(panel: Panel, width: float, height: float) -> str:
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
