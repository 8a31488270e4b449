"""The flags that say how to read the input file, for every command that has one."""

import argparse
import csv
import re
from pathlib import Path
from typing import Any

import tcomp
from tcomp.errors import FileFormatError, OperandTypeError, OptionError

_TENSOR_FLAGS = ("shape", "index_base", "matrix_by", "variable", "values")
_GRID_FLAGS = ("sheet", "delimiter", "encoding", "decimal", "missing")
_TABLE_FLAGS = ("modes", "value", "agg", "header", "same_labels", "date_format", *_GRID_FLAGS)
READING = ("grids", *_TENSOR_FLAGS, *_TABLE_FLAGS)
_NEGATED = ("values", "header")
_TABLE_NAME = re.compile(r".*\.(csv|tsv|parquet|pq)(\.\w+)?", re.IGNORECASE)


def add_input(parser: argparse.ArgumentParser, metavar: str = "FILE", required: bool = True) -> None:
    what = "a tensor file; with --modes a table; with --grids a folder or a quoted pattern"
    parser.add_argument("file", type=Path, nargs=None if required else "?", metavar=metavar, help=what)
    add_reading(parser)


def add_reading(parser: argparse.ArgumentParser) -> None:
    tensor = parser.add_argument_group("tensor files")
    tensor.add_argument(
        "--variable", metavar="NAME", help="which one of a .mat, .npz, .nc or .h5 file; any FILE may also be FILE:NAME"
    )
    tensor.add_argument(
        "--no-values", dest="values", action="store_false", default=None, help="every column is an index"
    )
    tensor.add_argument("--shape", type=integers, metavar="I,J,...", help="the lengths, if the last slices are empty")
    tensor.add_argument(
        "--index-base", type=_bases, metavar="0|1", help="the first index, or one for each mode (default: 0 if any is)"
    )
    tensor.add_argument(
        "--matrix-by", choices=("rows", "columns"), help="for a Tensor Toolbox matrix: pyttb's rows or MATLAB's columns"
    )
    table = parser.add_argument_group("tables (text, Parquet, .xlsx)")
    table.add_argument(
        "--modes",
        type=_names,
        metavar="A,B,...",
        help="the columns that become modes, or parts of their dates: year(A), month, week, day, date, weekday, hour",
    )
    table.add_argument("--value", metavar="COLUMN", help="the column to sum (default: count the rows)")
    table.add_argument(
        "--agg", choices=("sum", "mean", "count", "min", "max"), help="how to combine a cell's rows (default: sum)"
    )
    table.add_argument(
        "--no-header", dest="header", action="store_false", default=None, help="give columns by position, from 1"
    )
    table.add_argument(
        "--same-labels", type=modes, action="append", metavar="M,N,...", help="modes that share one index; repeatable"
    )
    table.add_argument("--sheet", metavar="NAME", help="which one of a workbook")
    table.add_argument("--grids", action="store_true", help="stack files that each hold a matrix and its axes")
    table.add_argument("--missing", action="append", metavar="TEXT", help="a cell that counts as empty; repeatable")
    table.add_argument("--delimiter", metavar="TEXT", help="what separates the cells (default: detected)")
    table.add_argument("--encoding", help="such as cp1252 or utf-16 (default: utf-8)")
    table.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, if in doubt")
    table.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, if in doubt")


def read_input(arguments: argparse.Namespace, comm: Any = None) -> Any:
    own = _GRID_FLAGS if arguments.grids else _TENSOR_FLAGS if arguments.modes is None else _TABLE_FLAGS
    for name in given(arguments, *_TENSOR_FLAGS, *_TABLE_FLAGS):
        if name not in own:
            relation = "needs" if own is _TENSOR_FLAGS else "does not go with"
            raise OptionError(f"{flag(name)} {relation} {'--grids' if arguments.grids else '--modes'}")
    options = given(arguments, *own)
    if arguments.grids:
        from tcomp.io.notices import notifying_once
        from tcomp.processes.joining import group_of

        with notifying_once(group_of(comm)):
            return tcomp.from_grids(arguments.file, **options)
    if arguments.modes is not None:
        return tcomp.from_table(arguments.file, comm=comm, **_counted_from_zero(options))
    try:
        return read_file(arguments.file, comm=comm, **options)
    except FileFormatError:
        if _TABLE_NAME.fullmatch(arguments.file.name):
            advice = "name the columns that become modes with --modes, or if it is a labelled matrix, add --grids"
            raise OptionError(f"{arguments.file} is a table; {advice}") from None
        raise


