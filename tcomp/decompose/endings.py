"""Warnings about runs whose models should not be taken at face value."""

from collections.abc import Mapping, Sequence

import numpy as np

from tcomp.decompose.job import Job
from tcomp.decompose.method import Run
from tcomp.errors import ConvergenceWarning
from tcomp.io.notices import notify
from tcomp.models.collection import CPModels
from tcomp.models.cp import CPModel
from tcomp.tensor.sparse_tensor import SparseTensor

_FOR_DIVERGENCE = "try a lower rank, nonneg=True, or a small ridge such as reg=0.001"


def warn_of_endings(runs: Sequence[Run], models: CPModels) -> None:
    """Warn at most once. Of several starts only the best counts, since the others are there to be outdone."""
    chosen = {id(models.best(rank)) for rank in models.ranks}
    best = [(run, model) for run, model in zip(runs, models, strict=True) if id(model) in chosen and run.tol]
    spent = [model for run, model in best if run.is_spent or _was_spent_earlier(run, model)]
    faults = {run.rank: run.fault for run, _ in best if run.fault}
    if spent or faults:
        advice = _FOR_DIVERGENCE if faults else "raise max_iters, or go on in a new run with init=model"
        notify(f"{describe_endings(spent, faults, len(runs) == 1)}; {advice}", ConvergenceWarning)


def _was_spent_earlier(run: Run, model: CPModel) -> bool:
    """A model that a checkpoint had finished comes back without having run."""
    return not run.history and not model.converged and model.iterations >= run.max_iters


def describe_endings(spent: Sequence[CPModel], faults: Mapping[int, str], is_alone: bool) -> str:
    """Say which models ran out of iterations, and at which ranks there are faults. The caller adds its own advice."""

    def subject(*ranks: int) -> str:
        if is_alone:
            return "the model"
        return f"the best model{'s' * (len(ranks) > 1)} of rank {', '.join(map(str, ranks))}"

    parts = []
    if spent:
        count = max(model.iterations for model in spent)
        parts.append(f"{subject(*(model.rank for model in spent))} had not converged after {count:,} iterations")
    if faults:
        first, *others = faults
        also = f", with a like fault at rank {', '.join(map(str, others))}" if others else ""
        parts.append(faults[first] if is_alone else f"in {subject(first)}, {faults[first]}{also}")
    return ", and ".join(parts)


def warn_of_thin_rows(job: Job, model: CPModel) -> None:
    """A row with no more cells than components fits them exactly, and may predict anything elsewhere."""
    mask, rank = job.data.mask, max(job.ranks)
    if mask is None or job.reg or model.loss_name != "gaussian" or job.data.group.size > 1:
        return
    for mode, length in enumerate(job.data.shape):
        if isinstance(mask, SparseTensor):
            counts = np.bincount(mask._entries.columns[mode].astype(np.int64), minlength=length)
        else:
            counts = np.count_nonzero(mask, tuple(other for other in range(mask.ndim) if other != mode))
        if thin := np.count_nonzero((counts > 0) & (counts <= rank)):
            found = f"{thin:,} of the {length:,} rows of mode {mode} have too few observed cells for rank {rank}"
            return notify(f"{found}, so predictions may be wild; for ratings, use bias=True and reg='auto'")
