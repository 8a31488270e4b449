"""Running a listing on a GPU. Values stay there from the first step to the last.

Results, and the arguments of called functions, are CuPy's arrays if any operand is one, and NumPy's otherwise.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tcomp.ir.algebra import accesses, free_indices
from tcomp.ir.instructions import DenseProduct, Launch, Listing
from tcomp.ir.machine import Gpu
from tcomp.ir.values import CallResult
from tcomp.runtime.cuda.arrays import all_to_device, overlap, to_device, to_host
from tcomp.runtime.cuda.device import library, using
from tcomp.runtime.cuda.launch import dense_operand
from tcomp.runtime.dense_products import constant_factor
from tcomp.runtime.executable import Executable, Launching, public
from tcomp.runtime.frame import Frame
from tcomp.runtime.launch import Datum
from tcomp.tensor.arrays import Array, read_only
from tcomp.tensor.foreign import is_on_gpu

_PAIRWISE = "greedy", 2**62  # with no cap on intermediates, every step of an einsum contracts two operands


class GpuExecutable(Executable):
    takes_gpu_arrays = True

    def __init__(self, listing: Listing, launcher_for: Callable[[Launch], Launching], gpu: Gpu) -> None:
        super().__init__(listing, launcher_for)
        self._gpu = gpu

    def run(
        self,
        operands: Mapping[str, Datum],
        functions: Mapping[str, Callable[..., Any]] | None,
        out: Mapping[str, Array],
        frame: Frame,
    ) -> dict[str, Any]:
        resident = any(map(is_on_gpu, operands.values()))
        with using(self._gpu):
            sent = all_to_device({name: operands[name] for name in self._inputs})
            there = all_to_device({name: array for name, array in out.items() if is_on_gpu(array)})
            if functions is not None:
                functions = {name: partial(_on_device if resident else _on_host, f) for name, f in functions.items()}
            # Kernels outlast the call and the next may use another stream, so only CuPy's pool may reuse buffers.
            results = super().run(sent, functions, there, Frame())
            for name in results.keys() - there.keys():
                if name in out:
                    out[name][...] = to_host(results[name])
                    results[name] = out[name]
                elif not resident:
                    results[name] = public(to_host(results[name]))
        return results

    def wait(self) -> None:
        with using(self._gpu) as cupy:
            cupy.cuda.get_current_stream().synchronize()

    def _can_write(self, target: Array, dtype: str, live: Mapping[str, Datum]) -> bool:
        fits = target.dtype == dtype and target.flags.c_contiguous
        return fits and not any(overlap(target, datum) for datum in live.values())

    def _dense_producer(self, instruction: DenseProduct) -> Launching:
        return lambda values, *_: self._dense_product(instruction, values)

    def _dense_product(self, instruction: DenseProduct, values: Mapping[str, Datum]) -> Array:
        """CuPy's einsum contracts two operands at a time, by cuBLAS."""
        value, dtype = instruction.value, instruction.value.type.dtype

        def operand(datum: Datum, name: str) -> Array:
            return to_device(dense_operand(datum, dtype, name), name).astype(instruction.dtype, copy=False)

        labels = {index: label for label, index in enumerate(free_indices(value.factors))}
        arguments: list[Any] = []
        for access in accesses(*value.factors):
            arguments += [operand(values[access.tensor], access.tensor), [labels[index] for index in access.indices]]
        if (constant := constant_factor(value)) is not None:
            arguments += [operand(constant, "a number"), []]
        result: Array = library().einsum(*arguments, [labels[index] for index in value.indices], optimize=_PAIRWISE)
        return result.astype(dtype, order="C", copy=len(value.factors) == 1)

    def _call(self, update: CallResult, function: Callable[..., Any], values: Mapping[str, Datum]) -> Datum:
        returned = self._checked(update, function(*(values[name] for name in update.arguments)))
        return to_device(returned, f"what {update.function} returned").astype(update.type.dtype, copy=False)

    def _array(self, returned: Any, what: str) -> Array:
        return returned if is_on_gpu(returned) else super()._array(returned, what)

    def _stand_in(self, update: CallResult, frame: Frame) -> Datum:
        ones: Array = library().ones(update.type.shape, update.type.dtype)
        return ones

    def _results(self, values: Mapping[str, Any], out: Mapping[str, Array]) -> dict[str, Any]:
        results = {name: values[value] for name, value in self.listing.outputs.items()}
        moving = [name for name in out if results[name] is not out[name]]
        for name, result in results.items():
            # A function may have returned an array that `out` is about to overwrite.
            if result is not out.get(name) and any(overlap(result, out[other]) for other in moving):
                results[name] = result.copy()
        for name in moving:
            out[name][...] = results[name]
        return results | dict(out)


def _on_host(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*(public(read_only(to_host(datum)) if is_on_gpu(datum) else datum) for datum in arguments))


def _on_device(function: Callable[..., Any], *arguments: Any) -> Any:
    """CuPy has no read-only arrays, so a returned argument is copied, to keep results from aliasing operands."""
    returned = function(*(datum.view() if is_on_gpu(datum) else public(datum) for datum in arguments))
    return returned.copy() if any(overlap(returned, datum) for datum in arguments) else returned
