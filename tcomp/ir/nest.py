"""Scheduled kernels. Loop order, temporaries and tasks are fixed, but loops still run over indices, not positions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tcomp.ir.algebra import Access, Expression, accesses
from tcomp.ir.caching import cached_property
from tcomp.ir.levels import Format, Level
from tcomp.ir.operations import SUM, Reduction
from tcomp.ir.parameters import TASK_PADDING, TaskBuffers
from tcomp.ir.plan import Balance, Conflict
from tcomp.ir.values import counts_terms


@dataclass(frozen=True)
class Operand:
    """One use of a tensor: sparse levels with a dense row-major block under each leaf. An array has only the block."""

    name: str
    source: str  # the graph value that it reads, or whose levels it shares
    block: tuple[str, ...]  # indices, in storage order
    axes: tuple[int, ...] = ()  # the source's axis for each index of the block
    format: Format | None = None
    loops: tuple[str, ...] = ()  # the loop that binds each level's digit
    memo: str | None = None  # the buffer of partial sums that replaces the source's values
    tabled: tuple[int, ...] = ()  # the levels whose current fibre is scattered into a dense table, and looked up there

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        return self.format.levels[: len(self.loops)] if self.format else ()

    @cached_property
    def access(self) -> Access:
        return Access(self.name, self.loops + self.block)


@dataclass(frozen=True)
class Result:
    dtype: str  # as the kernel writes it, which is wider than the kernel's own type if long sums end here
    block: tuple[str, ...]  # the dense indices, in storage order
    sparse: tuple[str, ...] = ()  # the indices that are stored as coordinates, in loop order
    widths: tuple[str, ...] = ()  # their integer types
    scattered: tuple[str, ...] = ()  # the innermost sparse indices, if a workspace gathers their entries
    canonical: bool = True  # entries come out sorted and without repeats
    crowded: bool = False  # most terms go to an entry of the workspace that an earlier term has marked


@dataclass(frozen=True)
class Tasks:
    """How a kernel's work is divided, and what happens when two tasks write to one place."""

    conflict: Conflict
    loop: str | None = None  # if set, each task takes a range of this loop's coordinates
    operand: str | None = None  # if set, each takes a range of this operand's nonzeros; with neither, there is one task
    balance: Balance = "work"
    padding: int = TASK_PADDING
    grain: int = 1  # the fewest nonzeros that are worth a task
    fan_in: int | None = None  # of the tree that merges the tasks' partial results; None adds them one after another


@dataclass(frozen=True)
class Team:
    """The threads of a warp that run one task in lockstep. Each holds its own share of the lanes."""

    threads: int
    batch: int  # iterations of an innermost loop whose loads are in flight together


@dataclass(frozen=True)
class Lanes:
    """The dense index that is vectorised: consecutive coordinates occupy the lanes of a vector."""

    index: str
    widths: tuple[int, ...]  # vector widths; each is used for as long as that many coordinates remain


@dataclass(frozen=True)
class Loop:
    index: str
    body: Nest


@dataclass(frozen=True)
class Where:
    """Start `temporary` at zero, let `producer` add to it, then run `consumer`."""

    temporary: Access  # with every index that it depends on
    block: tuple[str, ...]  # the temporary's indices that no enclosing loop binds
    producer: Nest
    consumer: Nest
    save: Operand | None = None  # the memo that the temporary is also written to


@dataclass(frozen=True)
class Assemble:
    """Append what `body` adds to the sparse result: one entry, or a workspace of them."""

    body: Nest


@dataclass(frozen=True)
class Accumulate:
    target: Access
    value: Expression
    once: bool = False  # no element is written twice, so a plain store can replace the addition


Nest = Loop | Where | Assemble | Accumulate
RESULT = "out"
UNROLLED_ENTRIES = 4  # in one step of an unrolled sum. With more, short fibres would seldom fill a step.
_Count = TypeVar("_Count")


@dataclass(frozen=True)
class Kernel:
    name: str
    dtype: str
    operands: tuple[Operand, ...]
    result: Result
    body: Nest
    tasks: Tasks
    lanes: Lanes | None
    pinned: tuple[tuple[str, int], ...]  # lengths fixed at compile time; the rest are arguments
    prefetch: tuple[str, ...] = ()
    workspace_depth: int = 0  # levels of the bitmap that marks a workspace's entries
    saves: tuple[Operand, ...] = ()
    jam: tuple[str, int] | None = None  # unroll-and-jam: a dense loop, and how many of its iterations run at once
    uncached: tuple[str, ...] = ()  # the result or memos that are so large that their stores should bypass the cache
    team: Team | None = None  # on a GPU
    long_sums: tuple[str, ...] = ()  # the result or temporaries whose totals need double precision
    polled: tuple[str, ...] = ()  # the loops that check at each step whether they have been asked to stop
    reduction: Reduction = SUM
    unrolled: tuple[str, ...] = ()  # the innermost loops whose scalar sums take several entries at a time

    def task_buffers(self, volume: Callable[[tuple[str, ...]], _Count]) -> TaskBuffers[_Count]:
        """Return the sizes of the per-task buffers. `volume` gives the product of the lengths of some indices."""
        return TaskBuffers(self.tasks.conflict, self.result.block, volume, self.tasks.padding, bool(self.tasks.fan_in))

    @cached_property
    def is_guarded(self) -> bool:
        """Whether it reads a guard's term count, which can make a value absent even where no sparse operand is."""
        return any(counts_terms(operand.source) for operand in self.operands)

    @cached_property
    def overwrites_entries(self) -> bool:
        """Whether it stores every value of its sparse result, which then need not start as zeros."""
        nest = self.body
        while not isinstance(nest, Accumulate):
            nest = nest.consumer if isinstance(nest, Where) else nest.body
        return bool(self.result.scattered) or (nest.once and not self.result.block)


def read_by(nest: Nest) -> set[str]:
    """Return the names of the operands and temporaries that a nest reads."""
    if isinstance(nest, Accumulate):
        return {access.tensor for access in accesses(nest.value)}
    return read_by(nest.producer) | read_by(nest.consumer) if isinstance(nest, Where) else read_by(nest.body)


def digit_loop(index: str, shift: int) -> str:
    """The name of the loop over one digit of an index. The lowest digit completes the index, and takes its name."""
    return f"{index}>>{shift}" if shift else index


def index_of(loop: str) -> str:
    return loop.partition(">>")[0]
