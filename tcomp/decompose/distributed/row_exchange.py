"""Expand and fold: moving the rows that a process touches and another owns.

Borrowed rows lie together by owner, so MPI reads and writes them in place. Only lent rows pass through a buffer.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np

from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.decompose.routine import BoundRoutine, Routine, whole
from tcomp.ir.loops import INDEX, ZERO, Expr, Prefetch, load
from tcomp.ir.machine import Target
from tcomp.processes.all_to_all import by_process
from tcomp.processes.group import Message
from tcomp.tensor.arrays import Array, aligned_empty

_LANES, _ROWS_AHEAD = 8, 4


class RowExchange:
    """The messages for one matrix, made once. `first_rows` says where in it each mode's rows begin."""

    def __init__(self, ownership: RowOwnership, matrix: Array, first_rows: Mapping[int, int], target: Target) -> None:
        self._group = ownership.group
        self._borrowed: list[Message] = []
        self._lent: list[Message] = []
        self._copies: dict[bool, BoundRoutine] = {}
        if not ownership.halos:
            return
        *_, length, width = matrix.shape  # a sparse tensor's factors are a single panel
        matrix, halos = matrix.reshape(length, width), [ownership.halos[mode] for mode in first_rows]
        places = [first + halo.lent_rows for first, halo in zip(first_rows.values(), halos, strict=True)]
        buffer = aligned_empty((sum(map(len, places)), width), matrix.dtype)
        parts = np.split(buffer, np.cumsum([len(rows) for rows in places])[:-1])
        for (mode, first), halo, part in zip(first_rows.items(), halos, parts, strict=True):
            self._borrowed += by_process(matrix[first + ownership.owned[mode] :], halo.borrowed_counts)
            self._lent += by_process(part, halo.lent_counts)
        ahead = np.concatenate([*places, np.zeros(_ROWS_AHEAD, np.int64)])
        for adding in (False, True):
            routine = _copy(matrix.dtype.name, width, adding)
            self._copies[adding] = routine.bind(target, 1, matrix=matrix, buffer=buffer, places=ahead)

    def expand(self) -> None:
        """Bring the borrowed rows up to date."""
        if self._copies:
            with self.expanding():
                pass

    def expanding(self) -> AbstractContextManager[None]:
        """As `expand`, while a block runs that does not touch the borrowed rows."""
        if not self._copies:
            return nullcontext()
        self._copies[False]()
        return self._group.swapping(self._lent, self._borrowed)

    def fold(self) -> None:
        """Add the borrowed rows to their owners' rows, in the order of the processes."""
        if self._copies:
            self._group.swap(self._borrowed, self._lent)
            self._copies[True]()


@cache
def _copy(dtype: str, width: int, adding: bool) -> Routine:
    """Copy the lent rows to the buffer, or add the buffer to them."""
    code = Routine("fold" if adding else "expand")
    length, count = code.numbers("length", "count")
    matrix, buffer = code.array("matrix", length, width, dtype=dtype), code.array("buffer", count, width, dtype=dtype)
    places = code.array("places", count + _ROWS_AHEAD, dtype=INDEX.name)

    def row_at(place: Expr) -> Expr:
        return matrix + load(places + place) * width

    def move(column: Expr, lanes: int) -> None:
        code.add(Prefetch(later + column, 1))
        if adding:
            code.store(row + column, load(slot + column, lanes), "+")
        else:
            code.store(slot + column, load(row + column, lanes))

    with code.for_("place", ZERO, count) as place:
        row, later = code.let("row", row_at(place)), code.let("later", row_at(place + _ROWS_AHEAD))
        slot = code.let("slot", buffer + place * width)
        with code.for_("vector", ZERO, whole(width // _LANES)) as vector:
            move(vector * _LANES, _LANES)
        if width % _LANES:
            move(whole(width - width % _LANES), width % _LANES)
    return code
