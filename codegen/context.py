"""State shared across the lowering: the kernel's parameters, and what is known at each point in the loop nest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from tcomp.codegen.builder import Builder
from tcomp.codegen.running_sum import RunningSum
from tcomp.ir.loops import INDEX, ONE, TASK, TRUE, ZERO, Clear, Constant, Expr, Store, Type, Variable, convert, load
from tcomp.ir.nest import Kernel, Operand
from tcomp.ir.parameters import LEVEL_RANGES, Parameter
from tcomp.ir.precision import doubled


@dataclass(frozen=True)
class Cursor:
    """How far the enclosing loops have descended into an operand."""

    operand: Operand
    depth: int = 0  # the number of levels descended
    position: Expr = ZERO  # the position in the last of those levels
    present: Expr = TRUE  # whether the operand stores anything at the coordinates so far
    tabled: tuple[Expr, Expr] | None = None  # the range of its children, once they are in their level's table

    @property
    def next_loop(self) -> str | None:
        return self.operand.loops[self.depth] if self.depth < len(self.operand.loops) else None

    def down(self, position: Expr, present: Expr = TRUE) -> Cursor:
        return Cursor(self.operand, self.depth + 1, position, present)


@dataclass(frozen=True)
class Temporary:
    home: Expr  # a variable, or the address of a block
    block: tuple[str, ...]
    filled: Expr  # whether any term was added; an empty sum is absent, so its product with NaN is still 0
    running: RunningSum | None = None  # the accumulator behind `home`, if `home` is a variable


@dataclass(frozen=True)
class Scope:
    cursors: Mapping[str, Cursor]
    coordinates: Mapping[str, Expr] = field(default_factory=dict)  # keyed by the name of the loop
    temporaries: Mapping[str, Temporary] = field(default_factory=dict)
    lanes: int | None = None  # the vector width in use, inside the lane loop
    known: Expr = TRUE  # a condition that the innermost merge loop guarantees

    def at(self, loop: str, coordinate: Expr, *moved: Cursor) -> Scope:
        return replace(self.moving(*moved), coordinates={**self.coordinates, loop: coordinate})

    def moving(self, *moved: Cursor) -> Scope:
        return replace(self, cursors={**self.cursors, **{cursor.operand.name: cursor for cursor in moved}})

    def holding(self, name: str, temporary: Temporary) -> Scope:
        return replace(self, temporaries={**self.temporaries, name: temporary})


class Context(Builder):
    """A builder for one kernel. Each parameter is added to the kernel's signature when it is first used."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.element = Type(kernel.dtype)
        self.task_buffers = kernel.task_buffers(self.volume)
        self.pinned = dict(kernel.pinned)
        self.parameters: dict[Parameter, Variable] = {}

    def scalar(self, parameter: Parameter, hint: str) -> Variable:
        return self._parameter(parameter, hint, INDEX)

    def buffer(self, parameter: Parameter, hint: str, element: str | None = None) -> Variable:
        dtype = element or self.kernel.dtype
        return self._parameter(replace(parameter, dtype=dtype), hint, Type(dtype, pointer=True))

    def total_type(self, name: str) -> str:
        """The type in which a buffer adds up the terms of this temporary, or of the result."""
        return doubled(self.kernel.dtype) if name in self.kernel.long_sums else self.kernel.dtype

    def reduce_into(self, address: Expr, value: Expr, atomic: bool = False) -> None:
        """Combine a value with what is at an address, by the kernel's reduction."""
        operator = self.kernel.reduction.operator
        self.add(Store(address, convert(value, address.type.name), operator, "atomic" if atomic else "plain"))

    def reset(self, address: Expr, count: Expr) -> None:
        """Fill a block with the identity of the kernel's reduction."""
        if identity := self.kernel.reduction.identity:
            with self.for_("element", ZERO, count) as element:
                self.store(address + element, Constant(address.type.over(None), identity))
        else:
            self.add(Clear(address, count))

    def _parameter(self, parameter: Parameter, hint: str, type: Type) -> Variable:
        if parameter not in self.parameters:
            self.parameters[parameter] = Variable(type, self.fresh(hint))
        return self.parameters[parameter]

    def length(self, index: str) -> Expr:
        if index in self.pinned:
            return Constant(INDEX, self.pinned[index])
        return self.scalar(Parameter("length", index), f"{index}_length")

    def volume(self, indices: Iterable[str]) -> Expr:
        return math.prod(map(self.length, indices), start=ONE)

    def offset(self, indices: Iterable[str], coordinates: Mapping[str, Expr], block_number: Expr = ZERO) -> Expr:
        """Return the row-major offset of an element of block `block_number`, in an array of equal blocks."""
        offset = block_number
        for index in indices:
            offset = coordinates[index] if offset == ZERO else offset * self.length(index) + coordinates[index]
        return offset

    def lanes_over(self, indices: tuple[str, ...], scope: Scope) -> int | None:
        """Return the vector width that a value with these indices has in this scope, or None if it is a scalar."""
        return scope.lanes if self.kernel.lanes and self.kernel.lanes.index in indices else None

    def overwrite(self, name: str, address: Expr, value: Expr) -> None:
        """Store to an address that the kernel does not touch again, bypassing the cache if the schedule says so."""
        self.add(Store(address, value, mode="uncached" if name in self.kernel.uncached else "plain"))

    def task_part(self, parameter: Parameter, hint: str, dtype: str, task: Expr = TASK) -> Expr:
        """Return the start of a task's own part of a buffer."""
        return self.buffer(parameter, hint, dtype) + task * self.task_buffers.stride(parameter)

    def task_field(self, column: int, task: Expr = TASK) -> Expr:
        divided = [operand for operand in self.kernel.operands if operand.name == self.kernel.tasks.operand]
        levels = len(divided[0].format.levels) if divided and divided[0].format else 0
        table = self.buffer(Parameter("starts"), "starts", INDEX.name)
        return load(table + (task * (LEVEL_RANGES + 2 * levels) + column))
