"""`reg="auto"`: the ridge whose short fit best predicts some cells that it has not seen."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tcomp.decompose.data.observed import Observed
from tcomp.decompose.job import Job
from tcomp.errors import OptionError, UnsupportedError
from tcomp.models.cp import CPModel
from tcomp.tensor.arrays import Array
from tcomp.tensor.hashing import drawn
from tcomp.tensor.sparse_tensor import SparseTensor

_HELD_OUT, _MOST_HELD_OUT, _FEWEST = 0.1, 200_000, 100
_TRIAL_SWEEPS = 16
_RATIO = 3  # between one trial's ridge and the next
_LEAST, _MOST = -14, 5  # Powers of that ratio, times the observed share.
_SAME = 1e-4  # A smaller share of the error is no reason to go on.


def chosen_ridge(job: Job, fit: Callable[[Job], Any]) -> float:
    """Walk downhill from the observed share, and then take the bottom of the parabola through the best three.

    The split and the trials have seeds of their own, so that a model's `seed` and `reg` repeat it.
    """
    training, cells, values, weights = _split(job)
    trial = replace(job, data=training, wanted=[(max(job.ranks), None)], seed=0, max_iters=_TRIAL_SWEEPS, tol=0.0)
    automatic = job.automatic - {"tol", "max_iters"}
    trial = replace(trial, automatic=automatic, callback=None, checkpoint=None, progress=False)
    errors: dict[int, float] = {}

    def ridge(power: float) -> float:
        return float(job.data.observed_share * _RATIO**power)

    def error(power: int) -> float:
        if power not in errors:
            model = fit(replace(trial, reg=ridge(power), budget=job.budget.only(job.budget.left)))
            errors[power] = job.data.group.sum(
                float(weights @ (_with_held_rows(model, job).predict(cells) - values) ** 2)
            )
        return errors[power]

    best, direction = 0, 1 if error(1) < error(0) else -1
    while _LEAST < best < _MOST and error(best + direction) < error(best) * (1 - _SAME):
        best += direction
    below, at, above = (errors.get(best + side, math.inf) for side in (-1, 0, 1))
    is_inside = at < min(below, above) and math.isfinite(below + above)
    return float(f"{ridge(best + ((below - above) / (below - 2 * at + above) / 2 if is_inside else 0)):.3g}")


def _with_held_rows(model: CPModel, job: Job) -> CPModel:
    """Return the model under the indices of this process's block."""
    if not (indices := job.ownership.indices):
        return model
    fetch = job.ownership.distribution.fetch_rows
    return CPModel(model.weights, [fetch(mode, factor, indices[mode]) for mode, factor in enumerate(model.factors)])


def _split(job: Job) -> tuple[Observed, Array, Array, Array]:
    """Return the data with a weight of 0 on some cells, and those cells' coordinates, values and weights."""
    data, tensor, mask = job.data, job.data.values, job.data.mask
    if not job.backend.is_host:
        raise UnsupportedError("reg='auto' needs a CPU; choose it there")
    if data.is_sparse and mask is None:
        raise OptionError("reg='auto' holds cells out, so a sparse tensor needs absent='missing' or a mask")
    job.budget.hold((16 * tensor.nnz if isinstance(tensor, SparseTensor) else 3 * tensor.nbytes), "choosing the ridge")
    stored = [one.values if isinstance(one, SparseTensor) else one for one in (tensor, mask) if one is not None]
    rest, seen = stored[0].copy("K"), np.ones_like(stored[0]) if mask is None else stored[1].copy("K")
    if (count := data.group.sum(int(np.count_nonzero(seen)))) < _FEWEST:
        raise OptionError(f"reg='auto' needs at least {_FEWEST} observed cells, not {count}")
    local = tensor.coords if isinstance(tensor, SparseTensor) else np.indices(tensor.shape, sparse=True)
    true = [job.ownership.indices[mode][own] if job.ownership.indices else own for mode, own in enumerate(local)]
    is_held = drawn(true, min(_HELD_OUT, _MOST_HELD_OUT / count), seed=2**31) & (seen > 0)
    cells = tensor.coords[:, is_held] if isinstance(tensor, SparseTensor) else np.array(is_held.nonzero())
    weights, values = seen[is_held].astype(np.float64), rest[is_held]
    rest[is_held] = seen[is_held] = 0
    left, known = (tensor.with_values(one) if isinstance(tensor, SparseTensor) else one for one in (rest, seen))
    return replace(data, values=left, mask=known), cells, values / weights, weights
