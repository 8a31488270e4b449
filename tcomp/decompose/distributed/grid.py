"""Cutting a tensor into a grid of blocks, one for each process.

ALS takes the medium-grained grid, whose layers hold equal numbers of nonzeros. GCP also samples zeros, so it takes
boxes of equal size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tcomp.decompose.distributed.fibre_sample import FibreSample
from tcomp.processes.all_to_all import AllToAll
from tcomp.processes.group import ProcessGroup, even_cuts
from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries
from tcomp.tensor.hashing import Columns, sampled

# A row's fold and expand at 10 Gbit/s, and a sweep's visits to a fibre, take as long as so many reads of a row.
_ROW_SENT, _FIBRE_VISITED = 128, 8
_GRIDS_TRIED = 12
_LEAST_SAMPLE, _SAMPLE_PER_BLOCK = 1 << 16, 1024
_SIZE_CLASSES = 2 ** np.arange(0, 63, 0.5)


@dataclass(frozen=True)
class Grid:
    """A partition of a tensor into blocks, which are assigned to the processes in row-major order."""

    shape: tuple[int, ...]
    cuts: tuple[Array, ...]  # for each mode, the first index of every layer after the first

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(len(cuts) + 1 for cuts in self.cuts)

    def processes(self, columns: Columns) -> Array:
        """Return, for each entry, the process whose block it lies in."""
        numbers = np.zeros(len(columns[0]), np.min_scalar_type(math.prod(self.sides)))
        for mode, cuts in enumerate(self.cuts):
            if len(cuts):
                numbers *= len(cuts) + 1
                numbers += tabulated(partial(np.searchsorted, cuts, side="right"), columns[mode], numbers.dtype)
        return numbers

    def box(self, process: int) -> list[range]:
        edges = [[0, *cuts.tolist(), length] for cuts, length in zip(self.cuts, self.shape, strict=True)]
        layers = np.unravel_index(process, self.sides)
        return [range(*bounds[layer : layer + 2]) for bounds, layer in zip(edges, layers, strict=True)]


def tabulated(function: Callable[[Array], Any], column: Array, dtype: np.dtype[np.integer] | str) -> Array:
    """Apply a function to a column of coordinates, through a table if there are fewer indices than coordinates."""
    span = int(column.max(initial=0)) + 1
    if span > len(column):
        return np.asarray(function(column), dtype)
    return np.asarray(function(np.arange(span)), dtype).take(column)


class Slices(NamedTuple):
    """The statistics of one mode's slices that the choice of a grid uses."""

    counts: Mapping[float, float]  # the number of slices, by their approximate number of nonzeros
    largest_share: float  # the share of all nonzeros that the fullest slice holds

    @classmethod
    def full(cls, length: int) -> Slices:
        """Describe a mode whose zeros are sampled too, so that a process touches every row of its box."""
        return cls({math.inf: length}, 1 / length)

    def borrowed_rows(self, sharers: int) -> float:
        """Estimate the rows borrowed in all, if a slice's nonzeros fall at random on its layer's processes."""
        return sum(count * (sharers * (1 - (1 - 1 / sharers) ** size) - 1) for size, count in self.counts.items())


class _Sides(NamedTuple):
    sides: tuple[int, ...]
    borrowed_rows: float
    fullest_share: float

    def cost(self, entries: int, order: int, processes: int) -> float:
        """Predict the slowest process's time, in row reads. Modes not cut yet are assumed to split evenly."""
        fullest = entries * self.fullest_share * math.prod(self.sides) / processes
        return order * fullest + _ROW_SENT * self.borrowed_rows / processes


