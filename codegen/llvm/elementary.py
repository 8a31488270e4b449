"""`exp`, `log` and `log1p` as LLVM functions without branches, on a float or a vector of floats.

Each shrinks its argument by a power of two, and sums a short series. The steps carry no fast-math flags, and are
accurate whether or not the target fuses `fmuladd`. Every width takes the same steps, so no plan changes a result.
"""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Context
from fractions import Fraction
from functools import cache

import numpy as np

from tcomp.codegen.llvm.text import NO_BRANCH, RARELY, Element, FunctionText, Register

_LN2 = Fraction(Context(prec=40).ln(2))
_CALL = re.compile(r"@tcomp\.(\w+)\.(\d+)x(float\d\d)\(")
# By the bytes of a float, the fewest terms that leave an error of about a tenth of a unit in the last place.
_EXP_TERMS = {4: 5, 8: 10}
_LOG_TERMS = {4: 3, 8: 7}
_TAYLOR_TERMS = 24  # Later ones are too small to change a coefficient.

_Operand = Register | float


def symbol(name: str, element: Element, lanes: int) -> str:
    return f"@tcomp.{name}.{lanes}x{element.dtype.name}"


def definitions(bodies: Sequence[str]) -> list[str]:
    """The functions of this module that some LLVM text calls."""
    return [_definition(*found) for found in sorted({found for body in bodies for found in _CALL.findall(body)})]


@cache
def _definition(name: str, lanes: str, dtype: str) -> str:
    code = _Code(Element(dtype), int(lanes))
    x = Register(code.floats, f"%{code.text.fresh('x')}")
    header = f"define internal {x.type} {symbol(name, code.element, code.lanes)}({x}) alwaysinline #1"
    return code.text.text(header, FUNCTIONS[name](code, x))


class _Code:
    """A function under construction, whose values are floats of one type and width, or their bits."""

    def __init__(self, element: Element, lanes: int) -> None:
        self.text, self.element, self.lanes = FunctionText(), element, lanes
        self.integer = Element(f"int{8 * element.bytes}")
        self.floats, self.integers = element.of(lanes), self.integer.of(lanes)
        self.format = np.finfo(element.dtype)
        self.fraction_bits, self.bias = self.format.nmant, self.format.maxexp - 1
        # The high part of log(2) is short enough for its product with any exponent to be exact.
        unit = 2 ** (self.fraction_bits + 1 - self.format.nexp)
        self.ln2_high = round(_LN2 * unit) / unit
        self.ln2_low = float(_LN2 - Fraction(self.ln2_high))

    def _register(self, value: _Operand, element: Element) -> Register:
        if isinstance(value, Register):
            return value
        return Register(element.of(self.lanes), element.constant(value, self.lanes))

    def do(self, opcode: str, a: _Operand, b: _Operand) -> Register:
        element = self.element if opcode.startswith("f") else self.integer
        left, right = self._register(a, element), self._register(b, element)
        result = Element("bool") if opcode.startswith("fcmp") else element
        return self.text.compute(result.of(self.lanes), f"{opcode} {left}, {right.name}")

    def multiply_add(self, a: _Operand, b: _Operand, c: _Operand) -> Register:
        arguments = ", ".join(str(self._register(each, self.element)) for each in (a, b, c))
        return self.text.compute(self.floats, f"call {self.floats} @llvm.fmuladd({arguments})")

    def select(self, condition: Register, then: _Operand, otherwise: _Operand, rare: bool = True) -> Register:
        """On a lone float, LLVM tests a rare condition by a branch, which the next steps need not wait for."""
        a, b = self._register(then, self.element), self._register(otherwise, self.element)
        return self.text.compute(self.floats, f"select {condition}, {a}, {b}{RARELY if rare else f', {NO_BRANCH}'}")

    def cast(self, value: Register) -> Register:
        """The bits of a float, or the float with these bits."""
        other = self.integers if value.type == self.floats else self.floats
        return self.text.compute(other, f"bitcast {value} to {other}")

    def bits_of(self, number: float) -> int:
        return int(np.array(number, self.element.dtype).view(self.integer.dtype))

    def polynomial(self, coefficients: Sequence[_Operand], x: Register) -> _Operand:
        """Estrin's scheme, whose chain of dependent steps is shorter than Horner's. The constant term is first."""
        if len(coefficients) == 1:
            return coefficients[0]
        pairs = [self.multiply_add(b, x, a) for a, b in zip(coefficients[::2], coefficients[1::2], strict=False)]
        return self.polynomial([*pairs, *coefficients[2 * len(pairs) :]], self.do("fmul", x, x))


def _economised(taylor: Callable[[int], float], radius: float, terms: int) -> list[float]:
    """Shorten a power series for use between -radius and radius, by Lanczos's economisation.

    Its last term is cancelled, again and again, by a multiple of that degree's Chebyshev polynomial, which strays
    least from 0 of all that could. What is left is close to the best polynomial of its degree.
    """
    chebyshev = [[1.0], [0.0, 1.0]]
    while len(chebyshev) < _TAYLOR_TERMS:
        chebyshev.append([2 * a - b for a, b in zip([0, *chebyshev[-1]], [*chebyshev[-2], 0, 0], strict=True)])
    series = [taylor(power) * radius**power for power in range(_TAYLOR_TERMS)]
    for polynomial in reversed(chebyshev[terms:]):
        multiple = series.pop() / polynomial[-1]
        series = [a - multiple * b for a, b in zip(series, polynomial, strict=False)]
    return [coefficient / radius**power for power, coefficient in enumerate(series)]


