"""An operand's axes: their numbers as NumPy's arguments give them, and their indices in a statement."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from tcomp.errors import OperandTypeError, ShapeError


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
