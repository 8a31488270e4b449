"""The loop IR: typed variables, flat buffers and structured control flow. It knows nothing of storage formats."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from tcomp.ir.parameters import Parameter


@dataclass(frozen=True)
class Type:
    name: str  # as NumPy calls it
    lanes: int | None = None  # None for a scalar
    pointer: bool = False

    def over(self, lanes: int | None) -> Type:
        return replace(self, lanes=lanes, pointer=False)


INDEX = Type("int64")
BOOL = Type("bool")
# `*high` gives the upper half of an unsigned product.
Operator = Literal["+", "-", "*", "*high", "/", "**", "<<", ">>", "&", "|", "^", "min", "max", "<", "<=", "==", "!="]
_COMPARISONS = ("<", "<=", "==", "!=")


@dataclass(frozen=True)
class Expr:
    """Arithmetic on expressions builds new ones, and folds identities so that dumps stay short."""

    type: Type

    def __add__(self, other: Expr | int) -> Expr:
        return binary("+", self, other)

    def __sub__(self, other: Expr | int) -> Expr:
        return binary("-", self, other)

    def __mul__(self, other: Expr | int) -> Expr:
        return binary("*", self, other)

    def __truediv__(self, other: Expr | int) -> Expr:
        return binary("/", self, other)

    def __neg__(self) -> Expr:
        return self.like(0) - self

    def __lshift__(self, other: Expr | int) -> Expr:
        return binary("<<", self, other)

    def __rshift__(self, other: Expr | int) -> Expr:
        return binary(">>", self, other)

    def __and__(self, other: Expr | int) -> Expr:
        return binary("&", self, other)

    def __or__(self, other: Expr | int) -> Expr:
        return binary("|", self, other)

    def __lt__(self, other: Expr | int) -> Expr:
        return binary("<", self, other)

    def __le__(self, other: Expr | int) -> Expr:
        return binary("<=", self, other)

    def like(self, number: float) -> Expr:
        """Return a constant of this expression's type."""
        return Constant(self.type, number)

    def equals(self, other: Expr | int) -> Expr:
        return binary("==", self, other)

    def differs(self, other: Expr | int) -> Expr:
        return binary("!=", self, other)


@dataclass(frozen=True)
class Constant(Expr):
    value: int | float | complex


@dataclass(frozen=True)
class Variable(Expr):
    name: str


@dataclass(frozen=True)
class Binary(Expr):
    operator: Operator
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Unary(Expr):
    """`convert` changes the number type, `broadcast` copies a scalar to every lane, and `ones` counts set bits."""

    operator: Literal["convert", "broadcast", "trailing_zeros", "ones"]
    operand: Expr


@dataclass(frozen=True)
class MathCall(Expr):
    """A function applied to each lane. `symbol` is an intrinsic such as `llvm.sqrt`, or C's name for it on doubles."""

    symbol: str
    operand: Expr


@dataclass(frozen=True)
class Reduce(Expr):
    """All the lanes of a vector, combined in a fixed order."""

    operator: Operator
    operand: Expr


@dataclass(frozen=True)
class Pack(Expr):
    """A vector of real scalars."""

    parts: tuple[Expr, ...]


@dataclass(frozen=True)
class Lane(Expr):
    """One lane of a real vector that fits in one register."""

    vector: Expr
    number: Expr


@dataclass(frozen=True)
class Select(Expr):
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Choice(Expr):
    """Like a `Select` on a comparison, but each lane chooses for itself. All four operands have its type."""

    comparison: Operator
    left: Expr
    right: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Load(Expr):
    address: Expr
    when: Expr  # if this is false, the result is zero and the address is not read


@dataclass(frozen=True)
class Exchange(Expr):
    """A warp shuffle: the operand's value in the team's thread whose number is this thread's XOR `distance`."""

    operand: Expr
    distance: int


TRUE, FALSE = Constant(BOOL, 1), Constant(BOOL, 0)
ZERO, ONE = Constant(INDEX, 0), Constant(INDEX, 1)


