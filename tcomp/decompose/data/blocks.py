"""Redistribution of a sparse tensor, from the parts that the processes were given to the block that each works on."""

from __future__ import annotations

import json
import zlib
from typing import Any, NamedTuple, cast

import numpy as np

from tcomp.api.options import Options, resolve
from tcomp.decompose.budget import Budget, entry_bytes, sorting_bytes
from tcomp.decompose.data.observed import Observed, aligned, check_modes, checked_mask
from tcomp.decompose.data.weighted import Cells, check_weights, observe_cells
from tcomp.decompose.distributed.grid import Grid, choose_grid
from tcomp.errors import MemoryLimitError, OperandError, OperandTypeError, ShapeError
from tcomp.io import labels
from tcomp.io.notices import counted, notify
from tcomp.ir.units import format_bytes, format_shape
from tcomp.processes.all_to_all import AllToAll
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.checks import numeric_array
from tcomp.tensor.entries import Entries
from tcomp.tensor.foreign import dense_data
from tcomp.tensor.labels import Labels
from tcomp.tensor.sparse_tensor import SparseTensor, is_any_sparse

_BYTES_PER_ROW = 40  # A lower bound: a row's index, and two copies each of a rank-1 factor and MTTKRP.


class Block(NamedTuple):
    """One process's cells. A sparse tensor's are still under the whole tensor's indices."""

    data: Observed
    group: ProcessGroup
    box: list[Array] | None = None  # The indices of its slices, if it is dense or the zeros among them count too.
    whole_shape: tuple[int, ...] = ()  # If `data` is a dense array that covers only the box.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.whole_shape or self.data.shape


def sparse_block(X: Any, cells: Cells, options: Options, group: ProcessGroup, budget: Budget, boxes: bool) -> Block:
    """Send each entry to the process that will work on it, and return this one's block.

    With `boxes`, the blocks are equal boxes of cells, for a method that samples zeros too. Otherwise they hold equal
    numbers of entries. `X` is a list, from which the part is taken, so that it can be freed once it is sent.
    """
    part = _agreed(_sparse(X.pop(), "the tensor"), group)
    _check_rows_fit(part.shape, group, resolve(options, 1).memory)
    budget.check(sorting_bytes(part) + entry_bytes(part), "sending the entries to their processes")
    seen, weights = _known_cells(part, cells, group, budget)
    deciding = next(one for one in (seen, weights, part) if isinstance(one, SparseTensor))
    grid = choose_grid(deciding._entries, group.size, group, boxes)
    before, names, entries = part.nnz, part.labels, moved(part._entries, grid, group)
    del part, deciding
    if repeats := group.sum(before - len(entries.values)):
        notify(f"summed {counted(repeats, 'entry', 'entries')} with others of the same cell on other processes")
    seen, weights = (
        SparseTensor._of(moved(one._entries, grid, group)) if isinstance(one, SparseTensor) else one
        for one in (seen, weights)
    )
    budget.hold(entries.nbytes, "this process's block of the tensor")
    own = Cells(seen, cells.absent, weights)
    data = observe_cells(SparseTensor._of(entries, names), own, options.get("dtype"), group, budget)
    box = [np.arange(side.start, side.stop) for side in grid.box(group.number)] if boxes and data.mask is None else None
    return Block(data, group, box)


def _known_cells(part: SparseTensor, cells: Cells, group: ProcessGroup, budget: Budget) -> tuple[Any, Any]:
    """Return this process's entries of the mask and of the weights. Dense weights stay whole."""
    mask = aligned(cells.mask, part.labels, "mask")
    weights = aligned(cells.weights, part.labels, "cell_weights")
    group.agree({"whether mask is dense": is_dense(mask), "whether cell_weights is dense": is_dense(weights)})
    if is_dense(weights):
        weights = numeric_array(dense_data(weights), "cell_weights")
        check_weights(weights, part.shape, group)
        if not group.any(mask is not None) and cells.absent != "missing":
            mask = weights > 0
    else:
        weights = sparse_part(weights, part.shape, "cell_weights", group)
    if not is_dense(mask):
        return sparse_part(mask, part.shape, "mask", group), weights
    whole = cast(Array, checked_mask(mask, part.shape))
    if cells.absent == "missing":  # The mask may have far more true cells than the tensor stores.
        coords = part.coords[:, whole[tuple(part.coords)]]
    else:
        share = group.even_share(len(whole))
        own = whole[share.start : share.stop]
        budget.check(int(np.count_nonzero(own)) * (32 * part.ndim + 48), "applying the mask")
        coords = np.array(own.nonzero())
        coords[0] += share.start
    return SparseTensor(coords, np.ones(coords.shape[1], bool), part.shape), weights


