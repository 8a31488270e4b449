"""The tensor that a decomposition fits: its checked values, and which of its cells were observed."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from string import ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tcomp.api.einsum import einsum
from tcomp.decompose.budget import Budget, entry_bytes
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.errors import OperandError, OperandTypeError, OptionError, ShapeError
from tcomp.io.containers.unread import UnreadArray
from tcomp.ir.caching import cached_property
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import checked_shape, is_masked, numeric_array
from tcomp.tensor.foreign import dense_data, is_data_array, is_on_gpu
from tcomp.tensor.labels import Labels, first_difference, labels_of, names_of
from tcomp.tensor.sparse_tensor import SparseTensor, is_any_sparse

Tensor = SparseTensor | Array
_GPU_PIECE = 1 << 23  # elements


@dataclass(frozen=True)
class Observed:
    """`values` and `mask` are both sparse, with the same coordinates, or both arrays of `dtype`, laid out alike.

    On several processes they are one process's block, with an index for each row that it holds.
    """

    values: Tensor  # finite, and 0 or absent in every missing cell
    mask: Tensor | None  # 1 in each observed cell; None if all are
    dtype: str  # of the factors
    labels: Labels | None = None
    scale: float = 1.0  # what the user's values were divided by
    given_ownership: RowOwnership | None = None
    is_weighted: bool = False  # If so, `mask` holds each cell's weight, and `values` has been multiplied by it.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def mode_names(self) -> tuple[str, ...] | None:
        return names_of(self.labels)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.values, SparseTensor)

    @cached_property
    def ownership(self) -> RowOwnership:
        return self.given_ownership or RowOwnership(self.shape, self.shape)

    @property
    def group(self) -> ProcessGroup:
        return self.ownership.group

    @cached_property
    def norm(self) -> float:
        """The Frobenius norm of the whole tensor, over all processes."""
        return self.group.broadcast(math.hypot(*self.group.allgather(self._own_norm())))

    @cached_property
    def observed_share(self) -> float:
        """The share of the cells that are observed, by weight. It is about the diagonal of a row's normal matrix."""
        if self.mask is None:
            return 1.0
        return self.group.sum(float(_stored(self.mask).sum(dtype=np.float64))) / math.prod(self.ownership.shape)

    def _own_norm(self) -> float:
        if self.is_weighted and self.mask is not None:
            flat, weights = _stored(self.values), _stored(self.mask)
            flat = flat / np.sqrt(np.where(weights, weights, 1))
        elif isinstance(self.values, SparseTensor):
            return self.values.norm()
        else:
            flat = self.values.ravel("K")
        with np.errstate(over="ignore", under="ignore"):
            plain = math.sqrt(_sum_of_squares(flat))
        if 1e-140 < plain < 1e140 or not flat.size or not (largest := float(np.abs(flat).max())):
            return plain
        return largest * float(np.linalg.norm(flat / largest))

    def suits(self, dtype: str) -> bool:
        """Whether the squares of the values are well within the range of a type."""
        return not self.norm or abs(math.frexp(self.norm)[1]) < np.finfo(dtype).maxexp // 4

    def in_range(self, budget: Budget) -> Observed:
        """Return the tensor divided by a power of two, if squares of its values could leave the range of `dtype`."""
        limits = np.finfo(self.dtype)
        if self.norm and not float(limits.tiny) <= self.norm <= float(limits.max):  # The weights would not fit either.
            raise _out_of_range(self.dtype)
        if self.suits(self.dtype):
            return self
        exponent = math.frexp(self.norm)[1]
        values: Tensor
        count = self.values.nnz if isinstance(self.values, SparseTensor) else self.values.size
        budget.hold(8 * count, "a copy of the values on another scale")
        if isinstance(self.values, SparseTensor):
            values = self.values.with_values(np.ldexp(self.values.values.astype(np.float64), 1 - exponent))
        else:
            values = np.ldexp(self.values, 1 - exponent)
        return replace(self, values=values, scale=math.ldexp(1, exponent - 1))


def observe(
    X: Any,
    mask: Any = None,
    absent: str = "zero",
    dtype: DTypeLike | None = None,
    group: ProcessGroup = ALONE,
    budget: Budget | None = None,
) -> Observed:
    """A cell is missing if `mask` is false there, if a dense `X` holds NaN there, or if `absent` says so."""
    _check_absent(absent)
    budget = budget or Budget()
    labels = labels_of(X)
    hidden = np.ma.getmask(X) if is_masked(X) else None
    tensor = _tensor(X if hidden is None else X.data, "the tensor to decompose")
    if group.size == 1:  # One process's block may be empty.
        check_modes(tensor.shape)
    wanted = _number_type(tensor, dtype)
    if isinstance(tensor, SparseTensor) and tensor is not X:
        budget.hold(entry_bytes(tensor), "a copy of the tensor")
    given = None if mask is None else checked_mask(mask, tensor.shape, labels)
    if isinstance(tensor, SparseTensor):
        return replace(_sparse(tensor, given, absent == "missing", wanted, group, budget), labels=labels)
    if absent == "missing":
        raise OptionError("absent='missing' is for sparse tensors; in a dense one, mark cells with NaN or mask=")
    seen = given.todense().astype(bool) if isinstance(given, SparseTensor) else given
    if hidden is not None:
        seen = np.asarray(~hidden if seen is None else seen & ~hidden)
    return replace(_dense(tensor, seen, wanted, group, budget), labels=labels)


