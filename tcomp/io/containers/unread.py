"""An array that is left in its file, so that each process of a job can read its own box."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcomp.tensor.arrays import Array
from tcomp.tensor.foreign import is_data_array
from tcomp.tensor.labels import Labels, labels_of


@dataclass(frozen=True, repr=False, eq=False)
class UnreadArray:
    """A subscript reads those cells, with their labels. NumPy's conversion reads them all."""

    _outline: Any  # An array or a `DataArray` with this one's shape and labels, whose cells take no memory.
    _read: Callable[[Any], Array]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._outline.shape)

    @property
    def _labels(self) -> Labels | None:
        return labels_of(self._outline)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._read((slice(1),) * self.ndim).dtype

    def __getitem__(self, key: Any) -> Any:
        outline, cells = self._outline[key], self._read(key)
        return outline.copy(data=cells.reshape(outline.shape)) if is_data_array(outline) else cells

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        return np.asarray(self._read(()), dtype)

    def _rearranged(self, arrange: Callable[[Any], Any]) -> "UnreadArray":
        """Apply, without reading, a function that permutes a `DataArray`'s dimensions and adds some of length 1."""
        if (outline := arrange(self._outline)) is self._outline:
            return self
        own, dims = self._outline.dims, outline.dims
        added = [axis for axis, dim in enumerate(dims) if dim not in own]

        def read(key: tuple[slice, ...]) -> Array:
            key = key or (slice(None),) * len(dims)
            stored = self._read(tuple(key[dims.index(dim)] for dim in own))
            part = np.expand_dims(stored.transpose([own.index(dim) for dim in dims if dim in own]), added)
            return part[tuple(cut if axis in added else slice(None) for axis, cut in enumerate(key))]

        return UnreadArray(outline, read)

    def __repr__(self) -> str:
        return f"<an array of shape {self.shape}, not yet read>"
