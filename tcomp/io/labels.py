"""Labels as files store them and as people read them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import label_array
from tcomp.tensor.labels import Labels, mode_titles, named
from tcomp.tensor.labels import NamedLabels as NamedLabels  # Released pickles look for it here.


def label_texts(labels: Labels | None, mode: int, indices: Array) -> list[str]:
    """Return the labels of these indices as text, or the one-based indices if the mode has no labels."""
    array = labels[mode] if labels else None
    if array is None:
        return [str(index + 1) for index in indices.tolist()]
    return [str(label) for label in array[indices]]


def to_json(labels: Labels | None) -> list[dict[str, Any]] | None:
    if labels is None:
        return None
    names = mode_titles(labels, len(labels))
    return [{"name": name, **_encoded(array)} for name, array in zip(names, labels, strict=True)]


def from_json(modes: Any, shape: tuple[int, ...]) -> Labels | None:
    """Decode the labels that `to_json` encoded. Damaged input raises one of the errors in `DAMAGE`."""
    if modes is None:
        return None
    arrays = [_decoded(mode) for mode in modes]
    if any(array is not None and array.shape != (length,) for array, length in zip(arrays, shape, strict=True)):
        raise ValueError("the labels do not fit the shape")
    return named(arrays, [str(mode["name"]) for mode in modes])


DAMAGE = (ValueError, TypeError, KeyError, OverflowError, RecursionError)


def _encoded(array: Array | None) -> dict[str, Any]:
    if array is None:
        return {"type": None}
    if array.dtype.kind == "O" and all(isinstance(label, int | float) for label in array):
        array = label_array(array.tolist())
    if array.dtype.kind in "mM":
        return {"type": array.dtype.name, "values": array.astype(str if array.dtype.kind == "M" else np.int64).tolist()}
    if array.dtype.kind in "biuf":
        return {"type": array.dtype.name, "values": array.tolist()}
    return {"type": "text", "values": [str(label) for label in array]}


def _decoded(mode: Any) -> Array | None:
    if mode["type"] is None:
        return None
    if mode["type"] == "text":
        return np.array([str(label) for label in mode["values"]], object)
    if np.dtype(mode["type"]).kind not in "biufmM":
        raise TypeError(f"labels cannot be of type {mode['type']}")
    return np.array(mode["values"], mode["type"])
