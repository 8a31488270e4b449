"""What the planner may ask about a sparse tensor: fibre counts and skew, measured or estimated."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from tcomp.ir.levels import Slices
from tcomp.ir.values import TensorType
from tcomp.processes.all_to_all import AllToAll
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries
from tcomp.tensor.hashing import Columns, hashed, joined, sampled, scrambled
from tcomp.tensor.packing import classify_slices

Prefix = frozenset[tuple[int, int]]  # pairs of an axis and the number of low bits that are ignored in it

_SAMPLE, _LARGE_SAMPLE = 1 << 14, 1 << 18
_WORTH_LARGE_SAMPLE = 8 * _LARGE_SAMPLE  # entries
_KEPT_HASHES = 1024  # gives fibre counts a standard error of about 3%


def whole(axes: Iterable[int]) -> Prefix:
    return frozenset((axis, 0) for axis in axes)


class SliceCounts(NamedTuple):
    slices: float
    entries: float


class Statistics(Protocol):
    @property
    def count(self) -> float:
        """The number of entries."""

    def fibres(self, prefix: Prefix) -> float:
        """Return how many distinct coordinates the entries have on these axes, which is the size of a CSF level."""

    def hot_share(self, axis: int, fraction: float) -> float:
        """Return the share of the entries that lies in the fullest `fraction` of an axis's non-empty slices."""

    def skew(self, axis: int) -> float:
        """Return the size of the slice that a random entry lies in, over that of a random slice. Hubs make it large."""

    def slice_counts(self, order: tuple[int, ...], slices: Slices) -> SliceCounts:
        """Return the numbers of slices and of entries in one class of slices, for a tensor stored in this order."""


@dataclass(frozen=True)
class Estimated:
    """Statistics of a tensor not yet computed, taken to be spread evenly over each axis's non-empty slices."""

    count: float
    slices: Mapping[int, float]
    shape: tuple[int, ...]
    skews: Mapping[int, float] = field(default_factory=dict)

    @classmethod
    def like(cls, other: Statistics, type: TensorType) -> Estimated:
        slices = {axis: other.fibres(whole([axis])) for axis in type.sparse}
        return cls(other.count, slices, type.shape, {axis: other.skew(axis) for axis in type.sparse})

    def fibres(self, prefix: Prefix) -> float:
        cells = math.prod(min(self.slices[axis], -(-self.shape[axis] >> shift)) for axis, shift in prefix)
        if prefix == whole(self.slices) or not cells:
            return self.count
        return max(-cells * math.expm1(-self.count / cells), min(self.count, 1.0))

    def hot_share(self, axis: int, fraction: float) -> float:
        return min(fraction, 1.0)

    def skew(self, axis: int) -> float:
        return self.skews.get(axis, 1.0)

    def slice_counts(self, order: tuple[int, ...], slices: Slices) -> SliceCounts:
        roots = self.fibres(whole(order[:1]))
        mean = max(self.count / max(roots, 1), 1.0)
        single = roots * math.exp(1 - mean)
        flat = min(self.fibres(whole(order[:-1])) / max(self.count, 1), 1.0) ** mean if len(order) > 2 else 0.0
        share = flat if slices == Slices.FLAT else 1 - flat
        if slices == Slices.SINGLE:
            return SliceCounts(single, single)
        return SliceCounts(share * (roots - single), share * max(self.count - single, 0.0))


@dataclass(frozen=True)
class Part:
    """Statistics of one class of a tensor's slices, which is taken to resemble the whole along the other axes."""

    tensor: Statistics
    order: tuple[int, ...]
    slices: Slices

    @property
    def count(self) -> float:
        return self.tensor.slice_counts(self.order, self.slices).entries

    def fibres(self, prefix: Prefix) -> float:
        own, root = self.tensor.slice_counts(self.order, self.slices), whole(self.order[:1])
        if not root <= prefix:
            return min(self.tensor.fibres(prefix), own.entries)
        # In the other classes, each entry is a fibre.
        others = self.tensor.count - own.entries if self.slices == Slices.DEEP else 0
        return own.slices if prefix == root else min(max(self.tensor.fibres(prefix) - others, own.slices), own.entries)

    def hot_share(self, axis: int, fraction: float) -> float:
        return self.tensor.hot_share(axis, fraction)

    def skew(self, axis: int) -> float:
        return self.tensor.skew(axis)

    def slice_counts(self, order: tuple[int, ...], slices: Slices) -> SliceCounts:
        return self.tensor.slice_counts(order, slices) if slices == self.slices else SliceCounts(0.0, 0.0)


