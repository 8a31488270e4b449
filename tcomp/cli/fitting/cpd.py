"""`tcomp cpd`."""

from __future__ import annotations

import argparse
import re
import time
import warnings
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tcomp
from tcomp.cli import inputs, planning, processes
from tcomp.cli.fitting import cpd_results, flags, losses, report, results
from tcomp.cli.printing import print_json
from tcomp.errors import ConvergenceWarning, OptionError

if TYPE_CHECKING:
    from tcomp.models.collection import CPModels

SUMMARY = "fit CP models by least squares or another loss"
_EACH_RANK = "{rank}"
_STARTS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-r", "--rank", type=_ranks, default="10", help="a rank, or several such as 1:10 or 2,4,8 (default: 10)")
    add("--starts", type=int, metavar="N", help=f"models of each rank (default: 1, or {_STARTS} for several ranks)")
    flags.add_iterations(parser, "; L-BFGS 1000", "; with --loss, 1e-7")
    flags.add_init(parser)
    add("--update-order", type=inputs.modes, metavar="M,N,...", help="of the modes, named or counted from 1")
    flags.add_acceleration(parser)
    add("--line-search", action="store_true", default=None, help="try a longer step after each iteration")

    model = parser.add_argument_group("the model")
    model.add_argument("--reg", type=_ridge, metavar="X|auto", help="the weight of a ridge penalty (default: 0)")
    model.add_argument("--bias", action="store_true", default=None, help="add an offset, and a bias for each index")
    flags.add_constraints(model, "2")
    flags.add_fixed(model)
    flags.add_known_cells(model)
    report.add_hold_out(model)
    losses.add_losses(parser)

    output = parser.add_argument_group(
        "output", f"The model with the least loss is saved, or that of each rank if the name holds {_EACH_RANK}."
    )
    flags.add_output(output, ".npz, labelled .csv or .ktensor text", "compares the ranks and suggests one")
    add = output.add_argument
    add("--format", help="of the files of -o, in place of their suffixes; matlab writes a ktensor to a .mat file")
    add("-s", "--stem", metavar="S", help="write S.mode1.mat, ... and S.lambda.mat, as SPLATT does")
    flags.add_long_runs(parser)
    inputs.add_input(parser)
    planning.add_planning(parser)


def run(arguments: argparse.Namespace) -> None:
    with processes.communicator(arguments) as comm:
        _run(arguments, comm)


def _run(arguments: argparse.Namespace, comm: Any) -> None:
    from tcomp.decompose.arguments import ranks_and_starts
    from tcomp.io.files import model_files
    from tcomp.processes.joining import group_of

    group, ranks = group_of(comm), list(dict(ranks_and_starts(chain(*arguments.rank), 1)))
    targets = _targets(arguments, ranks)
    if group.leads:  # no other process writes a file
        _check_targets(arguments, targets)
        flags.check_checkpoint(arguments)
    report.check(arguments)
    options = losses.options(arguments) | planning.options(arguments)
    options |= inputs.given(
        arguments, "max_iters", "tol", "bias", "accelerate", "line_search", "reg", "seed", "checkpoint", "absent"
    )

    started = time.perf_counter()
    held = [inputs.checked_tensor(inputs.read_input(arguments, comm), arguments.file)]
    shape, facts = held[0].shape, results.tensor_facts(arguments.file, held[0], comm)
    mask = flags.tensor_beside(arguments.mask, shape, comm)
    was_read = time.perf_counter()
    # Passing `pop` lets each process free the portion that it read once the entries are redistributed.
    is_done_with = arguments.mpi and not (arguments.report or arguments.hold_out)
    data = report.split(arguments, held.pop if is_done_with else held[0], mask, comm)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # its advice is for Python
        models = _fit(data.train, shape, ranks, arguments, options | data.known)
    seconds = {"read": was_read - started, "decompose": time.perf_counter() - was_read}

    cpd_results.note_endings(models, group, seeks_convergence=arguments.tol != 0)
    result = facts | cpd_results.of_models(models, seconds, group)
    written = result["written"] = []
    try:
        for target, rank in targets.items():
            tcomp.write(target, models.best(rank), format=arguments.format)
            written += map(str, model_files(target, models.best(rank), arguments.format))
        if data.test is not None:
            errors = report.held_out_errors(arguments, data, models)
            cpd_results.add_held_out(result, models, group.sum(data.test.nnz), errors)
        if suggestion := report.write(arguments, data, models):
            result["suggestion"] = suggestion
            written.append(str(arguments.report))
    finally:  # the seed and the fit are worth having even if the disk is full
        if group.leads and arguments.json:
            print_json(result)
        elif group.leads:
            cpd_results.print_summary(result, bool(targets))


def _fit(
    tensor: Any, shape: tuple[int, ...], ranks: list[int], arguments: argparse.Namespace, options: dict[str, Any]
) -> CPModels:
    from tcomp.models.collection import CPModels

    order = len(shape)
    options = options | flags.constraints(arguments, order)
    options |= {"init": flags.start(arguments, tcomp.CPModel, options["comm"]), "progress": not arguments.quiet}
    if arguments.cell_weights:
        options["cell_weights"] = flags.tensor_beside(arguments.cell_weights, shape, options["comm"])
    if updates := flags.modes(arguments, "update_order", order):
        if len(updates) != order or len(set(updates)) != order:
            raise OptionError(f"--update-order must hold each of the modes 1 to {order} once")
        options["update_order"] = updates
    if len(ranks) == 1 and arguments.starts in (None, 1):
        model = (tcomp.gcp if "loss" in options else tcomp.cp_als)(tensor, ranks[0], **options)
        return CPModels([model], model.seed)
    if "samples" in options and "loss" not in options:
        raise OptionError("sampled ALS fits one model; give one rank and one start, or leave out --samples")
    many = tcomp.gcp_many if "loss" in options else tcomp.cp_many
    return many(tensor, ranks, _STARTS if arguments.starts is None else arguments.starts, **options)


def _targets(arguments: argparse.Namespace, ranks: list[int]) -> dict[Path, int | None]:
    """Map each output file to the rank whose best model it gets, or to None for the best model of all."""
    names = [*arguments.output, *([] if arguments.stem is None else [f"{arguments.stem}.mat"])]
    return {
        Path(name.replace(_EACH_RANK, str(rank))): rank
        for name in ([] if arguments.nowrite else names)
        for rank in (ranks if _EACH_RANK in name else [None])
    }


def _check_targets(arguments: argparse.Namespace, targets: Iterable[Path]) -> None:
    from tcomp.io.files import check_target

    if arguments.format and arguments.stem is not None:
        raise OptionError("--stem writes SPLATT's files, so it does not go with --format")
    for target in targets:
        for source in filter(None, (arguments.file, arguments.mask)):
            inputs.refuse_overwriting(source, target)
        check_target(target, "model", arguments.format)


def _ranks(text: str) -> list[range]:
    spans = []
    for part in text.split(","):
        match = re.fullmatch(r" *([0-9]{1,30})(?::([0-9]{1,30}))? *", part)
        if not match or not (span := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise argparse.ArgumentTypeError(f"expected a rank, or several such as 1:10 or 2,4,8, not {text!r}")
        spans.append(span)
    return spans


def _ridge(text: str) -> float | str:
    return text if text == "auto" else float(text)
