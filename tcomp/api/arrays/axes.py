"""An operand's axes: their numbers as NumPy's arguments give them, their indices in a statement, and their labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tcomp.errors import OperandError, OperandTypeError, ShapeError
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import NamedLabels, named
from tcomp.tensor.sparse_tensor import SparseTensor


def checked_axes(axes: Any, order: int) -> tuple[int, ...]:
    try:
        return normalize_axis_tuple(axes, order)
    except TypeError:
        raise OperandTypeError(f"axes must be an integer or a sequence of integers, not {axes!r}") from None
    except (ValueError, OverflowError):
        raise ShapeError(f"axes must be distinct axes of a tensor of order {order}, not {axes!r}") from None


def broadcast_shape(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return None if the shapes do not broadcast. NumPy's own function refuses those with too many cells to store."""
    order = max(len(first), len(second))
    pairs = [*zip((1,) * (order - len(first)) + first, (1,) * (order - len(second)) + second, strict=True)]
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return tuple(b if a == 1 else a for a, b in pairs)


def broadcast_indices(shape: tuple[int, ...], whole: tuple[int, ...]) -> list[int | None]:
    """Return the axis of `whole` that each axis of `shape` becomes, or None for one that is stretched."""
    return [axis if length == whole[axis] else None for axis, length in enumerate(shape, len(whole) - len(shape))]


class Labelling:
    """The labels of a statement's indices. Operands that share an index must agree on them, as nothing is realigned."""

    def __init__(self, operands: Sequence[Any], indices: Sequence[Sequence[int | None]]) -> None:
        """`indices` numbers each axis of each operand. An axis that is stretched by broadcasting has None."""
        self._labels: dict[int | None, Array] = {}
        self._names: dict[int | None, str] = {}
        for operand, own in zip(operands, indices, strict=True):
            if not isinstance(operand, SparseTensor) or operand.labels is None:
                continue
            for axis, (index, labels) in enumerate(zip(own, operand.labels, strict=True)):
                if index is None:
                    continue
                if labels is not None and not _are_equal(self._labels.setdefault(index, labels), labels):
                    raise OperandError(
                        f"axis {axis} of the second operand is not labelled as the axis of the first that it meets; "
                        "to pair them by position, drop the labels of either with with_labels(None)"
                    )
                if isinstance(operand.labels, NamedLabels):
                    self._names.setdefault(index, operand.labels.names[axis])

    def attach(self, result: Any, indices: Sequence[int | None]) -> Any:
        """Label a sparse result that nobody else holds yet. Its modes keep their names if each has one of its own."""
        if isinstance(result, SparseTensor) and not self._labels.keys().isdisjoint(indices):
            labels = tuple(map(self._labels.get, indices))
            names = [self._names[index] for index in indices if index in self._names]
            result._labels = named(labels, names) if len(set(names)) == len(indices) else labels
        return result


def _are_equal(first: Array, second: Array) -> bool:
    """A missing date or number is unequal to itself, but it is the same label."""
    return first is second or bool(np.all((first == second) | ((first != first) & (second != second))))
