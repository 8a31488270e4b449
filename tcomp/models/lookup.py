"""Finding a model's indices from the labels that a user gives."""

import difflib
from collections.abc import Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from tcomp.arguments import mode_number
from tcomp.errors import CoordinateError, OperandTypeError, OptionError, ShapeError
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import label_array
from tcomp.tensor.labels import Labels, names_of, nanoseconds

_UNKNOWN, _REPEATED = -1, -2  # in place of an index
_SUGGESTED = 3
_COMPARED_AT_MOST = 100_000  # labels; difflib takes about a second for these


def is_by_label(cells: object) -> bool:
    """A data frame whose columns have no names is a matrix of coordinates."""
    return isinstance(cells, Mapping) or any(isinstance(name, str) for name in _column_names(cells))


def _column_names(frame: Any) -> list[Any]:
    return list(getattr(frame, "column_names", None) or getattr(frame, "columns", ()))


class Lookup:
    """The index of each label. A mode without labels is addressed by its zero-based indices."""

    def __init__(self, labels: Labels | None, shape: tuple[int, ...]) -> None:
        self.labels, self._names, self.shape = labels or (None,) * len(shape), names_of(labels), shape
        self._places: dict[int, dict[object, int]] = {}

    def title(self, mode: int) -> str:
        return f"mode {self._names[mode]!r}" if self._names else f"mode {mode}"

    def labels_at(self, mode: int, indices: Array) -> Array:
        return indices if (labels := self.labels[mode]) is None else np.asarray(labels)[indices]

    def by_mode(self, given: Mapping[Any, Any]) -> dict[int, Array]:
        """Return the indices of one label, or of a list of them, for each mode that is given by name or number."""
        modes = [mode_number(key, len(self.shape), self._names, "each key") for key in given]
        if repeated := [mode for mode in modes if modes.count(mode) > 1]:
            raise OptionError(f"{self.title(repeated[0])} is given twice, by its name and by its number")
        return {mode: self.indices(mode, labels) for mode, labels in zip(modes, given.values(), strict=True)}

    def coordinates(self, cells: Any) -> Array:
        """Return the coordinates of the cells in a dict or a data frame. A single label serves for every cell."""
        found = self.by_mode(cells if isinstance(cells, Mapping) else self._columns(cells))
        if absent := [self.title(mode) for mode in range(len(self.shape)) if mode not in found]:
            raise OptionError(f"a cell needs a label in every mode, and there is none for {' or '.join(absent)}")
        if len(lengths := sorted({len(indices) for indices in found.values() if indices.ndim})) > 1:
            raise ShapeError(f"the lists of labels must have one length, not {' and '.join(map(str, lengths))}")
        return np.array(np.broadcast_arrays(*(found[mode] for mode in sorted(found))))

    def _columns(self, frame: Any) -> dict[str, Any]:
        if self._names is None:
            raise OptionError("a data frame's columns are found by the modes' names, and this model has none")
        present, levels = _column_names(frame), getattr(getattr(frame, "index", None), "names", ())
        columns = {name: frame.index.get_level_values(name) for name in self._names if name in levels}
        return columns | {name: frame[name] for name in self._names if name in present}

    def indices(self, mode: int, given: Any) -> Array:
        """Return the index of one label, or those of a list."""
        wanted = self._checked(mode, given)
        if (labels := self.labels[mode]) is None:
            return self._own_indices(mode, wanted)
        labels, flat = np.asarray(labels), wanted.ravel()
        if mode not in self._places:
            self._places[mode] = _places(labels)
        places = self._places[mode]
        found = np.array([places.get(key, _UNKNOWN) for key in _keys(flat, labels.dtype)], np.int64)
        if len(faults := np.flatnonzero(found < 0)):
            label = flat[faults[0]]
            if found[faults[0]] == _REPEATED:
                raise CoordinateError(f"{self.title(mode)} has the label {_shown(label)} more than once")
            others = f" ({len(faults):,} of the {len(flat):,} given are unknown)" if len(faults) > 1 else ""
            raise CoordinateError(f"{self.title(mode)} has no label {_shown(label)}{others}; {_advice(label, labels)}")
        return found.reshape(wanted.shape)

    def _checked(self, mode: int, given: Any) -> Array:
        with suppress(ValueError):  # NumPy refuses a ragged list.
            if (wanted := np.asarray(given) if hasattr(given, "__array__") else label_array(given)).ndim < 2:
                return wanted
        raise ShapeError(f"{self.title(mode)} takes one label or a flat list of labels")

    def _own_indices(self, mode: int, wanted: Array) -> Array:
        if wanted.size and wanted.dtype.kind not in "iu":
            raise OperandTypeError(
                f"{self.title(mode)} has no labels, so it takes indices, not {_shown(wanted.flat[0])}"
            )
        if len(outside := wanted[(wanted < 0) | (wanted >= self.shape[mode])]):
            raise CoordinateError(f"index {outside[0]} is outside {self.title(mode)}, of length {self.shape[mode]}")
        return wanted.astype(np.int64)


