"""Storage formats as tuples of levels."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tcomp.ir.caching import cached_property


class Kind(StrEnum):
    DENSE = "dense"  # every coordinate is there, and equals its position; only at the root
    COMPRESSED = "compressed"  # a parent points at a range of stored coordinates
    SINGLETON = "singleton"  # one stored coordinate, at the parent's position
    FLAGGED = "flagged"  # as compressed, but a bit marks each parent's last child; only just below the root


class Slices(StrEnum):
    """The classes of a root's slices that HB-CSF stores apart."""

    SINGLE = "single"  # one entry
    FLAT = "flat"  # several fibres, each of one entry
    DEEP = "deep"  # all others


class Digit(NamedTuple):
    """The bits `shift` to `shift + bits` of an axis's coordinates."""

    axis: int
    shift: int
    bits: int


@dataclass(frozen=True)
class Level:
    kind: Kind
    digit: Digit
    width: str  # the integer type of the stored coordinates
    searchable: bool = True  # holds a whole axis, ascending and without repeats under each parent


@dataclass(frozen=True)
class Format:
    levels: tuple[Level, ...]
    pointer_width: str
    value_type: str | None  # as stored, which may be narrower than the tensor's; None when all are 1
    block: tuple[int, ...] = ()  # the dense axes under each leaf, in storage order
    z_order: bool = False  # the upper runs are sorted along a Morton curve
    by_length: bool = False  # the leaves' parents are sorted by their number of children
    slices: Slices | None = None  # the only class of slices that it holds

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Every launch looks its operands' copies up by format."""
        return hash((self.levels, self.value_type))

    @cached_property
    def runs(self) -> tuple[range, ...]:
        """The levels in groups that share positions: a loop's level and the singletons below it."""
        starts = [depth for depth, level in enumerate(self.levels) if level.kind != Kind.SINGLETON]
        return tuple(map(range, starts, [*starts[1:], len(self.levels)]))

    def run_of(self, depth: int) -> range:
        return next(run for run in self.runs if depth in run)
