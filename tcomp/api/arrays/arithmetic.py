"""Element-wise operators with NumPy's broadcasting. None gives an array unless an operand is already that large."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tcomp.api.arrays.axes import broadcast_indices, broadcast_shape
from tcomp.api.casting import cast_value, type_of
from tcomp.api.functions import RUNS_OF_A_CALL, parsed
from tcomp.api.labelling import Labelling
from tcomp.api.operands import as_datum
from tcomp.api.options import resolve_call
from tcomp.errors import OperandError, OperandTypeError, ShapeError
from tcomp.runtime.launch import Datum
from tcomp.runtime.lengths import shape_of
from tcomp.tensor.sparse_tensor import SparseTensor
from tcomp.tensor.storage import Storage

_SYMBOLS: dict[np.ufunc, str] = {np.add: "+", np.subtract: "-", np.multiply: "*", np.divide: "/", np.power: "**"}


def elementwise(ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    if ufunc.nout != 1 or (ufunc.nin != 1 and ufunc not in _SYMBOLS):
        raise OperandTypeError(f"numpy.{ufunc.__name__} takes no SparseTensor; use tcomp.evaluate, or call todense()")
    data = [as_datum(name, operand) for name, operand in zip("ab", operands, strict=False)]
    if sum(bool(shape_of(datum)) for datum in data) == 1:
        return _of_values(ufunc, next(operand for operand in operands if isinstance(operand, SparseTensor)), data)
    return _of_tensors(ufunc, operands, *data)


def _of_values(ufunc: np.ufunc, tensor: SparseTensor, data: Sequence[Any]) -> SparseTensor:
    """With no second tensor there is nothing to merge, so the result shares the tensor's coordinates and plans."""

    def applied(values: Any) -> Any:
        return _as_numpy(ufunc, [values if isinstance(datum, Storage) else datum for datum in data])

    if not _keeps_absent(ufunc, isinstance(data[0], Storage)) and applied(np.zeros((), tensor.dtype)) != 0:
        raise _would_fill(ufunc, tensor.shape)
    entries = tensor._storage.entries()
    return SparseTensor._of(replace(entries, values=applied(entries.values)), tensor.labels, tensor._storage.pattern)


def _of_tensors(ufunc: np.ufunc, operands: Sequence[Any], a: Datum, b: Datum) -> Any:
    if (shape := broadcast_shape(shape_of(a), shape_of(b))) is None:
        raise ShapeError(f"the shapes {shape_of(a)} and {shape_of(b)} do not broadcast")
    dtype = _as_numpy(ufunc, [np.zeros(0, type_of(datum)) for datum in (a, b)]).dtype
    if ufunc is np.power and dtype.kind in "iu":  # The language's powers keep integers only for a literal exponent.
        dtype = np.dtype(np.float64)
    # Whether each operand that is as large as the result is sparse.
    full_sized = [isinstance(x, Storage) for x in (a, b) if math.prod(shape_of(x)) >= math.prod(shape)]
    is_merge = ufunc in (np.add, np.subtract) and full_sized == [True, True]
    is_sparse = is_merge or _keeps_absent(ufunc, isinstance(a, Storage))
    if not is_sparse and all(full_sized):
        raise _would_fill(ufunc, shape)
    if is_merge:
        a, b = _with_like_blocks(a, b)

    first, second = broadcast_indices(shape_of(a), shape), broadcast_indices(shape_of(b), shape)
    labelling, indices = Labelling(operands, [first, second]), range(len(shape))
    source = f"{_access('result', indices)} = {_access('a', first)} {_SYMBOLS[ufunc]} {_access('b', second)}"
    options = resolve_call({}, RUNS_OF_A_CALL)._replace(formats=(("result", "csf" if is_sparse else "dense"),))
    return labelling.attach(cast_value(parsed(source), {"a": a, "b": b}, options, dtype), indices)


def _keeps_absent(ufunc: np.ufunc, is_first_sparse: bool) -> bool:
    """As in the language, an absent factor or numerator stays absent, even against NaN or a divisor of 0."""
    return ufunc is np.multiply or (ufunc is np.divide and is_first_sparse)


def _with_like_blocks(a: Any, b: Any) -> list[Storage]:
    """A sum is dense along every axis that either term stores densely, which would fill in the other's fibres."""
    if a.type.shape == b.type.shape and a.type.sparse == b.type.sparse:
        return [a, b]
    return [Storage.of(term.entries().without_blocks(), kept=False) if term.type.block else term for term in (a, b)]


def _access(name: str, indices: Sequence[int | None]) -> str:
    """A stretched axis has length 1, so summing over an index of its own removes it."""
    spelled = [f"u{axis}" if index is None else f"i{index}" for axis, index in enumerate(indices)]
    stretched = [index for index in spelled if index.startswith("u")]
    return "".join(f"sum({index}, " for index in stretched) + f"{name}({','.join(spelled)})" + ")" * len(stretched)


def _as_numpy(ufunc: np.ufunc, arguments: Sequence[Any]) -> Any:
    """Call the function with none of NumPy's warnings, and with tcomp's errors for the types that it refuses."""
    try:
        with np.errstate(all="ignore"):
            return ufunc(*arguments)
    except TypeError as error:
        raise OperandTypeError(str(error)) from None
    except (ValueError, OverflowError) as error:
        raise OperandError(str(error)) from None


def _would_fill(ufunc: np.ufunc, shape: tuple[int, ...]) -> OperandTypeError:
    return OperandTypeError(
        f"this '{_SYMBOLS.get(ufunc, ufunc.__name__)}' would fill in a tensor of shape {shape}, and a SparseTensor is "
        "not made dense in silence; call todense(), or change only its stored entries with with_values()"
    )
