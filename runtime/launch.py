"""Running one kernel: its operands become pointers, and its phases go to the thread pool."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from tcomp.errors import MemoryLimitError, OperandError, ShapeError
from tcomp.ir.instructions import Launch
from tcomp.ir.nest import Operand, index_of
from tcomp.ir.parameters import TASK_BUFFERS, Artifact
from tcomp.ir.units import format_bytes
from tcomp.runtime import pool, task_tables
from tcomp.runtime.frame import Arguments, Frame
from tcomp.runtime.lengths import narrowed, shape_of
from tcomp.runtime.llvm import LoadedCode
from tcomp.runtime.watching import run_watched
from tcomp.tensor.arrays import CACHE_LINE, Array, address, aligned_copy, aligned_empty, bits_for, coordinate_type
from tcomp.tensor.entries import Entries
from tcomp.tensor.packing import Packed
from tcomp.tensor.storage import Storage

Datum = Array | Storage | int | float | complex
_PARALLEL_MERGE_FROM = 1 << 16  # bytes


def as_dtype(datum: Array | int | float | complex, dtype: str, name: str) -> Array:
    try:
        return np.asarray(datum, dtype)
    except OverflowError:
        raise OperandError(f"the scalar {name} = {datum} does not fit in {dtype}") from None


class Extents:
    """The sizes of what a kernel reads and writes, on any device."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.kernel, self.value = launch, launch.kernel, launch.value
        self.block_shape = tuple(launch.lengths[index] for index in self.kernel.result.block)
        dense = [index for index in self.value.indices if index in self.kernel.result.block]
        self.block_axes = tuple(map(self.kernel.result.block.index, dense))  # transposes the kernel's layout back
        as_wanted = dense == list(self.kernel.result.block) and self.kernel.result.dtype == self.kernel.dtype
        self.in_place = as_wanted and not self.kernel.result.sparse
        self.task_buffers = self.kernel.task_buffers(self.volume)

    def rows(self, lengths: Mapping[str, int]) -> int:
        """Return the length of the index whose coordinates the tasks own."""
        loop, block = self.kernel.tasks.loop, self.kernel.result.block
        return lengths[index_of(loop)] if loop else lengths[block[0]] if block else 1

    def volume(self, indices: tuple[str, ...]) -> int:
        return math.prod(self.launch.lengths[index] for index in indices)


