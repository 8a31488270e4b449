"""The memory that a program's results take. That of dense ones is known, and that of sparse ones only estimated."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tcomp.errors import MemoryLimitError
from tcomp.ir.instructions import Launch
from tcomp.ir.plan import Layout
from tcomp.ir.units import format_bytes, format_shape
from tcomp.plan.cost.pricing import copy_bytes, is_in_order, packing_bytes
from tcomp.plan.problem import Problem


def check_results_fit(problem: Problem) -> int:
    """Return the bytes of all dense results, or raise if they do not fit. Sparse ones are checked at run time."""
    total = 0
    for value in problem.graph.contractions:
        if not value.type.sparse:
            total += value.type.block_bytes
            if total > problem.machine.memory:
                raise too_large(problem, f"the dense result {value.name} ({format_shape(value.type.shape)})", total)
    return total


def too_large(problem: Problem, what: str, size: float) -> MemoryLimitError:
    limit = format_bytes(problem.machine.memory)
    return MemoryLimitError(f"with {what}, the program needs {format_bytes(size)}, but memory_limit allows {limit}")


def packing_per_entry(problem: Problem, producer: Launch, layouts: Iterable[Layout]) -> float:
    """Return the bytes of a sparse result's packed copies, and of the temporary arrays of packing the costliest."""
    value, result = producer.value, producer.kernel.result
    written = tuple(map(value.indices.index, result.sparse)) if result.canonical else value.type.sparse
    profile = replace(problem.profiles[value.name], native=Layout(written))
    count, held, temporary = max(profile.statistics.count, 1), 0.0, 0.0
    for layout in layouts:
        shares_values = is_in_order(profile, layout) and not layout.by_length and len(value.type.block) < 2
        held += copy_bytes(profile, layout) - shares_values * profile.statistics.count * value.type.block_bytes
        temporary = max(temporary, packing_bytes(profile, layout))
    digits = producer.entry_bytes(0) if temporary else 0  # Packing starts with a copy of every coordinate.
    return digits + (held + temporary) / count


def sparse_peak(problem: Problem, producers: Mapping[str, Launch], written: Mapping[str, float]) -> float:
    """Estimate the most that sparse results take at once, in the way that a run counts them."""
    graph, peak = problem.graph, 0.0
    places = {name: place for place, name in enumerate(graph.values)}
    live: list[tuple[float, float]] = []  # The place of each one's last use, and its bytes.
    for name, launch in producers.items():
        block = launch.value.type.block_bytes // np.dtype(launch.value.type.dtype).itemsize
        live = [(last, size) for last, size in live if last >= places[name]]
        peak = max(peak, sum(size for _, size in live) + written[name] * launch.peak_entry_bytes(block))
        uses = [math.inf] if name in graph.outputs.values() else map(places.__getitem__, graph.readers[name])
        size = problem.profiles[name].statistics.count * (launch.entry_bytes(block) + launch.packing)
        live.append((max(uses, default=0), size))
    return peak
