"""`tcomp cpd --report`."""

from __future__ import annotations

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import tcomp
from tcomp.cli import inputs
from tcomp.errors import OptionError


def add_report(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--report", type=Path, metavar="FILE", help="write an .html page that compares the ranks and suggests one"
    )


def check(arguments: argparse.Namespace) -> None:
    """Refuse now what would otherwise fail after the run."""
    if path := _wanted(arguments):
        from tcomp.analysis.comparison import require_matplotlib
        from tcomp.io.streams import check_writable

        inputs.refuse_overwriting(arguments.file, path)
        if path.suffix.lower() not in (".html", ".htm"):
            raise OptionError(f"the report is a web page, so its name must end in .html, unlike {path}")
        check_writable(path)
        require_matplotlib()


def write(
    arguments: argparse.Namespace,
    X: Any,
    models: Iterable[tcomp.CPModel],
    mask: Any = None,
    absent: Literal["zero", "missing"] = "zero",
) -> dict[str, Any] | None:
    """Write the report if one was asked for, and return what it suggests."""
    if not (path := _wanted(arguments)):
        return None
    comparison = tcomp.compare(
        X, models, mask=mask, absent=absent, **inputs.given(arguments, "threads", "memory_limit")
    )
    comparison.report(path, title=arguments.file.name)
    return {"rank": comparison.rank, "reason": comparison.reason}


def _wanted(arguments: argparse.Namespace) -> Path | None:
    return None if arguments.nowrite else arguments.report
