"""Products of dense operands alone, which BLAS does best."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tcomp.formats.arrays import Array
from tcomp.formats.storage import Storage
from tcomp.ir.algebra import Access, Number, free_indices
from tcomp.ir.instructions import DenseProduct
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


def dense_product(instruction: DenseProduct, values: Mapping[str, Datum]) -> Array:
    value = instruction.value
    numbers = {index: number for number, index in enumerate(free_indices(value.factors))}
    arguments: list[Any] = []
    for factor in value.factors:
        if isinstance(factor, Number):
            arguments += [np.asarray(factor.value).astype(value.type.dtype), []]
            continue
        assert isinstance(factor, Access)
        datum = values[factor.tensor]
        assert not isinstance(datum, Storage)
        arguments += [as_dtype(datum, value.type.dtype, factor.tensor), [numbers[index] for index in factor.indices]]
    with blas_threads(instruction.threads) if instruction.threads else nullcontext(), np.errstate(all="ignore"):
        path = ("greedy", 2**62) if instruction.threads else False  # with no cap on intermediates, every step is a pair
        result = np.einsum(*arguments, [numbers[index] for index in value.indices], optimize=path)
    return np.array(result, value.type.dtype, order="C", copy=True if len(value.factors) == 1 else None)
