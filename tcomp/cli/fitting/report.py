"""`--report` and `--hold-out`, which judge the models."""

from __future__ import annotations

import argparse
import shlex
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import tcomp
from tcomp.cli import inputs
from tcomp.errors import OptionError

if TYPE_CHECKING:
    from tcomp.models.collection import CPModels


class Split(NamedTuple):
    """The tensor to fit, the arguments that say which of its cells are known, and the cells that were held out."""

    train: Any
    known: dict[str, Any]
    test: tcomp.SparseTensor | None = None


def add_hold_out(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--hold-out", type=_share, metavar="SHARE", help="keep this share of the cells, such as 0.1, to test the models"
    )


def check(arguments: argparse.Namespace) -> None:
    """Check before the run that the report can be written after it."""
    check_path(arguments, [arguments.file])


def check_path(arguments: argparse.Namespace, sources: Iterable[Path]) -> None:
    if path := report_path(arguments):
        from tcomp.analysis.comparison import require_matplotlib
        from tcomp.io.streams import check_writable

        for source in sources:
            inputs.refuse_overwriting(source, path)
        if path.suffix.lower() not in (".html", ".htm"):
            raise OptionError(f"the report is a web page, so its name must end in .html, unlike {path}")
        check_writable(path)
        require_matplotlib()


def split(arguments: argparse.Namespace, X: Any, mask: Any, comm: Any) -> Split:
    """The cells that are held out do not depend on --seed, so that runs with other settings can be compared."""
    known = {"mask": mask, "absent": arguments.absent, "comm": comm}
    if not arguments.hold_out:
        return Split(X, known)
    is_sparse = isinstance(X, tcomp.SparseTensor)
    if is_sparse and mask is None and arguments.absent == "zero":
        raise OptionError(
            "--hold-out takes entries out of a sparse tensor, and they would be fitted as zeros; add --absent missing "
            "if only the stored entries are known, or else `tcomp convert` the tensor to a dense .npy"
        )
    train, test = tcomp.hold_out(X, arguments.hold_out, **known)
    return Split(
        train, known | {"mask": None, "absent": "missing" if isinstance(train, tcomp.SparseTensor) else "zero"}, test
    )


def held_out_errors(arguments: argparse.Namespace, data: Split, models: CPModels) -> list[float]:
    from tcomp.analysis.evidence import Evidence
    from tcomp.analysis.residuals import held_out_error
    from tcomp.processes.joining import group_of

    options: Any = inputs.given(arguments, "threads", "memory_limit")
    whole = [model.gather() for model in models]
    held = Evidence.of(data.test, None, "missing", options, whole, group=group_of(data.known["comm"]))
    return [held_out_error(held, model) for model in whole]


def write(arguments: argparse.Namespace, data: Split, models: CPModels) -> dict[str, Any] | None:
    """Write the report if one was asked for, and return what it suggests."""
    if not (path := report_path(arguments)):
        return None
    options = data.known | inputs.given(arguments, "threads", "memory_limit")
    if arguments.cell_weights:
        options["cell_weights"] = inputs.read_file(
            arguments.cell_weights, shape=data.train.shape, comm=data.known["comm"]
        )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the best model at rank .* is degenerate")  # the command has said so
        comparison = tcomp.compare(data.train, models, test=data.test, **options)
    comparison._report(path, None, arguments.file.name, command(arguments, models.seed))
    return {"rank": comparison.rank, "reason": comparison.reason}


def command(arguments: argparse.Namespace, seed: int | None, *dropped: str) -> str:
    """Return the command with this seed, and without its checkpoint, which is now used, or the `dropped` flags."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--resume", action="store_true")
    is_new = seed not in (None, arguments.seed)
    for flag in ("--checkpoint", *dropped, *["--seed"] * is_new):
        parser.add_argument(flag)
    return shlex.join(["tcomp", *parser.parse_known_args(arguments.words)[1], *["--seed", str(seed)] * is_new])


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a share between 0 and 1, such as 0.1, not {text!r}")


def report_path(arguments: argparse.Namespace) -> Path | None:
    return None if arguments.nowrite else arguments.report
