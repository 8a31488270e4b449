"""Drawing a mode: a number for each index, in the form that suits its length and labels, or its outliers."""

from __future__ import annotations

import unicodedata
from typing import Any, NamedTuple

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from tcomp.io.labels import label_texts
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import Labels

ACCENT, NEGATIVE, MUTED, INK = "#2563b8", "#c8501e", "#667085", "#1c2433"
VERBATIM: dict[str, Any] = {"parse_math": False, "usetex": False}  # or a label such as $x$ would be typeset
BOUND: dict[str, Any] = {"color": NEGATIVE, "linewidth": 0.8, "linestyle": (0, (4, 3))}
OUTLYING = 3  # times the mean leverage or residual
MOST_NAMED = 5

_MOST_COLUMNS = 24
_MOST_NAMED_COLUMNS = 16
_LONGEST_UNDER_A_COLUMN = 5
_LONGEST_CURVE = 5000
_TOP = 7
_DOTS_ACROSS = 60  # Of the dots that share a square of such a grid only one is drawn, so a long mode stays small.
_CAPTION: dict[str, Any] = {"ha": "right", "va": "top", "color": MUTED, "size": 7.5}


def legible(text: str, width: int) -> str:
    """Return the text on one line, without characters that HTML cannot hold, and cut to `width` Latin letters."""
    kept = ""
    for character in text:
        if unicodedata.category(character) in ("Cc", "Cs", "Cn"):
            character = " " if character.isspace() else "\N{REPLACEMENT CHARACTER}"
        if (width := width - (2 if unicodedata.east_asian_width(character) in "WF" else 1)) < 0:
            return f"{kept[:-1]}\N{HORIZONTAL ELLIPSIS}"
        kept += character
    return kept


def _percentage(value: float, _: object = None) -> str:
    return f"{100 * value:.3g}%"


def draw_profile(axes: Axes, values: Array, labels: Labels | None, mode: int, ordered: bool, share: bool) -> None:
    """Draw a value for each index as columns, a curve or the largest few. `share` formats them as percentages."""
    if share:
        axes.yaxis.set_major_formatter(ticker.FuncFormatter(_percentage))
    if len(values) <= (_MOST_COLUMNS if ordered else _TOP):
        texts = label_texts(labels, mode, np.arange(len(values)))
        if all(legible(text, _LONGEST_UNDER_A_COLUMN) == text for text in texts):
            return _columns(axes, values, texts)
    if ordered and len(values) > _TOP and (places := curve_places(labels, mode, len(values))) is not None:
        return _curve(axes, values, places)
    top = np.argsort(-np.abs(values), kind="stable")[:_TOP]
    percentage = ".1%" if values[top[0]] >= 0.001 else ".3%"
    _top_bars(axes, values[top], label_texts(labels, mode, top), percentage if share else "z.2f")
    if len(values) > _TOP:
        axes.text(1, -0.02, f"largest {_TOP} of {len(values):,}", transform=axes.transAxes, **_CAPTION)


def curve_places(labels: Labels | None, mode: int, length: int) -> Array | None:
    """Return where a mode's indices lie along a curve, or None if it cannot be drawn as one."""
    if length > _LONGEST_CURVE:
        return None
    names = labels[mode] if labels else None
    return np.arange(1, length + 1) if names is None else _as_axis(names)


def _as_axis(names: Array) -> Array | None:
    """Return the labels if they can be positions on an axis. Unevenly spaced integers are taken as identifiers."""
    if names.dtype.kind not in "iufM" or not np.isfinite(names).all():
        return None
    if names.dtype.kind == "M":
        return names if np.datetime64("1000") < names.min() <= names.max() < np.datetime64("2262") else None
    return names if names.dtype.kind == "f" or len(np.unique(np.diff(np.sort(names)))) < 2 else None


def _columns(axes: Axes, values: Array, texts: list[str]) -> None:
    axes.bar(range(len(values)), values, 0.7, color=np.where(values < 0, NEGATIVE, ACCENT))
    crowded = len(texts) * (1 + max(map(len, texts))) > 32
    turned: dict[str, Any] = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center", "size": 7}
    named = _ticks_to_label(values) if len(values) > _MOST_NAMED_COLUMNS else range(len(values))
    axes.set_xticks(named, [texts[place] for place in named], **VERBATIM, **(turned if crowded else {}))


