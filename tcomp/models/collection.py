"""What `cp_many` returns."""

from collections.abc import Iterable, Sequence
from typing import overload

from tcomp.errors import OptionError
from tcomp.models.cp import CPModel
from tcomp.models.fitted import loss_key


class CPModels(Sequence[CPModel]):
    """Models of one tensor, ordered by rank and then by start. Each model's seed was derived from `seed`."""

    def __init__(self, models: Iterable[CPModel], seed: int | None) -> None:
        self._models, self.seed = tuple(models), seed

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(model.rank - model._biases for model in self._models))

    def best(self, rank: int | None = None) -> CPModel:
        """Return the model with the least loss, among those of one rank or among all."""
        rivals = [model for model in self._models if rank in (None, model.rank - model._biases)]
        if not rivals:
            raise OptionError(f"no model has rank {rank!r}; the ranks are {', '.join(map(str, self.ranks))}")
        return min(rivals, key=loss_key)

    @overload
    def __getitem__(self, place: int) -> CPModel: ...
    @overload
    def __getitem__(self, place: slice) -> "CPModels": ...
    def __getitem__(self, place: int | slice) -> "CPModel | CPModels":
        return CPModels(self._models[place], self.seed) if isinstance(place, slice) else self._models[place]

    def __len__(self) -> int:
        return len(self._models)

    def __repr__(self) -> str:
        return f"<{len(self)} CP models of ranks {', '.join(map(str, self.ranks))}>"
