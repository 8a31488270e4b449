"""Rebuilds the runtime's instructions from an export's manifest, for operands of given lengths."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

from tcomp.errors import MemoryLimitError
from tcomp.export import schema
from tcomp.export.fitting import Sizes, check_capacity
from tcomp.ir.algebra import Access, Number
from tcomp.ir.instructions import Check, Effort, Fallback, Instruction, Launch, Listing
from tcomp.ir.levels import Digit, Format, Kind, Level
from tcomp.ir.machine import Target
from tcomp.ir.nest import RESULT, Accumulate, Kernel, Lanes, Operand, Result, Tasks
from tcomp.ir.operations import REDUCTIONS, Reduction
from tcomp.ir.parameters import Artifact, Parameter
from tcomp.ir.units import format_bytes
from tcomp.ir.values import CallResult, Contraction, Length, TensorType
from tcomp.tensor.arrays import bits_for, index_type

_WORTH_THREADS = 1 << 15  # the least work to run in parallel: the largest tensor's elements times the lanes
_ALREADY_COMPILED = Accumulate(Access(RESULT, ()), Number(0))  # only the code generator reads a kernel's loops


def target(cpu: schema.Target) -> Target:
    return Target(cpu.triple, cpu.cpu, cpu.features, cpu.vector_bytes, cpu.vector_registers)


def types(export: schema.Export, sizes: Sizes) -> dict[str, TensorType]:
    return {
        name: TensorType(tuple(sizes.lengths[length] for length in value.shape), value.type, value.sparse_axes)
        for name, value in export.values.items()
    }


def listing(export: schema.Export, sizes: Sizes, threads: int, memory: int) -> Listing:
    """Each kernel is named by the symbol of its compute phase, which no other kernel in the object file has."""
    known = types(export, sizes)
    needed = sum(type.block_bytes for kernel in export.kernels if not (type := known[kernel.result.value]).sparse)
    if needed > memory:
        raise MemoryLimitError(
            f"the dense results need {format_bytes(needed)}, but memory_limit allows {format_bytes(memory)}"
        )
    axes = {length: (name, axis) for name in export.inputs for axis, length in enumerate(export.values[name].shape)}
    instructions: list[Instruction] = [Length(name, *axes[length]) for name, length in export.measured.items()]
    for entry_point in export.entry_points:
        for kernel in entry_point.kernels:
            reduction = REDUCTIONS[export.extrema.get(kernel.result.value, "sum")]
            instructions.append(launch := _launch(kernel, reduction, known, sizes, threads))
            if check := export.checks.get(kernel.result.value):
                reads = check.as_written.inputs if check.as_written else ()
                as_written = cache(partial(_as_written, check, sizes, threads, memory - needed))
                instructions.append(Check(replace(launch.value, margin=check.margin), reads, as_written))
        if call := entry_point.then_call:
            instructions.append(
                CallResult(call.result, known[call.result], call.function, call.arguments, call.replaces)
            )
    return Listing(tuple(instructions), export.outputs, memory - needed)


def _as_written(check: schema.Check, outer: Sizes, threads: int, memory: int) -> Fallback:
    if not (program := check.as_written):
        raise MemoryLimitError(check.refusal)
    sizes = Sizes(outer.lengths, {name: count for name, count in outer.counts.items() if name in program.inputs})
    check_capacity(program, sizes)
    effort = Effort(check.effort.cycles, check.effort.axes, check.effort.slowdown) if check.effort else None
    return Fallback(listing(program, sizes, threads, memory), effort)


def artifact(kernel: schema.Kernel) -> Artifact:
    parameters = (Parameter(found.role, found.of, found.level, found.layout, found.type) for found in kernel.arguments)
    return Artifact(llvm="", phases=tuple(kernel.phases.items()), parameters=tuple(parameters))


def format(stored: schema.Format) -> Format:
    levels = tuple(
        Level(Kind(level.kind), Digit(level.axis, level.shift, level.bits), level.type, level.searchable)
        for level in stored.levels
    )
    return Format(
        levels=levels,
        pointer_width=stored.pointer_type,
        value_type=stored.value_type,
        block=stored.block_axes,
        z_order=stored.z_order,
        by_length=stored.by_length,
    )


def _launch(
    kernel: schema.Kernel, reduction: Reduction, known: Mapping[str, TensorType], sizes: Sizes, threads: int
) -> Launch:
    result, each = kernel.result, kernel.tasks.per_thread
    lengths = {index: sizes.lengths[name] for index, name in kernel.lengths.items()}
    reads = tuple(Access(operand.value, operand.loops + operand.block) for operand in kernel.operands)

    def elements(value: str) -> int:
        """A computed sparse value is taken to be as large as the largest operand."""
        guess = max(sizes.counts.values(), default=0)
        return sizes.counts.get(value, guess) if known[value].sparse else math.prod(known[value].shape)

    work = max(map(elements, [result.value, *(read.tensor for read in reads)]))
    work *= lengths[kernel.lane] if kernel.lane else 1
    return Launch(
        value=Contraction(result.value, known[result.value], result.indices, reads),
        kernel=replace(_kernel(kernel, known), reduction=reduction),
        lengths=lengths,
        tasks=threads * each if each else 1,
        threads=threads if each and work >= _WORTH_THREADS else 1,
        realign=work // 4,
    )


def _kernel(kernel: schema.Kernel, known: Mapping[str, TensorType]) -> Kernel:
    result, tasks = kernel.result, kernel.tasks
    (written,) = (argument.type for argument in kernel.arguments if argument.role == "result")
    return Kernel(
        name=kernel.phases["compute"],
        dtype=kernel.type,
        operands=tuple(_operand(found, known) for found in kernel.operands if not found.written),
        saves=tuple(_operand(found, known) for found in kernel.operands if found.written),
        result=Result(
            written, result.block, result.sparse, result.coordinate_types, result.workspace, result.canonical
        ),
        body=_ALREADY_COMPILED,
        tasks=Tasks(tasks.conflict, tasks.loop, tasks.operand, tasks.balance),
        lanes=Lanes(kernel.lane, ()) if kernel.lane else None,
        pinned=(),
    )


def _operand(operand: schema.Operand, known: Mapping[str, TensorType]) -> Operand:
    stored = format(_trimmed(operand.format, known[operand.value].shape)) if operand.format else None
    return Operand(operand.name, operand.value, operand.block, operand.axes, stored, operand.loops, operand.memo)


def _trimmed(stored: schema.Format, shape: tuple[int, ...]) -> schema.Format:
    """Narrow each digit to the bits that this shape uses. The packed arrays are the same, but sort faster."""

    def trim(level: schema.Level) -> schema.Level:
        bits = min(level.bits, max(0, bits_for(shape[level.axis]) - level.shift))
        return replace(level, bits=bits, type=index_type(bits) if level.kind == "dense" else level.type)

    return replace(stored, levels=tuple(map(trim, stored.levels)))
