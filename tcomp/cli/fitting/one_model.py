"""The run of a command that fits one Tucker, PARAFAC2 or coupled model, from the checks to the summary."""

from __future__ import annotations

import argparse
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import tcomp
from tcomp.cli import inputs, planning, processes
from tcomp.cli.fitting import flags, report, results
from tcomp.cli.printing import print_json, print_table
from tcomp.errors import ConvergenceWarning, TcompError

if TYPE_CHECKING:
    from tcomp.processes.group import ProcessGroup

# Quoted text is matched only to be passed over, since it is the user's.
_NUMBERED = re.compile(r"""'[^']*'(?!\w)|"[^"]*"|\b(mode|slice|row|column|factor|tensor|number from 0 to) (\d+)\b""")


class Task(NamedTuple):
    """What a command has read, and how it fits and describes that."""

    data: Any
    fit: Callable[..., Any]  # It takes the arguments that all the methods have.
    facts: dict[str, Any]  # about the input, for the results
    title: str  # of the report
    known: Mapping[str, Any] = {}  # the arguments that say which cells are known
    names: Sequence[str] = ()  # of the tensors, if there are several


class Command(NamedTuple):
    kind: type  # of the model
    read: Callable[[argparse.Namespace, Any], Task]
    describe: Callable[[Any, dict[str, Any], ProcessGroup], None]  # It adds what is the kind's own to the results.
    heading: Callable[[dict[str, Any]], list[tuple[str, str]]]  # the summary's first rows
    print_components: Callable[[dict[str, Any]], None]
    remedies: str = ""  # for components that cancel each other


def add_run(parser: argparse.ArgumentParser, has_svd: bool = True) -> None:
    parser.add_argument("--starts", type=int, metavar="N", help="fit this many, and keep the best (default: 1)")
    flags.add_iterations(parser)
    flags.add_init(parser, has_svd)


def add_results(parser: argparse.ArgumentParser, mpi: bool) -> None:
    flags.add_output(parser.add_argument_group("output"), ".npz", "shows the model")
    flags.add_long_runs(parser, mpi)
    planning.add_resources(parser.add_argument_group("resources"))


def run(command: Command, arguments: argparse.Namespace, sources: Sequence[Path]) -> None:
    """`sources` are the files that are read, which no output may replace."""
    with processes.communicator(arguments) as comm:
        _run(command, arguments, sources, comm)


def _run(command: Command, arguments: argparse.Namespace, sources: Sequence[Path], comm: Any) -> None:
    from tcomp.io.files import OTHER_MODEL, check_target
    from tcomp.processes.joining import group_of

    group, targets = group_of(comm), [] if arguments.nowrite else list(map(Path, dict.fromkeys(arguments.output)))
    if group.leads:  # No other process writes a file.
        for target in targets:
            for source in sources:
                inputs.refuse_overwriting(source, target)
            check_target(target, OTHER_MODEL)
        flags.check_checkpoint(arguments)
    report.check_path(arguments, sources)
    options = inputs.given(arguments, "starts", "max_iters", "tol", "seed", "checkpoint", *planning.RESOURCES)
    options |= {"init": flags.start(arguments, command.kind, comm), "progress": not arguments.quiet}

    started = time.perf_counter()
    task = command.read(arguments, comm)
    was_read = time.perf_counter()
    with _for_the_command_line(task.names, command.remedies):
        model = task.fit(**options, **({} if comm is None else {"comm": comm}))
    seconds: dict[str, float | None] = {"read": was_read - started, "decompose": time.perf_counter() - was_read}
    seconds["iteration"] = results.seconds_per_iteration(model)

    result = task.facts | {"processes": group.size, "seconds": seconds, "starts": arguments.starts or 1}
    result |= results.record(model) | {"diverging": False}
    command.describe(model, result, group)
    written = result["written"] = []
    try:
        for target in targets:
            tcomp.write(target, model)
            written.append(str(target))
        if path := report.report_path(arguments):
            _write_report(path, arguments, task, model, comm)
            written.append(str(path))
    finally:  # The seed and the fit are worth having even if the disk is full.
        if group.leads and arguments.json:
            print_json(result)
        elif group.leads:
            _print_summary(command, result, bool(targets))


def _write_report(path: Path, arguments: argparse.Namespace, task: Task, model: Any, comm: Any) -> None:
    """The best model's own seed repeats it, without the other starts."""
    from tcomp.analysis.reporting import write_page

    options: Any = inputs.given(arguments, "threads", "memory_limit")
    command, names = report.command(arguments, model.seed, "--starts"), [Path(name).name for name in task.names]
    write_page(task.data, model, path, task.known, options, task.title, command, names, comm)


def _print_summary(command: Command, result: dict[str, Any], writing: bool) -> None:
    rows = command.heading(result)
    if result["processes"] > 1:
        rows += [("processes", str(result["processes"]))]
    ranks = f"ranks {','.join(map(str, result['ranks']))}" if "ranks" in result else f"rank {result['rank']}"
    which = "model" if result["starts"] == 1 else f"best of {result['starts']}"
    rows += [(which, f"{ranks}, {results.origin(result)}"), ("fit", f"{result['fit']:.6f}")]
    print_table([*rows, *results.closing_rows(result, writing)])
    command.print_components(result)


@contextmanager
def _for_the_command_line(names: Sequence[str], remedies: str) -> Iterator[None]:
    """Make the library's errors and warnings count from 1, call tensors by their files, and advise flags."""

    def renumbered(match: re.Match[str]) -> str:
        if match[1] == "tensor" and names:
            return names[int(match[2])]
        return f"{match[1].replace('0', '1')} {int(match[2]) + 1}" if match[1] else match[0]

    def show(message: Warning | str, category: type[Warning], *others: Any) -> None:
        text = _NUMBERED.sub(renumbered, str(message))
        if category is ConvergenceWarning:
            finding, _, advice = text.rpartition("; ")
            text = f"{finding}; {results.GO_ON if 'max_iters' in advice else remedies}"
        shown(text, category, *others)

    with warnings.catch_warnings():
        shown, warnings.showwarning = warnings.showwarning, show  # type: ignore[assignment]
        try:
            yield
        except TcompError as error:
            error.args = (_NUMBERED.sub(renumbered, str(error)).replace("max_iters", "-i"),)
            raise
