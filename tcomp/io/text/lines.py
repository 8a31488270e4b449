"""A text file of numbers, read a line at a time for its header and a block at a time for its body."""

from __future__ import annotations

import io
import lzma
import math
import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from tcomp.errors import FileFormatError
from tcomp.io.integers import EXACT_BELOW, any_long
from tcomp.io.notices import counted, quoted
from tcomp.io.streams import Stream, is_compressed
from tcomp.ir.limits import MAX_LENGTH, MAX_ORDER
from tcomp.tensor.arrays import Array

_BLOCK_CHARACTERS = 1 << 17  # a block's lines and numbers stay in cache
_LINES_WRITTEN_AT_ONCE = 1 << 12
_TAIL_CHARACTERS = 1 << 12
_MOST_NUMBERS = 1 << 40  # in a compressed file or a pipe, whose true size is unknown
# A pattern for the mark of a comment. A spreadsheet's error, such as #N/A, starts with one too, but stands for data.
COMMENT_MARK = r"(?:%|#(?!N/A\b|NAME\?|(?:DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC)!))"
_COMMENT = re.compile(rf"(?<!\S)(?:{COMMENT_MARK}|//).*")  # not inside a field, or "50%" would read as a number
_LONG_INTEGER = re.compile(r"[+-]?[0-9]{16,400}")


@dataclass(frozen=True)
class Line:
    number: int
    fields: list[str]


@dataclass(frozen=True)
class Block:
    """Consecutive lines without their comments. Blank lines stay, so that positions give line numbers."""

    first: int
    end: int  # the number of the line after them
    text: str

    @property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def __iter__(self) -> Iterator[Line]:
        return (Line(number, fields) for number, text in enumerate(self.lines, self.first) if (fields := text.split()))


class TextFile:
    def __init__(self, path: Path, stream: Stream, lines_before: int = 0) -> None:
        self.path = path
        self.comments: list[tuple[int, str]] = []  # those on lines of their own in the header, by line number
        self.tail = ""  # the end of what has been read
        self.rounded: tuple[int, str] | None = None  # the line and text of the first integer that float64 changed
        encoding = "utf-8" if lines_before else "utf-8-sig"
        self._text = io.TextIOWrapper(stream, encoding, errors="replace")  # comments may be in any encoding
        self._lines_read = lines_before
        self._ahead: list[Line] = []

    def __enter__(self) -> TextFile:
        return self

    def __exit__(self, *_: object) -> None:
        self._text.close()

    def error(self, line: int, problem: str) -> FileFormatError:
        return FileFormatError(f"{self.path}, line {line}: {problem}")

    def unexpected(self, line: Line, wanted: str) -> FileFormatError:
        found = " ".join(line.fields)
        if "\0" in found or "\ufffd" in found:
            return self.error(line.number, "this is not UTF-8 text; save it as that, or give the file its true suffix")
        return self.error(line.number, f"expected {wanted}, but found {quoted(found, 60)}")

    def ends_early(self, missing: str) -> FileFormatError:
        return self.error(max(self._lines_read, 1), f"the file ends {missing}; was it cut off?")

    def peek(self, ahead: int = 0) -> Line | None:
        """Return the next line with content, or the one `ahead` lines after it, without consuming it."""
        while len(self._ahead) <= ahead and (text := self._read(self._text.readline)):
            self._lines_read += 1
            if fields := _COMMENT.sub("", text).split():
                self._ahead.append(Line(self._lines_read, fields))
            elif text.strip():
                self.comments.append((self._lines_read, text.strip()))
        return self._ahead[ahead] if ahead < len(self._ahead) else None

    @property
    def next_line(self) -> int:
        """The number of the first line that has not been taken."""
        return self._ahead[0].number if self._ahead else self._lines_read + 1

    def skip_to(self, line: int) -> None:
        while self._lines_read + 1 < line and self._text.readline():
            self._lines_read += 1

    def take(self, what: str) -> Line:
        if self.peek() is None:
            raise self.ends_early(f"before {what}")
        return self._ahead.pop(0)

    def integers(self, what: str, count: int | None = None) -> tuple[int, tuple[int, ...]]:
        """Consume a line of sizes, and return its line number and the sizes."""
        line = self.take(what)
        if count not in (None, len(line.fields)) or not all(re.fullmatch(r"\+?[0-9]+", f) for f in line.fields):
            raise self.unexpected(line, what)
        if any(len(field) > 40 or int(field) > MAX_LENGTH for field in line.fields):
            raise self.error(line.number, "a size is past the limit of 2**63 - 1")
        return line.number, tuple(map(int, line.fields))

    def order_and_shape(self) -> tuple[int, tuple[int, ...]]:
        line, (order,) = self.integers("the number of modes", 1)
        return self.shape(order, line)

    def shape(self, order: int, order_line: int) -> tuple[int, tuple[int, ...]]:
        self.check_order(order, order_line)
        return self.integers(f"the lengths of {counted(order, 'mode')}, as line {order_line} announces", order)

    def check_order(self, order: int, line: int) -> None:
        if not 1 <= order <= MAX_ORDER:
            raise self.error(line, f"a tensor has 1 to {MAX_ORDER} modes, not {order}")

    def check_room(self, count: int, fields: int, line: int) -> None:
        """Refuse a header that promises far more than the file can hold. A near miss is reported at the end."""
        plain = self.path.is_file() and not is_compressed(self.path)
        if count * fields > (max(self.path.stat().st_size, 1 << 20) if plain else _MOST_NUMBERS):
            raise self.error(line, f"the header promises {count:,} entries, far more than the file can hold")

    def blocks(self) -> Iterator[Block]:
        """Yield the rest of the file in blocks of lines."""
        while self._ahead:
            line = self._ahead.pop(0)
            yield Block(line.number, line.number + 1, " ".join(line.fields))
        while text := self._read(lambda: self._text.read(_BLOCK_CHARACTERS) + self._text.readline()):
            text = text.removesuffix("\n")
            if "#" in text or "%" in text or "/" in text:  # this test is far faster than the regular expression
                text = _COMMENT.sub("", text)
            block = Block(self._lines_read + 1, self._lines_read + 2 + text.count("\n"), text)
            self._lines_read = block.end - 1
            if text and not text.isspace():
                yield block

    def lines_holding(self, count: int) -> Iterator[Block]:
        """Yield blocks of the next lines, until they hold `count` fields."""
        while count > 0 and self.peek():
            first, lines = self._ahead[0].number, list[str]()
            while count > 0 and len(lines) < 4096 and (line := self.peek()):
                lines += [""] * (line.number - first - len(lines)) + [" ".join(self._ahead.pop(0).fields)]
                count -= len(line.fields)
            yield Block(first, first + len(lines), "\n".join(lines))

    def numbers(self, blocks: Iterable[Block], count: int, announced: int, whole: bool = False) -> Array:
        """Parse exactly `count` numbers, however they are split into lines. With `whole`, integers stay int64."""
        self.check_room(count, 1, announced)
        parts, missing = [np.empty(0, np.int64 if whole else np.float64)], count
        for block in blocks:
            joined = [block.text.replace("\n", " ")]
            part = parsed(joined, np.int64) if whole else None
            if part is None and (part := parsed(joined, np.float64)) is None:
                wrong = next(line for line in block if not all(map(is_number, line.fields)))
                raise self.unexpected(wrong, "numbers")
            parts.append(part)
            self.look_for_rounding(block, part)
            if len(parts[-1]) > missing:
                excess = [line.number for line in block for _ in line.fields][missing]
                raise self.error(excess, f"there are more values than the {count:,} that line {announced} announces")
            missing -= len(parts[-1])
        if missing:
            raise self.ends_early(f"after {count - missing:,} of the {count:,} values that line {announced} announces")
        numbers = np.concatenate(parts)
        if numbers.dtype.kind == "i":
            self.rounded = None
        return numbers

    def look_for_rounding(self, block: Block, values: Array, indices: int = 0) -> None:
        """Remember the first of a block's values that is written as an integer which float64 cannot hold."""
        if self.rounded is None and any_long(values):
            fields = ((line.number, field) for line in block for field in line.fields[indices:])
            self.rounded = next((found for found in fields if _is_rounded(found[1])), None)

    def dense(self, shape: tuple[int, ...], announced: int, whole: bool) -> Array:
        """Read the rest of the file as an array in column-major order."""
        if 0 in shape and math.prod(filter(None, shape)) > _MOST_NUMBERS:
            raise self.error(announced, "no array can have these lengths")
        return self.numbers(self.blocks(), math.prod(shape), announced, whole).reshape(shape, order="F")

    def _read(self, read: Callable[[], str]) -> str:
        try:
            text = read()
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the content's
                raise
            problem = f"the compressed data is cut off or damaged at or after this line ({error})"
            raise self.error(self._lines_read + 1, problem) from None
        self.tail = (self.tail + text[-_TAIL_CHARACTERS:])[-_TAIL_CHARACTERS:]
        return text


