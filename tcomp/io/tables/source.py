"""The wanted columns of a file or a data frame, copied into DuckDB with their empty cells made NULL."""

from __future__ import annotations

import contextlib
import glob
import io
import lzma
import os
import re
import shutil
import tempfile
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tcomp.errors import FileFormatError, OperandError, OperandTypeError, OptionError, TcompError
from tcomp.io.notices import counted, notify, quoted
from tcomp.io.streams import as_path, format_suffix, reading
from tcomp.io.tables.times import is_finer_than_microseconds
from tcomp.optional import require
from tcomp.tensor.arrays import Array

FINE_DURATION = "NANOSECONDS"  # stands for a type that DuckDB lacks; the cells are BIGINT
_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_HEADER_WITHIN = 100  # rows
_KEPT_AS_TYPED = re.compile(
    rf"BOOLEAN|U?(TINY|SMALL|BIG)INT|U?INTEGER|DATE|TIMESTAMP.*|INTERVAL|{FINE_DURATION}|ENUM\(.*\)", re.DOTALL
)
_IN_MICROSECONDS = ("INTERVAL", "TIMESTAMP WITH TIME ZONE")  # DuckDB's types for columns that may be finer
_NUMBER_OR_DATE = re.compile(r"\W*\d[\W\deETZ]*")
_PADDING = r"\s\x{a0}\x00"  # in DuckDB's regular expressions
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


@dataclass(frozen=True)
class Column:
    name: str  # as the caller wrote it
    sql: str  # its name in the table `cells`, which also has `row`, counted from the header
    type: str  # DuckDB's name for it
    part: str | None = None  # the key in `DATE_PARTS` of what is wanted of it

    @property
    def is_text(self) -> bool:
        return self.type == "VARCHAR"


class _Place(NamedTuple):
    number: int  # of a column in the source
    part: str | None


@dataclass
class Table:
    database: Any
    name: str
    dialect: Dialect
    error: type[TcompError]
    delimiter: str | None = None  # None if the source has types of its own

    def one(self, query: str, *parameters: object) -> Any:
        return self.database.execute(query, parameters).fetchone()

    def arrays(self, query: str, *parameters: object) -> list[Array]:
        return list(self.database.execute(query, parameters).fetchnumpy().values())

    def fault(self, column: Column, cell: str, problem: str) -> TcompError:
        (row,) = self.one(f"SELECT min(row) FROM cells WHERE {column.sql} = ?", cell)
        return self.error(f"{self.name}, data row {row}: {quoted(cell)} in column {column.name!r} {problem}")


@contextlib.contextmanager
def opened(source: object, names: Sequence[str], dialect: Dialect) -> Iterator[tuple[Table, list[Column]]]:
    duckdb = require("duckdb", "reading a table", extra="tables")
    path = as_path(source) if isinstance(source, str | os.PathLike) else None
    with (
        tempfile.TemporaryDirectory(prefix="tcomp-") as scratch,
        duckdb.connect(config={"temp_directory": scratch, "autoinstall_known_extensions": False}) as database,
    ):
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        table = Table(database, str(path or "the table"), dialect, FileFormatError if path else OperandError)
        try:
            if path is None:
                columns = _load_frame(table, source, names)
            elif format_suffix(path) in _PARQUET_SUFFIXES:
                columns = _load_parquet(table, path, Path(scratch, "table.parquet"), names)
            else:
                columns = _load_text(table, path, Path(scratch, "table.csv"), names)
            _drop_incomplete(table, columns)
            yield table, columns
        except duckdb.Error as error:
            cause = _cause(str(error).replace(str(Path(scratch, "table.parquet")), table.name))
            raise table.error(f"{table.name}: {cause}") from None
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # DuckDB wraps Ctrl-C
                raise KeyboardInterrupt from None
            raise


