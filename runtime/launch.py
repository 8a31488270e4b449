"""Running one kernel: its operands become pointers, and its phases go to the thread pool."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tcomp.errors import MemoryLimitError, OperandError, ShapeError
from tcomp.ir.instructions import Launch
from tcomp.ir.nest import index_of
from tcomp.ir.parameters import TASK_BUFFERS, Artifact
from tcomp.ir.units import format_bytes
from tcomp.processes.helpers import Deferred
from tcomp.runtime import pool, task_tables
from tcomp.runtime.frame import Arguments, Frame
from tcomp.runtime.lengths import narrowed, shape_of
from tcomp.runtime.llvm import LoadedCode
from tcomp.runtime.watching import run_briefly, run_watched
from tcomp.tensor.arrays import (
    CACHE_LINE,
    Array,
    address,
    aligned_copy,
    aligned_empty,
    bits_for,
    compact_empty,
    coordinate_type,
)
from tcomp.tensor.entries import Entries
from tcomp.tensor.packing import Packed
from tcomp.tensor.storage import Storage

Datum = Array | Storage | int | float | complex
_COMBINING: dict[str, np.ufunc] = {"+": np.add, "max": np.maximum, "min": np.minimum}
_PARALLEL_MERGE_FROM = 1 << 16  # bytes
_LARGE_BUFFER = 4096  # elements; such a buffer goes without huge pages, unless whole rows of it are picked at random
_KEPT_SHARE = 1 / 32  # the most of the free memory that a sparse intermediate may hold between runs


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


class _Overran(Exception):
    """A phase that was expected to be quick has been stopped."""


class Launcher(Extents):
    def __init__(self, launch: Launch, artifact: Artifact, code: Deferred[LoadedCode]) -> None:
        super().__init__(launch)
        self.parameters, self._symbols, self._code = artifact.parameters, artifact.phases, code
        kernel = self.kernel
        self._dtype, self._pinned = np.dtype(kernel.dtype), dict(kernel.pinned)
        self._sparse = [operand for operand in (*kernel.operands, *kernel.saves) if operand.format]
        places = {(found.role, found.owner): place for place, found in enumerate(self.parameters)}
        self._result_place = places.get(("result", ""), -1)
        # For each array, with its axes unless they are in order, its places among the arguments. They share any copy.
        self._arrays: dict[tuple[str, tuple[int, ...] | None], list[int]] = {}
        for each in (each for each in kernel.operands if not each.format):
            axes = each.axes if list(each.axes) != sorted(each.axes) else None
            self._arrays.setdefault((each.source, axes), []).append(places.get(("values", each.name), -1))
        self._value_places = [-1 if each.memo else places.get(("values", each.name), -1) for each in self._sparse]
        self._memos = [operand for operand in self._sparse if operand.memo]
        # Only an operand that is read by the vector gains from starting on a cache line.
        self._by_vector = {each.source for each in kernel.operands if kernel.lanes and kernel.lanes.index in each.block}
        self._is_final = kernel.result.canonical and kernel.result.dtype == kernel.dtype  # its entries, as written
        self._merges = launch.tasks > 1 and kernel.tasks.conflict in ("boundary", "private")

    def __call__(self, values: Mapping[str, Any], frame: Frame, out: Array | None, memory: int) -> Datum:
        name = self.value.name
        arguments = frame.arguments.get(name) or self._new_arguments(frame)
        if (lengths := frame.lengths.indices[name]) is not arguments.lengths:
            self._set_lengths(arguments, lengths, values)
        held: list[object] = []  # kept alive while the kernel runs
        serials = []
        for (source, format), place in zip(arguments.formats, self._value_places, strict=True):
            held.append(packed := values[source].packed(format))
            serials.append(packed.serial)
            if packed.values is not None:
                arguments.words[place] = address(packed.values)
        if serials != arguments.serials or self._memos:
            self._point_at_copies(arguments, held, serials, frame)
        for (source, axes), places in self._arrays.items():
            held.append(array := self._dense(values[source], source, axes))
            for place in places:
                arguments.words[place] = address(array)
        if not arguments.phases:  # Waiting for the code comes last, since it is compiled while the tensors are packed.
            self._prepare_phases(arguments)
        try:
            if self.kernel.result.sparse:
                return self._sparse_result(arguments, frame, memory, values.get(self.launch.twin or ""))
            return self._result(arguments, out)
        except _Overran:
            del frame.arguments[name]  # New arguments come with clean workspaces, and their first run is watched.
        return self(values, frame, out, memory)

    def _new_arguments(self, frame: Frame) -> Arguments:
        """Create the argument array, with task buffers that are large enough for the planned lengths."""
        arguments = frame.arguments[self.value.name] = Arguments(self.parameters)
        arguments.give(tasks := self.launch.tasks, "tasks")
        for parameter in self.parameters:
            if (role := parameter.role) in TASK_BUFFERS:
                size = self.task_buffers.size(parameter, tasks)
                empty = compact_empty if size >= _LARGE_BUFFER and not self.kernel.lanes else aligned_empty
                buffer = frame.buffer((self.value.name, parameter), size, parameter.dtype, empty)
                if role in ("workspace", "marks"):
                    buffer.fill(0)
                arguments.point(buffer, role, parameter.owner, parameter.depth)
        return arguments

    def _prepare_phases(self, arguments: Arguments) -> None:
        code, tasks, threads = self._code.result(), self.launch.tasks, self.launch.threads
        merged = self.volume(self.kernel.result.block) * np.dtype(self.kernel.result.dtype).itemsize
        merging = (
            (1, 1)
            if self.kernel.tasks.conflict == "boundary"
            else (tasks, 1 if merged < _PARALLEL_MERGE_FROM else threads)
        )
        arguments.phases = {
            phase: pool.prepared(
                code.address(symbol), arguments.address, *(merging if phase == "merge" else (tasks, threads))
            )
            for phase, symbol in self._symbols
        }

    def _set_lengths(self, arguments: Arguments, lengths: Mapping[str, int], values: Mapping[str, Datum]) -> None:
        if lengths != arguments.lengths:
            for index, length in lengths.items():
                planned = self.launch.lengths[index]
                if length > planned or (length < planned and index in self._pinned):
                    raise ShapeError(f"the kernel for {self.value.name} is for {index} = {planned}, not {length}")
                arguments.give(length, "length", index)
            arguments.shape = tuple([lengths[index] for index in self.value.indices])
            arguments.block_shape = tuple([lengths[index] for index in self.kernel.result.block])
            arguments.serials = None  # The task table depends on the lengths too.
            arguments.formats = [
                (each.source, narrowed(each.format, tuple(map(bits_for, shape_of(values[each.source])))))
                for each in self._sparse
                if each.format
            ]
        arguments.lengths = lengths

    def _point_at_copies(self, arguments: Arguments, held: list[Any], serials: list[int], frame: Frame) -> None:
        copies: dict[str, Packed] = {operand.name: packed for operand, packed in zip(self._sparse, held, strict=True)}
        for operand in self._memos:  # Kernels share a memo's buffer, so another may have replaced it.
            rows = copies[operand.name].sizes[len(operand.levels) - 1] + self.launch.tasks
            memo = frame.buffer(operand.memo, rows * self.volume(operand.block), self.kernel.dtype)
            arguments.point(memo, "values", operand.name)
        if serials == arguments.serials:
            return
        arguments.serials = arguments.offsets = None
        for operand, packed in zip(self._sparse, held, strict=True):
            for depth, size in enumerate(packed.sizes):
                arguments.point(packed.pointers[depth], "pointers", operand.name, depth)
                arguments.point(packed.coordinates[depth], "coordinates", operand.name, depth)
                arguments.give(size, "size", operand.name, depth)
        rows = self.rows(frame.lengths.indices[self.value.name])
        arguments.task_table = task_tables.task_table(self.kernel, copies, self.launch.tasks, rows)
        arguments.point(arguments.task_table, "starts")
        arguments.serials = serials

    def _dense(self, datum: Array | int | float | complex, name: str, axes: tuple[int, ...] | None) -> Array:
        """Return a dense operand as the kernel reads it, which is a copy only if it must be or if that pays."""
        if not isinstance(datum, np.ndarray):
            return as_dtype(datum, self.kernel.dtype, name)
        array = datum.transpose(axes) if axes else datum
        flags = array.flags
        if array.dtype == self._dtype and flags.c_contiguous and flags.aligned:
            has_lines = CACHE_LINE < array.nbytes <= self.launch.realign and array.strides[0] % CACHE_LINE == 0
            if not (has_lines and name in self._by_vector and address(array) % CACHE_LINE):
                return array
        return aligned_copy(array, self._dtype)

    def _run_stoppably(self, phase: str, arguments: Arguments, check: Callable[[], object] = lambda: None) -> None:
        work = arguments.phases[phase]
        if not self.kernel.polled:
            work()
        elif phase not in arguments.quick:
            if run_watched(work, arguments.stop, check):
                arguments.quick.add(phase)
        elif not run_briefly(work, arguments.stop):
            raise _Overran

    def _result(self, arguments: Arguments, out: Array | None) -> Array:
        result = out = compact_empty(arguments.shape, self._dtype) if out is None else out
        if not self.in_place:
            result = compact_empty(arguments.block_shape, np.dtype(self.kernel.result.dtype))
        arguments.words[self._result_place] = address(result)
        if self.kernel.tasks.conflict == "atomic":
            result.fill(0)
        self._run_stoppably("compute", arguments)
        if self._merges:
            arguments.phases["merge"]()
        if not self.in_place:
            with np.errstate(over="ignore"):
                out[...] = result.transpose(self.block_axes)
        return out

    def _count(self, arguments: Arguments, memory: int) -> Array:
        """Count a sparse result's entries, and return where each task's entries start."""
        counts = np.zeros(self.launch.tasks + 1, np.int64)
        arguments.point(counts[1:], "entries")
        self._run_stoppably("count", arguments, lambda: self._size(arguments, int(counts.sum()), memory, "over "))
        arguments.point(counts.cumsum(out=counts), "entries")
        return counts

    def _size(self, arguments: Arguments, count: int, memory: int, bound: str = "") -> int:
        """Return the bytes that a sparse result needs to be stored, sorted and packed, or raise if they do not fit."""
        block = math.prod(arguments.block_shape)
        if (size := int(count * self.launch.peak_entry_bytes(block))) > memory:
            raise MemoryLimitError(
                f"the sparse result {self.value.name} has {bound}{count * block} entries and needs "
                f"{bound}{format_bytes(size)}, but memory_limit leaves {format_bytes(memory)}"
            )
        return size

    def _sparse_result(self, arguments: Arguments, frame: Frame, memory: int, twin: Storage | None) -> Storage:
        name, result = self.value.name, self.kernel.result
        # A result's pattern depends only on the patterns of the operands, unless a guard reads those of other tensors.
        is_repeat = arguments.offsets is not None and not self.kernel.is_guarded
        if is_repeat and (kept := frame.sparse.get(name)):
            return self._refilled(arguments, *kept)
        frame.forget(name)
        if not is_repeat or arguments.offsets is None:
            arguments.offsets = self._count(arguments, memory)
        size = self._size(arguments, count := int(arguments.offsets[-1]), memory)
        # Zeroing recycled memory would take one thread a good part of the kernel's time.
        stored = (np.empty if self.kernel.overwrites_entries else np.zeros)(
            (count, *arguments.block_shape), result.dtype
        )
        columns = [np.empty(count, width) for width in result.widths]
        for index, column in zip(result.sparse, columns, strict=True):
            arguments.point(column, "result_coordinates", index)
        arguments.point(stored, "result")
        self._run_stoppably("compute", arguments)
        entries = self._entries(arguments.shape, columns, stored)
        if twin and twin.pattern and list(entries.columns) == list(shared := twin.entries().columns):
            return Storage.of(replace(entries, columns=shared), kept=False, pattern=twin.pattern)
        storage = Storage.of(entries, kept=False)
        if is_repeat and name in frame.sparse and self._is_final and size <= memory * _KEPT_SHARE:
            frame.keep(name, storage, [stored, *columns])
        return storage

    def _refilled(self, arguments: Arguments, storage: Storage, written: list[Array]) -> Storage:
        """Write new values into the intermediate of the last run. Its packed copies stay valid if they share them."""
        stored = written[0]
        if not self.kernel.overwrites_entries:
            stored.fill(0)
        self._run_stoppably("compute", arguments)
        copies = map(storage.packed, storage.formats)
        storage.keep_only(
            [copy.format for copy in copies if copy.values is not None and np.may_share_memory(copy.values, stored)]
        )
        return storage

    def _entries(self, shape: tuple[int, ...], written: list[Array], stored: Array) -> Entries:
        result = self.kernel.result
        columns = {
            axis: column.astype(coordinate_type(shape[axis]), copy=False)
            for axis, column in zip(map(self.value.indices.index, result.sparse), written, strict=True)
        }
        stored = stored.transpose(0, *(1 + axis for axis in self.block_axes))
        entries = (
            Entries(shape, columns, stored)
            if result.canonical
            else Entries.from_unsorted(
                shape, dict(sorted(columns.items())), stored, _COMBINING[self.kernel.reduction.operator]
            )
        )
        if result.dtype == self.kernel.dtype:
            return entries
        with np.errstate(over="ignore"):
            return replace(entries, values=entries.values.astype(self.kernel.dtype))
