"""The order in which a sweep updates the modes."""

from collections.abc import Sequence

import numpy as np

from tcomp.arguments import mode_number
from tcomp.decompose.data.observed import Tensor
from tcomp.errors import OptionError
from tcomp.plan.search.candidates import compact_orders
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.tensor.sparse_tensor import SparseTensor
from tcomp.tensor.statistics import Measured


def chosen_update_order(
    tensor: Tensor, given: Sequence[int | str] | None, group: ProcessGroup = ALONE, names: Sequence[str] | None = None
) -> tuple[int, ...]:
    """Check `given`, or choose the order that keeps memoized partial sums small: that of the smallest CSF tree."""
    modes = range(tensor.ndim)
    group.agree({"whether update_order is given": given is not None})
    if given is None and isinstance(tensor, SparseTensor):
        storage = tensor._storage
        statistics = storage.profile.statistics if group.size == 1 else Measured(storage.count, storage.entries, group)
        return compact_orders(statistics, (), modes, 3)[0]
    if given is None:
        return tuple(sorted(modes, key=tensor.shape.__getitem__))
    listed = given if np.iterable(given) and not isinstance(given, str) else ()
    order = tuple(mode_number(mode, tensor.ndim, names, "each mode in update_order") for mode in listed)
    if sorted(order) != list(modes):
        raise OptionError(f"update_order must hold each of the modes 0 to {tensor.ndim - 1} once, not {given!r}")
    return order
