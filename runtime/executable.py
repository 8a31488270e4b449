"""Running a listing: kernels, dense products and calls in turn, each value freed after its last use."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tcomp.errors import MemoryLimitError, OperandTypeError, ShapeError
from tcomp.ir.instructions import Check, DenseProduct, Instruction, Launch, Listing
from tcomp.ir.values import CallResult, Length, Value, sources
from tcomp.runtime.blas import dense_product
from tcomp.runtime.frame import Frame
from tcomp.runtime.launch import Datum
from tcomp.runtime.lengths import FromOperands, Measure, as_planned, shape_of
from tcomp.tensor.arrays import Array, read_only
from tcomp.tensor.checks import numeric_array
from tcomp.tensor.sparse_tensor import SparseTensor
from tcomp.tensor.storage import Storage

# Takes the live values, the frame, `out` and the bytes left for a sparse result. `out`, if given, is a contiguous array
# of the result's type that overlaps nothing still in use.
Launching = Callable[[Mapping[str, Datum], Frame, Array | None, int], Datum]


class Executable:
    """A compiled listing. It holds no operands or results, so any number of callers can run it at once."""

    takes_gpu_arrays = False

    def __init__(self, listing: Listing, launcher_for: Callable[[Launch], Launching], is_general: bool = False) -> None:
        """A general listing also runs on operands that are shorter than planned along axes that no kernel pins."""
        self.lengths: Measure = FromOperands(listing) if is_general else as_planned(listing)
        self._is_general = is_general
        self.listing, self._launcher_for = listing, launcher_for
        self._launchers = {launch.value.name: launcher_for(launch) for launch in listing.launches}
        self._as_written: dict[str, Executable] = {}
        self._names = {value: name for name, value in listing.outputs.items()}
        made = [_value(instruction) for instruction in listing.instructions]
        last_use = {source: step for step, each in enumerate(listing.instructions) for source in _reads(each)}
        self._inputs = last_use.keys() - {value.name for value in made}
        self._freed_after: list[list[str]] = [[] for _ in listing.instructions]
        for source, step in last_use.items():
            if source not in self._names:
                self._freed_after[step].append(source)

    def run(
        self,
        operands: Mapping[str, Datum],
        functions: Mapping[str, Callable[..., Any]] | None,
        out: Mapping[str, Array],
        frame: Frame,
    ) -> dict[str, Any]:
        """If `functions` is None the run is only for timing, and each call gives ones or an empty sparse tensor."""
        values, frame.lengths = {name: operands[name] for name in self._inputs}, self.lengths(operands)
        for instruction, freed in zip(self.listing.instructions, self._freed_after, strict=True):
            name = _value(instruction).name
            try:
                if isinstance(instruction, Launch):
                    target = out.get(self._names.get(name, "")) if out else None
                    direct = target if target is not None and self._can_write(target, instruction, values) else None
                    memory = self._memory_left(values) if instruction.value.type.sparse else 0
                    values[name] = self._launchers[name](values, frame, direct, memory)
                elif isinstance(instruction, DenseProduct):
                    values[name] = self._dense_product(instruction, values)
                elif isinstance(instruction, Length):
                    values[name] = np.asarray(shape_of(values[instruction.source])[instruction.axis], np.int64)
                elif isinstance(instruction, Check) and not _is_finite(values[name]):
                    values[name] = self._computed_again(instruction, values)
            except MemoryLimitError:
                raise
            except MemoryError as error:
                raise MemoryLimitError(f"no memory is left for {name}: {error}") from None
            if isinstance(instruction, CallResult):
                update, shape = instruction, frame.lengths.shapes[name]
                if shape != update.type.shape:
                    update = replace(update, type=replace(update.type, shape=shape))
                values[name] = (
                    self._stand_in(update, frame)
                    if functions is None
                    else self._call(update, functions[instruction.function], values)
                )
            for source in freed:
                del values[source]
        return self._results({name: values[value] for name, value in self.listing.outputs.items()}, out)

    def result_shapes(self, operands: Mapping[str, Datum]) -> dict[str, tuple[int, ...]]:
        shapes = self.lengths(operands).shapes
        return {name: shapes[value] for name, value in self.listing.outputs.items()}

    def wait(self) -> None:
        """Wait until every kernel that was started has finished. On a CPU, `run` returns only then."""

    def _computed_again(self, check: Check, values: Mapping[str, Datum]) -> Datum:
        if (name := check.value.name) not in self._as_written:
            self._as_written[name] = Executable(check.as_written(), self._launcher_for, self._is_general)
        (result,) = self._as_written[name].run(values, {}, {}, Frame()).values()
        return Storage.of(result._storage.entries(), kept=False) if check.value.type.sparse else np.asarray(result)

    def _memory_left(self, values: Mapping[str, Datum]) -> int:
        made = (datum for name, datum in values.items() if isinstance(datum, Storage) and name not in self._inputs)
        return self.listing.memory - sum(storage.entries().nbytes for storage in made)

    def _can_write(self, target: Array, launch: Launch, live: Mapping[str, Datum]) -> bool:
        """Whether a kernel may write straight into an array of `out`."""
        if target.dtype != launch.kernel.dtype or not (target.flags.c_contiguous and target.flags.aligned):
            return False
        for datum in live.values():
            for array in datum.borrowed if isinstance(datum, Storage) else (datum,):
                if isinstance(array, np.ndarray) and np.may_share_memory(target, array):
                    return False
        return True

    def _dense_product(self, instruction: DenseProduct, values: Mapping[str, Datum]) -> Array:
        return dense_product(instruction, values)

    def _call(self, update: CallResult, function: Callable[..., Any], values: Mapping[str, Datum]) -> Datum:
        arguments = (values[name] for name in update.arguments)
        borrowed = (read_only(datum) if isinstance(datum, np.ndarray) else datum for datum in arguments)
        result = self._checked(update, function(*map(public, borrowed)))
        if isinstance(result, SparseTensor):
            return Storage.of(result.astype(update.type.dtype)._entries, kept=False)
        array: Array = result.astype(update.type.dtype, copy=False)
        return array

    def _checked(self, update: CallResult, returned: Any) -> Any:
        type, what = update.type, f"the value that {update.function} returned for {update.name.partition('@')[0]}"
        result = SparseTensor.from_sparse(returned) if type.sparse else self._array(returned, what)
        if result.shape != type.shape:
            raise ShapeError(f"{what} has shape {result.shape}, but a call must keep the shape {type.shape}")
        if not np.can_cast(result.dtype, type.dtype, "same_kind"):
            raise OperandTypeError(f"{what} is {result.dtype}, but a call must keep the type {type.dtype}")
        return result

    def _array(self, returned: Any, what: str) -> Array:
        return numeric_array(returned, what)

    def _stand_in(self, update: CallResult, frame: Frame) -> Datum:
        type = update.type
        if type.sparse:
            return SparseTensor([], np.empty(0, type.dtype), type.shape)._storage
        if (key := (update.name, type.shape)) not in frame.buffers:
            frame.buffer(key, math.prod(type.shape), type.dtype).fill(1)
        return frame.buffers[key].reshape(type.shape)

    def _results(self, results: dict[str, Datum], out: Mapping[str, Array]) -> dict[str, Any]:
        moving = {name: result for name, result in results.items() if name in out and result is not out[name]}
        for name, result in results.items():
            if isinstance(result, np.ndarray):
                # A function may have returned its read-only argument, or an array that `out` is about to overwrite.
                at_risk = result is not out.get(name) and any(
                    np.may_share_memory(result, out[other]) for other in moving
                )
                results[name] = result.copy() if at_risk or not result.flags.writeable else result
        for name in moving:
            out[name][...] = results[name]
        return {name: out[name] if name in out else public(result) for name, result in results.items()}


def _value(instruction: Instruction) -> Value:
    return instruction if isinstance(instruction, CallResult | Length) else instruction.value


def _reads(instruction: Instruction) -> list[str]:
    if isinstance(instruction, Check):
        return [instruction.value.name, *instruction.reads]
    return sources(_value(instruction))


def _is_finite(datum: Datum) -> bool:
    return bool(np.isfinite(datum.entries().values if isinstance(datum, Storage) else datum).all())


def public(datum: Datum) -> Any:
    if isinstance(datum, Storage):
        return SparseTensor._of(datum.entries().copy() if datum.borrowed else datum.entries())
    return datum[()] if isinstance(datum, np.ndarray) and not datum.ndim else datum
