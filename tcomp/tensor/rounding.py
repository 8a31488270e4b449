"""Rounded sizes and statistics. Tensors that round alike look the same to the planner, and so share a plan."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tcomp.ir.levels import Slices
from tcomp.tensor.statistics import Estimated, Prefix, SliceCounts, Statistics

_SHORT_FIBRE = 4  # entries
_HOT_STEPS = 3


def rounded_up(number: int, finer_from: float) -> int:
    """Round up to a power of two, or beyond `finer_from` to one of four steps between powers of two.

    A larger size makes a plan's quality matter more, and its making less. No number crosses a power of two, so
    coordinates keep their width.
    """
    if number <= 1:
        return number
    step = 1 << max((number - 1).bit_length() - (3 if number > finer_from else 0), 0)
    return -(-number // step) * step


def _nearest_power(number: float, steps: int = 1) -> float:
    """Round a number of at least 1 to a power of two, or to one of several equal steps from each to the next."""
    return float(2 ** (round(steps * math.log2(max(number, 1))) / steps))


@dataclass(frozen=True)
class Rounded:
    """A tensor's statistics, as those of the larger tensor of this count and shape that represents its class."""

    tensor: Statistics
    count: float
    shape: tuple[int, ...]

    def fibres(self, prefix: Prefix) -> float:
        fibres = self.tensor.fibres(prefix)
        if not fibres:
            return 0
        cells = math.prod(-(-self.shape[axis] >> shift) for axis, shift in prefix)
        if (length := self.tensor.count / fibres) < _SHORT_FIBRE:  # Here it is their length that decides the layout.
            return min(self.count / _nearest_power(length, 2), cells)
        return min(2 ** math.ceil(math.log2(fibres)), self.count / _SHORT_FIBRE, cells)

    def hot_share(self, axis: int, fraction: float) -> float:
        if fraction >= 1:
            return 1.0
        excess = max(self.tensor.hot_share(axis, fraction) - fraction, 0) / (1 - fraction)
        return fraction + (1 - fraction) * round(excess * _HOT_STEPS) / _HOT_STEPS

    def skew(self, axis: int) -> float:
        return _nearest_power(self.tensor.skew(axis))

    def slice_counts(self, order: tuple[int, ...], slices: Slices) -> SliceCounts:
        return SliceCounts(*(count and _nearest_power(count) for count in self.tensor.slice_counts(order, slices)))


class Sketched(Estimated):
    """Statistics of a tensor that lasts for one call, and would take longer to measure than to use.

    Its entries are taken to be spread evenly, except that skew is measured if it is asked for, since hubs change the
    order of a join's cost.
    """

    def __init__(self, count: int, shape: tuple[int, ...], axes: tuple[int, ...], skew: Callable[[int], float]) -> None:
        super().__init__(count, {axis: float(min(shape[axis], max(count, 1))) for axis in axes}, shape)
        self._skew = skew

    def skew(self, axis: int) -> float:
        return _nearest_power(self._skew(axis))
