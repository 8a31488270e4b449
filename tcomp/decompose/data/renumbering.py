"""From the processes' blocks to tensors of their own, indexed by the local numbers of the rows that each holds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tcomp.decompose.data.blocks import Block
from tcomp.decompose.data.observed import Observed, Tensor, ones_at
from tcomp.decompose.distributed.grid import tabulated
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.tensor.arrays import Array, coordinate_type, sorted_distinct
from tcomp.tensor.entries import Entries
from tcomp.tensor.sparse_tensor import SparseTensor


def renumbered(blocks: Sequence[Block], modes: Sequence[Sequence[int]]) -> tuple[RowOwnership, list[Observed]]:
    """Settle the owner of each factor's rows, and renumber the blocks.

    `modes` has, for each block, the number of the factor that each of its modes uses.
    """
    group, pairs = blocks[0].group, list(zip(blocks, modes, strict=True))
    lengths = {mode: length for block, own in pairs for mode, length in zip(own, block.shape, strict=True)}
    shape = tuple(lengths[mode] for mode in range(len(lengths)))
    if group.size == 1:
        ownership = RowOwnership(shape, shape, group)
        return ownership, [replace(block.data, given_ownership=ownership.of_modes(own)) for block, own in pairs]
    touched: dict[int, Array] = {}
    for block, own in pairs:
        for mode, rows in zip(own, _touched(block), strict=True):
            touched[mode] = np.union1d(touched[mode], rows) if mode in touched else rows
    ownership = RowOwnership.settle(group, shape, [touched[mode] for mode in range(len(shape))])
    return ownership, [_local(block, ownership.of_modes(own)) for block, own in pairs]


def _touched(block: Block) -> list[Array]:
    if (box := block.box) is not None:
        return [np.sort(side) if all(map(len, box)) else side[:0] for side in box]
    assert isinstance(block.data.values, SparseTensor)
    return [sorted_distinct(column) for column in block.data.values._entries.columns.values()]


def _local(block: Block, ownership: RowOwnership) -> Observed:
    def local(tensor: Tensor) -> Tensor:
        if isinstance(tensor, SparseTensor):
            entries = tensor._entries
            columns = {mode: _places(ownership.indices[mode], column) for mode, column in entries.columns.items()}
            return SparseTensor._of(Entries.from_unsorted(ownership.held, columns, entries.values))
        array = np.zeros_like(tensor, shape=ownership.held)  # Rows that only another tensor touches add zeros.
        if block.box and tensor.size:
            array[np.ix_(*map(_places, ownership.indices.values(), block.box))] = tensor
        return array

    data, values = block.data, local(block.data.values)
    if data.mask is not None and isinstance(values, SparseTensor) and not data.is_weighted:
        return replace(data, values=values, mask=ones_at(values), given_ownership=ownership)
    return replace(data, values=values, mask=None if data.mask is None else local(data.mask), given_ownership=ownership)


def _places(indices: Array, column: Array) -> Array:
    if not len(column):
        return column
    order = np.argsort(indices)
    find = partial(np.searchsorted, indices[order])
    return tabulated(lambda wanted: order.take(find(wanted), mode="clip"), column, coordinate_type(len(indices)))
