"""`tcomp cpd --report`."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tcomp
from tcomp.cli import inputs
from tcomp.errors import OptionError


def add_report(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--report", type=Path, metavar="FILE", help="write an .html page that compares the ranks and suggests one"
    )


def check(arguments: argparse.Namespace) -> None:
    """Check before the run that the report can be written after it."""
    if path := _report_path(arguments):
        from tcomp.analysis.comparison import require_matplotlib
        from tcomp.io.streams import check_writable

        inputs.refuse_overwriting(arguments.file, path)
        if path.suffix.lower() not in (".html", ".htm"):
            raise OptionError(f"the report is a web page, so its name must end in .html, unlike {path}")
        check_writable(path)
        require_matplotlib()


def write(arguments: argparse.Namespace, X: Any, models: Iterable[tcomp.CPModel], mask: Any) -> dict[str, Any] | None:
    """Write the report if one was asked for, and return what it suggests."""
    if not (path := _report_path(arguments)):
        return None
    options = inputs.given(arguments, "absent", "threads", "memory_limit")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the best model at rank .* is degenerate")  # the command has said so
        comparison = tcomp.compare(X, models, mask=mask, **options)
    comparison.report(path, title=arguments.file.name)
    return {"rank": comparison.rank, "reason": comparison.reason}


def _report_path(arguments: argparse.Namespace) -> Path | None:
    return None if arguments.nowrite else arguments.report
