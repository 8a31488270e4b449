"""The manifest. These field names are the file's keys, so none may change; docs/export.md lists them.

Nothing here refers to the compiler's own types, which are free to change. The C header and `load_program` are both
made from this description alone.
"""

from dataclasses import dataclass, field
from typing import Literal

Role = Literal[
    "length",
    "values",
    "pointers",
    "coordinates",
    "size",
    "result",
    "result_coordinates",
    "entries",
    "starts",
    "tasks",
    "spare",
    "totals",
    "scratch",
    "workspace",
    "marks",
]


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int


@dataclass(frozen=True)
class Length:
    """One number that the caller supplies. Axes that the program needs to be equally long share it."""

    pinned: int | None
    limit: int  # the greatest length that the stored coordinates can address


@dataclass(frozen=True)
class Value:
    """One version of one tensor."""

    type: str
    shape: tuple[str, ...]  # the names of lengths
    sparse_axes: tuple[int, ...]
    stored_type: str | None  # of the elements in memory; None for a sparse tensor whose values must all be 1

    @property
    def block_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.sparse_axes)


@dataclass(frozen=True)
class Level:
    kind: Literal["dense", "compressed", "singleton"]
    axis: int
    shift: int
    bits: int
    type: str
    searchable: bool


@dataclass(frozen=True)
class Format:
    levels: tuple[Level, ...]
    pointer_type: str
    value_type: str | None
    block_axes: tuple[int, ...]
    z_order: bool
    by_length: bool


@dataclass(frozen=True)
class Operand:
    """One use of a value: the sparse levels of `format`, if any, over a row-major block."""

    name: str
    value: str
    block: tuple[str, ...]  # indices, in storage order
    axes: tuple[int, ...]  # the value's axis for each index of `block`
    format: Format | None
    loops: tuple[str, ...]  # one for each level that the kernel descends
    memo: str | None  # the buffer of partial sums that is used in place of the values
    written: bool  # whether the kernel fills `memo`


@dataclass(frozen=True)
class Result:
    value: str
    indices: tuple[str, ...]  # one for each axis
    block: tuple[str, ...]  # the dense indices, in storage order
    sparse: tuple[str, ...]  # the sparse indices, in loop order
    coordinate_types: tuple[str, ...]
    workspace: tuple[str, ...]  # the indices of a dense row that gathers the entries
    workspace_limit: int  # the most places that the row may have
    canonical: bool  # whether entries come out sorted and without repeats


@dataclass(frozen=True)
class Tasks:
    conflict: Literal["boundary", "owned", "private", "atomic"]
    loop: str | None  # if set, each task takes a range of this loop's coordinates
    operand: str | None  # if set, each task takes a range of this operand's nonzeros
    balance: Literal["work", "nonzeros", "slices"]
    per_thread: int | None  # None if there is one task in all


@dataclass(frozen=True)
class Argument:
    name: str
    role: Role
    type: str
    pointer: bool
    of: str  # the operand, index or temporary that it belongs to
    level: int
    layout: tuple[str, ...]  # the indices of each row-major block that it points to


@dataclass(frozen=True)
class Kernel:
    statement: str  # for display only
    phases: dict[str, str]  # the symbol of "compute", and of "count" or "merge" if there is one
    type: str
    lengths: dict[str, str]  # the name of each index's length
    lane: str | None
    operands: tuple[Operand, ...]
    result: Result
    tasks: Tasks
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[str, ...]
    result: str
    replaces: str


@dataclass(frozen=True)
class EntryPoint:
    function: str
    kernels: tuple[Kernel, ...]
    then_call: Call | None


@dataclass(frozen=True)
class Effort:
    cycles: float  # predicted, for each cell of `axes`
    axes: tuple[tuple[str, int], ...]  # each an input of the program, and the number of one of its axes
    slowdown: float  # for the sample, its time over that of the export


@dataclass(frozen=True)
class Check:
    """What to do if a kernel's result is not finite or has lost its digits, as its plan assumed that it would not."""

    as_written: "Export | None"  # It computes the value again from live values. Its other names are its own.
    refusal: str | None  # why there is no such program, which is an error only once the value needs one
    margin: str | None = None  # a scalar value that is negative if too many digits are lost
    effort: Effort | None = None  # of `as_written`


@dataclass(frozen=True)
class Export:
    name: str
    target: Target
    lengths: dict[str, Length]
    values: dict[str, Value]
    inputs: tuple[str, ...]
    densified: tuple[str, ...]  # inputs that `formats` asked to have made dense
    outputs: dict[str, str]  # the value behind each assigned name
    entry_points: tuple[EntryPoint, ...]
    # Version 2 adds these.
    measured: dict[str, str] = field(default_factory=dict)  # for each scalar that is a length, that length's name
    checks: dict[str, Check] = field(default_factory=dict)  # by the value that is checked
    extrema: dict[str, str] = field(default_factory=dict)  # "amax" or "amin", for each value that is not a sum

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for entry_point in self.entry_points for kernel in entry_point.kernels]

    @property
    def all_kernels(self) -> list[Kernel]:
        """Every kernel in the object file, including those that only a check runs."""
        programs = [self, *(check.as_written for check in self.checks.values() if check.as_written)]
        return [kernel for program in programs for kernel in program.kernels]

    @property
    def calls(self) -> list[Call]:
        return [entry_point.then_call for entry_point in self.entry_points if entry_point.then_call]
