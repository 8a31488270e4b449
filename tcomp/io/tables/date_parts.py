"""Columns that are a part of another column's dates, such as `weekday(at)`."""

from dataclasses import replace

from tcomp.io.tables import spellings
from tcomp.io.tables.source import DATE_PARTS, Column, Table

UNIX_TIME = "%s"  # as `date_format`; DuckDB's strptime lacks it
_UNIX_SECONDS_BELOW = 1e11  # the year 5138; a larger count is in a finer unit


def extracted(table: Table, column: Column, is_unix_time: bool) -> Column:
    """Replace the column's cells by the part of their dates that it asks for, if any."""
    if column.part is None:
        return column
    template, type = DATE_PARTS[column.part]
    if column.type == "DATE" or column.type.startswith("TIMESTAMP"):
        moment = f"{column.sql}::TIMESTAMP"
    else:
        table.database.execute(f"ALTER TABLE cells ALTER {column.sql} TYPE VARCHAR")
        moment = _moment(table, column, is_unix_time)
    table.database.execute(f"ALTER TABLE cells ALTER {column.sql} TYPE {type} USING {template.format(moment)}")
    return replace(column, type=type)


def _moment(table: Table, column: Column, is_unix_time: bool) -> str:
    """Return the spelling of a text column's dates, or raise an error that names a cell which is not one."""
    if is_unix_time:
        seconds = f"try_cast({column.sql} AS DOUBLE)"
        moment = f"CASE WHEN abs({seconds}) < {_UNIX_SECONDS_BELOW} THEN to_timestamp({seconds})::TIMESTAMP END"
        if word := spellings.misfit(table, column, "cells", moment):
            raise table.fault(column, word, "is not a date in seconds since 1970")
        return moment
    if date := spellings.date_spelling(table, column, "cells"):
        return date
    if column.part == "hour" and spellings.misfit(table, column, "cells", spellings.clock(column.sql)) is None:
        return spellings.clock(column.sql)
    word = spellings.misfit(table, column, "cells", spellings.likeliest_date(table, column, "cells")[0]) or ""
    example = f"to {UNIX_TIME!r} for seconds since 1970, or '%Y%m%d'" if word.isdigit() else "such as '%d/%m/%Y'"
    raise table.fault(column, word, f"is not a date; list it in missing, or set date_format (--date-format), {example}")
