"""The wanted columns of a file or a data frame, copied into DuckDB with their empty cells made NULL."""

from __future__ import annotations

import glob
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from tcomp.arguments import flag
from tcomp.errors import OptionError, TcompError
from tcomp.io.notices import counted, notify, quoted
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.tensor.arrays import Array

FINE_DURATION = "NANOSECONDS"  # stands for a type that DuckDB lacks; the cells are BIGINT
HEADER_WITHIN = 100  # rows
_KEPT_AS_TYPED = re.compile(
    rf"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|DATE|TIMESTAMP.*|INTERVAL|{FINE_DURATION}|ENUM\(.*\)", re.DOTALL
)
_NUMBER_OR_DATE = re.compile(r"\W*\d[\W\deETZ]*")
PADDING = r"\s\x{a0}\x00"  # in DuckDB's regular expressions
# Each part of a date: its SQL, given that of a timestamp, and its type.
DATE_PARTS = {
    **{part: (part + "({})", "BIGINT") for part in ("year", "month", "week", "day", "hour")},
    "date": ("({})::DATE", "DATE"),
    "weekday": ("strftime({}, '%a')", "VARCHAR"),
}
_DATE_PART = re.compile(rf"\s*({'|'.join(DATE_PARTS)})\s*\((.+)\)\s*", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Dialect:
    """The caller's options for how the table's text is parsed."""

    delimiter: str | None
    encoding: str
    decimal: str | None
    date_format: str | None
    missing: tuple[str, ...]
    has_header: bool
    sheet: str | int | None


def checked_dialect(
    delimiter: str | None,
    encoding: str,
    decimal: str | None,
    date_format: str | None,
    missing: Sequence[str],
    header: bool = True,
    sheet: str | int | None = None,
) -> Dialect:
    if decimal not in (None, ".", ","):
        raise OptionError(f"decimal must be '.' or ',', not {decimal!r}")
    if not all(isinstance(option, str | None) for option in (delimiter, encoding, date_format)):
        raise OptionError("delimiter, encoding and date_format must be strings")
    if isinstance(sheet, bool) or not isinstance(sheet, str | Integral | None):
        raise OptionError(f"sheet must be a name, or a position from 0, not {sheet!r}")
    delimiter = "\t" if delimiter == r"\t" else delimiter  # A tab is hard to type in a shell.
    return Dialect(
        delimiter, encoding, decimal, date_format, tuple(map(str, listed(missing))), flag("header", header), sheet
    )


def listed(items: object) -> list[Any]:
    if isinstance(items, Iterable) and not isinstance(items, str):
        return list(items)
    return [] if items is None else [items]


@dataclass(frozen=True)
class Column:
    name: str  # as the caller wrote it
    sql: str  # its name in the table `cells`, which also has `row`, counted from the header
    type: str  # DuckDB's name for it
    part: str | None = None  # the key in `DATE_PARTS` of what is wanted of it
    decimal: str | None = None  # its decimal mark, if that is known for certain

    @property
    def is_text(self) -> bool:
        return self.type == "VARCHAR"


class Place(NamedTuple):
    number: int  # of a column in the source
    part: str | None


@dataclass
class Table:
    database: Any
    name: str
    dialect: Dialect
    error: type[TcompError]
    delimiter: str | None = None  # None if the source has types of its own
    group: ProcessGroup = ALONE  # Each of its processes has some of the rows in `cells`.
    is_shared: bool = False  # Whether the processes have the same source, of which each keeps a part.

    def each(self, query: str, *parameters: object) -> list[Any]:
        """Return the first row of the answer, or None, from each process."""
        return self.group.allgather(self.database.execute(query, parameters).fetchone())

    def one(self, query: str, *parameters: object) -> Any:
        """Return the first row that any process finds. So all of them decide alike how the cells are spelled."""
        return next(filter(None, self.each(query, *parameters)), None)

    def first_row(self, condition: str, *parameters: object) -> int | None:
        found = self.each(f"SELECT min(row) FROM cells WHERE {condition}", *parameters)
        return min((row for (row,) in found if row is not None), default=None)

    def totals(self, query: str) -> list[int]:
        return list(map(sum, zip(*self.each(query), strict=True)))

    def arrays(self, query: str, *parameters: object) -> list[Array]:
        return list(self.database.execute(query, parameters).fetchnumpy().values())

    def fault(self, column: Column, cell: str, problem: str) -> TcompError:
        row = self.first_row(f"{column.sql} = ?", cell)
        where = f", data row {row}" if row else ""  # The cell may be from a column that shares this one's labels.
        return self.error(f"{self.name}{where}: {quoted(cell)} in column {column.name!r} {problem}")


def notify_if_header_may_be_data(table: Table, columns: Sequence[Column], cells: Sequence[str], above: int) -> None:
    """Warn if the header looks like data. In a file with no header, the names may match a row, which is then lost."""
    for column, cell in zip(columns, cells, strict=True):
        again = f"FROM cells WHERE filled AND {column.sql} = ? LIMIT 1"
        if not _NUMBER_OR_DATE.fullmatch(cell) and not table.one(again, cell):
            return
    lost = f"that row and the {counted(above, 'row')} above it were" if above else "that row was"
    notify(
        f"{table.name}: the row with {', '.join(map(quoted, cells))} was taken as the header, but it looks like data; "
        f"if the file has no header, {lost} lost, so set header=False (--no-header)"
    )


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _readings(name: str) -> list[tuple[str, str | None]]:
    """Return the columns that a name may mean, each with the part of its dates that is wanted. The first one wins."""
    call = _DATE_PART.fullmatch(name)
    return [(name, None), (call[2], call[1].lower())] if call else [(name, None)]


def _matches(name: str, header: Sequence[str]) -> list[Place]:
    """An exact match wins over a loose one."""
    for column, part in _readings(name):
        for form in (str, _folded):
            if found := [Place(place, part) for place, cell in enumerate(header) if form(cell) == form(column)]:
                return found
    return []


def find_header(table: Table, names: Sequence[str], rows: Sequence[Sequence[str]]) -> tuple[int, list[Place]] | None:
    """Return the number of the first row that has all the names, and their places in it."""
    found = ((above, _find(table, names, row)) for above, row in enumerate(rows))
    return next(((above, places) for above, places in found if places is not None), None)


def no_header(table: Table, names: Sequence[str], rows: Sequence[Sequence[str]], advice: str = "") -> TcompError:
    wanted = {_folded(column) for name in names for column, _ in _readings(name)}
    likeliest = max(rows, key=lambda row: (len(wanted & set(map(_folded, row))), sum(map(bool, row))))
    return _no_such_columns(table, names, likeliest, f"{advice}; if it has no header, set header=False (--no-header)")


def by_position(table: Table, names: Sequence[str], width: int, advice: str = "") -> tuple[list[str], list[Place]]:
    """Return the places that names such as "0" and "hour(3)" stand for, and what to call them in messages.

    Python counts columns from 0 and the command line from 1, but "2nd" means the same to both.
    """
    titles, places = [], []
    for name in names:
        column, part = _readings(name)[-1]
        if not re.fullmatch(r"[0-9]{1,9}", column.strip()):
            raise OptionError(f"without a header, columns are given by their positions, not by names such as {name!r}")
        title = _ordinal(int(column) + 1)
        if int(column) >= width:
            raise table.error(f"{table.name} has {counted(width, 'column')}, so no {title} one{advice}")
        if Place(int(column), part) in places:
            raise OptionError(f"the {title} column is given twice among the modes and the value")
        titles.append(f"{part}({title})" if part else title)
        places.append(Place(int(column), part))
    return titles, places


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 11 <= number % 100 <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"


def notify_if_data_may_be_header(table: Table, columns: Sequence[Column]) -> None:
    """Warn if a column holds only numbers or dates below its first cell, which does not."""
    for column in columns:
        top = table.arrays(
            f"SELECT {column.sql} FROM cells WHERE {column.sql} NOT NULL ORDER BY row LIMIT {HEADER_WITHIN}"
        )[0]
        numeric = [bool(_NUMBER_OR_DATE.fullmatch(cell)) for cell in top]
        if len(top) > 1 and not numeric[0] and all(numeric[1:]):
            return notify(
                f"{table.name}: the row with {quoted(top[0])} was taken as data, but it looks like a header; "
                "if it is one, name the columns, and leave out header=False (--no-header)"
            )


def _find(table: Table, names: Sequence[str], header: Sequence[str]) -> list[Place] | None:
    """Return each name's position in the header, or None if one is absent."""
    matches = [_matches(name, header) for name in names]
    if not all(matches):
        return None
    for name, places in zip(names, matches, strict=True):
        if len(places) > 1:
            raise table.error(f"{table.name} has {len(places)} columns named {name!r}; rename all but one")
        if matches.count(places) > 1:
            raise OptionError(f"column {name!r} is given twice among the modes and the value")
    return [places[0] for places in matches]


def places_in(table: Table, names: Sequence[str], columns: Iterable[object]) -> list[Place]:
    header = [str(name) for name in columns]
    if (places := _find(table, names, header)) is None:
        raise _no_such_columns(table, names, header)
    return places


def _no_such_columns(table: Table, names: Sequence[str], header: Sequence[str], advice: str = "") -> TcompError:
    absent = " or ".join(repr(name) for name in names if not _matches(name, header))
    present = ", ".join(quoted(cell, 80) for cell in header[:40] if cell)
    if "(" in absent:
        advice = f"; the parts of a date are {', '.join(DATE_PARTS)}{advice}"
    return table.error(f"{table.name} has no column {absent}; its header has {present}{advice}")


def csv_options(has_quotes: bool = True) -> str:
    quote = literal('"' if has_quotes else "")
    return f"header = false, comment = '', quote = {quote}, escape = {quote}, hive_partitioning = false"


def view_csv(table: Table, path: Path, width: int, delimiter: str, has_quotes: bool = True) -> None:
    """Make the view `source` of a file of UTF-8 text in which every row has this many cells."""
    columns = ", ".join(f"cell{place}: 'VARCHAR'" for place in range(width))
    options = f"{csv_options(has_quotes)}, auto_detect = false, columns = {{{columns}}}, delim = {literal(delimiter)}"
    table.database.execute(f"CREATE VIEW source AS FROM read_csv({literal(glob.escape(str(path)))}, {options})")
    table.delimiter = delimiter


def any_filled(places: range) -> str:
    if not places:
        return "false"
    cells = [f"#{place + 1}" for place in places]
    matches = f"regexp_matches(concat({', '.join(cells)}), '[^{PADDING}]')"
    return f"CASE WHEN {cells[0]} BETWEEN '!' AND '~' THEN true ELSE {matches} END"  # The first test is far faster.


def numbered(relation: str, count: int) -> str:
    """Return SQL that names the relation's first columns cell0, cell1, ... DuckDB 1.5 fails on `#1` in `nullif`."""
    return f"{relation} AS {relation}({', '.join(f'cell{place}' for place in range(count))})"


def copy_cells(
    table: Table, names: Sequence[str], places: list[Place], types: list[str], overflows: str, filled: str, skip: int
) -> list[Column]:
    columns: list[Column] = []
    selected = []
    for name, (place, part), type in zip(names, places, types, strict=True):
        cell = compared = f"source.cell{place}"
        if type in ("FLOAT", "DOUBLE"):
            cell = f"nullif({cell}, 'NaN')"
        elif type.startswith("DECIMAL") and not type.endswith(",0)"):  # whole ones are often long identifiers
            compared = f"{cell}::DOUBLE"
        elif not _KEPT_AS_TYPED.fullmatch(type):
            cell, type = _tidied(f"{cell}::VARCHAR", table.dialect.missing), "VARCHAR"
        if type != "VARCHAR" and (table.dialect.missing or type.startswith("ENUM")):
            cell = _unless_missing(cell, compared, table.dialect.missing)
        columns.append(Column(name, f"cell{len(columns)}", type, part))
        selected.append(f"{cell} AS {columns[-1].sql}")
    width = max(place.number for place in places) + 1
    table.database.execute(
        f"CREATE TABLE cells AS SELECT row_number() OVER () AS row, * FROM (SELECT {', '.join(selected)},"
        f" {overflows} AS overflows, {filled} AS filled FROM {numbered('source', width)} OFFSET {skip})"
        + f" QUALIFY row % {table.group.size} = {table.group.number}"
        * table.is_shared
    )
    return columns


def _tidied(cell: str, missing: Sequence[str]) -> str:
    """Return SQL that trims and normalises a text cell, and makes it NULL if it is empty or listed in `missing`."""
    trimmed = f"regexp_replace({cell}, '^[{PADDING}]+|[{PADDING}]+$', '', 'g')"
    tidy = f"nfc_normalize(replace({trimmed}, '\u00a0', ' '))"
    empty = ", ".join(map(literal, ("", *missing)))
    is_plain = f"regexp_full_match({cell}, '[!-~]+')"  # Most cells are, and this test is far faster than tidying.
    return f"CASE WHEN {is_plain} AND {cell} NOT IN ({empty}) THEN {cell} WHEN {tidy} NOT IN ({empty}) THEN {tidy} END"


def _unless_missing(cell: str, compared: str, missing: Sequence[str]) -> str:
    """Return SQL that makes a typed cell NULL if it prints as one of `missing`, ignoring a final .0 or 00:00:00."""
    printed, *absent = (
        rf"regexp_replace({text}, '(\.0| 00:00:00)$', '')"
        for text in (f"{compared}::VARCHAR", "''", *map(literal, missing))
    )
    return f"CASE WHEN {printed} NOT IN ({', '.join(absent)}) THEN {cell} END"


def drop_incomplete(table: Table, columns: list[Column]) -> None:
    if (row := table.first_row("overflows")) is not None:
        advice = f"a cell that holds {table.delimiter!r} needs quotes, and every column needs a name"
        raise table.error(f"{table.name}, data row {row}: there are more cells than the header has; {advice}")
    table.database.execute("DELETE FROM cells WHERE NOT filled")
    total, *present = table.totals(f"SELECT count(*), {', '.join(f'count({c.sql})' for c in columns)} FROM cells")
    (dropped,) = table.totals(f"DELETE FROM cells WHERE {' OR '.join(f'{c.sql} IS NULL' for c in columns)}")
    where = ", ".join(
        f"{total - n:,} in {column.name!r}" for column, n in zip(columns, present, strict=True) if n < total
    )
    if dropped == total:
        raise table.error(f"{table.name} has no rows" + (f" without an empty cell ({where})" if total else ""))
    if dropped:
        notify(f"{table.name}: dropped {dropped:,} of {counted(total, 'row')} for an empty cell ({where})")


def literal(text: str) -> str:
    """Quote text as an SQL string, for views and table functions, which take no parameters."""
    return "'" + text.replace("'", "''") + "'"
