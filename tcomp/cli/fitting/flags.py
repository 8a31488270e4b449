"""The flags that the commands for all kinds of model have in common."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path
from typing import Any

from tcomp.cli import inputs
from tcomp.errors import OperandTypeError, OptionError


def add_iterations(parser: argparse.ArgumentParser, limit: str = "", tolerance: str = "") -> None:
    """`limit` and `tolerance` go on the descriptions of the defaults."""
    add = parser.add_argument
    most = f"the most to run (default: 100 to 1000, by the cost{limit})"
    add("-i", "--iters", type=int, dest="max_iters", metavar="N", help=most)
    stop = f"stop when the fit changes by less (default: when little is left to gain{tolerance})"
    add("--tol", type=float, help=stop)
    add("--seed", type=int, help="for the random starts (default: drawn, and reported)")


def add_init(parser: argparse.ArgumentParser, has_svd: bool = True) -> None:
    what = f"the start: random, {'singular vectors, ' * has_svd}or a saved model"
    parser.add_argument("--init", metavar=f"random|{'svd|' * has_svd}FILE", help=what)


def add_acceleration(parser: argparse.ArgumentParser) -> None:
    what = "extrapolate (default: on, unless --init is a model)"
    parser.add_argument("--accelerate", action=argparse.BooleanOptionalAction, help=what)


def add_constraints(group: argparse._ArgumentGroup, example: str, factors: str = "every factor") -> None:
    group.add_argument(
        "--constraints",
        type=_constraints,
        action="append",
        metavar="MODE:NAME[=W],...",
        help=f"such as {example}:nonneg,smooth=0.1; repeatable",
    )
    signs = group.add_mutually_exclusive_group()
    signs.add_argument("--nonneg", action="store_true", help=f"keep {factors} non-negative")
    signs.add_argument(
        "--nonneg-modes", type=inputs.modes, metavar="M,N,...", help="only these, named or counted from 1"
    )


def add_fixed(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--fixed", type=inputs.modes, metavar="M,N,...", help="modes that stay as in --init FILE")


def add_known_cells(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    add("--cell-weights", type=Path, metavar="FILE", help="a tensor that weights each squared error")
    add("--mask", type=Path, metavar="FILE", help="a tensor with 1 in the cells to fit")
    add(
        "--absent", choices=("zero", "missing"), default="zero", help="what an entry not in the file is (default: zero)"
    )


def add_output(group: argparse._ArgumentGroup, formats: str, report: str) -> None:
    add = group.add_argument
    add("-o", "--output", action="append", default=[], metavar="FILE", help=f"save the model as {formats}; repeatable")
    add("--report", type=Path, metavar="FILE", help=f"write an .html page that {report}")
    add("--nowrite", action="store_true", help="write no results, even if other flags ask for them")
    add("--json", action="store_true", help="print the results as JSON")
    add("-q", "--quiet", action="store_true", help="draw no progress bar")


def add_long_runs(parser: argparse.ArgumentParser, mpi: bool = True) -> None:
    add = parser.add_argument_group("long runs").add_argument
    add("--checkpoint", type=Path, metavar="FOLDER", help="keep the run's state in this folder")
    add("--resume", action="store_true", help="go on from the state in --checkpoint")
    if mpi:
        add("--mpi", action="store_true", help="share the work among the processes of mpiexec or srun")
    else:
        parser.set_defaults(mpi=False)


def check_checkpoint(arguments: argparse.Namespace) -> None:
    if arguments.checkpoint is None:
        if arguments.resume:
            raise OptionError("--resume needs --checkpoint, to name the folder")
        return
    from tcomp.decompose.checkpoint import check_folder, has_state

    check_folder(arguments.checkpoint)
    if has_state(arguments.checkpoint) and not arguments.resume:
        raise OptionError(f"{arguments.checkpoint} holds an earlier run; add --resume, or choose a new folder")
    if arguments.resume and not has_state(arguments.checkpoint):
        warnings.warn(f"{arguments.checkpoint} holds no state yet, so the run starts afresh", stacklevel=1)


def start(arguments: argparse.Namespace, kind: type, comm: Any) -> Any:
    """Return the argument `init`. A file must hold this kind of model."""
    from tcomp.models.fitted import Fitted

    if arguments.init in (None, "random", "svd"):
        return arguments.init
    if isinstance(found := inputs.read_file(arguments.init, comm=comm), kind):
        return found
    if isinstance(found, Fitted):
        raise OperandTypeError(f"--init needs a {kind.__name__}, but {arguments.init} holds a {type(found).__name__}")
    raise OperandTypeError(f"--init needs a model, but {arguments.init} holds a tensor")


def modes(arguments: argparse.Namespace, name: str, order: int) -> list[int | str] | None:
    """Return the modes that a flag lists, by name or counted from 0."""
    given = getattr(arguments, name, None)
    return given and [_mode(mode, name, order) for mode in given]


def constraints(arguments: argparse.Namespace, order: int) -> dict[str, Any]:
    """Return the argument `nonneg`, and `constraints` and `fixed` if their flags were given."""
    options: dict[str, Any] = {"nonneg": modes(arguments, "nonneg_modes", order) or arguments.nonneg}
    if fixed := modes(arguments, "fixed", order):
        options["fixed"] = fixed
    for mode, wanted in arguments.constraints or ():
        options.setdefault("constraints", {}).setdefault(_mode(mode, "constraints", order), []).extend(wanted)
    return options


def tensor_beside(path: Path | None, shape: tuple[int, ...], comm: Any = None) -> Any:
    """Read the tensor of --mask or --cell-weights, if the flag was given."""
    return path and inputs.checked_tensor(inputs.read_file(path, shape=shape, comm=comm), path)


def _mode(mode: int | str, name: str, order: int) -> int | str:
    if isinstance(mode, str):
        return mode
    if not 1 <= mode <= order:
        raise OptionError(f"{inputs.flag(name)} takes modes from 1 to {order}, or their names")
    return mode - 1


def _constraints(text: str) -> tuple[int | str, list[object]]:
    mode, _, names = text.rpartition(":")
    if not mode:
        raise argparse.ArgumentTypeError(f"expected a mode and its constraints, such as 2:unimodal, not {text!r}")
    items = (item.partition("=") for item in names.split(","))
    wanted: list[object] = [(name, float(weight)) if weight else name for name, _, weight in items]
    return int(mode) if mode.isdecimal() else mode, wanted
