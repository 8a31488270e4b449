"""Operands that are described by shape and type, and hold no data."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import NoReturn

import numpy as np
from numpy.typing import DTypeLike

from tcomp.errors import OperandError, OperandTypeError, ShapeError
from tcomp.ir.plan import Layout
from tcomp.ir.values import TensorType
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import checked_shape, number_type
from tcomp.tensor.statistics import Estimated
from tcomp.tensor.storage import Storage, loadable


class Declared:
    """An operand with no data, to compile and export a program for.

    With `nnz` it is sparse, and the plan is made for that many entries spread evenly. Without, it is an array.
    """

    def __init__(self, shape: Sequence[int], dtype: DTypeLike = "float64", *, nnz: int | None = None) -> None:
        lengths = () if isinstance(shape, Sequence) and not shape and nnz is None else checked_shape(shape)
        if (found := number_type(dtype)) is None:
            raise OperandTypeError(f"a declared operand needs a number type, not {dtype!r}")
        name, cells = found.name, math.prod(lengths)
        self._stand_in: Array | Storage
        if nnz is None:
            try:
                self._stand_in = np.broadcast_to(np.zeros((), name), lengths)
            except ValueError:
                raise ShapeError(f"no dense array can have shape {lengths}") from None
        elif isinstance(nnz, Integral) and 0 <= nnz <= min(cells, 2**62):
            self._stand_in = _DeclaredStorage(TensorType(lengths, name, tuple(range(len(lengths)))), int(nnz))
        else:
            raise OperandError(f"nnz must be a whole number from 0 to {min(cells, 2**62)}, not {nnz!r}")
        self._text = f"Declared({lengths}, {name!r}{'' if nnz is None else f', nnz={nnz}'})"

    def __repr__(self) -> str:
        return self._text


def stand_in(operand: object) -> object:
    """Replace a `Declared` operand by an array or storage that the planner can read but that takes no memory."""
    return operand._stand_in if isinstance(operand, Declared) else operand


class _DeclaredStorage(Storage):
    def __init__(self, type: TensorType, count: int) -> None:
        pointer_width = "uint32" if count < 2**32 else "int64"
        super().__init__(type, count, Layout(type.sparse), _no_entries, pointer_width, kept=True)
        self.statistics = Estimated(count, dict(enumerate(map(float, type.shape))), type.shape)
        self.value_type = loadable(type.dtype)
        self.signature = "declared", type, count


def _no_entries() -> NoReturn:
    raise OperandError("a declared sparse operand has no entries to read; declare it without nnz to make it dense")
