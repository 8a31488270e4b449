"""The argument arrays and scratch buffers that one run of a program sets up and later runs reuse."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tcomp.ir.levels import Format
from tcomp.ir.parameters import Parameter, Role
from tcomp.runtime.lengths import Lengths
from tcomp.tensor.arrays import Array, address, aligned_empty


class Arguments:
    """A kernel's array of arguments. Those that come from packed copies are set only when the copies change."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._slots = {(found.role, found.owner, found.depth): slot for slot, found in enumerate(parameters)}
        self._words = (ctypes.c_int64 * len(parameters))()
        self.address = ctypes.addressof(self._words)
        self.lengths: Mapping[str, int] | None = None  # those that the arguments hold
        self.serials: list[int] | None = None  # identify the packed copies that the arguments point into
        self.formats: dict[str, Format] = {}  # the sparse operands' formats, fitted to those lengths
        self.shape: tuple[int, ...] = ()  # of the result
        self.block_shape: tuple[int, ...] = ()  # of the result's dense block, as the kernel writes it
        self.task_table: Array | None = None
        self.offsets: Array | None = None  # where each task's entries start in a sparse result
        self.stop = np.zeros(1, np.int64)
        self.is_quick = False  # whether a phase on these copies ended so soon that it can skip `run_watched`
        self.point(self.stop, "stop")

    def give(self, word: int, role: Role, owner: str = "", depth: int = 0) -> None:
        """Set an argument. This does nothing if the kernel does not use it, and so has no parameter for it."""
        if (slot := self._slots.get((role, owner, depth))) is not None:
            self._words[slot] = word

    def point(self, array: Array | None, role: Role, owner: str = "", depth: int = 0) -> None:
        if array is not None:
            self.give(address(array), role, owner, depth)


@dataclass
class Frame:
    """The reusable state of one run. Runs that overlap in time each need their own."""

    arguments: dict[str, Arguments] = field(default_factory=dict)
    buffers: dict[object, Array] = field(default_factory=dict)
    nbytes: int = 0
    lengths: Lengths = field(default_factory=lambda: Lengths({}, {}))  # of the run in progress

    def buffer(self, key: object, count: int, dtype: str, empty: Callable[..., Array] = aligned_empty) -> Array:
        found = self.buffers.get(key)
        if found is None or len(found) < count:
            found = self.buffers[key] = empty((count,), dtype)
            self.nbytes += found.nbytes
        return found
