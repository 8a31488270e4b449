"""Tables whose columns have types: data frames and Parquet files."""

from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from tcomp.errors import OperandTypeError
from tcomp.io.streams import reading
from tcomp.io.tables.source import (
    FINE_DURATION,
    Column,
    Place,
    Table,
    copy_cells,
    numbered,
    places_in,
)
from tcomp.io.tables.times import is_finer_than_microseconds

_IN_MICROSECONDS = ("INTERVAL", "TIMESTAMP WITH TIME ZONE")  # DuckDB's types for columns that may be finer


def load_frame(table: Table, frame: Any, names: Sequence[str]) -> list[Column]:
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
    return copy_cells(table, names, *_view_frame(table, frame, names), "false", "true", 0)


def _view_frame(table: Table, frame: Any, names: Sequence[str]) -> tuple[list[Place], list[str]]:
    """Make the named columns the view `source`, and return their places there and their types.

    Where DuckDB would drop the nanoseconds of a column of times, they are fetched from the frame through NumPy.
    """
    source = table.database.table("frame")
    # DuckDB renames columns that differ only in case, so the frame's own names come first.
    header = getattr(frame, "column_names", None) or list(getattr(frame, "columns", ())) or source.columns
    joined = numbered("frame", len(source.columns))
    selected, places, types = [], list[Place](), []
    for place, part in places_in(table, names, header):
        cell, type = f"frame.cell{place}", str(source.types[place])
        may_be_finer = type in _IN_MICROSECONDS and hasattr(frame, "shape")  # a stream cannot be read twice
        if may_be_finer and not part and is_finer_than_microseconds(times := np.asarray(frame[header[place]])):
            table.database.register(f"fine{place}", {"count": np.ascontiguousarray(times).view(np.int64)})
            joined += f" POSITIONAL JOIN fine{place}"
            count = f"CASE WHEN {cell} IS NOT NULL THEN fine{place}.count END"
            is_duration = times.dtype.kind == "m"
            cell, type = (count, FINE_DURATION) if is_duration else (f"make_timestamp_ns({count})", "TIMESTAMP_NS")
        selected.append(cell)
        places.append(Place(len(places), part))
        types.append(type)
    table.database.execute(f"CREATE VIEW source AS SELECT {', '.join(selected)} FROM {joined}")
    return places, types


def _plain_pandas(table: Table, frame: Any, names: Sequence[str]) -> Any:
    """Return only the named columns or index levels, with periods and intervals, which DuckDB lacks, as ordered text.

    Times get pandas' plain types, in UTC, since DuckDB drops the nanoseconds of objects and of times with a zone.
    """
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    frame = frame.take(sorted({place.number for place in places_in(table, names, frame.columns)}), axis=1)
    for place, dtype in enumerate(frame.dtypes):
        column = frame.iloc[:, place]
        held = getattr(dtype, "categories", column).infer_objects().dtype
        if held.name.startswith(("period", "interval")):
            frame.isetitem(place, column.astype("category").cat.rename_categories(str))
        elif held.kind in "mM":
            times = column.astype(held)
            frame.isetitem(place, times.dt.tz_convert(None) if getattr(held, "tz", None) else times)
    return frame


def load_parquet(table: Table, path: Path, link: Path, names: Sequence[str]) -> list[Column]:
    """Load a Parquet file. On POSIX it is read through a link, as DuckDB's path patterns cannot escape a backslash."""
    with reading(path):
        target = path.absolute()
        if os.name == "posix":
            link.symlink_to(target)
            target = link
        source = table.database.read_parquet(glob.escape(str(target)), hive_partitioning=False)
    source.create_view("source")
    places = places_in(table, names, source.columns)
    types = [str(source.types[place]) for place, _ in places]
    return copy_cells(table, names, places, types, "false", "true", 0)
