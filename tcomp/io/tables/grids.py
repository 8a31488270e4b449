"""`from_grids`, which stacks files that each hold a matrix with its axes in the first row and column."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tcomp.errors import FileAccessError, FileFormatError, OptionError, ShapeError
from tcomp.io.containers.variables import check_fits
from tcomp.io.notices import counted, notify, quoted
from tcomp.io.request import cast, checked_dtype
from tcomp.io.streams import WORKBOOK_SUFFIXES, StrPath, as_path, format_suffix
from tcomp.io.tables.delimited import cells_of, decoded, delimiter_of
from tcomp.io.tables.source import HEADER_WITHIN, Dialect, checked_dialect, listed
from tcomp.io.tables.workbooks import cell_text, is_filled, only_sheet, sheets_of
from tcomp.optional import require
from tcomp.tensor.arrays import Array

_MODES = ("file", "row", "column")
_GROUPED = re.compile(r"\s*-?[1-9]\d{0,2}\.\d{3}\s*")


class _Grid(NamedTuple):
    rows: Array
    columns: Array
    values: Array


def from_grids(
    paths: StrPath | Iterable[StrPath],
    *,
    sheet: str | int | None = None,
    dtype: DTypeLike | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    missing: Sequence[str] = (),
) -> Any:
    """Stack one labelled matrix a file along a new first mode, as an `xarray.DataArray` of file, row and column.

    `paths` is a list of text files or workbooks, a folder, or a pattern such as "eems/*.csv".
    Every file must have the same first row and first column. An empty cell becomes NaN.
    The other options are those of `from_table`.
    """
    xarray = require("xarray", "from_grids", extra="xarray")
    dialect = checked_dialect(delimiter, encoding, decimal, None, missing, sheet=sheet)
    value_type, files = checked_dtype(dtype), _files(paths)
    first = _read(files[0], dialect)
    shape = (len(files), *first.values.shape)
    check_fits(shape, first.values.itemsize, "the grids")
    stack = np.empty(shape, value_type)
    for number, path in enumerate(files):
        grid = _read(path, dialect) if number else first
        for axis, ours, theirs in zip(_MODES[1:], grid, first, strict=False):
            if difference := _difference(ours.tolist(), theirs.tolist(), axis):
                raise ShapeError(f"the axes of {path} differ from those of {files[0]}: {difference}")
        stack[number] = cast(grid.values, value_type, str(path))
    stems = [path.name[: path.name.lower().rfind(format_suffix(path))] for path in files]
    names = np.array(stems if len(set(stems)) == len(stems) else list(map(str, files)), object)
    return xarray.DataArray(stack, dict(zip(_MODES, (names, first.rows, first.columns), strict=True)), _MODES)


def _files(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    if not isinstance(paths, str | os.PathLike):
        if not (files := [as_path(path) for path in listed(paths)]):
            raise OptionError("from_grids needs at least one file")
        return files
    if (path := as_path(paths)).is_file():
        return [path]
    pattern = os.path.join(glob.escape(str(path)), "*") if path.is_dir() else str(path)
    if not (files := [Path(name) for name in glob.glob(pattern) if os.path.isfile(name)]):
        raise FileAccessError(f"there are no files in {path}" if path.is_dir() else f"no file matches {path}")
    # Numbers in names are compared by value, so that sample2 comes before sample10.
    return sorted(files, key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(file)), file))


def _difference(ours: list[Any], theirs: list[Any], axis: str) -> str | None:
    if len(ours) != len(theirs):
        return f"it has {counted(len(ours), axis)}, not {len(theirs):,}"
    unequal = (
        f"it has the {axis} {one!r} in place of {other!r}"
        for one, other in zip(ours, theirs, strict=True)
        if one != other
    )
    return next(unequal, None)


def _read(path: Path, dialect: Dialect) -> _Grid:
    rows = _cells(path, dialect)
    # A title has one cell, and an instrument's settings have a few. A single column with no corner is no matrix.
    narrowest = max([3, *map(_width, rows)]) // 2 + 1
    top = next((number for number, row in enumerate(rows) if _width(row) >= narrowest), len(rows))
    if len(rows) < top + 2:
        raise FileFormatError(f"{path} holds no matrix; if it is split wrongly, set delimiter (--delimiter)")
    header, *body = rows[top:]
    header = header[: _width(header)]
    if any(_label_number(row[0], dialect) is not None for row in body):  # Among numbers, a word alone is a note.
        body = [row for row in body if _width(row) > 1 or _label_number(row[0], dialect) is not None]
    if header[0].strip() and any(_width(row) == len(header) + 1 for row in body):  # R writes no cell for the corner.
        header = ["", *header]
    for row in body:
        if len(row) < len(header) or _width(row) > len(header):
            problem = (
                f"has {counted(min(len(row), max(_width(row), len(header))), 'cell')}, but the first has {len(header)}"
            )
            raise FileFormatError(f"{path}: the row that begins with {quoted(row[0])} {problem}")
    values = _numbers([row[1 : len(header)] for row in body], [row[0] for row in body], path, dialect)
    axes = _axis([row[0] for row in body], "row", path, dialect), _axis(header[1:], "column", path, dialect)
    if _label_number(header[0], dialect):  # Many programs fill the corner with a zero.
        doubt = "so the first row and column, which were taken as the axes, may be data"
        notify(f"{path}: the corner cell is the number {header[0].strip()}, {doubt}")
    return _Grid(*axes, values)


def _cells(path: Path, dialect: Dialect) -> list[list[str]]:
    """Return the rows that are not empty."""
    if format_suffix(path) in WORKBOOK_SUFFIXES:
        with sheets_of(path, dialect.sheet) as sheets:
            filled = filter(is_filled, only_sheet(sheets, path).values)
            rows = [[cell_text(cell, dialect.decimal) for cell in row] for row in filled]
        width = max(map(_width, rows), default=0)
        check_fits((len(rows), width), 8, str(path))
        margin = next((place for place in range(width) if any(is_filled(row[place : place + 1]) for row in rows)), 0)
        return [(row + [""] * width)[margin:width] for row in rows]
    if dialect.sheet is not None:
        raise OptionError(f"sheet is for workbooks, and {path} is not one")
    with decoded(path, dialect.encoding) as text:
        lines = [line for line in text.read().removeprefix("\ufeff").split("\n") if line.strip()]
    if not lines:
        return []
    # The first lines may be a title, so the last ones show the delimiter.
    delimiter = dialect.delimiter or delimiter_of(lines[len(lines) // 2 :][-HEADER_WITHIN // 10 :], path)
    rows = list(filter(is_filled, cells_of(lines, delimiter, path)))
    if delimiter == ";" and not dialect.decimal:
        pointed = (cell for row in rows[1:] for cell in row if "." in cell)
        if (first := next(pointed, None)) and all(map(_GROUPED.fullmatch, chain([first], pointed))):
            raise FileFormatError(f"{path}: the point in {quoted(first)} may group thousands; set decimal (--decimal)")
    return rows


def _width(row: Sequence[str]) -> int:
    """Return the number of cells up to the last that is not empty."""
    return next((place for place in range(len(row), 0, -1) if row[place - 1].strip()), 0)


def _number(cell: str, dialect: Dialect) -> float | None:
    if dialect.decimal == ",":  # A point is then no part of a number, and neither is a comma otherwise.
        cell = cell.replace(".", "?").replace(",", ".")
    try:
        return float(cell.replace("_", "?").replace("\u2212", "-"))
    except ValueError:
        return None


def _label_number(cell: str, dialect: Dialect) -> float | None:
    return _number(cell, dialect) if re.search(r"\d", cell) else None  # "Nan" is a name.


def _numbers(cells: list[list[str]], rows: Sequence[str], path: Path, dialect: Dialect) -> Array:
    texts = {"", *dialect.missing}
    codes = [code for text in dialect.missing if (code := _number(text, dialect)) is not None]
    values = np.empty((len(cells), len(cells[0])))
    for number, row in enumerate(cells):
        if dialect.decimal != "," and "_" not in "".join(row):  # NumPy would read "1_0" as ten.
            try:
                values[number] = row  # NumPy parses a row of plain numbers at once.
                continue
            except ValueError:
                pass
        parsed = [np.nan if cell.strip() in texts else _number(cell, dialect) for cell in row]
        if None in parsed:
            cell = row[parsed.index(None)]
            advice = "set decimal (--decimal)" if re.search(r"\d[.,]\d", cell) else "list it in missing (--missing)"
            where = f"the row that begins with {quoted(rows[number])}"
            raise FileFormatError(f"{path}: {quoted(cell)} in {where} is not a number; you may need to {advice}")
        values[number] = parsed
    values[np.isin(values, codes)] = np.nan
    return values


def _axis(cells: Sequence[str], what: str, path: Path, dialect: Dialect) -> Array:
    """Return an axis' labels, as numbers if all are. A mixture is refused, since it shows a stray row or column."""
    texts = [cell.strip() for cell in cells]
    numbers = [_label_number(text, dialect) for text in texts]
    if "" in texts:
        raise FileFormatError(f"{path}: a {what} has no label; the first row and the first column must hold the axes")
    if None not in numbers:
        axis = np.array(numbers, float)
        axis = axis.astype(np.int64) if ((axis == np.trunc(axis)) & (abs(axis) < 2**53)).all() else axis
    elif any(number is not None for number in numbers):
        odd = texts[numbers.index(None)]
        advice = "set decimal (--decimal)" if re.search(r"\d[.,]\d", odd) else f"remove that {what}"
        raise FileFormatError(f"{path}: the {what} {quoted(odd)} is among labels that are numbers; {advice}")
    else:
        axis = np.array(texts, object)
    label, count = Counter(axis.tolist()).most_common(1)[0]
    if count > 1:
        raise FileFormatError(f"{path} has {count} {what}s labelled {label!r}; its first row and column must be axes")
    return axis
