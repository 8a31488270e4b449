"""An export meets its operands: they are checked against all that its code assumes, and their lengths are filled in."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tcomp.errors import LimitError, MemoryLimitError, OperandError, OperandTypeError, ShapeError
from tcomp.export.general import fitted
from tcomp.export.model import Export, length_names, workspace_limit
from tcomp.formats.storage import Storage, loadable
from tcomp.ir.instructions import Instruction, Launch, Listing
from tcomp.ir.units import format_bytes
from tcomp.ir.values import TensorType, Update

_WORTH_THREADS = 1 << 15  # elements of a kernel's largest operand, times its lanes


def fit(
    export: Export, given: Mapping[str, TensorType], counts: Mapping[str, int], threads: int, memory: int
) -> tuple[Listing, dict[str, TensorType]]:
    """The listing for operands of these types, and every value's type. `counts` has the sparse operands' entries."""
    lengths = _lengths(export, given)
    shapes = {value: tuple(lengths[name] for name in names) for value, names in export.axes.items()}
    types = {value: replace(type, shape=shapes[value]) for value, type in export.types.items()}
    needed = sum(types[launch.value.name].block_bytes for launch in export.launches if not launch.value.type.sparse)
    if needed > memory:
        raise MemoryLimitError(
            f"the dense results need {format_bytes(needed)}, but memory_limit allows {format_bytes(memory)}"
        )

    def size(value: str) -> int:
        """A computed sparse value is taken to be as large as the largest operand."""
        return counts.get(value, max(counts.values(), default=0)) if types[value].sparse else math.prod(shapes[value])

    def refit(instruction: Instruction) -> Instruction:
        if isinstance(instruction, Update):
            return replace(instruction, type=types[instruction.name])
        assert isinstance(instruction, Launch)
        value, kernel, each = instruction.value, instruction.kernel, export.tasks_per_thread(instruction)
        own = {index: lengths[name] for index, name in length_names(value, export.axes).items()}
        _check_capacity(instruction, own, counts)
        work = max(size(name) for name in (value.name, *(operand.source for operand in kernel.operands)))
        work *= own[kernel.lanes.index] if kernel.lanes else 1
        return replace(
            instruction,
            value=replace(value, type=types[value.name]),
            kernel=fitted(kernel, shapes),
            lengths=own,
            tasks=threads * each if each else 1,
            threads=threads if each and work >= _WORTH_THREADS else 1,
        )

    instructions = tuple(map(refit, export.listing.instructions))
    return replace(export.listing, instructions=instructions, memory=memory - needed), types


def check_values(export: Export, name: str, storage: Storage) -> None:
    """A pinned operand's values are stored in the narrowest type that held the sample's."""
    stored = export.value_types[name]
    if stored == loadable(storage.type.dtype):
        return
    values = storage.entries().values
    with np.errstate(all="ignore"):
        if not (values == (values.astype(stored) if stored else 1)).all():
            wanted = f"fit in {stored}" if stored else "all be 1"
            raise OperandError(f"{name} is pinned, so its values must {wanted}; export again without pinning {name}")


def _lengths(export: Export, given: Mapping[str, TensorType]) -> dict[str, int]:
    found: dict[str, tuple[int, str]] = {}
    for name, wanted in export.inputs.items():
        if name not in given:
            raise OperandError(f"the operand {name} is missing; the export takes {', '.join(export.inputs)}")
        _check_type(name, given[name], wanted)
        for axis, (key, length) in enumerate(zip(export.axes[name], given[name].shape, strict=True)):
            here, (pinned, limit) = f"axis {axis} of {name}", (export.lengths[key].pinned, export.lengths[key].limit)
            first, there = found.setdefault(key, (length, here))
            if length != first:
                raise ShapeError(f"index {key} has length {first} on {there}, but {length} on {here}")
            if pinned is not None and length != pinned:
                raise ShapeError(f"{here} has length {length}, but the export has {key} pinned to {pinned}")
            if length > limit:
                raise LimitError(
                    f"{here} has length {length}, but the export's index width reaches only {limit}; "
                    "export again for a tensor of this size"
                )
    return {key: length for key, (length, _) in found.items()}


def _check_type(name: str, given: TensorType, wanted: TensorType) -> None:
    if len(given.shape) != len(wanted.shape):
        raise ShapeError(f"{name} has shape {given.shape}, but the export takes {len(wanted.shape)} axes")
    if given.sparse != wanted.sparse:
        raise OperandTypeError(f"{name} is {_storage(given)}, but the export takes it {_storage(wanted)}")
    if given.dtype != wanted.dtype and not (given.weak and np.can_cast(given.dtype, wanted.dtype, "same_kind")):
        raise OperandTypeError(f"{name} is {given.dtype}, but the export takes {wanted.dtype}; convert it with astype")


def _storage(type: TensorType) -> str:
    return "dense" if not type.sparse else f"sparse in axes {type.sparse} only" if type.block else "sparse"


def _check_capacity(launch: Launch, lengths: Mapping[str, int], counts: Mapping[str, int]) -> None:
    kernel = launch.kernel
    for operand in kernel.operands:
        if operand.format and counts.get(operand.source, 0) > np.iinfo(width := operand.format.pointer_width).max:
            raise LimitError(
                f"{operand.source} has {counts[operand.source]} entries, too many for the export's {width} pointers; "
                "export again for a tensor of this size"
            )
    if (places := math.prod(lengths[index] for index in kernel.result.scattered)) > workspace_limit(kernel):
        raise LimitError(
            f"a row of {launch.value.name} has {places} places, but the export's workspace holds "
            f"{workspace_limit(kernel)}; export again for tensors of this size"
        )
