"""`--mpi`, and `tcomp explain --processes`."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterator
from contextlib import contextmanager
from operator import itemgetter
from statistics import fmean
from typing import TYPE_CHECKING, Any

from tcomp.cli.printing import print_table
from tcomp.errors import TcompError
from tcomp.ir.units import format_bytes, format_shape

if TYPE_CHECKING:
    from tcomp.decompose.als.forecast import Forecast, Link


@contextmanager
def communicator(arguments: argparse.Namespace) -> Iterator[Any]:
    """Yield the communicator, or None without --mpi. An error ends every process, and only the first reports it."""
    if not arguments.mpi:
        yield None
        return
    from tcomp.processes.mpi import joined, world

    group = joined(comm := world())
    try:
        with group.sharing_errors():
            yield comm
    except (TcompError, OSError, MemoryError, KeyboardInterrupt):
        if group.leads:
            raise
        raise SystemExit(1) from None


def print_forecast(forecast: Forecast, rank: int) -> None:
    """Print a line for each process, and the summary last so that it does not scroll away."""
    counts = {"nonzeros": forecast.nonzeros, "rows owned": forecast.owned}
    counts |= {"borrowed": forecast.borrowed, "lent": forecast.lent}
    sizes = {"tensor": forecast.tensor_bytes, "factors": forecast.factor_bytes}
    sizes |= {"memory": forecast.tensor_bytes + forecast.factor_bytes}

    def line(name: str, pick: Any) -> list[str]:
        numbers = (f"{pick(array):,.0f}" for array in counts.values())
        memory = (format_bytes(pick(array)) for array in sizes.values())
        return [name, *numbers, *memory, f"{pick(forecast.sent_bytes):,.0f}"]

    heading, alike = ["process", *counts, *sizes, "bytes sent"], len(forecast.nonzeros) < math.prod(forecast.sides)
    lines = [line("each" if alike else str(number), itemgetter(number)) for number in range(len(forecast.nonzeros))]
    if len(lines) > 1:
        lines += [[""] * len(heading), heading, line("least", min), line("mean", fmean), line("most", max)]
    print_table([heading, *lines])
    balance = forecast.nonzeros.max() / forecast.nonzeros.mean() if forecast.nonzeros.any() else 1
    print(f"\nPredicted for ALS at rank {rank}, on a {format_shape(forecast.sides)} grid of processes.")
    print(f"The fullest block has {balance:.2f} times the mean number of nonzeros.")
    print(
        f"Bytes sent are those of one iteration, with {format_bytes(forecast.reduction_traffic)} for its all-reduces."
    )


def print_time(forecast: Forecast, link: Link) -> None:
    seconds = forecast.seconds(link)
    print(f"\nOn nodes like this machine, an iteration would take {1e3 * sum(seconds):,.2f} ms:")
    print_table(([part, f"{1e3 * time:,.2f} ms"] for part, time in seconds._asdict().items()), "  ")
