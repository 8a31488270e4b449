"""The element-wise functions and the reductions, with all that the compiler knows about each.

The parser, the type rules, the rules for absent entries, the lowering, differentiation and the GPU's checks all read
this table, so a new function is one new row.

A slope is one argument's term of the chain rule, written in the language. It may use the first two arguments `a` and
`b`, the result `y`, and once that argument's own derivative `d`. At a kink it is the mean of both sides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import eq, le, lt, ne
from typing import NamedTuple

import numpy as np

from tcomp.ir.loops import TRUE, Constant, Expr, MathCall, Operator, Type, binary, choice, convert

Numbers = tuple[complex | None, ...]  # For each argument, its value if it is a plain number.
_COMPARISONS: tuple[Operator, ...] = "<", "<=", "==", "!="
LONGEST_MULTIPLIED = 8  # Each multiplication of floats rounds, so a higher power is left to the C library.


class Point(NamedTuple):
    """The arguments of one use of a function, as loop IR. `let` names a value so that it is computed only once."""

    let: Callable[[str, Expr], Expr]
    arguments: Sequence[Expr]

    @property
    def a(self) -> Expr:
        return self.arguments[0]

    @property
    def b(self) -> Expr:
        return self.arguments[1]


@dataclass(frozen=True)
class Elementwise:
    """An element-wise function. An absent argument counts as 0."""

    name: str  # An identifier is written as a call, and a symbol between its arguments.
    code: Callable[[Point], Expr]
    slopes: tuple[str | None, ...]  # One for each argument. None, unlike 0, stays 0 when multiplied by infinity.
    support: tuple[int, ...] = ()  # The result is absent where all these arguments are absent; if empty, it never is.
    poles: tuple[int, ...] = ()  # The result may be infinite where one of these arguments is 0.
    tested: tuple[int, ...] = ()  # These arguments are only compared, so a NaN in one does not show in the result.
    keeps_integers: bool = False
    takes_complex: bool = False
    runs_on_gpu: bool = False  # A GPU's kernels are linked with neither the C library nor `elementary.py`.
    is_linear: bool = False  # It is linear in its first argument, so a sum may be placed inside that.
    is_multiplicative: bool = False  # f(a * b) is f(a) * f(b) wherever that is finite, with no new underflow.
    cycles: float = 1  # What the planner takes one use to cost.
    is_internal: bool = False  # Only the compiler inserts it; source text cannot name it.
    condition: Callable[[Point], Expr] = lambda at: TRUE  # What else must hold for the result to be present.
    given: Callable[[Elementwise, Numbers], Elementwise] = lambda row, numbers: (
        row
    )  # Specialises it for literal arguments.

    @property
    def arity(self) -> int:
        return len(self.slopes)


@dataclass(frozen=True)
class Reduction:
    name: str
    operator: Operator
    identity: float

    def of_type(self, dtype: str) -> Reduction:
        """An integer type has no infinity, so its extreme value is the identity."""
        if not self.identity or np.dtype(dtype).kind not in "iu":
            return self
        return replace(self, identity=np.iinfo(dtype).max if self.identity > 0 else np.iinfo(dtype).min)


SUM = Reduction("sum", "+", 0)
REDUCTIONS = {row.name: row for row in (SUM, Reduction("amax", "max", -math.inf), Reduction("amin", "min", math.inf))}
# These were added after the first release, so a tensor may have the same name, and then it wins.
NOT_RESERVED = frozenset(("amax", "amin", "stored", "where", "tanh", "sigmoid", "sign", "conj"))


def _call(symbol: str) -> Callable[[Point], Expr]:
    return lambda at: MathCall(at.a.type, symbol, at.a)


def _multiplied(at: Point, exponent: int) -> Expr:
    if exponent > LONGEST_MULTIPLIED and at.a.type.name.startswith("float"):
        return binary("**", at.a, at.a.like(exponent))
    result = base = at.let("base", at.a)
    for bit in f"{exponent:b}"[1:]:
        result = at.let("power", result * result * base if bit == "1" else result * result)
    return result if exponent else base.like(1)


def _reciprocal_power(at: Point, exponent: float) -> Expr:
    """The root comes before the division and the square after it, so that neither overflows too soon."""
    one, power = at.a.like(1), at.a.like(exponent)
    return one / binary("**", at.a, power) if exponent < 1 else binary("**", one / at.a, power)


def _power_and_a_half(at: Point, exponent: float) -> Expr:
    """With the magnitude as the other factor, the signs at minus zero and minus infinity are those of C's power."""
    a = at.let("base", at.a)
    size, root = MathCall(a.type, "llvm.fabs", a), binary("**", a, a.like(0.5))
    return size * root if exponent > 0 else a.like(1) / size / root


