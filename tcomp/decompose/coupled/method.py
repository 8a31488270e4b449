"""`coupled`. The sweep is that of constrained ALS, in which a shared factor adds up its tensors' equations."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np

from tcomp.api.options import Options
from tcomp.decompose.arguments import Callback, best_of
from tcomp.decompose.constrained.method import Alternating
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.coupled.tensors import observe_coupled
from tcomp.decompose.driver import decompose
from tcomp.decompose.job import Job
from tcomp.decompose.method import Decomposition, Feature, Run
from tcomp.decompose.result import narrowed, record
from tcomp.errors import UnsupportedError
from tcomp.io.streams import StrPath
from tcomp.models.coupled import CoupledModel, Share
from tcomp.tensor.arrays import Array


def coupled(
    subscripts: str,
    tensors: Sequence[Any],
    rank: int,
    *,
    weights: Sequence[float] | None = None,
    starts: int = 1,
    seed: int | None = None,
    init: Any = None,
    max_iters: int | None = None,
    tol: float | None = None,
    accelerate: bool | None = None,
    nonneg: bool | Iterable[int | str] = False,
    constraints: Any = None,
    fixed: Iterable[int | str] | None = None,
    reg: float = 0.0,
    mask: Sequence[Any] | None = None,
    absent: str | Sequence[str] = "zero",
    cell_weights: Sequence[Any] | None = None,
    checkpoint: StrPath | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    comm: Any = None,
    **options: Unpack[Options],
) -> CoupledModel:
    """Fit a CP model to each tensor, so that modes with the same letter in `subscripts` have the same factor.

    `weights` multiply the tensors' squared errors. Shared modes that have labels are aligned by them.
    The best of `starts` fits is returned. The other arguments are those of `cp_als`, but modes go by their letters,
    `init` has a matrix for each letter, and `mask` and `cell_weights` are lists with an item or None for each tensor.
    """
    given = dict(locals())
    features: tuple[Feature, ...] = "missing cells", "nonneg", "reg", "several processes"
    kind = Decomposition(CoupledALS.name, partial(CoupledALS, given), features, observe_coupled)
    return decompose(kind, tensors, partial(best_of, rank, starts), given, options).best


class CoupledALS(Alternating[CoupledModel]):
    name = "coupled ALS"

    def __init__(self, given: Mapping[str, Any], job: Job) -> None:
        if job.init == "svd":
            raise UnsupportedError("coupled has no init='svd'; start at random, or from a model")
        shares = given["init"]._shares if isinstance(given["init"], CoupledModel) else ()
        is_alike = [share.modes for share in shares] == [part.modes for part in job.parts]
        self._first_weights = [share.weights.tolist() for share in shares] if is_alike else None
        settings = {"subscripts or weights": [part[1:] for part in job.parts], "weights of init": self._first_weights}
        super().__init__(job, Structure.of(job, given["constraints"], given["fixed"], False), {**settings})

    def first_weights(self, rank: int) -> Array:
        return super().first_weights(rank) if self._first_weights is None else np.array(self._first_weights)

    def model(self, run: Run) -> CoupledModel:
        job, model, (weights, factors), shares = self.job, self.components, self.standard_form(), []
        for (data, modes, _), own, error, emphasis in zip(
            job.parts, weights, model.errors, model.emphasis, strict=True
        ):
            residual = math.sqrt(error) / float(emphasis)
            loss, fit = residual * data.scale * residual * data.scale, 1 - residual / (data.norm or 1)
            shares.append(Share(modes, data.mode_names, narrowed(own, data.dtype), loss, fit))
        fields = {"reg": job.reg, "_constraints": self.structure.constraints, **record(job, run)}
        return CoupledModel([factor.astype(job.data.dtype) for factor in factors], tuple(shares), **fields)
