"""One type for each column, where every process has a data frame of its own and has inferred the types by itself."""

import re
from dataclasses import replace

from tcomp.errors import OperandError
from tcomp.io.tables.source import FINE_DURATION, Column, Table, literal

_FAMILIES = r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL.*", r"DATE|TIMESTAMP(_\w+)?", r"VARCHAR|ENUM.*"


def agreed_columns(table: Table, own: list[Column]) -> list[Column]:
    """Convert `cells` to the types that the frames would have if they were joined. With no frame, `own` is empty."""
    frames = table.group.allgather([(one, table.arrays(f"SELECT count({one.sql}) FROM cells")[0][0]) for one in own])
    if not (frames := [frame for frame in frames if frame]):
        raise OperandError("every process gave None as its table")
    # A column with no cell filled has whatever type its library gives to nothing.
    columns = [
        _common(table, [one for one, count in each if count] or [each[0][0]]) for each in zip(*frames, strict=True)
    ]
    if not own:
        declared = ", ".join(f"{column.sql} {_stored(column.type)}" for column in columns)
        table.database.execute(f"CREATE TABLE cells (row BIGINT, {declared}, overflows BOOLEAN, filled BOOLEAN)")
    for before, column in zip(own, columns, strict=False):
        if before.type != column.type:
            table.database.execute(f"ALTER TABLE cells ALTER {column.sql} TYPE {_stored(column.type)}")
    return columns


def _stored(type: str) -> str:
    return "BIGINT" if type == FINE_DURATION else type


def _common(table: Table, columns: list[Column]) -> Column:
    first, types = columns[0], list(dict.fromkeys(column.type for column in columns))
    if len(types) == 1:
        return first
    if all(type.startswith("ENUM") for type in types):
        return replace(first, type=_categories(table, first.name, types))
    if not any(all(re.fullmatch(family, type, re.DOTALL) for type in types) for family in _FAMILIES):
        found = " and ".join(dict.fromkeys(type.partition("(")[0] for type in types))
        raise OperandError(
            f"column {first.name!r} has the types {found} on different processes; give it the same on all"
        )
    joined = table.database.sql(" UNION ALL ".join(f"SELECT NULL::{type}" for type in types))
    return replace(first, type=str(joined.types[0]))


def _categories(table: Table, name: str, types: list[str]) -> str:
    """Categories that were inferred are sorted, and so is their union. Any other order is the user's, and is kept."""
    lists = [table.arrays(f"SELECT unnest(enum_range(NULL::{type}))")[0].tolist() for type in types]
    is_inferred = all(own == sorted(own) for own in lists)
    merged = sorted(set().union(*lists)) if is_inferred else max(lists, key=len)
    if any(list(filter(set(own).__contains__, merged)) != own for own in lists):
        raise OperandError(f"the categories of column {name!r} differ between processes; give it the same on all")
    return f"ENUM({', '.join(map(literal, merged))})"
