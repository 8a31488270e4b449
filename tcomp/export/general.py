"""Generalises a kernel that was scheduled for sample operands, by undoing what it assumed about their lengths."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from tcomp.export.lengths import Axes, length_names
from tcomp.ir.instructions import Launch
from tcomp.ir.levels import Format, Kind, Level
from tcomp.ir.loops import INDEX, Constant, Expr, Function, If, Let, Module
from tcomp.ir.machine import Target
from tcomp.ir.nest import Kernel, Lanes, Operand
from tcomp.ir.precision import with_long_sums
from tcomp.tensor.arrays import index_type

_COORDINATE_BITS = 32  # for an axis that is not pinned, unless the sample needs more
_WORKSPACE_DEPTH = 4  # bitmap levels, enough for 2**24 elements; each further level would slow every insertion


def generalised(launch: Launch, axes: Axes, pinned: Collection[str], target: Target) -> Kernel:
    """Return the kernel for operands of any lengths, except that those named in `pinned` become constants."""
    kernel, names = launch.kernel, length_names(launch.value, axes)
    fixed = {index: launch.lengths[index] for index, name in names.items() if name in pinned}

    def widened(source: str, level: Level) -> Level:
        axis, shift, bits = level.digit
        if axes[source][axis] in pinned:
            return level
        bits = (_COORDINATE_BITS if shift + bits <= _COORDINATE_BITS else 63) - shift
        return replace(level, digit=level.digit._replace(bits=bits), width=_wide_enough(level.width, bits))

    result, lanes = kernel.result, kernel.lanes
    widths = tuple(
        width if index in fixed else _wide_enough(width, _COORDINATE_BITS)
        for index, width in zip(result.sparse, result.widths, strict=True)
    )
    kernel = replace(
        _with_affordable_tables(_with_top_levels(kernel, widened), names, pinned),
        result=replace(result, widths=widths),
        lanes=_for_any_length(lanes, kernel.dtype, target) if lanes and lanes.index not in fixed else lanes,
        pinned=tuple(fixed.items()),
        workspace_depth=max(kernel.workspace_depth, _WORKSPACE_DEPTH if set(result.scattered) - set(fixed) else 0),
        polled=(),
    )
    return with_long_sums(kernel, lambda index: fixed.get(index, math.inf))


def with_fast_path(module: Module, usual: Mapping[str, int]) -> Module:
    """Add a version of the compute phase that is specialised for the `usual` lengths, as the JIT's kernel is."""
    constants = [
        Let(variable, Constant(INDEX, usual[parameter.owner]))
        for parameter, variable in module.parameters
        if parameter.role == "length" and parameter.owner in usual
    ]
    if not constants:
        return module
    as_usual = reduce(Expr.__and__, (let.variable.equals(let.value) for let in constants))
    otherwise = reduce(Expr.__or__, (let.variable.differs(let.value) for let in constants))

    def versioned(function: Function) -> Function:
        return replace(function, body=(If(otherwise, function.body), If(as_usual, (*constants, *function.body))))

    functions = (versioned(found) if found.phase == "compute" else found for found in module.functions)
    return replace(module, functions=tuple(functions))


def length_limits(launch: Launch, axes: Axes) -> Iterator[tuple[str, int]]:
    """Yield the names of lengths, each with a limit above which a coordinate would overflow its storage."""
    for operand in launch.kernel.operands:
        for level in _top_levels(operand.format) if operand.format else ():
            axis, shift, bits = level.digit
            yield axes[operand.source][axis], min(1 << bits, _span(level.width)) << shift
    result, names = launch.kernel.result, length_names(launch.value, axes)
    for index, width in zip(result.sparse, result.widths, strict=True):
        yield names[index], _span(width)


def _top_levels(format: Format) -> Collection[Level]:
    """The levels with the highest digit of each axis. Only these grow with the axis."""
    highest = {level.digit.axis: level.digit for level in reversed(format.levels)}
    return [level for level in format.levels if level.digit == highest[level.digit.axis]]


def _with_top_levels(kernel: Kernel, change: Callable[[str, Level], Level]) -> Kernel:
    def changed(operand: Operand) -> Operand:
        if not operand.format:
            return operand
        top = _top_levels(operand.format)
        levels = tuple(change(operand.source, level) if level in top else level for level in operand.format.levels)
        return replace(operand, format=replace(operand.format, levels=levels))

    return replace(kernel, operands=tuple(map(changed, kernel.operands)), saves=tuple(map(changed, kernel.saves)))


def _with_affordable_tables(kernel: Kernel, names: Mapping[str, str], pinned: Collection[str]) -> Kernel:
    """An axis may turn out to be too long for a table, unless it is pinned or a dense level spans it anyway."""
    rooted = (operand for operand in kernel.operands if operand.levels and operand.levels[0].kind == Kind.DENSE)
    spanned = {*pinned, *(names[operand.loops[0]] for operand in rooted)}

    def kept(operand: Operand) -> Operand:
        return replace(operand, tabled=tuple(at for at in operand.tabled if names[operand.loops[at]] in spanned))

    return replace(kernel, operands=tuple(map(kept, kernel.operands)))


def _span(width: str) -> int:
    return int(np.iinfo(width).max) + 1


def _wide_enough(width: str, bits: int) -> str:
    """Widen a type to hold `bits`. A tie keeps the sample's type, so that SciPy's signed indices need no copy."""
    return max(width, index_type(bits), key=lambda name: np.dtype(name).itemsize)


def _for_any_length(lanes: Lanes, dtype: str, target: Target) -> Lanes:
    """Keep the vector widths chosen for the sample's length, and add powers of two to cover any other length."""
    native = max(1, target.vector_bytes // np.dtype(dtype).itemsize)
    powers = (1 << bit for bit in range(native.bit_length()))
    return replace(lanes, widths=tuple(sorted({*lanes.widths, *powers}, reverse=True)))
