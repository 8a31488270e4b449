"""Choosing one of a file's variables. Only the chosen one is loaded."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from tokenize import TokenError
from typing import Any

import numpy as np

from tcomp.errors import FileFormatError, MemoryLimitError, OptionError, TcompError
from tcomp.io.notices import notify
from tcomp.io.request import Request
from tcomp.ir.units import format_bytes, format_shape
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import checked_shape, numeric_array

DENSE, SPARSE = "dense", "sparse"
_MOST_LISTED = 20
_ALWAYS_FITS = 1 << 28  # bytes
# No library documents what it raises for a damaged file, and they differ.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, ArithmeticError, OSError, EOFError, RuntimeError, SyntaxError),
    *(UnboundLocalError, TokenError, zlib.error, zipfile.BadZipFile),
)


@dataclass(frozen=True)
class Variable:
    name: str
    kind: str  # `DENSE`, `SPARSE`, or the file's own word for it
    shape: tuple[int, ...] | None = None
    load: Callable[[], Any] | None = None  # None if it does not hold numbers
    is_auxiliary: bool = False  # Coordinates, and the parts of another variable, are read only by name.

    def __str__(self) -> str:
        return f"{self.name} ({format_shape(self.shape)} {self.kind})" if self.shape else f"{self.name} ({self.kind})"

    @property
    def long_axes(self) -> int:
        return sum(length > 1 for length in self.shape) if self.shape and all(self.shape) else 0


def chosen(variables: Sequence[Variable], request: Request) -> Any:
    """Load the variable that was named, or else the only candidate in the file, or in the struct or group named."""
    wanted = request.variable
    for variable in variables:
        if variable.name == wanted and variable.load:
            return variable.load()
    within = [variable for variable in variables if wanted is None or is_within(variable.name, wanted)]
    if wanted is not None and not within:
        raise OptionError(f"{request.path} has no variable {wanted!r}; it holds {_listed(variables)}")
    numeric = [variable for variable in within if variable.load and not variable.is_auxiliary]
    vectors = [variable for variable in numeric if variable.long_axes == 1]
    candidates = [variable for variable in numeric if variable.long_axes > 1] or vectors
    if not candidates and len(within) == 1:  # Beside anything else, a lone number is not the data.
        candidates = numeric
    if not candidates:
        problem = "holds no tensor" if wanted is None else f"holds no tensor as {wanted!r}"
        advice = f"; to read a part, {_advice(parts[0])}" if (parts := [one for one in within if one.load]) else ""
        raise FileFormatError(f"{request.path} {problem}, only {_listed(within)}{advice}")
    if len(candidates) > 1:
        largest = max(candidates, key=lambda variable: math.prod(variable.shape or ()))
        raise OptionError(f"{request.path} holds several tensors: {_listed(candidates)}; {_advice(largest)}")
    (only,) = candidates
    assert only.load
    is_matrix = only.kind == DENSE and only.long_axes == 2
    if is_matrix and vectors and request.group.leads:  # It could be a list of coordinates, beside their values.
        notify(f"{request.path}: read {only}, and left out {_listed(vectors)}; to confirm it, {_advice(only)}")
    return only.load()


def is_within(name: str, outer: str) -> bool:
    return name.startswith(outer) and name[len(outer) :][:1] in ("", ".", "{", "(", "/")


def _listed(variables: Sequence[Variable]) -> str:
    more = f", and {len(variables) - _MOST_LISTED:,} more" if len(variables) > _MOST_LISTED else ""
    return ", ".join(map(str, variables[:_MOST_LISTED])) + more or "nothing"


def _advice(example: Variable) -> str:
    return f"name one, as in variable={example.name!r} (--variable, or FILE:NAME)"


def check_fits(shape: Sequence[int], item_size: int, what: str) -> None:
    """Refuse an array before it is allocated. A compressed file can be tiny, and still describe a vast one."""
    if (size := math.prod(map(int, shape)) * item_size) > _ALWAYS_FITS:
        from tcomp.runtime import host  # It is slow to import.

        if size > (limit := host.memory()):
            needed = f"{format_shape(tuple(shape))} needs {format_bytes(size)}"
            raise MemoryLimitError(f"{what}: an array of {needed}, and this machine has {format_bytes(limit)}")


def dense(array: Array, request: Request) -> Array:
    checked_shape(array.shape or (1,))
    return request.cast(numeric_array(np.atleast_1d(array), str(request.path)))


@contextlib.contextmanager
def refusing_damage(request: Request, what: str) -> Iterator[None]:
    try:
        yield
    except TcompError:
        raise
    except _DAMAGE as error:
        raise FileFormatError(f"{request.path} is cut off or damaged, or is not {what} ({error})") from None
