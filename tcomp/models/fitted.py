"""What all models have in common: factor matrices, labels, and the record of the run that made them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from tcomp.errors import CoordinateError, MemoryLimitError, OperandError, OptionError, ShapeError
from tcomp.ir.caching import cached_property
from tcomp.ir.units import format_bytes, format_shape
from tcomp.models.lookup import Lookup, is_by_label
from tcomp.models.row_distribution import RowDistribution
from tcomp.optional import require
from tcomp.tensor.arrays import Array, read_only
from tcomp.tensor.labels import Labels, checked_labels, names_of

_GATHERED_AT_ONCE = 1 << 18  # numbers


class Iteration(NamedTuple):
    loss: float
    fit: float | None
    time: float  # seconds since the first iteration began


class _Factored:
    """It is no dataclass, so that each model can place `factors` among its own positional fields."""

    factors: list[Array]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fitted(_Factored):
    """A model fitted with `comm=` is distributed: its factors hold only the `rows` that this process owns."""

    loss: float | None = None  # for least squares, the sum of squared errors
    fit: float | None = None
    converged: bool = False
    seed: int | None = None
    history: tuple[Iteration, ...] = ()
    labels: Labels | None = None
    _distribution: RowDistribution | None = None

    def __post_init__(self) -> None:
        if isinstance(self.labels, Mapping):
            object.__setattr__(self, "labels", checked_labels(self.labels, self.shape))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._distribution.shape if self._distribution else tuple(len(factor) for factor in self.factors)

    @property
    def mode_names(self) -> tuple[str, ...] | None:
        return names_of(self.labels)

    @property
    def rows(self) -> tuple[Array, ...]:
        """For each mode, the ascending indices whose rows `factors` holds."""
        whole = (np.arange(len(factor)) for factor in self.factors)
        return tuple(map(read_only, self._distribution.rows if self._distribution else whole))

    @property
    def iterations(self) -> int:
        return len(self.history)

    def gather(self, root: int | None = None) -> Any:
        """Assemble the whole model. Every process calls this; all get the model, or only `root` and the rest None."""
        if (distribution := self._distribution) is None:
            return self
        with distribution.group.sharing_errors():
            if root is not None and root not in range(distribution.group.size):
                raise OptionError(
                    f"root must be None or a process from 0 to {distribution.group.size - 1}, not {root!r}"
                )
            distribution.group.agree({"root": root if root is None else int(root)})
            factors = [distribution.whole(mode, factor, root) for mode, factor in enumerate(self.factors)]
        return self._with_whole(factors) if root in (None, distribution.group.number) else None

    def to_frames(self) -> dict[Any, Any]:
        """Return each factor as a pandas data frame indexed by label, under its mode's name or else its number."""
        pandas, names = require("pandas", "to_frames"), self._whole().mode_names
        keys = names if names and len(set(names)) == len(names) else range(len(self.shape))
        frames = {}
        for mode in self._indexed_modes:
            labels = self._lookup.labels_at(mode, np.arange(len(factor := self.factors[mode])))
            index = pandas.Index(labels, name=names and names[mode], tupleize_cols=False)
            columns = [f"component{number + 1}" for number in range(factor.shape[1])]
            frames[keys[mode]] = pandas.DataFrame(factor, index, columns, copy=True)
        return frames

    @property
    def _indexed_modes(self) -> Iterable[int]:
        """The modes whose factors have a row for each index."""
        return range(len(self.factors))

    def _with_whole(self, factors: list[Array]) -> Self:
        changes: dict[str, Any] = {"factors": factors, "_distribution": None}
        return replace(self, **changes)

    def _whole(self) -> Self:
        if self._distribution and self._distribution.group.size > 1:
            raise OperandError("this model holds only one process's rows; call gather() on every process first")
        return self

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.labels, self.shape)

    def _predicted(self, coords: Any, values_at: Callable[[Array], Array], width: int) -> Any:
        """Check the cells that `predict` was given, and evaluate some at a time. Each takes `width` numbers of room."""
        shape = self._whole().shape
        cells = self._lookup.coordinates(coords) if is_by_label(coords) else np.asarray(coords)
        if cells.ndim not in (1, 2) or len(cells) != len(shape) or (cells.size and cells.dtype.kind not in "iu"):
            raise ShapeError(f"coords must be integers of shape ({len(shape)}, n), not {cells.shape} {cells.dtype}")
        if cells.ndim == 1:
            return self._predicted(cells[:, None], values_at, width)[0]
        for mode, (row, length) in enumerate(zip(cells, shape, strict=True)):
            if len(outside := row[(row < 0) | (row >= length)]):
                raise CoordinateError(f"coordinate {outside[0]} is outside mode {mode}, whose length is {length}")
        step = 1 + _GATHERED_AT_ONCE // max(width, 1)
        starts = range(0, max(cells.shape[1], 1), step)
        return np.concatenate([values_at(cells[:, start : start + step].astype(np.int64)) for start in starts])

    def _dense_zeros(self, *arrays: Array) -> Array:
        """Return room for every cell, in the type that the factors have together with these arrays."""
        dtype = np.result_type(*arrays, *self._whole().factors)
        try:
            return np.zeros(self.shape, dtype)
        except (MemoryError, ValueError):
            size = format_bytes(math.prod(self.shape) * dtype.itemsize)
            raise MemoryLimitError(f"a dense {format_shape(self.shape)} array needs {size}; use predict()") from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lookup"}


def loss_key(model: Fitted) -> float:
    """Return a key that sorts models by loss. It uses the fit if there is one, which cannot overflow or underflow."""
    return model.loss or 0.0 if model.fit is None else -model.fit
