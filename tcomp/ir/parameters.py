"""The calling convention of a kernel: its parameters, the sizes of their buffers, and its table of tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

TASK_PADDING = 128  # Each task's part of a buffer starts on a multiple of this, so that tasks share no cache line.
WORD_BITS = 6  # A word of a workspace's bitmap marks 2**6 elements, or as many words of the bitmap's level below.
_Count = TypeVar("_Count")

Role = Literal[
    "length",  # of the index `owner`
    "values",  # of the operand `owner`: an array's elements, a sparse tensor's values, or a memo
    "pointers",  # of level `depth` of the operand `owner`
    "coordinates",  # of the same level
    "flags",  # of the same level, one bit for each position
    "size",  # the number of positions in the same level
    "result",
    "result_coordinates",  # of the index `owner`
    "entries",  # each task's number of sparse result entries: the count phase writes it, the next reads offsets
    "starts",  # the task table
    "tasks",  # the number of tasks
    "stride",  # the distance between the partial results that one round of a merging tree adds up
    "span",  # the distance between the sums that the round leaves
    "spare",  # each task's boundary row, or its private copy of the result
    "totals",  # the double-precision totals of long sums: a block over `indices`, plus one slice for each task
    "scratch",  # each task's block over `indices`: the temporary `owner`, or the table of an operand's level `depth`
    "workspace",  # each task's dense workspace over `indices`; zero on entry and on exit
    "stop",  # a word that another thread sets to end the phase early
    "marks",  # level `depth` of each task's bitmap over `indices`; zero on entry and on exit
]


@dataclass(frozen=True)
class Parameter:
    role: Role
    owner: str = ""
    depth: int = 0
    indices: tuple[str, ...] = ()
    dtype: str = ""  # of a buffer's elements


@dataclass(frozen=True)
class Artifact:
    """A kernel as LLVM IR. Each phase is `void symbol(i64 *arguments, i64 task)`, run for every task in turn.

    On a GPU it is `void symbol(i64 tasks, arguments...)`, launched once with a team of threads for each task.
    """

    llvm: str
    phases: tuple[tuple[str, str], ...]  # ("count" | "compute" | "merge", symbol)
    parameters: tuple[Parameter, ...]


# A row of the task table: the result rows that the task owns, the row that it shares with an earlier task
# (or -1), then a start and an end position for each level.
FIRST_ROW, END_ROW, SHARED_ROW, LEVEL_RANGES = range(4)


TASK_BUFFERS = ("spare", "totals", "scratch", "workspace", "marks")


@dataclass(frozen=True)
class TaskBuffers(Generic[_Count]):
    """The sizes, in elements, of the buffers in which each task has a part.

    The planner and the runtime count in integers, the lowering in loop IR and an export in C. All use these formulas,
    so a kernel cannot disagree with its caller.
    """

    conflict: str
    result_block: tuple[str, ...]
    volume: Callable[[tuple[str, ...]], Any]
    padding: int = TASK_PADDING
    is_tree: bool = False  # Whether a tree merges the parts. If not, the first private copy is the result itself.

    def part(self, parameter: Parameter) -> _Count:
        """Return the size of one task's part."""
        indices = parameter.indices
        if parameter.role == "spare":
            indices = self.result_block if self.conflict == "private" else self.result_block[1:]
        size = self.volume(indices[1:] if parameter.role == "totals" else indices)
        part: _Count = (size >> WORD_BITS * (parameter.depth + 1)) + 1 if parameter.role == "marks" else size
        return part

    def stride(self, parameter: Parameter) -> _Count:
        """Return the distance from one task's part to the next."""
        part: Any = self.part(parameter)
        bits = 0 if parameter.role == "totals" else self.padding.bit_length() - 1
        stride: _Count = (((part - 1) >> bits) + 1) * self.padding if bits else part  # This rounds up.
        return stride

    def size(self, parameter: Parameter, tasks: Any) -> _Count:
        if parameter.role == "totals":
            tasks += self.volume(parameter.indices[:1])
        elif parameter.role == "spare" and self.conflict == "private" and not self.is_tree:
            tasks -= 1
        size: _Count = tasks * self.stride(parameter)
        return size
