"""A scheduled program: what the runtime does at each call, in order."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from tcomp.ir.nest import Kernel
from tcomp.ir.values import CallResult, Contraction, Length


@dataclass(frozen=True)
class Launch:
    value: Contraction
    kernel: Kernel
    lengths: Mapping[str, int]
    tasks: int
    threads: int
    realign: int  # a misaligned array of up to this many bytes is worth copying to the start of a cache line
    rest: tuple[Launch, ...] = ()  # if a sparse operand is stored in parts, the launches for the parts after the first

    @property
    def parts(self) -> tuple[Launch, ...]:
        return self, *self.rest


@dataclass(frozen=True)
class DenseProduct:
    value: Contraction
    dtype: str  # The type of its totals, which is wider than the result's if it has a long sum.
    threads: int | None  # None if it is too small for BLAS to start any


@dataclass(frozen=True)
class Check:
    """If the value that was just computed holds a NaN or an infinity, computes it again as the program wrote it."""

    value: Contraction
    reads: tuple[str, ...]  # The values that `as_written` takes as its operands.
    as_written: Callable[[], Listing]  # It has one output. Most programs never need it, so it is planned on demand.


Instruction = Launch | DenseProduct | CallResult | Length | Check


@dataclass(frozen=True)
class Listing:
    instructions: tuple[Instruction, ...]
    outputs: Mapping[str, str]  # for each assigned name, the graph value that is its last version
    memory: int  # the bytes left for sparse results

    @property
    def launches(self) -> list[Launch]:
        return [instruction for instruction in self.instructions if isinstance(instruction, Launch)]
