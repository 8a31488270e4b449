"""The data that a model is judged against, and the contractions over its known cells."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcomp.analysis.components import Components
from tcomp.api.functions import evaluate
from tcomp.api.options import Options
from tcomp.errors import OperandError, OperandTypeError, OptionError, ShapeError
from tcomp.formats.arrays import Array
from tcomp.formats.checks import numeric_array
from tcomp.formats.foreign import dense_data, is_foreign
from tcomp.formats.model import CPModel
from tcomp.formats.tensor import Labels, SparseTensor

Tensor = Any  # a SparseTensor or an array


def as_data(X: object) -> Tensor:
    if isinstance(X, SparseTensor) or is_foreign(X):
        data: Tensor = SparseTensor.from_sparse(X)
    else:
        data = numeric_array(dense_data(X), "the tensor")
    if data.ndim < 2 or not all(data.shape):
        raise ShapeError(f"a CP model needs two or more modes and no empty one, not shape {data.shape}")
    if data.dtype.kind == "c":
        raise OperandTypeError("the tensor must be real")
    return data


@dataclass(frozen=True)
class Observed:
    values: Tensor  # in float64, divided by `scale`, and zero where missing
    known: Tensor | None  # one at each known cell; None if all are known
    cells: int  # how many are known
    norm: float  # of `values`
    scale: float
    labels: Labels | None
    options: Options

    @classmethod
    def of(cls, X: object, mask: Any, absent: str, options: Options) -> Observed:
        if absent not in ("zero", "missing"):
            raise OptionError(f"absent must be 'zero' or 'missing', not {absent!r}")
        data, known = as_data(X), None
        cells = math.prod(data.shape)
        if sparse := isinstance(data, SparseTensor):
            if mask is not None:
                raise OptionError("mask is for dense input; for sparse input use absent='missing'")
            values = data.values.astype(np.float64, copy=False)
            if absent == "missing" and data.nnz < cells:
                known, cells = data.with_values(np.ones(data.nnz)), data.nnz
        else:
            if absent == "missing":
                raise OptionError("absent='missing' is for sparse input; for dense input use NaN or mask")
            values, seen = data.astype(np.float64, copy=False), ~np.isnan(data)
            if mask is not None:
                if (mask := numeric_array(mask, "mask")).shape != data.shape:
                    raise ShapeError(f"mask has shape {mask.shape}, but the tensor has shape {data.shape}")
                seen &= mask != 0
            if not seen.all():
                values, known, cells = np.where(seen, values, 0), seen.astype(np.float64), int(seen.sum())
        largest = float(np.maximum(values.max(initial=0), -values.min(initial=0)))
        if not cells or not math.isfinite(largest):
            raise OperandError("the tensor needs at least one known cell, and a finite value in each")
        scale = 1.0 if not largest or 1e-50 < largest < 1e50 else largest  # so that squares stay in range
        values = values if scale == 1 else values / scale
        norm = float(np.linalg.norm(values))
        if sparse:
            values = data.astype(np.float64) if scale == 1 else data.with_values(values)
        return cls(values, known, cells, norm, scale, data.labels if sparse else None, options | {"dtype": "float64"})

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def components(self, model: CPModel) -> Components:
        """In the units of `values`."""
        live = Components.of(model, self.shape)
        return live._replace(weights=live.weights / self.scale)

    def residual(self, live: Components) -> Tensor:
        """The data less the model at the known cells, for data that has missing ones."""
        if not len(live.weights):
            return self.values
        cell = self._indices("i")
        source = f"E({cell}) = T({cell}) - W({cell}) * {self._rows('r')}"
        return self._evaluate(source, _weighted(live), T=self.values, W=self.known)

    def inner_by_slice(self, live: Components, mode: int) -> Array:
        """The inner product of each slice with the model's."""
        source = f"S(i{mode}) = T({self._indices('i')}) * {self._rows('r')}"
        return self._dense(source, _weighted(live), T=self.values)

    def squares_by_slice(self, tensor: Tensor, mode: int) -> Array:
        return self._dense("S(i{1}) = T({0}) * T({0})".format(self._indices("i"), mode), (), T=tensor)

    def project(self, tensor: Tensor, bases: Sequence[Array]) -> Array:
        """The core that results from multiplying each mode by its basis."""
        return self._dense(f"S({self._indices('k')}) = T({self._indices('i')}) * {self._rows('k{}')}", bases, T=tensor)

    def expand(self, core: Array, bases: Sequence[Array]) -> Tensor:
        """A Tucker model's values at the known cells."""
        cell = self._indices("i")
        source = f"E({cell}) = W({cell}) * G({self._indices('k')}) * {self._rows('k{}')}"
        return self._evaluate(source, bases, W=self.known, G=core)

    def _indices(self, letter: str) -> str:
        return ",".join(f"{letter}{mode}" for mode in range(len(self.shape)))

    def _rows(self, column: str) -> str:
        return " * ".join(f"A{mode}(i{mode},{column.format(mode)})" for mode in range(len(self.shape)))

    def _evaluate(self, source: str, matrices: Iterable[Array], **tensors: Tensor) -> Tensor:
        operands = tensors | {f"A{mode}": matrix for mode, matrix in enumerate(matrices)}
        return evaluate(source, operands, **self.options)

    def _dense(self, source: str, matrices: Iterable[Array], **tensors: Tensor) -> Array:
        operands = tensors | {f"A{mode}": matrix for mode, matrix in enumerate(matrices)}
        return np.asarray(evaluate(source, operands, **(self.options | {"formats": {"S": "dense"}})))


def _weighted(live: Components) -> list[Array]:
    return [live.factors[0] * live.weights, *live.factors[1:]]
