"""Translates the subscripts of `numpy.einsum` into a statement of the language."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from numbers import Integral
from string import ascii_letters
from typing import Any

import numpy as np

from tcomp.errors import LimitError, ParseError, ShapeError
from tcomp.grammar.summation import make_assignment
from tcomp.ir.algebra import Access, Assignment, Span, product
from tcomp.ir.limits import MAX_OPERANDS, MAX_SOURCE_CHARACTERS

RESULT = "result"
_TOKEN = re.compile(r"\.\.\.|->|[^ ]")
_ELLIPSIS = "..."

_LETTERS = sorted(ascii_letters)
_FIRST_IDEOGRAPH = 0x4E00
_MAX_SUBSCRIPT = 1024

_Term = tuple[list[str], Span]


class _SublistError(ParseError, TypeError):
    """NumPy raises a TypeError for this mistake."""


def operand_name(position: int) -> str:
    return f"operand{position}"


def subscripts_of(sublist: Iterable[Any]) -> str:
    """NumPy stops at 52 subscripts. A large network needs more, so ideographs follow the letters."""
    return "".join([_ELLIPSIS if item is ... else _letter(int(item)) for item in sublist])


def from_sublists(arguments: list[Any]) -> tuple[str, tuple[Any, ...]]:
    """Convert NumPy's sublist form, `einsum(A, [0, 1], B, [1, 2], [0, 2])`, to subscripts and operands."""

    def is_subscript(item: Any) -> bool:
        return item is ... or (isinstance(item, Integral) and 0 <= int(item) < _MAX_SUBSCRIPT)

    def spelled(sublist: Any) -> str:
        items = sublist.tolist() if isinstance(sublist, np.ndarray) else sublist
        if not isinstance(items, list | tuple | range) or not all(map(is_subscript, items)):
            raise _SublistError(
                f"einsum takes subscripts first, or a list of integers below {_MAX_SUBSCRIPT} after each operand"
            )
        return subscripts_of(items)

    result = f"->{spelled(arguments.pop())}" if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + result, tuple(arguments[::2])


@lru_cache(maxsize=256)
def parse_subscripts(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Assignment:
    if len(shapes) > MAX_OPERANDS or len(subscripts) > MAX_SOURCE_CHARACTERS:
        raise LimitError(f"einsum takes at most {MAX_OPERANDS} operands and {MAX_SOURCE_CHARACTERS} characters")
    inputs, output = _terms(subscripts)
    whole = Span(subscripts, 0, len(subscripts))
    if len(inputs) != len(shapes):
        raise ParseError(whole.point(f"the subscripts name {len(inputs)} operands, but {len(shapes)} were given"))
    spelled = [_spell(term, position, len(shapes[position])) for position, term in enumerate(inputs)]
    hidden = max(([index for index in indices if index.startswith("_")] for indices in spelled), key=len)
    if output is None:
        uses = Counter(letter for letters, _ in inputs for letter in letters if letter != _ELLIPSIS)
        output = [_ELLIPSIS, *sorted(letter for letter, count in uses.items() if count == 1)], whole
    if hidden and _ELLIPSIS not in output[0]:
        raise ParseError(output[1].point("the operands have axes under '...', so the result needs '...' too"))
    result = Access(RESULT, tuple(index for letter in output[0] for index in _expand(letter, hidden)), output[1])

    stretched = {
        index for indices, shape in zip(spelled, shapes, strict=True) for index in _longer_than_one(indices, shape)
    }
    factors = []
    for position, (indices, shape) in enumerate(zip(spelled, shapes, strict=True)):
        # An axis of length 1 broadcasts. Summing it over an index of its own has the same effect.
        broadcast = stretched - _longer_than_one(indices, shape)
        own = tuple(f"{index}_{position}" if index in broadcast else index for index in indices)
        factors.append(Access(operand_name(position), own, inputs[position][1]))
    return make_assignment(result, product(factors))


def _terms(subscripts: str) -> tuple[list[_Term], _Term | None]:
    terms: list[_Term] = []
    letters: list[str] = []
    start, has_arrow = 0, False
    for match in _TOKEN.finditer(subscripts):
        token, here = match.group(), Span(subscripts, *match.span())
        if token in (",", "->") and not has_arrow:
            terms.append((letters, Span(subscripts, start, match.start())))
            letters, start, has_arrow = [], match.end(), token == "->"
        elif _is_letter(token) or (token == _ELLIPSIS and _ELLIPSIS not in letters):
            letters.append(token)
        else:
            raise ParseError(here.point(f"unexpected {token!r} in the subscripts, which read like 'ij,jk->ik'"))
    last = letters, Span(subscripts, start, len(subscripts))
    return (terms, last) if has_arrow else ([*terms, last], None)


def _letter(number: int) -> str:
    return _LETTERS[number] if number < len(_LETTERS) else chr(_FIRST_IDEOGRAPH + number - len(_LETTERS))


def _is_letter(token: str) -> bool:
    """Past 52 indices, opt_einsum goes on through Unicode, and not all of its symbols are letters."""
    return token.isalpha() or (token > "\xbf" and token.isprintable())


def _spell(term: _Term, position: int, order: int) -> list[str]:
    """An operand's indices. Those under the ellipsis are numbered from the right, as broadcasting aligns them."""
    letters, span = term
    named = sum(letter != _ELLIPSIS for letter in letters)
    if named > order or (named < order and _ELLIPSIS not in letters):
        raise ShapeError(span.point(f"operand {position} has order {order}, but {named} subscripts"))
    hidden = [f"_{place}" for place in range(order - named, 0, -1)]
    return [index for letter in letters for index in _expand(letter, hidden)]


def _expand(letter: str, hidden: list[str]) -> list[str]:
    return hidden if letter == _ELLIPSIS else [letter]


def _longer_than_one(indices: Sequence[str], shape: Sequence[int]) -> set[str]:
    return {index for index, length in zip(indices, shape, strict=True) if length != 1}