def _power_given(row: Elementwise, numbers: Numbers) -> Elementwise:
    """A positive power of an absent entry is absent, and a whole power needs only multiplication."""
    if (exponent := numbers[1]) is None:
        return row
    row = replace(row, support=(0,), poles=()) if exponent.real > 0 else row
    row = replace(row, is_multiplicative=0 < abs(exponent) <= 1)
    if exponent == 0.5:  # NumPy too takes the square root, which unlike C's power is NaN at minus infinity.
        return replace(row, code=FUNCTIONS["sqrt"].code, cycles=FUNCTIONS["sqrt"].cycles)
    if exponent in (-0.5, -1, -2):  # LLVM needs no call for the opposite powers, and keeps C's special cases.
        return replace(row, code=lambda at: _reciprocal_power(at, -exponent.real), cycles=12 if exponent == -0.5 else 4)
    if exponent in (1.5, -1.5):
        return replace(row, code=lambda at: _power_and_a_half(at, exponent.real), cycles=12)
    if isinstance(exponent, float) and exponent in (2, 3):
        return replace(row, code=lambda at: _multiplied(at, int(exponent)), cycles=2)
    if not isinstance(exponent, int) or exponent < 0:
        return row
    slope = {0: None, 1: "d"}.get(exponent, "d * b * a ** (b - 1)")
    row = replace(row, keeps_integers=True, takes_complex=True, runs_on_gpu=exponent <= LONGEST_MULTIPLIED)
    cycles = exponent.bit_length() if exponent <= LONGEST_MULTIPLIED else row.cycles
    return replace(row, code=lambda at: _multiplied(at, exponent), slopes=(slope, row.slopes[1]), cycles=cycles)


def _extremum(name: Operator, side: int) -> Elementwise:
    """Define min or max. A literal bound that is 0 or has the sign `side` maps 0 to 0, so absent stays absent."""

    def given(row: Elementwise, numbers: Numbers) -> Elementwise:
        deciding = tuple(place for place, number in enumerate(numbers) if number is None or number.real * side < 0)
        return replace(row, support=deciding or row.support)

    wins = "<=" if name == "min" else ">="
    slopes = tuple(f"where({own} {wins} {other}, d * where(a == b, 0.5, 1), 0)" for own, other in ("ab", "ba"))
    return Elementwise(
        name, lambda at: binary(name, at.a, at.b), slopes, (0, 1), keeps_integers=True, runs_on_gpu=True, given=given
    )


def _comparison(name: str, operator: Operator, is_mirrored: bool = False) -> Elementwise:
    """Define a comparison, which is absent where its tensors are if it is false of zeros."""
    holds = {"<": lt, "<=": le, "==": eq, "!=": ne}[operator]

    def code(at: Point) -> Expr:
        return choice(at.b, operator, at.a, 1, 0) if is_mirrored else choice(at.a, operator, at.b, 1, 0)

    def given(row: Elementwise, numbers: Numbers) -> Elementwise:
        zeros = [(number or 0).real for number in numbers[:: -1 if is_mirrored else 1]]
        return row if holds(*zeros) else replace(row, support=tuple(n for n in (0, 1) if numbers[n] is None))

    return Elementwise(name, code, (None, None), tested=(0, 1), keeps_integers=True, given=given)


def _where(name: str, deciding: tuple[int, int]) -> Elementwise:
    """The result is absent where the second branch is, together with either the first branch or the condition."""
    return Elementwise(
        name,
        lambda at: choice(at.a, "!=", 0, *at.arguments[1:]),
        (None, f"{name}(a, d, 0)", f"{name}(a, 0, d)"),
        tested=(0,),
        keeps_integers=True,
        is_internal=name != "where",
        given=lambda row, numbers: replace(row, support=tuple(place for place in deciding if numbers[place] != 0)),
    )


def _tanh(at: Point) -> Expr:
    """Near 0, where `1 - exp(-2|a|)` would cancel, Lambert's continued fraction takes its place."""
    a = at.let("a", at.a)
    one, size, square = a.like(1), at.let("size", MathCall(a.type, "llvm.fabs", a)), at.let("square", a * a)
    above, below = a.like(15), one
    for odd in range(13, 0, -2):
        above, below = at.let("convergent", above * a.like(odd) + square * below), above
    power = at.let("power", MathCall(a.type, "exp", size * a.like(-2)))
    far = choice(a, "<", 0, power - one, one - power)
    return choice(size, "<", 0.6, a * below, far) / choice(size, "<", 0.6, above, one + power)


