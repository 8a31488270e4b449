"""Running one step on a GPU: its operands become kernel arguments, and its tasks become a grid of threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tcomp.ir.instructions import Launch
from tcomp.ir.machine import BLOCK, Gpu
from tcomp.ir.nest import Kernel, Operand
from tcomp.ir.parameters import SHARED_ROW, Artifact, Parameter
from tcomp.runtime import task_tables
from tcomp.runtime.cuda.arrays import to_device
from tcomp.runtime.cuda.device import current, library
from tcomp.runtime.frame import Frame
from tcomp.runtime.launch import Datum, Extents, as_dtype
from tcomp.tensor.arrays import Array
from tcomp.tensor.packing import Packed
from tcomp.tensor.storage import Storage


class LoadedPtx:
    """A kernel's phases, loaded on the selected GPU. NVIDIA's driver compiles the PTX and keeps its own cache."""

    def __init__(self, artifact: Artifact, ptx: str) -> None:
        module = library().cuda.Module()
        module.load(ptx.encode())
        self.parameters, self.gpu = artifact.parameters, current()
        self._phases = {phase: module.get_function(symbol) for phase, symbol in artifact.phases}

    def start(self, phase: str, tasks: int, team: int, arguments: Mapping[Parameter, Array | int]) -> None:
        """Launch a phase on CuPy's current stream, without waiting for it."""
        given = (tasks, *(arguments[parameter] for parameter in self.parameters))
        words = tuple(np.int64(word) if isinstance(word, int) else word for word in given)
        self._phases[phase]((-(-tasks * team // BLOCK),), (BLOCK,), words)


def dense_operand(datum: Datum, dtype: str, name: str) -> Array:
    assert not isinstance(datum, Storage)
    return to_device(as_dtype(datum, dtype, name)) if isinstance(datum, int | float | complex) else datum


class GpuLauncher(Extents):
    def __init__(self, launch: Launch, load: Callable[[Kernel], LoadedPtx]) -> None:
        super().__init__(launch)
        self._parts = [_Part(part, load(part.kernel)) for part in launch.parts]

    def __call__(self, values: Mapping[str, Datum], frame: Frame, out: Array | None, memory: int) -> Datum:
        dtype, written = self.kernel.dtype, self.kernel.result.dtype
        result: Array = out if out is not None and self.in_place else library().empty(self.block_shape, written)
        result.fill(self.kernel.reduction.identity)
        arrays = {
            operand.name: dense_operand(values[operand.source], dtype, operand.source)
            .transpose(operand.axes)
            .astype(dtype, order="C", copy=False)
            for operand in self.kernel.operands
            if not operand.format
        }
        for part in self._parts:
            part.add_to(result, arrays, values, frame)
        return result if self.in_place else result.transpose(self.block_axes).astype(dtype, order="C")


class _Division(NamedTuple):
    serials: list[int]  # identify the packed copies that the table was made for
    table: Array
    tasks: int
    sharers: int  # the most parts that one row of the result has to be merged from


class _Part(Extents):
    """One of a step's kernels. A step has several if its sparse operand's copy is stored in parts."""

    def __init__(self, launch: Launch, code: LoadedPtx) -> None:
        super().__init__(launch)
        self._code = code
        self._operands = {operand.name: operand for operand in (*self.kernel.operands, *self.kernel.saves)}
        self._division: _Division | None = None
        self._spare = self.task_buffers.part(Parameter("spare"))

    def add_to(self, result: Array, arrays: Mapping[str, Array], values: Mapping[str, Datum], frame: Frame) -> None:
        kernel = self.kernel
        assert kernel.team and kernel.tasks.fan_in
        copies = {name: _packed(operand, values) for name, operand in self._operands.items() if operand.format}
        division = self._divided(copies)
        if not division.tasks:
            return

        def argument(parameter: Parameter) -> Array | int:
            owner, buffer = parameter.owner, (self.value.name, parameter)
            match parameter.role:
                case "length":
                    return self.launch.lengths[owner]
                case "size":
                    return copies[owner].sizes[parameter.depth]
                case "tasks" | "stride" | "span":  # each round of the merge replaces the last two
                    return division.tasks
                case "starts":
                    return division.table
                case "result":
                    return result
                case "spare" | "scratch":
                    size = self.task_buffers.size(parameter, division.tasks)
                    return frame.buffer(buffer, size, parameter.dtype, library().empty)
                case "values" if owner in arrays:
                    return arrays[owner]
                case "values" if (operand := self._operands[owner]).memo:
                    rows = copies[owner].sizes[len(operand.levels) - 1] + division.tasks
                    return frame.buffer(operand.memo, rows * self.volume(operand.block), kernel.dtype, library().empty)
            return _on_device(copies[owner], parameter, self._code.gpu)

        arguments = {parameter: argument(parameter) for parameter in self._code.parameters}
        self._code.start("compute", division.tasks, kernel.team.threads, arguments)
        for stride, span in _rounds(division, kernel.tasks.fan_in) if self._spare else ():
            tree = {Parameter("stride"): stride, Parameter("span"): span}
            self._code.start("merge", division.tasks * self._spare, 1, arguments | tree)

    def _divided(self, copies: Mapping[str, Packed]) -> _Division:
        serials, known, tasks = [packed.serial for packed in copies.values()], self._division, self.kernel.tasks
        if known and known.serials == serials:
            return known
        count = self.launch.tasks
        if tasks.operand:  # the plan knew the size of a part only roughly
            count = min(count, -(-copies[tasks.operand].sizes[-1] // tasks.grain))
        table = task_tables.task_table(self.kernel, copies, max(count, 1), self.rows(self.launch.lengths))
        sharers = count if tasks.conflict == "private" else 0
        if tasks.conflict == "boundary":
            table = task_tables.with_unbroken_runs(table)
            shared = table[:, SHARED_ROW]
            sharers = int(np.unique(shared[shared >= 0], return_counts=True)[1].max(initial=0))
        self._division = known = _Division(serials, to_device(table), count, sharers)
        return known


def _rounds(division: _Division, fan_in: int) -> Iterator[tuple[int, int]]:
    """Yield each merge round's stride and span, both powers of two. Up to `fan_in` parts per row take one round."""
    stride = 1
    while stride * fan_in < division.sharers:
        yield stride, stride * fan_in
        stride *= fan_in
    if division.sharers:
        yield stride, 1 << division.tasks.bit_length()


def _packed(operand: Operand, values: Mapping[str, Datum]) -> Packed:
    storage = values[operand.source]
    assert isinstance(storage, Storage) and operand.format
    return storage.packed(operand.format)


def _on_device(packed: Packed, parameter: Parameter, gpu: Gpu) -> Array:
    """Return an array of a packed copy on the GPU. It is sent at its first use, and lives as long as the copy."""
    role, depth = parameter.role, parameter.depth
    key = gpu, role, depth
    if key not in packed.on_devices:
        held = {"values": packed.values, "pointers": packed.pointers[depth], "coordinates": packed.coordinates[depth]}
        array = packed.flags(depth) if role == "flags" else held[role]
        assert array is not None
        packed.on_devices[key] = to_device(array)
    return packed.on_devices[key]
