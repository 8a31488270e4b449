"""Checks on simple arguments. Each returns a plain Python value, or raises an error that names the argument."""

import math
from collections.abc import Collection, Sequence
from numbers import Integral, Real

import numpy as np

from tcomp.errors import OptionError


def whole_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def one_of(name: str, value: object, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def flag(name: str, value: object) -> bool:
    """Accept only booleans, 0 and 1. A string in particular is refused, since Python treats "False" as true."""
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise OptionError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def not_negative(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise OptionError(f"{name} must be a finite number that is not negative, not {value!r}")
    return float(value)


def mode_number(mode: object, order: int, names: Sequence[str] | None, what: str) -> int:
    """Return the number of a mode that is given by its number or its name. `what` names the argument."""
    if isinstance(mode, Integral) and not isinstance(mode, bool) and 0 <= int(mode) < order:
        return int(mode)
    if isinstance(mode, str) and names and mode in names:
        if names.count(mode) > 1:
            raise OptionError(f"{what} is {mode!r}, but {names.count(mode)} modes have that name; give its number")
        return names.index(mode)
    by_name = f" or one of {', '.join(map(repr, names))}" if names else ""
    unnamed = "; these modes have no names" if isinstance(mode, str) and not names else ""
    raise OptionError(f"{what} must be a number from 0 to {order - 1}{by_name}, not {mode!r}{unnamed}")
