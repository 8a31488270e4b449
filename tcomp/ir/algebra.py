"""Tensor expressions and the statements made of them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from tcomp.ir.caching import cached_property
from tcomp.ir.operations import FUNCTIONS, SUM, Elementwise, Reduction


@dataclass(frozen=True)
class Span:
    """A stretch of source text, kept so that errors can point at it."""

    source: str
    start: int
    end: int

    def point(self, message: str) -> str:
        """Return the message, followed by the source line with carets under this span."""
        line_start = self.source.rfind("\n", 0, self.start) + 1
        line = self.source[line_start:].split("\n", 1)[0].rstrip().replace("\t", " ")
        column = self.start - line_start
        skipped = max(0, column - 60)
        shown = line[skipped : column + 60]
        carets = "^" * max(1, min(self.end - self.start, len(shown) - (column - skipped)))
        number = self.source.count("\n", 0, self.start) + 1
        return f"{message} (line {number}, column {column + 1})\n  {shown}\n  {' ' * (column - skipped)}{carets}"


@dataclass(frozen=True)
class Access:
    tensor: str
    indices: tuple[str, ...]
    span: Span | None = field(default=None, compare=False, repr=False)

    @cached_property
    def free(self) -> tuple[str, ...]:
        return distinct(self.indices)

    def point(self, message: str) -> str:
        return self.span.point(message) if self.span else message

    def __str__(self) -> str:
        return f"{self.tensor}({','.join(self.indices)})" if self.indices else self.tensor


@dataclass(frozen=True)
class Number:
    """A literal. Equality also compares spellings, since 7 == 7.0 in Python but they compile to different code."""

    value: int | float | complex
    spelling: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spelling", str(self.value))

    @property
    def free(self) -> tuple[str, ...]:
        return ()

    def __str__(self) -> str:
        return self.spelling


@dataclass(frozen=True)
class _Operation:
    parts: tuple[Expression, ...]

    @cached_property
    def free(self) -> tuple[str, ...]:
        return free_indices(self.parts)


@dataclass(frozen=True)
class Product(_Operation):
    def __str__(self) -> str:
        return " * ".join(f"({part})" if _binds_loosely(part) else str(part) for part in self.parts)


@dataclass(frozen=True)
class Addition(_Operation):
    @property
    def support(self) -> tuple[Expression, ...]:
        """The operands that decide sparsity: the result is present wherever at least one of them is."""
        return self.parts

    def __str__(self) -> str:
        return " + ".join(map(str, self.parts))


@dataclass(frozen=True)
class Apply(_Operation):
    """An application of an element-wise function. `function` is its key in `FUNCTIONS`."""

    function: str
    span: Span | None = field(default=None, compare=False, repr=False)

    @cached_property
    def definition(self) -> Elementwise:
        """The function's entry in `FUNCTIONS`, specialised for those arguments that are literal numbers."""
        row = FUNCTIONS[self.function]
        return row.given(row, tuple(part.value if isinstance(part, Number) else None for part in self.parts))

    @cached_property
    def support(self) -> tuple[Expression, ...]:
        """The operands that decide sparsity, as in `Addition`. A number stands for being present everywhere."""
        return tuple(self.parts[place] for place in self.definition.support) or (Number(1),)

    def is_linear_in(self, index: str) -> bool:
        return self.definition.is_linear and index not in free_indices(self.parts[1:])

    def point(self, message: str) -> str:
        return self.span.point(message) if self.span else message

    def __str__(self) -> str:
        if self.function.isidentifier():
            return f"{self.function}({', '.join(map(str, self.parts))})"
        text = f" {self.function} ".join(str(part) if _is_atom(part) else f"({part})" for part in self.parts)
        return text if self.function in ("/", "**") else f"({text})"  # A comparison binds more loosely than anything.


def _binds_loosely(factor: Expression) -> bool:
    return isinstance(factor, Addition) or (isinstance(factor, Apply) and factor.function == "/")


def _is_atom(expression: Expression) -> bool:
    match expression:
        case Number(value):
            return not str(value).startswith("-")
        case Apply(_, function):
            return function not in ("/", "**")
    return isinstance(expression, Access | Sum)


@dataclass(frozen=True)
class Sum:
    """A reduction over one index. In a graph and below it, every one that is left inside an expression is a sum."""

    index: str
    body: Expression
    reduction: Reduction = SUM
    span: Span | None = field(default=None, compare=False, repr=False)

    @cached_property
    def free(self) -> tuple[str, ...]:
        return tuple(index for index in self.body.free if index != self.index)

    def __str__(self) -> str:
        return f"{self.reduction.name}({self.index}, {self.body})"


