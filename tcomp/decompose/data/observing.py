"""From the tensor and the arguments that a user gives to the data of a job."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tcomp.api.backends import backend_of
from tcomp.api.options import Options, resolve
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.blocks import Block, is_dense, sparse_block
from tcomp.decompose.data.dense_blocks import dense_block
from tcomp.decompose.data.observed import observe_on_gpu
from tcomp.decompose.data.parts import Parts
from tcomp.decompose.data.renumbering import renumbered
from tcomp.decompose.data.update_order import chosen_update_order
from tcomp.decompose.data.weighted import Cells, observe_cells
from tcomp.io.notices import notifying_once
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.tensor.foreign import is_on_gpu

Observer = Callable[[Any, Mapping[str, Any], Options, ProcessGroup, Budget], Parts]


def observe_one(
    X: Any, given: Mapping[str, Any], options: Options, group: ProcessGroup, budget: Budget, boxes: bool = False
) -> Parts:
    """Take one tensor, with a factor for each of its modes. `sparse_block` explains `boxes`."""
    block = observed_block(X, given, options, group, budget, boxes)
    data, order = block.data, tuple[int, ...]()
    # Choosing an order takes passes over the tensor, which sampled ALS is there to avoid.
    if given.get("samples") is not None and given.get("update_order", ()) is None:
        order = tuple(range(len(data.shape)))
    elif "update_order" in given:  # It is chosen under the whole tensor's indices, and so not by the processes.
        order = update_order(block, given["update_order"])
    return Parts.of_one(renumbered([block], [range(len(data.shape))])[1][0], order)


def update_order(block: Block, given: Any) -> tuple[int, ...]:
    tensor = np.broadcast_to(0, block.shape) if block.whole_shape else block.data.values
    return chosen_update_order(tensor, given, block.group, block.data.mode_names)


def observed_block(
    X: Any, given: Mapping[str, Any], options: Options, group: ProcessGroup, budget: Budget, boxes: bool = False
) -> Block:
    """`X` may be a function that returns this process's part."""
    cells, dtype = (
        Cells(given.get("mask"), given.get("absent", "zero"), given.get("cell_weights")),
        options.get("dtype"),
    )
    if is_on_gpu(X) and not backend_of(resolve(options, 1).machine).is_host:
        return Block(observe_on_gpu(X, cells.absent, dtype), group)
    held = [X() if callable(X) else X]
    if group is ALONE or (group.size == 1 and is_dense(held[0])):
        return Block(observe_cells(held.pop(), cells, dtype, group, budget), group)
    group.agree({"absent": cells.absent, "dtype": dtype and np.dtype(dtype).name})
    with notifying_once(group):
        if group.any(is_dense(held[0])):
            return dense_block(held.pop(), cells, options, group, budget)
        return sparse_block(held, cells, options, group, budget, boxes)
