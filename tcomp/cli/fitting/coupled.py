"""`tcomp coupled`."""

from __future__ import annotations

import argparse
import math
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tcomp
from tcomp.cli import inputs, planning
from tcomp.cli.fitting import flags, one_model, results
from tcomp.errors import OptionError

if TYPE_CHECKING:
    from tcomp.processes.group import ProcessGroup

SUMMARY = "fit CP models to several tensors that share factors"
_BESIDE = "mask", "cell_weights"
_OWN = (*inputs.READING, *_BESIDE, "absent")  # the flags that each file has for itself


class _With(argparse.Action):
    """Put aside the flags that were given so far, so that those which follow are for the next file."""

    def __call__(self, parser: argparse.ArgumentParser, given: argparse.Namespace, file: Any, *_: Any) -> None:
        given.earlier = [*given.earlier, {name: getattr(given, name) for name in _OWN}]
        given.added = [*given.added, file]
        vars(given).update({name: parser.get_default(name) for name in _OWN})


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("subscripts", metavar="SUBSCRIPTS", help="such as ijk,il: a letter for each mode, shared where the factor is")
    add("files", type=Path, nargs="+", metavar="FILE", help="tensor files; with --modes tables; with --grids folders")
    another = "another file; the flags for reading and for known cells that follow are for it alone; repeatable"
    add("--with", type=Path, action=_With, dest="added", default=[], metavar="FILE", help=another)
    parser.set_defaults(earlier=[])
    planning.add_rank(parser)
    one_model.add_run(parser, has_svd=False)
    flags.add_acceleration(parser)
    model = parser.add_argument_group("the model", "A mode is given by its letter.")
    model.add_argument(
        "--weights", type=_weights, metavar="W,V,...", help="of the tensors' squared errors (default: 1)"
    )
    model.add_argument("--reg", type=float, metavar="X", help="the weight of a ridge penalty (default: 0)")
    flags.add_constraints(model, "j")
    flags.add_fixed(model)
    one_model.add_results(parser, mpi=True)
    flags.add_known_cells(parser.add_argument_group("known cells"))
    inputs.add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    files = [*arguments.files, *arguments.added]
    if len(terms := arguments.subscripts.split(",")) != len(files):
        raise OptionError(f"the subscripts {arguments.subscripts!r} need {len(terms)} files, not {len(files)}")
    if arguments.weights and len(arguments.weights) != len(files):
        raise OptionError(f"--weights needs a number for each of the {len(files)} tensors")
    if arguments.init == "svd":
        raise OptionError("a coupled model has no --init svd; start at random, or from a model")
    beside = [path for own, _ in _groups(arguments) for name in _BESIDE if (path := getattr(own, name))]
    command = one_model.Command(tcomp.CoupledModel, _read, _describe, _heading, _print_components, results.REMEDIES)
    one_model.run(command, arguments, files + beside)


def _groups(arguments: argparse.Namespace) -> list[tuple[argparse.Namespace, list[Path]]]:
    """Return the files that are read alike, with their flags: first the plain ones, and then each of --with."""
    own = [*(argparse.Namespace(**vars(arguments) | earlier) for earlier in arguments.earlier), arguments]
    return list(zip(own, [arguments.files, *([file] for file in arguments.added)], strict=True))


def _read(arguments: argparse.Namespace, comm: Any) -> one_model.Task:
    letters = set(filter(str.isalpha, arguments.subscripts))
    options = flags.constraints(arguments, len(letters)) | inputs.given(arguments, "weights", "reg", "accelerate")
    known: dict[str, Any] = {name: [] for name in (*_BESIDE, "absent")}
    tensors, names = list[Any](), list[str]()
    for own, files in _groups(arguments):
        for name in inputs.given(own, *_BESIDE) if len(files) > 1 else ():
            raise OptionError(
                f"{inputs.flag(name)} is for one tensor; name the others by --with, each before its flags"
            )
        found = [inputs.read_one_of(own, file, comm) for file in files]
        are_sparse = [isinstance(tensor, tcomp.SparseTensor) for tensor in found]
        known["absent"] += [own.absent if is_sparse or not any(are_sparse) else "zero" for is_sparse in are_sparse]
        for name in _BESIDE:
            known[name] += [flags.tensor_beside(getattr(own, name), tensor.shape, comm) for tensor in found]
        tensors += found
        names += map(str, files)
    facts = [results.tensor_facts(name, tensor, comm) for name, tensor in zip(names, tensors, strict=True)]
    for one, term in zip(facts, "".join(arguments.subscripts.split()).split(","), strict=True):
        one["subscripts"] = term
    fit = partial(tcomp.coupled, arguments.subscripts, tensors, arguments.rank, **options, **known)
    return one_model.Task(tensors, fit, {"tensors": facts}, ", ".join(Path(name).name for name in names), known, names)


def _describe(model: tcomp.CoupledModel, result: dict[str, Any], group: ProcessGroup) -> None:
    for facts, own in zip(result["tensors"], model, strict=True):
        facts |= {"fit": own.fit, "loss": own.loss, "weights": own.weights.tolist()}
    result["rank"] = model.rank
    result["diverging"] = not model.converged and any(results.cancels(own, group) for own in model)
    result["components"] = results.leading_components(model, sum(abs(own.weights) for own in model), group)


def _heading(result: dict[str, Any]) -> list[tuple[str, str]]:
    rows = ((one, *results.tensor_row(one)[0]) for one in result["tensors"])
    return [(f"{name} {one['subscripts']}", f"{text}, fit {one['fit']:.6f}") for one, name, text in rows]


def _print_components(result: dict[str, Any]) -> None:
    for place, modes in enumerate(result["components"]):
        weights = " and ".join(f"{one['weights'][place]:.6g} in {one['subscripts']}" for one in result["tensors"])
        results.print_labels(f"component {place + 1} of {result['rank']}, weights {weights}", modes)


def _weights(text: str) -> list[float]:
    with suppress(ValueError):
        if all(0 < weight < math.inf for weight in map(float, text.split(","))):
            return list(map(float, text.split(",")))
    raise argparse.ArgumentTypeError(f"expected numbers above 0 with commas between them, not {text!r}")
