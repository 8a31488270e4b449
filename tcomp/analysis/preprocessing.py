"""Centring across a mode and scaling within one: the two steps that leave a CP model a CP model (Bro and Smilde)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tcomp.arguments import mode_number
from tcomp.decompose.data.observed import Observed, Tensor, observe
from tcomp.errors import OperandError, OperandTypeError, OptionError, ShapeError
from tcomp.ir.units import format_shape
from tcomp.models.cp import CPModel
from tcomp.tensor.arrays import Array
from tcomp.tensor.foreign import is_data_array
from tcomp.tensor.labels import Labels, first_difference, names_of, selected
from tcomp.tensor.sparse_tensor import SparseTensor

Modes = int | str | Iterable[int | str] | None

_MOST_ROUNDS = 500
_SETTLED, _NEARLY_SETTLED = 1e-12, 0.01
_ROUNDING = 1e-14  # A slice was constant if centring leaves less than this share of it.


def preprocess(
    X: Any, center: Modes = None, scale: Modes = None, *, mask: Any = None, absent: Literal["zero", "missing"] = "zero"
) -> tuple[Any, Undo]:
    """Centre `X` across the modes in `center`, and then scale it within those in `scale`. Returns `(Y, undo)`.

    Centring across a mode gives each fibre along it a mean of 0. Scaling within a mode gives each of its slices a root
    mean square of 1. Missing cells count in neither, and stay missing.
    `undo(Z)` takes a tensor back to the units of `X`, and `undo.redo(Z)` treats new data as `X` was treated.
    """
    data = observe(X, mask, absent)
    centred, scaled = _modes(center, data, "center"), _modes(scale, data, "scale")
    if centred and data.is_sparse and data.mask is None:
        raise OptionError(
            "centring would make this sparse tensor dense; give X.todense() if it fits in memory, "
            "or absent='missing' if only the stored entries are known"
        )
    original = _values(data)
    values = original.copy()
    steps = _center(data, values, centred)
    steps += _scale(data, values, scaled, original)
    if set(centred) & set(scaled):  # Scaling within a mode upsets the centring across that mode, and no other.
        steps += _center(data, values, centred)
    return _like(X, data, values), Undo(data.shape, data.labels, steps)


class Undo:
    """What `preprocess` did. Call it on a tensor, such as `model.todense()`, to get the data's units back."""

    def __init__(self, shape: tuple[int, ...], labels: Labels | None, steps: list[_Step]) -> None:
        self._shape, self._labels, self._steps = shape, labels, steps

    def __call__(self, Y: Any) -> Any:
        return self._apply(Y, [step._replace(operation=_INVERSES[step.operation]) for step in reversed(self._steps)])

    def redo(self, X: Any) -> Any:
        """Centre and scale new data, such as further samples, by the means and scales of the data that came first."""
        return self._apply(X, self._steps)

    def _apply(self, X: Any, steps: Sequence[_Step]) -> Any:
        if isinstance(X, CPModel):
            raise OperandTypeError("expected a tensor, not a model; give model.todense(), or a tensor of predictions")
        self._check(data := observe(X))
        values = _values(data)
        for step in steps:
            step.operation(values, step.spread_over(data.values), out=values)
        return _like(X, data, values)

    def _check(self, data: Observed) -> None:
        """The tensor may have other indices only in modes along which no mean or scale varies."""
        modes = [mode for mode in range(len(self._shape)) if any(mode not in step.across for step in self._steps)]
        if len(data.shape) != len(self._shape) or any(data.shape[mode] != self._shape[mode] for mode in modes):
            raise ShapeError(
                f"the means and scales are those of a {format_shape(self._shape)} tensor, "
                f"and do not fit one of {format_shape(data.shape)}"
            )
        if (names := names_of(self._labels)) and data.mode_names not in (None, names):
            raise OperandError(f"the modes are {data.mode_names}, but those that were preprocessed are {names}")
        parts = [(mode, ...) for mode in modes]
        if (place := first_difference(selected(data.labels, parts), selected(self._labels, parts))) is not None:
            raise OperandError(f"the labels of mode {modes[place]} are not those of the tensor that was preprocessed")


_INVERSES: dict[np.ufunc, np.ufunc] = {np.subtract: np.add, np.divide: np.multiply}


class _Step(NamedTuple):
    operation: np.ufunc
    across: tuple[int, ...]  # the modes along which the amount does not vary
    amounts: Tensor  # of length 1 in those modes
    default: float  # the amount wherever sparse `amounts` store none

    def spread_over(self, tensor: Tensor) -> Array:
        """Return the amount for each stored entry of a sparse tensor, or for each cell of a dense one."""
        if not isinstance(self.amounts, SparseTensor):
            found = np.broadcast_to(self.amounts, tensor.shape)
            return found[tuple(tensor.coords)] if isinstance(tensor, SparseTensor) else found
        coords, amounts = self.amounts.coords, self.amounts.values
        if not isinstance(tensor, SparseTensor):
            found = np.full(self.amounts.shape, self.default)
            found[tuple(coords)] = amounts
            return found
        distinct, numbers = _numbered(np.hstack([coords, tensor.coords]), self.across)
        found = np.full(distinct.shape[1], self.default)
        found[numbers[: len(amounts)]] = amounts
        return np.asarray(found[numbers[len(amounts) :]])


