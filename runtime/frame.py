"""The argument arrays and buffers that one run of a program sets up and later runs reuse."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tcomp.ir.levels import Format
from tcomp.ir.parameters import Parameter, Role
from tcomp.runtime.lengths import Lengths
from tcomp.tensor.arrays import Array, address, aligned_empty, compact_empty
from tcomp.tensor.storage import Storage

Slot = tuple[str, int]  # The type and number of a buffer for dense intermediates that are never live together.


class Arguments:
    """A kernel's array of arguments. Those that come from lengths and packed copies are set only when these change."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._places = {(found.role, found.owner, found.depth): place for place, found in enumerate(parameters)}
        self.words = (ctypes.c_int64 * (len(parameters) + 1))()
        self.address = ctypes.addressof(self.words)
        self.phases: dict[str, Callable[[], None]] = {}  # each runs all its tasks on these arguments
        self.quick: set[str] = set()  # the phases that have ended so soon that they need not be watched
        self.lengths: Mapping[str, int] | None = None
        self.formats: list[tuple[str, Format]] = []  # each sparse operand's source, and its format at these lengths
        self.shape: tuple[int, ...] = ()  # of the result
        self.block_shape: tuple[int, ...] = ()  # of the result's dense block, as the kernel writes it
        self.serials: list[int] | None = None  # identify the packed levels that the arguments point into
        self.task_table: Array | None = None
        self.offsets: Array | None = None  # where each task's entries start in a sparse result
        self.stop = np.zeros(1, np.int64)
        self.point(self.stop, "stop")

    def give(self, word: int, role: Role, owner: str = "", depth: int = 0) -> None:
        """Set an argument. If the kernel has no parameter for it, it goes to the last word, which is spare."""
        self.words[self._places.get((role, owner, depth), -1)] = word

    def point(self, array: Array | None, role: Role, owner: str = "", depth: int = 0) -> None:
        if array is not None:
            self.give(address(array), role, owner, depth)


@dataclass
class Frame:
    """The reusable state of one run. Runs that overlap in time each need their own."""

    arguments: dict[str, Arguments] = field(default_factory=dict)
    buffers: dict[object, Array] = field(default_factory=dict)
    nbytes: int = 0
    lengths: Lengths = field(default_factory=lambda: Lengths({}, {}))  # of the latest run
    dense: dict[str, Array] = field(default_factory=dict)  # where each dense intermediate is written
    # For each sparse intermediate, the tensor of the latest run if it was kept, with the arrays that its kernel writes.
    sparse: dict[str, tuple[Storage, list[Array]] | None] = field(default_factory=dict)

    def buffer(self, key: object, count: int, dtype: str, empty: Callable[..., Array] = aligned_empty) -> Array:
        found = self.buffers.get(key)
        if found is None or len(found) < count:
            self.nbytes -= 0 if found is None else found.nbytes
            found = self.buffers[key] = empty((count,), np.dtype(dtype))
            self.nbytes += found.nbytes
        return found

    def fit(self, lengths: Lengths, slots: Mapping[Slot, Sequence[str]], sparse: Sequence[str]) -> None:
        """Take on new lengths, and lay out the dense intermediates that share each slot."""
        for slot, names in slots.items():
            counts = [math.prod(lengths.shapes[name]) for name in names]
            buffer = self.buffer(slot, max(counts), slot[0], compact_empty)
            for name, count in zip(names, counts, strict=True):
                self.dense[name] = buffer[:count].reshape(lengths.shapes[name])
        for name in sparse:
            self.sparse.setdefault(name, None)
        self.lengths = lengths

    def keep(self, name: str, storage: Storage, written: list[Array]) -> None:
        self.sparse[name] = storage, written
        self.nbytes += sum(array.nbytes for array in written)

    def forget(self, name: str) -> None:
        if kept := self.sparse.get(name):
            self.sparse[name] = None
            self.nbytes -= sum(array.nbytes for array in kept[1])