def _cause(message: str) -> str:
    """Return DuckDB's error message without its advice, which names options that our callers do not have."""
    if "sniffing" in message:
        return (
            "its rows cannot be split into cells; look for a quote that is never closed, or set delimiter (--delimiter)"
        )
    lines = message.removeprefix("Invalid Input Error: ").split("Possible ")[0].split("\n\n")[0].splitlines()
    return "; ".join(line[:200] for line in lines if line)


def _load_frame(table: Table, frame: Any, names: Sequence[str]) -> list[Column]:
    if not hasattr(frame, "__arrow_c_stream__") and not hasattr(frame, "columns"):
        raise OperandTypeError(f"expected a path, or a pandas, Polars or Arrow table, not {type(frame).__name__}")
    if hasattr(frame, "reset_index"):
        frame = _plain_pandas(table, frame, names)
        # From its usual sample of a column of objects, DuckDB may infer integers, and round the rest.
        table.database.execute(f"SET pandas_analyze_sample = {len(frame) + 1}")
    elif hasattr(frame, "read_all") and "duration[ns]" in map(str, frame.schema.types):
        frame = frame.read_all()  # the nanoseconds are fetched in a second pass, which Arrow's readers do not allow
    if hasattr(frame, "iter_rows"):  # DuckDB needs PyArrow for a frame that it knows as Polars', but not for a stream
        table.database.register("frame", SimpleNamespace(__arrow_c_stream__=frame.__arrow_c_stream__))
    else:
        table.database.register("frame", frame)
    return _copy(table, names, *_view_frame(table, frame, names), "false", "true", 0)


def _view_frame(table: Table, frame: Any, names: Sequence[str]) -> tuple[list[_Place], list[str]]:
    """Make the named columns the view `source`, and return their places there and their types.

    Where DuckDB would drop the nanoseconds of a column of times, they are fetched from the frame through NumPy.
    """
    source = table.database.table("frame")
    # DuckDB renames columns that differ only in case, so the frame's own names come first.
    header = getattr(frame, "column_names", None) or list(getattr(frame, "columns", ())) or source.columns
    joined = _numbered("frame", len(source.columns))
    selected, places, types = [], list[_Place](), []
    for place, part in _places(table, names, header):
        cell, type = f"frame.cell{place}", str(source.types[place])
        may_be_finer = type in _IN_MICROSECONDS and hasattr(frame, "shape")  # a stream cannot be read twice
        if may_be_finer and not part and is_finer_than_microseconds(times := np.asarray(frame[header[place]])):
            table.database.register(f"fine{place}", {"count": np.ascontiguousarray(times).view(np.int64)})
            joined += f" POSITIONAL JOIN fine{place}"
            count = f"CASE WHEN {cell} IS NOT NULL THEN fine{place}.count END"
            is_duration = times.dtype.kind == "m"
            cell, type = (count, FINE_DURATION) if is_duration else (f"make_timestamp_ns({count})", "TIMESTAMP_NS")
        selected.append(cell)
        places.append(_Place(len(places), part))
        types.append(type)
    table.database.execute(f"CREATE VIEW source AS SELECT {', '.join(selected)} FROM {joined}")
    return places, types


def _plain_pandas(table: Table, frame: Any, names: Sequence[str]) -> Any:
    """Return only the named columns or index levels, with periods and intervals, which DuckDB lacks, as ordered text.

    Times get pandas' plain types, in UTC, since DuckDB drops the nanoseconds of objects and of times with a zone.
    """
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    frame = frame.take(sorted({place.number for place in _places(table, names, frame.columns)}), axis=1)
    for place, dtype in enumerate(frame.dtypes):
        column = frame.iloc[:, place]
        held = getattr(dtype, "categories", column).infer_objects().dtype
        if held.name.startswith(("period", "interval")):
            frame.isetitem(place, column.astype("category").cat.rename_categories(str))
        elif held.kind in "mM":
            times = column.astype(held)
            frame.isetitem(place, times.dt.tz_convert(None) if getattr(held, "tz", None) else times)
    return frame


