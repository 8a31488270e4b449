"""The lengths that a listing runs with. They are read from the operands, which may be shorter than was planned."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from tcomp.ir.algebra import accesses
from tcomp.ir.instructions import Check, Listing
from tcomp.ir.levels import Format, Kind, Level
from tcomp.ir.values import Axis, CallResult, Length, index_axes
from tcomp.tensor.arrays import index_type
from tcomp.tensor.storage import Storage


def shape_of(datum: Any) -> tuple[int, ...]:
    return datum.type.shape if isinstance(datum, Storage) else getattr(datum, "shape", ())


class Lengths(NamedTuple):
    """The shape of each value of a listing, and the length of each index of each launch."""

    shapes: dict[str, tuple[int, ...]]
    indices: dict[str, Mapping[str, int]]


Measure = Callable[[Mapping[str, Any]], Lengths]  # It returns the same object for as long as the lengths stay the same.


def as_planned(listing: Listing) -> Measure:
    values = (each if isinstance(each, CallResult | Length) else each.value for each in listing.instructions)
    planned = Lengths(
        {value.name: value.type.shape for value in values},
        {launch.value.name: launch.lengths for launch in listing.launches},
    )
    return lambda operands: planned


class FromOperands:
    """Traces each length back to an axis of an operand once, so that a run has only to read those axes."""

    def __init__(self, listing: Listing) -> None:
        axes: dict[str, tuple[Axis, ...]] = {}
        ranges: dict[str, dict[str, Axis]] = {}
        made = set()
        for instruction in listing.instructions:
            if isinstance(instruction, CallResult | Length):
                name = instruction.name
                axes[name] = instruction.axes if isinstance(instruction, CallResult) else ()
            elif not isinstance(instruction, Check):
                name, read = instruction.value.name, accesses(*instruction.value.factors)
                for access in read:
                    axes.setdefault(access.tensor, tuple((access.tensor, axis) for axis in range(len(access.indices))))
                ranges[name] = index_axes(read, axes)
                axes[name] = tuple(ranges[name][index] for index in instruction.value.indices)
            made.add(name)
        self._axes = {name: own for name, own in axes.items() if name in made}
        self._ranges = {launch.value.name: ranges[launch.value.name] for launch in listing.launches}
        self._operands = list({operand: None for own in axes.values() for operand, _ in own})
        self._latest: tuple[list[tuple[int, ...]] | None, Lengths] = None, Lengths({}, {})

    def __call__(self, operands: Mapping[str, Any]) -> Lengths:
        given, (known, lengths) = [shape_of(operands[name]) for name in self._operands], self._latest
        if given != known:
            shapes = dict(zip(self._operands, given, strict=True))
            lengths = Lengths(
                {name: tuple([shapes[tensor][axis] for tensor, axis in own]) for name, own in self._axes.items()},
                {
                    name: {index: shapes[tensor][axis] for index, (tensor, axis) in own.items()}
                    for name, own in self._ranges.items()
                },
            )
            self._latest = given, lengths
        return lengths


@lru_cache(maxsize=4096)
def narrowed(format: Format, bits: tuple[int, ...]) -> Format:
    """Cut each digit down to the bits that a tensor's axes use.

    The packed arrays are the same. But they sort faster, and a copy that the tensor already has is found.
    """

    def cut(level: Level) -> Level:
        digit = level.digit._replace(bits=min(level.digit.bits, max(0, bits[level.digit.axis] - level.digit.shift)))
        return replace(level, digit=digit, width=index_type(digit.bits) if level.kind == Kind.DENSE else level.width)

    levels = tuple(map(cut, format.levels))
    return format if levels == format.levels else replace(format, levels=levels)