def _exp(code: _Code, x: Register) -> Register:
    """With x = n log(2) + r and |r| <= log(2) / 2, this is 2^n (1 + r + r² (1/2! + r/3! + ...))."""
    do, ln2 = code.do, float(_LN2)
    # At these bounds the result already rounds to 0 and to infinity. NaN passes both.
    least, most = -(code.bias + code.fraction_bits + 1) * ln2, (code.bias + 2) * ln2
    x = code.select(do("fcmp olt", x, least), least, x)
    x = code.select(do("fcmp ogt", x, most), most, x)

    # Floats as large as this have no fraction, so adding it rounds to n, and leaves n + 2 bias in the low bits.
    rounder = 1.5 * 2**code.fraction_bits + 2 * code.bias
    rounded = code.multiply_add(x, 1 / ln2, rounder)
    n = do("fsub", rounded, rounder)
    r = code.multiply_add(n, -code.ln2_low, code.multiply_add(n, -code.ln2_high, x))

    series = _economised(lambda power: 1 / math.factorial(power + 2), ln2 / 2, _EXP_TERMS[code.element.bytes])
    result = do("fadd", code.multiply_add(do("fmul", r, r), code.polynomial(series, r), r), 1)

    # 2^n may not be a normal float, but each half of it is. Only the second product can round, overflow or underflow.
    both = code.cast(rounded)
    half = do("lshr", both, 1)
    for exponent in half, do("sub", both, half):
        result = do("fmul", result, code.cast(do("shl", exponent, code.fraction_bits)))
    return result


def _log(code: _Code, x: Register) -> Register:
    is_subnormal = code.do("fcmp olt", x, float(code.format.smallest_normal))
    normal = code.select(is_subnormal, code.do("fmul", x, 2.0**code.fraction_bits), x)
    n, f = _split(code, normal)
    n = code.do("fsub", n, code.select(is_subnormal, code.fraction_bits, 0))
    return _with_special_cases(code, x, _log_of_parts(code, n, f, code.do("fmul", n, code.ln2_low)))


def _log1p(code: _Code, x: Register) -> Register:
    """This is log(u) + (1 + x - u) / u, where u is 1 + x as rounded."""
    do = code.do
    u = do("fadd", x, 1)
    n, f = _split(code, u)
    lost = do("fdiv", do("fsub", x, do("fsub", u, 1)), u)
    # Where n is 0, x itself is f, and nothing need be lost.
    is_small = do("fcmp oeq", n, 0)
    f = code.select(is_small, x, f, rare=False)
    low = code.select(is_small, 0, code.multiply_add(n, code.ln2_low, lost), rare=False)
    result = _with_special_cases(code, u, _log_of_parts(code, n, f, low))
    # The result has the sign of x, which the additions lose where x is -0.
    return code.cast(do("or", code.cast(result), do("and", code.cast(x), code.bits_of(-0.0))))


def _split(code: _Code, x: Register) -> tuple[Register, Register]:
    """Return n and f such that a positive normal x is exactly 2^n (1 + f), with 1 + f between √½ and √2."""
    do, root, whole = code.do, code.bits_of(math.sqrt(0.5)), 2.0**code.fraction_bits
    # This carries into the exponent just where the significand is past √2.
    bits = do("add", code.cast(x), code.bits_of(1) - root)
    significand = code.cast(do("add", do("and", bits, (1 << code.fraction_bits) - 1), root))
    # Few targets convert vectors of 64-bit integers, so the exponent goes in the low bits of a float with no fraction.
    exponent = code.cast(do("or", do("lshr", bits, code.fraction_bits), code.bits_of(whole)))
    return do("fsub", exponent, whole + code.bias), do("fsub", significand, 1)


def _log_of_parts(code: _Code, n: Register, f: Register, low: Register) -> Register:
    """Return n ln2_high + log(1 + f) + low.

    With s = f / (2 + f), log(1 + f) is 2 atanh(s) = 2s + s³ (2/3 + 2s²/5 + ...). Since 2s = f - sf, the leading term
    can be f, which is exact, and the rounding of s touches only a small correction.
    """
    do, radius = code.do, 3 - 2 * math.sqrt(2)
    s = do("fdiv", f, do("fadd", f, 2))
    square = do("fmul", s, s)
    series = _economised(lambda power: 0 if power % 2 else 2 / (power + 3), radius, 2 * _LOG_TERMS[code.element.bytes])
    factor = code.multiply_add(square, code.polynomial(series[::2], square), do("fsub", -0.0, f))
    return code.multiply_add(n, code.ln2_high, do("fadd", f, code.multiply_add(s, factor, low)))


def _with_special_cases(code: _Code, x: Register, logarithm: Register) -> Register:
    """Correct the logarithm of x where x is not positive and finite."""
    logarithm = code.select(code.do("fcmp uge", x, math.inf), x, logarithm)
    logarithm = code.select(code.do("fcmp olt", x, 0), math.nan, logarithm)
    return code.select(code.do("fcmp oeq", x, 0), -math.inf, logarithm)


FUNCTIONS = {"exp": _exp, "log": _log, "log1p": _log1p}