def _load_parquet(table: Table, path: Path, link: Path, names: Sequence[str]) -> list[Column]:
    """Load a Parquet file. On POSIX it is read through a link, as DuckDB's path patterns cannot escape a backslash."""
    with reading(path):
        target = path.absolute()
        if os.name == "posix":
            link.symlink_to(target)
            target = link
        source = table.database.read_parquet(glob.escape(str(target)), hive_partitioning=False)
    source.create_view("source")
    places = _places(table, names, source.columns)
    types = [str(source.types[place]) for place, _ in places]
    return _copy(table, names, places, types, "false", "true", 0)


def _load_text(table: Table, path: Path, copy: Path, names: Sequence[str]) -> list[Column]:
    _decode(path, copy, table.dialect.encoding)
    options = "header = false, all_varchar = true, comment = '', quote = '\"', escape = '\"', hive_partitioning = false"
    options += ", null_padding = true, parallel = false"  # a title has fewer cells than the rows below it
    if table.dialect.delimiter is not None:
        options += f", delim = {literal(table.dialect.delimiter)}"
    arguments = f"{literal(glob.escape(str(copy)))}, {options}"
    table.database.execute(f"CREATE VIEW source AS FROM read_csv({arguments})")
    top = table.database.execute(f"FROM source LIMIT {_HEADER_WITHIN}").fetchall()
    rows = [[cell or "" for cell in row] for row in top]
    if not rows:
        raise FileFormatError(f"{path} is empty")
    for above, header in enumerate(rows):
        if (places := _find(table, names, header)) is not None:
            (table.delimiter,) = table.one(f"SELECT Delimiter FROM sniff_csv({arguments})")
            width = max(place + 1 for place, name in enumerate(header) if name.strip())
            overflows, filled = _any_filled(range(width, len(header))), _any_filled(range(len(header)))
            if width > 1:  # files joined end to end repeat their header
                filled += f" AND NOT ({_repeats(header)})"
            columns = _copy(table, names, places, ["VARCHAR"] * len(names), overflows, filled, above + 1)
            _notify_if_header_may_be_data(table, columns, [header[place].strip() for place, _ in places], above)
            return columns
    wanted = {_folded(column) for name in names for column, _ in _readings(name)}
    likeliest = max(rows, key=lambda row: (len(wanted & set(map(_folded, row))), sum(map(bool, row))))
    raise _no_such_columns(table, names, likeliest, "; if it is split wrongly, set delimiter (--delimiter)")


def _notify_if_header_may_be_data(table: Table, columns: Sequence[Column], cells: Sequence[str], above: int) -> None:
    """Warn if the header looks like data. In a file with no header, the names may match a row, which is then lost."""
    for column, cell in zip(columns, cells, strict=True):
        if not _NUMBER_OR_DATE.fullmatch(cell) and not table.one(f"FROM cells WHERE {column.sql} = ? LIMIT 1", cell):
            return
    lost = f"that row and the {counted(above, 'row')} above it were" if above else "that row was"
    notify(
        f"{table.name}: the row with {', '.join(map(quoted, cells))} was taken as the header, but it looks like data; "
        f"if the file has no header, {lost} lost, so add a first line that names the columns"
    )


def _decode(path: Path, copy: Path, encoding: str) -> None:
    """Copy the file as plain UTF-8, since Python knows more encodings, compressions and line ends than DuckDB."""
    if format_suffix(path) in _WORKBOOK_SUFFIXES:
        raise FileFormatError(f"{path} is a workbook; save the sheet as CSV")
    with reading(path) as stream, copy.open("w", encoding="utf-8", newline="") as decoded:
        try:
            with io.TextIOWrapper(stream, encoding) as text:
                shutil.copyfileobj(text, decoded)
        except LookupError:
            raise OptionError(f"{encoding!r} is not an encoding; Excel writes 'cp1252' or 'utf-16'") from None
        except UnicodeError:
            advice = "set encoding (--encoding); Excel writes cp1252 in the West, and utf-16 for 'Unicode text'"
            raise FileFormatError(f"{path} is not {encoding} text: {advice}") from None
        except (EOFError, zlib.error, lzma.LZMAError) as error:
            raise FileFormatError(f"{path}: the compressed data is cut off or damaged ({error})") from None


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _readings(name: str) -> list[tuple[str, str | None]]:
    """Return the columns that a name may mean, each with the part of its dates that is wanted. The first one wins."""
    call = _DATE_PART.fullmatch(name)
    return [(name, None), (call[2], call[1].lower())] if call else [(name, None)]


