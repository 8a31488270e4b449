"""What the planner may ask about a sparse tensor: fibre counts and skew, measured or estimated."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tcomp.formats.arrays import Array
from tcomp.formats.entries import Entries
from tcomp.formats.hashing import chunks, hashed, sampled
from tcomp.processes.group import ALONE, Group
from tcomp.processes.post import Post

Prefix = frozenset[tuple[int, int]]  # pairs of an axis and the number of low bits that are ignored in it

_SAMPLE, _LARGE_SAMPLE = 1 << 14, 1 << 18
_KEPT_HASHES = 1024  # gives fibre counts a standard error of about 3%


def whole(axes: Iterable[int]) -> Prefix:
    return frozenset((axis, 0) for axis in axes)


class Statistics(Protocol):
    @property
    def count(self) -> float:
        """The number of entries."""

    def fibres(self, prefix: Prefix) -> float:
        """How many different values the entries take on these axes: the size of a CSF level below them."""

    def hot_share(self, axis: int, fraction: float) -> float:
        """The share of the entries that lies in the fullest `fraction` of an axis's non-empty slices."""


@dataclass(frozen=True)
class Estimated:
    """A tensor that does not exist yet, taken to be spread evenly over each axis's non-empty slices."""

    count: float
    slices: Mapping[int, float]
    shape: tuple[int, ...]

    def fibres(self, prefix: Prefix) -> float:
        cells = math.prod(min(self.slices[axis], -(-self.shape[axis] >> shift)) for axis, shift in prefix)
        if prefix == whole(self.slices) or not cells:
            return self.count
        return max(-cells * math.expm1(-self.count / cells), min(self.count, 1.0))

    def hot_share(self, axis: int, fraction: float) -> float:
        return min(fraction, 1.0)


class Measured:
    """Counts taken from the entries when first asked for, without sorting them.

    STeF's Algorithm 9 counts the fibres of one other mode order in one pass. Hashing does the same for any order:
    the hashes below a threshold are a fair sample of the distinct prefixes. Small tensors are counted exactly.

    Entries are sampled by their hashes too, so the counts are the same however a `group` shares out the entries.
    """

    def __init__(self, count: int, entries: Callable[[], Entries], group: Group = ALONE) -> None:
        self.count = count = group.sum(count)
        self._entries, self._group = entries, group
        self._fibres: dict[Prefix, float] = {frozenset(): min(count, 1)}
        self._shares: dict[int, Array] = {}
        self._samples: dict[int, Mapping[int, Array]] = {}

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

    def _sample(self, size: int) -> Mapping[int, Array]:
        if size not in self._samples:
            if size < _LARGE_SAMPLE < self.count:  # one pass over the entries serves both sizes
                self._samples[size] = sampled(self._sample(_LARGE_SAMPLE), size / self.count)
            else:
                parts = self._group.collect(sampled(self._entries().columns, size / max(self.count, 1)))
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
            if once > size / 3 or self.count < 8 * _LARGE_SAMPLE:  # a larger sample would not do, or save little
                break
        rate = min(_KEPT_HASHES / len(sizes), 1.0)
        threshold = min(int(rate * 2**32), 2**32 - 1)
        runs = (hashed(chunk, np.uint32, prefix) for _, chunk in chunks(self._entries().columns))
        kept = _distinct(np.concatenate([hashes.compress(hashes <= threshold) for hashes in runs]))
        distinct = self._group.sum(len(_distinct(Post(self._group, kept % self._group.size).send(kept))))
        return float(min(max(distinct / rate, len(sizes)), self.count))


def _distinct(values: Array) -> Array:
    ordered = np.sort(values)
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