def _ticks_to_label(values: Array) -> list[int]:
    """Choose the columns to label, largest value first, so that no two of them are adjacent."""
    chosen: set[int] = set()
    for place in np.argsort(-np.abs(values), kind="stable").tolist():
        if not chosen & {place - 1, place + 1}:
            chosen.add(place)
    return sorted(chosen)


def _curve(axes: Axes, values: Array, places: Array) -> None:
    order = np.argsort(places)
    places, values = places[order], values[order]
    for side, color in ((values >= 0, ACCENT), (values < 0, NEGATIVE)):
        axes.fill_between(places, values, where=side.tolist(), interpolate=True, color=color, alpha=0.18, linewidth=0)
    axes.plot(places, values, color=ACCENT, linewidth=1.4 if len(values) < 250 else 0.7)
    mark_places(axes, places)


def mark_places(axes: Axes, places: Array) -> None:
    axes.margins(x=0)
    if places.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=2, maxticks=5))  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    else:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=places.dtype.kind != "f"))


def _top_bars(axes: Axes, values: Array, texts: list[str], number_format: str) -> None:
    """Draw horizontal bars with each label written on its bar, so that a long label needs no margin."""
    sizes = np.abs(values) / (np.abs(values).max() or 1)
    axes.barh(range(len(values)), sizes, 0.84, color=np.where(values < 0, NEGATIVE, ACCENT), alpha=0.22)
    for row, (value, text) in enumerate(zip(values, texts, strict=True)):
        axes.text(0.02, row, legible(text, 26), va="center", color=INK, size=8, clip_on=True, **VERBATIM)
        axes.text(1.25, row, format(value, number_format), ha="right", va="center", color=MUTED, size=8)
    axes.set(xlim=(0, 1.25), ylim=(_TOP - 0.5, -0.5))
    axes.set_axis_off()


class Influence(NamedTuple):
    """Each slice's leverage and share of the residual, and the bounds past which it is an outlier."""

    points: Array
    bounds: Array
    order: Array  # the slices, from the furthest out
    outliers: Array

    @classmethod
    def of(cls, leverages: Array, shares: Array, known_slices: int) -> Influence:
        points = np.column_stack([leverages, shares])
        bounds = OUTLYING * points.sum(axis=0) / known_slices
        distances = (points / np.where(bounds, bounds, 1)).max(axis=1)
        order = np.argsort(-distances, kind="stable")
        return cls(points, bounds, order, order[distances[order] > 1])

    def draw(self, axes: Axes, labels: Labels | None, mode: int) -> None:
        ends = np.where(self.points.any(axis=0), 1.12 * self.points.max(axis=0), 1)
        places = self.points / ends
        drawn = self.order[np.unique((places[self.order] * _DOTS_ACROSS).astype(int), axis=0, return_index=True)[1]]
        is_out = np.isin(drawn, self.outliers)
        for dots, color in ((drawn[~is_out], ACCENT), (drawn[is_out], NEGATIVE)):
            axes.plot(*self.points[dots].T, "o", color=color, markersize=3.5, mew=0, alpha=0.75, clip_on=False)
        axes.axvline(self.bounds[0], **BOUND)
        axes.axhline(self.bounds[1], **BOUND)
        named: list[int] = []
        for index in [*self.points.argmax(axis=0), *self.outliers[:MOST_NAMED]]:
            if (abs(places[named] - places[index]) > (0.45, 0.12)).any(axis=1).all():  # or their names would overlap
                named.append(index)
        for index, text in zip(named, label_texts(labels, mode, np.array(named)), strict=True):
            axes.plot(*self.points[index], "o", markersize=5, mfc="none", mec=INK, mew=0.7, clip_on=False)
            look = {"ha": "right" if places[index, 0] > 0.5 else "left", "color": INK, **VERBATIM}
            axes.annotate(legible(text, 14), self.points[index], (0, 4.5), textcoords="offset points", **look)
        axes.set(xlabel="leverage", xlim=(0, ends[0]), ylim=(0, ends[1]))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(3, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(ticker.FuncFormatter(_percentage))
