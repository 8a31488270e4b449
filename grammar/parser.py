"""Parses source text into statements. No other module sees lark's parse trees."""

import cmath
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib import resources
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from tcomp.errors import LimitError, ParseError
from tcomp.grammar.summation import check_limits, make_assignment
from tcomp.ir import limits
from tcomp.ir.algebra import (
    Access,
    Addition,
    Apply,
    Call,
    Expression,
    Number,
    Product,
    Span,
    Statement,
    Sum,
    factors_of,
    product,
    within,
)
from tcomp.ir.operations import FUNCTIONS, NOT_RESERVED, REDUCTIONS, SUM

_LONGEST_NUMBER = 400
_TERMINALS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "_OPEN": "'('",
    "_CLOSE": "')'",
    "COMMA": "','",
    "EQUAL": "'='",
    "TIMES": "an operator",
}


class _TokenError(Exception):
    def __init__(self, token: Token, error: type[Exception], message: str) -> None:
        self.token, self.error, self.message = token, error, message


class _Tokens(PostLex):
    """Matches brackets, enforces the limits on nesting and on name length, and drops newlines inside brackets."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        opened: list[Token] = []
        divisions = 0
        for token in stream:
            divisions = 0 if token.type == "_SEPARATOR" and not opened else divisions + (token.type == "DIVIDE")
            if divisions > limits.MAX_NESTING:
                raise _TokenError(token, LimitError, f"a statement may have at most {limits.MAX_NESTING} divisions")
            if token.type == "NAME" and len(token) > limits.MAX_NAME_CHARACTERS:
                raise _TokenError(token, LimitError, f"a name may have at most {limits.MAX_NAME_CHARACTERS} characters")
            if token.type == "_OPEN":
                opened.append(token)
                if len(opened) > limits.MAX_NESTING:
                    raise _TokenError(token, LimitError, f"brackets nest deeper than the limit of {limits.MAX_NESTING}")
            elif token.type == "_CLOSE" and (not opened or opened.pop() + token not in ("()", "[]")):
                raise _TokenError(token, ParseError, f"'{token}' has no opening bracket of its kind")
            if not (opened and token.isspace()):
                yield token
        if opened:
            raise _TokenError(opened[-1], ParseError, f"'{opened[-1]}' is never closed")


@cache
def _parser() -> Lark:
    grammar = resources.files("tcomp.grammar").joinpath("tcomp.lark").read_text(encoding="utf-8")
    return Lark(
        grammar, parser="lalr", lexer="basic", postlex=_Tokens(), propagate_positions=True, start=["start", "lone"]
    )


@lru_cache(maxsize=256)
def parse(source: str, tensors: frozenset[str] = frozenset()) -> tuple[Statement, ...]:
    """`tensors` are operands' names. They, and the results' names, win over a function in `NOT_RESERVED`."""
    reader = _Reader(source)
    trees = reader.trees("start")
    reader.tensors = tensors.union(str(tree.children[0].children[0]) for tree in trees) & NOT_RESERVED
    if not trees:
        raise ParseError("the source has no statement; write one such as y(i) = A(i,j) * x(j)")
    if len(trees) > limits.MAX_STATEMENTS:
        raise LimitError(f"the source has {len(trees)} statements; the limit is {limits.MAX_STATEMENTS}")
    return tuple(map(reader.statement, trees))


def parse_expression(source: str) -> Expression:
    reader = _Reader(source)
    (tree,) = reader.trees("lone")
    expression = reader.expression(tree)
    check_limits(Access("", (), reader.span(tree)), expression)
    return expression


class _Reader:
    def __init__(self, source: str) -> None:
        self.source, self.tensors = source, frozenset[str]()

    def trees(self, rule: str) -> list[Any]:
        source = self.source
        if len(source) > limits.MAX_SOURCE_CHARACTERS:
            raise LimitError(f"the source has {len(source)} characters; the limit is {limits.MAX_SOURCE_CHARACTERS}")
        try:
            return _parser().parse(source, rule).children
        except _TokenError as found:
            raise found.error(self.span(found.token).point(found.message)) from None
        except UnexpectedCharacters as found:
            at = found.pos_in_stream or 0
            raise ParseError(Span(source, at, at + 1).point(f"unexpected character {source[at]!r}")) from None
        except UnexpectedToken as found:
            raise ParseError(self.unexpected(found)) from None

    def span(self, node: Any) -> Span:
        place = node.meta if isinstance(node, Tree) else node
        return Span(self.source, place.start_pos or 0, place.end_pos or 0)

    def unexpected(self, error: UnexpectedToken) -> str:
        expected = " or ".join(text for name, text in _TERMINALS.items() if name in error.accepts) or "a new line"
        if error.token.type == "$END":
            end = self.span(error.token).end
            return Span(self.source, end, end + 1).point(f"the source ends where {expected} should follow")
        if error.token == "**" and "TIMES" in error.accepts:
            return self.span(error.token).point("a power of a power needs brackets: (a ** b) ** c or a ** (b ** c)")
        found = "the end of the line" if error.token.isspace() else f"'{error.token}'"
        return self.span(error.token).point(f"expected {expected}, but found {found}")

    def statement(self, tree: Any) -> Statement:
        target = self.expression(tree.children[0])
        if not isinstance(target, Access):
            raise ParseError(self.span(tree.children[0]).point("the left side must be a tensor, such as y(i)"))
        if tree.data == "assignment":
            return make_assignment(target, self.expression(tree.children[1]))
        if target.indices:
            raise ParseError(target.point(f"a call replaces a whole tensor; write {target.tensor} = call ..."))
        function, *arguments = (Access(str(name), (), self.span(name)) for name in tree.children[1:])
        return Call(target, function, tuple(arguments))

    def expression(self, tree: Any) -> Expression:
        first, *rest = tree.children
        match tree.data:
            case "number":
                return self.number(first)
            case "application":
                return self.application(tree, str(first), rest)
            case "signed":
                return _negated(self.expression(tree.children[-1]), tree.children[:-1].count("-"))
            case "term":
                factors = [self.expression(first)]
                for operator, operand in zip(rest[::2], map(self.expression, rest[1::2]), strict=True):
                    if operator == "/":
                        factors = [self.apply("/", (product(factors), operand), operator)]
                    else:
                        factors.append(operand)
                return product(factors)
            case "expression":
                if len(rest) > 2:
                    raise ParseError(self.span(rest[2]).point("comparisons do not chain; write (a < b) * (b < c)"))
                return self.apply(str(rest[0]), map(self.expression, (first, rest[1])), rest[0])
            case "domain":
                raise ParseError(self.span(rest[0]).point(f"expected an operator or ',', but found '{rest[0]}'"))
            case "power":
                return self.apply("**", map(self.expression, tree.children), tree)
        signed = (
            _negated(self.expression(term), sign == "-") for sign, term in zip(rest[::2], rest[1::2], strict=True)
        )
        return Addition((self.expression(first), *signed))

    def number(self, text: Token) -> Number:
        if len(text) > _LONGEST_NUMBER:
            raise LimitError(self.span(text).point(f"a number may have at most {_LONGEST_NUMBER} characters"))
        if cmath.isinf(complex(text)):
            raise LimitError(self.span(text).point("this number is too large for float64"))
        return Number(int(text) if text.isdigit() else complex(text) if text.endswith("j") else float(text))

    def application(self, tree: Any, name: str, arguments: list[Any]) -> Expression:
        is_tensor = name in NOT_RESERVED and all(map(_is_name, arguments)) and (name in self.tensors or not arguments)
        if is_tensor or name not in (*_function_names(), *REDUCTIONS):
            return Access(name, tuple(self.index(argument, name) for argument in arguments), self.span(tree))
        if name in REDUCTIONS:
            return self.reduction(tree, name, arguments)
        if len(arguments) != (arity := FUNCTIONS[name].arity):
            wanted = ("one argument", "two arguments", "three arguments")[arity - 1]
            other = "no operand has that name" if name in NOT_RESERVED else "cannot name a tensor"
            raise ParseError(self.span(tree).point(f"{name} is a function of {wanted}, and {other}"))
        if name == "stored":
            return product(self.pattern(arguments[0], "stored takes"))
        return self.apply(name, map(self.expression, arguments), tree)

    def reduction(self, tree: Any, name: str, arguments: list[Any]) -> Expression:
        if len(arguments) != 2:
            raise ParseError(self.span(tree).point(f"{name} takes an index and an expression, as in {name}(j, A(i,j))"))
        head, body = arguments[0], self.expression(arguments[1])
        if head.data != "domain":
            if (index := self.index(head, name)) not in body.free:
                raise ParseError(self.span(head).point(f"nothing in this {name} uses {index}, so it has no length"))
            return Sum(index, body, REDUCTIONS[name], self.span(tree))
        index, word, where = str(head.children[0]), head.children[1], head.children[2]
        if word != "in":
            raise ParseError(self.span(word).point(f"expected 'in' or ',', but found '{word}'"))
        if index not in product(domain := self.pattern(where, f"{index} can range over")).free:
            raise ParseError(self.span(where).point(f"{index} cannot range over this, which does not use it"))
        terms = product([*domain, body]) if REDUCTIONS[name] == SUM else within(domain, body)
        return Sum(index, terms, REDUCTIONS[name], self.span(tree))

    def pattern(self, tree: Any, subject: str) -> list[Expression]:
        """Return factors that are 1 where some tensors all store an entry, and absent elsewhere."""
        tensors = factors_of(self.expression(tree))
        if not all(isinstance(tensor, Access) and tensor.indices for tensor in tensors):
            raise ParseError(self.span(tree).point(f"{subject} only a tensor such as A(i,j), or a product of tensors"))
        return [self.apply("stored", [tensor], tree) for tensor in tensors]

    def index(self, tree: Any, owner: str) -> str:
        if tree.data == "domain":
            raise ParseError(self.span(tree).point("only sum, amax and amin take a range such as j in A(i,j)"))
        if not _is_name(tree):
            hint = (
                ""
                if owner in REDUCTIONS
                else f"; {owner} is a tensor, since the functions are {', '.join(_function_names())}"
            )
            raise ParseError(self.span(tree).point(f"an index must be a name{hint}"))
        return str(tree.children[0])

    def apply(self, function: str, arguments: Iterable[Expression], place: Any) -> Apply:
        return Apply(tuple(map(_with_sign, arguments)), function, self.span(place))


def _is_name(tree: Any) -> bool:
    return bool(tree.data == "application" and len(tree.children) == 1)


def _function_names() -> list[str]:
    return [name for name, row in FUNCTIONS.items() if name.isidentifier() and not row.is_internal]


def _with_sign(argument: Expression) -> Expression:
    """Fold `-1 * 2` into the number -2, since a function's sparsity and type can depend on a constant argument."""
    match argument:
        case Product((Number(-1), Number(value))):
            return Number(-value)
    return argument


def _negated(expression: Expression, times: int) -> Expression:
    return product([Number(-1), expression]) if times % 2 else expression
