"""`tcomp tucker`."""

from __future__ import annotations

import argparse
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import tcomp
from tcomp.cli import inputs
from tcomp.cli.fitting import one_model, results
from tcomp.errors import OptionError, ShapeError

if TYPE_CHECKING:
    from tcomp.processes.group import ProcessGroup

SUMMARY = "fit a Tucker model"
_RANK = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-r",
        "--ranks",
        "--rank",
        type=_ranks,
        metavar="R,S,...|ERROR",
        help=f"one for each mode, or one for all; for dense data also a relative error to stay within, such as 0.05 "
        f"(default: {_RANK}, or a mode's length if that is less)",
    )
    one_model.add_run(parser)
    one_model.add_results(parser, mpi=True)
    inputs.add_input(parser)


def run(arguments: argparse.Namespace) -> None:
    command = one_model.Command(tcomp.TuckerModel, _read, _describe, results.tensor_row, _print_core)
    one_model.run(command, arguments, [arguments.file])


def _read(arguments: argparse.Namespace, comm: Any) -> one_model.Task:
    held = [inputs.checked_tensor(inputs.read_input(arguments, comm), arguments.file)]
    facts, ranks = results.tensor_facts(arguments.file, held[0], comm), _checked_ranks(arguments, held[0])
    # Passing `pop` lets each process free the portion that it read once the entries are redistributed.
    data = held.pop if arguments.mpi and not arguments.report else held[0]
    return one_model.Task(data, partial(tcomp.tucker, data, ranks), facts, arguments.file.name)


def _checked_ranks(arguments: argparse.Namespace, tensor: Any) -> list[int] | float:
    given, shape = arguments.ranks, tensor.shape
    if isinstance(given, float):
        if isinstance(tensor, tcomp.SparseTensor) or arguments.init not in (None, "svd"):
            raise OptionError("a relative error needs dense data, and no --init; give -r the ranks")
        return given
    if given is None:
        return [min(_RANK, length) for length in shape]
    if len(ranks := list(given) * (len(shape) if len(given) == 1 else 1)) != len(shape):
        raise ShapeError(f"-r has {len(ranks)} ranks, but {arguments.file} has {len(shape)} modes")
    for mode, (rank, length) in enumerate(zip(ranks, shape, strict=True), 1):
        if rank > length:
            fitting = ",".join(map(str, map(min, ranks, shape)))
            raise ShapeError(f"mode {mode} has length {length}, so its rank cannot be {rank}; try -r {fitting}")
    return ranks


def _describe(model: tcomp.TuckerModel, result: dict[str, Any], group: ProcessGroup) -> None:
    from tcomp.analysis.components import largest_entries

    cells = list(zip(*(own.tolist() for own in largest_entries(model.core, results.COMPONENTS_SHOWN)), strict=True))
    result["ranks"] = model.ranks
    result["core"] = [{"columns": [n + 1 for n in cell], "value": float(model.core[cell])} for cell in cells]
    result["components"] = [[results.largest_labels(model, *pair, group) for pair in enumerate(cell)] for cell in cells]


def _print_core(result: dict[str, Any]) -> None:
    for entry, modes in zip(result["core"], result["components"], strict=True):
        results.print_labels(f"core entry {','.join(map(str, entry['columns']))}, value {entry['value']:.6g}", modes)


def _ranks(text: str) -> tuple[int, ...] | float:
    with suppress(argparse.ArgumentTypeError):
        return inputs.integers(text)
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected ranks such as 10 or 8,8,3, or an error between 0 and 1, not {text!r}")
