"""`@`, `tensordot`, `transpose` and `aslinearoperator`."""

from collections.abc import Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

from tcomp.api.arrays.axes import broadcast_indices, broadcast_shape, checked_axes
from tcomp.api.einsum import einsum
from tcomp.api.labelling import Labelling
from tcomp.api.operands import as_datum
from tcomp.errors import OperandTypeError, ShapeError
from tcomp.grammar.subscripts import subscripts_of
from tcomp.runtime.lengths import shape_of
from tcomp.tensor.checks import checked_order, numeric_array
from tcomp.tensor.foreign import dense_data
from tcomp.tensor.sparse_tensor import SparseTensor, is_any_sparse

_ROW, _INNER, _COLUMN = -3, -2, -1  # The indices of a stack of matrices count up from 0, so these differ from them.


class _Product(NamedTuple):
    """A product of two operands, with a number for each index. A stretched axis has None."""

    indices: Sequence[Sequence[int | None]]
    result: Sequence[int]
    subscripts: str

    @classmethod
    def of(cls, first: Sequence[int | None], second: Sequence[int | None], result: Sequence[int]) -> Self:
        """Stretched axes have length 1, so they can all share one subscript, which is summed."""
        numbers = {index: number for number, index in enumerate(dict.fromkeys([*first, *second]))}
        terms = (subscripts_of([numbers[index] for index in own]) for own in (first, second, result))
        return cls((first, second), result, "{},{}->{}".format(*terms))

    def run(self, operands: Sequence[Any], data: Sequence[Any]) -> Any:
        return Labelling(operands, self.indices).attach(einsum(self.subscripts, *data), self.result)


def matmul(a: Any, b: Any) -> Any:
    data = as_datum("a", a), as_datum("b", b)
    return _matrix_product(*map(shape_of, data)).run((a, b), data)


@lru_cache(maxsize=256)
def _matrix_product(left: tuple[int, ...], right: tuple[int, ...]) -> _Product:
    stack = broadcast_shape(left[:-2], right[:-2])
    if not left or not right or stack is None or left[-1] != right[-2:][0]:
        advice = "" if left and right else "; multiply by a scalar with *"
        raise ShapeError(f"the shapes {left} and {right} have no matrix product{advice}")
    row, column = [_ROW] * (len(left) > 1), [_COLUMN] * (len(right) > 1)
    first = [*broadcast_indices(left[:-2], stack), *row, _INNER]
    second = [*broadcast_indices(right[:-2], stack), _INNER, *column]
    return _Product.of(first, second, [*range(len(stack)), *row, *column])


def tensordot(a: Any, b: Any, axes: int | Sequence[int | Sequence[int]] = 2) -> Any:
    """`numpy.tensordot` for sparse and dense operands."""
    data = as_datum("a", a), as_datum("b", b)
    left, right = map(shape_of, data)
    if isinstance(axes, int | Integral):
        if not 0 <= int(axes) <= min(len(left), len(right)):
            raise ShapeError(f"the shapes {left} and {right} do not have {axes} axes to sum over")
        axes = range(-int(axes), 0), range(int(axes))
    if not isinstance(axes, Sequence | np.ndarray) or len(axes) != 2:
        raise OperandTypeError(f"axes must be a number of axes, or a pair with the axes of each operand, not {axes!r}")
    ours, theirs = checked_axes(axes[0], len(left)), checked_axes(axes[1], len(right))
    if [left[axis] for axis in ours] != [right[axis] for axis in theirs]:
        raise ShapeError(f"axes {ours} of shape {left} do not have the lengths of axes {theirs} of shape {right}")
    partners = dict(zip(theirs, ours, strict=True))
    first, second = range(len(left)), [partners.get(axis, len(left) + axis) for axis in range(len(right))]
    return _Product.of(first, second, [index for index in (*first, *second) if index not in ours]).run((a, b), data)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """`numpy.transpose` for a sparse or dense operand."""
    if is_any_sparse(a):
        return SparseTensor.from_sparse(a).transpose(axes)
    array = numeric_array(dense_data(a), "the array")
    return array.transpose(checked_order(axes, array.ndim))


def aslinearoperator(a: Any) -> Any:
    """Return a sparse matrix as a `scipy.sparse.linalg.LinearOperator`. Another library's matrix is copied, once."""
    from scipy.sparse.linalg import LinearOperator

    matrix = SparseTensor.from_sparse(a)
    if matrix.ndim != 2:
        raise ShapeError(f"a linear operator is a matrix, but this tensor has shape {matrix.shape}")
    forward, adjoint = matrix.matvec, matrix.rmatvec
    return LinearOperator(matrix.shape, forward, adjoint, matmat=forward, rmatmat=adjoint, dtype=matrix.dtype)