def parsed(lines: list[str], dtype: DTypeLike) -> Array | None:
    """Parse the lines as numbers of this type, or return None if they are not."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "loadtxt")  # before 2.3, NumPy cuts "1.5" to 1 and merely warns
            return np.loadtxt(lines, dtype, comments=None, ndmin=1)
    except (ValueError, DeprecationWarning):
        return None


def _is_rounded(field: str) -> bool:
    return bool(_LONG_INTEGER.fullmatch(field)) and float(field) != int(field)


def is_number(field: str) -> bool:
    """Return whether NumPy parses the field as a number: as Python does, but in ASCII and without underscores."""
    try:
        float(field)
    except ValueError:
        return False
    return field.isascii() and "_" not in field


def write_line(stream: Stream, *fields: object) -> None:
    stream.write(" ".join(map(str, fields)).encode() + b"\n")


def write_rows(stream: Stream, values: Array, indices: Sequence[Array] = ()) -> None:
    """Write a line for each row of `values`, after its `indices` made one-based. Every number reads back exactly."""
    template = " ".join(["%r"] * (len(indices) + values.shape[1])) + "\n"
    for start in range(0, len(values), _LINES_WRITTEN_AT_ONCE):
        part = slice(start, start + _LINES_WRITTEN_AT_ONCE)
        columns = [(column[part].astype(np.int64) + 1).tolist() for column in indices]
        columns += shortest(values[part]).T.tolist()
        stream.write("".join(map(template.__mod__, zip(*columns, strict=True))).encode())


def shortest(values: Array) -> Array:
    """Return the values as integers if all are whole, so that they print without ".0", and otherwise as float64."""
    if values.dtype.kind in "iu":
        return values
    wide = values.astype(np.float64)
    return wide.astype(np.int64) if ((np.abs(wide) < EXACT_BELOW) & (wide == np.trunc(wide))).all() else wide
