"""Which starts of one rank are independent witnesses. Agreement is evidence only among those.

A model does not record where it began, but its first iteration shows it. Starts from singular vectors differ only by
the error of a randomised SVD, so their first fits crowd together, while those of random starts scatter.
"""

from collections.abc import Sequence
from dataclasses import replace

from tcomp.analysis.evidence import Evidence
from tcomp.models.cp import CPModel

_OF_THE_FIT, _OF_THE_CLIMB = 0.01, 0.1
_ROUNDING = 1e-6


def has_converged(model: CPModel) -> bool:
    """A model with no history, such as another library's, is taken to be finished."""
    return model.converged or not model.history


def different_starts(data: Evidence, models: Sequence[CPModel]) -> list[CPModel]:
    """Of the models that share a seed or began alike, keep only the first that converged, or else the first."""
    seeds: set[int | None] = set()
    kept = []
    for model in sorted(models, key=lambda model: not has_converged(model)):
        if not model.history or model.seed is None or model.seed not in seeds:
            kept.append(model)
            seeds.add(model.seed if model.history else None)
    repeats = _crowd(data, [model for model in kept if model.history])[1:]
    return [model for model in kept if model not in repeats]


def _crowd(data: Evidence, models: Sequence[CPModel]) -> list[CPModel]:
    """Return the models that began alike. Among many random starts a few do so by chance, so it takes half of them."""
    firsts = [data.misfit(replace(model, loss=model.history[0].loss, fit=model.history[0].fit)) for model in models]
    least = min(map(data.misfit, models), default=0.0)

    def near(centre: float) -> list[CPModel]:
        # A sparse tensor's first fits are all near 0, and an easy tensor's are all near the last. The reach must be
        # small on each of these scales.
        reach = min(_OF_THE_FIT * min(centre, abs(1 - centre)), _OF_THE_CLIMB * (centre - least))
        reach = max(reach, _ROUNDING * abs(1 - centre))
        return [model for model, first in zip(models, firsts, strict=True) if abs(first - centre) <= reach]

    crowd = max(map(near, firsts), key=len, default=[])
    return crowd if 2 * len(crowd) >= len(models) else []
