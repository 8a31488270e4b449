"""`Program`, and the cache that lets repeated calls skip planning."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from tcomp.api.driver import Compiled, compile_program
from tcomp.api.operands import Bound, Source, bind, checked_out
from tcomp.api.options import Resolved
from tcomp.codegen.emit import emit, link
from tcomp.codegen.lower import lower
from tcomp.errors import OperandError, OperandTypeError, OptionError, UnsupportedError
from tcomp.ir.plan import Plan
from tcomp.ir.printing import format_kernel, format_module
from tcomp.plan.explanation import explain
from tcomp.runtime import llvm
from tcomp.runtime.launch import Frame

_CACHED_PROGRAMS = 256
_LARGEST_CACHED_FRAME = 32 << 20  # bytes; larger buffers live only as long as a Program does
_cache: dict[Hashable, Compiled] = {}


def compiled_for(source: Source, bound: Bound, options: Resolved) -> Compiled:
    key = source, bound.signature, options
    if (compiled := _cache.get(key)) is None:
        compiled = _cache[key] = compile_program(source, bound, options)
        for stale in list(_cache)[:-_CACHED_PROGRAMS]:
            _cache.pop(stale, None)
    return compiled


def run(
    compiled: Compiled, bound: Bound, out: Mapping[str, object] | None, large_frames: list[Frame]
) -> dict[str, Any]:
    arrays = checked_out(out, compiled.result_types) if out else {}
    frame = _take(large_frames) or _take(compiled.frames) or Frame()
    results = compiled.executable.run(bound.data, bound.functions, arrays, frame)
    (large_frames if frame.nbytes > _LARGEST_CACHED_FRAME else compiled.frames).append(frame)
    return results


def _take(frames: list[Frame]) -> Frame | None:
    try:
        return frames.pop()
    except IndexError:
        return None


def checked_operands(operands: object) -> Mapping[str, object]:
    if not isinstance(operands, Mapping):
        raise OperandTypeError(f"operands must be a dict from names to tensors, not {type(operands).__name__}")
    return operands


class Program:
    """A compiled program and the operands that it was compiled for. Make one with `tcomp.compile`."""

    def __init__(self, source: Source, operands: Mapping[str, object], options: Resolved) -> None:
        self._source, self._operands, self._options = source, dict(operands), options
        bound = bind(source, operands, options)
        self._signature, self._compiled = bound.signature, compiled_for(source, bound, options)
        self._frames: list[Frame] = []

    def __call__(
        self, operands: Mapping[str, object] | None = None, *, out: Mapping[str, object] | None = None
    ) -> dict[str, Any]:
        """Run, and return the last value of every assigned name.

        `operands` replace the compiled ones for this call; other shapes or types are planned anew.
        `out` holds arrays to write results into. They may be operands too.
        """
        given = {} if operands is None else checked_operands(operands)
        known = (*self._operands, *self._compiled.result_types)
        if unknown := [name for name in given if name not in known]:
            raise OperandError(f"the program has no operand {unknown[0]!r}; it has {', '.join(self._operands)}")
        if out is not None and not isinstance(out, Mapping):
            raise OperandTypeError("out must be a dict from result names to arrays, such as an earlier call returned")
        bound = bind(self._source, {**self._operands, **given}, self._options)
        if bound.signature == self._signature:
            return run(self._compiled, bound, out, self._frames)
        return run(compiled_for(self._source, bound, self._options), bound, out, [])

    @property
    def plan(self) -> Plan:
        return self._compiled.plan

    def explain(self) -> str:
        """The plan, its predicted traffic and memory, and the runners-up."""
        compiled = self._compiled
        return explain(compiled.plan, compiled.realised, compiled.machine, compiled.selector, compiled.rivals)

    def dump(self, stage: str) -> str:
        """One stage as text: "graph", "dot", "plan", "nest", "loops", "llvm" or "asm"."""
        graph, target = self._compiled.realised.graph, self._compiled.machine.target
        kernels = [launch.kernel for launch in self._compiled.launches]
        match stage:
            case "graph":
                return str(graph)
            case "dot":
                return graph.to_dot()
            case "plan":
                return self.plan.to_json()
            case "nest":
                return "\n\n".join(map(format_kernel, kernels))
            case "loops":
                return "\n\n".join(format_module(lower(kernel)) for kernel in kernels)
            case "llvm" | "asm":
                text = link([emit(lower(kernel), target) for kernel in kernels], target)
                return llvm.optimised_text(text, target) if stage == "llvm" else llvm.assembly(text, target)
            case "ptx":
                raise UnsupportedError('dump("ptx") is not available yet')
        raise OptionError(f"the stages are graph, dot, plan, nest, loops, llvm and asm, not {stage!r}")

    def __repr__(self) -> str:
        return f"<tcomp.Program assigning {', '.join(self._compiled.result_types)}>"
