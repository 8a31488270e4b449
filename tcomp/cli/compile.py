"""`tcomp compile`."""

import argparse
import math
import os
import re
import tempfile
from pathlib import Path
from typing import Any

import tcomp
from tcomp.cli import inputs, planning
from tcomp.errors import FileAccessError, OptionError
from tcomp.ir.plan import SPARSE_FORMATS
from tcomp.runtime.targets import NAMES

SUMMARY = "compile a program in the tensor language, and print its code or export it"
_OPERANDS = """\
An operand is a tensor file (T=flights.tns) or a declaration, SHAPE[:FORMAT][:TYPE][:nnz=COUNT]. SHAPE is like 20x32,
or is scalar. FORMAT is dense (the default), sparse, csf, coo, hicoo or tiled, or on a GPU fcoo or hbcsf. For
example: B=20x32 a=scalar T=1000x2000x50:sparse:float32:nnz=1e6
"""
_PRINTABLE = {"llvm": "ll", "asm": "s"}
_FORMATS = ("dense", "sparse", *SPARSE_FORMATS)
_USUAL_SLICE = 16  # entries in a slice of the longest axis, if nnz is not declared


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _OPERANDS
    parser.add_argument("source", metavar="SOURCE", help="the program's text, or a file that holds it")
    parser.add_argument("operands", nargs="*", metavar="NAME=VALUE", help="a sample or a declaration for each operand")
    parser.add_argument(
        "--emit",
        choices=(*_PRINTABLE, "object", "library", "ptx"),
        help="what to print (default: llvm, or ptx for a GPU); with -o, library adds a shared library to the export",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="export IR, assembly, an object file, a C header and a manifest",
    )
    parser.add_argument("--name", help="for the files and C functions (default: the source file's, or program)")
    parser.add_argument("--target", metavar="CPU", help=f"one of {', '.join(NAMES)} (default: native)")
    parser.add_argument(
        "--pin",
        action="extend",
        type=lambda text: text.split(","),
        default=[],
        metavar="A,B,...",
        help="indices or operands whose lengths become constants",
    )
    planning.add_planning(parser).add_argument(
        "--no-expand", dest="expand", action="store_false", help="never multiply out brackets"
    )


def run(arguments: argparse.Namespace) -> None:
    arguments.emit = arguments.emit or ("ptx" if arguments.device == "cuda" else "llvm")
    arguments.device = arguments.device or ("cuda" if arguments.emit == "ptx" else "cpu")
    if arguments.output is None and arguments.emit in ("object", "library"):
        raise OptionError(f"--emit {arguments.emit} needs a folder to write into; add -o DIR")
    stem, text = _source(arguments.source)
    program = _program(text, arguments)
    if arguments.device == "cuda" or arguments.emit == "ptx":
        return _for_gpu(program, arguments.name or stem, arguments)
    settings = {"name": stem, "pin": arguments.pin} | inputs.given(arguments, "name", "target")
    if arguments.output is not None:
        program.export(arguments.output, library=arguments.emit == "library", **settings)
        return print(arguments.output)
    with tempfile.TemporaryDirectory() as scratch:
        program.export(scratch, **settings)
        (code,) = Path(scratch).glob(f"*.{_PRINTABLE[arguments.emit]}")
        print(code.read_text("utf-8"), end="")


def _for_gpu(program: "tcomp.Program", name: str, arguments: argparse.Namespace) -> None:
    """Print or write the GPU kernels' code. Unlike a CPU export, it has no header and no manifest."""
    from tcomp.export.names import c_identifier
    from tcomp.io.streams import write_text

    if arguments.emit not in ("ptx", "llvm") or arguments.target or arguments.pin:
        raise OptionError("for a GPU, --emit is ptx or llvm, and --target and --pin do not apply")
    code = program.dump(arguments.emit)
    if arguments.output is None:
        return print(code, end="")
    arguments.output.mkdir(parents=True, exist_ok=True)
    write_text(path := arguments.output / f"{c_identifier(name)}.{_PRINTABLE.get(arguments.emit, 'ptx')}", code)
    print(path)


def _source(source: str) -> tuple[str, str]:
    """Return a name for the output and the program's text, given a file's name or the text itself."""
    if os.path.exists(source) and not os.path.isdir(source):
        return Path(source).stem, Path(source).read_text("utf-8-sig", errors="replace")
    if "=" not in source:
        raise FileAccessError(f"{source!r} is neither a file nor a statement such as 'y(i) = A(i,j) * x(j)'")
    return "program", source


def _program(text: str, arguments: argparse.Namespace) -> "tcomp.Program":
    import numpy as np

    from tcomp.api.operands import Source
    from tcomp.grammar.parser import parse

    names = frozenset(operand.partition("=")[0] for operand in arguments.operands)
    source, options = Source.of(parse(text, names)), planning.options(arguments)
    operands: dict[str, Any] = dict.fromkeys(source.functions, np.copy)  # placeholders that are never called
    formats = {}
    for operand in arguments.operands:
        name, _, value = operand.partition("=")
        if name not in source.inputs or not value:
            raise OptionError(f"expected NAME=VALUE for one of {', '.join(source.inputs)}, not {operand!r}")
        if name in operands:
            raise OptionError(f"{name} is given twice")
        operands[name], format = _operand(value, arguments.dtype)
        if format != "dense" and (forced := arguments.formats if format == "sparse" else format):
            formats[name] = forced
    options |= {"formats": formats, "expand": arguments.expand}
    return tcomp.compile(text, operands, **options)


def _operand(value: str, dtype: str | None) -> tuple[object, str]:
    """Parse the VALUE of NAME=VALUE into a file's tensor or a declaration, and return it with its format."""
    first, *notes = value.split(":")
    try:
        shape = () if first == "scalar" else inputs.integers(first)
    except argparse.ArgumentTypeError:
        sample = inputs.checked_tensor(inputs.read_file(value, dtype=dtype), value)
        return sample, "sparse" if isinstance(sample, tcomp.SparseTensor) else "dense"
    format, nnz = None, None
    for note in notes:
        if note in _FORMATS:
            format = note
        elif re.fullmatch(r"nnz=[0-9]{1,30}(\.[0-9]+)?(e[0-9]{1,2})?", note):
            nnz = int(float(note.removeprefix("nnz=")))
        elif re.fullmatch(r"bool|(u?int|float|complex)[0-9]+", note):
            dtype = note
        else:
            raise OptionError(f"{note!r} in {value} is not a format ({', '.join(_FORMATS)}), a type or nnz=COUNT")
    if format == "dense" and nnz is not None:
        raise OptionError(f"{value} is dense, so it takes no nnz")
    if format not in (None, "dense") and nnz is None:
        nnz = min(math.prod(shape), _USUAL_SLICE * max(shape, default=0), 2**62)
    return tcomp.Declared(shape, dtype or "float64", nnz=nnz), format or ("dense" if nnz is None else "sparse")
