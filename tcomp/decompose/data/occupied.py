"""A sparse tensor without its empty slices, for work whose cost grows with the number of rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tcomp.decompose.budget import Budget, entry_bytes, sorting_bytes
from tcomp.decompose.data.observed import Observed
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.entries import Entries
from tcomp.tensor.sparse_tensor import SparseTensor

_WORTH_RENUMBERING = 0.75  # Empty slices are dropped only if at most this share of the rows is occupied.


@dataclass(frozen=True)
class Occupied:
    """`data` is `whole` without its empty slices, whose rows least squares would leave at zero anyway."""

    whole: Observed
    data: Observed
    rows: Sequence[Array] = ()  # By mode, the owned rows that are kept. It is empty if all are.

    @classmethod
    def of(cls, whole: Observed, budget: Budget) -> Occupied:
        if not isinstance(tensor := whole.values, SparseTensor):
            return cls(whole, whole)
        budget.check(sorting_bytes(tensor) + entry_bytes(tensor), "finding the empty slices")
        entries, ownership = tensor._entries, whole.ownership
        held = [np.unique(column) for column in entries.columns.values()]
        # All processes must decide alike, since a new tensor's norm is found collectively.
        if whole.group.sum(sum(map(len, held))) > _WORTH_RENUMBERING * whole.group.sum(sum(whole.shape)):
            return cls(whole, whole)
        # The rows keep their order, so the entries stay sorted, and owned rows still come before borrowed ones.
        columns = {
            mode: held[mode].searchsorted(column).astype(coordinate_type(len(held[mode])))
            for mode, column in entries.columns.items()
        }
        values = SparseTensor._of(Entries(tuple(map(len, held)), columns, entries.values))
        owned = [rows[rows < count] for rows, count in zip(held, ownership.owned, strict=True)]
        halos = {
            mode: halo._replace(lent_rows=held[mode].searchsorted(halo.lent_rows))
            for mode, halo in ownership.halos.items()
        }
        indices = {mode: numbers[held[mode]] for mode, numbers in ownership.indices.items()}
        ownership = replace(ownership, owned=tuple(map(len, owned)), indices=indices, halos=halos)
        mask = values.with_values(whole.mask.values) if isinstance(whole.mask, SparseTensor) else None
        return cls(whole, replace(whole, values=values, mask=mask, given_ownership=ownership), owned)

    def restricted(self, factors: Sequence[Array]) -> Sequence[Array]:
        return [factor[rows] for factor, rows in zip(factors, self.rows, strict=True)] if self.rows else factors

    def expanded(self, factors: Sequence[Array]) -> Sequence[Array]:
        """Return the factors with a row of zeros put back for each empty slice."""
        if not self.rows:
            return factors
        matrices = [np.zeros((count, factors[0].shape[1]), factors[0].dtype) for count in self.whole.ownership.owned]
        for matrix, rows, factor in zip(matrices, self.rows, factors, strict=True):
            matrix[rows] = factor
        return matrices
