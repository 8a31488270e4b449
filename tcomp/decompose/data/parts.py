"""The tensors of a job whose factors are not simply one for each mode of one tensor."""

from typing import NamedTuple

from tcomp.decompose.data.observed import Observed
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.models.parafac2 import Stacking
from tcomp.tensor.labels import Labels


class Part(NamedTuple):
    data: Observed
    modes: tuple[int, ...]  # The numbers of the factors that its model uses.
    weight: float = 1.0  # of its squared error


class Parts(NamedTuple):
    """`ownership`, `labels` and `ranks` have an item for each factor."""

    parts: tuple[Part, ...]
    ownership: RowOwnership
    labels: Labels | None
    order: tuple[int, ...] = ()  # of the updates
    ranks: tuple[int, ...] = ()  # The numbers of columns, unless all are the model's rank.
    stacking: Stacking | None = None  # If the tensor is a matrix that holds many slices.

    @classmethod
    def of_one(cls, data: Observed, order: tuple[int, ...] = (), ranks: tuple[int, ...] = ()) -> "Parts":
        return cls((Part(data, tuple(range(len(data.shape)))),), data.ownership, data.labels, order, ranks)
