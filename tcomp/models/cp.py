"""`CPModel`, what a decomposition returns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tcomp.arguments import flag, mode_number, whole_number
from tcomp.errors import OptionError, ShapeError
from tcomp.models import projection
from tcomp.models.constraints import Constraints
from tcomp.models.fitted import Fitted
from tcomp.models.fitted import Iteration as Iteration  # Released pickles look for it here.
from tcomp.models.losses import built_in
from tcomp.models.ranking import Recommendations, excluded, fixed_indices, highest
from tcomp.models.unpacking import Unpacking
from tcomp.optional import require
from tcomp.tensor.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class CPModel(Unpacking, Fitted):
    """A weighted sum of rank-one tensors. It unpacks as `weights, factors`."""

    _PARTS = "weights", "factors"

    weights: Array
    factors: list[Array]
    loss_name: str = field(default="gaussian", kw_only=True)  # a built-in loss's name, or the user's expression
    loss_is_exact: bool = field(default=True, kw_only=True)  # otherwise `loss` is estimated from a sample
    update_order: tuple[int, ...] | None = field(default=None, kw_only=True)
    reg: float = field(default=0.0, kw_only=True)  # as given, or as `reg="auto"` chose it
    _constraints: tuple[Constraints, ...] = field(default=(), kw_only=True)  # by mode, if there were any
    _biases: int = field(default=0, kw_only=True)  # How many components, at the end, are biases or their offset.
    _absent: str = field(default="zero", kw_only=True)
    _init: str | None = field(default=None, kw_only=True)  # "random" or "svd", if it is known to be either

    def __post_init__(self) -> None:
        check_components(self.weights, self.factors)
        super().__post_init__()

    @property
    def rank(self) -> int:
        return len(self.weights)

    def predict(self, coords: Any, *, mean: bool = False) -> Any:
        """Return the model's values at zero-based `coords`: (ndim, n) for n cells, or (ndim,) for one.

        Cells may also be given by label, as a dict from modes to labels or as a data frame with a column for each mode.
        `mean=True` gives the data's expected values instead, which differ where the loss has a link such as a logit.
        """
        self._whole()
        if flag("mean", mean):
            if (distribution := built_in(self.loss_name)) is None:
                raise OptionError(f"only a built-in loss has a known mean, and this model's is {self.loss_name!r}")
            return distribution.mean(self.predict(coords))
        return self._predicted(coords, self._values_at, self.rank)

    def _values_at(self, cells: Array) -> Array:
        return np.asarray(
            math.prod(factor[row] for factor, row in zip(self.factors, cells, strict=True)) @ self.weights
        )

    def transform(
        self,
        X: Any,
        mode: int | str = 0,
        *,
        mask: Any = None,
        absent: str | None = None,
        cell_weights: Any = None,
        **options: Any,
    ) -> Array:
        """Return the least-squares rows for new slices along `mode`, on the scale of `factors[mode]`.

        `X` has the model's lengths in the other modes. The rows honour `reg`, penalties and that mode's constraints.
        For sparse slices, `absent` defaults to what the model was fitted with.
        """
        given = {"mask": mask, "absent": absent, "cell_weights": cell_weights}
        return np.asarray(projection.load()(self._whole(), X, mode, given, options))

    def recommend(
        self, given: Mapping[Any, Any], mode: int | str, k: int = 10, *, exclude: Any = None
    ) -> Recommendations:
        """Return the `k` labels of `mode` with the highest values, and those values, at the labels in `given`.

        A mode that is neither given nor ranked is averaged over. `exclude` is a list of labels to leave out, or a
        tensor, which leaves out those at which it has an entry under `given`.
        """
        lookup, ranked = self._whole()._lookup, mode_number(mode, len(self.shape), self.mode_names, "mode")
        fixed, count = fixed_indices(lookup, given, ranked), whole_number("k", k, 1)
        others = (pair for pair in enumerate(self.factors) if pair[0] != ranked)
        rows = (factor[fixed[other]] if other in fixed else factor.mean(axis=0) for other, factor in others)
        scores = self.factors[ranked] @ (self.weights * math.prod(rows))
        best = highest(scores, excluded(lookup, [] if exclude is None else exclude, fixed, ranked), count)
        return Recommendations(lookup.labels_at(ranked, best), scores[best])

    def todense(self) -> Array:
        dense, leading = self._dense_zeros(self.weights), self.weights[None, :]
        for factor in self.factors[:-1]:
            leading = (leading[:, None, :] * factor).reshape(-1, self.rank)
        np.matmul(leading, self.factors[-1].T, out=dense.reshape(len(leading), self.shape[-1]))
        return dense

    def to_pyttb(self) -> Any:
        """Return the model as a `pyttb.ktensor`."""
        pyttb = require("pyttb", "to_pyttb")
        self._whole()
        return pyttb.ktensor([factor.astype(np.float64) for factor in self.factors], self.weights.astype(np.float64))

    def to_tensorly(self) -> Any:
        """Return the model as a `CPTensor` of TensorLy's current backend."""
        tensorly = require("tensorly", "to_tensorly")
        self._whole()
        weights, *factors = (tensorly.tensor(array.copy()) for array in (self.weights, *self.factors))
        return tensorly.cp_tensor.CPTensor((weights, factors))

    def cp_copy(self) -> Any:
        """TensorLy's name for a copy that it may change, as `cp_permute_factors` does."""
        return self.to_tensorly()

    def __repr__(self) -> str:
        quality = f"fit={self.fit}" if self.loss_name == "gaussian" else f"loss={self.loss}"
        return f"CPModel(shape={self.shape}, rank={self.rank}, {quality}, iterations={self.iterations})"


def check_components(weights: Array, factors: list[Array]) -> None:
    if np.ndim(weights) != 1 or not len(factors):
        raise ShapeError("a model needs a vector of weights and at least one factor matrix")
    for mode, factor in enumerate(factors):
        if np.shape(factor)[1:] != (len(weights),):
            raise ShapeError(f"factor {mode} has shape {np.shape(factor)}, but there are {len(weights)} weights")
