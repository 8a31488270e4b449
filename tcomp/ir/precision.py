"""Which sums are too long for single precision, the type in which they are carried, and how far terms may cancel.

Each addition rounds, and for terms of one size the errors do not cancel: a float32 sum is off by up to 4e-6 after 256
terms, and by several percent after ten million. So a sum that may be longer than that keeps its total in float64.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import replace
from typing import NamedTuple, TypeVar

from tcomp.ir.nest import RESULT, Accumulate, Assemble, Kernel, Loop, Nest, Where, index_of

SAFE_TERMS = 256  # A power of two, so that generated code can test a count with a mask.
_SAFE_GEMM_TERMS = 1 << 16
_Index = TypeVar("_Index")
_DOUBLED = {"float32": "float64", "complex64": "complex128"}


class Tolerances(NamedTuple):
    """Sizes of an addition's result, as fractions of the sum of its terms' magnitudes."""

    rounding: float  # The usual error.
    noise: float  # A result as small as this may have the wrong sign.
    half_the_digits: float  # A smaller result has lost more than half its digits.


def tolerances(dtype: str) -> Tolerances:
    return Tolerances(1e-7, 1e-6, 1e-4) if dtype in _DOUBLED else Tolerances(1e-16, 1e-12, 1e-8)


def doubled(dtype: str) -> str:
    """The double-precision type for a single-precision one. Any other type is returned as it is."""
    return _DOUBLED.get(dtype, dtype)


def safe_pair_terms(first: Set[_Index], second: Set[_Index], kept: Set[_Index], lengths: Mapping[_Index, int]) -> int:
    """Return how many terms NumPy may add in single precision, in a product of operands with these indices.

    A product of two matrices goes to GEMM, which adds in blocks. Any other product may be added up one term at a time.
    """
    sides = ((first - second) & kept, (second - first) & kept)
    is_plain_pair = not (first ^ second) - kept and not first & second & kept
    is_gemm = is_plain_pair and all(math.prod(lengths[index] for index in side) > 1 for side in sides)
    return _SAFE_GEMM_TERMS if is_gemm else 2 * SAFE_TERMS


def with_long_sums(kernel: Kernel, longest: Callable[[str], float]) -> Kernel:
    """The kernel with its long sums marked. `longest` gives the greatest length that an index may have."""
    if kernel.dtype not in _DOUBLED or kernel.reduction.operator != "+":
        return kernel
    summed = _summed_indices(kernel, kernel.body, ())
    long_sums = tuple(name for name, indices in summed if math.prod(map(longest, indices)) > SAFE_TERMS)
    kernel = replace(kernel, long_sums=long_sums)
    widens = RESULT in long_sums and not kernel.result.scattered and not carries_by_row(kernel)
    return replace(kernel, result=replace(kernel.result, dtype=doubled(kernel.dtype) if widens else kernel.dtype))


def carries_by_row(kernel: Kernel) -> bool:
    """Whether the result stays in single precision, and a row moves into a double total after every `SAFE_TERMS` terms.

    That pays on a CPU, for rows that are vectors and that only one task adds to. Other long sums are added up in
    double precision throughout, in a workspace or in the result itself.
    """
    block = kernel.result.block
    has_rows = len(block) > 1 and kernel.lanes is not None and kernel.lanes.index == block[-1]
    unsuited = kernel.result.sparse or kernel.jam or kernel.team or kernel.tasks.conflict == "atomic"
    return RESULT in kernel.long_sums and has_rows and not unsuited


def _summed_indices(kernel: Kernel, nest: Nest, loops: tuple[str, ...]) -> Iterator[tuple[str, set[str]]]:
    """Yield the target of each accumulation, with the indices that are summed into a single element of it."""
    match nest:
        case Loop(index, body):
            yield from _summed_indices(kernel, body, (*loops, index))
        case Assemble(body):
            yield from _summed_indices(kernel, body, loops)
        case Where(_, _, producer, consumer):
            yield from _summed_indices(kernel, producer, ())
            yield from _summed_indices(kernel, consumer, loops)
        case Accumulate(target):
            around = set(loops)
            for operand in kernel.operands:
                for depth, loop in enumerate(operand.loops):
                    # A level that is not searchable may repeat a coordinate for each entry below it.
                    if loop in loops and not operand.levels[depth].searchable and operand.format:
                        around.update(operand.loops[depth : operand.format.run_of(depth).stop])
            yield target.tensor, set(map(index_of, around)) - set(target.indices)