class _Groups:
    """The known cells in groups that differ only in the modes `across`. The groups are thus fibres, or slices."""

    def __init__(self, data: Observed, across: tuple[int, ...]) -> None:
        self._across, self._numbers = across, None
        self._shape = tuple(1 if mode in across else length for mode, length in enumerate(data.shape))
        self.counts: Any = float(math.prod(data.shape[mode] for mode in across))
        if isinstance(data.values, SparseTensor):
            self._coords, self._numbers = _numbered(data.values.coords, across)
        if data.mask is not None:
            self.counts = self._sums(data.mask.values if isinstance(data.mask, SparseTensor) else data.mask)

    def means(self, values: Array) -> Array:
        return np.asarray(self._sums(values) / np.maximum(self.counts, 1))

    def root_mean_squares(self, values: Array) -> Array:
        peak = _peak(values)  # Dividing by it keeps the squares in range.
        return np.asarray(peak * np.sqrt(self.means(np.square(values / peak))))

    def spread(self, amounts: Array) -> Array:
        return amounts if self._numbers is None else amounts[self._numbers]

    def step(self, operation: np.ufunc, amounts: Array, default: float) -> _Step:
        amounts = np.where(self.counts, amounts, default)
        table = amounts if self._numbers is None else SparseTensor(self._coords, amounts, self._shape)
        return _Step(operation, self._across, table, default)

    def _sums(self, values: Array) -> Array:
        if self._numbers is None:
            return np.asarray(np.nansum(values, self._across, np.float64, keepdims=True))
        return np.bincount(self._numbers, values)


def _center(data: Observed, values: Array, modes: Sequence[int]) -> list[_Step]:
    """Centre `values` in place. A fibre with no known cell is given the overall mean, for predictions there."""
    if not modes:
        return []
    fibres, overall = [_Groups(data, (mode,)) for mode in modes], float(np.nanmean(values))
    offsets: list[Any] = [0.0] * len(modes)

    def center_across(turn: int) -> float:
        means, peak = fibres[turn].means(values), _peak(values)
        offsets[turn] += means
        np.subtract(values, fibres[turn].spread(means), out=values)
        return float(np.abs(means).max()) / peak

    _settle(center_across, modes, "centred across")
    return [group.step(np.subtract, offsets[turn], 0.0 if turn else overall) for turn, group in enumerate(fibres)]


def _scale(data: Observed, values: Array, modes: Sequence[int], original: Array) -> list[_Step]:
    """Scale `values` in place. A slice of zeros stays as it is, and so does one that was constant before centring."""
    if not modes or not values.size:
        return []
    slices = [_Groups(data, tuple(other for other in range(len(data.shape)) if other != mode)) for mode in modes]
    scales: list[Any] = [1.0] * len(modes)
    for group in slices:
        values *= group.spread(group.root_mean_squares(values) > _ROUNDING * group.root_mean_squares(original))

    def scale_within(turn: int) -> float:
        sizes = slices[turn].root_mean_squares(values)
        if not (live := sizes[sizes != 0]).size:
            return 0.0
        # Only the last mode sets the overall size. Beside slices of zeros, the modes would never agree on it.
        divisors = np.where(sizes, sizes / (1 if turn == len(modes) - 1 else live.mean()), 1)
        scales[turn] *= divisors
        np.divide(values, slices[turn].spread(divisors), out=values)
        return float(live.max() / live.min() - 1)

    _settle(scale_within, modes, "scaled within")
    return [group.step(np.divide, amounts, 1.0) for group, amounts in zip(slices, scales, strict=True)]


def _settle(adjust: Callable[[int], float], modes: Sequence[int], done: str) -> None:
    """Adjust the modes in turn, since each may upset the others. `adjust` returns how far its mode was off."""
    with np.errstate(all="ignore"):
        for _ in range(_MOST_ROUNDS):
            if (gap := np.max([adjust(turn) for turn in range(len(modes))])) < _SETTLED:
                return
    if not gap < _NEARLY_SETTLED:
        raise OperandError(
            f"the tensor has too many zeros or missing cells to be {done} modes {', '.join(map(str, modes))} at once; "
            "choose one of them"
        )


def _modes(given: Any, data: Observed, what: str) -> list[int]:
    listed = [] if given is None else given if np.iterable(given) and not isinstance(given, str) else [given]
    return list(dict.fromkeys(mode_number(mode, len(data.shape), data.mode_names, what) for mode in listed))


def _numbered(coords: Array, across: tuple[int, ...]) -> tuple[Array, Array]:
    """Set the coordinates in the modes `across` to 0. Return the distinct results, and each cell's place among them."""
    coords = coords.copy()
    coords[list(across)] = 0
    order = np.lexsort(np.delete(coords, across, axis=0))
    is_first, numbers = np.ones(len(order), bool), np.empty(len(order), np.intp)
    is_first[1:] = np.diff(coords[:, order]).any(axis=0)
    numbers[order] = np.cumsum(is_first) - 1
    return coords[:, order[is_first]], numbers


def _peak(values: Array) -> float:
    return float(np.nanmax(np.abs(values))) or 1.0


def _values(data: Observed) -> Array:
    """Return a float64 copy of a sparse tensor's stored values, or of a dense one with NaN in its missing cells."""
    if isinstance(data.values, SparseTensor):
        return data.values.values.astype(np.float64)
    return np.where(True if data.mask is None else np.asarray(data.mask), data.values, np.float64(np.nan))


def _like(X: Any, data: Observed, values: Array) -> Any:
    values = values.astype(data.dtype, copy=False)
    if isinstance(data.values, SparseTensor):
        return data.values.with_values(values).with_labels(data.labels)
    return X.copy(data=values) if is_data_array(X) else values
