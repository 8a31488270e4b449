"""The front end: what text means, and how bad text is refused."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_tensors import DENSE, SPMV, A, assert_equal

import tcomp
from tcomp.errors import LimitError, OperandError, OperandTypeError, ParseError, ShapeError, UnsupportedError
from tcomp.grammar.parser import parse
from tcomp.ir import limits

X = np.array([1.0, 2, 3])


@pytest.mark.parametrize(
    "spelling",
    [
        "y[i] = A[i,j] * x[j]",
        "\n;; y ( i )=A(i, j)*x(j) ; # a comment\r\n",
        "y(i) = (A(i,\n j)  # inside brackets, lines run on\n * x(j))",
        "# a line may end in a carriage return\ry(i) = (A(i,j)\r\n* x(j))",
        "y(i) = --+A(i,j) * [x(j)]",
        "y(i) = sum(j, A(i,j) * x(j))",
    ],
)
def test_spellings_of_one_statement(spelling):
    assert parse(spelling) == parse(SPMV)


@pytest.mark.parametrize(
    ("implicit", "explicit"),
    [
        ("A(i,j) * x(j) + z(i)", "sum(j, A(i,j) * x(j)) + z(i)"),
        ("2 * (A(i,j) * x(j) + z(i))", "2 * (sum(j, A(i,j) * x(j)) + z(i))"),
        ("A(i,j) + B(i,j) + z(i)", "sum(j, A(i,j)) + sum(j, B(i,j)) + z(i)"),
        ("(A(i,j) + z(i)) * x(j)", "sum(j, (A(i,j) + z(i)) * x(j))"),
        ("(A(i,j) + z(i)) * z(i)", "(sum(j, A(i,j)) + z(i)) * z(i)"),
        ("z(i) * (A(i,j) + 1) + B(i,j)", "z(i) * (sum(j, A(i,j)) + 1) + sum(j, B(i,j))"),
    ],
)
def test_where_an_implicit_sum_falls(implicit, explicit):
    assert parse(f"y(i) = {implicit}") == parse(f"y(i) = {explicit}")


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("y(i) = 2 * (A(i,j) * x(j) + x(i))", 2 * (DENSE @ X + X)),
        ("y(i) = sum(j, A(i,j) + x(i))", DENSE.sum(1) + 3 * X),
        ("y(i) = x(i) * sum(i, x(i))", X * 6),
        ("y = 1 - 2 - 3 * -.5e1", 14.0),
        ("x(i) = x(i) + x(i); x(i) = x(i) * x(i)", 4 * X * X),
        ("result(ï) = A(ï,tasks) * x(tasks)", DENSE @ X),
    ],
)
def test_meaning(source, wanted):
    assert_equal(tcomp.evaluate(source, {"A": A, "x": X}), wanted)


@pytest.mark.parametrize(
    ("source", "error", "says", "marked"),
    [
        ("y(i) = A(i,j) $ x(j)", ParseError, "unexpected character", "$"),
        ("y(i) = A(i,j) x(j)", ParseError, "expected", "x"),
        ("y(i) = A(i,j * x(j)", ParseError, "never closed", "("),
        ("y(i) = A(i,j] * x(j)", ParseError, "no opening bracket", "]"),
        ("y(i) = A(i,1)", ParseError, "must be a name", "1"),
        ("y(i,i) = A(i,i)", ParseError, "repeated", "y(i,i)"),
        ("y(i,k) = A(i,j)", ParseError, "no length", "y(i,k)"),
        ("y(i) = sum(k, x(i))", ParseError, "no length", "k"),
        ("y = sum(x(i))", ParseError, "an index and an expression", "sum(x(i))"),
        ("2 = x(i)", ParseError, "left side", "2"),
        ("x(i) = call f(x)", ParseError, "whole tensor", "x(i)"),
        ("y = x(i)\n\tz(i) = w(i)", OperandError, "line 2, column 9", "w(i)"),
        ("y = exp(x(i))", ParseError, "write sum", "exp(x(i))"),
        ("y = 1 / x(i)", ParseError, "write sum", "/"),
        ("y(i) = max(x(i))", ParseError, "two arguments", "max(x(i))"),
        ("y(i) = 1j * exp(x(i))", UnsupportedError, "complex", "exp(x(i))"),
        ("y = 1e999 * x(i)", LimitError, "too large", "1e999"),
        ("y = 9223372036854775808", OperandError, "does not fit in int64", "y"),
        ("x = call g(x)", OperandError, "Python function", "g"),
        ("y(i) = f(i)", OperandTypeError, "is a function", "f(i)"),
        ("y(i) = A(i)", ShapeError, r"shape \(3, 3\)", "A(i)"),
        ("y(i) = A(i,j) * long(j)", ShapeError, "index j has length 3 on axis 1 of A, but 4", "long(j)"),
    ],
)
def test_errors_point_at_their_cause(source, error, says, marked):
    with pytest.raises(error, match=says) as caught:
        tcomp.compile(source, {"A": A, "x": X, "long": np.ones(4), "f": abs})
    *_, line, carets = str(caught.value).splitlines()
    assert line[carets.index("^") : len(carets)] == marked


@pytest.mark.parametrize("source", ["", " # nothing\n", "y(i) =", "y(i) = x(i) *\nx(i)", "x(i)"])
def test_unfinished_source(source):
    with pytest.raises(ParseError):
        parse(source)


def indices(count, prefix="i"):
    return ",".join(f"{prefix}{number}" for number in range(count))


@pytest.mark.parametrize(
    ("limit", "source"),
    [
        (limits.MAX_ORDER, lambda n: f"y = T({indices(n)})"),
        (limits.MAX_OPERANDS, lambda n: "y = " + "*".join(["x(i)"] * n)),
        (limits.MAX_NESTED_SUMS, lambda n: "y = 1 + " + "*".join(f"x(i{k}) * x(i{k})" for k in range(n))),
        (limits.MAX_NESTING, lambda n: "y = " + "(" * n + "1" + ")" * n),
        (limits.MAX_STATEMENTS, lambda n: "y = 1;" * n),
        (limits.MAX_SOURCE_CHARACTERS, lambda n: "y = 1".ljust(n)),
        (limits.MAX_NAME_CHARACTERS, lambda n: "y" * n + " = 1"),
    ],
    ids=["order", "operands", "sums", "nesting", "statements", "characters", "name"],
)
def test_limits_are_exact(limit, source):
    assert parse(source(limit))
    with pytest.raises(LimitError, match=str(limit)):
        parse(source(limit + 1))


PIECES = [*"()[],=*+-/;\n# ", "A(i,j)", "x(j)", "x(i)", "y(i) =", "y", "i", "sum(j,", "call f(", "exp(", "2", ".5e9j"]
EXPRESSIONS = st.recursive(
    st.sampled_from(["A(i,j)", "A(j,j)", "x(i)", "x(j)", "x", "y", "2", "1e99", "f"]),
    lambda inner: st.builds(str.format, st.sampled_from(["{}*{}", "({}-{})", "sum(j,{}+{})", "{}({})"]), inner, inner),
    max_leaves=4,
)
TEXTS = st.text(max_size=20) | st.lists(st.sampled_from(PIECES)).map("".join) | EXPRESSIONS


@settings(max_examples=200)
@given(st.sampled_from(["", "y =", "y(i) ="]), TEXTS)
def test_any_text_gives_a_program_or_a_tcomp_error(start, text):
    try:
        program = tcomp.compile(start + text, {"A": A, "x": X, "f": abs})
    except tcomp.TcompError as error:
        assert isinstance(error, (ParseError, OperandError, OperandTypeError, ShapeError)), "the text is at fault"
    else:
        assert program.explain()
