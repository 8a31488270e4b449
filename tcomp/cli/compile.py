"""`tcomp compile`."""

import argparse
import os
from pathlib import Path

import tcomp
from tcomp.cli import inputs, planning
from tcomp.errors import FileAccessError, OptionError, ShapeError

SUMMARY = "compile a program in the tensor language, and print or save its code"
_SUFFIXES = {"llvm": ".ll", "asm": ".s"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="the program's text, or a file that holds it")
    parser.add_argument(
        "operands",
        nargs="*",
        metavar="NAME=VALUE",
        help="a tensor file (T=flights.tns), a dense operand's shape (B=20x32, x=100), or a scalar (a=scalar)",
    )
    parser.add_argument("--emit", choices=tuple(_SUFFIXES), default="llvm", help="default: llvm")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="write into this folder instead of printing")
    parser.add_argument("--target", metavar="CPU", help="such as x86-64-v3 (default: this machine's)")
    planning.add_planning(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from tcomp.api.operands import Source
    from tcomp.grammar.parser import parse
    from tcomp.io.streams import write_text

    name, text = _program(arguments.source)
    source = Source.of(parse(text))
    operands: dict[str, object] = dict.fromkeys(source.functions, np.copy)  # they are never run here
    for operand in arguments.operands:
        operand_name, _, value = operand.partition("=")
        if operand_name not in source.inputs or not value:
            raise OptionError(f"expected NAME=VALUE for one of {', '.join(source.inputs)}, not {operand!r}")
        operands[operand_name] = _operand(value, arguments.dtype or "float64")
    options = planning.options(arguments) | inputs.given(arguments, "target")
    code = tcomp.compile(text, operands, **options).dump(arguments.emit)
    if arguments.output is None:
        return print(code)
    target = arguments.output / f"{name}{_SUFFIXES[arguments.emit]}"
    arguments.output.mkdir(parents=True, exist_ok=True)
    write_text(target, code)
    print(target)


def _program(source: str) -> tuple[str, str]:
    """A name for the output, and the program's text."""
    if os.path.exists(source):
        return Path(source).stem, Path(source).read_text("utf-8-sig", errors="replace")
    if "=" not in source:
        raise FileAccessError(f"{source!r} is neither a file nor a statement such as 'y(i) = A(i,j) * x(j)'")
    return "program", source


def _operand(value: str, dtype: str) -> object:
    """A file's content, or a placeholder that takes no memory."""
    import numpy as np

    try:
        shape = () if value == "scalar" else inputs.integers(value)
    except argparse.ArgumentTypeError:
        return tcomp.read(value)
    try:
        return np.broadcast_to(np.ones((), dtype), shape)
    except ValueError:
        raise ShapeError(f"no dense array can have shape {value}") from None