def observe_on_gpu(array: Array, absent: str, dtype: DTypeLike | None) -> Observed:
    """Check a CuPy array without moving it off the GPU. All its cells count as observed."""
    _check_absent(absent)
    check_modes(array.shape)
    values = array.astype(_number_type(array, dtype), copy=False)
    if not values.transpose(storage_order(values)).flags.c_contiguous:
        values = values.copy(order="C")
    if not (math.isfinite(values.min()) and math.isfinite(values.max())):
        raise OperandError(f"the tensor holds NaN or infinity as {values.dtype}; device='cuda' needs finite values")
    if values.dtype != array.dtype and 0 < max(float(array.max()), -float(array.min())) < np.finfo(values.dtype).tiny:
        raise _out_of_range(values.dtype.name)
    return Observed(values, None, values.dtype.name)


def _stored(tensor: Tensor) -> Array:
    return tensor.values if isinstance(tensor, SparseTensor) else tensor.ravel("K")


def _check_absent(absent: object) -> None:
    if not isinstance(absent, str) or absent not in ("zero", "missing"):
        raise OptionError(f"absent must be 'zero' or 'missing', not {absent!r}")


def _sum_of_squares(flat: Array) -> float:
    """Sum in float64. A GPU array goes in pieces, since CuPy's einsum would make two float64 copies of it."""
    if not is_on_gpu(flat):
        return float(np.einsum("i,i->", flat, flat, dtype=np.float64))
    pieces = (flat[start : start + _GPU_PIECE].astype(np.float64) for start in range(0, len(flat), _GPU_PIECE))
    return sum(float((piece * piece).sum()) for piece in pieces)


def _number_type(tensor: Tensor, dtype: DTypeLike | None) -> str:
    wanted = ("float32" if tensor.dtype == np.float32 else "float64") if dtype is None else dtype
    if tensor.dtype.kind == "c" or wanted not in ("float32", "float64", np.float32, np.float64, float):
        raise OperandTypeError(f"decompositions run in float32 or float64, not {dtype or tensor.dtype}")
    return np.dtype(wanted).name


