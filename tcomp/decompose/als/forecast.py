"""What each process of an ALS job would hold and send, and how long it would take, found without running it."""

import math
from typing import NamedTuple

import numpy as np

from tcomp.api.declared import Declared
from tcomp.api.options import Options
from tcomp.arguments import whole_number
from tcomp.decompose.als.planned_block import PlannedBlock
from tcomp.decompose.data.observed import check_modes, observe
from tcomp.decompose.data.update_order import chosen_update_order
from tcomp.decompose.distributed.grid import Slices, best_sides, choose_grid
from tcomp.decompose.distributed.ownership import owners
from tcomp.errors import LimitError
from tcomp.ir.limits import MAX_PROCESSES
from tcomp.processes.group import ALONE, even_cuts
from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries
from tcomp.tensor.sparse_tensor import SparseTensor

_ONE_THREAD: Options = {"threads": 1}


class Link(NamedTuple):
    """What each process has of the network."""

    bytes_per_second: float
    latency: float  # the seconds that a short message takes, one way


class Seconds(NamedTuple):
    """The parts of an iteration's time. Each waits for the one before, so they add up."""

    kernels: float
    updates: float
    transfer: float
    latency: float


class Forecast(NamedTuple):
    """The arrays have an item for each process, or a single one if all are alike. Rows are counted over all modes."""

    sides: tuple[int, ...]
    nonzeros: Array
    owned: Array
    borrowed: Array
    lent: Array
    fullest: PlannedBlock

    @property
    def row_traffic(self) -> Array:
        """The bytes sent per iteration: each borrowed row goes to its owner, and each lent row to its borrower."""
        return np.asarray((self.borrowed + self.lent) * self.fullest.row_bytes)

    @property
    def reduction_traffic(self) -> float:
        """The bytes sent to sum the Gram matrices and inner products, by a reduce-scatter and an all-gather."""
        rank = self.fullest.rank
        return 2 * (1 - 1 / math.prod(self.sides)) * len(self.sides) * (rank + 1) * rank * 8

    @property
    def sent_bytes(self) -> Array:
        return self.row_traffic + self.reduction_traffic

    @property
    def tensor_bytes(self) -> Array:
        return self.nonzeros * self.fullest.bytes_per_nonzero

    @property
    def factor_bytes(self) -> Array:
        """The bytes of the rows held, of the buffer for lent rows, and of the returned model."""
        return np.asarray((2 * self.owned + self.borrowed + self.lent) * self.fullest.row_bytes)

    def seconds(self, link: Link) -> Seconds:
        """Predict an iteration's time on nodes like this machine, which runs the fullest block to find its speed."""
        processes, (per_owned, per_lent) = math.prod(self.sides), self.fullest.row_seconds()
        # Each mode has an all-reduce, which hides the latency of its expand. So have the roll call and the fit.
        reductions, folds = len(self.sides) + 2, sum(side < processes for side in self.sides)
        return Seconds(
            self.fullest.sweep_seconds(),
            (self.owned * per_owned + self.lent * per_lent).max(),
            self.sent_bytes.max() / link.bytes_per_second,
            (reductions * math.ceil(math.log2(processes)) + folds) * link.latency,
        )


def forecast(tensor: SparseTensor, rank: int, processes: int, options: Options) -> Forecast:
    """The grid and the owners are those that a run would choose, so the counts are exact."""
    _check(rank, processes)
    data, entries = observe(tensor, dtype=options.get("dtype")), tensor._entries
    grid = choose_grid(entries, processes, ALONE)
    blocks = grid.processes(entries.columns)
    nonzeros = np.bincount(blocks, minlength=processes)
    rows = sum(_rows(entries.columns[mode], length, blocks, processes) for mode, length in enumerate(tensor.shape))
    inside = blocks == nonzeros.argmax()
    columns = [np.unique(column[inside], return_inverse=True)[1] for column in entries.columns.values()]
    fullest = SparseTensor(columns, entries.values[inside], [int(column.max(initial=0)) + 1 for column in columns])
    order = chosen_update_order(tensor, None)
    planned = PlannedBlock(fullest, fullest.shape, fullest.nnz, rank, data.dtype, order, _ONE_THREAD | options)
    owned, borrowed, lent = np.asarray(rows)
    return Forecast(grid.sides, nonzeros, owned, borrowed, lent, planned)


def forecast_at_random(shape: tuple[int, ...], nonzeros: int, rank: int, processes: int, options: Options) -> Forecast:
    """The expected figures for a tensor whose nonzeros are spread evenly at random."""
    _check(rank, processes)
    check_modes(shape)
    dtype = np.dtype(options.get("dtype") or float).name
    Declared(shape, dtype, nnz=nonzeros)  # refuses a count that the shape cannot hold
    filled = [max(length * -math.expm1(-nonzeros / length), 1) for length in shape]
    modes = [Slices({max(nonzeros / count, 1): count}, 1 / length) for count, length in zip(filled, shape, strict=True)]
    sides, borrowed, _ = best_sides(modes, nonzeros, processes)[0]
    block = tuple(-(-length // side) for length, side in zip(shape, sides, strict=True))
    count = min(-(-nonzeros // processes), math.prod(block))
    held = tuple(math.ceil(length * -math.expm1(-count / length)) or 1 for length in block)
    order = sorted(range(len(shape)), key=shape.__getitem__)
    fullest = Declared(held, dtype, nnz=min(count, math.prod(held)))
    planned = PlannedBlock(fullest, held, count, rank, dtype, order, _ONE_THREAD | options)
    entries, owned, loaned = (np.array([total / processes]) for total in (nonzeros, sum(shape), borrowed))
    return Forecast(sides, entries, owned, loaned, loaned, planned)


def _check(rank: int, processes: int) -> None:
    whole_number("rank", rank, 1)
    if whole_number("processes", processes, 1) > MAX_PROCESSES:
        raise LimitError(f"processes is {processes:,}; the limit is {MAX_PROCESSES:,}")


def _rows(column: Array, length: int, blocks: Array, processes: int) -> Array:
    """How many of a mode's rows each process owns, borrows and lends."""
    pairs = Entries.from_unsorted((length, processes), {0: column, 1: blocks}, np.zeros(len(column), bool))
    rows, touchers = (array.astype(np.int64) for array in pairs.columns.values())
    owner, bounds = owners(rows, touchers), np.concatenate([[0], even_cuts(length, processes), [length]])
    own = owner == touchers
    untouched = np.diff(bounds) - np.diff(np.searchsorted(rows[own], bounds))
    counts = np.array([np.bincount(each, minlength=processes) for each in (owner[own], touchers[~own], owner[~own])])
    counts[0] += untouched
    return counts
