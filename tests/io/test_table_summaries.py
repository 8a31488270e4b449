"""`agg`, and the parts of dates as modes."""

import datetime

import numpy as np
import pytest

import tcomp
from tcomp.cli import main
from tcomp.errors import FileFormatError, OptionError

pytest.importorskip("duckdb")

SALES = """shop,at,sales
Elm,2024-12-30 10:15,4
Elm,2024-02-04 09:00,-1
Oak,2024-10-04 23:59,0
Elm,2024-12-30 10:45,3
"""
DATES = [datetime.date(2024, 2, 4), datetime.date(2024, 10, 4), datetime.date(2024, 12, 30)]
PARTS = {
    "year(at)": [2024],
    "month(at)": [2, 10, 12],
    "week(at)": [1, 5, 40],
    "day(at)": [4, 30],
    "date(at)": DATES,
    "weekday(at)": ["Mon", "Fri", "Sun"],
    "Hour( AT )": [9, 10, 23],
}


@pytest.fixture
def table(tmp_path):
    def written(text=SALES):
        (path := tmp_path / "sales.csv").write_text(text)
        return path

    return written


@pytest.mark.parametrize(
    ("agg", "values"),
    [("sum", [7, -1, 0]), ("mean", [3.5, -1, 0]), ("count", [2, 1, 1]), ("min", [3, -1, 0]), ("max", [4, -1, 0])],
)
def test_rows_are_combined(table, agg, values):
    tensor = tcomp.from_table(table(), ["shop", "weekday(at)"], "sales", agg=agg)
    assert (tensor.coords.tolist(), tensor.values.tolist()) == ([[0, 0, 1], [0, 2, 1]], values)


@pytest.mark.parametrize("source", ["csv", "pandas", "polars"])
def test_each_part_is_in_its_natural_order(table, source):
    given = table()
    if source != "csv":
        dates = {"parse_dates": ["at"]} if source == "pandas" else {"try_parse_dates": True}
        given = pytest.importorskip(source).read_csv(given, **dates)
    tensor = tcomp.from_table(given, list(PARTS))
    assert dict(zip(tensor.mode_names, (mode.tolist() for mode in tensor.labels), strict=True)) == PARTS
    assert tensor[0, 2, 0, 1, 2, 0, 1] == 2


@pytest.mark.parametrize(
    ("text", "options", "hours"),
    [
        ("hour(at),at\n3,2024-01-01 10:00\n", {}, [3]),
        ("at\n1:30 PM\n7:05 AM\n", {}, [7, 13]),
        ("at\n2024-01-01T10:00+02:00\n", {}, [8]),
        ("at\n01/02/2024 17:00\n", {"date_format": "%d/%m/%Y"}, [17]),
        ("at\n978300760\n", {"date_format": "%s"}, [22]),
        ("at\n2024-01-01 10:00\n", {"labels": [range(24)]}, list(range(24))),
    ],
)
def test_hours_come_from_any_spelling(table, text, options, hours):
    tensor = tcomp.from_table(table(text), ["hour(at)"], **options)
    assert tensor.labels[0].tolist() == hours
    assert tensor.values.sum() == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "options", "error", "message"),
    [
        (SALES + "Elm,soon,1\n", {}, FileFormatError, "row 5: 'soon' in column 'day.at.' is not a date"),
        ("at\n978300760\n", {}, FileFormatError, "'%s' for seconds since 1970"),
        ("at\n978300760000\n", {"date_format": "%s"}, FileFormatError, "not a date in seconds"),
        ("at\n01/02/2024\n", {}, FileFormatError, "may be 2024-02-01 or 2024-01-02"),
        (SALES, {"modes": ["minute(at)"]}, FileFormatError, "the parts of a date are year"),
        (SALES, {"modes": ["day(at)", "DAY(at)"]}, OptionError, "twice"),
        (SALES, {"agg": "mean"}, OptionError, "needs value"),
        (SALES, {"agg": "median"}, OptionError, "agg must be one of"),
    ],
)
def test_a_fault_is_named(table, text, options, error, message):
    with pytest.raises(error, match=message):
        tcomp.from_table(table(text), **{"modes": ["day(at)"]} | options)


def test_the_command_line_takes_both(table, tmp_path):
    flags = ["--modes", "shop,month(at)", "--value", "sales", "--agg", "mean"]
    assert not main(["convert", str(table()), str(tmp_path / "sales.tcomp"), *flags])
    tensor = tcomp.read(tmp_path / "sales.tcomp")
    assert tensor.mode_names == ("shop", "month(at)")
    np.testing.assert_array_equal(tensor.todense(), [[-1, 0, 3.5], [0, 0, 0]])
