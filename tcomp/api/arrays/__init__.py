"""NumPy's habits for sparse tensors, each written as a statement of the language. This is the tensors' `Algebra`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tcomp.api.arrays.arithmetic import elementwise
from tcomp.api.arrays.products import matmul, tensordot
from tcomp.api.arrays.reductions import extremum, total
from tcomp.api.einsum import einsum
from tcomp.tensor.checks import is_array_like
from tcomp.tensor.sparse_tensor import SparseTensor

NUMPY_FUNCTIONS: Mapping[object, Callable[..., Any]] = {
    np.einsum: einsum,
    np.tensordot: tensordot,
    np.reshape: SparseTensor.reshape,
    np.sum: total,
    np.max: partial(extremum, "amax"),
    np.amax: partial(extremum, "amax"),
    np.min: partial(extremum, "amin"),
    np.amin: partial(extremum, "amin"),
}


def apply(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    # Whatever has a shape is meant as a tensor, so it is either read or refused by name.
    if not all(hasattr(operand, "shape") or is_array_like(operand) for operand in operands):
        return NotImplemented
    return matmul(*operands) if ufunc is np.matmul else elementwise(ufunc, operands)
