"""Excel workbooks. A sheet's cells become the text that its CSV would hold, so that both give the same tensor.

openpyxl streams the rows, and gives each formula's saved result without running it.
"""

import contextlib
import csv
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from tcomp.errors import FileFormatError, OptionError, TcompError
from tcomp.io.streams import format_suffix, is_compressed, reading
from tcomp.io.tables.source import (
    HEADER_WITHIN,
    Column,
    Table,
    by_position,
    copy_cells,
    find_header,
    no_header,
    notify_if_data_may_be_header,
    notify_if_header_may_be_data,
    view_csv,
)
from tcomp.optional import require

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, ValueError, TypeError, SyntaxError, RuntimeError)


@contextlib.contextmanager
def sheets_of(path: Path, wanted: str | int | None) -> Iterator[dict[Any, str]]:
    """Open a workbook, and yield the sheet that is wanted, or else all that have cells, each with a description."""
    if format_suffix(path) not in (".xlsx", ".xlsm") or is_compressed(path):
        raise FileFormatError(f"{path}: of workbooks, only .xlsx is read; save it as that, or the sheet as CSV")
    openpyxl = require("openpyxl", "reading a workbook", extra="excel")
    with reading(path) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # They are about styles and other things that it skips.
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            sheets = {}
            for sheet in book.worksheets:
                size = f" ({sheet.max_row:,} x {sheet.max_column:,})" if sheet.max_row and sheet.max_column else ""
                sheets[sheet] = repr(sheet.title) + size
                sheet.reset_dimensions()  # Some programs record too few, and the rest would be cut off.
            if wanted is None:
                found = [sheet for sheet in sheets if any(map(is_filled, sheet.values))]
                if not found:
                    raise FileFormatError(f"{path} is empty")
            else:
                found = [sheet for place, sheet in enumerate(sheets) if wanted in (place, sheet.title)]
                if not found:
                    raise OptionError(f"{path} has no sheet {wanted!r}; it has {', '.join(sheets.values())}")
            yield {sheet: sheets[sheet] for sheet in found}
        except TcompError:
            raise
        except _DAMAGE as error:
            raise FileFormatError(f"{path} is cut off, damaged or encrypted, or is not a workbook ({error})") from None


def only_sheet(sheets: dict[Any, str], path: Path) -> Any:
    if len(sheets) > 1:
        raise OptionError(f"{path} has the sheets {', '.join(sheets.values())}; choose one with sheet (--sheet)")
    return next(iter(sheets))


def is_filled(row: Sequence[object]) -> bool:
    return any(cell is not None and (not isinstance(cell, str) or cell.strip()) for cell in row)


def cell_text(cell: object, decimal: str | None) -> str:
    if isinstance(cell, str):
        return cell.replace("_x000D_\n", "\n").replace("_x000D_", "\n")  # openpyxl leaves a carriage return escaped.
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else repr(cell).replace(".", decimal or ".")
    if isinstance(cell, int):  # A bool is one too.
        return str(cell).upper()
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell.days < 0)}{hours}{str(rest)[1:]}"
    return "" if cell is None else str(cell)


def load_workbook(table: Table, path: Path, copy: Path, names: Sequence[str]) -> list[Column]:
    decimal, has_header = table.dialect.decimal, table.dialect.has_header
    with sheets_of(path, table.dialect.sheet) as sheets:
        tops = {
            sheet: [[cell_text(cell, decimal) for cell in row] for row in islice(sheet.values, HEADER_WITHIN)] or [[]]
            for sheet in sheets
        }
        fitting = {sheet: sheets[sheet] for sheet in sheets if has_header and find_header(table, names, tops[sheet])}
        sheet = only_sheet(fitting or sheets, path)
        table.name, top = f"{path}, sheet {sheet.title!r}", tops[sheet]
        if not has_header:
            above, (names, places) = -1, by_position(table, names, max(map(len, top)))
        elif found := find_header(table, names, top):
            above, places = found
        else:
            raise no_header(table, names, top)
        header = [top[above][place] for place, _ in places] if has_header else None
        with_fractions = _copy_sheet(sheet, above + 1, [place for place, _ in places], header, decimal, copy)
    view_csv(table, copy, len(places) + 1, ",")
    copied = [place._replace(number=number) for number, place in enumerate(places)]
    columns = copy_cells(table, names, copied, ["VARCHAR"] * len(names), "false", f"#{len(places) + 1} = '1'", 0)
    if header:
        notify_if_header_may_be_data(table, columns, header, above)
    else:
        notify_if_data_may_be_header(table, columns)
    # Beside the text "2,5", the true number 1.234 must not be taken for a thousand and more.
    return [
        replace(column, decimal=".") if own else column for column, own in zip(columns, with_fractions, strict=True)
    ]


def _copy_sheet(
    sheet: Any, skip: int, places: Sequence[int], header: list[str] | None, decimal: str | None, copy: Path
) -> list[bool]:
    """Write these columns as CSV, and then whether the row is data. Return which have true numbers with fractions."""
    with_fractions = [False] * len(places)
    with copy.open("w", encoding="utf-8", errors="replace", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n", quoting=csv.QUOTE_ALL)
        for row in sheet.iter_rows(min_row=skip + 1, values_only=True):
            cells = [row[place] if place < len(row) else None for place in places]
            for number, cell in enumerate(cells):
                with_fractions[number] |= isinstance(cell, float) and not cell.is_integer()
            texts = [cell_text(cell, decimal) for cell in cells]
            writer.writerow([*texts, int(is_filled(row) and texts != header)])
    return with_fractions