def best_sides(modes: Sequence[Slices], entries: int, processes: int) -> list[_Sides]:
    """The few shapes of grid with the least predicted cost, by a beam search over the modes."""
    divisors = [divisor for divisor in range(1, processes + 1) if processes % divisor == 0]
    beams = {1: [_Sides((), 0.0, 1.0)]}  # by the product of the sides so far
    for mode in modes:
        borrowed = {side: mode.borrowed_rows(processes // side) for side in divisors}
        grown: dict[int, list[_Sides]] = {}
        for product, beam in beams.items():
            for side in (side for side in divisors if processes // product % side == 0):
                share = max(1 / side, mode.largest_share)
                grown.setdefault(product * side, []).extend(
                    _Sides((*sides, side), rows + borrowed[side], fullest * share) for sides, rows, fullest in beam
                )
        cost = partial(_Sides.cost, entries=entries, order=len(modes), processes=processes)
        beams = {product: sorted(beam, key=cost)[:_GRIDS_TRIED] for product, beam in grown.items()}
    return beams[processes]


def choose_grid(part: Entries, processes: int, group: ProcessGroup, boxes: bool = False) -> Grid:
    """Choose a grid for the tensor that `group` holds. Modes may be correlated, so samples test the best few."""
    entries, order = group.sum(len(part.values)), len(part.shape)
    if boxes:
        modes = [Slices.full(length) for length in part.shape]
        cutters = [partial(even_cuts, length) for length in part.shape]
    else:
        tallies = [_Tally(part.columns[mode], length, entries, group) for mode, length in enumerate(part.shape)]
        modes, cutters = [tally.slices for tally in tallies], [partial(_Tally.cuts, tally) for tally in tallies]
    share = min(max(_LEAST_SAMPLE, _SAMPLE_PER_BLOCK * processes) / max(entries, 1), 1)
    sample, shortest_first = sampled(part.columns, share), np.argsort(part.shape, kind="stable").tolist()
    # A box touches all its rows. A block touches only those of its nonzeros, which are stored as a tree of fibres.
    is_tree = not boxes and processes > 1
    slices = [FibreSample(part.columns, [mode], share, group) for mode in range(order) if is_tree]
    levels = [FibreSample(part.columns, shortest_first[:end], share, group) for end in range(2, order) if is_tree]
    costs = []
    for choice in best_sides(modes, entries, processes):
        grid = Grid(part.shape, tuple(cut(side) for cut, side in zip(cutters, choice.sides, strict=True)))
        work = order * group.sum(np.bincount(grid.processes(sample), minlength=processes))
        work += _FIBRE_VISITED * sum(level.pieces(grid.processes, processes) for level in levels)
        borrowed = choice.borrowed_rows if boxes else 0.0
        for mode, drawn in zip(modes, slices, strict=False):
            loans = drawn.pieces(grid.processes, processes).sum() - drawn.count
            borrowed += sum(mode.counts.values()) * loans / max(drawn.count, 1)
        costs.append((work.max() / share + _ROW_SENT * borrowed / processes, grid))
    return min(costs, key=lambda pair: pair[0])[1]


class _Tally:
    """The number of nonzeros in each slice of a mode. Each process counts an even share of the indices."""

    def __init__(self, column: Array, length: int, entries: int, group: ProcessGroup) -> None:
        indices, counts = np.unique(column, return_counts=True)
        delivery = AllToAll.to_even_shares(group, length, indices)
        self._indices, places = np.unique(delivery.send(indices), return_inverse=True)
        self._sizes = np.zeros(len(self._indices), np.int64)
        np.add.at(self._sizes, places, delivery.send(counts))
        self._before = sum(group.allgather(int(self._sizes.sum()))[: group.number])
        self._entries, self._group = entries, group
        classes = np.searchsorted(_SIZE_CLASSES, self._sizes, "right") - 1
        slices = group.sum(np.bincount(classes, minlength=len(_SIZE_CLASSES)))
        by_size = {size: count for size, count in zip(_SIZE_CLASSES.tolist(), slices.tolist(), strict=True) if count}
        self.slices = Slices(by_size, group.max(int(self._sizes.max(initial=0))) / max(entries, 1))

    def cuts(self, layers: int) -> Array:
        """Return the slice boundaries that come nearest to splitting the nonzeros evenly into layers."""
        targets, ends = even_cuts(self._entries, layers) - self._before, np.cumsum(self._sizes)
        mine, cuts = (targets >= 0) & (targets < self._sizes.sum()), np.zeros(layers - 1, np.int64)
        split = np.searchsorted(ends, targets[mine], "right")
        cuts[mine] = self._indices[split].astype(np.int64) + (2 * (ends[split] - targets[mine]) < self._sizes[split])
        return self._group.sum(cuts)
