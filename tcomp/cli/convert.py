"""`tcomp convert`."""

import argparse
from pathlib import Path

import tcomp
from tcomp.cli import inputs
from tcomp.cli.printing import print_table
from tcomp.ir.units import format_shape

SUMMARY = "write a tensor, a table or a model in another format"


def configure(parser: argparse.ArgumentParser) -> None:
    inputs.add_input(parser, "IN")
    parser.add_argument("target", type=Path, metavar="OUT", help="its suffix gives the format")
    parser.add_argument(
        "--format",
        help="one without a suffix of its own: parti, extended-frostt, toolbox-by-columns, or matlab for a model",
    )


def run(arguments: argparse.Namespace) -> None:
    from tcomp.io.files import check_target, fitted, kind_of

    inputs.refuse_overwriting(arguments.file, arguments.target)
    check_target(arguments.target, None, arguments.format)
    data = fitted(inputs.read_input(arguments), arguments.target, arguments.format)
    tcomp.write(arguments.target, data, format=arguments.format)
    if arguments.target.is_file() or not arguments.target.exists():  # in a pipe, this line would mix with the data
        print_table([("written", f"{arguments.target}: {kind_of(data)}, {format_shape(data.shape)}")])
