"""A model's components, compared with another model's and with each other."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tcomp.arguments import mode_number
from tcomp.errors import OperandError, ShapeError
from tcomp.ir.units import format_shape
from tcomp.models.cp import CPModel
from tcomp.models.degeneracy import cancellation
from tcomp.models.foreign import as_model
from tcomp.tensor.arrays import Array

_REPEATING = 0.99


def without_biases(model: CPModel) -> CPModel:
    """Return the components that were free to take any form. Any two models' biases would look alike."""
    if not (biases := model._biases):
        return model
    return CPModel(model.weights[:-biases], [factor[:, :-biases] for factor in model.factors], labels=model.labels)


class Components(NamedTuple):
    """A model's nonzero ("live") components in float64, with each column's norm moved into the weight."""

    weights: Array
    factors: list[Array]
    places: Array  # each component's index in the model

    @classmethod
    def of(cls, model: CPModel, shape: tuple[int, ...]) -> Components:
        if model.shape != shape:
            raise ShapeError(f"the model is {format_shape(model.shape)}, but it must be {format_shape(shape)}")
        if any(np.iscomplexobj(array) or not np.isfinite(array).all() for array in (model.weights, *model.factors)):
            raise OperandError("the model's weights and factors must be real and finite")
        factors = [np.asarray(factor, np.float64) for factor in model.factors]
        norms = [np.sqrt(np.einsum("ir,ir->r", factor, factor)) for factor in factors]
        weights = np.asarray(model.weights, np.float64) * math.prod(norms)
        live = np.flatnonzero(weights)
        columns = [factor.take(live, axis=1) / norm[live] for factor, norm in zip(factors, norms, strict=True)]
        return cls(weights[live], columns, live)

    def without(self, mode: int) -> Components:
        """Leave out a mode. The weights become 1, since they held that mode's scale."""
        return Components(np.ones_like(self.weights), [*self.factors[:mode], *self.factors[mode + 1 :]], self.places)

    def cosines(self, other: Components) -> Array:
        """Return the cosine between each of these components and each of `other`'s, as rank-one tensors."""
        cosines: Array = np.outer(np.sign(self.weights), np.sign(other.weights))
        for mine, theirs in zip(self.factors, other.factors, strict=True):
            cosines *= mine.T @ theirs
        return cosines


def factor_match(model: Any, other: Any, *, skip_mode: int | str | None = None) -> float:
    """Score how alike two models' components are, from 0 to 1, whatever their order, signs and scaling.

    A pair scores the product of its columns' absolute cosines, times its smaller weight over its larger. The result is
    the mean over the best one-to-one matching, which has as many pairs as the smaller model has components.
    `skip_mode` leaves out a mode in which the models may differ, such as their samples, and with it the weights.
    """
    from scipy.optimize import linear_sum_assignment

    model, other = without_biases(as_model(model)), without_biases(as_model(other))
    if skip_mode is None:
        mine, theirs = Components.of(model, model.shape), Components.of(other, model.shape)
    else:
        skipped = mode_number(skip_mode, len(model.shape), model.mode_names or other.mode_names, "skip_mode")
        shape = (*model.shape[:skipped], *other.shape[skipped : skipped + 1], *model.shape[skipped + 1 :])
        mine, theirs = Components.of(model, model.shape).without(skipped), Components.of(other, shape).without(skipped)
    sizes = np.abs(mine.weights), np.abs(theirs.weights)
    scores = np.ones((model.rank, other.rank))  # a zero component matches only another zero component
    scores[mine.places], scores[:, theirs.places] = 0, 0
    ratios = np.minimum.outer(*sizes) / np.maximum.outer(*sizes)
    scores[np.ix_(mine.places, theirs.places)] = np.abs(mine.cosines(theirs)) * ratios
    return min(float(scores[linear_sum_assignment(scores, maximize=True)].mean()), 1.0)


def leverage(model: Any, mode: int | str) -> Array:
    """Return how much each index of a mode sways the model, from 0 to 1: the diagonal of its factor's hat matrix."""
    from scipy.linalg import orth

    model = as_model(model)
    mode = mode_number(mode, len(model.shape), model.mode_names, "mode")
    columns = Components.of(model, model.shape).factors[mode]
    noise = 8 * columns.shape[1] * float(np.finfo(np.result_type(np.float32, model.factors[mode])).eps)
    return np.asarray(np.square(orth(columns, noise)).sum(axis=1).clip(max=1))


def largest_entries(array: Array, count: int) -> tuple[Array, ...]:
    """Return the coordinates of the entries of greatest magnitude, from the greatest down."""
    return np.unravel_index(np.argsort(-np.abs(array), axis=None, kind="stable")[:count], array.shape)


def cancels(model: CPModel) -> bool:
    """Return whether components cancel each other, as they do in a run that diverges."""
    live = Components.of(without_biases(model), model.shape)
    return cancellation(live.weights, live.cosines(live)) is not None


def degeneracy(model: CPModel, may_be_dead: bool = False) -> str | None:
    """Describe the fault if some components are zero, repeat each other or cancel each other; else return None."""
    live = Components.of(model := without_biases(model), model.shape)
    if (dead := model.rank - len(live.places)) and not may_be_dead:
        return f"{dead} of the {model.rank} components {'is' if dead == 1 else 'are'} dead"
    weights, cosines = np.zeros(model.rank), np.zeros((model.rank, model.rank))  # Dead ones keep their numbers.
    weights[live.places], cosines[np.ix_(live.places, live.places)] = live.weights, live.cosines(live)
    pairs = np.triu(cosines, 1)
    if (fault := cancellation(weights, cosines)) or pairs.max() <= _REPEATING:
        return fault
    first, second = np.unravel_index(pairs.argmax(), pairs.shape)
    return f"components {first + 1} and {second + 1} repeat each other (cosine {pairs[first, second]:.2f})"
