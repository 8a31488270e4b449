"""`CoupledModel`, what `coupled` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tcomp.arguments import whole_number
from tcomp.errors import OptionError
from tcomp.models.constraints import Constraints
from tcomp.models.cp import CPModel, check_components
from tcomp.models.fitted import Fitted
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import named


class Share(NamedTuple):
    """What one tensor's model has apart from the factors."""

    modes: tuple[int, ...]  # The number of each mode's factor.
    mode_names: tuple[str, ...] | None
    weights: Array
    loss: float
    fit: float


@dataclass(frozen=True, eq=False, repr=False)
class CoupledModel(Fitted, Sequence[CPModel]):
    """A `CPModel` for each tensor. `factors`, `shape` and `labels` have an item for each letter, as in `mode_names`.

    `loss`, `fit` and `history` are those of all the tensors together, each counted by its weight.
    """

    factors: list[Array]
    _shares: tuple[Share, ...]
    reg: float = field(default=0.0, kw_only=True)
    _constraints: tuple[Constraints, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        for share in self._shares:
            check_components(share.weights, [self.factors[mode] for mode in share.modes])
        super().__post_init__()

    @property
    def rank(self) -> int:
        return len(self._shares[0].weights)

    def todense(self) -> list[Array]:
        return [model.todense() for model in self]

    def predict(self, coords: Any, tensor: int = 0) -> Any:
        """Return the values that the model of one tensor has at some cells."""
        if whole_number("tensor", tensor, 0) >= len(self):
            raise OptionError(f"tensor must be a number from 0 to {len(self) - 1}, not {tensor}")
        return self[tensor].predict(coords)

    def __len__(self) -> int:
        return len(self._shares)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return tuple(self)[place]
        modes, names, weights, loss, fit = self._shares[place]

        def own(items: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(items[mode] for mode in modes) if items else ()

        labels, spread = own(self.labels or ()), self._distribution
        return CPModel(
            weights,
            list(own(self.factors)),
            loss=loss,
            fit=fit,
            converged=self.converged,
            seed=self.seed,
            history=self.history,
            labels=named(labels, names) if names or any(array is not None for array in labels) else None,
            reg=self.reg,
            _constraints=own(self._constraints),
            _distribution=spread and replace(spread, shape=own(spread.shape), rows=own(spread.rows)),
        )

    def __repr__(self) -> str:
        letters = self.mode_names or ()
        subscripts = ",".join("".join(letters[mode] for mode in share.modes) for share in self._shares)
        return f"CoupledModel({subscripts!r}, rank={self.rank}, fit={self.fit}, iterations={self.iterations})"
