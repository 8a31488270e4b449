"""Timestamps and durations to the nanosecond. DuckDB's usual types stop at microseconds."""

import numpy as np

from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import nanoseconds

_COARSE_UNITS = {"M": ("D", "m", "s"), "m": ("D", "h", "m", "s", "ms")}


def is_finer_than_microseconds(times: Array) -> bool:
    in_nanoseconds = times.dtype.kind in "mM" and np.datetime_data(times.dtype)[0] == "ns"
    return in_nanoseconds and bool((times[~np.isnat(times)].view(np.int64) % 1000).any())


def with_nanoseconds(moments: Array, extra: Array) -> Array | None:
    """Add nanoseconds to timestamps in microseconds. Return None if a sum is outside the range of datetime64[ns]."""
    if not extra.any():
        return moments
    counts = [count + more for count, more in zip(nanoseconds(moments), extra.tolist(), strict=True)]
    return np.array(counts, "datetime64[ns]") if max(map(abs, counts)) < 2**63 else None


def coarsened(labels: Array) -> Array:
    """Convert timestamps and durations to the longest unit that loses nothing, so that a day prints as a day."""
    for unit in _COARSE_UNITS.get(labels.dtype.kind, ()):
        if ((coarse := labels.astype(f"{labels.dtype.kind}8[{unit}]")) == labels).all():
            return coarse
    return labels