class Measured:
    """Counts taken from the entries when first asked for, without sorting them.

    STeF's Algorithm 9 counts the fibres of one other mode order in one pass. Hashing does the same for any order:
    the hashes below a threshold are a fair sample of the distinct prefixes. Small tensors are counted exactly.

    Entries are sampled by their hashes too, so the counts are the same however a `group` shares out the entries.
    """

    def __init__(self, count: int, entries: Callable[[], Entries], group: ProcessGroup = ALONE) -> None:
        self.count = count = group.sum(count)
        self._entries, self._group = entries, group
        self._fibres: dict[Prefix, float] = {frozenset(): min(count, 1)}
        self._shares: dict[int, Array] = {}
        self._skews: dict[int, float] = {}
        self._samples: dict[int, Mapping[int, Array]] = {}
        self._slice_samples: dict[int, tuple[Mapping[int, Array], float]] = {}
        self._censuses: dict[tuple[int, ...], dict[Slices, SliceCounts]] = {}

    def fibres(self, prefix: Prefix) -> float:
        if prefix not in self._fibres:
            self._fibres[prefix] = self._count_distinct(prefix)
        return self._fibres[prefix]

    def hot_share(self, axis: int, fraction: float) -> float:
        if axis not in self._shares:
            sizes = np.sort(np.unique(self._sample(_SAMPLE)[axis], return_counts=True)[1])[::-1]
            # A slice seen once stands for the many that were not seen at all, so it says nothing about skew.
            self._shares[axis] = np.append(0, np.cumsum(sizes[sizes > 1] - 1)) / max(sizes.sum(), 1)
        shares, slices = self._shares[axis], self.fibres(whole([axis]))
        rows = min(fraction, 1.0) * slices
        known = min(int(rows), len(shares) - 1)
        return float(shares[known] + (1 - shares[known]) * (rows - known) / max(slices - known, 1))

    def skew(self, axis: int) -> float:
        if axis not in self._skews:
            sizes = np.unique(self._sample(_SAMPLE)[axis], return_counts=True)[1]
            # Pairs of sampled entries share a slice as often as pairs of all the entries do.
            shared = int(sizes @ (sizes - 1)) / max(int(sizes.sum()) * (int(sizes.sum()) - 1), 1)
            self._skews[axis] = max(
                (1 + shared * (self.count - 1)) * self.fibres(whole([axis])) / max(self.count, 1), 1
            )
        return self._skews[axis]

    def slice_counts(self, order: tuple[int, ...], slices: Slices) -> SliceCounts:
        if order not in self._censuses:
            sample, rate = self._sample_of_slices(order[0])
            ranking = np.lexsort([sample[axis] for axis in reversed(order)])
            columns = [sample[axis][ranking] for axis in order]
            found = self._censuses[order] = {
                name: SliceCounts(len(_distinct(columns[0][members])) / rate, min(members.sum() / rate, self.count))
                for name, members in classify_slices(columns).items()
            }
            # A sample hits or misses the few huge slices, so the class that holds them gets what the others leave.
            roots, entries = np.add(found[Slices.SINGLE], found[Slices.FLAT]).tolist()
            deep = max(self.count - entries, 0.0)
            found[Slices.DEEP] = SliceCounts(min(max(self.fibres(whole(order[:1])) - roots, 1.0), deep), deep)
        return self._censuses[order][slices]

    def _sample_of_slices(self, axis: int) -> tuple[Mapping[int, Array], float]:
        """Return a sample of whole slices, and each slice's chance of being in it. An oversized sample is truncated."""
        if axis not in self._slice_samples:
            columns, rate = self._entries().columns, min(_SAMPLE / max(self.count, 1), 1.0)
            hashes = scrambled(hashed({axis: columns[axis]}, np.uint32))
            chosen = np.flatnonzero(hashes <= min(int(rate * 2**32), 2**32 - 1))[: 4 * _SAMPLE]
            self._slice_samples[axis] = {other: column[chosen] for other, column in columns.items()}, rate
        return self._slice_samples[axis]

    def _sample(self, size: int) -> Mapping[int, Array]:
        if size not in self._samples:
            if size < _LARGE_SAMPLE and self.count >= _WORTH_LARGE_SAMPLE:  # one pass serves both sizes
                self._samples[size] = sampled(self._sample(_LARGE_SAMPLE), size / self.count)
            else:
                parts = self._group.allgather(sampled(self._entries().columns, size / max(self.count, 1)))
                self._samples[size] = {axis: np.concatenate([part[axis] for part in parts]) for axis in parts[0]}
        return self._samples[size]

    def _count_distinct(self, prefix: Prefix) -> float:
        if not self.count or prefix == whole(self._entries().columns):
            return self.count
        for size in (_SAMPLE, _LARGE_SAMPLE):
            sizes = np.unique(hashed(self._sample(size), np.uint64, prefix), return_counts=True)[1]
            if self.count <= size:
                return len(sizes)
            once, twice = int((sizes == 1).sum()), int((sizes == 2).sum())
            if once < len(sizes) / 4:
                return len(sizes) + once * (once - 1) / (2 * twice + 2)  # Chao's estimate of the few that were missed
            if once > size / 3 or self.count < _WORTH_LARGE_SAMPLE:  # a larger sample would fail too, or save little
                break
        rate = min(_KEPT_HASHES / len(sizes), 1.0)
        threshold = min(int(rate * 2**32), 2**32 - 1)

        def below_threshold(_: slice, chunk: Columns) -> Array:
            hashes = hashed(chunk, np.uint32, prefix)
            return hashes.compress(hashes <= threshold)

        kept = _distinct(joined(below_threshold, self._entries().columns))
        distinct = self._group.sum(len(_distinct(AllToAll(self._group, kept % self._group.size).send(kept))))
        return float(min(max(distinct / rate, len(sizes)), self.count))


def _distinct(values: Array) -> Array:
    ordered = np.sort(values)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
