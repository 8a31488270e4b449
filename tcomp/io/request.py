"""What the caller of `read` asked for, and the last steps that every reader shares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tcomp.arguments import flag
from tcomp.errors import OptionError
from tcomp.io.notices import counted, notify
from tcomp.models.fitted import Fitted
from tcomp.processes.all_to_all import AllToAll
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.processes.helpers import by_chunks
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.checks import checked_shape, number_type
from tcomp.tensor.entries import Entries
from tcomp.tensor.hashing import hashed, scrambled
from tcomp.tensor.labels import Labels
from tcomp.tensor.sparse_tensor import SparseTensor

Data = SparseTensor | Fitted | Array


@dataclass(frozen=True)
class Request:
    path: Path
    shape: tuple[int, ...] | None
    index_base: int | tuple[int, ...] | None
    dtype: np.dtype[Any] | None
    group: ProcessGroup = ALONE  # each of its processes reads a portion
    matrix_by: str | None = None
    variable: str | None = None
    has_values: bool = True

    @classmethod
    def checked(
        cls,
        path: Path,
        shape: Sequence[int] | None,
        index_base: int | Sequence[int] | None,
        dtype: DTypeLike | None,
        group: ProcessGroup,
        matrix_by: str | None,
        variable: str | None,
        values: bool,
    ) -> Request:
        if not isinstance(variable, str | None):
            raise OptionError(f"variable must be a name, not {variable!r}")
        if matrix_by not in (None, "rows", "columns"):
            raise OptionError(f"matrix_by must be 'rows' or 'columns', not {matrix_by!r}")
        if index_base is not None and not np.isin(index_base, (0, 1)).all():
            raise OptionError(f"index_base must be 0 or 1, or one of those for each mode, not {index_base!r}")
        bases = None if index_base is None else np.asarray(index_base, int).tolist()
        lengths = None if shape is None else checked_shape(shape)
        base = tuple(bases) if isinstance(bases, list) else bases
        return cls(
            path,
            lengths,
            base,
            checked_dtype(dtype),
            group,
            matrix_by,
            variable and variable.lstrip("/"),
            flag("values", values),
        )

    @property
    def wants_integers(self) -> bool:
        return self.dtype is not None and self.dtype.kind in "iu"

    def refuse_matrix_by(self) -> None:
        if self.matrix_by is not None:
            raise OptionError(f"matrix_by is for a Tensor Toolbox 'matrix', and {self.path} is not one")

    def refuse_no_values(self) -> None:
        if not self.has_values:
            raise OptionError(f"values=False (--no-values) is for bare lines of indices, and {self.path} is not that")

    def cast(self, values: Array) -> Array:
        return cast(values, self.dtype, str(self.path))

    def sparse(
        self, shape: tuple[int, ...], columns: Sequence[Array], values: Array, labels: Labels | None = None
    ) -> SparseTensor:
        """Build a tensor from entries that lie inside the shape, summing repeats. Sorted arrays are not copied.

        With several processes, each returns a portion of the tensor, and no cell is in two portions.
        """
        group, count = self.group, len(values)
        narrow = {mode: column.astype(coordinate_type(shape[mode]), copy=False) for mode, column in enumerate(columns)}
        if _is_globally_sorted(columns, group):
            entries = Entries(shape, narrow, values)
        else:
            entries = self._summed(shape, *(_by_hash(narrow, values, group) if group.size > 1 else (narrow, values)))
        if repeats := group.sum(count - len(entries.values)):
            notify(f"{self.path}: summed {counted(repeats, 'duplicate entry', 'duplicate entries')}")
        return SparseTensor._of(Entries(shape, entries.columns, self.cast(entries.values)), labels)

    def _summed(self, shape: tuple[int, ...], columns: dict[int, Array], values: Array) -> Entries:
        """Sort the entries and sum the repeats. An int64 overflow is detected by summing again in floats."""
        entries = Entries.from_unsorted(shape, columns, values)
        if values.dtype == np.int64 and len(entries.values) < len(values):
            rough = Entries.from_unsorted(shape, columns, values.astype(np.float64))
            if (np.abs(rough.values - entries.values) > 2**63).any():
                raise OptionError(f"{self.path} has duplicate entries whose sum is too large for int64")
        return entries


def checked_dtype(dtype: DTypeLike | None) -> np.dtype[Any] | None:
    if dtype is None:
        return None
    if (found := number_type(dtype)) is None:
        raise OptionError(f"dtype must be a number type such as 'float32', not {dtype!r}")
    return found.newbyteorder("=")


def cast(values: Array, dtype: np.dtype[Any] | None, source: str) -> Array:
    """Convert the values to `dtype`. A float type may round them, but any other change is refused."""
    if dtype is None or dtype == values.dtype:
        return values
    with np.errstate(all="ignore"):
        result = (values if dtype.kind == "c" else values.real).astype(dtype)
    lost = np.isfinite(values) & ~np.isfinite(result) if dtype.kind in "fc" else result != values
    if values.dtype.kind == "c" and dtype.kind != "c":
        lost |= values.imag != 0
    if lost.any():
        raise OptionError(f"{source} holds the value {values[lost][0]}, which dtype {dtype} cannot")
    return result


def _by_hash(columns: dict[int, Array], values: Array, group: ProcessGroup) -> tuple[dict[int, Array], Array]:
    """Redistribute the entries by a hash of their coordinates, so that all repeats of a cell reach one process."""
    delivery = AllToAll(group, scrambled(hashed(columns, np.uint32)) % group.size)
    return {mode: delivery.send(column) for mode, column in columns.items()}, delivery.send(values)


def _is_globally_sorted(columns: Sequence[Array], group: ProcessGroup) -> bool:
    """Return whether the entries are sorted and without repeats when the portions are joined in process order."""
    ends = [tuple(int(column[place]) for column in columns) for place in (0, -1) if len(columns[0])]
    portions = [portion for portion in group.allgather(ends) if portion]
    in_order = all(before[1] < after[0] for before, after in pairwise(portions))
    return in_order and not group.any(not _is_sorted(columns))


def _is_sorted(columns: Sequence[Array]) -> bool:
    """Return whether the entries are sorted and without repeats. No sort key is built, which saves memory."""

    def rises(chunk: slice) -> bool:
        later = np.False_
        for column in reversed(columns):
            part = column[chunk.start : chunk.stop + 1]
            later = (part[1:] > part[:-1]) | ((part[1:] == part[:-1]) & later)
        return bool(later.all())

    return all(by_chunks(rises, len(columns[0])))
