"""The nodes of the contraction graph. Each is one version of one tensor, and never changes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tcomp.ir.algebra import Access, Expression, accesses, free_indices, product
from tcomp.ir.caching import cached_property
from tcomp.ir.operations import SUM, Reduction

Axis = tuple[str, int]  # a tensor's name, and the number of one of its axes


@dataclass(frozen=True)
class TensorType:
    shape: tuple[int, ...]
    dtype: str
    sparse: tuple[int, ...] = ()  # the axes that store coordinates; none in an array
    weak: bool = False  # a Python scalar, which adopts the type of the other operands, as in NumPy

    @property
    def block(self) -> tuple[int, ...]:
        """The axes stored in full under each entry."""
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.sparse)

    @cached_property
    def block_bytes(self) -> int:
        return math.prod(self.shape[axis] for axis in self.block) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Input:
    name: str
    type: TensorType
    twin: str | None = None  # another operand that is promised to have the same coordinates


@dataclass(frozen=True)
class Contraction:
    """The product of `factors`, reduced over every index that is not among `indices`.

    Nothing can be factored out of an extremum, so that has a single factor, which `within` makes.
    """

    name: str
    type: TensorType
    indices: tuple[str, ...]
    factors: tuple[Expression, ...]
    reduction: Reduction = SUM
    # If a rewrite has assumed that every number is finite, the values that compute this one without that assumption.
    as_written: tuple[Value, ...] = field(default=(), compare=False, repr=False)
    # If its terms may cancel, the name of a scalar that is negative when they have left too few digits.
    margin: str | None = field(default=None, compare=False, repr=False)
    # Whether it must be stored, and not be computed again by each reader, who might round it differently.
    is_fixed: bool = field(default=False, compare=False, repr=False)

    @cached_property
    def summed(self) -> tuple[str, ...]:
        return tuple(index for index in free_indices(self.factors) if index not in self.indices)

    @cached_property
    def accesses(self) -> tuple[Access, ...]:
        return tuple(accesses(*self.factors))

    @cached_property
    def operands(self) -> tuple[str, ...]:
        """The names that it reads, sorted. Only contractions that agree in these can be equal."""
        return tuple(sorted(access.tensor for access in self.accesses))

    @property
    def rereads(self) -> tuple[str, ...]:
        """The values that computing it again as written would start from."""
        return tuple(step.name for step in self.as_written if isinstance(step, Input))

    @property
    def sparse_indices(self) -> tuple[str, ...]:
        return tuple(self.indices[axis] for axis in self.type.sparse)

    def __str__(self) -> str:
        terms = product(self.factors)
        spelled = terms if self.reduction == SUM else f"{self.reduction.name}({', '.join(self.summed)}, {terms})"
        return f"{Access(self.name, self.indices)} = {spelled}"


@dataclass(frozen=True)
class CallResult:
    """The version of a tensor that a Python function returns."""

    name: str
    type: TensorType
    function: str
    arguments: tuple[str, ...]
    previous: str  # the version that it replaces; the planner expects a similar number of nonzeros
    axes: tuple[Axis, ...] = ()  # the operands' axes that give its shape, since `previous` may never be formed

    def __str__(self) -> str:
        return f"{self.name} = call {self.function}({', '.join(self.arguments)})"


@dataclass(frozen=True)
class Length:
    """The length of one axis of an operand, as a scalar. Summing a term that lacks the index multiplies it by this."""

    name: str
    source: str
    axis: int

    @property
    def type(self) -> TensorType:
        return TensorType((), "int64")

    def __str__(self) -> str:
        return f"{self.name} = the length of axis {self.axis} of {self.source}"


Value = Input | Contraction | CallResult | Length


def sources(value: Value) -> list[str]:
    """The names of the values that `value` is computed from."""
    if isinstance(value, Contraction):
        return [access.tensor for access in value.accesses]
    if isinstance(value, Length):
        return [value.source]
    return list(value.arguments) if isinstance(value, CallResult) else []


def index_axes(read: Iterable[Access], axes: Mapping[str, tuple[Axis, ...]]) -> dict[str, Axis]:
    """Return an operand's axis for each index that is read. `axes` gives such an axis for each axis of each tensor."""
    return {index: axis for access in read for index, axis in zip(access.indices, axes[access.tensor], strict=True)}


TERMS, MARGIN = ".terms", ".margin"


def counts_terms(name: str) -> bool:
    """Whether the named value counts the terms of another value's sums, to tell an empty sum from one that is 0."""
    return TERMS in name


def gradient_name(name: str) -> str:
    return f"d_{name}"


def is_margin(name: str) -> bool:
    return name.endswith(MARGIN)
