"""Contractions whose operands are all dense. They run a pair of operands at a time, through NumPy and BLAS."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tcomp.ir.algebra import Number, accesses, distinct
from tcomp.ir.instructions import DenseProduct
from tcomp.ir.pairwise import Indices, pairs
from tcomp.ir.values import Contraction
from tcomp.runtime.blas import blas_threads
from tcomp.runtime.frame import Frame
from tcomp.runtime.launch import as_dtype
from tcomp.runtime.pairs import Product, prepared
from tcomp.tensor.arrays import Array, compact_empty


class _Recipe(NamedTuple):
    shape: tuple[int, ...]
    steps: list[tuple[Product, tuple[int, ...]]]  # Each takes the arrays at these places, and appends its result.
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
        if not recipe.steps:
            out.fill(0)
        elif self._threads:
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
        if 0 in lengths.values():  # A sum of no terms is 0, but taken by pairs it could meet NaN.
            return _Recipe(shape, [], [])
        scalars = [place for place, own in enumerate(indices) if not own]
        sizes = {place: math.prod(shapes[place]) for place, own in enumerate(indices) if own}
        steps = []

        def step(places: tuple[int, ...], kept: Indices) -> int:
            operands = tuple([indices[place] for place in places])
            steps.append((prepared(operands, kept, lengths, self._value.type.dtype), places))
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
        for pair in pairs([indices[place] for place in live], wanted, lengths):
            live.append(step(tuple([live[place] for place in pair.places]), pair.kept))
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


def constant_factor(value: Contraction) -> Array | None:
    """Return the product of the numbers among a contraction's factors, if it has any."""
    if not (numbers := [factor.value for factor in value.factors if isinstance(factor, Number)]):
        return None
    with np.errstate(all="ignore"):
        typed = np.array([np.asarray(number).astype(value.type.dtype) for number in numbers])
        return np.asarray(typed.prod(dtype=typed.dtype))
