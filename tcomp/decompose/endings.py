"""Warnings about runs whose models should not be taken at face value."""

from collections.abc import Sequence

from tcomp.decompose.method import Run
from tcomp.errors import ConvergenceWarning
from tcomp.io.notices import notify
from tcomp.models.collection import CPModels

_FOR_DIVERGENCE = "try a lower rank, nonneg=True, or a small ridge such as reg=0.001"


def warn_of_endings(runs: Sequence[Run], models: CPModels) -> None:
    """Warn at most once. Of several starts only the best counts, since the others are there to be outdone."""
    chosen = {id(models.best(rank)) for rank in models.ranks}
    best = [run for run, model in zip(runs, models, strict=True) if id(model) in chosen and run.tol]
    spent, diverged = [run for run in best if run.is_spent], [run for run in best if run.fault]
    parts = []
    if spent:
        count = max(len(run.history) for run in spent)
        parts.append(f"{_subject(spent, runs)} had not converged after {count:,} iterations")
    if diverged:
        where = "" if len(runs) == 1 else f"in {_subject(diverged[:1], runs)}, "
        parts.append(f"{where}{diverged[0].fault}")
    if parts:
        advice = _FOR_DIVERGENCE if diverged else "raise max_iters, or go on with init=model"
        notify(f"{', and '.join(parts)}; {advice}", ConvergenceWarning)


def _subject(some: Sequence[Run], runs: Sequence[Run]) -> str:
    ranks = ", ".join(str(run.rank) for run in some)
    return "the model" if len(runs) == 1 else f"the best model{'s' * (len(some) > 1)} of rank {ranks}"
