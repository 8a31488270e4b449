"""`Program`: compiled code together with its operands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from tcomp.api.backends import CUDA, backend_of
from tcomp.api.declared import Declared, stand_in
from tcomp.api.labelling import with_labels
from tcomp.api.operands import Bound, Gradient, Source, bind, checked_out, widening_types, with_gradient
from tcomp.api.options import Resolved
from tcomp.api.pipeline import Compiled
from tcomp.api.reuse import compiled_for, prefer
from tcomp.errors import MemoryLimitError, OperandError, OperandTypeError, OptionError, UnsupportedError
from tcomp.io.streams import StrPath
from tcomp.ir.algebra import distinct
from tcomp.ir.plan import Plan
from tcomp.ir.printing import format_kernel
from tcomp.ir.values import TensorType
from tcomp.plan.explanation import explain
from tcomp.runtime.executable import Executable
from tcomp.runtime.frame import Frame
from tcomp.tensor.arrays import Array
from tcomp.tensor.storage import Storage

_LARGEST_CACHED_FRAME = 32 << 20  # bytes; larger buffers live only as long as a Program does


class Runnable(Protocol):
    frames: list[Frame]

    @property
    def executable(self) -> Executable: ...

    @property
    def result_types(self) -> Mapping[str, TensorType]: ...


_Code = TypeVar("_Code", bound=Runnable)


def run(
    compiled: Runnable, bound: Bound, out: Mapping[str, object] | None, large_frames: list[Frame]
) -> dict[str, Any]:
    executable, arrays = compiled.executable, {}
    if out:
        arrays = checked_out(
            out, compiled.result_types, executable.result_shapes(bound.data), executable.takes_gpu_arrays
        )
    frame = _take(large_frames) or _take(compiled.frames) or Frame()
    results = executable.run(bound.data, bound.functions, arrays, frame)
    (large_frames if frame.nbytes > _LARGEST_CACHED_FRAME else compiled.frames).append(frame)
    return results


def run_planned(
    source: Source,
    options: Resolved,
    compiled: Compiled,
    bound: Bound,
    out: Mapping[str, object] | None,
    large_frames: list[Frame],
) -> tuple[dict[str, Any], Compiled | None]:
    """Run, and start again with a leaner plan if a sparse result does not fit. Return it too, if it is to be kept."""
    current = compiled
    while True:
        try:
            results = run(current, bound, out, large_frames)
            return results, current if current is not compiled and prefer(source, bound, options, current) else None
        except MemoryLimitError:
            if (leaner := _leaner(source, options, current, bound, out or {})) is None:
                raise
        current, large_frames = leaner, []


def _leaner(
    source: Source, options: Resolved, failed: Compiled, bound: Bound, out: Mapping[str, Any]
) -> Compiled | None:
    """Return the next plan, unless the failed run may have done what cannot be undone."""
    sparse = [datum for datum in bound.data.values() if isinstance(datum, Storage)]
    arrays = [datum for datum in bound.data.values() if isinstance(datum, np.ndarray)]
    arrays += (array for storage in sparse for array in storage.borrowed)
    overwrites = any(np.may_share_memory(target, array) for target in out.values() for array in arrays)
    if failed.has_sparse_results and options.plan is None and not source.functions and not overwrites:
        with suppress(MemoryLimitError):
            leaner = compiled_for(source, bound, options._replace(overflows=failed.overflows + 1), exact=True)
            for storage in sparse:
                storage.keep_only(storage.formats - (failed.formats - leaner.formats))
            return leaner
    return None


def _take(frames: list[Frame]) -> Frame | None:
    try:
        return frames.pop()
    except IndexError:
        return None


def checked_operands(operands: object) -> Mapping[str, object]:
    if not isinstance(operands, Mapping):
        raise OperandTypeError(f"operands must be a dict from names to tensors, not {type(operands).__name__}")
    return operands


class BoundProgram(ABC, Generic[_Code]):
    """Compiled code together with its default operands, which a call may override."""

    def __init__(self, source: Source, operands: Mapping[str, object], options: Resolved) -> None:
        self._source, self._operands, self._options = source, dict(operands), options
        self._declared = [name for name in source.inputs if isinstance(operands.get(name), Declared)]
        bound = self._bind(operands)
        self._signature = bound.signature
        # Frames serve only one code, so the two are replaced together.
        self._own: tuple[_Code, list[Frame]] = self._compile(bound, exact=True), []

    @property
    def _compiled(self) -> _Code:
        return self._own[0]

    def __call__(
        self, operands: Mapping[str, object] | None = None, *, out: Mapping[str, object] | None = None
    ) -> dict[str, Any]:
        """Run, and return the last value of each output, which by default is every assigned name.

        `operands` replace the program's own for this call. A compiled program plans again for unlike ones;
        a loaded one runs them if it can, or raises. `out` holds arrays to write results into, which may be operands.
        """
        given = {} if operands is None else checked_operands(operands)
        known = (*self._operands, *self._compiled.result_types)
        if unknown := [name for name in given if name not in known]:
            raise OperandError(
                f"the program has no operand {unknown[0]!r}; it has {', '.join(map(str, self._operands))}"
            )
        if out is not None and not isinstance(out, Mapping):
            raise OperandTypeError("out must be a dict from result names to arrays, such as an earlier call returned")
        merged = {**self._operands, **given}
        for name in (*self._declared, *given):
            if isinstance(merged[name], Declared):
                raise OperandError(f"{name} is only declared; pass its data in this call")
        bound = self._bind(merged)
        bound.out_types = widening_types(out, self._compiled.result_types) if out else {}
        compiled, frames = self._own if bound.signature == self._signature else (self._compile(bound, exact=False), [])
        results = self._run(compiled, frames, bound, out)
        return {name: with_labels(self._source, merged, name, result) for name, result in results.items()}

    def _run(
        self, compiled: _Code, frames: list[Frame], bound: Bound, out: Mapping[str, object] | None
    ) -> dict[str, Any]:
        return run(compiled, bound, out, frames)

    def __repr__(self) -> str:
        return f"<tcomp.{type(self).__name__} assigning {', '.join(self._compiled.result_types)}>"

    def _bind(self, operands: Mapping[str, object]) -> Bound:
        return bind(self._source, operands, self._options)

    @abstractmethod
    def _compile(self, bound: Bound, exact: bool) -> _Code:
        """Return code that runs on these operands. If it is `exact`, it also describes them."""


class Program(BoundProgram[Compiled]):
    """A compiled program and the operands that it was compiled for. Make one with `tcomp.compile`."""

    def _bind(self, operands: Mapping[str, object]) -> Bound:
        if not any(isinstance(operands[name], Declared) for name in self._declared):
            return super()._bind(operands)
        if self._options.select == "measure":
            raise OptionError(f'select="measure" runs the program, but {self._declared[0]} is only declared')
        return super()._bind({name: stand_in(operand) for name, operand in operands.items()})

    def __reduce__(self) -> tuple[Any, ...]:
        raise OperandTypeError(
            "a Program holds machine code and cannot be pickled; pass on its plan, and compile again"
        )

    def _compile(self, bound: Bound, exact: bool) -> Compiled:
        return compiled_for(self._source, bound, self._options, exact)

    def _run(
        self, compiled: Compiled, frames: list[Frame], bound: Bound, out: Mapping[str, object] | None
    ) -> dict[str, Any]:
        results, leaner = run_planned(self._source, self._options, compiled, bound, out, frames)
        if leaner and bound.signature == self._signature:
            self._own = leaner, []
        return results

    def _repeater(self, out: Mapping[str, Array]) -> Callable[[], object]:
        """Return a quicker way to call this again and again with `out`, for operands that change only in place."""
        executable, bound = self._compiled.executable, self._bind(self._operands)
        if executable.takes_gpu_arrays:
            return partial(self, out=out)
        return executable.repeater(bound.data, bound.functions, out)

    def grad(self, result: str, operands: Iterable[str]) -> Program:
        """Return a program that gives the real scalar `result`, and as "d_X" its gradient for each named operand X.

        A sparse operand's gradient has its pattern. The program has this one's operands and options, and its own plan.
        """
        names = (operands,) if isinstance(operands, str) or not isinstance(operands, Iterable) else tuple(operands)
        if not isinstance(result, str) or not names or not all(isinstance(name, str) for name in names):
            raise OptionError('grad takes the name of a result and names of operands, as in grad("loss", ["U", "V"])')
        source = with_gradient(self._source, Gradient(result, distinct(names)))
        return Program(source, self._operands, self._options._replace(plan=None))

    @property
    def plan(self) -> Plan:
        """A copy of the plan. The original is shared by all programs compiled for similar operands."""
        return replace(self._compiled.plan)

    def explain(self) -> str:
        """The plan, its predicted traffic and memory, and the runners-up."""
        compiled = self._compiled
        return explain(compiled.plan, compiled.scheduled, compiled.machine, compiled.selector, compiled.rivals)

    def dump(self, stage: str) -> str:
        """One stage as text: "graph", "dot", "plan", "nest", "loops", "llvm", "asm" or "ptx".

        "ptx" needs no GPU. A program for the CPU is planned anew for it.
        """
        graph, machine = self._compiled.scheduled.graph, self._compiled.machine
        kernels, backend = self._compiled.kernels, backend_of(machine)
        match stage:
            case "graph":
                return str(graph)
            case "dot":
                return graph.to_dot()
            case "plan":
                return self.plan.to_json()
            case "nest":
                return "\n\n".join(map(format_kernel, kernels))
            case "ptx" if backend is not CUDA:
                return Program(self._source, self._operands, self._options.on_gpu()).dump(stage)
            case "loops" | "llvm" | "asm" | "ptx":
                return backend.dump(map(backend.loop_ir, kernels), stage, machine.target)
        raise OptionError(f"the stages are graph, dot, plan, nest, loops, llvm, asm and ptx, not {stage!r}")

    def export(
        self,
        folder: StrPath,
        *,
        name: str = "program",
        target: str | None = None,
        pin: Collection[str] = (),
        library: bool = False,
    ) -> None:
        """Write LLVM IR, assembly, an object file, a C header and a manifest, for C or for `tcomp.load_program`.

        The code serves operands of any lengths, except those of the indices and operands named in `pin`.
        `target` is a CPU such as "x86-64-v3" or "aarch64". `library` also links a shared library.
        """
        from tcomp.api.exporting import export

        if not backend_of(self._compiled.machine).is_host:
            raise UnsupportedError("an export is for a CPU; for device='cuda', dump(\"ptx\") gives the kernels")
        export(self._source, self._bind(self._operands), self._options, self.plan, folder, name, target, pin, library)
