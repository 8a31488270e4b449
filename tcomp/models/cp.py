"""`CPModel`, what a decomposition returns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from tcomp.arguments import flag, mode_number, whole_number
from tcomp.errors import CoordinateError, MemoryLimitError, OperandError, OptionError, ShapeError
from tcomp.ir.caching import cached_property
from tcomp.ir.units import format_bytes, format_shape
from tcomp.models import projection
from tcomp.models.constraints import Constraints
from tcomp.models.lookup import Lookup, is_by_label
from tcomp.models.losses import built_in
from tcomp.models.ranking import Recommendations, excluded, fixed_indices, highest
from tcomp.models.row_distribution import RowDistribution
from tcomp.optional import require
from tcomp.tensor.arrays import Array, read_only
from tcomp.tensor.labels import Labels, checked_labels, names_of

_PREDICTED_AT_ONCE = 1 << 14


class Iteration(NamedTuple):
    loss: float
    fit: float | None
    time: float  # seconds since the first iteration began


class _Pair(tuple[Any, ...]):
    """A real tuple, since TensorLy starts only from that or from its own class. It still compares by identity."""

    def __new__(cls, weights: Any = None, factors: Any = None, **_: Any) -> Self:
        return super().__new__(cls, (weights, factors))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__


@dataclass(frozen=True, eq=False, repr=False)
class CPModel(_Pair):
    """A weighted sum of rank-one tensors. It unpacks as `weights, factors`.

    A model fitted with `comm=` is distributed: its factors hold only the `rows` that this process owns.
    """

    weights: Array
    factors: list[Array]
    loss: float | None = field(default=None, kw_only=True)  # for ALS, the sum of squared errors
    fit: float | None = field(default=None, kw_only=True)
    loss_name: str = field(default="gaussian", kw_only=True)  # a built-in loss's name, or the user's expression
    loss_is_exact: bool = field(default=True, kw_only=True)  # otherwise `loss` is estimated from a sample
    converged: bool = field(default=False, kw_only=True)
    seed: int | None = field(default=None, kw_only=True)
    history: tuple[Iteration, ...] = field(default=(), kw_only=True)
    update_order: tuple[int, ...] | None = field(default=None, kw_only=True)
    labels: Labels | None = field(default=None, kw_only=True)
    reg: float = field(default=0.0, kw_only=True)  # as given, or as `reg="auto"` chose it
    _constraints: tuple[Constraints, ...] = field(default=(), kw_only=True)  # by mode, if there were any
    _biases: int = field(default=0, kw_only=True)  # How many components, at the end, are biases or their offset.
    _init: str | None = field(default=None, kw_only=True)  # "random" or "svd", if it is known to be either
    _distribution: RowDistribution | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if np.ndim(self.weights) != 1 or not len(self.factors):
            raise ShapeError("a model needs a vector of weights and at least one factor matrix")
        for mode, factor in enumerate(self.factors):
            if np.shape(factor)[1:] != (self.rank,):
                raise ShapeError(f"factor {mode} has shape {np.shape(factor)}, but there are {self.rank} weights")
        if isinstance(self.labels, Mapping):
            object.__setattr__(self, "labels", checked_labels(self.labels, self.shape))

    @property
    def rank(self) -> int:
        return len(self.weights)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._distribution.shape if self._distribution else tuple(len(factor) for factor in self.factors)

    @property
    def mode_names(self) -> tuple[str, ...] | None:
        return names_of(self.labels)

    @property
    def rows(self) -> tuple[Array, ...]:
        """For each mode, the ascending indices whose rows `factors` holds."""
        return tuple(map(read_only, self._distribution.rows if self._distribution else map(np.arange, self.shape)))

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
        return replace(self, factors=factors, _distribution=None) if root in (None, distribution.group.number) else None

    def _whole(self) -> CPModel:
        if self._distribution and self._distribution.group.size > 1:
            raise OperandError("this model holds only one process's rows; call gather() on every process first")
        return self

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.labels, self.shape)

    def predict(self, coords: Any, *, mean: bool = False) -> Any:
        """Return the model's values at zero-based `coords`: (ndim, n) for n cells, or (ndim,) for one.

        Cells may also be given by label, as a dict from modes to labels or as a data frame with a column for each mode.
        `mean=True` gives the data's expected values instead, which differ where the loss has a link such as a logit.
        """
        self._whole()
        if flag("mean", mean):
            if (distribution := built_in(self.loss_name)) is None:
                raise OptionError(f"only a built-in loss has a known mean, and this model's is {self.loss_name!r}")
            return distribution.mean(self.predict(coords))
        cells = self._lookup.coordinates(coords) if is_by_label(coords) else np.asarray(coords)
        if cells.ndim not in (1, 2) or len(cells) != len(self.factors) or (cells.size and cells.dtype.kind not in "iu"):
            raise ShapeError(
                f"coords must be integers of shape ({len(self.factors)}, n), not {cells.shape} {cells.dtype}"
            )
        if cells.ndim == 1:
            return self.predict(cells[:, None])[0]
        for mode, (row, length) in enumerate(zip(cells, self.shape, strict=True)):
            if len(outside := row[(row < 0) | (row >= length)]):
                raise CoordinateError(f"coordinate {outside[0]} is outside mode {mode}, whose length is {length}")
        values = np.empty(cells.shape[1], np.result_type(self.weights, *self.factors))
        for start in range(0, len(values), _PREDICTED_AT_ONCE):
            part = slice(start, start + _PREDICTED_AT_ONCE)
            rows = math.prod(factor[row[part]] for factor, row in zip(self.factors, cells, strict=True))
            values[part] = rows @ self.weights
        return values

    def transform(
        self,
        X: Any,
        mode: int | str = 0,
        *,
        mask: Any = None,
        absent: str = "zero",
        cell_weights: Any = None,
        **options: Any,
    ) -> Array:
        """Return the least-squares rows for new slices along `mode`, on the scale of `factors[mode]`.

        `X` has the model's lengths in the other modes. The rows honour that mode's constraints, and `reg`.
        """
        given = {"mask": mask, "absent": absent, "cell_weights": cell_weights}
        return np.asarray(projection.load()(self._whole(), X, mode, given, options))

    def recommend(
        self, given: Mapping[Any, Any], mode: int | str, k: int = 10, *, exclude: Any = None
    ) -> Recommendations:
        """Return the `k` labels of `mode` with the highest values, and those values, at the labels in `given`.

        A mode that is neither given nor ranked is averaged over. `exclude` is a list of labels to leave out, or a
        tensor, which leaves out those at which it has an entry under `given`.
        """
        lookup, ranked = self._whole()._lookup, mode_number(mode, len(self.shape), self.mode_names, "mode")
        fixed, count = fixed_indices(lookup, given, ranked), whole_number("k", k, 1)
        others = (pair for pair in enumerate(self.factors) if pair[0] != ranked)
        rows = (factor[fixed[other]] if other in fixed else factor.mean(axis=0) for other, factor in others)
        scores = self.factors[ranked] @ (self.weights * math.prod(rows))
        best = highest(scores, excluded(lookup, [] if exclude is None else exclude, fixed, ranked), count)
        return Recommendations(lookup.labels_at(ranked, best), scores[best])

    def todense(self) -> Array:
        self._whole()
        try:
            dense = np.empty(self.shape, np.result_type(self.weights, *self.factors))
        except (MemoryError, ValueError):
            size = format_bytes(math.prod(self.shape) * self.weights.itemsize)
            raise MemoryLimitError(f"a dense {format_shape(self.shape)} array needs {size}; use predict()") from None
        leading = self.weights[None, :]
        for factor in self.factors[:-1]:
            leading = (leading[:, None, :] * factor).reshape(-1, self.rank)
        np.matmul(leading, self.factors[-1].T, out=dense.reshape(len(leading), self.shape[-1]))
        return dense

    def to_frames(self) -> dict[Any, Any]:
        """Return each factor as a pandas data frame indexed by label, under its mode's name or else its number."""
        pandas, names = require("pandas", "to_frames"), self._whole().mode_names
        keys = names if names and len(set(names)) == len(names) else range(len(self.shape))
        columns = [f"component{number + 1}" for number in range(self.rank)]
        frames = {}
        for mode, (key, rows) in enumerate(zip(keys, self.rows, strict=True)):
            index = pandas.Index(self._lookup.labels_at(mode, rows), name=names and names[mode], tupleize_cols=False)
            frames[key] = pandas.DataFrame(self.factors[mode], index, columns, copy=True)
        return frames

    def to_pyttb(self) -> Any:
        """Return the model as a `pyttb.ktensor`."""
        pyttb = require("pyttb", "to_pyttb")
        self._whole()
        return pyttb.ktensor([factor.astype(np.float64) for factor in self.factors], self.weights.astype(np.float64))

    def to_tensorly(self) -> Any:
        """Return the model as a `CPTensor` of TensorLy's current backend."""
        tensorly = require("tensorly", "to_tensorly")
        self._whole()
        weights, *factors = (tensorly.tensor(array.copy()) for array in (self.weights, *self.factors))
        return tensorly.cp_tensor.CPTensor((weights, factors))

    def cp_copy(self) -> Any:
        """TensorLy's name for a copy that it may change, as `cp_permute_factors` does."""
        return self.to_tensorly()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lookup"}

    def __iter__(self) -> Iterator[Any]:
        """The fields are read, and not the tuple's items, which a model from a released pickle lacks."""
        return iter((self.weights, self.factors))

    def __getitem__(self, place: Any) -> Any:
        return (self.weights, self.factors)[place]

    def __repr__(self) -> str:
        quality = f"fit={self.fit}" if self.loss_name == "gaussian" else f"loss={self.loss}"
        return f"CPModel(shape={self.shape}, rank={self.rank}, {quality}, iterations={self.iterations})"


def loss_key(model: CPModel) -> float:
    """Return a key that sorts models by loss. It uses the fit if there is one, which cannot overflow or underflow."""
    return model.loss or 0.0 if model.fit is None else -model.fit
