"""One column as one mode: its labels in their natural order, and each row's index among them."""

import numpy as np

from tcomp.errors import OptionError
from tcomp.formats.arrays import Array
from tcomp.io.notices import notify, quoted
from tcomp.io.tables import spellings
from tcomp.io.tables.source import Column, Table

UNKNOWN = -1  # the index of a cell that is not among the given labels


def index_column(table: Table, column: Column, given: Array | None) -> tuple[Array, Array]:
    """The labels, and each row's index. Meanings are worked out once for each distinct cell, in the table `words`."""
    cell = column.sql
    table.database.execute(
        f"CREATE OR REPLACE TABLE words AS SELECT {cell}, row_number() OVER (ORDER BY {cell}) - 1 AS word"
        f" FROM (SELECT DISTINCT {cell} FROM cells) ORDER BY word"
    )
    if given is not None:
        labels, indices = given, _look_up(table, column, given)
    elif column.is_text:
        labels, indices = _text_labels(table, column)
    else:
        labels = _coarsened(_each_word(table, cell))
        indices = np.arange(len(labels))
    (words,) = table.arrays(f"SELECT word FROM cells JOIN words USING ({cell}) ORDER BY row")
    return labels, indices[words]


def _each_word(table: Table, meaning: str) -> Array:
    return table.arrays(f"SELECT {meaning} FROM words ORDER BY word")[0]


def _text_labels(table: Table, column: Column) -> tuple[Array, Array]:
    """A file's cells become numbers or dates where nothing is lost. Other text stays as it is, and is only ordered."""
    cell, untyped = column.sql, table.delimiter is not None
    datelike = table.dialect.date_format or table.one(rf"FROM words WHERE regexp_matches({cell}, '\d\D+\d') LIMIT 1")
    date = spellings.date_spelling(table, column, "words") if datelike else None
    if date and (untyped or table.dialect.date_format):
        return np.unique(_coarsened(_each_word(table, date)), return_inverse=True)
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
    keys = [number or spellings.number(cell, "."), date or spellings.iso_date(cell), spellings.clock(cell), cell]
    for place_in_calendar in (spellings.calendar_name(cell), spellings.month(cell)):
        if spellings.misfit(table, column, "words", place_in_calendar) is None:
            keys = [place_in_calendar, cell]
    labels, words = table.arrays(f"SELECT {cell}, word FROM words ORDER BY {', '.join(keys)}")
    return labels, np.argsort(words)


def _notify_if_nearly_dates(table: Table, column: Column) -> None:
    sample = "(FROM words ORDER BY hash(word) LIMIT 1000)"
    dates = list(spellings.date_spellings(table, column).values())
    total, *fitting = table.one(f"SELECT count(*), {', '.join(f'count({date})' for date in dates)} FROM {sample}")
    if 2 * max(fitting) >= total:
        odd = spellings.misfit(table, column, "words", dates[fitting.index(max(fitting))]) or ""
        notify(
            f"{table.name}: column {column.name!r} is taken as text, since {quoted(odd)} is not a date like the rest"
        )


def _notify_if_only_case_differs(table: Table, column: Column) -> None:
    cell = column.sql
    pairs = f"SELECT min({cell}), max({cell}) FROM words GROUP BY lower({cell}) HAVING count(*) > 1 ORDER BY 1 LIMIT 1"
    if pair := table.one(pairs):
        example = " and ".join(map(quoted, pair))
        notify(f"{table.name}: column {column.name!r} keeps apart labels that differ only in case, such as {example}")


def _coarsened(labels: Array) -> Array:
    """Moments in the longest unit that loses nothing, so that a day prints as a day."""
    for unit in ("D", "m", "s") if labels.dtype.kind == "M" else ():
        if ((coarse := labels.astype(f"datetime64[{unit}]")) == labels).all():
            return coarse
    return labels


def _look_up(table: Table, column: Column, labels: Array) -> Array:
    """Each word's index in `labels`, reading the word as whatever the labels are."""
    cell, kind = column.sql, labels.dtype.kind
    if kind == "M":
        date = column.is_text and (spellings.date_spelling(table, column, "words") or spellings.iso_date(cell))
        meaning, labels = date or f"try_cast({cell} AS TIMESTAMP)", labels.astype("datetime64[us]")
    elif kind in "iuf" and column.is_text:
        number = spellings.number_spelling(table, column, "words") or spellings.number(cell, ".")
        # A double would round long identifiers into each other.
        exact = f"CASE WHEN regexp_full_match({cell}, '[+-]?\\d+') THEN try_cast({cell} AS BIGINT) END"
        meaning = (
            number if kind == "f" else f"coalesce({exact}, CASE WHEN {number} % 1 = 0 THEN try({number}::BIGINT) END)"
        )
    elif kind in "biuf":
        meaning = f"try_cast({cell} AS BOOLEAN)" if kind == "b" else cell
    else:
        meaning, labels = f"{cell}::VARCHAR", np.array([str(label) for label in labels], object)
    places = {label: place for place, label in enumerate(labels.tolist())}
    if len(places) < len(labels):
        raise OptionError(f"the labels given for column {column.name!r} are not all different")
    return np.array([places.get(word, UNKNOWN) for word in _each_word(table, meaning).tolist()], np.int64)
