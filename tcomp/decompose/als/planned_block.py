"""The fullest block of a planned job: the memory that its sweep would take, and its time on this machine."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from tcomp.api.declared import Declared
from tcomp.api.options import Options, resolve
from tcomp.api.program import Program
from tcomp.decompose.als.sweep import SweepWriter, cycles_of, outline
from tcomp.decompose.als.updates.dense import DenseUpdate
from tcomp.decompose.budget import Budget
from tcomp.ir.caching import cached_property
from tcomp.tensor.arrays import Array, aligned_empty, coordinate_type
from tcomp.tensor.sparse_tensor import SparseTensor

_MOST_DRAWN = 1 << 22  # nonzeros of a block that stands in for one with no data
_LARGEST_FACTOR = 1 << 27  # bytes, in such a block
_LEAST_RUNS, _LEAST_SECONDS = 5, 0.3


@dataclass(frozen=True)
class PlannedBlock:
    """One process's share of an ALS job. `shape` counts the rows that it holds."""

    tensor: SparseTensor | Declared
    shape: tuple[int, ...]
    nonzeros: int
    rank: int
    dtype: str
    order: Sequence[int]
    options: Options

    @property
    def row_bytes(self) -> int:
        return self.rank * np.dtype(self.dtype).itemsize

    @cached_property
    def _outline(self) -> Program:
        return outline(self.tensor, self.shape, self.dtype, self.rank, self.order, self.options)

    @property
    def bytes_per_nonzero(self) -> float:
        """This counts the entries, their packed copies and the memoized sums."""
        entry = sum(np.dtype(name).itemsize for name in (*map(coordinate_type, self.shape), self.dtype))
        planned = self._outline._compiled.scheduled.memory - sum(self.shape) * self.row_bytes
        return entry + max(planned, 0) / max(self.nonzeros, 1)

    def sweep_seconds(self) -> float:
        """Time the MTTKRPs. The cost model's cycles rank plans well, but are too far from any one CPU's to be a time.

        They do serve as a ratio: a block with no data is timed on a smaller, random one, and scaled by them.
        """
        if isinstance(self.tensor, Declared):
            drawn = self._drawn()
            return drawn.sweep_seconds() * cycles_of(self._outline) / (cycles_of(drawn._outline) or 1)
        budget = Budget(resolve(self.options, 1).memory)
        budget.check(sum(self.shape) * self.row_bytes, "timing the factors of the fullest block")
        factors = [self._ones(length) for length in self.shape]
        updates = {mode: lambda _, factor=factors[mode]: factor for mode in self.order}
        sweep = SweepWriter(factors).of(self.tensor).sweep(updates, self.options)
        return _seconds(sweep._repeater({f"M{mode}": self._ones(length) for mode, length in enumerate(self.shape)}))

    def row_seconds(self) -> tuple[float, float]:
        """Time the update of a row that is owned, and the two copies of one that is lent."""
        length = max(1, min(max(self.shape), _LARGEST_FACTOR // self.row_bytes))
        factor, buffer, same = self._ones(length), self._ones(length), np.eye(self.rank)[None]
        update = DenseUpdate(factor[None], same, np.empty_like(same), None, resolve(self.options, 1).machine)
        rows = np.arange(length)
        return _seconds(update) / length, 2 * _seconds(lambda: factor.take(rows, 0, buffer, "clip")) / length

    def _drawn(self) -> "PlannedBlock":
        shape = tuple(max(1, min(length, _LARGEST_FACTOR // self.row_bytes)) for length in self.shape)
        generator, count = np.random.default_rng(0), min(self.nonzeros, _MOST_DRAWN, math.prod(shape))
        columns = [generator.integers(length, size=count) for length in shape]
        tensor = SparseTensor(columns, np.ones(count, self.dtype), shape)
        return replace(self, tensor=tensor, shape=shape, nonzeros=tensor.nnz)

    def _ones(self, length: int) -> Array:
        matrix = aligned_empty((length, self.rank), self.dtype)
        matrix.fill(1)
        return matrix


def _seconds(work: Callable[[], object]) -> float:
    """Return the median time of some runs, after one that compiles and packs."""
    work()
    clock = [time.perf_counter()]
    while len(clock) <= _LEAST_RUNS or clock[-1] - clock[0] < _LEAST_SECONDS:
        work()
        clock.append(time.perf_counter())
    return median(np.diff(clock).tolist())
