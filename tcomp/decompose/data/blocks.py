"""Redistribution of a tensor, from the parts that the processes were given to the block that each works on."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tcomp.api.options import Options, resolve
from tcomp.decompose.budget import Budget, entry_bytes, sorting_bytes
from tcomp.decompose.data.observed import Observed, check_modes, checked_mask, observe, ones_at
from tcomp.decompose.distributed.grid import Grid, choose_grid, tabulated
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.errors import MemoryLimitError, OperandError, OperandTypeError, ShapeError
from tcomp.io import labels
from tcomp.io.notices import counted, notify
from tcomp.ir.units import format_bytes, format_shape
from tcomp.processes.all_to_all import AllToAll
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.entries import Entries
from tcomp.tensor.foreign import is_foreign
from tcomp.tensor.labels import Labels
from tcomp.tensor.sparse_tensor import SparseTensor

_BYTES_PER_ROW = 40  # A lower bound: a row's index, and two copies each of a rank-1 factor and MTTKRP.


class Block(NamedTuple):
    """One process's cells, still under the whole tensor's indices."""

    data: Observed
    group: ProcessGroup
    box: list[range] | None = None  # The block's index ranges, if the process must also sum over the zeros in them.


def own_block(
    X: Any, mask: Any, absent: str, options: Options, group: ProcessGroup, budget: Budget, boxes: bool = False
) -> Block:
    """Send each entry to the process that will work on it, and return this one's block.

    With `boxes`, the blocks are equal boxes of cells, for a method that samples zeros too. Otherwise they hold equal
    numbers of entries. `X` may be a function that returns the part, so that the part can be freed once it is sent.
    """
    dtype = options.get("dtype")
    if group is ALONE:
        return Block(observe(X() if callable(X) else X, mask, absent, dtype, group, budget), group)
    group.agree({"absent": absent, "dtype": dtype and np.dtype(dtype).name})
    part = _agreed(_sparse(X() if callable(X) else X, "the tensor"), group)
    _check_rows_fit(part.shape, group, resolve(options, 1).memory)
    budget.check(sorting_bytes(part) + entry_bytes(part), "sending the entries to their processes")
    seen = _mask_part(mask, part.shape, group)
    grid = choose_grid((part if seen is None else seen)._entries, group.size, group, boxes)
    before, names = part.nnz, part.labels
    entries = _moved(part._entries, grid, group)
    del part
    if (repeats := group.sum(before - len(entries.values))) and group.leads:
        notify(f"summed {counted(repeats, 'entry', 'entries')} with others of the same cell on other processes")
    if seen is not None:
        cells = _moved(seen._entries, grid, group)
        seen = SparseTensor._of(replace(cells, values=np.ones(len(cells.values), bool)))
    budget.hold(entries.nbytes, "this process's block of the tensor")
    data = observe(SparseTensor._of(entries, names), seen, absent, dtype, group, budget)
    return Block(data, group, grid.box(group.number) if boxes and data.mask is None else None)


def renumbered(blocks: Sequence[Block], modes: Sequence[Sequence[int]]) -> tuple[RowOwnership, list[Observed]]:
    """Settle the owner of each factor's rows, and index the blocks by the local numbers of the rows that are held.

    `modes` has, for each block, the number of the factor that each of its modes uses.
    """
    group, pairs = blocks[0].group, list(zip(blocks, modes, strict=True))
    lengths = {mode: length for block, own in pairs for mode, length in zip(own, block.data.shape, strict=True)}
    shape = tuple(lengths[mode] for mode in range(len(lengths)))
    if group.size == 1:
        ownership = RowOwnership(shape, shape, group)
        return ownership, [replace(block.data, given_ownership=ownership.of_modes(own)) for block, own in pairs]
    touched: dict[int, Array] = {}
    for block, own in pairs:
        for mode, rows in zip(own, _touched(block), strict=True):
            touched[mode] = np.union1d(touched[mode], rows) if mode in touched else rows
    ownership = RowOwnership.settle(group, shape, [touched[mode] for mode in range(len(shape))])
    return ownership, [_local(block.data, ownership.of_modes(own)) for block, own in pairs]


def _touched(block: Block) -> list[Array]:
    if (box := block.box) is not None:
        return [np.arange(side.start, side.stop if all(box) else side.start) for side in box]
    assert isinstance(block.data.values, SparseTensor)
    return [np.unique(column, return_counts=True)[0] for column in block.data.values._entries.columns.values()]


def _local(data: Observed, ownership: RowOwnership) -> Observed:
    assert isinstance(data.values, SparseTensor)
    entries = data.values._entries
    columns = {mode: _places(ownership.indices[mode], column) for mode, column in entries.columns.items()}
    local = SparseTensor._of(Entries.from_unsorted(ownership.held, columns, entries.values))
    return replace(data, values=local, mask=None if data.mask is None else ones_at(local), given_ownership=ownership)


def _places(indices: Array, column: Array) -> Array:
    if not len(column):
        return column
    order = np.argsort(indices)
    find = partial(np.searchsorted, indices[order])
    return tabulated(lambda wanted: order.take(find(wanted), mode="clip"), column, coordinate_type(len(indices)))


def _sparse(source: Any, what: str) -> SparseTensor | None:
    if source is not None and not isinstance(source, SparseTensor) and not is_foreign(source):
        raise OperandTypeError(
            f"over MPI {what} must be sparse, not {type(source).__name__}; "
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


def _mask_part(mask: Any, shape: tuple[int, ...], group: ProcessGroup) -> SparseTensor | None:
    if not group.any((part := _sparse(mask, "the mask")) is not None):
        return None
    if part is not None and part.ndim == len(shape) and all(map(int.__le__, part.shape, shape)):
        part = _widened(part, shape, part.dtype, None)
    seen: Any = part and checked_mask(part, shape)
    return _widened(seen, shape, bool, None)


def _moved(part: Entries, grid: Grid, group: ProcessGroup) -> Entries:
    delivery = AllToAll(group, grid.processes(part.columns))
    columns = {mode: delivery.send(column) for mode, column in part.columns.items()}
    return Entries.from_unsorted(part.shape, columns, delivery.send(part.values))


def _check_rows_fit(shape: tuple[int, ...], group: ProcessGroup, memory: int) -> None:
    if (least := sum(shape) // group.size * _BYTES_PER_ROW) > memory:
        raise MemoryLimitError(
            f"the factors of a {format_shape(shape)} tensor need {format_bytes(least)} or more on each process, but "
            f"only {format_bytes(memory)} may be used; renumber the indices if most are unused"
        )