def _sign(at: Point) -> Expr:
    a = at.let("a", at.a)
    return choice(a.like(0), "<", a, 1, choice(a, "<", 0, -1, a))


def _clamp(at: Point) -> Expr:
    """Return 0 for `a` between `-b` and 0, and `a` itself above that and below `-2 b`. It needs no branch."""
    a, zero = at.let("unclamped", at.a), at.a.like(0)
    return binary("max", a, binary("min", zero, (a + at.b) * a.like(2)))


_ROWS = (
    Elementwise(
        "/",
        lambda at: at.a / at.b,
        ("d / b", "-(y * d) / b"),
        support=(0,),
        poles=(1,),
        runs_on_gpu=True,
        is_linear=True,
        cycles=4,
    ),
    Elementwise(
        "**",
        lambda at: binary("**", at.a, at.b),
        ("scaled(d * b, a ** (b - 1))", "where(y, d * y * log(a), 0)"),
        poles=(0,),
        given=_power_given,
        cycles=60,
    ),
    Elementwise("exp", _call("exp"), ("d * y",), cycles=13),
    Elementwise("log", _call("log"), ("d / a",), poles=(0,), cycles=20),
    Elementwise("log1p", _call("log1p"), ("d / (1 + a)",), support=(0,), cycles=20),
    Elementwise(
        "sqrt",
        _call("llvm.sqrt"),
        ("scaled(d, 0.5 / y)",),
        support=(0,),
        is_multiplicative=True,
        cycles=6,
        runs_on_gpu=True,
    ),
    Elementwise(
        "abs",
        _call("llvm.fabs"),
        ("where(a, d * sign(a), 0)",),
        support=(0,),
        keeps_integers=True,
        runs_on_gpu=True,
    ),
    _extremum("min", 1),
    _extremum("max", -1),
    Elementwise("tanh", _tanh, ("d * (1 - y ** 2)",), support=(0,), cycles=25),
    Elementwise(
        "sigmoid",
        lambda at: at.a.like(1) / (at.a.like(1) + MathCall(at.a.type, "exp", -at.a)),
        ("d * y * (1 - y)",),
        cycles=17,
    ),
    Elementwise("sign", _sign, (None,), support=(0,), keeps_integers=True, cycles=2),
    Elementwise(
        "conj",
        lambda at: _call("conj")(at) if at.a.type.name.startswith("complex") else at.a,
        ("d",),
        support=(0,),
        keeps_integers=True,
        takes_complex=True,
        runs_on_gpu=True,
    ),
    *(_comparison(name, name) for name in _COMPARISONS),
    _comparison(">", "<", is_mirrored=True),
    _comparison(">=", "<=", is_mirrored=True),
    _where("where", (1, 2)),
    _where("where_stored", (0, 2)),  # The graph takes this one if the condition is sparser than the first branch.
    Elementwise(
        "stored",
        lambda at: Constant(Type(at.a.type.name), 1),
        (None,),
        support=(0,),
        keeps_integers=True,
        takes_complex=True,
        runs_on_gpu=True,
    ),
    # This is the second argument, or 0 if that is absent, wherever the first is present. An extremum ranges over it.
    Elementwise("within", lambda at: at.b, (), support=(0,), keeps_integers=True, is_internal=True),
    # In this product 0 times infinity is 0, so that `sqrt(max(m, 0))` has the slope 0 for a negative `m`.
    Elementwise("scaled", lambda at: choice(at.a, "!=", 0, at.a * at.b, 0), (), (0,), is_internal=True),
    # The lowering gives this one its value, which is the coordinate at which a vector is read.
    Elementwise("coordinate", lambda at: at.a, (), is_internal=True),
    # graph/absence.py uses this to keep an empty sum absent.
    Elementwise(
        "unless_empty",
        lambda at: at.a,
        ("d", None),
        support=(0,),
        runs_on_gpu=True,
        is_internal=True,
        condition=lambda at: convert(at.b, "float64").differs(Constant(Type("float64"), 0)),
    ),
    # graph/cancellation.py uses these two. A complex number's `magnitude` is the absolute value of each of its parts.
    Elementwise("magnitude", _call("llvm.fabs"), (), (0,), is_internal=True),
    Elementwise("clamp", _clamp, (), (0,), is_internal=True),
)
FUNCTIONS = {row.name: row for row in _ROWS}
