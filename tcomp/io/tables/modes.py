"""One column as one mode: its labels in their natural order, and each row's index among them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np

from tcomp.errors import OptionError
from tcomp.io.notices import notify, quoted
from tcomp.io.tables import spellings, times
from tcomp.io.tables.source import FINE_DURATION, Column, Table
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import nanoseconds

UNKNOWN = -1  # the index of a cell that is not among the given labels


def index_columns(table: Table, columns: Sequence[Column], given: Array | None) -> tuple[Array, list[Array]]:
    """Return the labels that these columns share, and for each column the index of every row.

    Each distinct cell is parsed once, as a row of the table `words`.
    """
    column, cell = columns[0], columns[0].sql
    if len({other.type for other in columns}) > 1:
        column = _with_common_type(table, columns)
    distinct = " UNION ".join(f"SELECT DISTINCT {other.sql} FROM cells" for other in columns)
    if table.group.size > 1:  # With the same words, the processes find the same labels.
        texts = table.group.allgather(table.arrays(f"SELECT {cell}::VARCHAR FROM ({distinct})")[0])
        table.database.register("texts", {"text": np.concatenate(texts)})
        distinct = f"SELECT DISTINCT text::VARCHAR::{table.database.sql(distinct).types[0]} AS {cell} FROM texts"
    table.database.execute(
        f"CREATE OR REPLACE TABLE words AS SELECT {cell}, row_number() OVER (ORDER BY {cell}) - 1 AS word"
        f" FROM ({distinct}) ORDER BY word"
    )
    if given is not None:
        labels, indices = given, _look_up(table, column, given)
    elif column.is_text:
        labels, indices = _text_labels(table, column)
    else:
        labels = _typed_labels(table, column)
        indices = np.arange(len(labels))
    # Narrow types are sorted faster, and take half the memory.
    type, dtype = ("INTEGER", np.int32) if max(len(indices), len(labels)) < 2**31 else ("BIGINT", np.int64)
    join = f"SELECT word::{type} FROM cells JOIN words ON cells.{{}} = words.{cell} ORDER BY row"
    return labels, [indices.astype(dtype)[table.arrays(join.format(other.sql))[0]] for other in columns]


def _with_common_type(table: Table, columns: Sequence[Column]) -> Column:
    """Convert the columns to the one type that holds them all, and return the first."""
    both = " UNION ALL ".join(f"SELECT {column.sql} FROM cells" for column in columns)
    type = str(table.database.sql(both).types[0])
    if type == "VARCHAR" and not all(column.is_text or column.type.startswith("ENUM") for column in columns):
        kinds = " and ".join(f"{column.name!r} ({column.type})" for column in columns)
        raise table.error(f"{table.name}: {kinds} cannot have the same labels, since their types differ")
    for column in columns:
        table.database.execute(f"ALTER TABLE cells ALTER {column.sql} TYPE {type}")
    return replace(columns[0], type=type)


def _each_word(table: Table, meaning: str) -> Array:
    return table.arrays(f"SELECT {meaning} FROM words ORDER BY word")[0]


def _typed_words(table: Table, column: Column) -> Array:
    words = _each_word(table, f"{column.sql}::DOUBLE" if column.type.startswith("DECIMAL") else column.sql)
    return words.view("timedelta64[ns]") if column.type == FINE_DURATION else words


def _typed_labels(table: Table, column: Column) -> Array:
    labels = times.coarsened(_typed_words(table, column))
    if (labels[1:] == labels[:-1]).any():  # long decimals that float64 cannot tell apart
        return _each_word(table, f"{column.sql}::VARCHAR")
    return labels


def _timestamps(table: Table, column: Column, date: str) -> Array | None:
    """Return the words as datetime64, or None if no single unit holds them all exactly."""
    if table.one(f"FROM words WHERE length({spellings.beyond_microseconds(column.sql)}) > 3 LIMIT 1"):
        return None
    return times.with_nanoseconds(_each_word(table, date), _each_word(table, spellings.extra_nanoseconds(column.sql)))


def _text_labels(table: Table, column: Column) -> tuple[Array, Array]:
    """Return a text column's sorted labels, and each word's index. A file's text becomes numbers or dates if exact."""
    cell, untyped = column.sql, table.delimiter is not None
    datelike = table.dialect.date_format or table.one(rf"FROM words WHERE regexp_matches({cell}, '\d\D+\d') LIMIT 1")
    date = spellings.date_spelling(table, column, "words") if datelike else None
    if date and (untyped or table.dialect.date_format) and (moments := _timestamps(table, column, date)) is not None:
        return np.unique(times.coarsened(moments), return_inverse=True)
    integer = f"try_cast({cell} AS BIGINT)"
    if untyped and not table.one(f"FROM words WHERE {integer}::VARCHAR IS DISTINCT FROM {cell} LIMIT 1"):
        return np.unique(_each_word(table, integer), return_inverse=True)
    number = spellings.number_spelling(table, column, "words")
    if number and untyped:
        typed = f"replace({cell}, ',', '.')" if table.delimiter != "," or table.dialect.decimal else cell
        if not table.one(f"FROM words WHERE {number}::VARCHAR NOT IN ({typed}, {typed} || '.0') LIMIT 1"):
            return np.unique(_each_word(table, number), return_inverse=True)
    if datelike and not date and not number:
        _notify_if_nearly_dates(table, column)
    if untyped:
        _notify_if_only_case_differs(table, column)
        _notify_if_totals(table, column)
    keys = [number or spellings.number(cell, "."), date or spellings.iso_date(cell), spellings.clock(cell), cell]
    for place_in_time in (
        spellings.duration(cell),
        spellings.clock(cell),
        spellings.calendar_name(cell),
        spellings.month(cell),
    ):
        if spellings.misfit(table, column, "words", place_in_time) is None:
            keys = [place_in_time, cell]
    labels, words = table.arrays(f"SELECT {cell}, word FROM words ORDER BY {', '.join(keys)}")
    return labels, np.argsort(words)


