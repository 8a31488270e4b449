"""One ALS sweep as a program in the language."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from tcomp.api.functions import compile, mttkrp_statement
from tcomp.api.options import Options, resolve, whole_number
from tcomp.api.program import Program
from tcomp.errors import MemoryLimitError, OperandTypeError, OptionError, ShapeError, UnsupportedError
from tcomp.formats.arrays import Array
from tcomp.formats.foreign import is_foreign
from tcomp.formats.tensor import SparseTensor
from tcomp.ir.units import format_bytes, format_shape
from tcomp.plan.candidates import compact_orders

EXPECTED_SWEEPS = 50


def sweep_source(update_order: Sequence[int]) -> str:
    order = len(update_order)
    return "\n".join(f"{mttkrp_statement(order, mode)}\nA{mode} = call update{mode}(M{mode})" for mode in update_order)


def as_tensor(tensor: object) -> SparseTensor:
    if not isinstance(tensor, SparseTensor) and not is_foreign(tensor):
        if isinstance(tensor, np.ndarray):
            raise UnsupportedError("decomposing a dense array is not available yet; use SparseTensor.from_dense")
        raise OperandTypeError(f"the tensor to decompose must be sparse, not {type(tensor).__name__}")
    sparse = SparseTensor.from_sparse(tensor)
    if sparse.ndim < 2 or not all(sparse.shape):
        raise ShapeError(f"a decomposition needs two or more modes and no empty one, not shape {sparse.shape}")
    return SparseTensor._of(sparse._entries, sparse.labels) if sparse._storage.type.block else sparse


def factor_dtype(tensor: SparseTensor, options: Options) -> str:
    wanted = options.get("dtype")
    dtype = ("float32" if tensor.dtype == np.float32 else "float64") if wanted is None else wanted
    if tensor.dtype.kind == "c" or dtype not in ("float32", "float64", np.float32, np.float64, float):
        raise OperandTypeError(f"decompositions run in float32 or float64, not {wanted or tensor.dtype}")
    return np.dtype(dtype).name


def chosen_update_order(tensor: SparseTensor, given: Sequence[int] | None) -> tuple[int, ...]:
    """By default the order whose CSF has the fewest nodes, so that the partial sums to memoize are small."""
    modes = range(tensor.ndim)
    if given is None:
        return compact_orders(tensor._storage.profile.statistics, (), modes, 3)[0]
    order = tuple(whole_number("each mode in update_order", mode, 0) for mode in given) if np.iterable(given) else ()
    if sorted(order) != list(modes):
        raise OptionError(f"update_order must hold each of the modes 0 to {tensor.ndim - 1} once, not {given!r}")
    return order


def compile_sweep(
    tensor: SparseTensor,
    factors: Sequence[Array],
    updates: Mapping[int, Callable[[Array], Array]],
    options: Options,
) -> Program:
    """`updates` are in the order in which they run."""
    operands: dict[str, Any] = {"T": tensor} | {f"A{mode}": factor for mode, factor in enumerate(factors)}
    operands |= {f"update{mode}": update for mode, update in updates.items()}
    defaults: Options = {"runs": EXPECTED_SWEEPS}
    return compile(sweep_source(list(updates)), operands, **(defaults | options | {"dtype": factors[0].dtype}))


def sweep_program(
    tensor: object, rank: int, update_order: Sequence[int] | None = None, **options: Unpack[Options]
) -> Program:
    """The program that `cp_als` would run, for looking at. Its factors are placeholders that take no memory."""
    sparse, rank = as_tensor(tensor), whole_number("rank", rank, 1)
    one = np.ones((), factor_dtype(sparse, options))
    check_factors_fit(sparse, rank, one.itemsize, options)
    factors = [np.broadcast_to(one, (length, rank)) for length in sparse.shape]
    return compile_sweep(sparse, factors, dict.fromkeys(chosen_update_order(sparse, update_order), np.copy), options)


def check_factors_fit(tensor: SparseTensor, rank: int, itemsize: int, options: Options) -> None:
    """Each mode has its factor, its MTTKRP and its place in the returned model."""
    needed = 3 * sum(tensor.shape) * rank * itemsize + (tensor.ndim + 4) * rank * rank * 8
    if needed > (limit := resolve(options, 1).memory):
        raise MemoryLimitError(
            f"a rank-{rank} model of a {format_shape(tensor.shape)} tensor needs {format_bytes(needed)}, but only "
            f"{format_bytes(limit)} may be used; lower the rank, or renumber the indices if most are unused"
        )
