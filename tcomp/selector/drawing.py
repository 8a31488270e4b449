"""The pictures as a figure, for `tcomp stats --plot`."""

from collections.abc import Sequence
from itertools import combinations

from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from tcomp.formats.entries import Entries
from tcomp.selector.features import sample_of
from tcomp.selector.pictures import SIDE, Matrix, flattening, mapping

_SAMPLE = 1 << 21  # entries, or 128 a pixel
_ACROSS = 2  # lowerings in a row of the figure
_INCHES = 2.0  # a picture


def figure(entries: Entries, names: Sequence[str]) -> Figure:
    """Each mode's flattening and each pair's mapping, as a density and two histograms."""
    shape, coords = entries.shape, sample_of(entries, _SAMPLE)
    modes = range(len(shape))
    pairs = list(combinations(modes, 2))
    rows = -(-(len(modes) + len(pairs)) // _ACROSS)
    drawing = Figure((3 * _ACROSS * _INCHES, 1.15 * rows * _INCHES), layout="constrained")
    parts = iter(drawing.subfigures(rows, _ACROSS, squeeze=False, wspace=0.04).flat)

    def draw(title: str, matrix: Matrix, down: str, across: str) -> None:
        part = next(parts)
        part.suptitle(title, fontsize=10, parse_math=False)
        tall, wide, (by_row, by_column) = _widened(matrix.height), _widened(matrix.width), matrix.histograms()
        pictures = [
            (matrix.density()[tall][:, wide], down, across),
            (by_row[tall], down, "distance from diagonal"),
            (by_column[wide], across, "distance from diagonal"),
        ]
        for axes, (picture, left, below) in zip(part.subplots(1, 3), pictures, strict=True):
            axes.imshow(picture, cmap="Blues", norm=PowerNorm(0.3, 0, 1), interpolation="nearest")
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_ylabel(left, fontsize=8, parse_math=False)
            axes.set_xlabel(below, fontsize=8, parse_math=False)

    for mode in modes:
        draw(f"Flattening along {names[mode]}", flattening(shape, coords, mode), names[mode], "other modes")
    for first, second in pairs:
        title = f"Mapping onto {names[first]} and {names[second]}"
        draw(title, mapping(shape, coords, (first, second)), names[first], names[second])
    return drawing


def _widened(length: int) -> list[int]:
    """The pixel to show at each place. An index of a short mode has one pixel, which then fills the gap after it."""
    used = max(1, min(length, SIDE))
    return [place * used // SIDE * SIDE // used for place in range(SIDE)]
