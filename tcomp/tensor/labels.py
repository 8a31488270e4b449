"""The labels of each mode's indices, and the names of the modes. The names travel with the labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tcomp.arguments import mode_number
from tcomp.errors import OperandTypeError, ShapeError
from tcomp.tensor.arrays import Array, read_only
from tcomp.tensor.checks import label_array
from tcomp.tensor.foreign import is_data_array, is_instance

Labels = tuple[Array | None, ...]
_NOT_A_TIME = np.iinfo(np.int64).min


class NamedLabels(tuple[Array | None, ...]):
    """Labels whose modes have names, such as those of a table's columns."""

    names: tuple[str, ...]


def named(labels: Iterable[Array | None], names: Sequence[str] | None) -> Labels:
    arrays = tuple(None if array is None else read_only(array) for array in labels)
    if names is None:
        return arrays
    result = NamedLabels(arrays)
    result.names = tuple(names)
    return result


def names_of(labels: Labels | None) -> tuple[str, ...] | None:
    """Return the modes' names. Those that a file stores for modes without names do not count."""
    return labels.names if isinstance(labels, NamedLabels) and labels.names != mode_titles(None, len(labels)) else None


def mode_titles(labels: Labels | None, order: int) -> tuple[str, ...]:
    """Return the modes' names, or else mode1, mode2, ..., for wherever each mode must be called something."""
    return labels.names if isinstance(labels, NamedLabels) else tuple(f"mode{mode + 1}" for mode in range(order))


def described_mode(mode: int, names: Sequence[str] | None) -> str:
    """Name a mode in a message."""
    return f"mode {mode} ({names[mode]})" if names else f"mode {mode}"


def labels_of(tensor: Any) -> Labels | None:
    """Return the labels of a `SparseTensor`, or a copy of those of a `DataArray` or a pandas data frame."""
    if is_data_array(tensor):
        arrays = [np.array(tensor[dim].values) if dim in tensor.coords else None for dim in tensor.dims]
        return named(arrays, list(map(str, tensor.dims)))
    if is_instance(tensor, "pandas", "DataFrame"):
        arrays = [None if _only_counts(axis) else np.array(axis) for axis in tensor.axes]
        names = [str(axis.name) for axis in tensor.axes if axis.name is not None]
        has_labels = any(array is not None for array in arrays)
        return named(arrays, names if len(names) == len(arrays) else None) if has_labels else None
    return getattr(tensor, "_labels", None)


def _only_counts(index: Any) -> bool:
    """Whether it is the index that pandas gives a frame that has none. Consecutive identifiers are a range too."""
    return is_instance(index, "pandas", "RangeIndex") and (index.start, index.step, index.name) == (0, 1, None)


def numbered(axes: Any, labels: Labels | None) -> Any:
    """Replace the names among one or several axes by their numbers, and leave the rest for the caller to check."""
    if isinstance(axes, list | tuple):
        return tuple(numbered(axis, labels) for axis in axes)
    names = names_of(labels)
    return mode_number(axes, len(names), names, "an axis") if names and isinstance(axes, str) else axes


def selected(labels: Labels | None, parts: Sequence[tuple[int | None, Any]]) -> Labels | None:
    """Return the labels of a tensor whose modes are these: each is an old mode or None, and a subscript of it."""
    if not labels:
        return None
    old, titles = names_of(labels), mode_titles(None, len(parts))
    arrays = (None if mode is None or (array := labels[mode]) is None else array[key] for mode, key in parts)
    names = old and [titles[place] if mode is None else old[mode] for place, (mode, _) in enumerate(parts)]
    return named(arrays, names)


def checked_labels(labels: Any, shape: tuple[int, ...]) -> Labels | None:
    """Copy the user's labels: a list or None for each mode, in a list, or in a dict by the modes' names."""
    if labels is None:
        return None
    names = names_of(labels)
    if isinstance(labels, Mapping):
        names, labels = tuple(map(str, labels)), labels.values()
    try:
        arrays = [None if items is None else label_array(items) for items in labels]
    except (TypeError, ValueError) as error:
        raise OperandTypeError(f"labels must hold a list of names, or None, for each mode: {error}") from None
    if len(arrays) != len(shape):
        raise ShapeError(f"labels must have an item for each of the {len(shape)} modes, not {len(arrays)}")
    for mode, (array, length) in enumerate(zip(arrays, shape, strict=True)):
        if array is not None and array.shape != (length,):
            raise ShapeError(f"mode {mode} has length {length}, but its labels have shape {array.shape}")
    return named(arrays, names)


def are_equal(first: Array, second: Array) -> bool:
    """A missing date or number is unequal to itself, but it is the same label."""
    if first is second or first.shape != second.shape:
        return first is second
    return bool((same := first == second).all() or (same | ((first != first) & (second != second))).all())


def first_difference(ours: Labels | None, theirs: Labels | None) -> int | None:
    """Return the first mode that has labels on both sides, and not the same ones."""
    for mode, (first, second) in enumerate(zip(ours or (), theirs or (), strict=False)):
        if first is not None and second is not None and not are_equal(np.asarray(first), np.asarray(second)):
            return mode
    return None


def nanoseconds(times: Array) -> list[Any]:
    """Return the times as Python integers of nanoseconds, which compare exactly. A missing time becomes None."""
    unit, scale = ("ns", 1) if np.datetime_data(times.dtype)[0] == "ns" else ("us", 1000)
    counts = times.astype(f"{times.dtype.kind}8[{unit}]").view(np.int64).tolist()
    return [None if count in (None, _NOT_A_TIME) else count * scale for count in counts]
