"""The `tcomp` command. Each subcommand is a module with `configure(parser)` and `run(arguments)`."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from tcomp.cli import cache, compile, convert, explain, stats, train_selector
from tcomp.cli.fitting import coupled, cpd, parafac2, tucker
from tcomp.errors import TcompError

_COMMANDS = {
    "cpd": cpd,
    "tucker": tucker,
    "parafac2": parafac2,
    "coupled": coupled,
    "explain": explain,
    "stats": stats,
    "convert": convert,
    "compile": compile,
    "cache": cache,
    "train-selector": train_selector,
}
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # what a shell reports for SIGINT and SIGPIPE


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)  # an abbreviation would break when a flag is added

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tcomp: error: {message} (see {self.prog} --help)\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version  # slow to import

        print("tcomp", version("tcomp"))
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tcomp", description="Decompose sparse tensors, and compile expressions over them.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the terminal's encoding may lack a label's characters
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_note
            words = list(sys.argv[1:] if argv is None else argv)
            arguments = _parser().parse_args(words, argparse.Namespace(words=words))  # A report repeats the words.
            arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        _silence_stdout()
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        print("tcomp: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except (TcompError, MemoryError) as error:
        print(f"tcomp: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"tcomp: error: {error}", file=sys.stderr)
        _silence_stdout()
        return 1
    return 0


def _show_note(message: Warning | str, *_: object, **__: object) -> None:
    print(f"tcomp: note: {message}", file=sys.stderr)


def _silence_stdout() -> None:
    """Send standard output to the null device, or Python's flush at exit would report the error again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
