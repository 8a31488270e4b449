"""The operations that a `SparseTensor` needs from the compiler, which lies above it. `tcomp/__init__.py` joins the two.

Importing `tcomp` imports this module, so it must import nothing heavy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np


class Algebra(Protocol):
    @property
    def NUMPY_FUNCTIONS(self) -> Mapping[object, Callable[..., Any]]:
        """What runs in place of each of these functions of NumPy's when it is given a `SparseTensor`."""

    def apply(self, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
        """Apply an element-wise function or `numpy.matmul`. An operand that is no tensor gives `NotImplemented`."""


load: Callable[[], Algebra]  # It imports the compiler, which a tensor that is only read and written never needs.
