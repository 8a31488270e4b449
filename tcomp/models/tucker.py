"""`TuckerModel`, what `tucker` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tcomp.errors import ShapeError
from tcomp.models.fitted import Fitted
from tcomp.models.unpacking import Unpacking
from tcomp.optional import require
from tcomp.tensor.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class TuckerModel(Unpacking, Fitted):
    """A small tensor times a matrix along each of its modes. It unpacks as `core, factors`."""

    _PARTS = "core", "factors"

    core: Array
    factors: list[Array]

    def __post_init__(self) -> None:
        shapes = [np.shape(factor) for factor in self.factors]
        if not shapes or [shape[1:] for shape in shapes] != [(rank,) for rank in np.shape(self.core)]:
            raise ShapeError(f"a core of shape {np.shape(self.core)} does not fit factors of shapes {shapes}")
        super().__post_init__()

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(self.core.shape)

    def predict(self, coords: Any) -> Any:
        """Return the model's values at zero-based `coords` or at labels, as `CPModel.predict` does."""
        return self._predicted(coords, self._values_at, self.core[0].size)

    def _values_at(self, cells: Array) -> Array:
        first, *others = (factor[row] for factor, row in zip(self.factors, cells, strict=True))
        left = np.tensordot(first, self.core, 1)
        for rows in others:
            left = np.einsum("nr...,nr->n...", left, rows)
        return left

    def todense(self) -> Array:
        dense, partial = self._dense_zeros(self.core), self.core
        for factor in self.factors[:-1]:  # Each product takes the first axis, and adds its own at the end.
            partial = np.tensordot(partial, factor, (0, 1))
        np.matmul(partial.reshape(len(partial), -1).T, self.factors[-1].T, out=dense.reshape(-1, self.shape[-1]))
        return dense

    def to_pyttb(self) -> Any:
        """Return the model as a `pyttb.ttensor`."""
        pyttb = require("pyttb", "to_pyttb")
        core, *factors = (np.array(array, np.float64, order="F") for array in (self.core, *self._whole().factors))
        return pyttb.ttensor(pyttb.tensor(core), factors)

    def to_tensorly(self) -> Any:
        """Return the model as a `TuckerTensor` of TensorLy's current backend."""
        tensorly = require("tensorly", "to_tensorly")
        core, *factors = (tensorly.tensor(array.copy()) for array in (self.core, *self._whole().factors))
        return tensorly.tucker_tensor.TuckerTensor((core, factors))

    def __repr__(self) -> str:
        return f"TuckerModel(shape={self.shape}, ranks={self.ranks}, fit={self.fit}, iterations={self.iterations})"
