"""The deviance of a loss other than least squares: its excess over a perfect model's, so constant terms drop out."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tcomp.analysis.components import Components
from tcomp.api.options import Options, resolve
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.observed import Observed
from tcomp.decompose.gcp.loss import Loss
from tcomp.decompose.gcp.objective import Objective, PaddedFactors, products_of_others
from tcomp.decompose.gcp.strata import Cells
from tcomp.decompose.gcp.survey import survey
from tcomp.errors import LimitError
from tcomp.models.cp import CPModel
from tcomp.tensor.arrays import Array
from tcomp.tensor.sparse_tensor import SparseTensor

_OF_COUNTS = ("poisson", "bernoulli", "negative-binomial")  # negative log-likelihoods with no free scale
_REACH, _NARROWINGS = 200.0, 90  # The search for a value's least loss: its bound on asinh(m), and its steps.
_MOST_CELLS_VISITED, _CELLS_AT_ONCE = 10**9, 1 << 20


class Deviance:
    """`perfect` is the least loss that any model could have, and `total` is about the best constant's deviance."""

    def __init__(self, data: Observed, name: str, signed: bool, options: Options) -> None:
        """Without `signed`, only models that are nowhere negative count. Some losses have no minimum otherwise."""
        self._loss, self._options, self._machine = Loss.of(name), options, resolve(options, 1).machine
        self._data = data
        self._cells = cells = Cells(data, self._loss, Budget())
        found = survey(cells, self._loss, options, Budget(), signed)
        values, counts = np.unique(cells.values.astype(np.float64), return_counts=True)
        self.total = found.deviance or 1.0
        self._values, self._least = values, self._least_losses(values, found.takes_negatives)
        self._least_at_zero = 0.0
        if data.group.any(bool(cells.implicit_zeros)):
            self._least_at_zero = float(self._least_losses(np.zeros(1), found.takes_negatives)[0])
        self.perfect = data.group.sum(float(counts @ self._least) + cells.implicit_zeros * self._least_at_zero)
        self._count = data.group.sum(float(cells.count))
        # By Wilks's theorem a needless parameter lowers such a loss by a half, however sparse the data is.
        is_likelihood = name.startswith(_OF_COUNTS) and not data.group.any(bool((values % 1).any()))
        self.least_noise = 0.5 / self.total if is_likelihood else 0.0

    @classmethod
    def of(cls, data: Observed, models: Sequence[CPModel], options: Options) -> Deviance:
        signed = any(np.any(array < 0) for model in models for array in (model.weights, *model.factors))
        return cls(data, models[0].loss_name, signed, options)

    def __getstate__(self) -> dict[str, float]:
        """A finished comparison reads only these numbers, so its pickle does not depend on the solver's classes."""
        return {name: getattr(self, name) for name in ("total", "perfect", "least_noise")}

    def share(self, loss: float) -> float:
        """Return the share of the total deviance that a model with this loss leaves unexplained."""
        return max(loss - self.perfect, 0) / self.total

    def exact_loss(self, model: CPModel) -> float:
        live = Components.of(model, self._data.ownership.shape)
        matrices = live.factors[0] * live.weights, *live.factors[1:]
        store = PaddedFactors(self._data, model.rank, self._machine, Budget(self._machine.memory), copies=1)
        store.stacked[:, live.places] = np.vstack(self._data.ownership.held_rows(matrices))
        return Objective(self._loss, self._cells.exact(), store, with_loss=True, with_gradient=False)()

    def mean_excess(self, model: CPModel) -> float:
        """Return the model's deviance per observed cell."""
        excess = self.exact_loss(model) - self.perfect
        return math.inf if math.isnan(excess) else max(excess, 0) / self._count

    def by_slice(self, model: CPModel) -> list[Array]:
        """Return, for each mode, the model's deviance over the observed cells of each slice."""
        ownership = self._data.ownership
        factors = ownership.held_rows(np.asarray(factor, np.float64) for factor in model.factors)
        sums = self._by_held_slice(CPModel(np.asarray(model.weights, np.float64), factors))
        return [ownership.summed_by_row(mode, own) for mode, own in enumerate(sums)]

    def _by_held_slice(self, model: CPModel) -> list[Array]:
        tensor, mask = self._data.values, self._data.mask
        if not isinstance(tensor, SparseTensor):
            seen, excess = np.ones(model.shape, bool) if mask is None else np.asarray(mask, bool), np.zeros(model.shape)
            excess[seen] = self._excess(tensor[seen], model.todense()[seen])
            return _sums_by_slice(excess.clip(min=0))
        fitted = model.predict(tensor.coords)
        excess, zeros = self._excess(tensor.values.astype(np.float64), fitted), [np.zeros(1)] * tensor.ndim
        if self._cells.implicit_zeros:  # Every cell is counted as a zero, and the stored ones are then put right.
            zeros = self._excess_as_zeros(model)
            excess -= self._losses_at_zero(fitted) - self._least_at_zero
        sums = (np.bincount(column, excess, length) for column, length in zip(tensor.coords, model.shape, strict=True))
        return [(stored + rest).clip(min=0) for stored, rest in zip(sums, zeros, strict=True)]

    def _excess(self, values: Array, fitted: Array) -> Array:
        losses = self._loss.evaluate(SparseTensor.from_dense(values), fitted, self._options)
        return np.asarray(losses - self._least[self._values.searchsorted(values)])

    def _losses_at_zero(self, fitted: Array) -> Array:
        return self._loss.evaluate(SparseTensor(np.empty((1, 0), int), [], fitted.shape), fitted, self._options)

    def _excess_as_zeros(self, model: CPModel) -> list[Array]:
        """Return, for each mode, the deviance that each slice would have if all its cells held 0."""
        quadratic, cells = self._loss.quadratic_at_zero, self._cells.count
        losses = self._visit_as_zeros(model) if quadratic is None else _quadratic_by_slice(model, quadratic)
        return [part - cells // len(part) * self._least_at_zero for part in losses]

    def _visit_as_zeros(self, model: CPModel) -> list[Array]:
        """Form the model a few slices of its longest mode at a time, and sum the loss at 0 by the slices of all."""
        if (cells := self._cells.count) > _MOST_CELLS_VISITED:
            raise LimitError(
                f"the residuals under this loss visit all {cells:,} cells, and the limit is {_MOST_CELLS_VISITED:,}"
            )
        longest, losses = int(np.argmax(model.shape)), [np.zeros(length) for length in model.shape]
        step = math.ceil(model.shape[longest] * _CELLS_AT_ONCE / cells)
        for start in range(0, model.shape[longest], step):
            rows = [slice(start, start + step) if mode == longest else slice(None) for mode in range(len(losses))]
            block = CPModel(model.weights, [part[cut] for part, cut in zip(model.factors, rows, strict=True)]).todense()
            found = _sums_by_slice(self._losses_at_zero(block.ravel()).reshape(block.shape))
            for total, cut, part in zip(losses, rows, found, strict=True):
                total[cut] += part
        return losses

    def _least_losses(self, values: Array, signed: bool) -> Array:
        """Find each value's least loss by ternary search. Zeros are not stored, as `Loss.evaluate` requires."""
        data = SparseTensor.from_dense(values)

        def losses(places: Array) -> Array:
            found = self._loss.evaluate(data, np.sinh(places), self._options)
            return np.where(np.isnan(found), np.inf, found)

        low, high = np.full(len(values), -_REACH * signed), np.full(len(values), _REACH)
        for _ in range(_NARROWINGS):
            left, right = 0.55 * low + 0.45 * high, 0.45 * low + 0.55 * high
            first, second = losses(left), losses(right)
            # A tie means an overflow or a plateau. Both lie far from 0, so move towards 0.
            leftwards = np.where(first == second, np.abs(left) < np.abs(right), first < second)
            low, high = np.where(leftwards, low, left), np.where(leftwards, right, high)
        return np.asarray(np.minimum(first, second))


def _sums_by_slice(array: Array) -> list[Array]:
    return [np.einsum(array, range(array.ndim), [mode]) for mode in range(array.ndim)]


def _quadratic_by_slice(model: CPModel, coefficients: Sequence[float]) -> list[Array]:
    """A slice's sum of m needs only the other modes' column sums, and its sum of m² their Gram matrices."""
    constant, linear, square = coefficients
    sums = products_of_others(np.array([factor.sum(axis=0) for factor in model.factors]))
    grams = products_of_others(np.array([factor.T @ factor for factor in model.factors]))
    found = []
    for factor, others, gram in zip(model.factors, sums, grams, strict=True):
        rows, cells = factor * model.weights, math.prod(model.shape) // len(factor)
        found.append(constant * cells + linear * rows @ others + square * np.einsum("ir,ir->i", rows @ gram, rows))
    return found