Expression = Access | Number | Product | Addition | Apply | Sum
Pointwise = Addition | Apply  # no sum can move out of these


@dataclass(frozen=True)
class Assignment:
    """`target = value`, summed over the free indices that the target lacks. No two sums have the same index."""

    target: Access
    value: Expression


@dataclass(frozen=True)
class Call:
    """`target = call function(arguments)`."""

    target: Access
    function: Access
    arguments: tuple[Access, ...]


Statement = Assignment | Call


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def free_indices(expressions: Iterable[Expression]) -> tuple[str, ...]:
    return distinct(index for expression in expressions for index in expression.free)


def factors_of(expression: Expression) -> tuple[Expression, ...]:
    return expression.parts if isinstance(expression, Product) else (expression,)


def product(factors: Iterable[Expression]) -> Expression:
    flat = tuple(part for factor in factors for part in factors_of(factor))
    return flat[0] if len(flat) == 1 else Product(flat)


def flattened(expression: Expression) -> tuple[Expression, ...]:
    """Return the factors that are left once every sum around a product, or in a factor of it, is moved outside."""
    match expression:
        case Sum(_, body, reduction) if reduction == SUM:
            return flattened(body)
        case Product(parts):
            return tuple(factor for part in parts for factor in flattened(part))
    return (expression,)


def children(expression: Expression) -> tuple[Expression, ...]:
    match expression:
        case _Operation(parts):
            return parts
        case Sum(_, body):
            return (body,)
    return ()


def map_children(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    match expression:
        case Product(parts) | Addition(parts):
            return type(expression)(tuple(map(change, parts)))
        case Apply(parts):
            return replace(expression, parts=tuple(map(change, parts)))
        case Sum(_, body):
            return replace(expression, body=change(body))
    return expression


def replaced(expression: Expression, old: Expression, new: Expression) -> Expression:
    return new if expression == old else map_children(expression, lambda child: replaced(child, old, new))


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    for child in children(expression):
        yield from walk(child)


def necessary(expression: Expression) -> Iterator[Access]:
    """Yield the accesses that must all be present for the expression to be."""
    if isinstance(expression, Access):
        yield expression
    elif isinstance(expression, Product):
        for part in expression.parts:
            yield from necessary(part)
    elif isinstance(expression, Pointwise) and len(expression.support) == 1:
        yield from necessary(expression.support[0])


def within(domain: Iterable[Expression], value: Expression) -> Apply:
    """Return the terms of an extremum: `value`, with absent entries as zeros, wherever all of `domain` is present."""
    return Apply((product(domain or [Number(1)]), value), "within")


def guards(*expressions: Expression) -> list[Apply]:
    """Find the guards (uses of `unless_empty`). A guard can be absent even though its operands are dense."""
    nodes = (node for expression in expressions for node in walk(expression))
    return [node for node in nodes if isinstance(node, Apply) and node.function == "unless_empty"]


def tested_parts(expression: Expression) -> list[Expression]:
    """Find the arguments that are only compared, so that a NaN in one does not show in the result."""
    applied = (node for node in walk(expression) if isinstance(node, Apply))
    return [node.parts[place] for node in applied for place in node.definition.tested]


def has_pole(expression: Expression, tensors: Container[str]) -> bool:
    """Whether a 0 in some array could make it infinite, or it reads one of the `tensors` of which that is true."""
    if isinstance(expression, Access):
        return expression.tensor in tensors
    if isinstance(expression, Apply) and any(expression.parts[place].free for place in expression.definition.poles):
        return True
    return any(has_pole(child, tensors) for child in children(expression))


def accesses(*expressions: Expression) -> list[Access]:
    found: list[Access] = []
    for expression in expressions:
        found += [expression] if isinstance(expression, Access) else accesses(*children(expression))
    return found


def map_accesses(expression: Expression, change: Callable[[Access], Expression]) -> Expression:
    if isinstance(expression, Access):
        return change(expression)
    return map_children(expression, lambda child: map_accesses(child, change))


def rename(expression: Expression, names: Mapping[str, str]) -> Expression:
    """Rename the expression's indices, including those bound by a sum."""
    match expression:
        case Access(tensor, indices, span):
            return Access(tensor, tuple(names.get(index, index) for index in indices), span)
        case Sum(index, body):
            return replace(expression, index=names.get(index, index), body=rename(body, names))
    return map_children(expression, lambda child: rename(child, names))
