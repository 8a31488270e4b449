"""Runs a statement under NumPy's `casting` rules, and in the two types that kernels lack: bool and float16."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tcomp.api.functions import last_value
from tcomp.api.operands import Source
from tcomp.api.options import Resolved
from tcomp.errors import LimitError, OperandTypeError, OptionError
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import number_type
from tcomp.tensor.foreign import is_on_gpu
from tcomp.tensor.sparse_tensor import SparseTensor
from tcomp.tensor.storage import Storage

CASTINGS = ("no", "equiv", "safe", "same_kind", "unsafe")
_BOOL, _HALF = np.dtype(bool), np.dtype(np.float16)


def checked_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if (found := number_type(dtype)) is None:
        raise OptionError(f"dtype must be a bool, integer, float or complex type, not {dtype!r}")
    return np.dtype(found.name)


def type_of(datum: Any) -> Any:
    """Return what stands for a datum in `numpy.result_type`, where a Python scalar is weak."""
    if isinstance(datum, Storage):
        return datum.type.dtype
    return datum.dtype if hasattr(datum, "dtype") else type(datum)()


def cast_value(
    source: Source,
    data: Mapping[str, Any],
    options: Resolved,
    dtype: np.dtype[Any] | None = None,
    casting: Any = "same_kind",
    out: Array | None = None,
) -> Any:
    """Compute in `dtype`, or else in the common type of the operands and `out`. Bools must not be subtracted."""
    target = None if out is None else _as_target(out)
    wanted, computed = _types(dtype, _BOOL if target is None else target.dtype, *map(type_of, data.values()))
    if computed is wanted and casting == "same_kind":  # This is the language's own rule.
        return last_value(source, data, out, options._replace(dtype=dtype.name) if dtype else options)

    data = {name: _cast(name, datum, wanted, casting) for name, datum in data.items()}
    options = options._replace(dtype=computed.name)
    if target is not None and not np.can_cast(wanted, target.dtype, casting):
        raise OperandTypeError(f"casting={casting!r} does not allow a result of {wanted} in an out of {target.dtype}")
    is_read_only = isinstance(target, np.ndarray) and not target.flags.writeable  # The run refuses it.
    if target is None or is_read_only or target.dtype == wanted == computed:
        return _narrowed(last_value(source, data, out, options), wanted)
    target[...] = _narrowed(last_value(source, data, np.empty_like(target, computed), options), wanted)
    return target


def _as_target(out: Any) -> Any:
    """Return None for what is not an array of numbers, and leave it to the run to refuse."""
    return out if (isinstance(out, np.ndarray) or is_on_gpu(out)) and out.dtype.kind in "biufc" else None


@lru_cache(maxsize=256, typed=True)
def _types(given: np.dtype[Any] | None, out: np.dtype[Any], *operands: Any) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """Return the result's type, and the one to compute in.

    An or of ands is true where the count of true terms is not 0. Floats count them, since integers may wrap to 0.
    """
    wanted = given or np.result_type(out, *operands)
    if wanted == _BOOL and len(operands) > 2:  # Only the count of a longer product can outgrow float32.
        return wanted, np.dtype(np.float64)
    return wanted, np.dtype(np.float32) if wanted in (_BOOL, _HALF) else wanted


def _cast(name: str, datum: Any, wanted: np.dtype[Any], casting: Any) -> Any:
    """Check that `casting` allows the conversion. Make it only if it may change a value; kernels do the rest."""
    if not isinstance(datum, Storage) and not hasattr(datum, "dtype"):
        if np.result_type(wanted, type_of(datum)) == wanted:
            return datum
        datum = np.asarray(datum)
    own = np.dtype(type_of(datum))
    if not np.can_cast(own, wanted, casting):
        raise OperandTypeError(f"casting={casting!r} does not allow {name}, which is {own}, to become {wanted}")
    if np.can_cast(own, wanted, "safe"):
        return datum
    if isinstance(datum, Storage):
        return Storage.of(replace(datum.entries(), values=datum.entries().values.astype(wanted)), kept=False)
    return datum.astype(wanted)


def _narrowed(result: Any, wanted: np.dtype[Any]) -> Any:
    if result.dtype == wanted:
        return result
    values = result._storage.entries().values if isinstance(result, SparseTensor) else result
    if wanted == _BOOL and np.isnan(values).any():  # An infinite count met a false factor.
        raise LimitError("this product of bools has more than 1e308 true terms; split it into shorter ones")
    with np.errstate(over="ignore"):
        return result.astype(wanted)
