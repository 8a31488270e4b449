"""`einsum`: NumPy's calling conventions around one statement of the language."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, Unpack

import numpy as np

from tcomp.api.casting import CASTINGS, cast_value, checked_dtype, type_of
from tcomp.api.functions import RUNS_OF_A_CALL, with_dense
from tcomp.api.labelling import with_labels
from tcomp.api.operands import Source, as_datum
from tcomp.api.options import Options, resolve_call
from tcomp.arguments import one_of
from tcomp.errors import OperandTypeError, OptionError
from tcomp.grammar.subscripts import RESULT, from_sublists, operand_name, parse_subscripts
from tcomp.runtime.launch import as_dtype
from tcomp.runtime.lengths import shape_of
from tcomp.tensor.arrays import Array
from tcomp.tensor.foreign import is_on_gpu
from tcomp.tensor.sparse_tensor import SparseTensor


def einsum(
    subscripts: Any = "",
    *operands: Any,
    out: Array | None = None,
    optimize: bool | str | Sequence[Any] | None = False,
    order: str | None = "K",
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"] = "same_kind",
    **options: Unpack[Options],
) -> Any:
    """`numpy.einsum` for sparse and dense operands. `formats` keys operands by position, and the result as "result".

    The planner orders the contractions, whatever `optimize` says.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = from_sublists([subscripts, *operands])
    if optimize and not isinstance(optimize, bool | np.bool_ | list | tuple) and optimize not in ("greedy", "optimal"):
        raise OptionError(f"optimize must be True, False, 'greedy', 'optimal' or a path, not {optimize!r}")
    if order != "K":
        order = one_of("order", order.upper() if isinstance(order, str) else order or "K", ("C", "F", "A", "K"))
    dtype = None if (given := options.pop("dtype", None)) is None else checked_dtype(given)
    unboxed = dtype if one_of("casting", casting, CASTINGS) == "unsafe" else None

    converted: dict[int, object] = {}
    data = {}
    for position, operand in enumerate(operands):
        if id(operand) not in converted:
            converted[id(operand)] = as_datum(str(position), _unboxed(operand, unboxed) if unboxed else operand)
        data[operand_name(position)] = converted[id(operand)]
    if dtype is None:
        data = _with_strong_integers(data)
    source = einsum_source(subscripts, tuple(map(shape_of, data.values())))
    resolved = resolve_call(options, RUNS_OF_A_CALL)
    if out is not None:
        return cast_value(source, data, with_dense(RESULT, resolved, data), dtype, casting, out)
    result = cast_value(source, data, resolved, dtype, casting)
    if isinstance(result, SparseTensor):
        return with_labels(source, dict(zip(data, operands, strict=True)), RESULT, result)
    return result if order == "K" else _laid_out(result, order, data.values())


@lru_cache(maxsize=256)
def einsum_source(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Source:
    """Only the axes of length 1 matter, since they broadcast. Operands of other sizes share a source, and its plans."""
    alike = tuple([tuple([1 if length == 1 else 2 for length in shape]) for shape in shapes])
    return Source.of([parse_subscripts(subscripts, shapes)]) if alike == shapes else einsum_source(subscripts, alike)


def _unboxed(operand: Any, dtype: np.dtype[Any]) -> Any:
    """An unsafe cast reads the numbers in an array of Python objects."""
    try:
        return operand.astype(dtype) if isinstance(operand, np.ndarray) and operand.dtype == object else operand
    except (TypeError, ValueError, OverflowError) as error:
        raise OperandTypeError(f"an array of objects cannot become {dtype}: {error}") from None


def _with_strong_integers(data: dict[str, Any]) -> dict[str, Any]:
    """`numpy.einsum` takes a Python integer as int64, which widens narrow integer operands. Do the same here."""
    if int not in map(type, data.values()):
        return data
    types = [type_of(datum) for datum in data.values() if type(datum) not in (int, float, complex)]
    if not np.can_cast(np.result_type(bool, *types), np.int64, "safe"):
        return data
    return {name: as_dtype(datum, "int64", name) if type(datum) is int else datum for name, datum in data.items()}


def _laid_out(result: Any, order: Any, data: Iterable[Any]) -> Any:
    """Only arrays have a layout. "A" is Fortran's order if every array among the operands has it, and otherwise C's."""
    if not isinstance(result, np.ndarray) and not is_on_gpu(result):
        return result
    if order == "A":
        order = "F" if all(datum.flags.f_contiguous for datum in data if hasattr(datum, "flags")) else "C"
    return result.astype(result.dtype, order, copy=False)
