"""Plans: every choice that the planner makes, as plain data that people can also write."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

LayoutKind = Literal["csf", "coo", "hicoo", "csr"]
Conflict = Literal["boundary", "owned", "private", "atomic"]
Balance = Literal["work", "nonzeros", "slices"]


@dataclass(frozen=True)
class Layout:
    """How one copy of a sparse operand is stored."""

    order: tuple[int, ...]  # its sparse axes, from root to leaf
    kind: LayoutKind = "csf"  # "csr" is CSF with a dense root
    singletons: int = 0  # how many of the lowest CSF levels have no loop of their own
    tile: tuple[int, int] | None = None  # (axis, rows): that axis's tile number becomes the root
    by_length: bool = False  # fibres of equal length lie together, so that branches predict

    def __str__(self) -> str:
        notes = [f"singletons={self.singletons}"] if self.singletons else []
        notes += [f"axis {self.tile[0]} in tiles of {self.tile[1]}"] if self.tile else []
        notes += ["by length"] if self.by_length else []
        return f"{self.kind}({'; '.join([','.join(map(str, self.order)), *notes])})"


@dataclass(frozen=True)
class Step:
    """How one contraction runs."""

    layouts: tuple[Layout, ...] = ()  # one for each use of a sparse operand, in the order written
    loops: tuple[str, ...] | None = None  # the indices, outermost first; by default the storage order
    conflict: Conflict | None = None  # by default "boundary" where it is valid, else "owned" or "private"
    saves: tuple[int, ...] = ()  # the levels whose partial sums are memoized; the root is level 0
    reads: int | None = None  # the level whose memoized partial sums stand in for all below it
    prefetch: tuple[str, ...] = ()  # the indices whose rows are fetched ahead
    workspace: bool = False  # gather a sparse result's entries in a dense row, rather than by sorting
    balance: Balance = "work"
    tasks_per_thread: int = 1


@dataclass(frozen=True)
class Split:
    """Contract some factors of a value first, as a value of their own."""

    value: str
    factors: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    """A step for each contraction that needs generated code, by the name that `dump("graph")` shows."""

    steps: Mapping[str, Step] = field(default_factory=dict)
    splits: tuple[Split, ...] = ()

    def __hash__(self) -> int:
        return hash((frozenset(self.steps.items()), self.splits))
