"""The product of one or two arrays, prepared as the NumPy call that copies least: a GEMM, a ufunc or a loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from string import ascii_letters
from typing import Any

import numpy as np

from tcomp.errors import LimitError
from tcomp.ir.algebra import distinct
from tcomp.ir.pairwise import Indices, Stack, cheapest_stack, reduced, routine, volume
from tcomp.ir.precision import doubled, safe_pair_terms
from tcomp.tensor.arrays import Array

# A product takes the arrays, and then an array to write into or None. It never returns a view of an operand.
Product = Callable[..., Any]
_WORTH_A_CALL = 1 << 17  # the elements that a block's largest operand needs for a BLAS call to pay
_SMALL_RESULT = 1 << 10  # elements; `dot` starts sooner than `matmul`, but clears its result first


def prepared(operands: tuple[Indices, ...], kept: Indices, lengths: Mapping[str, int], dtype: str) -> Product:
    """Prepare the product of arrays of one type, summed over the indices that are not `kept`."""
    indices = distinct(index for own in operands for index in own)
    if len(indices) > len(ascii_letters):
        raise LimitError(
            f"a product of two dense tensors has {len(indices)} indices, and the limit is {len(ascii_letters)}"
        )
    plain = _plain(operands, kept, lengths)
    if dtype == doubled(dtype):
        return plain
    summed = [index for index in indices if index not in kept]
    terms = math.prod(lengths[index] for index in summed)
    safe = safe_pair_terms(set(operands[0]), set().union(*operands[1:]), set(kept), lengths)
    if terms <= safe:
        return plain
    cut = max(summed, key=lengths.__getitem__)
    step, length = safe * lengths[cut] // terms, lengths[cut]
    least = _WORTH_A_CALL * length // max(1, *(volume(own, lengths) for own in operands if cut in own))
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


def _plain(operands: tuple[Indices, ...], kept: Indices, lengths: Mapping[str, int]) -> Product:
    if len(operands) == 1:
        return _loop(operands, kept)
    first, second = operands
    if (needed := reduced(first, second, kept)) != operands:
        left, right = (
            _loop((own,), rest) if own != rest else _same for own, rest in zip(operands, needed, strict=True)
        )
        rest = _plain(needed, kept, lengths)
        return lambda a, b, out: rest(left(a, None), right(b, None), out)
    if (name := routine(operands, kept)) != "matmul":
        return _loop(operands, kept) if name == "einsum" else _multiplication(first, second, kept)
    rows, columns = ([index for index in kept if index not in other] for other in (second, first))
    if rows and columns and kept.index(columns[-1]) < kept.index(rows[-1]):
        swapped = _plain((second, first), kept, lengths)
        return lambda a, b, out: swapped(b, a, out)
    if len(first) - len(rows) == 1 and len(rows) <= 1 and len(columns) <= 1:
        is_small = volume(kept, lengths) < _SMALL_RESULT
        return _matrix_product(first[0] in rows or not rows, second[0] not in columns, is_small)
    general = _stacked_product(first, second, kept, cheapest_stack(first, second, kept, lengths))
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
        # `dot` would copy any other operand, and tells apart integer types of one size.
        if is_small and a.flags.forc and b.flags.forc and a.dtype.kind in "fc":
            return a.dot(b, out)
        return np.matmul(a, b, out)

    return multiply


def _stacked_product(first: Indices, second: Indices, kept: Indices, stack: Stack) -> Product:
    outer, rows, summed, columns = stack.outer, stack.rows, stack.summed, stack.columns
    left, right = _as_matrices(first, outer, rows, summed), _as_matrices(second, outer, summed, columns)
    target, is_permuted = _as_matrices(kept, outer, rows, columns), stack.copied[-1]
    sources = [
        (0, first.index(index)) if index in first else (1, second.index(index)) for index in outer + rows + columns
    ]
    axes = list(map((outer + rows + columns).index, kept))

    def multiply(a: Array, b: Array, out: Array | None) -> Array:
        if out is not None and not is_permuted:
            np.matmul(left(a), right(b), target(out))
            return out
        shape = [(a, b)[side].shape[axis] for side, axis in sources]
        result: Array = np.matmul(left(a), right(b)).reshape(shape).transpose(axes)
        return result if out is None else _written(result, out)

    return multiply


def _as_matrices(own: Indices, outer: Indices, down: Indices, across: Indices) -> Callable[[Array], Array]:
    """Merge each group of indices into one axis of a stack of matrices. That copies the array only if it must."""
    axes = [own.index(index) for index in outer + down + across if index in own]
    groups = [[own.index(index) for index in group if index in own] for group in (*zip(outer), down, across)]

    def merged(array: Array) -> Array:
        shape = array.shape
        matrices = array.transpose(axes).reshape([math.prod([shape[axis] for axis in group]) for group in groups])
        # With no unit stride in its matrices, NumPy would multiply them in a slow loop of its own.
        return matrices if array.itemsize in matrices.strides[-2:] else np.ascontiguousarray(matrices)

    return merged