def merged(first: Array, second: Array) -> tuple[Array, Array]:
    """Return the labels of `first` and then the other labels of `second`, with the place of each of `second`'s."""
    places = _places(first)
    found = np.array([places.get(key, _UNKNOWN) for key in _keys(second, first.dtype)], np.int64)
    is_new, is_alike = found == _UNKNOWN, first.dtype.kind == second.dtype.kind
    found[is_new] = len(first) + np.arange(np.count_nonzero(is_new))
    both = [first, second[is_new]] if is_alike else [first.astype(object), second[is_new].astype(object)]
    return np.concatenate(both) if is_new.any() else first, found


def repeated_label(labels: Array) -> str | None:
    return next((_shown(key) for key, place in _places(labels).items() if place == _REPEATED), None)


def _places(labels: Array) -> dict[object, int]:
    places: dict[object, int] = {}
    for place, key in enumerate(_keys(labels, labels.dtype)):
        places[key] = _REPEATED if key in places else place
    places.pop(None, None)  # What is no time at all must not match a label that is NaT.
    return places


def _keys(items: Array, dtype: np.dtype[Any]) -> list[Any]:
    """Return values that are equal exactly where the items mean the same label of this type."""
    if dtype.kind not in "mM":
        keys: list[Any] = (items.astype(dtype) if items.dtype.kind == dtype.kind == "f" else items).tolist()
    elif items.dtype.kind in "mM":
        keys = nanoseconds(items) if items.dtype.kind == dtype.kind else [None] * len(items)
    else:
        parsed = {item: _time(item, dtype.kind) for item in set(items.tolist())}
        keys = [parsed[item] for item in items.tolist()]
    return keys


def _time(item: Any, kind: str) -> Any:
    """Return the nanoseconds in ISO text, or in one of Python's or pandas' times. A bare number has no unit."""
    if not isinstance(item, Real):
        with suppress(TypeError, ValueError):
            return nanoseconds(np.array([getattr(item, "asm8", item)], f"{kind}8"))[0]
    return None


def _advice(label: Any, labels: Array) -> str:
    (key,) = _keys(np.array([label]), labels.dtype)
    if labels.dtype.kind in "iufmM" and isinstance(key, Real) and np.isfinite(float(key)):
        distances = np.abs(np.array(_keys(labels, labels.dtype), float) - float(key))
        return f"the nearest are {', '.join(map(_shown, labels[np.argsort(distances, kind='stable')[:_SUGGESTED]]))}"
    text = str(label).casefold()
    by_text = {str(each).casefold(): each for each in labels}
    rivals = [each for each in by_text if len(by_text) <= _COMPARED_AT_MOST or each[:2] == text[:2]]
    near = difflib.get_close_matches(text, rivals[:_COMPARED_AT_MOST], _SUGGESTED)
    if near := near or [each for each in by_text if text in each][:_SUGGESTED]:
        return f"did you mean {' or '.join(_shown(by_text[each]) for each in near)}?"
    return f"its labels are {', '.join(map(_shown, labels[:_SUGGESTED]))}{', ...' * (len(labels) > _SUGGESTED)}"


def _shown(label: Any) -> str:
    return repr(str(label)) if isinstance(label, str) else str(label)