class Launcher(Extents):
    def __init__(self, launch: Launch, artifact: Artifact, code: LoadedCode) -> None:
        super().__init__(launch)
        self.parameters, self._code = artifact.parameters, code
        self._pinned = dict(self.kernel.pinned)
        self.phases = {phase: code.address(symbol) for phase, symbol in artifact.phases}

    def __call__(self, values: Mapping[str, Datum], frame: Frame, out: Array | None, memory: int) -> Datum:
        arguments = frame.arguments.get(self.value.name) or self._new_arguments(frame)
        if (lengths := frame.lengths.indices[self.value.name]) is not arguments.lengths:
            self._set_lengths(arguments, lengths, values)
        copies: dict[str, Packed] = {}
        arrays = []  # kept alive while the kernel runs
        for operand in (*self.kernel.operands, *self.kernel.saves):
            source = values[operand.source]
            if isinstance(source, Storage):
                packed = copies[operand.name] = source.packed(arguments.formats[operand.name])
                if operand.memo:
                    arguments.point(self._memo(operand, packed, frame), "values", operand.name)
            else:
                arrays.append(self._dense(operand, source))
                arguments.point(arrays[-1], "values", operand.name)
        if (serials := [packed.serial for packed in copies.values()]) != arguments.serials:
            arguments.serials, arguments.offsets, arguments.is_quick = None, None, False
            self._point_at_copies(arguments, copies, self.rows(lengths))
            arguments.serials = serials
        if self.kernel.result.sparse:
            return self._sparse_result(arguments, memory)
        return self._result(arguments, out)

    def _set_lengths(self, arguments: Arguments, lengths: Mapping[str, int], values: Mapping[str, Datum]) -> None:
        if lengths != arguments.lengths:
            for index, length in lengths.items():
                planned = self.launch.lengths[index]
                if length > planned or (length < planned and index in self._pinned):
                    raise ShapeError(f"the kernel for {self.value.name} is for {index} = {planned}, not {length}")
            for index, length in lengths.items():
                arguments.give(length, "length", index)
            arguments.shape = tuple([lengths[index] for index in self.value.indices])
            arguments.block_shape = tuple([lengths[index] for index in self.kernel.result.block])
            arguments.serials = None  # The task table depends on the lengths too.
            for operand in (*self.kernel.operands, *self.kernel.saves):
                if operand.format:
                    bits = tuple(map(bits_for, shape_of(values[operand.source])))
                    arguments.formats[operand.name] = narrowed(operand.format, bits)
        arguments.lengths = lengths

    def _point_at_copies(self, arguments: Arguments, copies: Mapping[str, Packed], rows: int) -> None:
        for operand in (*self.kernel.operands, *self.kernel.saves):
            if (packed := copies.get(operand.name)) is None:
                continue
            for depth in range(len(packed.sizes)):
                arguments.point(packed.pointers[depth], "pointers", operand.name, depth)
                arguments.point(packed.coordinates[depth], "coordinates", operand.name, depth)
                arguments.give(packed.sizes[depth], "size", operand.name, depth)
            if not operand.memo:
                arguments.point(packed.values, "values", operand.name)
        arguments.task_table = task_tables.task_table(self.kernel, copies, self.launch.tasks, rows)
        arguments.point(arguments.task_table, "starts")

    def _run(self, phase: str, arguments: Arguments, tasks: int | None = None, alone: bool = False) -> None:
        pool.run(self.phases[phase], arguments.address, tasks or self.launch.tasks, 1 if alone else self.launch.threads)

    def _run_stoppably(self, phase: str, arguments: Arguments, check: Callable[[], None] = lambda: None) -> None:
        if not self.kernel.polled or arguments.is_quick:
            return self._run(phase, arguments)
        arguments.is_quick = run_watched(partial(self._run, phase, arguments), arguments.stop, check)

    def _result(self, arguments: Arguments, out: Array | None) -> Array:
        conflict = self.kernel.tasks.conflict
        result = out = aligned_empty(arguments.shape, self.kernel.dtype) if out is None else out
        if not self.in_place:
            result = aligned_empty(arguments.block_shape, self.kernel.result.dtype)
        arguments.point(result, "result")
        if conflict == "atomic":
            result.fill(self.kernel.reduction.identity)
        self._run_stoppably("compute", arguments)
        if self.launch.tasks > 1 and conflict == "boundary":
            self._run("merge", arguments, tasks=1)
        elif self.launch.tasks > 1 and conflict == "private":
            self._run("merge", arguments, alone=result.nbytes < _PARALLEL_MERGE_FROM)
        if not self.in_place:
            with np.errstate(over="ignore"):
                out[...] = result.transpose(self.block_axes)
        return out

    def _entry_count(self, arguments: Arguments, memory: int) -> int:
        """Count a sparse result's entries. Only the operands' sparsity patterns matter, so the offsets are reused."""
        # A guarded kernel always counts again: its guard depends on the patterns of tensors that it does not read.
        if arguments.offsets is None or self.kernel.is_guarded:
            counts = np.zeros(self.launch.tasks + 1, np.int64)
            arguments.point(counts[1:], "entries")
            arguments.is_quick = False
            self._run_stoppably(
                "count", arguments, lambda: self._check_fits(arguments, int(counts.sum()), memory, "over ")
            )
            arguments.point(counts.cumsum(out=counts), "entries")
            arguments.offsets, arguments.is_quick = counts, False  # A quick count does not imply a quick compute.
        self._check_fits(arguments, count := int(arguments.offsets[-1]), memory)
        return count

    def _check_fits(self, arguments: Arguments, count: int, memory: int, bound: str = "") -> None:
        result, block = self.kernel.result, math.prod(arguments.block_shape)
        size = count * sum(np.dtype(width).itemsize for width in result.widths)
        if (size := size + count * block * np.dtype(result.dtype).itemsize) > memory:
            raise MemoryLimitError(
                f"the sparse result {self.value.name} has {bound}{count * block} entries and needs "
                f"{bound}{format_bytes(size)}, but memory_limit leaves {format_bytes(memory)}"
            )

    def _sparse_result(self, arguments: Arguments, memory: int) -> Storage:
        result, count = self.kernel.result, self._entry_count(arguments, memory)
        stored = np.zeros((count, *arguments.block_shape), result.dtype)
        if identity := self.kernel.reduction.identity:
            stored.fill(identity)
        columns = {}
        for index, width in zip(result.sparse, result.widths, strict=True):
            columns[self.value.indices.index(index)] = column = np.empty(count, width)
            arguments.point(column, "result_coordinates", index)
        arguments.point(stored, "result")
        self._run_stoppably("compute", arguments)
        stored = stored.transpose(0, *(1 + axis for axis in self.block_axes))
        shape = arguments.shape
        columns = {axis: column.astype(coordinate_type(shape[axis]), copy=False) for axis, column in columns.items()}
        entries = (
            Entries(shape, columns, stored)
            if result.canonical
            else Entries.from_unsorted(shape, dict(sorted(columns.items())), stored)
        )
        with np.errstate(over="ignore"):
            return Storage.of(replace(entries, values=entries.values.astype(self.kernel.dtype, copy=False)), kept=False)

    def _dense(self, operand: Operand, source: Array | int | float | complex) -> Array:
        array = source if isinstance(source, np.ndarray) else as_dtype(source, self.kernel.dtype, operand.source)
        array = array.transpose(operand.axes)
        if array.dtype != self.kernel.dtype or not array.flags.c_contiguous or not array.flags.aligned:
            return aligned_copy(array, self.kernel.dtype)
        straddles = (
            self.kernel.lanes and CACHE_LINE < array.nbytes <= self.launch.realign and address(array) % CACHE_LINE
        )
        return aligned_copy(array) if straddles and array.strides[0] % CACHE_LINE == 0 else array

    def _memo(self, operand: Operand, packed: Packed, frame: Frame) -> Array:
        rows = packed.sizes[len(operand.levels) - 1] + self.launch.tasks
        return frame.buffer(operand.memo, rows * self.volume(operand.block), self.kernel.dtype)

    def _new_arguments(self, frame: Frame) -> Arguments:
        """Create the argument array, with task buffers that are large enough for the planned lengths."""
        arguments = frame.arguments[self.value.name] = Arguments(self.parameters)
        for parameter in self.parameters:
            role, owner = parameter.role, parameter.owner
            if role == "tasks":
                arguments.give(self.launch.tasks, role)
            elif role in TASK_BUFFERS:
                size = self.task_buffers.size(parameter, self.launch.tasks)
                buffer = frame.buffer((self.value.name, parameter), size, parameter.dtype)
                if role in ("workspace", "marks"):
                    buffer.fill(self.kernel.reduction.identity if role == "workspace" else 0)
                arguments.point(buffer, role, owner, parameter.depth)
        return arguments
