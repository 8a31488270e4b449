"""Numbers and dates in text cells. A column has one spelling; if two fit and disagree, the user must choose.

Each spelling is an SQL expression for a cell's meaning, NULL where the cell does not fit.
"""

from collections.abc import Mapping

from tcomp.io.tables.source import Column, Table, literal

_GROUPING = " '\u00a0\u202f\u2019"
_MINUS = "\u2212"
_TEXT_MARK = "'"  # which our own CSV puts before a minus sign, so that no spreadsheet sees a formula
_DAYS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
    *("%A, %B %d, %Y", "%A, %d %B %Y"),
)
_MONTHS = ("%b-%y", "%b %y", "%b-%Y", "%b %Y", "%B %Y", "%m/%Y", "%Y-%m")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_LONG_FRACTION = r"(\d[.,]\d{6})(\d+)"
_CALENDAR = (
    *("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday", "january", "february", "march"),
    *("april", "may", "june", "july", "august", "september", "october", "november", "december"),
)


def number(cell: str, decimal: str) -> str:
    grouping = _GROUPING + ("," if decimal == "." else ".")
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)"
    pattern = rf"[+\-{_MINUS}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"
    plain = f"translate({cell}, {literal(decimal + _MINUS + grouping)}, '.-')"
    simple = f"regexp_full_match({cell}, '-?\\d+([{decimal}]\\d+)?')"  # a fast path, since translate is slow
    return (
        f"try_cast(CASE WHEN {simple} THEN replace({cell}, ',', '.')"
        f" WHEN regexp_full_match({cell}, {literal(pattern)}) THEN {plain} END AS DOUBLE)"
    )


def iso_date(cell: str) -> str:
    moment = (
        f"try_cast(regexp_replace({cell}, '([T ]\\d+:\\d+)(Z|[+-][\\d:]+)$', '\\1:00\\2') AS TIMESTAMPTZ)::TIMESTAMP"
    )
    return f"CASE WHEN regexp_full_match({cell}, '\\d{{4}}-\\d\\d?-\\d\\d?([T ]\\d.*)?') THEN {moment} END"


def beyond_microseconds(cell: str) -> str:
    """Return SQL for the digits of a time's fraction of a second after the sixth, without trailing zeros."""
    return f"rtrim(regexp_extract({cell}, '{_LONG_FRACTION}', 2), '0')"


def extra_nanoseconds(cell: str) -> str:
    """Return SQL for the nanoseconds that a timestamp or a duration has beyond its whole microseconds."""
    return f"rpad({beyond_microseconds(cell)}, 3, '0')::BIGINT"


def duration(cell: str) -> str:
    """Return SQL for the nanoseconds in a text such as `10 days`, `36:00:00`, or pandas' `-1 days +23:00:00`."""
    cell = f"ltrim({cell}, {literal(_TEXT_MARK)})"
    interval = f"try_cast(replace({_to_microseconds(cell)}, ' +', ' ') AS INTERVAL)"
    extra = f"{extra_nanoseconds(cell)} * CASE WHEN regexp_matches({cell}, '-[\\d:.]+$') THEN -1 ELSE 1 END"
    return (
        f"coalesce(try_cast(regexp_extract({cell}, '^(-?\\d+) ?(ns|nanoseconds?)$', 1) AS HUGEINT),"
        f" CASE WHEN regexp_matches({cell}, '[a-z:]') THEN (epoch({interval}) * 1e6)::HUGEINT * 1000 + {extra} END)"
    )


def clock(cell: str) -> str:
    return _parsed(cell, *_CLOCKS)


def month(cell: str) -> str:
    return _parsed(cell, *_MONTHS)


def calendar_name(cell: str) -> str:
    """Return SQL for the calendar position of a weekday or a month, named in full or by three letters."""
    lists = (list(_CALENDAR), [name[:3] for name in _CALENDAR])
    return f"coalesce({', '.join(f'list_position({names}, lower({cell}))' for names in lists)})"


def number_spelling(table: Table, column: Column, relation: str) -> str | None:
    """Return the spelling in which every cell of the column is a number, if there is one."""
    cell, given = column.sql, table.dialect.decimal or column.decimal
    spellings = {decimal: number(cell, decimal) for decimal in given or ".,"}
    # Points that group thousands come with semicolons between the cells, or with decimal commas in them.
    if not given and table.delimiter != ";" and not table.one(f"FROM {relation} WHERE contains({cell}, ',') LIMIT 1"):
        del spellings[","]
    return _unambiguous(table, column, relation, spellings, "decimal (--decimal)")


def date_spelling(table: Table, column: Column, relation: str) -> str | None:
    """Return the spelling in which every cell of the column is a date, if there is one."""
    iso = iso_date(column.sql)
    if not table.dialect.date_format and misfit(table, column, relation, iso) is None:
        return iso
    return _unambiguous(table, column, relation, date_spellings(table, column), "date_format (--date-format)")


def date_spellings(table: Table, column: Column) -> dict[str, str]:
    cell, given = column.sql, table.dialect.date_format
    text = _to_microseconds(cell)  # DuckDB would round the nanoseconds, which are added later
    spellings = {}
    for day in (given,) if given else _DAYS:
        moment = _parsed(text, day, *(f"{day} {time}" for time in _CLOCKS if "%H" not in day and "%I" not in day))
        # %Y also takes two digits, and 1.2.10 is more likely a version than a day.
        plausible = f"year({moment}) >= 1000" + (f" AND length({cell}) >= 8" if day == "%d.%m.%y" else "")
        spellings[day] = f"coalesce(CASE WHEN {plausible} THEN {moment} END, {iso_date(cell)})"
    return spellings


def likeliest_date(table: Table, column: Column, relation: str) -> tuple[str, float]:
    """Return the spelling of dates that fits the most of a sample of the cells, and the share that it fits."""
    sample = f"(FROM {relation} ORDER BY hash({column.sql}) LIMIT 1000)"
    dates = list(date_spellings(table, column).values())
    total, *fitting = table.totals(f"SELECT count(*), {', '.join(f'count({date})' for date in dates)} FROM {sample}")
    return dates[fitting.index(max(fitting))], max(fitting) / total


def misfit(table: Table, column: Column, relation: str, spelling: str) -> str | None:
    """Return the first cell that does not fit the spelling, or None if all fit."""
    found = table.one(f"SELECT {column.sql} FROM {relation} WHERE {spelling} IS NULL LIMIT 1")
    return str(found[0]) if found else None


def _to_microseconds(cell: str) -> str:
    return f"regexp_replace({cell}, '{_LONG_FRACTION}', '\\1')"


def _parsed(cell: str, *formats: str) -> str:
    return f"try_strptime({cell}, [{', '.join(map(literal, formats))}])::TIMESTAMP"


def _unambiguous(table: Table, column: Column, relation: str, spellings: Mapping[str, str], option: str) -> str | None:
    fitting = [(name, sql) for name, sql in spellings.items() if misfit(table, column, relation, sql) is None]
    if not fitting:
        return None
    (name, sql), *rivals = fitting
    for rival_name, rival in rivals:
        if found := table.one(f"SELECT {column.sql}, {sql}, {rival} FROM {relation} WHERE {sql} <> {rival} LIMIT 1"):
            one, other = (str(meaning).removesuffix(" 00:00:00").removesuffix(".0") for meaning in found[1:])
            raise table.fault(column, found[0], f"may be {one} or {other}; set {option} to {name!r} or {rival_name!r}")
    return sql
