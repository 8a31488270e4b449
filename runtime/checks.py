"""Deciding whether a checked value is computed again as written, and warning of what that decision costs.

A warning's text holds nothing that changes between calls, so that Python shows it once for each place.
"""

import cmath
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tcomp.errors import AccuracyWarning, LimitError, MemoryLimitError, PerformanceWarning
from tcomp.ir.instructions import AFFORDABLE_CYCLES, Check, Effort, lost_digits
from tcomp.runtime.lengths import shape_of
from tcomp.tensor.storage import Storage
from tcomp.warning import warn_caller

_CHECKED_AT_ONCE = 1 << 16  # elements, whose flags stay in the cache
_FAR_SLOWER, _NOTICEABLE_CYCLES = 10, 1e7


def must_compute_again(check: Check, values: Mapping[str, Any]) -> bool:
    value = check.value
    if not _is_finite(values[value.name]):
        cause = "holds a NaN or an infinity"
    elif not value.margin or _keeps_its_digits(values[value.margin].item()):
        return False
    elif _is_affordable(check, values):
        cause = "has lost more than half its digits, since its terms cancel"
    else:
        warn_caller(lost_digits(value.name, value.type.dtype), AccuracyWarning)
        return False
    effort = check.as_written().effort
    if effort and effort.slowdown > _FAR_SLOWER and _cycles(effort, values) > _NOTICEABLE_CYCLES:
        message = f"{value.name} was rewritten for speed but {cause}; computing it again as written is far slower"
        warn_caller(message, PerformanceWarning)
    return True


def _is_finite(datum: Any) -> bool:
    flat = (datum.entries().values if isinstance(datum, Storage) else datum).ravel("K")
    if flat.size == 1:
        return cmath.isfinite(flat.item())
    for start in range(0, flat.size, _CHECKED_AT_ONCE):
        flags = np.isfinite(flat[start : start + _CHECKED_AT_ONCE])
        if not flags[flags.argmin()]:  # This is quicker than `all`.
            return False
    return True


def _keeps_its_digits(margin: complex) -> bool:
    return cmath.isfinite(margin) and margin.real + margin.imag >= 0


def _is_affordable(check: Check, values: Mapping[str, Any]) -> bool:
    try:
        effort = check.as_written().effort
    except (MemoryLimitError, LimitError):
        return False
    return effort is not None and _cycles(effort, values) <= AFFORDABLE_CYCLES


def _cycles(effort: Effort, values: Mapping[str, Any]) -> float:
    return math.prod((shape_of(values[name])[axis] for name, axis in effort.axes), start=effort.cycles)
