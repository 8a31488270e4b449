"""Tables in text, with a header or without."""

import contextlib
import csv
import glob
import io
import lzma
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

from tcomp.errors import FileFormatError, OptionError
from tcomp.io.notices import counted, notify, quoted
from tcomp.io.streams import reading
from tcomp.io.tables.source import (
    HEADER_WITHIN,
    Column,
    Table,
    any_filled,
    by_position,
    copy_cells,
    csv_options,
    find_header,
    literal,
    no_header,
    notify_if_data_may_be_header,
    notify_if_header_may_be_data,
    view_csv,
)
from tcomp.io.text.lines import COMMENT_MARK

BLANKS = " "  # As a delimiter where there is no header, this stands for any run of spaces and tabs.
_MARKS = ("\t", "::", ";", ",", "|")
_SELDOM_QUOTED = ("\t", "::")  # Since no cell holds these, most programs that use them write quotes as mere text.
_COMMENT = re.compile(rf"^[ \t]*{COMMENT_MARK}.*", re.MULTILINE)
_PREAMBLE = re.compile(r"[ \n]*(?:sep=(.)|([0-9]+)) *$", re.MULTILINE)  # Excel's delimiter, or a count of the rows
_BLOCK_CHARACTERS = 1 << 20
_IF_SPLIT_WRONGLY = "; if it is split wrongly, set delimiter (--delimiter)"


def load_text(table: Table, path: Path, copy: Path, names: Sequence[str]) -> list[Column]:
    with decoded(path, table.dialect.encoding) as text, copy.open("w", encoding="utf-8", newline="") as plain:
        shutil.copyfileobj(text, plain)
    # A title has fewer cells than the rows below it.
    options = f"{csv_options()}, all_varchar = true, null_padding = true, parallel = false"
    if table.dialect.delimiter is not None:
        options += f", delim = {literal(table.dialect.delimiter)}"
    arguments = f"{literal(glob.escape(str(copy)))}, {options}"
    table.database.execute(f"CREATE VIEW source AS FROM read_csv({arguments})")
    top = table.database.execute(f"FROM source LIMIT {HEADER_WITHIN}").fetchall()
    rows = [[cell or "" for cell in row] for row in top]
    if not rows:
        raise FileFormatError(f"{path} is empty")
    if (found := find_header(table, names, rows)) is None:
        raise no_header(table, names, rows, _IF_SPLIT_WRONGLY)
    above, places = found
    header = rows[above]
    (table.delimiter,) = table.one(f"SELECT Delimiter FROM sniff_csv({arguments})")
    width = max(place + 1 for place, name in enumerate(header) if name.strip())
    overflows, filled = any_filled(range(width, len(header))), any_filled(range(len(header)))
    if width > 1:  # files joined end to end repeat their header
        filled += f" AND NOT ({_repeats(header)})"
    columns = copy_cells(table, names, places, ["VARCHAR"] * len(names), overflows, filled, above + 1)
    notify_if_header_may_be_data(table, columns, [header[place].strip() for place, _ in places], above)
    return columns


def _repeats(header: Sequence[str]) -> str:
    cells = (f"ltrim(#{place + 1}, '\ufeff') = {literal(name)}" for place, name in enumerate(header) if name)
    return f"coalesce({' AND '.join(cells)}, false)"


def load_headerless(table: Table, path: Path, copy: Path, names: Sequence[str]) -> list[Column]:
    """Load a table whose rows all have as many cells as the first, since no header says where a cell belongs."""
    comments, delimiter, width = list[str](), table.dialect.delimiter, 0
    announced, stray_quote = None, None
    with decoded(path, table.dialect.encoding) as text, copy.open("w", encoding="utf-8", newline="") as plain:
        while block := text.read(_BLOCK_CHARACTERS) + text.readline():
            block = block.replace("\ufeff", "").removesuffix("\x1a")  # Windows' `copy` ends a file with this.
            if "#" in block or "%" in block:  # Their lines stay, empty, so that DuckDB's errors count lines rightly.
                comments += [line for line in _COMMENT.findall(block) if re.match(r"\s*[#%]\w", line)]
                block = _COMMENT.sub("", block)
            if not width and (preamble := _PREAMBLE.match(block)) and (preamble[1] or len(names) > 1):
                delimiter, announced = delimiter or preamble[1], preamble[2]
                block = "\n" * preamble[0].count("\n") + block[preamble.end() :]
            if not width and (top := list(islice(filter(str.strip, block.split("\n")), HEADER_WITHIN))):
                delimiter = delimiter or delimiter_of(top, path)
                is_unquoted = _stray_quote(top[0], delimiter)
                width = len(top[0].split(delimiter) if is_unquoted else cells_of(top, delimiter, path)[0])
            stray_quote = stray_quote or _stray_quote(block, delimiter)
            plain.write(_single_spaced(block) if delimiter == BLANKS else _without_blank_lines(block))
    if not width or not delimiter:
        raise FileFormatError(f"{path} is empty")
    titles, places = by_position(table, names, width, _IF_SPLIT_WRONGLY)
    view_csv(table, copy, width, delimiter, has_quotes=not stray_quote)
    columns = copy_cells(table, titles, places, ["VARCHAR"] * len(names), "false", any_filled(range(width)), 0)
    if comments:  # With no space after the mark, they could be data, such as hashtags.
        skipped = f"skipped {counted(len(comments), 'line')} such as {quoted(comments[0])} as comments"
        notify(f"{path}: {skipped}; if they are data, put their first cells in quotes")
    if stray_quote:
        notify(f"{path}: quotes were kept as text, since those in {quoted(stray_quote)} do not enclose a cell")
    if announced and float(announced) != (count := table.one("SELECT count(*) FROM cells WHERE filled")[0]):
        notify(
            f"{path}: skipped the lone number {quoted(announced)} above the {counted(count, 'row')}; is that a count?"
        )
    notify_if_data_may_be_header(table, columns)
    return columns


