"""`tcomp parafac2`."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tcomp
from tcomp.cli import inputs, planning
from tcomp.cli.fitting import flags, one_model, results
from tcomp.errors import OptionError, ShapeError

if TYPE_CHECKING:
    from tcomp.processes.group import ProcessGroup

SUMMARY = "fit a PARAFAC2 model to slices whose rows differ"


def configure(parser: argparse.ArgumentParser) -> None:
    what = "a tensor or table with the modes (slice, row, column), or a file for each slice's matrix"
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help=what)
    planning.add_rank(parser)
    one_model.add_run(parser)
    flags.add_acceleration(parser)
    model = parser.add_argument_group(
        "the model", "Only modes 1 and 3, the slices and the columns, can be constrained."
    )
    flags.add_constraints(model, "3", "modes 1 and 3")
    one_model.add_results(parser, mpi=False)
    inputs.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    remedies = "try a lower rank, or --nonneg"
    command = one_model.Command(tcomp.Parafac2Model, _read, _describe, _heading, results.print_components, remedies)
    one_model.run(command, arguments, arguments.files)


def _read(arguments: argparse.Namespace, _: Any) -> one_model.Task:
    options, files = flags.constraints(arguments, 3) | inputs.given(arguments, "accelerate"), arguments.files
    if len(files) == 1:
        slices = inputs.read_one_of(arguments, files[0])
        if slices.ndim != 3:
            advice = "give one with the modes (slice, row, column), or a file for each slice"
            raise ShapeError(f"{files[0]} has {slices.ndim} modes; {advice}")
        facts, title = results.tensor_facts(files[0], slices), files[0].name
    else:
        slices = {name: _matrix(arguments, file) for name, file in zip(_names(files), files, strict=True)}
        counts = [matrix.nnz for matrix in slices.values() if hasattr(matrix, "nnz")]
        facts = {"files": list(map(str, files)), "nnz": sum(counts) if len(counts) == len(files) else None}
        title = _range_of([file.name for file in files])
    _check_modes(options, slices)
    return one_model.Task(slices, partial(tcomp.parafac2, slices, arguments.rank, **options), facts, title)


def _matrix(arguments: argparse.Namespace, file: Path) -> Any:
    found = inputs.read_one_of(arguments, file)
    return found[0] if arguments.grids and len(found) == 1 else found


def _names(files: list[Path]) -> list[str]:
    """A slice is labelled by its file's stem, unless two would be alike."""
    for names in ([file.stem for file in files], list(map(str, files))):
        if len(set(names)) == len(names):
            return names
    raise OptionError(f"{next(name for name in names if names.count(name) > 1)} is given twice")


def _check_modes(options: dict[str, Any], slices: Any) -> None:
    from tcomp.tensor.labels import labels_of, names_of

    rows = {1, *(names_of(labels_of(slices)) or ())[1:2]}
    if rows & {*options.get("constraints", ()), *(options["nonneg"] if isinstance(options["nonneg"], list) else ())}:
        raise OptionError("mode 2 differs from slice to slice, so only modes 1 and 3 can be constrained")


def _describe(model: tcomp.Parafac2Model, result: dict[str, Any], group: ProcessGroup) -> None:
    result |= {"shape": model.shape, "rank": model.rank, "weights": model.weights.tolist()}
    result["diverging"] = not model.converged and results.cancels(tcomp.CPModel(model.weights, model.factors), group)
    result["components"] = results.leading_components(model, model.weights, group)


def _heading(result: dict[str, Any]) -> list[tuple[str, str]]:
    return results.tensor_row(result if "file" in result else result | {"file": _range_of(result["files"])})


def _range_of(names: list[str]) -> str:
    return f"{names[0]} to {names[-1]}"
