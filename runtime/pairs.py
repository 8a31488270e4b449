"""The product of one or two arrays, prepared as the NumPy call that copies least: a GEMM, a ufunc or a loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from string import ascii_letters
from typing import Any

import numpy as np

from tcomp.errors import LimitError
from tcomp.ir.algebra import distinct
from tcomp.ir.precision import doubled, safe_pair_terms
from tcomp.tensor.arrays import Array

Indices = tuple[str, ...]
# A product takes the arrays, and then an array to write into or None. It never returns a view of an operand.
Product = Callable[..., Any]
_WORTH_A_CALL = 1 << 17  # the elements that a block's largest operand needs for a BLAS call to pay
_SMALL_RESULT = 1 << 10  # elements; `dot` starts sooner than `matmul`, but clears its result first


def product(operands: tuple[Indices, ...], kept: Indices, lengths: Mapping[str, int], dtype: str) -> Product:
    """Prepare the product of arrays of one type, summed over the indices that are not `kept`."""
    indices = distinct(index for own in operands for index in own)
    if len(indices) > len(ascii_letters):
        raise LimitError(
            f"a product of two dense tensors has {len(indices)} indices, and the limit is {len(ascii_letters)}"
        )
    sizes = [math.prod([lengths[index] for index in own]) for own in (*operands, kept)]
    plain = _plain(operands, kept, sizes[0] >= sizes[-2], sizes[-1] < _SMALL_RESULT)
    if dtype == doubled(dtype):
        return plain
    summed = [index for index in indices if index not in kept]
    terms = math.prod(lengths[index] for index in summed)
    safe = safe_pair_terms(set(operands[0]), set().union(*operands[1:]), set(kept), lengths)
    if terms <= safe:
        return plain
    cut = max(summed, key=lengths.__getitem__)
    step, length = safe * lengths[cut] // terms, lengths[cut]
    least = _WORTH_A_CALL * length // max(1, *(size for size, own in zip(sizes, operands, strict=False) if cut in own))
    # Blocks that are short enough for single precision may be too small for BLAS. Then larger ones run in double.
    step, working = (step, dtype) if step > least else (least + 1, doubled(dtype))
    spans = [slice(start, start + step) for start in range(0, length, step)]
    blocks = [[tuple(span if index == cut else slice(None) for index in own) for own in operands] for span in spans]
    return _in_blocks(plain, blocks, working, dtype)


def _in_blocks(plain: Product, blocks: list[list[tuple[slice, ...]]], working: str, dtype: str) -> Product:
    """Cut a long single-precision sum into blocks, which are added in double precision."""

    def blocked(*arguments: Any) -> Array:
        *arrays, out = arguments
        parts = (
            plain(*[array[key].astype(working, copy=False) for array, key in zip(arrays, block, strict=True)], None)
            for block in blocks
        )
        total = np.asarray(next(parts), doubled(dtype))
        for part in parts:
            total += part
        return total.astype(dtype) if out is None else _written(total, out)

    return blocked


@lru_cache(maxsize=4096)
def _plain(operands: tuple[Indices, ...], kept: Indices, first_is_larger: bool, is_small: bool) -> Product:
    if len(operands) == 1:
        return _loop(operands, kept)
    first, second = operands
    # An index that only one operand has is summed first, and a repeated one is a diagonal.
    needed = tuple(
        distinct(index for index in own if index in other + kept) for own, other in (operands, (second, first))
    )
    if needed != operands:
        left, right = (
            _loop((own,), rest) if own != rest else _same for own, rest in zip(operands, needed, strict=True)
        )
        rest = _plain(needed, kept, first_is_larger, is_small)
        return lambda a, b, out: rest(left(a, None), right(b, None), out)
    summed = tuple(index for index in (first if first_is_larger else second) if index not in kept)
    if not summed:
        return _multiplication(first, second, kept)
    batch = tuple(index for index in kept if index in first and index in second)
    rows = tuple(index for index in first if index not in second)
    columns = tuple(index for index in second if index not in first)
    if not (rows and columns):
        # No element is read twice, so a loop beats BLAS on a copy, and many calls of BLAS for a few terms each.
        fit = (
            own in (batch + free + summed, batch + summed + free) for own, free in ((first, rows), (second, columns))
        )
        if not all(fit) or (batch and not (rows or columns)):
            return _loop(operands, kept)
    if rows and columns and min(map(kept.index, columns)) < min(map(kept.index, rows)):
        swapped = _plain((second, first), kept, not first_is_larger, is_small)
        return lambda a, b, out: swapped(b, a, out)
    if len(summed) == 1 and not batch and len(rows) <= 1 and len(columns) <= 1:
        return _matrix_product(first[0] in rows or not rows, second[0] in summed, is_small)
    general = _batched_product(first, second, kept, (batch, rows, summed, columns))
    if rows and columns:
        return general
    loop = _loop(operands, kept)
    return lambda a, b, out: (general if a.flags.c_contiguous and b.flags.c_contiguous else loop)(a, b, out)


def _same(array: Array, out: None) -> Array:
    return array


def _written(result: Array, out: Array) -> Array:
    out[...] = result
    return out


def _loop(operands: Sequence[Indices], kept: Indices) -> Product:
    letters = dict(zip(distinct(index for own in operands for index in own), ascii_letters, strict=False))
    *inputs, output = ("".join(map(letters.__getitem__, own)) for own in (*operands, kept))
    subscripts = f"{','.join(inputs)}->{output}"
    if len(operands) == 1 and len(letters) == len(kept):  # Nothing is summed, so einsum gives a view.
        return lambda a, out: (
            np.einsum(subscripts, a).copy() if out is None else _written(np.einsum(subscripts, a), out)
        )
    return lambda *arguments: np.einsum(subscripts, *arguments[:-1], out=arguments[-1])


def _multiplication(first: Indices, second: Indices, kept: Indices) -> Product:
    def spread(own: Indices) -> Callable[[Array], Array]:
        if own == kept[len(kept) - len(own) :]:
            return lambda array: array
        axes = [own.index(index) for index in kept if index in own]
        key = tuple(slice(None) if index in own else None for index in kept)
        return lambda array: array.transpose(axes)[key]

    left, right = spread(first), spread(second)
    return lambda a, b, out: np.multiply(left(a), right(b), out)


def _matrix_product(first_in_order: bool, second_in_order: bool, is_small: bool) -> Product:
    """Multiply matrices or vectors. BLAS reads a transposed view in place, and halves the work of `A.T @ A`."""

    def multiply(a: Array, b: Array, out: Array | None) -> Any:
        a, b = a if first_in_order else a.T, b if second_in_order else b.T
        if is_small and a.flags.forc and b.flags.forc:  # `dot` would copy any other operand.
            return a.dot(b, out)
        return np.matmul(a, b, out)

    return multiply


def _batched_product(first: Indices, second: Indices, kept: Indices, groups: tuple[Indices, ...]) -> Product:
    """Merge each group of indices into one axis of a stack of matrices. That copies an operand only if it must."""
    batch, rows, summed, columns = groups
    first_axes = [first.index(index) for index in batch + rows + summed]
    second_axes = [second.index(index) for index in batch + summed + columns]
    axes = [(batch + rows + columns).index(index) for index in kept]
    in_order, start, stop = axes == sorted(axes), len(batch), len(batch + rows)

    def multiply(a: Array, b: Array, out: Array | None) -> Array:
        a, b = a.transpose(first_axes), b.transpose(second_axes)
        stack, down, across = a.shape[:start], a.shape[start:stop], b.shape[start + len(summed) :]
        height, terms, width = math.prod(down), math.prod(a.shape[stop:]), math.prod(across)
        a, b = a.reshape(*stack, height, terms), b.reshape(*stack, terms, width)
        if out is not None and in_order:
            np.matmul(a, b, out.reshape(*stack, height, width))
            return out
        result: Array = np.matmul(a, b).reshape(stack + down + across).transpose(axes)
        return result if out is None else _written(result, out)

    return multiply
