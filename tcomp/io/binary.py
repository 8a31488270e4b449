"""A binary file as a run of arrays, each checked against the file's size before it is touched."""

import mmap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from tcomp.errors import FileFormatError
from tcomp.formats.arrays import Array
from tcomp.io.streams import Stream, reading
from tcomp.processes.group import Group

_WRITTEN_AT_ONCE = 1 << 20


class BinaryFile:
    def __init__(self, path: Path) -> None:
        self.path, self._position = path, 0
        with reading(path) as stream:
            empty = not path.stat().st_size  # cannot be mapped
            self._bytes = b"" if empty else mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)

    def error(self, problem: str) -> FileFormatError:
        return FileFormatError(f"{self.path}: {problem}")

    def take(self, dtype: DTypeLike, count: int, alignment: int = 1) -> Array:
        """The next `count` items, as a read-only view of the file."""
        start = self._position + -self._position % alignment
        self._position = start + count * np.dtype(dtype).itemsize
        if self._position > len(self._bytes):
            needed = f"its header needs {self._position:,} or more"
            raise self.error(f"the file has {len(self._bytes):,} bytes, but {needed}; was it cut off?")
        return np.frombuffer(self._bytes, dtype, count, start)

    def own_entries(self, shape: tuple[int, ...], arrays: Sequence[Array], group: Group) -> list[Array]:
        """This process's even share of the columns and the values. The rest of the file is never touched.

        It checks that nothing is left over, and that no index could take a kernel out of bounds.
        """
        if self._position < len(self._bytes):
            raise self.error(f"the file has {len(self._bytes):,} bytes, but its header accounts for {self._position:,}")
        share = group.even_share(len(arrays[0]))
        own = [array[share.start : share.stop] for array in arrays]
        for mode, (column, length) in enumerate(zip(own, shape, strict=False)):
            unsigned = column.view(column.dtype.str.replace("i", "u"))
            if len(column) and int(unsigned.max()) >= length:
                entry = int(unsigned.argmax())
                problem = f"has index {column[entry]} in mode {mode}, whose length is {length}"
                raise self.error(f"entry {share[entry]} {problem}")
        return own


def write_array(stream: Stream, array: Array, dtype: DTypeLike) -> None:
    for start in range(0, len(array), _WRITTEN_AT_ONCE):
        stream.write(array[start : start + _WRITTEN_AT_ONCE].astype(dtype, copy=False).tobytes())
