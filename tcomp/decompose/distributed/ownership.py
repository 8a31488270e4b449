"""Which rows of the factors a process holds: first those that it owns, then those that it borrows, by owner."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tcomp.ir.caching import cached_property
from tcomp.models.row_distribution import RowDistribution
from tcomp.processes.all_to_all import AllToAll
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.tensor.arrays import Array
from tcomp.tensor.hashing import hashed, scrambled


class Halo(NamedTuple):
    """One mode's pattern of communication."""

    borrowed_counts: Array  # from each process
    lent_counts: Array  # to each process
    lent_rows: Array  # their places in this process's matrix, by borrower


@dataclass(frozen=True)
class RowOwnership:
    """The rows that one process owns and borrows. A single process owns every row, under its global index."""

    shape: tuple[int, ...]  # of the whole tensor
    owned: tuple[int, ...]  # for each mode, how many rows
    group: ProcessGroup = ALONE
    indices: Mapping[int, Array] = field(default_factory=dict)  # the global indices of the rows held
    halos: Mapping[int, Halo] = field(default_factory=dict)

    @classmethod
    def settle(cls, group: ProcessGroup, shape: tuple[int, ...], touched: Sequence[Array]) -> RowOwnership:
        """Assign an owner to every row. `touched` has, by mode, the ascending indices that this process needs."""
        owned, indices, halos = zip(*map(_settle, [group] * len(shape), shape, touched), strict=True)
        return cls(shape, owned, group, dict(enumerate(indices)), dict(enumerate(halos)))

    @property
    def held(self) -> tuple[int, ...]:
        """For each mode, how many rows this process owns or borrows."""
        return tuple(map(len, self.indices.values())) if self.indices else self.owned

    def of_modes(self, modes: Sequence[int]) -> RowOwnership:
        """Return the ownership for a tensor that has only these modes, in this order."""
        indices = {place: self.indices[mode] for place, mode in enumerate(modes) if self.indices}
        halos = {place: self.halos[mode] for place, mode in enumerate(modes) if self.halos}
        shape, owned = (tuple(counts[mode] for mode in modes) for counts in (self.shape, self.owned))
        return RowOwnership(shape, owned, self.group, indices, halos)

    @cached_property
    def distribution(self) -> RowDistribution:
        if not self.indices:
            return RowDistribution.evenly(self.group, self.shape)
        return RowDistribution(
            self.group, self.shape, tuple(self.indices[mode][:own] for mode, own in enumerate(self.owned))
        )

    @property
    def model_distribution(self) -> RowDistribution | None:
        """The distribution that a returned model records. It is None unless a communicator was given."""
        return None if self.group is ALONE else self.distribution

    def held_rows(self, factors: Iterable[Array]) -> list[Array]:
        """Take the rows that this process holds out of whole factors."""
        return [factor[self.indices[mode]] if self.indices else factor for mode, factor in enumerate(factors)]

    def summed_by_row(self, mode: int, held: Array) -> Array:
        """Add up the processes' numbers for the rows that each holds, into one for every row of a mode."""
        return self.group.sum(np.bincount(self.indices[mode], held, self.shape[mode]) + 0.0) if self.indices else held

    def cell(self, local: Sequence[int]) -> tuple[int, ...]:
        """Translate a cell's local coordinates to those of the whole tensor."""
        return tuple(int(self.indices[mode][row]) if self.indices else row for mode, row in enumerate(local))

    def by_mode(self, stacked: Array) -> list[Array]:
        """Split a matrix that holds the owned rows of all modes into one matrix for each mode."""
        return np.split(stacked, np.cumsum(self.owned)[:-1], axis=-2)


def owners(rows: Array, touchers: Array) -> Array:
    """Given sorted pairs of a row and a process that touches it, return each pair's owner: a toucher chosen by hash.

    A row that only one process touches is therefore never sent.
    """
    distinct, starts, counts = np.unique(rows, return_index=True, return_counts=True)
    draws = (scrambled(hashed({0: distinct}, np.uint64)) >> 32).astype(np.int64)
    return np.repeat(touchers[starts + draws % counts], counts)


def _settle(group: ProcessGroup, length: int, touched: Array) -> tuple[int, Array, Halo]:
    """Assign one mode's rows. Each process decides for an even share of them, and keeps those nobody touches."""
    touched, share = touched.astype(np.int64), group.even_share(length)
    delivery = AllToAll.to_even_shares(group, length, touched)
    claims = delivery.send(touched)
    order, verdicts = np.argsort(claims, kind="stable"), np.empty_like(claims)
    verdicts[order] = owners(claims[order], delivery.senders[order])
    owner = delivery.reply(verdicts)

    unclaimed = np.ones(len(share), bool)
    unclaimed[claims - share.start] = False
    mine = owner == group.number
    owned = np.sort(np.append(touched[mine], share.start + np.flatnonzero(unclaimed)))
    borrowed = touched[~mine][np.argsort(owner[~mine], kind="stable")]
    requests = AllToAll(group, np.sort(owner[~mine]))
    halo = Halo(requests.sent_counts, requests.received_counts, np.searchsorted(owned, requests.send(borrowed)))
    return len(owned), np.append(owned, borrowed), halo