def _notify_if_nearly_dates(table: Table, column: Column) -> None:
    date, share = spellings.likeliest_date(table, column, "words")
    if share >= 0.5:
        odd = spellings.misfit(table, column, "words", date) or ""
        notify(
            f"{table.name}: column {column.name!r} is taken as text, since {quoted(odd)} is not a date like the rest"
        )


def _notify_if_only_case_differs(table: Table, column: Column) -> None:
    cell = column.sql
    pairs = f"SELECT min({cell}), max({cell}) FROM words GROUP BY lower({cell}) HAVING count(*) > 1 ORDER BY 1 LIMIT 1"
    if pair := table.one(pairs):
        example = " and ".join(map(quoted, pair))
        notify(f"{table.name}: column {column.name!r} keeps apart labels that differ only in case, such as {example}")


def _notify_if_totals(table: Table, column: Column) -> None:
    is_total = f"regexp_full_match({column.sql}, '(?i)(grand |sub-?)?totals?:?')"
    if found := table.one(f"SELECT {column.sql} FROM words WHERE {is_total} LIMIT 1"):
        advice = "if it sums the other rows, list it in missing (--missing)"
        notify(f"{table.name}: {quoted(found[0])} in column {column.name!r} was kept as a label; {advice}")


def _look_up(table: Table, column: Column, labels: Array) -> Array:
    """Return each word's index in `labels`, parsing the word as the type that the labels have."""
    if labels.dtype.kind == "O" and all(isinstance(label, timedelta) for label in labels):
        labels = np.array([getattr(label, "asm8", label) for label in labels], "timedelta64")  # pandas' asm8 keeps ns
    if labels.dtype.kind in "mM":
        keys, words = nanoseconds(labels), _words_in_nanoseconds(table, column, labels.dtype.kind)
    else:
        keys = labels.tolist() if labels.dtype.kind in "biuf" else [str(label) for label in labels]
        words = _words_as(table, column, labels.dtype.kind).tolist()
    places = {key: place for place, key in enumerate(keys)}
    if len(places) < len(labels):
        raise OptionError(f"the labels given for column {column.name!r} are not all different")
    places.pop(None, None)  # a word that is no time at all must not match a label that is NaT
    return np.array([places.get(word, UNKNOWN) for word in words], np.int64)


def _words_as(table: Table, column: Column, kind: str) -> Array:
    """Return the words as numbers of this NumPy `kind`, or as text if the kind is not numeric."""
    cell = column.sql
    if kind == "b":
        return _each_word(table, f"try_cast({cell} AS BOOLEAN)")
    if kind not in "iuf":
        as_double = column.type.startswith("DECIMAL") and _typed_labels(table, column).dtype.kind == "f"
        return _each_word(table, f"{cell}::DOUBLE::VARCHAR" if as_double else f"{cell}::VARCHAR")
    if not column.is_text:
        return _typed_words(table, column)
    number = spellings.number_spelling(table, column, "words") or spellings.number(cell, ".")
    if kind == "f":
        return _each_word(table, number)
    # A double would round long identifiers into each other.
    integer = "UBIGINT" if kind == "u" else "BIGINT"
    exact = f"CASE WHEN regexp_full_match({cell}, '[+-]?\\d+') THEN try_cast({cell} AS {integer}) END"
    return _each_word(table, f"coalesce({exact}, CASE WHEN {number} % 1 = 0 THEN try({number}::{integer}) END)")


def _words_in_nanoseconds(table: Table, column: Column, kind: str) -> list[Any]:
    """Return the words as timestamps ("M") or durations ("m") in nanoseconds, with None where one does not parse."""
    cell = column.sql
    if not column.is_text:
        words = _typed_words(table, column)
        if words.dtype.kind == kind:
            return nanoseconds(words)
    text = f"{cell}::VARCHAR"
    if kind == "m":
        count = spellings.duration(text)
    else:
        date = column.is_text and spellings.date_spelling(table, column, "words")
        count = f"epoch_us({date or spellings.iso_date(text)})::HUGEINT * 1000 + {spellings.extra_nanoseconds(text)}"
    # NumPy has no type for these long integers, so they leave DuckDB as text.
    exact = f"CASE WHEN length({spellings.beyond_microseconds(text)}) <= 3 THEN ({count})::VARCHAR END"
    return [digits and int(digits) for digits in _each_word(table, exact).tolist()]
