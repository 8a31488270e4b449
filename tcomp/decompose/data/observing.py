"""From the tensor and the arguments that a user gives to the data of a job."""

from collections.abc import Callable, Mapping
from typing import Any

from tcomp.api.backends import backend_of
from tcomp.api.options import Options, resolve
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.blocks import Block, own_block, renumbered
from tcomp.decompose.data.observed import observe_on_gpu
from tcomp.decompose.data.parts import Parts
from tcomp.decompose.data.update_order import chosen_update_order
from tcomp.decompose.data.weighted import observe_weighted
from tcomp.errors import UnsupportedError
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.foreign import is_on_gpu

Observer = Callable[[Any, Mapping[str, Any], Options, ProcessGroup, Budget], Parts]


def observe_one(
    X: Any, given: Mapping[str, Any], options: Options, group: ProcessGroup, budget: Budget, boxes: bool = False
) -> Parts:
    """Take one tensor, with a factor for each of its modes. `own_block` explains `boxes`."""
    block = observed_block(X, given, options, group, budget, boxes)
    data, order = block.data, tuple[int, ...]()
    # Choosing an order takes passes over the tensor, which sampled ALS is there to avoid.
    if given.get("samples") is not None and given.get("update_order", ()) is None:
        order = tuple(range(len(data.shape)))
    elif "update_order" in given:  # It is chosen under the whole tensor's indices, and so not by the processes.
        order = chosen_update_order(data.values, given["update_order"], group, data.mode_names)
    return Parts.of_one(renumbered([block], [range(len(data.shape))])[1][0], order)


def observed_block(
    X: Any, given: Mapping[str, Any], options: Options, group: ProcessGroup, budget: Budget, boxes: bool = False
) -> Block:
    mask, absent, weights = given.get("mask"), given.get("absent", "zero"), given.get("cell_weights")
    if weights is not None and group.size > 1:
        raise UnsupportedError("cell_weights does not work with several processes")
    if is_on_gpu(X) and not backend_of(resolve(options, 1).machine).is_host:
        return Block(observe_on_gpu(X, absent, options.get("dtype")), group)
    if weights is not None:
        return Block(observe_weighted(X, weights, mask, absent, options.get("dtype"), budget), group)
    return own_block(X, mask, absent, options, group, budget, boxes)
