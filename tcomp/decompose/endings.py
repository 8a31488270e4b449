"""Warnings about runs whose models should not be taken at face value."""

from collections.abc import Mapping, Sequence

import numpy as np

from tcomp.decompose.job import Job
from tcomp.decompose.method import Run
from tcomp.errors import ConvergenceWarning
from tcomp.io.notices import notify
from tcomp.models.cp import CPModel
from tcomp.models.fitted import Fitted, loss_key
from tcomp.tensor.sparse_tensor import SparseTensor

_FOR_DIVERGENCE = "try a lower rank, nonneg=True, or a small ridge such as reg=0.001"


def warn_of_endings(runs: Sequence[Run], models: Sequence[Fitted]) -> None:
    """Warn at most once. Of several starts only the best counts, since the others are there to be outdone."""
    best: dict[int, tuple[Run, Fitted]] = {}
    for run, model in zip(runs, models, strict=True):
        if run.rank not in best or loss_key(model) < loss_key(best[run.rank][1]):
            best[run.rank] = run, model
    judged = [(run, model) for run, model in best.values() if run.tol]
    spent = {run.rank: model.iterations for run, model in judged if run.is_spent or _was_spent_earlier(run, model)}
    faults = {run.rank: run.fault for run, _ in judged if run.fault}
    if spent or faults:
        advice = _FOR_DIVERGENCE if faults else "raise max_iters, or go on in a new run with init=model"
        is_alone = len(runs) == 1 or not isinstance(models[0], CPModel)  # Of the others, only the best is returned.
        notify(f"{describe_endings(spent, faults, is_alone)}; {advice}", ConvergenceWarning)


def _was_spent_earlier(run: Run, model: Fitted) -> bool:
    """A model that a checkpoint had finished comes back without having run."""
    return not run.history and not model.converged and model.iterations >= run.max_iters


def describe_endings(spent: Mapping[int, int], faults: Mapping[int, str], is_alone: bool) -> str:
    """Say at which ranks the iterations ran out, and at which there are faults. The caller adds its own advice."""

    def subject(*ranks: int) -> str:
        if is_alone:
            return "the model"
        return f"the best model{'s' * (len(ranks) > 1)} of rank {', '.join(map(str, ranks))}"

    parts = []
    if spent:
        parts.append(f"{subject(*spent)} had not converged after {max(spent.values()):,} iterations")
    if faults:
        first, *others = faults
        also = f", with a like fault at rank {', '.join(map(str, others))}" if others else ""
        parts.append(faults[first] if is_alone else f"in {subject(first)}, {faults[first]}{also}")
    return ", and ".join(parts)


def warn_of_thin_rows(job: Job, model: Fitted) -> None:
    """A row with no more cells than components fits them exactly, and may predict anything elsewhere."""
    mask, rank = job.data.mask, max(job.ranks)
    is_least_squares = isinstance(model, CPModel) and model.loss_name == "gaussian"
    if mask is None or job.reg or not is_least_squares or job.data.group.size > 1:
        return
    for mode, length in enumerate(job.data.shape):
        if isinstance(mask, SparseTensor):
            counts = np.bincount(mask._entries.columns[mode].astype(np.int64), minlength=length)
        else:
            counts = np.count_nonzero(mask, tuple(other for other in range(mask.ndim) if other != mode))
        if thin := np.count_nonzero((counts > 0) & (counts <= rank)):
            found = f"{thin:,} of the {length:,} rows of mode {mode} have too few observed cells for rank {rank}"
            return notify(f"{found}, so predictions may be wild; for ratings, use bias=True and reg='auto'")