def check_modes(shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or not all(shape):
        raise ShapeError(f"a decomposition needs two or more modes and no empty one, not shape {shape}")
    checked_shape(shape)


def storage_order(array: Array) -> tuple[int, ...]:
    """The axes from the slowest to the fastest in memory."""
    axes = range(array.ndim)
    return tuple(axes if array.flags.c_contiguous else sorted(axes, key=lambda axis: -array.strides[axis]))


def _tensor(source: Any, what: str) -> Tensor:
    source = dense_data(source)
    if is_on_gpu(source):
        raise OperandTypeError(f"{what} is on a GPU; fetch it with get(), or give it to cp_als with device='cuda'")
    if not is_any_sparse(source):
        return numeric_array(source, what)
    sparse = SparseTensor.from_sparse(source)
    return SparseTensor._of(sparse._entries, sparse.labels) if sparse._storage.type.block else sparse


def checked_mask(source: Any, shape: tuple[int, ...], labels: Labels | None = None) -> Tensor:
    """Return a mask of the tensor's shape. A dense one may broadcast to it, and is then a view."""
    mask = _tensor(aligned(source, labels, "mask"), "mask")
    stretches = not isinstance(mask, SparseTensor) and 0 < mask.ndim <= len(shape)
    pairs = zip(mask.shape[::-1], shape[::-1], strict=False)
    if mask.shape != shape and not (stretches and all(own in (1, length) for own, length in pairs)):
        raise ShapeError(f"mask has shape {mask.shape}, but the tensor has shape {shape}")
    flags = mask.values if isinstance(mask, SparseTensor) else mask
    if flags.dtype != bool and not ((flags == 0) | (flags == 1)).all():
        raise OperandError("mask must hold only true or 1, for observed, and false or 0; it cannot weight cells")
    if not isinstance(mask, SparseTensor):
        try:
            return np.broadcast_to(mask.astype(bool, copy=False), shape)
        except ValueError:
            raise ShapeError(f"a tensor of shape {shape} has too many cells for a dense mask") from None
    return mask if flags.all() else SparseTensor(mask.coords[:, flags != 0], flags[flags != 0], shape)


def aligned(array: Any, labels: Labels | None, what: str) -> Any:
    """Give a `DataArray` the tensor's modes in their order, if the tensor has all of its dimensions."""
    if isinstance(array, UnreadArray):
        return array._rearranged(partial(aligned, labels=labels, what=what))
    names = names_of(labels)
    if not is_data_array(array) or not names or not set(array.dims) <= set(names):
        return array
    array = array.expand_dims([name for name in names if name not in array.dims]).transpose(*names)
    if (mode := first_difference(labels_of(array), labels)) is not None:
        raise OperandError(f"{what} does not have the tensor's labels in mode {names[mode]!r}; use its reindex_like()")
    return array


def _count(mask: Array) -> int:
    """Count the true cells without visiting those that broadcasting repeats."""
    once = mask[tuple(slice(None if stride else 1) for stride in mask.strides)]
    return int(np.count_nonzero(once)) * (mask.size // once.size)


def ones_at(tensor: SparseTensor) -> SparseTensor:
    return tensor.with_values(np.ones(tensor.nnz, np.uint8))


def _sparse(
    tensor: SparseTensor, mask: Tensor | None, stored_only: bool, dtype: str, group: ProcessGroup, budget: Budget
) -> Observed:
    if isinstance(mask, np.ndarray) and stored_only:  # The mask may have far more true cells than the tensor stores.
        budget.check(tensor.nnz * (32 * tensor.ndim + 48), "applying the mask")
        kept = mask[tuple(tensor.coords)]
        values = tensor.values[kept].astype(np.result_type(tensor.dtype, dtype))
        tensor = SparseTensor(tensor.coords[:, kept], values, tensor.shape)
    elif mask is not None:
        cells = mask.nnz if isinstance(mask, SparseTensor) else _count(mask)
        # Coordinates are temporarily int64, for the tensor, for the mask and for their union.
        budget.check((tensor.nnz + cells) * (32 * tensor.ndim + 48), "applying the mask")
        seen = mask if isinstance(mask, SparseTensor) else SparseTensor.from_dense(mask)
        axes = ascii_lowercase[: tensor.ndim]
        tensor = einsum(f"{axes},{axes}->{axes}", tensor, ones_at(seen).astype(dtype))
        if not stored_only:  # the observed zeros are stored too
            coords, zeros = np.hstack([tensor.coords, seen.coords]), np.zeros(seen.nnz, tensor.dtype)
            tensor = SparseTensor(coords, np.concatenate([tensor.values, zeros]), tensor.shape)
    if not (finite := np.isfinite(tensor.values)).all():
        raise _not_finite(tensor.values[finite.argmin()], tensor.coords[:, finite.argmin()])
    if mask is None and not stored_only:
        return Observed(tensor, None, dtype)
    if not group.sum(tensor.nnz):
        raise _nothing_observed()
    budget.hold(tensor.nnz + (mask is not None) * entry_bytes(tensor), "the observed cells")
    return Observed(tensor, ones_at(tensor), dtype)


def _dense(array: Array, seen: Any, dtype: str, group: ProcessGroup, budget: Budget) -> Observed:
    size = array.size * np.dtype(dtype).itemsize
    if array.dtype != dtype or not array.transpose(storage_order(array)).flags.c_contiguous:
        budget.hold(size, f"a contiguous copy of the tensor as {dtype}")
    with np.errstate(over="ignore"):
        values = array.astype(dtype, order="K", copy=False)
    if group.any(array.dtype.kind == "f" and values.itemsize < array.itemsize):
        # Unlike `max` and `min`, these skip NaN.
        largest = max(np.fmax.reduce(array, None, initial=0), -np.fmin.reduce(array, None, initial=0))
        if 0 < group.max(float(largest)) < float(np.finfo(dtype).tiny):
            raise _out_of_range(dtype)
    if not values.transpose(storage_order(values)).flags.c_contiguous:
        values = values.copy("K")
    if not group.any(seen is not None or not np.isfinite([values.min(initial=0), values.max(initial=0)]).all()):
        return Observed(values, None, dtype)
    budget.check(4 * array.size, "finding the missing cells")
    seen = ~np.isnan(values) if seen is None else seen & ~np.isnan(values)
    if (infinite := seen & np.isinf(values)).any():
        where = np.unravel_index(infinite.argmax(), values.shape)
        given = float(array[where])
        raise _out_of_range(dtype) if math.isfinite(given) else _not_finite(given, np.array(where))
    if not group.any(seen.any()):
        raise _nothing_observed()
    if not group.any(not seen.all()):
        return Observed(values, None, dtype)
    budget.hold(2 * size + 2 * array.size, "a copy of the tensor and a mask of its missing cells")
    filled, mask = np.zeros_like(values), np.zeros_like(values)
    np.copyto(filled, values, where=seen)
    mask[...] = seen
    return Observed(filled, mask, dtype)


def _not_finite(value: float, cell: Array) -> OperandError:
    return OperandError(
        f"the tensor holds {value} at {tuple(cell.tolist())}; a decomposition needs finite values, "
        "so replace such entries, or hide them with mask="
    )


def _out_of_range(dtype: str) -> OperandError:
    wider = ", or use dtype='float64'" if dtype == "float32" else ""
    return OperandError(f"the tensor's norm is outside the range of {dtype}; multiply it by a constant{wider}")


def _nothing_observed() -> OperandError:
    return OperandError(
        "every cell of the tensor is missing, so there is nothing to fit; in mask=, true means observed"
    )
