"""The export described for people and other tools. Nothing here is read back but the plan."""

import json
from dataclasses import asdict
from typing import Any

from tcomp.export.build import Built
from tcomp.export.c_header import entry_name
from tcomp.export.c_launch import argument_names
from tcomp.export.model import length_names
from tcomp.ir.instructions import Launch
from tcomp.ir.levels import Format
from tcomp.ir.nest import Kernel, Parameter


def describe(built: Built) -> dict[str, Any]:
    export = built.export
    return {
        "target": asdict(export.target),
        "plan": json.loads(built.plan.to_json()),
        "lengths": {name: asdict(length) for name, length in export.lengths.items()},
        "values": {
            name: {"type": type.dtype, "shape": export.axes[name], "sparse_axes": type.sparse}
            for name, type in export.types.items()
        },
        "inputs": list(export.inputs),
        "outputs": dict(export.listing.outputs),
        "entry_points": [
            {
                "function": entry_name(export, number),
                "kernels": [_kernel(built, launch) for launch in launches],
                "then_call": call and {"function": call.function, "arguments": call.arguments, "result": call.name},
            }
            for number, (launches, call) in enumerate(export.entry_points(), 1)
        ],
    }


def _kernel(built: Built, launch: Launch) -> dict[str, Any]:
    export, kernel, module = built.export, launch.kernel, built.modules[launch.value.name]
    return {
        "statement": str(launch.value),
        "phases": dict(export.artifacts[launch.value.name].phases),
        "lengths": length_names(launch.value, export.axes),
        "tasks": {**asdict(kernel.tasks), "per_thread": export.tasks_per_thread(launch)},
        "formats": {
            operand.name: _format(operand.format) for operand in (*kernel.operands, *kernel.saves) if operand.format
        },
        "arguments": [
            {"name": name, "role": parameter.role, "type": variable.type.name, "pointer": variable.type.pointer}
            | _layout(kernel, parameter)
            for name, (parameter, variable) in zip(argument_names(module), module.parameters, strict=True)
        ],
    }


def _format(format: Format) -> dict[str, Any]:
    levels = [{"kind": level.kind, **level.digit._asdict(), "width": level.width} for level in format.levels]
    return asdict(format) | {"levels": levels}


def _layout(kernel: Kernel, parameter: Parameter) -> dict[str, Any]:
    """`layout` lists the indices of a row-major block."""
    match parameter.role:
        case "values":
            operand = next(found for found in (*kernel.operands, *kernel.saves) if found.name == parameter.owner)
            return {"of": operand.name, "value": operand.source, "memo": operand.memo, "layout": operand.block}
        case "pointers" | "coordinates" | "size":
            return {"of": parameter.owner, "level": parameter.depth}
        case "length" | "result_coordinates":
            return {"of": parameter.owner}
        case "result":
            return {"layout": kernel.result.block}
    return {"layout": parameter.indices} if parameter.indices else {}
