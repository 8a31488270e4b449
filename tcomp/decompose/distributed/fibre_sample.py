"""Counting on a sample how a grid would split a tensor's fibres. Each piece costs a process what a whole one does."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tcomp.ir.limits import MAX_PROCESSES
from tcomp.processes.all_to_all import AllToAll
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.arrays import Array, sorted_distinct
from tcomp.tensor.hashing import Columns, hashed, joined, scrambled

_PROCESS_BITS = math.ceil(math.log2(MAX_PROCESSES))


class FibreSample:
    """All entries of a `share` of the fibres. A fibre has the entries that agree on `modes`; for one mode, a slice.

    The fibres are chosen by hash, so the counts do not depend on which process holds which entry.
    """

    def __init__(self, columns: Columns, modes: Sequence[int], share: float, group: ProcessGroup) -> None:
        def chosen(part: slice, chunk: Columns) -> Array:
            hashes = scrambled(hashed({mode: chunk[mode] for mode in modes}, np.uint32))
            return np.asarray(part.start + np.flatnonzero(hashes <= int(min(share, 1) * (2**32 - 1))))

        places, self._group = joined(chosen, columns), group
        self._columns = {mode: column[places] for mode, column in columns.items()}
        hashes = scrambled(hashed({mode: self._columns[mode] for mode in modes}, np.uint64))
        self._fibres = (hashes >> (_PROCESS_BITS + 1)).astype(np.int64)
        self.count = int(self.pieces(lambda _: np.zeros(len(places), np.int64), 1)[0])

    def pieces(self, place: Callable[[Columns], Array], processes: int) -> Array:
        """Return how many of the sampled fibres each process would touch, if `place` gave each entry its process."""
        pairs = sorted_distinct(self._fibres << _PROCESS_BITS | place(self._columns))
        pairs = sorted_distinct(AllToAll(self._group, (pairs >> _PROCESS_BITS) % self._group.size).send(pairs))
        return self._group.sum(np.bincount(pairs % (1 << _PROCESS_BITS), minlength=processes))
