"""Carries labels from operands to sparse results. Entries are always paired by position, and never realigned."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from tcomp.api.operands import Source
from tcomp.errors import OperandError
from tcomp.ir.algebra import Access, Assignment, accesses
from tcomp.ir.values import gradient_name
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import Labels, are_equal, labels_of, mode_titles, named, names_of
from tcomp.tensor.sparse_tensor import SparseTensor

_Axis = tuple[Labels, int]  # an operand's labels, and one of its axes
_Origin = tuple[str, int]  # an operand's name, and one of its axes


def with_labels(source: Source, operands: Mapping[str, object], name: str, result: Any) -> Any:
    """Label a program's result, if it is sparse. An index on whose labels the operands differ gets none."""
    if isinstance(result, SparseTensor):
        known = {each: labels for each in source.inputs if (labels := labels_of(operands.get(each)))}
        if known and (origins := _origins(source).get(name)):
            _attach(result, [[(known[each], axis) for each, axis in own if each in known] for own in origins])
    return result


@lru_cache(maxsize=256)
def _origins(source: Source) -> dict[str, list[list[_Origin]]]:
    """For each axis of each assigned name, return the operands' axes that run along it. A call hides them."""
    assigned: dict[str, list[list[_Origin]]] = {}
    for statement in source.statements:
        found: dict[str, list[_Origin]] = {}
        for access in accesses(statement.value) if isinstance(statement, Assignment) else ():
            earlier = assigned.get(access.tensor, _own_axes(access))
            for index, origins in zip(access.indices, earlier, strict=False):
                found.setdefault(index, []).extend(origins)
        assigned[statement.target.tensor] = [[*dict.fromkeys(found.get(i, ()))] for i in statement.target.indices]
    reads = accesses(*(statement.value for statement in source.statements if isinstance(statement, Assignment)))
    for access in reads:
        if source.gradient and access.tensor in source.gradient.operands:
            assigned[gradient_name(access.tensor)] = _own_axes(access)
    return assigned


def _own_axes(access: Access) -> list[list[_Origin]]:
    return [[(access.tensor, axis)] for axis in range(len(access.indices))]


class Labelling:
    """The labels of the indices of an operator such as `+` or `@`. Operands that share an index must agree on them."""

    def __init__(self, operands: Sequence[Any], indices: Sequence[Sequence[int | None]]) -> None:
        """`indices` numbers each axis of each operand. An axis that is stretched by broadcasting has None."""
        self._axes: dict[int | None, list[_Axis]] = {}
        for labels, own in zip(map(labels_of, operands), indices, strict=True):
            for axis, index in enumerate(own):
                if labels and index is not None:
                    self._axes.setdefault(index, []).append((labels, axis))
                    if not _agree(_arrays(self._axes[index])):
                        raise OperandError(
                            f"axis {axis} of the second operand is not labelled as the axis of the first that it "
                            "meets; to pair them by position, drop the labels of either with with_labels(None)"
                        )

    def attach(self, result: Any, indices: Sequence[int | None]) -> Any:
        if isinstance(result, SparseTensor):
            _attach(result, [self._axes.get(index, []) for index in indices])
        return result


def _attach(result: SparseTensor, modes: Sequence[Sequence[_Axis]]) -> None:
    """Label a tensor that nobody else holds yet. Its modes keep their names, unless two would have the same one."""
    arrays: list[Array | None] = []
    names = list(mode_titles(None, len(modes)))
    for mode, axes in enumerate(modes):
        found = _arrays(axes)
        if (agree := _agree(found)) and (given := [own[axis] for labels, axis in axes if (own := names_of(labels))]):
            names[mode] = given[0]
        arrays.append(found[0] if found and agree else None)
    labels = named(arrays, names if len(set(names)) == len(names) else None)
    if names_of(labels) or any(array is not None for array in arrays):
        result._labels = labels


def _arrays(axes: Iterable[_Axis]) -> list[Array]:
    return [array for labels, axis in axes if (array := labels[axis]) is not None]


def _agree(arrays: Sequence[Array]) -> bool:
    return all(are_equal(arrays[0], other) for other in arrays[1:])
