"""A scheduled program: what the runtime does at each call, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tcomp.ir.nest import Kernel
from tcomp.ir.precision import tolerances
from tcomp.ir.values import Axis, CallResult, Contraction, Length

_SORTING_BYTES = 17  # For each entry: its place in the order, a flag, and the start of its run of repeats.


@dataclass(frozen=True)
class Launch:
    value: Contraction
    kernel: Kernel
    lengths: Mapping[str, int]
    tasks: int
    threads: int
    realign: int  # a misaligned array of up to this many bytes is worth copying to the start of a cache line
    rest: tuple[Launch, ...] = ()  # if a sparse operand is stored in parts, the launches for the parts after the first
    packing: float = 0.0  # the bytes that later steps need to pack a sparse result, for each of its entries
    twin: str | None = None  # an operand of the program that stores exactly the entries that a sparse result will

    @property
    def parts(self) -> tuple[Launch, ...]:
        return self, *self.rest

    def entry_bytes(self, block: int) -> int:
        """Return the size of one entry of a sparse result, with `block` values under it."""
        result = self.kernel.result
        return sum(np.dtype(width).itemsize for width in result.widths) + block * np.dtype(result.dtype).itemsize

    def peak_entry_bytes(self, block: int) -> float:
        """Return the most that such an entry takes at any time, while it is sorted or packed."""
        size = self.entry_bytes(block)
        return size + max(self.packing, 0 if self.kernel.result.canonical else _SORTING_BYTES + 2 * size)


@dataclass(frozen=True)
class DenseProduct:
    value: Contraction
    dtype: str  # The type of its totals, which is wider than the result's if it has a long sum.
    threads: int | None  # None if it is too small for BLAS to start any


@dataclass(frozen=True)
class Effort:
    """The predicted time of computing a value again, for operands of any lengths."""

    cycles: float  # for each cell of `axes`
    axes: tuple[Axis, ...]  # The time grows as the product of these lengths.
    slowdown: float  # At the planned lengths, its ratio to the time of the whole program.


@dataclass(frozen=True)
class Fallback:
    listing: Listing  # It has one output.
    effort: Effort | None  # An older export does not record it.


@dataclass(frozen=True)
class Check:
    """If the value that was just computed is not finite, or has a negative margin, computes it again as written."""

    value: Contraction
    reads: tuple[str, ...]  # The values that `as_written` takes as its operands.
    as_written: Callable[[], Fallback]  # Most programs never need it, so it is planned on demand.


AFFORDABLE_CYCLES = 1e10  # A few seconds. Lost digits are reported, and not recovered, if that would take longer.


def lost_digits(name: str, dtype: str) -> str:
    """Return the warning for a value whose margin is negative, and which is not computed again."""
    rounding, _, least = tolerances(dtype)
    return (
        f"{name} was multiplied out, and its terms cancel to less than {least:g} of their size. Its error is about "
        f"{rounding:g} of that size, so it may have no correct digit, and computing it as written would cost too much. "
        "Subtract any common offset from the operands, or compile with expand=False"
    )


Instruction = Launch | DenseProduct | CallResult | Length | Check


@dataclass(frozen=True)
class Listing:
    instructions: tuple[Instruction, ...]
    outputs: Mapping[str, str]  # for each assigned name, the graph value that is its last version
    memory: int  # the bytes left for sparse results

    @property
    def launches(self) -> list[Launch]:
        return [instruction for instruction in self.instructions if isinstance(instruction, Launch)]
