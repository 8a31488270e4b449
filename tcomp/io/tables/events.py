"""`from_table`, which turns a table of events into a labelled tensor."""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tcomp.arguments import mode_number, one_of
from tcomp.errors import LimitError, OptionError, ShapeError
from tcomp.io.integers import EXACT_BELOW, any_long
from tcomp.io.notices import counted, notify, notifying_once
from tcomp.io.request import cast, checked_dtype
from tcomp.io.tables import spellings
from tcomp.io.tables.aggregates import AGGREGATES, aggregated
from tcomp.io.tables.date_parts import UNIX_TIME, extracted
from tcomp.io.tables.modes import UNKNOWN, index_columns
from tcomp.io.tables.opening import opened
from tcomp.io.tables.source import FINE_DURATION, Column, Table, checked_dialect, listed
from tcomp.ir.limits import MAX_ORDER
from tcomp.processes.all_to_all import AllToAll
from tcomp.processes.joining import group_of
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import label_array
from tcomp.tensor.entries import Entries
from tcomp.tensor.hashing import hashed, scrambled
from tcomp.tensor.labels import are_equal, named
from tcomp.tensor.sparse_tensor import SparseTensor


def from_table(
    table: object,
    modes: Sequence[str | int],
    value: str | int | None = None,
    *,
    agg: Literal["sum", "mean", "count", "min", "max"] = "sum",
    labels: Sequence[ArrayLike | None] | None = None,
    same_labels: Sequence[str | int] | Sequence[Sequence[str | int]] = (),
    header: bool = True,
    sheet: str | int | None = None,
    dtype: DTypeLike | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    date_format: str | None = None,
    missing: Sequence[str] = (),
    comm: Any = None,
) -> SparseTensor:
    """Build a labelled tensor from a CSV, Parquet or .xlsx file, or from a pandas, Polars or Arrow table.

    The columns in `modes` become the modes, and "weekday(at)" is a part of the dates in the column "at".
    Rows with the same labels have their `value` combined by `agg`, or without a value are counted.
    `labels` fixes each mode's labels, usually to another tensor's; rows with other labels are dropped.
    The modes in `same_labels` share one index, as the two ends of an edge do; a list of lists gives several groups.
    With `header=False`, columns are given by their positions, from 0. `sheet` names one of a workbook's.
    The options from `delimiter` to `missing` are needed only where a message asks for them.
    With an MPI communicator, each process keeps a part of one file or gives its own table, and all get the same labels.
    """
    with (group := group_of(comm)).sharing_errors(), notifying_once(group):
        names = [str(name) for name in listed(modes)]
        if not names:
            raise OptionError("modes must name at least one column")
        if len(names) > MAX_ORDER:
            raise LimitError(f"modes names {len(names)} columns; the limit is {MAX_ORDER}")
        if one_of("agg", agg, AGGREGATES) not in ("sum", "count") and value is None:
            raise OptionError(f"agg={agg!r} needs value (--value), the column of which to take the {agg}")
        lists = [None] * len(names) if labels is None else listed(labels)
        given = [None if item is None else label_array(item) for item in lists]
        if len(given) != len(names) or any(item is not None and item.ndim != 1 for item in given):
            raise ShapeError(f"labels must have a list, or None, for each of the {counted(len(names), 'mode')}")
        groups = _groups(same_labels, names)
        value_type = checked_dtype(dtype)
        is_unix_time, is_count = date_format == UNIX_TIME, value is None or agg == "count"
        dialect = checked_dialect(
            delimiter, encoding, decimal, None if is_unix_time else date_format, missing, header, sheet
        )
        wanted = names if value is None else [*names, str(value)]
        if group.size > 1:
            group.agree({"modes, value, agg or same_labels": (wanted, agg, groups), "labels": _digest(given)})
            group.agree({"date_format": date_format, "dialect": dialect, "dtype": value_type})
        with opened(table, wanted, dialect, group) as (source, columns):
            columns = [extracted(source, column, is_unix_time) for column in columns]
            found, indices = _indexed(source, columns, groups, given)
            titles = [column.name for column in columns[: len(names)]]
            values = np.ones(len(indices[0])) if is_count else _values(source, columns[-1])
            may_round = not is_count and value_type is None and _has_long_integers(source, columns[-1], values)
            if group.size > 1:
                indices, values = _by_cell(source, indices, values)
        if date_format and not any(one.part for one in columns) and all(array.dtype.kind != "M" for array in found):
            raise OptionError(f"date_format {date_format!r} fits none of the columns {', '.join(titles)} in every row")
        if labels is not None:
            known = _known_rows(source, titles, indices)
            indices, values = [column[known] for column in indices], values[known]
        combined = aggregated(tuple(map(len, found)), indices, values, agg)
        sizes = np.abs(combined.values).max(initial=0) if agg in ("min", "max") else np.abs(values).sum()
        if value_type is not None and value_type.kind in "iu" and sizes >= EXACT_BELOW:
            raise LimitError(f"{source.name}: values are summed as float64, so whole ones must total less than 2**53")
        if group.any(may_round and (any_long(values) or any_long(combined.values))):
            notify(
                f"{source.name}: values are summed as float64, which may round the whole numbers of 2**53 or more here"
            )
        entries = Entries(combined.shape, combined.columns, cast(combined.values, value_type, source.name))
    return SparseTensor._of(entries, named(found, names if header else None))


