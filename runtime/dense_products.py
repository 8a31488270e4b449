"""Contractions whose operands are all dense. They run a pair of operands at a time, through NumPy and BLAS."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tcomp.ir.algebra import Number, accesses, distinct
from tcomp.ir.instructions import DenseProduct
from tcomp.ir.values import Contraction
from tcomp.runtime import pairs
from tcomp.runtime.blas import blas_threads
from tcomp.runtime.frame import Frame
from tcomp.runtime.launch import as_dtype
from tcomp.runtime.pairs import Indices
from tcomp.tensor.arrays import Array, compact_empty


class _Recipe(NamedTuple):
    shape: tuple[int, ...]
    steps: list[tuple[pairs.Product, tuple[int, ...]]]  # Each takes the arrays at these places, and appends its result.
    scales: list[int]  # The places of the scalars that multiply the last step's result.


class DenseProducer:
    def __init__(self, instruction: DenseProduct) -> None:
        self._value, self._threads = instruction.value, instruction.threads
        self._dtype, self._constant = np.dtype(self._value.type.dtype), constant_factor(self._value)
        self._sources = [access.tensor for access in accesses(*self._value.factors)]
        self._indices = [access.indices for access in accesses(*self._value.factors)]
        self._indices += [] if self._constant is None else [()]
        self._recipe_for = lru_cache(maxsize=16)(self._recipe)

    def __call__(self, values: Mapping[str, Any], frame: Frame, out: Array | None, memory: int) -> Array:
        arrays, shapes = [], []
        for name in self._sources:
            array = values[name]
            if type(array) is not np.ndarray or array.dtype != self._dtype:
                array = self._converted(array, name)
            arrays.append(array)
            shapes.append(array.shape)
        if self._constant is not None:
            arrays.append(self._constant)
        recipe = self._recipe_for(*shapes)
        if out is None:
            out = compact_empty(recipe.shape, self._dtype)
        if self._threads:
            with blas_threads(self._threads):
                _follow(recipe, arrays, out)
        else:
            _follow(recipe, arrays, out)
        return out

    def _converted(self, datum: Any, name: str) -> Array:
        with np.errstate(all="ignore"):
            return as_dtype(datum, self._value.type.dtype, name)

    def _recipe(self, *shapes: tuple[int, ...]) -> _Recipe:
        indices, wanted = list(self._indices), self._value.indices
        lengths = {
            index: n for own, shape in zip(indices, shapes, strict=False) for index, n in zip(own, shape, strict=True)
        }
        shape = tuple([lengths[index] for index in wanted])
        scalars = [place for place, own in enumerate(indices) if not own]
        sizes = {place: math.prod(shapes[place]) for place, own in enumerate(indices) if own}
        steps = []

        def step(places: tuple[int, ...], kept: Indices) -> int:
            operands = tuple([indices[place] for place in places])
            steps.append((pairs.product(operands, kept, lengths, self._value.type.dtype), places))
            indices.append(kept)
            return len(indices) - 1

        while len(scalars) > 1:
            scalars.append(step((scalars.pop(), scalars.pop()), ()))
        live = list(sizes)
        if len(live) < 2 and not self._value.summed:
            live, scalars = live + scalars, []
        # A scalar multiplies the smallest operand, unless the result is no larger.
        if scalars and sizes[least := min(sizes, key=sizes.__getitem__)] < math.prod(shape):
            live[live.index(least)] = step((least, scalars.pop()), distinct(indices[least]))
        if len(live) > 2:
            for pair, kept in _greedy_pairs({place: indices[place] for place in live}, len(indices), wanted, lengths):
                live = [*(place for place in live if place not in pair), step(pair, kept)]
        step(tuple(live), wanted)
        return _Recipe(shape, steps, scalars)


@np.errstate(all="ignore")
def _follow(recipe: _Recipe, arrays: list[Any], out: Array) -> None:
    last = recipe.steps[-1]
    for step in recipe.steps:
        product, places = step
        arrays.append(product(*map(arrays.__getitem__, places), out if step is last else None))
        for place in places:
            arrays[place] = None
    for place in recipe.scales:
        np.multiply(out, arrays[place], out)


def _greedy_pairs(
    live: dict[int, Indices], place: int, wanted: Indices, lengths: Mapping[str, int]
) -> Iterator[tuple[tuple[int, int], Indices]]:
    """Yield pairs of operands, and the indices of their products, until two are left. Products count from `place`.

    The pair that shrinks most goes first, but an outer product only puts off the work, and goes last.
    """
    holders = Counter([*wanted, *(index for own in live.values() for index in set(own))])

    def size(own: Indices) -> int:
        return math.prod([lengths[index] for index in own])

    def ranked(pair: tuple[int, int]) -> tuple[bool, int, tuple[int, int], Indices]:
        first, second = live[pair[0]], live[pair[1]]
        kept = distinct(index for index in first + second if holders[index] > (index in first) + (index in second))
        return set(first).isdisjoint(second), size(kept) - size(first) - size(second), pair, kept

    queue = sorted(map(ranked, combinations(live, 2)))
    while len(live) > 2:
        *_, pair, kept = heapq.heappop(queue)
        if live.keys() >= set(pair):
            yield pair, kept
            holders.subtract([*set(live.pop(pair[0])), *set(live.pop(pair[1]))])
            holders.update(kept)
            others, live[place] = list(live), kept
            for other in others:
                heapq.heappush(queue, ranked((other, place)))
            place += 1


def constant_factor(value: Contraction) -> Array | None:
    """Return the product of the numbers among a contraction's factors, if it has any."""
    if not (numbers := [factor.value for factor in value.factors if isinstance(factor, Number)]):
        return None
    with np.errstate(all="ignore"):
        typed = np.array([np.asarray(number).astype(value.type.dtype) for number in numbers])
        return np.asarray(typed.prod(dtype=typed.dtype))
