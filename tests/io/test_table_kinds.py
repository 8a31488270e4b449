"""Tables without a header, workbooks and grids."""

from datetime import datetime, time, timedelta

import numpy as np
import pytest

import tcomp
from tcomp.cli import main
from tcomp.errors import FileFormatError, OptionError, ShapeError
from tcomp.io.notices import DataWarning

pytest.importorskip("duckdb")
pytest.importorskip("xarray")
openpyxl = pytest.importorskip("openpyxl")
pytestmark = pytest.mark.filterwarnings("error::tcomp.io.notices.DataWarning")


def contents(tensor):
    return [labels.tolist() for labels in tensor.labels], tensor.todense().tolist()


@pytest.fixture
def book(tmp_path):
    def make(**sheets):
        workbook = openpyxl.Workbook()  # Its first sheet stays empty.
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return make


@pytest.mark.parametrize(
    "text",
    [
        "7,b,1.5\n3,a,2\n",
        "7;b;1,5\r\n3;a;2,0",
        "\ufeff# from, to\n% weighted\n7\tb\t1.5\n \n3\ta\t2\n# the end\n",
        "  7  b\t1.5 \n  3 a  2\n",
        "7::b::1.5\n3::a::2\n",
        '"7", "b", 1.5\n3, a, 2\n',
        '"7"\t"b"\t1.5\n3\t"a"\t2\n',
        "2\n7 b 1.5\n3 a 2\n",
        "sep=;\r\n7;b;1,5\r\n3;a;2\r\n\x1a",
    ],
)
def test_a_table_without_a_header(file, text):
    tensor = tcomp.from_table(file(text, "t.txt"), [0, 1], 2, header=False)
    assert contents(tensor) == ([[3, 7], ["a", "b"]], [[2, 0], [0, 1.5]])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a b\nNew York c\n", "Line: 2"),
        ("a,b,c\nd,e\n", "Line: 2"),
        ("1 2 3,5\n1 3 4,5\n", "',' or ' '; set delimiter"),
        ("a\nb\n", "1 column, so no 2nd"),
        ("# nothing\n", "empty"),
    ],
)
def test_doubtful_rows_are_refused(file, text, problem):
    with pytest.raises(FileFormatError, match=problem):
        tcomp.from_table(file(text, "t.txt"), [0, 1], header=False)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("from to\n1 2\n2 3\n", "like a header"),
        ("#tag 1\nx 2\n", "as comments"),
        ("3\n1 2\n2 3\n", "'3' above the 2 rows"),
        ("a x\nb x\nTOTAL x\n", "'TOTAL'.*--missing"),
    ],
)
def test_doubtful_lines_are_named(file, text, doubt):
    with pytest.warns(DataWarning, match=doubt):
        tcomp.from_table(file(text, "t.txt"), [0, 1], header=False)


@pytest.mark.parametrize("delimiter", ["\t", "::"])
@pytest.mark.parametrize("names", [['"a', 'b"', "c"], ['"a"@en', '"b"', "c"]])
def test_stray_quotes_swallow_no_rows(file, names, delimiter):
    path = file("".join(f"{name}{delimiter}1\n" for name in names), "t.txt")
    with pytest.warns(DataWarning, match="quotes were kept"):
        assert contents(tcomp.from_table(path, [0], 1, header=False)) == ([names], [1, 1, 1])


def test_a_lone_column_has_no_count_above_it(file):
    assert contents(tcomp.from_table(file("2\n5\n5\n", "t.txt"), [0], header=False)) == ([[2, 5]], [1, 2])


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?"])
def test_a_spreadsheets_error_is_no_comment(file, error):
    path = file(f"1 2\n{error} 3\n#NUMBERS end here\n")
    for values in (True, False):
        with pytest.raises(FileFormatError, match="line 2"):
            tcomp.read(path, values=values)
    with pytest.raises(FileFormatError, match="data row 2"):
        tcomp.from_table(file(f"1 2\n{error} 3\n", "t.txt"), [1], 0, header=False)


