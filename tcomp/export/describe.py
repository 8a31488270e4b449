"""Conversion from the compiler's types to the manifest's. `restore.py` converts the other way."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, cast

from tcomp.export import restore, schema
from tcomp.export.lengths import Axes, length_names
from tcomp.export.names import c_identifier, unused
from tcomp.ir.instructions import Launch
from tcomp.ir.levels import Format
from tcomp.ir.loops import Module
from tcomp.ir.machine import Target
from tcomp.ir.nest import Kernel, Operand
from tcomp.ir.parameters import Artifact
from tcomp.ir.values import CallResult

_BY_LEVEL = ("pointers", "coordinates", "size", "marks")


def target(cpu: Target) -> schema.Target:
    return schema.Target(cpu.triple, cpu.cpu, cpu.features, cpu.vector_bytes, cpu.vector_registers)


def entry_points(name: str, steps: Iterable[schema.Kernel | CallResult]) -> tuple[schema.EntryPoint, ...]:
    """Group the kernels into entry points, ending one at each call to a user's function."""
    stretches: list[list[schema.Kernel]] = [[]]
    calls = []
    for step in steps:
        if isinstance(step, CallResult):
            calls.append(schema.Call(step.function, step.arguments, step.name, step.previous))
            stretches.append([])
        else:
            stretches[-1].append(step)
    return tuple(
        schema.EntryPoint(f"tcomp_{name}_run{number}", tuple(kernels), call)
        for number, (kernels, call) in enumerate(zip(stretches, [*calls, None], strict=True), 1)
    )


def kernel(launch: Launch, module: Module, artifact: Artifact, axes: Axes, threads: int) -> schema.Kernel:
    """Describe one launch for the manifest. `threads` is the thread count that the launch was planned for."""
    value, kernel = launch.value, launch.kernel
    result, tasks = kernel.result, kernel.tasks
    return schema.Kernel(
        statement=str(value),
        phases=dict(artifact.phases),
        type=kernel.dtype,
        lengths=length_names(value, axes),
        lane=kernel.lanes.index if kernel.lanes else None,
        operands=(
            *(_operand(operand, written=False) for operand in kernel.operands),
            *(_operand(memo, written=True) for memo in kernel.saves),
        ),
        result=schema.Result(
            value=value.name,
            indices=value.indices,
            block=result.block,
            sparse=result.sparse,
            coordinate_types=result.widths,
            workspace=result.scattered,
            workspace_limit=min(64**kernel.workspace_depth, 2**62),
            canonical=result.canonical,
        ),
        tasks=schema.Tasks(
            conflict=tasks.conflict,
            loop=tasks.loop,
            operand=tasks.operand,
            balance=tasks.balance,
            per_thread=math.ceil(launch.tasks / threads) if tasks.loop or tasks.operand else None,
        ),
        arguments=tuple(_arguments(kernel, module)),
    )


def _operand(operand: Operand, written: bool) -> schema.Operand:
    format = _format(operand.format) if operand.format else None
    return schema.Operand(
        operand.name, operand.source, operand.block, operand.axes, format, operand.loops, operand.memo, written
    )


def _format(format: Format) -> schema.Format:
    levels = tuple(  # no level is FLAGGED, since GPU kernels are never exported
        schema.Level(cast(Any, level.kind.value), *level.digit, level.width, level.searchable)
        for level in format.levels
    )
    described = schema.Format(
        levels, format.pointer_width, format.value_type, format.block, format.z_order, format.by_length
    )
    assert restore.format(described) == format, f"the manifest cannot describe {format}"
    return described


def _arguments(kernel: Kernel, module: Module) -> Iterator[schema.Argument]:
    blocks = {("values", operand.name): operand.block for operand in (*kernel.operands, *kernel.saves)}
    blocks["result", ""] = kernel.result.block
    names: list[str] = []
    for parameter, variable in module.parameters:
        role, owner, level = parameter.role, parameter.owner, parameter.depth
        words = (role, owner, str(level) if role in _BY_LEVEL else "")
        names.append(unused(c_identifier("_".join(filter(None, words))), names))
        layout = blocks.get((role, owner), parameter.indices)
        yield schema.Argument(
            names[-1], cast(schema.Role, role), variable.type.name, variable.type.pointer, owner, level, layout
        )
