"""Combining the values of the rows that have the same labels."""

from collections.abc import Sequence

import numpy as np

from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries

AGGREGATES = ("sum", "mean", "count", "min", "max")
_EXTREMA = {"min": np.minimum, "max": np.maximum}


def aggregated(shape: tuple[int, ...], indices: Sequence[Array], values: Array, agg: str) -> Entries:
    """For a count, the values must all be 1."""
    if agg in ("sum", "count") or not len(values):
        return Entries.from_unsorted(shape, dict(enumerate(indices)), values)
    order = np.lexsort(indices[::-1])
    cells = np.array(indices)[:, order]
    starts = np.flatnonzero(np.diff(cells, prepend=-1).any(axis=0))
    combined = _EXTREMA.get(agg, np.add).reduceat(values[order], starts)
    if agg == "mean":
        combined /= np.diff(starts, append=len(values))
    return Entries.from_unsorted(shape, dict(enumerate(cells[:, starts])), combined)