def test_same_labels(file):
    path = file("head,link,tail\n10,r,9\n9,s,x\n", "t.csv")
    tensor = tcomp.from_table(path, ["head", "link", "tail"], same_labels=["head", 2])
    assert tensor.labels[0].tolist() == tensor.labels[2].tolist() == ["9", "10", "x"]
    assert tensor.coords.T.tolist() == [[0, 1, 2], [1, 0, 0]]
    given = tcomp.from_table(path, ["head", "tail"], same_labels=[[0, 1]], labels=[None, ["x", "10", "9"]])
    assert given.coords.T.tolist() == [[1, 2], [2, 0]]
    for wrong in ([0], [0, 0], [0, 2]):
        with pytest.raises(OptionError, match="same_labels"):
            tcomp.from_table(path, ["head", "tail"], same_labels=wrong)


def test_same_labels_across_types():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {"a": np.int8([1, 2]), "b": [2, 300], "c": pandas.Categorical(["y", "z"]), "d": ["x", "y"]}
    )
    tensor = tcomp.from_table(frame, list("abcd"), same_labels=[[0, 1], [2, 3]])
    assert contents(tensor)[0] == [[1, 2, 300]] * 2 + [["x", "y", "z"]] * 2
    assert tensor.coords.T.tolist() == [[0, 1, 1, 0], [1, 2, 2, 1]]


def test_coordinates_without_values(file):
    tensor = tcomp.read(file("2 3\n1 1\n2 1\n"), values=False)
    assert tensor.todense().tolist() == [[1, 0, 0], [1, 0, 1]]
    with pytest.raises(OptionError, match="values=False"):
        tcomp.read(file("sptensor\n1\n2\n1\n1 1\n"), values=False)


def test_a_workbook_gives_the_tensor_of_its_csv(book, file):
    names = ["shop", "at", "opens", "took", "code", "sales"]
    path = book(
        Notes=[["Nothing to see"]],
        January=[
            ["Sales in January"],
            [],
            [None, *names],
            [None, 12, datetime(2024, 1, 2), time(7), timedelta(hours=36), "007", 1.25, None, "a remark"],
            [],
            [None, *names],
            [None, "12 ", "2024-01-15", time(13, 30), timedelta(hours=2), 8, "3"],
        ],
    )
    text = "12,2024-01-02,07:00:00,36:00:00,007,1.25\n12,2024-01-15,13:30:00,2:00:00,8,3\n"
    csv = file(",".join(names) + "\n" + text, "t.csv")
    modes = [*names[:-1], "weekday(at)"]
    assert contents(tcomp.from_table(path, modes, "sales")) == contents(tcomp.from_table(csv, modes, "sales"))


def test_a_carriage_return_in_a_workbook_is_a_line_end(book):
    path = book(A=[["x"], ["a_x000D_"], ["a"], ["b_x000D_\nc"]])
    assert contents(tcomp.from_table(path, ["x"])) == ([["a", "b\nc"]], [2, 1])


def test_sheets_are_listed(book):
    path = book(A=[["x", "y"], [1, 2]], B=[["x"], [3], [4]])
    with pytest.raises(OptionError, match=r"'A' \(2 x 2\), 'B' \(3 x 1\).*--sheet"):
        tcomp.from_table(path, ["x"])
    assert tcomp.from_table(path, ["x"], sheet="B").labels[0].tolist() == [3, 4]
    assert tcomp.from_table(book(A=[["u", 2]]), [0], 1, header=False).values.tolist() == [2]


def test_true_numbers_do_not_depend_on_the_decimal_mark(book):
    path = book(A=[["x", "y"], ["a", 1.234], ["b", "2,5"]])
    with pytest.raises(FileFormatError, match="decimal"):
        tcomp.from_table(path, ["x"], "y")
    assert tcomp.from_table(path, ["x"], "y", decimal=",").values.tolist() == [1.234, 2.5]


def test_formulas_are_not_run_and_errors_are_named(book):
    with pytest.warns(DataWarning, match="dropped 1"):
        assert tcomp.from_table(book(A=[["x", "y"], ["a", 1], ["b", "=1+1"]]), ["x"], "y").nnz == 1
    with pytest.raises(FileFormatError, match="'#DIV/0!' in column 'y'"):
        tcomp.from_table(book(A=[["x", "y"], ["a", "#DIV/0!"]]), ["x"], "y")


