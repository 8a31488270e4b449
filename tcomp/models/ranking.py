"""The indices of one mode to which a model gives its highest values."""

from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from tcomp.errors import OperandError, OperandTypeError, OptionError, ShapeError
from tcomp.models.lookup import Lookup
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import numeric_array
from tcomp.tensor.foreign import dense_data
from tcomp.tensor.labels import first_difference, labels_of
from tcomp.tensor.sparse_tensor import SparseTensor, is_any_sparse


class Recommendations(NamedTuple):
    labels: Array  # the best first
    scores: Array


def fixed_indices(lookup: Lookup, given: Any, mode: int) -> dict[int, int]:
    """Return the index that `given` picks in each of its modes."""
    if not isinstance(given, Mapping):
        raise OperandTypeError(f"give a dict from modes to labels, such as {{'user': 17}}, not {type(given).__name__}")
    found = lookup.by_mode(given)
    if mode in found:
        raise OptionError(f"{lookup.title(mode)} is the one to rank, so it takes no label")
    if several := [other for other, index in found.items() if index.ndim]:
        raise ShapeError(f"{lookup.title(several[0])} takes one label here, not a list")
    return {other: int(index) for other, index in found.items()}


def excluded(lookup: Lookup, exclude: Any, fixed: Mapping[int, int], mode: int) -> Array:
    """Return the indices of `mode` that a list of labels names, or at which a tensor has an entry under `fixed`."""
    if not is_any_sparse(exclude) and np.ndim(dense_data(exclude)) < 2:
        return lookup.indices(mode, list(exclude) if isinstance(exclude, Set | Iterator) else exclude)
    labels, tensor = labels_of(exclude), dense_data(exclude)
    is_sparse = is_any_sparse(tensor)
    tensor = SparseTensor.from_sparse(tensor) if is_sparse else numeric_array(tensor, "exclude")
    advice = "give from_table labels=model.labels"
    if tensor.shape != lookup.shape:
        raise ShapeError(f"exclude has shape {tensor.shape}, but the model has shape {lookup.shape}; {advice}")
    if (other := first_difference(labels, lookup.labels)) is not None:
        raise OperandError(f"exclude does not have the model's labels in {lookup.title(other)}; {advice}")
    part: Any = tensor[tuple(fixed.get(other, slice(None)) for other in range(tensor.ndim))]
    coords = part.coords if is_sparse else np.nonzero((part != 0) & ~np.isnan(part))
    return np.asarray(coords[mode - sum(other < mode for other in fixed)])


def highest(scores: Array, left_out: Array, count: int) -> Array:
    """Return the indices of the highest scores in descending order. Of equal scores, the lower index comes first."""
    indices = np.delete(np.arange(len(scores)), left_out)
    losses = -scores[indices]
    if count < len(indices):
        near = ~(losses > np.partition(losses, count - 1)[count - 1])
        indices, losses = indices[near], losses[near]
    return indices[np.argsort(losses, kind="stable")[:count]]
