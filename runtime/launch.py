"""Running one kernel: its operands become pointers, and its phases go to the thread pool."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tcomp.errors import MemoryLimitError, OperandError
from tcomp.formats.arrays import CACHE_LINE, Array, address, aligned_copy, aligned_empty
from tcomp.formats.entries import Entries
from tcomp.formats.packing import Packed
from tcomp.formats.storage import Storage
from tcomp.ir.instructions import Launch
from tcomp.ir.nest import TASK_PADDING, Artifact, Operand, Parameter, index_of
from tcomp.ir.units import format_bytes
from tcomp.runtime import pool, starts
from tcomp.runtime.llvm import LoadedCode

Datum = Array | Storage | int | float | complex
_PARALLEL_MERGE_FROM = 1 << 16  # bytes


@dataclass
class Frame:
    """The buffers that one run of a program needs and a later run can use again. Concurrent runs each have one."""

    arguments: dict[str, ctypes.Array[ctypes.c_int64]] = field(default_factory=dict)
    buffers: dict[object, Array] = field(default_factory=dict)
    nbytes: int = 0

    def buffer(self, key: object, count: int, dtype: str) -> Array:
        found = self.buffers.get(key)
        if found is None or len(found) < count:
            found = self.buffers[key] = aligned_empty((count,), dtype)
            self.nbytes += found.nbytes
        return found


def as_dtype(datum: Array | int | float | complex, dtype: str, name: str) -> Array:
    try:
        return np.asarray(datum, dtype)
    except OverflowError:
        raise OperandError(f"the scalar {name} = {datum} does not fit in {dtype}") from None


class Launcher:
    def __init__(self, launch: Launch, artifact: Artifact, code: LoadedCode) -> None:
        self.launch, self.kernel, self.value, self._code = launch, launch.kernel, launch.value, code
        self.parameters = artifact.parameters
        self.phases = {phase: code.address(symbol) for phase, symbol in artifact.phases}
        self.slots = {(found.role, found.owner, found.depth): slot for slot, found in enumerate(artifact.parameters)}
        self.block_shape = tuple(launch.lengths[index] for index in self.kernel.result.block)
        dense = [index for index in self.value.indices if index in self.kernel.result.block]
        self.block_axes = tuple(map(self.kernel.result.block.index, dense))  # undo the kernel's own layout
        self.in_place = dense == list(self.kernel.result.block) and not self.kernel.result.sparse
        loop = self.kernel.tasks.loop
        self.rows = launch.lengths[index_of(loop)] if loop else (*self.block_shape, 1)[0]

    def __call__(self, values: Mapping[str, Datum], frame: Frame, out: Array | None, memory: int) -> Datum:
        """`out`, if given, is a contiguous array of the result's type that overlaps nothing still in use."""
        arguments = frame.arguments.get(self.value.name) or self._new_arguments(frame)
        alive: list[object] = []  # what the pointers point into

        def give(array: Array | None, role: str, owner: str = "", depth: int = 0) -> None:
            if array is not None and (slot := self.slots.get((role, owner, depth))) is not None:  # type: ignore[arg-type]
                arguments[slot] = address(array)
                alive.append(array)

        copies: dict[str, Packed] = {}
        for operand in (*self.kernel.operands, *self.kernel.saves):
            source = values[operand.source]
            if not isinstance(source, Storage):
                give(self._dense(operand, source), "values", operand.name)
                continue
            assert operand.format
            packed = copies[operand.name] = source.packed(operand.format)
            for depth in range(len(operand.levels)):
                give(packed.pointers[depth], "pointers", operand.name, depth)
                give(packed.coordinates[depth], "coordinates", operand.name, depth)
                if (slot := self.slots.get(("size", operand.name, depth))) is not None:
                    arguments[slot] = packed.sizes[depth]
            give(self._memo(operand, packed, frame) if operand.memo else packed.values, "values", operand.name)
        give(self._task_table(copies), "starts")

        def run(phase: str, tasks: int = self.launch.tasks, threads: int = self.launch.threads) -> None:
            pool.run(self.phases[phase], ctypes.addressof(arguments), tasks, threads)

        if self.kernel.result.sparse:
            return self._sparse_result(give, run, memory)
        result = out if out is not None and self.in_place else aligned_empty(self.block_shape, self.kernel.dtype)
        give(result, "result")
        if self.kernel.tasks.conflict == "atomic":
            result.fill(0)
        run("compute")
        if self.launch.tasks > 1 and self.kernel.tasks.conflict == "boundary":
            run("merge", 1, 1)
        elif self.launch.tasks > 1 and self.kernel.tasks.conflict == "private":
            run("merge", threads=self.launch.threads if result.nbytes >= _PARALLEL_MERGE_FROM else 1)
        return result if self.in_place else aligned_copy(result.transpose(self.block_axes))

    def _sparse_result(self, give: Callable[..., None], run: Callable[[str], None], memory: int) -> Storage:
        result = self.kernel.result
        offsets = np.zeros(self.launch.tasks + 1, np.int64)
        give(offsets[1:], "entries")
        run("count")
        count = int(offsets.cumsum(out=offsets)[-1])
        size = count * (self.value.type.block_bytes + sum(np.dtype(width).itemsize for width in result.widths))
        if size > memory:
            raise MemoryLimitError(
                f"the sparse result {self.value.name} has {count * math.prod(self.block_shape)} entries and needs "
                f"{format_bytes(size)}, but memory_limit leaves {format_bytes(memory)}"
            )
        stored = np.zeros((count, *self.block_shape), self.kernel.dtype)
        columns = {}
        for index, width in zip(result.sparse, result.widths, strict=True):
            columns[self.value.indices.index(index)] = column = np.empty(count, width)
            give(column, "result_coordinates", index)
        give(offsets, "entries")
        give(stored, "result")
        run("compute")
        stored = stored.transpose(0, *(1 + axis for axis in self.block_axes))
        shape = self.value.type.shape
        entries = (
            Entries(shape, columns, stored)
            if result.canonical
            else Entries.gather(shape, dict(sorted(columns.items())), stored)
        )
        return Storage.of(entries, kept=False)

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
        return frame.buffer(operand.memo, rows * self._volume(operand.block), self.kernel.dtype)

    def _task_table(self, copies: Mapping[str, Packed]) -> Array:
        tasks, count = self.kernel.tasks, self.launch.tasks
        if tasks.operand:
            packed = copies[tasks.operand]
            key: tuple[object, ...] = tasks.balance, count, self.rows
            if key not in packed.task_tables:
                packed.task_tables[key] = starts.by_nonzeros(packed, count, tasks.balance, self.rows)
            return packed.task_tables[key]
        stepping = [operand for operand in self.kernel.operands if tasks.loop in operand.loops]
        if not stepping or not tasks.loop:
            return starts.by_rows(None, 0, count, self.rows)
        largest = max(stepping, key=lambda operand: copies[operand.name].sizes[-1])
        packed, depth = copies[largest.name], largest.loops.index(tasks.loop)
        if (key := (depth, count, self.rows)) not in packed.task_tables:
            packed.task_tables[key] = starts.by_rows(packed, depth, count, self.rows)
        return packed.task_tables[key]

    def _volume(self, indices: tuple[str, ...]) -> int:
        return math.prod(self.launch.lengths[index] for index in indices)

    def _new_arguments(self, frame: Frame) -> ctypes.Array[ctypes.c_int64]:
        """Those that are the same at every call are filled in here."""
        arguments = frame.arguments[self.value.name] = (ctypes.c_int64 * len(self.parameters))()
        for slot, parameter in enumerate(self.parameters):
            if parameter.role in ("length", "tasks"):
                arguments[slot] = self.launch.lengths[parameter.owner] if parameter.owner else self.launch.tasks
            elif parameter.role in ("spare", "scratch", "workspace", "marks"):
                arguments[slot] = address(self._task_buffers(parameter, frame))
        return arguments

    def _task_buffers(self, parameter: Parameter, frame: Frame) -> Array:
        tasks, size, dtype = self.launch.tasks, self._volume(parameter.indices), self.kernel.dtype
        if parameter.role == "spare":
            private = self.kernel.tasks.conflict == "private"
            tasks, size = tasks - private, math.prod(self.block_shape if private else self.block_shape[1:])
        elif parameter.role == "marks":
            size, dtype = (size >> 6 * (parameter.depth + 1)) + 1, "int64"
        buffer = frame.buffer((self.value.name, parameter), tasks * -(-size // TASK_PADDING) * TASK_PADDING, dtype)
        if parameter.role in ("workspace", "marks"):
            buffer.fill(0)
        return buffer