def _matches(name: str, header: Sequence[str]) -> list[_Place]:
    """An exact match wins over a loose one."""
    for column, part in _readings(name):
        for form in (str, _folded):
            if found := [_Place(place, part) for place, cell in enumerate(header) if form(cell) == form(column)]:
                return found
    return []


def _find(table: Table, names: Sequence[str], header: Sequence[str]) -> list[_Place] | None:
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


def _places(table: Table, names: Sequence[str], columns: Iterable[object]) -> list[_Place]:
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


def _any_filled(places: range) -> str:
    cells = ", ".join(f"#{place + 1}" for place in places)
    return f"regexp_matches(concat({cells}), '[^{_PADDING}]')" if cells else "false"


def _repeats(header: Sequence[str]) -> str:
    cells = (f"ltrim(#{place + 1}, '\ufeff') = {literal(name)}" for place, name in enumerate(header) if name)
    return f"coalesce({' AND '.join(cells)}, false)"


def _numbered(relation: str, count: int) -> str:
    """Return SQL that names the relation's first columns cell0, cell1, ... DuckDB 1.5 fails on `#1` in `nullif`."""
    return f"{relation} AS {relation}({', '.join(f'cell{place}' for place in range(count))})"


def _copy(
    table: Table, names: Sequence[str], places: list[_Place], types: list[str], overflows: str, filled: str, skip: int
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
        f" {overflows} AS overflows, {filled} AS filled FROM {_numbered('source', width)} OFFSET {skip})"
    )
    return columns


def _tidied(cell: str, missing: Sequence[str]) -> str:
    """Return SQL that trims and normalises a text cell, and makes it NULL if it is empty or listed in `missing`."""
    trimmed = f"regexp_replace({cell}, '^[{_PADDING}]+|[{_PADDING}]+$', '', 'g')"
    tidy = f"nfc_normalize(replace({trimmed}, '\u00a0', ' '))"
    return f"CASE WHEN {tidy} NOT IN ({', '.join(map(literal, ('', *missing)))}) THEN {tidy} END"


def _unless_missing(cell: str, compared: str, missing: Sequence[str]) -> str:
    """Return SQL that makes a typed cell NULL if it prints as one of `missing`, ignoring a final .0 or 00:00:00."""
    printed, *absent = (
        rf"regexp_replace({text}, '(\.0| 00:00:00)$', '')"
        for text in (f"{compared}::VARCHAR", "''", *map(literal, missing))
    )
    return f"CASE WHEN {printed} NOT IN ({', '.join(absent)}) THEN {cell} END"


def _drop_incomplete(table: Table, columns: list[Column]) -> None:
    if (row := table.one("SELECT min(row) FROM cells WHERE overflows")[0]) is not None:
        advice = f"a cell that holds {table.delimiter!r} needs quotes, and every column needs a name"
        raise table.error(f"{table.name}, data row {row}: there are more cells than the header has; {advice}")
    table.database.execute("DELETE FROM cells WHERE NOT filled")
    total, *present = table.one(f"SELECT count(*), {', '.join(f'count({c.sql})' for c in columns)} FROM cells")
    (dropped,) = table.one(f"DELETE FROM cells WHERE {' OR '.join(f'{c.sql} IS NULL' for c in columns)}")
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
