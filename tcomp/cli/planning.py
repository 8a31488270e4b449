"""The flags that stand for `tcomp.Options`."""

import argparse
import re
from pathlib import Path
from typing import Any

import tcomp
from tcomp.cli.inputs import given
from tcomp.errors import PlanError
from tcomp.ir.plan import SPARSE_FORMATS

RESOURCES = "threads", "dtype", "memory_limit"
_PREFIXES = " kmgt"


def add_resources(group: argparse._ArgumentGroup) -> None:
    group.add_argument("-t", "--threads", type=int, metavar="N", help="default: the cores that this process may use")
    group.add_argument("--dtype", choices=("float32", "float64"), help="the type to compute in")
    group.add_argument("--memory-limit", type=_size, metavar="SIZE", help="such as 4GB (default: the machine's)")


def add_planning(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("planning")
    add_resources(group)
    group.add_argument("--device", choices=("cpu", "cuda"), help="cuda is experimental (default: cpu)")
    group.add_argument(
        "--csf", dest="copies", choices=("one", "two", "all"), help="how many copies to keep (default: planned)"
    )
    storage = group.add_mutually_exclusive_group()
    storage.add_argument("--formats", choices=SPARSE_FORMATS, help="the storage (default: planned)")
    storage.add_argument("--tile", dest="formats", action="store_const", const="tiled", help="as --formats tiled")
    selectors = ("model", "stef", "measure", "learned")
    group.add_argument("--select", choices=selectors, help="what picks the plan (default: model)")
    group.add_argument("--plan", type=Path, metavar="FILE", help="a plan saved by explain --save-plan")
    return group


def add_rank(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-r", "--rank", type=int, default=10, help="the number of components (default: 10)")


def options(arguments: argparse.Namespace) -> dict[str, Any]:
    chosen = given(arguments, *RESOURCES, "copies", "formats", "select", "device")
    if arguments.plan:
        from tcomp.io.streams import reading

        try:
            with reading(arguments.plan) as stream:
                chosen["plan"] = tcomp.Plan.from_json(stream.read())
        except PlanError as error:
            raise PlanError(f"{arguments.plan}: {error}") from None
    return chosen


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"([0-9]{1,30}\.?[0-9]*) ?(?:([kmgt])(i?))?b?", text.lower())):
        raise argparse.ArgumentTypeError(f"expected a size such as 500MB or 4GiB, not {text!r}")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _PREFIXES.index(match[2] or " "))
