"""The choice of how many panels a batch has, and how wide they are."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tcomp.api.options import Options
from tcomp.decompose.als.footprint import panel_bytes, product_bytes
from tcomp.decompose.als.panels import panels_needed
from tcomp.decompose.als.state import AlsFactors
from tcomp.decompose.als.sweep import SweepWriter, cycles_of, outline
from tcomp.decompose.job import Job
from tcomp.errors import MemoryLimitError
from tcomp.tensor.arrays import Array
from tcomp.tensor.sparse_tensor import SparseTensor

_SPARSE_WIDTHS = (8, 16, 24, 32, 48, 64, 96, 128)
_PLANNED_WIDTH = 32  # the other widths are priced under this one's plan, since planning each would take too long
_UPDATE_CYCLES = 200_000  # the Python overhead of one mode's update
_MULTIPLICATIONS_PER_CYCLE = 6
_WIDEST_PADDING = 8  # columns
_DENSE_WIDTHS = 6  # how many are tried
_UPDATE_WEIGHT = 2  # The small products of an update run at half the rate of the tensor's.
_PARTIAL_BYTES = 24 << 20  # A shared partial contraction should be no larger, so that it stays in cache.
_GPU_SHARE = 16  # On a GPU it may take 1/16 of the memory: large is best, but CuPy's einsum makes permuted copies.


class PanelLayout(NamedTuple):
    panels: int
    width: int
    stacked: bool  # Whether the program has a panel index, so that the number of panels can change without new code.

    def operand(self, array: Array) -> Array:
        return array if self.stacked else array[0]

    def writer(self, job: Job, state: AlsFactors) -> SweepWriter:
        factors, pairs = ([self.operand(array) for array in arrays] for arrays in (state.matrices, state.pairs))
        return SweepWriter(factors, pairs, counts_packing=job.backend.is_host).of(job.tensor, job.active.mask)

    def plan_options(self, job: Job, memory: int) -> Options:
        """Limit the sweep to what the panels leave of `memory`, plus the MTTKRPs, which its plan counts again."""
        products = self.panels * product_bytes(job, self.width)
        spare = max(memory - self.panels * panel_bytes(job, self.width), 0)
        return job.options | {"memory_limit": products + spare // (1 + job.line_search) + 1}


def choose_layout(job: Job, memory: int) -> PanelLayout:
    """A sparse sweep gathers rows, so it gets one panel of the fastest width. A dense sweep gets many panels."""
    data, ranks, widest = job.active, job.ranks, max(job.ranks)
    if isinstance(data.values, SparseTensor):
        # With missing data the work grows with the square of the width, so models gain nothing by sharing it.
        alone = len(ranks) == 1 or data.mask is not None
        return PanelLayout(1, widest if alone else _sparse_width(job, ranks, memory), False)
    width = _dense_width(job) if data.mask is None else widest
    if data.group.any(panel_bytes(job, width) > memory):
        width = widest
    if data.group.size > 1:  # Rows are exchanged within one panel.
        return PanelLayout(1, width, False)
    row = width * (1 if data.mask is None else width // 2 + 2) * np.dtype(data.dtype).itemsize
    partial = row * data.values.size // max(data.shape)
    room = _PARTIAL_BYTES if job.backend.is_host else memory // _GPU_SHARE
    most = min(max(room // partial, 4), memory // 2 // (panel_bytes(job, width) + partial))
    needed = panels_needed(ranks, width)
    count = -(-needed // -(-needed // max(most, 1)))  # Spread the panels evenly over the rounds needed.
    return PanelLayout(count, width, count > 1)


def _dense_width(job: Job) -> int:
    """The width of least work. It is whole vectors, since columns of zeros cost a kernel less than a partial vector.

    A wider panel may leave fewer columns unused, but its updates cost more for each column.
    """
    data, widest = job.active, max(job.ranks)
    vector_bytes = int(data.group.max(np.array([job.machine.target.vector_bytes]))[0])  # Processes must agree.
    lanes = min(vector_bytes // np.dtype(data.dtype).itemsize, _WIDEST_PADDING)
    if len(job.ranks) == 1:
        return -(-widest // lanes) * lanes if widest > 4 else 4
    shape, least = data.ownership.shape, max(-(-widest // lanes), 2)  # A register tile needs two vectors.

    def multiplications(width: int) -> int:
        return panels_needed(job.ranks, width) * width * (math.prod(shape) + _UPDATE_WEIGHT * sum(shape) * width)

    return min((vectors * lanes for vectors in range(least, least + _DENSE_WIDTHS)), key=multiplications)


def _sparse_width(job: Job, ranks: Sequence[int], memory: int) -> int:
    """The width for which the cost model predicts the least time over all the models."""
    data, widest = job.data, max(ranks)
    widths = [width for width in _SPARSE_WIDTHS if widest <= width < sum(ranks) + 8]
    widths = [width for width in widths if panel_bytes(job, width) <= memory]
    cycles, planned = dict[int, float](), Options()
    for width in sorted(widths, key=lambda width: abs(width - _PLANNED_WIDTH)):
        try:
            limited = PanelLayout(1, width, False).plan_options(job, memory) | planned
            program = outline(data.values, data.shape, data.dtype, width, job.order, limited)
        except MemoryLimitError:
            continue
        planned = {"plan": program.plan}
        solves = 2 * sum(data.shape) * width**2 / _MULTIPLICATIONS_PER_CYCLE / job.machine.threads
        cycles[width] = panels_needed(ranks, width) * (cycles_of(program) + solves + len(job.order) * _UPDATE_CYCLES)
    tried = [widest, *_SPARSE_WIDTHS]
    slowest = data.group.max(np.array([cycles.get(width, np.inf) for width in tried]))  # over the processes
    return tried[slowest.argmin()]