def _stray_quote(text: str, delimiter: str | None) -> str | None:
    """Return a cell that begins with a quote but is not enclosed in quotes. It could swallow the lines after it."""
    if delimiter not in _SELDOM_QUOTED or '"' not in text:
        return None
    enclosed = rf'(?:[^"\n]|"")*" *(?:{delimiter}|$)'
    found = re.search(rf'(?:^|{delimiter}) ?("(?!{enclosed}).*?)(?:{delimiter}|$)', text, re.MULTILINE)
    return found[1] if found else None


def delimiter_of(lines: Sequence[str], path: Path) -> str:
    """Return the only delimiter that is on all these lines, or refuse. Without a header, nothing confirms a guess."""
    bare = [re.sub(r'"[^"]*"', "x", line).strip(" ") for line in lines]
    found = [mark for mark in _MARKS if all(mark in line for line in bare)] or [m for m in _MARKS if m in bare[0]]
    if found[1:] == [","] and all(len(re.findall(r"\d,\d", line)) == line.count(",") for line in bare):
        found.pop()  # These commas are inside numbers.
    if found == ["\t"] and len({line.count("\t") for line in bare}) > 1 == len({len(line.split()) for line in bare}):
        return BLANKS  # Tabs and spaces are mixed.
    # Spaces in names vary in number from line to line, and the one before a time of day is part of its cell.
    gaps = {len(re.findall(r"(?<=[^\s:;,|]) +(?=[^\s:;,|])(?!\d+:\d|[AP]M\b)", line)) for line in bare}
    if not found or (len(gaps) == 1 and gaps != {0}):
        found.append(BLANKS)
    if len(found) > 1:
        choices = " or ".join(map(repr, found))
        raise FileFormatError(f"{path}: its cells could be separated by {choices}; set delimiter (--delimiter)")
    return found[0]


def cells_of(lines: Sequence[str], delimiter: str, path: Path) -> list[list[str]]:
    if delimiter == BLANKS:
        lines = [_single_spaced(line) for line in lines]
    elif len(delimiter) > 1:  # Python's reader takes a single character.
        lines, delimiter = [line.replace(delimiter, "\x1f") for line in lines], "\x1f"
    try:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except (csv.Error, TypeError, ValueError) as error:
        raise FileFormatError(f"{path}: its rows cannot be split into cells ({error}){_IF_SPLIT_WRONGLY}") from None


def _single_spaced(text: str) -> str:
    text = text.replace("\t", " ")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace(" \n", "\n").replace("\n ", "\n").strip(" ")


def _without_blank_lines(text: str) -> str:
    has_any = text[:1] in " \t" or "\n " in text or "\n\t" in text  # This test is far faster than the substitution.
    return re.sub(r"(?m)^[ \t]+$", "", text) if has_any else text


@contextlib.contextmanager
def decoded(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Open the file as text. Python knows more encodings, compressions and line ends than DuckDB."""
    with reading(path) as stream:
        try:
            text = io.TextIOWrapper(stream, encoding)
        except LookupError:
            raise OptionError(f"{encoding!r} is not an encoding; Excel writes 'cp1252' or 'utf-16'") from None
        try:
            with text:
                yield text
        except UnicodeError:
            advice = "set encoding (--encoding); Excel writes cp1252 in the West, and utf-16 for 'Unicode text'"
            raise FileFormatError(f"{path} is not {encoding} text: {advice}") from None
        except (EOFError, zlib.error, lzma.LZMAError) as error:
            raise FileFormatError(f"{path}: the compressed data is cut off or damaged ({error})") from None
