"""The labels of each mode's indices, and the names of the modes. The names travel with the labels."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tcomp.errors import OperandTypeError, ShapeError
from tcomp.tensor.arrays import Array, read_only
from tcomp.tensor.checks import label_array

Labels = tuple[Array | None, ...]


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


def selected(labels: Labels | None, parts: Sequence[tuple[int, Any]]) -> Labels | None:
    """Return the labels of a tensor whose modes are these: each is an old mode, and a subscript of its indices."""
    if not labels:
        return None
    names = names_of(labels)
    arrays = (None if (array := labels[mode]) is None else array[subscript] for mode, subscript in parts)
    return named(arrays, names and [names[mode] for mode, _ in parts])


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
