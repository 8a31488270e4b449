"""Checks that operands meet every assumption that an export's code makes of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tcomp.errors import LimitError, OperandError, OperandTypeError, ShapeError
from tcomp.export.schema import Export, Kernel, Value
from tcomp.ir.values import TensorType
from tcomp.tensor.storage import Storage, loadable

_TOO_LARGE = "export again from a sample or a declaration of this size"


@dataclass(frozen=True)
class Sizes:
    lengths: Mapping[str, int]
    counts: Mapping[str, int]  # the number of entries in each sparse operand


def checked_sizes(export: Export, given: Mapping[str, TensorType], counts: Mapping[str, int]) -> Sizes:
    for name in export.inputs:
        if name not in given:
            raise OperandError(f"the operand {name} is missing; the export takes {', '.join(export.inputs)}")
        _check_type(name, given[name], export.values[name])
    sizes = Sizes(_lengths(export, given), counts)
    check_capacity(export, sizes)
    return sizes


def check_capacity(export: Export, sizes: Sizes) -> None:
    for kernel in export.kernels:
        _check_kernel(kernel, sizes)


def check_values(name: str, storage: Storage, wanted: Value) -> None:
    """Refuse values that the stored type cannot hold. Pinning an operand narrows that type to fit the sample."""
    stored = wanted.stored_type
    if stored == loadable(wanted.type):
        return
    values = storage.entries().values
    with np.errstate(all="ignore"):
        if not (values == (values.astype(stored) if stored else 1)).all():
            rule = f"fit in {stored}" if stored else "all be 1"
            raise OperandError(f"{name} is pinned, so its values must {rule}; export again without pinning {name}")


def _check_type(name: str, given: TensorType, wanted: Value) -> None:
    if len(given.shape) != len(wanted.shape):
        raise ShapeError(f"{name} has shape {given.shape}, but the export takes {len(wanted.shape)} axes")
    if given.sparse != wanted.sparse_axes:
        found, taken = (_storage(axes, len(given.shape)) for axes in (given.sparse, wanted.sparse_axes))
        raise OperandTypeError(f"{name} is {found}, but the export takes it {taken}")
    if given.dtype != wanted.type and not (given.weak and np.can_cast(given.dtype, wanted.type, "same_kind")):
        raise OperandTypeError(f"{name} is {given.dtype}, but the export takes {wanted.type}; convert it with astype")


def _storage(sparse_axes: tuple[int, ...], order: int) -> str:
    if 0 < len(sparse_axes) < order:
        return f"sparse in axes {sparse_axes} only"
    return "sparse" if sparse_axes else "dense"


def _lengths(export: Export, given: Mapping[str, TensorType]) -> dict[str, int]:
    found: dict[str, tuple[int, str]] = {}
    for name in export.inputs:
        for axis, (key, length) in enumerate(zip(export.values[name].shape, given[name].shape, strict=True)):
            here, allowed = f"axis {axis} of {name}", export.lengths[key]
            first, there = found.setdefault(key, (length, here))
            if length != first:
                raise ShapeError(f"index {key} has length {first} on {there}, but {length} on {here}")
            if allowed.pinned not in (None, length):
                raise ShapeError(f"{here} has length {length}, but the export has {key} pinned to {allowed.pinned}")
            if length > allowed.limit:
                raise LimitError(
                    f"{here} has length {length}, but the export's index width reaches only {allowed.limit}; "
                    + _TOO_LARGE
                )
    return {key: length for key, (length, _) in found.items()}


def _check_kernel(kernel: Kernel, sizes: Sizes) -> None:
    for operand in kernel.operands:
        count = sizes.counts.get(operand.value, 0)
        if operand.format and count > np.iinfo(width := operand.format.pointer_type).max:
            raise LimitError(
                f"{operand.value} has {count} entries, too many for the export's {width} pointers; {_TOO_LARGE}"
            )
    result = kernel.result
    places = math.prod(sizes.lengths[kernel.lengths[index]] for index in result.workspace)
    if places > result.workspace_limit:
        raise LimitError(
            f"a row of {result.value} has {places} places, but the export's workspace holds "
            f"{result.workspace_limit}; {_TOO_LARGE}"
        )
