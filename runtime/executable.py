"""Running a listing: kernels, dense products and calls in turn, each value freed after its last use."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tcomp.errors import MemoryLimitError, OperandTypeError, ShapeError
from tcomp.ir.instructions import Check, DenseProduct, Instruction, Launch, Listing
from tcomp.ir.values import CallResult, Length, TensorType, Value, sources
from tcomp.runtime.checks import must_compute_again
from tcomp.runtime.dense_products import DenseProducer
from tcomp.runtime.frame import Frame, Slot
from tcomp.runtime.launch import Datum
from tcomp.runtime.lengths import FromOperands, Measure, as_planned, shape_of
from tcomp.tensor.arrays import Array, read_only
from tcomp.tensor.checks import numeric_array
from tcomp.tensor.sparse_tensor import SparseTensor
from tcomp.tensor.storage import Storage

# Takes the live values, the frame, `out` and the bytes left for a sparse result. `out`, if given, is a contiguous array
# of the result's type that overlaps nothing still in use.
Launching = Callable[[Mapping[str, Datum], Frame, Array | None, int], Datum]


class _Step(NamedTuple):
    name: str
    type: TensorType
    compute: Launching | CallResult
    output: str  # the name under which `out` may hold an array for it, or else empty
    freed: list[str]


class Executable:
    """A compiled listing. It holds no operands or results, so any number of callers can run it at once."""

    takes_gpu_arrays = False

    def __init__(self, listing: Listing, launcher_for: Callable[[Launch], Launching], is_general: bool = False) -> None:
        """A general listing also runs on operands that are shorter than planned along axes that no kernel pins."""
        self.lengths: Measure = FromOperands(listing) if is_general else as_planned(listing)
        self.listing, self._launcher_for, self._is_general = listing, launcher_for, is_general
        self._as_written: dict[str, Executable] = {}
        outputs = {value: name for name, value in listing.outputs.items()}
        self._steps = [
            _Step(value.name, value.type, self._prepared(instruction), outputs.get(value.name, ""), [])
            for instruction, value in zip(listing.instructions, map(_value, listing.instructions), strict=True)
        ]
        last_use = {source: step for step, each in enumerate(listing.instructions) for source in _reads(each)}
        self._inputs = last_use.keys() - {step.name for step in self._steps}
        for source, step in last_use.items():
            if source not in outputs:
                self._steps[step].freed.append(source)
        # An intermediate is a value that the user never sees, so the next run may overwrite it.
        calls = [each for each in listing.instructions if isinstance(each, CallResult)]
        seen = {*outputs, *(name for call in calls for name in call.arguments)}
        computed = [each.value for each in listing.instructions if isinstance(each, Launch | DenseProduct)]
        intermediates = [] if self.takes_gpu_arrays else [value for value in computed if value.name not in seen]
        self._sparse_intermediates = [value.name for value in intermediates if value.type.sparse]
        self._packing = {launch.value.name: launch.packing for launch in listing.launches}
        self._slots = _shared_slots(self._steps, {value.name for value in intermediates if not value.type.sparse})

    def _prepared(self, instruction: Instruction) -> Launching | CallResult:
        match instruction:
            case Launch():
                return self._launcher_for(instruction)
            case DenseProduct():
                return self._dense_producer(instruction)
            case Length(_, source, axis):
                return lambda values, *_: np.asarray(shape_of(values[source])[axis], np.int64)
            case Check():
                return partial(self._checked_value, instruction)
        return instruction

    def run(
        self,
        operands: Mapping[str, Datum],
        functions: Mapping[str, Callable[..., Any]] | None,
        out: Mapping[str, Array],
        frame: Frame,
    ) -> dict[str, Any]:
        """If `functions` is None the run is only for timing, and each call gives ones or an empty sparse tensor."""
        if (lengths := self.lengths(operands)) is not frame.lengths:
            frame.fit(lengths, self._slots, self._sparse_intermediates)
        values = {name: operands[name] for name in self._inputs}
        for name, type, compute, output, freed in self._steps:
            if isinstance(compute, CallResult):
                values[name] = self._called(compute, functions, values, frame)
            else:
                target = frame.dense.get(name)
                if output in out and self._can_write(out[output], type.dtype, values):
                    target = out[output]
                try:
                    values[name] = compute(values, frame, target, self._memory_left(values) if type.sparse else 0)
                except MemoryLimitError:
                    raise
                except MemoryError as error:
                    raise MemoryLimitError(f"no memory is left for {name}: {error}") from None
            for source in freed:
                del values[source]
        return self._results(values, out)

    def repeater(
        self, operands: Mapping[str, Datum], functions: Mapping[str, Callable[..., Any]], out: Mapping[str, Array]
    ) -> Callable[[], None]:
        """Return a call that runs on these same arrays each time, and skips the checks that outlast small kernels.

        The caller vouches that `out` suits every dense output, and that each function returns a fitting array.
        """
        frame = Frame()
        frame.fit(self.lengths(operands), self._slots, self._sparse_intermediates)
        targets = [frame.dense.get(step.name, out.get(step.output)) for step in self._steps]
        inputs = {name: operands[name] for name in self._inputs}

        def repeat() -> None:
            values = inputs.copy()
            for (name, type, compute, _, freed), target in zip(self._steps, targets, strict=True):
                if isinstance(compute, CallResult):
                    values[name] = functions[compute.function](*map(values.__getitem__, compute.arguments))
                else:
                    values[name] = compute(values, frame, target, self._memory_left(values) if type.sparse else 0)
                for source in freed:
                    del values[source]

        return repeat

    def result_shapes(self, operands: Mapping[str, Datum]) -> dict[str, tuple[int, ...]]:
        shapes = self.lengths(operands).shapes
        return {name: shapes[value] for name, value in self.listing.outputs.items()}

    def wait(self) -> None:
        """Wait until every kernel that was started has finished. On a CPU, `run` returns only then."""

    def _checked_value(self, check: Check, values: Mapping[str, Datum], *_: object) -> Datum:
        datum = values[name := check.value.name]
        if not must_compute_again(check, values):
            return datum
        if name not in self._as_written:
            self._as_written[name] = Executable(check.as_written().listing, self._launcher_for, self._is_general)
        # A dense value is overwritten where it lies, which overlaps nothing that is read here.
        again = self._as_written[name]
        out: dict[str, Any] = {} if isinstance(datum, Storage) else dict.fromkeys(again.listing.outputs, datum)
        (result,) = again.run(values, {}, out, Frame()).values()
        return Storage.of(result._storage.entries(), kept=False) if isinstance(datum, Storage) else datum

    def _memory_left(self, values: Mapping[str, Datum]) -> int:
        return self.listing.memory - sum(
            datum.entries().nbytes + int(datum.count * self._packing.get(name, 0))
            for name, datum in values.items()
            if isinstance(datum, Storage) and name not in self._inputs
        )

    def _can_write(self, target: Array, dtype: str, live: Mapping[str, Datum]) -> bool:
        """Whether a kernel may write straight into an array of `out`."""
        if target.dtype != dtype or not (target.flags.c_contiguous and target.flags.aligned):
            return False
        for datum in live.values():
            for array in datum.borrowed if isinstance(datum, Storage) else (datum,):
                if isinstance(array, np.ndarray) and np.may_share_memory(target, array):
                    return False
        return True

    def _dense_producer(self, instruction: DenseProduct) -> Launching:
        return DenseProducer(instruction)

    def _called(
        self,
        update: CallResult,
        functions: Mapping[str, Callable[..., Any]] | None,
        values: Mapping[str, Datum],
        frame: Frame,
    ) -> Datum:
        if (shape := frame.lengths.shapes[update.name]) != update.type.shape:
            update = replace(update, type=replace(update.type, shape=shape))
        if functions is None:
            return self._stand_in(update, frame)
        return self._call(update, functions[update.function], values)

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

    def _results(self, values: Mapping[str, Any], out: Mapping[str, Array]) -> dict[str, Any]:
        results, outputs = {}, self.listing.outputs
        moving = [name for name in out if values[outputs[name]] is not out[name]] if out else ()
        for name, value in outputs.items():
            result = values[value]
            # A function may have returned its read-only argument, or an array that `out` is about to overwrite.
            if isinstance(result, np.ndarray) and (
                not result.flags.writeable or (moving and _is_at_risk(result, out.get(name), map(out.get, moving)))
            ):
                result = result.copy()
            results[name] = result if name in out else public(result)
        for name in moving:
            out[name][...] = results[name]
            results[name] = out[name]
        return results


def _is_at_risk(result: Array, own_target: Array | None, targets: Iterable[Any]) -> bool:
    return result is not own_target and any(np.may_share_memory(result, target) for target in targets)


def _shared_slots(steps: list[_Step], dense: Collection[str]) -> dict[Slot, list[str]]:
    """Give each dense intermediate, the largest first, a slot whose other values are not live when it is."""
    born = {step.name: number for number, step in reversed(list(enumerate(steps)))}
    dead = {name: number for number, step in enumerate(steps) for name in step.freed}
    types = {step.name: step.type for step in steps if step.name in dense}
    slots: dict[Slot, list[str]] = {}
    busy: dict[Slot, set[int]] = {}
    for name in sorted(types, key=lambda name: -types[name].block_bytes):
        life, dtype = range(born[name], dead.get(name, born[name]) + 1), types[name].dtype
        slot = next((slot for slot in slots if slot[0] == dtype and busy[slot].isdisjoint(life)), (dtype, len(slots)))
        slots.setdefault(slot, []).append(name)
        busy.setdefault(slot, set()).update(life)
    return slots


def _value(instruction: Instruction) -> Value:
    return instruction if isinstance(instruction, CallResult | Length) else instruction.value


def _reads(instruction: Instruction) -> list[str]:
    if isinstance(instruction, Check):
        return [instruction.value.name, *instruction.reads, *filter(None, [instruction.value.margin])]
    twin = instruction.twin if isinstance(instruction, Launch) else None
    return [*sources(_value(instruction)), *filter(None, [twin])]


def public(datum: Datum) -> Any:
    if isinstance(datum, Storage):
        return SparseTensor._of(datum.entries().copy() if datum.borrowed else datum.entries(), None, datum.pattern)
    return datum[()] if isinstance(datum, np.ndarray) and not datum.ndim else datum