def _digest(labels: Sequence[Array | None]) -> str:
    return hashlib.sha256(repr([None if array is None else array.tolist() for array in labels]).encode()).hexdigest()


def _by_cell(table: Table, indices: list[Array], values: Array) -> tuple[list[Array], Array]:
    """Bring each cell's rows to one process, in the file's order, so that they add up to the same bits as on one."""
    (rows,), group = table.arrays("SELECT row FROM cells ORDER BY row"), table.group
    delivery = AllToAll(group, scrambled(hashed(dict(enumerate(indices)), np.uint32)) % group.size)
    order = np.argsort(delivery.send(rows), kind="stable")
    return [delivery.send(column)[order] for column in indices], delivery.send(values)[order]


def _groups(same_labels: object, names: Sequence[str]) -> list[list[int]]:
    """Partition the modes into those that share their labels."""
    items = listed(same_labels)
    lists = items if all(isinstance(item, list | tuple) for item in items) else [items]
    groups = [[mode_number(mode, len(names), names, "a mode in same_labels") for mode in own] for own in lists]
    shared = [mode for group in groups for mode in group]
    if len(set(shared)) < len(shared) or any(len(group) < 2 for group in groups):
        raise OptionError(f"same_labels must list two or more modes together, and each only once, not {same_labels!r}")
    return groups + [[mode] for mode in range(len(names)) if mode not in shared]


def _indexed(
    table: Table, columns: Sequence[Column], groups: Sequence[Sequence[int]], given: Sequence[Array | None]
) -> tuple[list[Array], list[Array]]:
    """Return each mode's labels, and each mode's index of every row."""
    found: dict[int, tuple[Array, Array]] = {}
    for group in groups:
        fixed = [labels for mode in group if (labels := given[mode]) is not None]
        if not all(are_equal(fixed[0], labels) for labels in fixed):
            raise OptionError("labels gives different lists to modes that same_labels joins")
        labels, indices = index_columns(table, [columns[mode] for mode in group], fixed[0] if fixed else None)
        found |= {mode: (labels, own) for mode, own in zip(group, indices, strict=True)}
    return [found[mode][0] for mode in sorted(found)], [found[mode][1] for mode in sorted(found)]


def _values(table: Table, column: Column) -> Array:
    if column.type in ("INTERVAL", FINE_DURATION):
        raise table.error(f"{table.name}: column {column.name!r} holds durations; to sum them, divide them by a unit")
    number = spellings.number_spelling(table, column, "cells") if column.is_text else f"{column.sql}::DOUBLE"
    if number is None:
        point, comma = (spellings.number(column.sql, decimal) for decimal in ".,")
        if word := spellings.misfit(table, column, "cells", f"coalesce({point}, {comma})"):
            raise table.fault(column, word, "is not a number; if it means no value, list it in missing (--missing)")
        decimal = table.dialect.decimal or "."
        odd = spellings.misfit(table, column, "cells", spellings.number(column.sql, decimal)) or ""
        raise table.fault(column, odd, f"does not have the decimal mark {decimal!r}, and a column can have only one")
    (values,) = table.arrays(f"SELECT {number} FROM cells ORDER BY row")
    return np.asarray(values)


def _has_long_integers(table: Table, column: Column, values: Array) -> bool:
    """Return whether the column is written as integers whose total may be too large for float64 to hold exactly."""
    if column.type in ("FLOAT", "DOUBLE") or table.group.sum(float(np.abs(values).sum())) < EXACT_BELOW:
        return False
    has_exponent = table.one(f"FROM cells WHERE regexp_matches({column.sql}::VARCHAR, '[eE]') LIMIT 1")
    return not has_exponent and bool((values == np.trunc(values)).all())


def _known_rows(table: Table, names: Sequence[str], indices: Sequence[Array]) -> Array:
    unknown = np.array([column == UNKNOWN for column in indices])
    known = np.asarray(~unknown.any(axis=0))
    total, kept, *counts = table.group.sum(np.array([len(known), known.sum(), *unknown.sum(axis=1)])).tolist()
    if kept < total:
        where = ", ".join(f"{n:,} in {name!r}" for name, n in zip(names, counts, strict=True) if n)
        notify(f"{table.name}: dropped {total - kept:,} of {counted(total, 'row')} for an unknown label ({where})")
    return known