def binary(operator: Operator, left: Expr, right: Expr | int) -> Expr:
    if isinstance(right, int):
        right = Constant(INDEX, right)
    if left.type == BOOL and operator in ("&", "|"):
        neutral = TRUE if operator == "&" else FALSE
        for one, other in ((left, right), (right, left)):
            if isinstance(one, Constant):
                return other if one == neutral else one
    if right == (ONE if operator == "*" else ZERO) and operator in ("+", "-", "*", "<<", ">>"):
        return left
    # Zero times a vector must stay a vector, because its lanes may still be summed.
    if left == ZERO and (operator == "+" or (operator == "*" and not right.type.lanes)):
        return right if operator == "+" else ZERO
    if left == ONE and operator == "*":
        return right
    if not left.type.pointer:
        lanes = left.type.lanes or right.type.lanes
        left, right = widen(left, lanes), widen(right, lanes)
    return Binary(BOOL if operator in _COMPARISONS else left.type, operator, left, right)


def widen(value: Expr, lanes: int | None) -> Expr:
    return value if value.type.lanes == lanes else Unary(value.type.over(lanes), "broadcast", value)


def convert(value: Expr, name: str) -> Expr:
    return value if value.type.name == name else Unary(Type(name, value.type.lanes), "convert", value)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Constant):
        return then if condition.value else otherwise
    return Select(then.type, condition, then, otherwise)


def choice(left: Expr, comparison: Operator, right: Expr | float, then: Expr | float, otherwise: Expr | float) -> Expr:
    given = [each if isinstance(each, Expr) else left.like(each) for each in (left, right, then, otherwise)]
    lanes = max(given, key=lambda each: each.type.lanes or 0).type.lanes
    return Choice(left.type.over(lanes), comparison, *(widen(each, lanes) for each in given))


def or_zero(condition: Expr, value: Expr) -> Expr:
    """Return `value` if `condition` holds, else zero. A load under that condition needs no select, saving a branch."""
    source = value.operand if isinstance(value, Unary) and value.operator == "convert" else value
    if isinstance(source, Load) and source.when == condition:
        return value
    return select(condition, value, Constant(value.type, 0))


def load(address: Expr, lanes: int | None = None, when: Expr = TRUE) -> Expr:
    return Load(address.type.over(lanes), address, when)


def load_index(address: Expr, when: Expr = TRUE) -> Expr:
    """Load a stored coordinate or pointer, and widen it to the 64 bits that address arithmetic uses."""
    return convert(load(address, when=when), INDEX.name)


@dataclass(frozen=True)
class Let:
    variable: Variable
    value: Expr


@dataclass(frozen=True)
class Assign:
    variable: Variable
    value: Expr


@dataclass(frozen=True)
class Store:
    address: Expr
    value: Expr
    combine: Operator | None = None  # If given, the value is combined with what the address already holds.
    mode: Literal["plain", "uncached", "atomic"] = "plain"


@dataclass(frozen=True)
class Clear:
    address: Expr
    count: Expr


@dataclass(frozen=True)
class Prefetch:
    address: Expr
    count: int


@dataclass(frozen=True)
class Barrier:
    """A team's threads wait for each other, and then see each other's stores."""


@dataclass(frozen=True)
class Poll:
    """The task ends here, unfinished, if another thread has set the word at this address."""

    address: Expr


@dataclass(frozen=True)
class If:
    condition: Expr
    body: tuple[Statement, ...]
    rare: bool = False  # If so, the body is placed off the hot path, and its variables are the first to be spilled.


@dataclass(frozen=True)
class While:
    condition: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class For:
    variable: Variable
    start: Expr
    stop: Expr
    nonempty: bool  # the loop runs at least once, so the test before the first iteration can be left out
    body: tuple[Statement, ...]


Statement = Let | Assign | Store | Clear | Prefetch | Barrier | Poll | If | While | For
TASK = Variable(INDEX, "task")
MEMBER = Variable(INDEX, "task.member")  # a thread's number in its team


@dataclass(frozen=True)
class Function:
    """One phase of a kernel. Its body may use `TASK` and the kernel's parameters."""

    phase: str
    body: tuple[Statement, ...]
    team: int = 1  # the threads that run it for each task. If there are several, it may use `MEMBER`.


@dataclass(frozen=True)
class Module:
    name: str
    parameters: tuple[tuple[Parameter, Variable], ...]
    functions: tuple[Function, ...]