GRID = [[1.5, np.nan], [3, 4]]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (",250,255\n300.5,1.5,\n301,3,4\n", {}),
        ('"250" "255"\n"300.5" 1.5 NA\n"301" 3 4\n', {"missing": ["NA"]}),
        ("\ufeffA scan\r\n\r\nEm/Ex\t250.0\t255.0\t\r\n300.50\t1.5\t-999\t\r\n301\t3\t4\t\r\n", {"missing": [-999]}),
        (";250;255\n300,5;1,5;\n301;3;4\n", {"decimal": ","}),
        ("Blank\t250\t255\nnm\t\t\nNormalized by 7\t\t\n300.5\t1.5\t\n301\t3\t4\nEnd\n", {}),
    ],
)
def test_grids(file, text, options):
    stack = tcomp.from_grids([file(text, "b.csv"), file(text, "a.csv")], **options)
    assert [stack[dim].values.tolist() for dim in stack.dims] == [["b", "a"], [300.5, 301], [250, 255]]
    np.testing.assert_array_equal(stack, [GRID, GRID])


def test_settings_above_a_grid_are_skipped(file):
    stack = tcomp.from_grids([file("Sample:\tlake\nData points\nSlit:\t5\n\t1\t2\t3\n7\t4\t5\t6\n8\t\t\t\n", "a.txt")])
    np.testing.assert_array_equal(stack, [[[4, 5, 6], [np.nan] * 3]])


def test_read_points_to_from_grids(file, tmp_path):
    for path in (file("nm\t250\n300\t1\n", "a.dat"), tmp_path):
        with pytest.raises(tcomp.TcompError, match="from_grids"):
            tcomp.read(path)


def test_a_matrix_without_axes_is_doubted(file):
    with pytest.warns(DataWarning, match="corner cell is the number 1.5"):
        tcomp.from_grids([file("1.5,2.5\n4.5,5.5\n", "a.csv")])


def test_a_grid_in_a_workbook(book):
    path = book(A=[["A scan"], [None, 250, 255], [300.5, 1.5], [301, "3", 4]])
    np.testing.assert_array_equal(tcomp.from_grids([path]), [GRID])


@pytest.mark.parametrize(
    ("text", "error", "problem"),
    [
        (",250,260\n300,1,2\n301,3,4\n", ShapeError, "column 260 in place of 255"),
        (",250,255\n300,1,2\n", ShapeError, "1 row, not 2"),
        (",250,255\n300,1,2\n301,3\n", FileFormatError, "'301' has 2 cells"),
        (",250,255\n300,1,2\nTotal,1,2\n", FileFormatError, "'Total'"),
        (",250,255\n300,1,2\n301,3,over\n", FileFormatError, "'over'.*--missing"),
        (",250,255\n300,1,2\n301,3,1_0\n", FileFormatError, "'1_0'"),
        (";250;255\n300;1,5;2\n301;3;4\n", FileFormatError, "--decimal"),
        (";250;255\n300;1.500;2\n301;3;4\n", FileFormatError, "thousands"),
    ],
)
def test_a_grid_that_differs_is_named(file, text, error, problem):
    with pytest.raises(error, match=rf"b\.csv.*{problem}"):
        tcomp.from_grids([file(",250,255\n300,1,2\n301,3,4\n", "a.csv"), file(text, "b.csv")])


def test_the_command_line_counts_from_one(file, tmp_path, capsys):
    def converted(source, *flags):
        assert main(["convert", str(source), str(tmp_path / "out.tcomp"), *flags]) == 0
        return tcomp.read(tmp_path / "out.tcomp")

    edges = file("4::a::b::86400\n", "edges.dat")
    flags = "--no-header --modes 2,3,day(4) --value 1 --same-labels 1,2 --date-format %s --delimiter ::"
    assert contents(converted(edges, *flags.split())) == ([["a", "b"], ["a", "b"], [2]], [[[0], [4]], [[0], [0]]])
    assert main(["stats", str(edges), "--no-header", "--modes", "0,1"]) == 1
    assert "from 1" in capsys.readouterr().err
    assert converted(file("1 2\n"), "--no-values").shape == (1, 2)
    for name in ("s10.csv", "s9.csv"):
        file(",1,2\n3,4,5\n", name)
    assert converted(tmp_path / "s*.csv", "--grids").labels[0].tolist() == ["s9", "s10"]
