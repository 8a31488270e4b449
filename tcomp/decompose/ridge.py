"""`reg="auto"`: the ridge whose short fit best predicts some cells that it has not seen."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tcomp.decompose.data.observed import Observed
from tcomp.decompose.job import Job
from tcomp.errors import OptionError, UnsupportedError
from tcomp.tensor.arrays import Array
from tcomp.tensor.sparse_tensor import SparseTensor

_HELD_OUT, _MOST_HELD_OUT = 0.1, 200_000
_TRIAL_SWEEPS = 16
_RATIO = 3  # between one trial's ridge and the next
_LEAST, _MOST = -14, 5  # Powers of that ratio, times the observed share.
_SAME = 1e-4  # A smaller share of the error is no reason to go on.


def chosen_ridge(job: Job, fit: Callable[[Job], Any]) -> float:
    """Walk downhill from the observed share, and then take the bottom of the parabola through the best three.

    The split and the trials have seeds of their own, so that a model's `seed` and `reg` repeat it.
    """
    training, coords, values, weights = _split(job)
    trial = replace(job, data=training, wanted=[(max(job.ranks), None)], seed=0, max_iters=_TRIAL_SWEEPS, tol=0.0)
    automatic = job.automatic - {"tol", "max_iters"}
    trial = replace(trial, automatic=automatic, callback=None, checkpoint=None, progress=False)
    errors: dict[int, float] = {}

    def ridge(power: float) -> float:
        return float(job.data.observed_share * _RATIO**power)

    def error(power: int) -> float:
        if power not in errors:
            model = fit(replace(trial, reg=ridge(power), budget=job.budget.only(job.budget.left)))
            errors[power] = float(weights @ (model.predict(coords) - values) ** 2)
        return errors[power]

    best, direction = 0, 1 if error(1) < error(0) else -1
    while _LEAST < best < _MOST and error(best + direction) < error(best) * (1 - _SAME):
        best += direction
    below, at, above = (errors.get(best + side, math.inf) for side in (-1, 0, 1))
    is_inside = at < min(below, above) and math.isfinite(below + above)
    return float(f"{ridge(best + ((below - above) / (below - 2 * at + above) / 2 if is_inside else 0)):.3g}")


def _split(job: Job) -> tuple[Observed, Array, Array, Array]:
    """Return the data without some cells, and those cells' coordinates, values and weights."""
    data, tensor, mask = job.data, job.data.values, job.data.mask
    if data.group.size > 1 or not job.backend.is_host:
        raise UnsupportedError("reg='auto' needs one process and a CPU; choose it there, on a part of the data")
    if isinstance(tensor, SparseTensor) and mask is None:
        raise OptionError("reg='auto' holds cells out, so a sparse tensor needs absent='missing' or a mask")
    if isinstance(tensor, SparseTensor) and isinstance(mask, SparseTensor):
        job.budget.hold(tensor._entries.nbytes + 16 * tensor.nnz, "the cells that choose the ridge")
        held = _drawn(tensor.nnz)
        kept = np.delete(np.arange(tensor.nnz), held)
        values = SparseTensor(tensor.coords[:, kept], tensor.values[kept], tensor.shape)
        weights = mask.values[held].astype(np.float64)
        training = replace(data, values=values, mask=values.with_values(mask.values[kept]))
        return training, tensor.coords[:, held], tensor.values[held] / np.where(weights, weights, 1), weights
    assert not isinstance(tensor, SparseTensor) and not isinstance(mask, SparseTensor)
    job.budget.hold(3 * tensor.nbytes, "the cells that choose the ridge")
    rest, seen = tensor.copy("K"), np.ones_like(tensor) if mask is None else mask.copy("K")
    observed = np.flatnonzero(seen)
    cells = np.unravel_index(observed[_drawn(len(observed))], tensor.shape)
    weights = seen[cells].astype(np.float64)
    rest[cells] = seen[cells] = 0
    return replace(data, values=rest, mask=seen), np.array(cells), tensor[cells] / weights, weights


def _drawn(count: int) -> Array:
    if count < 2 / _HELD_OUT:
        raise OptionError(f"reg='auto' needs at least {2 / _HELD_OUT:.0f} observed cells, not {count}")
    return np.sort(np.random.default_rng(0).choice(count, min(int(count * _HELD_OUT), _MOST_HELD_OUT), replace=False))
