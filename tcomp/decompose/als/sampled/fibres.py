"""Finds the entries of given fibres, without a pass over the tensor."""

import math
from typing import Any

import numpy as np

from tcomp.decompose.budget import Budget
from tcomp.tensor.arrays import Array, bits_for
from tcomp.tensor.entries import Entries
from tcomp.tensor.hashing import Columns, chunks, hashed

_WORD = 64
_GATHERING_BYTES = 64  # for each entry found: its position, coordinate and value, and temporary copies of them


class FibreIndex:
    """One sorted word for each entry, with the key of its fibre along `mode` above its position in the tensor.

    The entries themselves are not reordered, since most are never drawn. A key is the fibre's number if that fits, and
    otherwise a hash of its coordinates.
    """

    def __init__(self, entries: Entries, mode: int) -> None:
        self._entries, self._mode = entries, mode
        self.others = {axis: column for axis, column in entries.columns.items() if axis != mode}
        self._position_bits = bits_for(len(entries.values))
        self._is_hashed = math.prod(entries.shape[axis] for axis in self.others) << self._position_bits > 1 << _WORD
        self._words = np.empty(len(entries.values), np.uint64)
        for part, fibres in chunks(self.others):
            keys = self._keys(fibres)
            self._words[part] = keys | np.arange(part.start, part.start + len(keys), dtype=np.uint64)
        if self._is_hashed or mode != len(entries.shape) - 1:  # The tensor is stored by the last mode's fibres.
            self._words.sort()

    def _keys(self, fibres: Columns) -> Array:
        if self._is_hashed:
            keys = hashed(fibres, np.uint64) >> self._position_bits
        else:
            keys = np.zeros(len(next(iter(fibres.values()))), np.uint64)
            for axis, column in fibres.items():
                keys *= self._entries.shape[axis]
                keys += column.astype(np.uint64)
        keys <<= self._position_bits
        return keys

    def matrix(self, fibres: Columns, budget: Budget) -> Any:
        """Return a CSR matrix of float64, with a row for each fibre. `fibres` has their coordinates, by other mode."""
        from scipy.sparse import csr_array

        keys, low_bits = self._keys(fibres), np.uint64((1 << self._position_bits) - 1)
        firsts = self._words.searchsorted(keys)
        counts = self._words.searchsorted(keys | low_bits, "right") - firsts
        starts = np.append(0, counts.cumsum())
        budget.check(_GATHERING_BYTES * int(starts[-1]), "the drawn fibres", "raise memory_limit, or lower samples")
        places = np.repeat(firsts - starts[:-1], counts) + np.arange(starts[-1])
        positions = (self._words.take(places) & low_bits).view(np.int64)
        if self._is_hashed:  # Another fibre may have the same key.
            is_own = np.ones(len(positions), bool)
            for axis, column in self.others.items():
                is_own &= column.take(positions) == np.repeat(fibres[axis], counts)
            positions, starts = positions[is_own], np.append(0, is_own.cumsum())[starts]
        values = self._entries.values.take(positions).astype(np.float64, copy=False)
        coordinates = self._entries.columns[self._mode].take(positions).astype(np.int64)
        return csr_array((values, coordinates, starts), (len(keys), self._entries.shape[self._mode]))
