"""Other ways to share a tensor among the processes, for starts that need whole fibres or whole slices."""

from collections.abc import Sequence

import numpy as np

from tcomp.processes.all_to_all import AllToAll
from tcomp.processes.group import ProcessGroup, even_cuts
from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries
from tcomp.tensor.hashing import hashed, scrambled
from tcomp.tensor.sparse_tensor import SparseTensor


def slab(part: Array, indices: Sequence[Array], shape: Sequence[int], axis: int, group: ProcessGroup) -> Array:
    """Return an even share of an array's slices along an axis. The array is the sum of the parts at their indices."""
    if group.size == 1:
        return part
    cuts, share, boxes = even_cuts(shape[axis], group.size), group.even_share(shape[axis]), group.allgather(indices)
    takers, sent, received, places = cuts.searchsorted(indices[axis], "right"), [], [], []
    for process, box in enumerate(boxes):
        if (piece := part.compress(takers == process, axis)).size:
            sent.append((process, np.ascontiguousarray(piece)))
        own = [
            *box[:axis],
            box[axis][cuts.searchsorted(box[axis], "right") == group.number] - share.start,
            *box[axis + 1 :],
        ]
        if all(map(len, own)):
            received.append((process, np.empty(tuple(map(len, own)), part.dtype)))
            places.append(np.ix_(*own))
    group.swap(sent, received)
    del sent
    found = np.zeros((*shape[:axis], len(share), *shape[axis + 1 :]), part.dtype)
    for place, (_, piece) in zip(places, received, strict=True):
        found[place] += piece
    return found


def longest_other(shape: Sequence[int], axis: int) -> int:
    return max((other for other in range(len(shape)) if other != axis), key=shape.__getitem__)


def whole_fibres(
    part: SparseTensor | Array, indices: Sequence[Array], shape: tuple[int, ...], axis: int, group: ProcessGroup
) -> SparseTensor | Array:
    """Return some of the tensor's fibres along an axis, under that axis's true indices. No two processes share one."""
    if not isinstance(part, SparseTensor):
        return slab(part, indices, shape, longest_other(shape, axis), group)
    columns = {mode: indices[mode][column] for mode, column in part._entries.columns.items()}
    others = {mode: column for mode, column in columns.items() if mode != axis}
    delivery = AllToAll(group, scrambled(hashed(others, np.uint32)) % group.size)
    columns = {mode: delivery.send(column) for mode, column in columns.items()}
    return SparseTensor._of(Entries.from_unsorted(shape, columns, delivery.send(part._entries.values)))
