"""Products of dense operands alone, which BLAS does best."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tcomp.formats.arrays import Array
from tcomp.ir.algebra import Access, Number, free_indices
from tcomp.ir.instructions import DenseProduct
from tcomp.ir.values import Contraction
from tcomp.runtime.launch import Datum, as_dtype


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


class _ThreadLimit:
    """BLAS has one setting for the whole process, so the first caller sets it and the last restores it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @contextmanager
    def __call__(self, threads: int) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit = _controller().limit(limits=threads, user_api="blas")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


blas_threads = _ThreadLimit()
PAIRWISE = "greedy", 2**62  # with no cap on intermediates, every step of an einsum is a pair


def einsum_arguments(value: Contraction, values: Mapping[str, Datum], convert: Callable[[Any, str], Any]) -> list[Any]:
    """`convert` takes each operand and its name to an array of the result's type."""
    numbers = {index: number for number, index in enumerate(free_indices(value.factors))}
    arguments: list[Any] = []
    for factor in value.factors:
        if isinstance(factor, Number):
            arguments += [convert(np.asarray(factor.value).astype(value.type.dtype), str(factor)), []]
        else:
            assert isinstance(factor, Access)
            arguments += [convert(values[factor.tensor], factor.tensor), [numbers[index] for index in factor.indices]]
    return [*arguments, [numbers[index] for index in value.indices]]


def dense_product(instruction: DenseProduct, values: Mapping[str, Datum]) -> Array:
    value, threads = instruction.value, instruction.threads
    arguments = einsum_arguments(value, values, lambda datum, name: as_dtype(datum, value.type.dtype, name))
    with blas_threads(threads) if threads else nullcontext(), np.errstate(all="ignore"):
        result = np.einsum(*arguments, optimize=PAIRWISE if threads else False)
    return np.array(result, value.type.dtype, order="C", copy=True if len(value.factors) == 1 else None)
