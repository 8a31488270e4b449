"""Opening a table of any kind in a DuckDB database of its own."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tcomp.errors import FileFormatError, OperandError, OptionError
from tcomp.io.streams import WORKBOOK_SUFFIXES, as_path, format_suffix
from tcomp.io.tables.agreeing import agreed_columns
from tcomp.io.tables.delimited import load_headerless, load_text
from tcomp.io.tables.frames import load_frame, load_parquet
from tcomp.io.tables.source import (
    Column,
    Dialect,
    Table,
    drop_incomplete,
)
from tcomp.io.tables.workbooks import load_workbook
from tcomp.io.text.portions import check_shared
from tcomp.optional import require
from tcomp.processes.group import ProcessGroup

_PARQUET_SUFFIXES = (".parquet", ".pq")


@contextlib.contextmanager
def opened(
    source: object, names: Sequence[str], dialect: Dialect, group: ProcessGroup
) -> Iterator[tuple[Table, list[Column]]]:
    duckdb = require("duckdb", "reading a table", extra="tables")
    path = as_path(source) if isinstance(source, str | os.PathLike) else None
    with (
        tempfile.TemporaryDirectory(prefix="tcomp-") as scratch,
        duckdb.connect(config={"temp_directory": scratch, "autoinstall_known_extensions": False}) as database,
    ):
        database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        table = Table(database, str(path or "the table"), dialect, FileFormatError if path else OperandError)
        table.group, table.is_shared = group, path is not None and group.size > 1
        group.agree({"whether the table is a file": path is not None})
        if path and table.is_shared:
            check_shared(path, group)
        is_workbook = path is not None and format_suffix(path) in WORKBOOK_SUFFIXES
        if dialect.sheet is not None and not is_workbook:
            raise OptionError(f"sheet is for workbooks, and {table.name} is not one")
        if not dialect.has_header and (path is None or format_suffix(path) in _PARQUET_SUFFIXES):
            raise OptionError(f"header=False is for text files and workbooks; the columns of {table.name} have names")
        try:
            if path is None and group.size > 1:
                columns = agreed_columns(table, [] if source is None else load_frame(table, source, names))
            elif path is None:
                columns = load_frame(table, source, names)
            elif format_suffix(path) in _PARQUET_SUFFIXES:
                columns = load_parquet(table, path, Path(scratch, "table.parquet"), names)
            else:
                load = load_workbook if is_workbook else load_text if dialect.has_header else load_headerless
                columns = load(table, path, Path(scratch, "table.csv"), names)
            drop_incomplete(table, columns)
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
