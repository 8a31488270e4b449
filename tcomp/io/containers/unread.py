"""An array that is left in its file, so that each process of a job can read its own box."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import Labels


@dataclass(frozen=True, repr=False)
class UnreadArray:
    """A subscript reads those cells. NumPy's conversion reads them all."""

    shape: tuple[int, ...]
    _read: Callable[[Any], Array]
    _labels: Labels | None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._read((slice(1),) * self.ndim).dtype

    def __getitem__(self, key: Any) -> Array:
        return self._read(key)

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        return np.asarray(self._read(()), dtype)

    def __repr__(self) -> str:
        return f"<an array of shape {self.shape}, not yet read>"