def read_file(name: Path | str, **options: Any) -> Any:
    path, variable = _file_and_variable(name)
    if variable is not None and options.setdefault("variable", variable) != variable:
        raise OptionError(f"{name} names a variable, and --variable another")
    return tcomp.read(path, **options)


def _file_and_variable(name: Path | str) -> tuple[Path, str | None]:
    """Split FILE:NAME, unless a file is really called that."""
    from tcomp.io.files import holds_variables

    file, _, variable = str(name).rpartition(":")
    is_split = holds_variables(Path(file)) and not Path(name).exists()
    return (Path(file), variable) if is_split else (Path(name), None)


def _counted_from_zero(options: dict[str, Any]) -> dict[str, Any]:
    """Convert a table's modes and positions, which the command line counts from 1."""

    def position(column: str) -> str:
        if not (match := re.fullmatch(r"(\w+\( *)?([1-9][0-9]{0,8})( *\))?", column)):
            raise OptionError(f"with --no-header, columns are given by their positions, from 1, not as {column!r}")
        return f"{match[1] or ''}{int(match[2]) - 1}{match[3] or ''}"

    def mode(item: int | str) -> int | str:
        if isinstance(item, int) and not 1 <= item <= len(options["modes"]):
            raise OptionError(f"--same-labels takes modes from 1 to {len(options['modes'])}, or their names")
        return item - 1 if isinstance(item, int) else item

    changed: dict[str, Any] = {"same_labels": [list(map(mode, group)) for group in options.get("same_labels", ())]}
    if options.get("header") is False:
        changed["modes"] = list(map(position, options["modes"]))
        changed["value"] = position(options["value"]) if "value" in options else None
    return options | changed


def read_one_of(arguments: argparse.Namespace, file: Path, comm: Any = None) -> Any:
    """Read a tensor for a command that takes several files."""
    return checked_tensor(read_input(argparse.Namespace(**vars(arguments), file=file), comm), file)


def read_tensor(arguments: argparse.Namespace) -> "tcomp.SparseTensor":
    return as_sparse(read_input(arguments), arguments.file)


def as_sparse(data: Any, path: Path) -> "tcomp.SparseTensor":
    checked_tensor(data, path)
    return data if isinstance(data, tcomp.SparseTensor) else tcomp.SparseTensor.from_dense(data)


def checked_tensor(data: Any, path: Path | str) -> Any:
    from tcomp.models.fitted import Fitted

    if isinstance(data, Fitted):
        raise OperandTypeError(f"{path} holds a model, not a tensor")
    return data


def refuse_overwriting(source: Path, target: Path) -> None:
    source, _ = _file_and_variable(source)
    if source.is_file() and target.exists() and target.samefile(source):
        raise OptionError(f"{target} is the input file; choose another name for the output")


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return only the flags that the user set, so that the others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def flag(name: str) -> str:
    return f"--{'no-' * (name in _NEGATED)}{name.replace('_', '-')}"


def integers(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,30}( *[,x] *[0-9]{1,30})*", text):
        raise argparse.ArgumentTypeError(f"expected whole numbers with commas or x between them, not {text!r}")
    return tuple(map(int, re.split("[,x]", text)))


def modes(text: str) -> list[int | str]:
    """Read modes that are counted from 1, or named."""
    try:
        return list(integers(text))
    except argparse.ArgumentTypeError:
        return [int(name) if re.fullmatch(r"[0-9]{1,30}", name) else name for name in _names(text)]


def _bases(text: str) -> int | tuple[int, ...]:
    bases = integers(text)
    return bases[0] if len(bases) == 1 else bases


def _names(text: str) -> list[str]:
    """Split a list of column names as a CSV header, so that a name with a comma can be quoted."""
    return [name.strip() for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]
