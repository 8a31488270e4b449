"""The data that a model is judged against, and the contractions over its known cells."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tcomp.analysis.components import Components
from tcomp.analysis.deviance import Deviance
from tcomp.api.backends import backend_of
from tcomp.api.functions import evaluate
from tcomp.api.options import Options, resolve
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.observed import Observed
from tcomp.decompose.data.observing import observe_one
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.decompose.distributed.resources import with_fair_share
from tcomp.errors import OptionError
from tcomp.ir.caching import cached_property
from tcomp.models.cp import CPModel
from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import Labels
from tcomp.tensor.sparse_tensor import SparseTensor

Tensor = Any  # a SparseTensor or an array


@dataclass(frozen=True)
class Evidence:
    values: Tensor  # divided by `scale`, and zero where missing
    known: Tensor | None  # one at each known cell; None if all are known
    cells: int  # the number of known cells
    norm: float  # of `values`
    scale: float
    labels: Labels | None
    options: Options
    deviance: Deviance | None  # None for least squares
    is_weighted: bool = False  # If so, `values` and `known` are multiplied by the square root of each cell's weight.
    ownership: RowOwnership | None = None  # On several processes, `values` and `known` are one's block.
    nonzeros: int = 0  # of a sparse tensor on several processes

    @classmethod
    def of(
        cls,
        X: object,
        mask: Any,
        absent: str,
        options: Options,
        models: Sequence[CPModel] = (),
        weights: Any = None,
        group: ProcessGroup = ALONE,
    ) -> Evidence:
        """Read `X` as the decompositions do, but always in float64, to be judged by the loss that `models` use."""
        options, is_generalized = in_float64(options, group), bool(models) and models[0].loss_name != "gaussian"
        if weights is not None and is_generalized:
            raise OptionError(f"cell_weights is for least squares, and these models' loss is {models[0].loss_name}")
        arguments = {"mask": mask, "absent": absent, "cell_weights": weights}
        (part,) = observe_one(X, arguments, options, group, Budget(), boxes=is_generalized).parts
        return cls.of_observed(part.data, options, models)

    @classmethod
    def of_observed(cls, given: Observed, options: Options, models: Sequence[CPModel] = ()) -> Evidence:
        group, is_generalized = given.group, bool(models) and models[0].loss_name != "gaussian"
        data = given.in_range(Budget())
        deviance = Deviance.of(given, models, options) if is_generalized else None
        if data.mask is None:
            cells = math.prod(data.ownership.shape)
        else:
            cells = group.sum(
                data.mask.nnz if isinstance(data.mask, SparseTensor) else int(np.count_nonzero(data.mask))
            )
        values, known = _by_roots(data.values, data.mask) if data.is_weighted else (data.values, data.mask)
        found = cls(values, known, cells, data.norm, data.scale, data.labels, options, deviance, data.is_weighted)
        if group.size == 1:
            return found
        return replace(found, ownership=data.ownership, nonzeros=group.sum(getattr(values, "nnz", 0)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((self.ownership or self.values).shape)

    @property
    def group(self) -> ProcessGroup:
        return self.ownership.group if self.ownership else ALONE

    @cached_property
    def known_slices(self) -> tuple[int, ...]:
        """The number of slices of each mode that have a known cell. In ratings indexed by identifier, few do."""
        if self.known is None:
            return self.shape
        return tuple(int(np.count_nonzero(self.squares_by_slice(self.known, mode))) for mode in range(len(self.shape)))

    def misfit(self, model: CPModel) -> float:
        """Return 1 - fit, or for other losses the square root of the share of the deviance left unexplained."""
        return math.sqrt(self.deviance.share(model.loss or 0)) if self.deviance else 1 - (model.fit or 0)

    def components(self, model: CPModel) -> Components:
        """Return the model's nonzero components, scaled to the units of `values`."""
        live = Components.of(model, self.shape)
        return live._replace(weights=live.weights / self.scale)

    def residual(self, live: Components) -> Tensor:
        """Return the data minus the model at the known cells. This is only for data with missing cells."""
        if not len(live.weights):
            return self.values
        cell = self._indices("i")
        source = f"E({cell}) = T({cell}) - W({cell}) * {self._rows('r')}"
        return self._evaluate(source, _weighted(live), T=self.values, W=self.known)

    def inner_by_slice(self, live: Components, mode: int) -> Array:
        """Return the inner product of each slice of the data with the same slice of the model."""
        source = f"S(i{mode}) = T({self._indices('i')}) * {self._rows('r')}"
        return self._by_slice(source, mode, _weighted(live), self.values)

    def inner_by_component(self, tensor: Tensor, live: Components) -> Array:
        return self._inner("S(r)", tensor, self._rows("r"), _weighted(live))

    def squares_by_slice(self, tensor: Tensor, mode: int) -> Array:
        return self._by_slice("S(i{1}) = T({0}) * T({0})".format(self._indices("i"), mode), mode, (), tensor)

    def sums_by_slice(self, tensor: Tensor, mode: int) -> Array:
        return self._by_slice(f"S(i{mode}) = T({self._indices('i')})", mode, (), tensor)

    def project(self, tensor: Tensor, bases: Sequence[Array]) -> Array:
        """Return the core that results from multiplying each mode of `tensor` by its basis."""
        return self._inner(f"S({self._indices('k')})", tensor, self._rows("k{}"), bases)

    def expand(self, core: Array, bases: Sequence[Array], times: Tensor = None) -> Tensor:
        """Return the Tucker model with this core and these bases at the known cells, or else times a tensor."""
        cell = self._indices("i")
        source = f"E({cell}) = W({cell}) * G({self._indices('k')}) * {self._rows('k{}')}"
        return self._evaluate(source, bases, W=self.known if times is None else times, G=core)

    def _inner(self, result: str, tensor: Tensor, rows: str, matrices: Iterable[Array]) -> Array:
        """`tensor` carries one root of each cell's weight, so the other is put in here."""
        tensors = {"T": tensor, "W": self.known} if self.is_weighted else {"T": tensor}
        cells = " * ".join(f"{name}({self._indices('i')})" for name in tensors)
        return self.group.sum(self._dense(f"{result} = {cells} * {rows}", matrices, **tensors))

    def _by_slice(self, source: str, mode: int, matrices: Iterable[Array], tensor: Tensor) -> Array:
        sums = self._dense(source, matrices, T=tensor)
        return self.ownership.summed_by_row(mode, sums) if self.ownership else sums

    def _indices(self, letter: str) -> str:
        return ",".join(f"{letter}{mode}" for mode in range(len(self.shape)))

    def _rows(self, column: str) -> str:
        return " * ".join(f"A{mode}(i{mode},{column.format(mode)})" for mode in range(len(self.shape)))

    def _operands(self, matrices: Iterable[Array], tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        held = self.ownership.held_rows(matrices) if self.ownership else matrices
        return tensors | {f"A{mode}": matrix for mode, matrix in enumerate(held)}

    def _evaluate(self, source: str, matrices: Iterable[Array], **tensors: Tensor) -> Tensor:
        return evaluate(source, self._operands(matrices, tensors), **self.options)

    def _dense(self, source: str, matrices: Iterable[Array], **tensors: Tensor) -> Array:
        options = self.options | {"formats": {"S": "dense"}}
        return np.asarray(evaluate(source, self._operands(matrices, tensors), **options))


def in_float64(options: Options, group: ProcessGroup) -> Options:
    """Return the options with which models are judged."""
    backend_of(resolve(options, 1).machine).refuse({"analysis": True})
    return with_fair_share(options, group) | {"dtype": "float64"}


def _by_roots(weighted: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """From the data times its weights, return the data times their square roots, and those roots."""
    is_sparse = isinstance(weights, SparseTensor)
    roots = np.sqrt(weights.values if is_sparse else weights, dtype=np.float64)
    values = (weighted.values if is_sparse else weighted) / np.where(roots, roots, 1)
    return (weights.with_values(values), weights.with_values(roots)) if is_sparse else (values, roots)


def _weighted(live: Components) -> list[Array]:
    return [live.factors[0] * live.weights, *live.factors[1:]]
