"""The flags that say how to read the input file, for every command that has one."""

import argparse
import csv
import re
from pathlib import Path
from typing import Any

import tcomp
from tcomp.errors import FileFormatError, OperandTypeError, OptionError

_TENSOR_FLAGS = ("shape", "index_base", "matrix_by")
_TABLE_FLAGS = ("value", "agg", "delimiter", "encoding", "decimal", "date_format", "missing")
_TABLE_NAME = re.compile(r".*\.(csv|tsv|parquet|pq)(\.\w+)?", re.IGNORECASE)


def add_input(parser: argparse.ArgumentParser, metavar: str = "FILE", required: bool = True) -> None:
    what = "a tensor file, or with --modes a table"
    parser.add_argument("file", type=Path, nargs=None if required else "?", metavar=metavar, help=what)
    tensor = parser.add_argument_group("tensor files")
    tensor.add_argument("--shape", type=integers, metavar="I,J,...", help="the lengths, if the last slices are empty")
    tensor.add_argument(
        "--index-base", type=_bases, metavar="0|1", help="the first index, or one for each mode (default: 0 if any is)"
    )
    tensor.add_argument(
        "--matrix-by", choices=("rows", "columns"), help="for a Tensor Toolbox matrix: pyttb's rows or MATLAB's columns"
    )
    table = parser.add_argument_group("tables (CSV, TSV, Parquet)")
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
    table.add_argument("--missing", action="append", metavar="TEXT", help="a cell that counts as empty; repeatable")
    table.add_argument("--delimiter", metavar="CHARACTER", help="what separates the cells (default: detected)")
    table.add_argument("--encoding", help="such as cp1252 or utf-16 (default: utf-8)")
    table.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, if in doubt")
    table.add_argument("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, if in doubt")


def read_input(arguments: argparse.Namespace, comm: Any = None) -> Any:
    is_table = arguments.modes is not None
    own, others = (_TABLE_FLAGS, _TENSOR_FLAGS) if is_table else (_TENSOR_FLAGS, _TABLE_FLAGS)
    for name in given(arguments, *others):
        raise OptionError(f"{flag(name)} {'does not go with' if is_table else 'needs'} --modes")
    if is_table:
        return tcomp.from_table(arguments.file, arguments.modes, **given(arguments, *own))
    try:
        return tcomp.read(arguments.file, comm=comm, **given(arguments, *own))
    except FileFormatError:
        if _TABLE_NAME.fullmatch(arguments.file.name):
            raise OptionError(f"{arguments.file} is a table; name the columns that become modes with --modes") from None
        raise


def read_tensor(arguments: argparse.Namespace) -> "tcomp.SparseTensor":
    return as_sparse(read_input(arguments), arguments.file)


def as_sparse(data: Any, path: Path) -> "tcomp.SparseTensor":
    checked_tensor(data, path)
    return data if isinstance(data, tcomp.SparseTensor) else tcomp.SparseTensor.from_dense(data)


def checked_tensor(data: Any, path: Path | str) -> Any:
    if isinstance(data, tcomp.CPModel):
        raise OperandTypeError(f"{path} holds a model, not a tensor")
    return data


def refuse_overwriting(source: Path, target: Path) -> None:
    if source.is_file() and target.exists() and target.samefile(source):
        raise OptionError(f"{target} is the input file; choose another name for the output")


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return only the flags that the user set, so that the others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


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