def is_dense(source: object) -> bool:
    return source is not None and not is_any_sparse(source)


def _sparse(source: Any, what: str) -> SparseTensor | None:
    if is_dense(source):
        raise OperandTypeError(
            f"over MPI {what} must be sparse like the rest, not {type(source).__name__}; "
            "each process gives some of the entries under their true indices, or None"
        )
    return None if source is None else SparseTensor.from_sparse(source)


def _agreed(part: SparseTensor | None, group: ProcessGroup) -> SparseTensor:
    """Give the part the whole tensor's shape, type and labels. Empty parts do not affect the type or labels."""
    names = part.labels if part else None
    mark = names and zlib.crc32(json.dumps(labels.to_json(names)).encode())
    described = dict(enumerate(group.allgather(part and (part.shape, part.dtype, mark, part.nnz))))
    given = {process: about for process, about in described.items() if about}
    if not given:
        raise OperandError("every process gave None as its part of the tensor")
    if len(orders := {len(shape) for shape, *_ in given.values()}) > 1:
        raise ShapeError(f"the parts of the tensor have {' and '.join(map(str, sorted(orders)))} modes")
    shape = tuple(map(max, zip(*(shape for shape, *_ in given.values()), strict=True)))
    check_modes(shape)
    holders = {process: about for process, about in given.items() if about[3]} or given
    if len({about[2] for about in holders.values()}) > 1:
        raise OperandError(
            "the parts of the tensor have different labels, so their indices mean different things; "
            "give from_table the same labels= on every process"
        )
    first = min(holders)
    shared: Labels | None = group.allgather(names if group.number == first else None)[first]
    if shared and any(array is not None and len(array) != length for array, length in zip(shared, shape, strict=True)):
        raise ShapeError(f"the labels do not fit the shape {shape} that holds all parts of the tensor")
    dtype = np.result_type(*{about[1] for about in holders.values()})
    return _widened(part, shape, dtype if dtype == np.float32 or dtype.kind == "c" else np.dtype(float), shared)


def _widened(part: SparseTensor | None, shape: tuple[int, ...], dtype: Any, names: Labels | None) -> SparseTensor:
    empty = Entries(shape, dict.fromkeys(range(len(shape)), np.empty(0, np.uint8)), np.empty(0))
    entries = part._entries if part and part.nnz else empty
    columns = {
        mode: column.astype(coordinate_type(shape[mode]), copy=False) for mode, column in entries.columns.items()
    }
    return SparseTensor._of(Entries(shape, columns, entries.values.astype(dtype, copy=False)), names)


def sparse_part(given: Any, shape: tuple[int, ...], name: str, group: ProcessGroup) -> SparseTensor | None:
    """Return this process's entries of the mask or the weights, or None if no process has any."""
    if not group.any((part := _sparse(given, name)) is not None):
        return None
    if part is not None and (part.ndim != len(shape) or any(map(int.__gt__, part.shape, shape))):
        raise ShapeError(f"{name} has shape {part.shape}, but the tensor has shape {shape}")
    if name != "mask":
        return _widened(part, shape, np.float64, None)
    seen: Any = part and checked_mask(_widened(part, shape, part.dtype, None), shape)
    return _widened(seen, shape, bool, None)


def moved(part: Entries, grid: Grid, group: ProcessGroup) -> Entries:
    delivery = AllToAll(group, grid.processes(part.columns))
    columns = {mode: delivery.send(column) for mode, column in part.columns.items()}
    return Entries.from_unsorted(part.shape, columns, delivery.send(part.values))


def _check_rows_fit(shape: tuple[int, ...], group: ProcessGroup, memory: int) -> None:
    if (least := sum(shape) // group.size * _BYTES_PER_ROW) > memory:
        raise MemoryLimitError(
            f"the factors of a {format_shape(shape)} tensor need {format_bytes(least)} or more on each process, but "
            f"only {format_bytes(memory)} may be used; renumber the indices if most are unused"
        )
