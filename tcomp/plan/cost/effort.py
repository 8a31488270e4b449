"""How long a check's fallback takes, in a form that carries over to operands of other lengths."""

import math
from collections.abc import Mapping

from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Product
from tcomp.ir.instructions import Effort
from tcomp.ir.values import Axis, Contraction, index_axes
from tcomp.plan.cost.launches import Forecast


def total_cycles(forecasts: Mapping[str, Forecast]) -> float:
    return sum(forecast.cost.time for forecast in forecasts.values())


def effort_of(graph: ContractionGraph, forecasts: Mapping[str, Forecast], usual_cycles: float) -> Effort:
    """The time is taken to grow as the costliest step does, if a sparse operand's slices keep their size."""
    axes: dict[str, tuple[Axis, ...]] = {}
    for name, value in graph.values.items():
        if isinstance(value, Contraction):
            axes[name] = tuple(map(index_axes(value.accesses, axes).__getitem__, value.indices))
        else:
            axes[name] = tuple((name, axis) for axis in range(len(value.type.shape)))
    costliest = max(graph.contractions, key=lambda value: forecasts[value.name].cost.time)
    within_slices = sorted(graph.sparse_in(Product(costliest.factors)))[1:]
    growing = tuple(axis for index, axis in index_axes(costliest.accesses, axes).items() if index not in within_slices)
    cells = math.prod(float(graph.values[name].type.shape[axis]) for name, axis in growing)
    cycles = total_cycles(forecasts)
    return Effort(cycles / max(cells, 1), growing, cycles / usual_cycles)
