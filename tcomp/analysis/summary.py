"""The quality measures of all the models that were fitted at one rank."""

import contextlib
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tcomp.analysis.components import degeneracy, factor_match
from tcomp.analysis.consistency import consistency
from tcomp.analysis.evidence import Evidence
from tcomp.analysis.residuals import component_shares, held_out_error
from tcomp.analysis.starts import different_starts, has_converged
from tcomp.errors import LimitError
from tcomp.models.cp import CPModel
from tcomp.models.fitted import loss_key

ABOVE_NOISE = 3.0  # fitted to noise, each parameter removes two to three times the noise's variance
_SIMILAR_ERROR = 1.01  # times the best start's residual norm
_FIT_TOLERANCE = 1e-4  # the difference in fit that the solver's tolerance can leave


@dataclass(frozen=True)
class RankSummary:
    """The models of one rank. The figures describe the best of them, and are None where they do not apply."""

    rank: int
    models: tuple[CPModel, ...]  # best first
    loss: float
    fit: float | None
    unexplained: float  # the share of the sum of squares, or of the deviance
    core_consistency: float | None
    stability: float | None
    matches: tuple[float, ...]  # the factor match of each other model with the best
    held_out_error: float | None
    degeneracy: str | None
    objections: tuple[str, ...] = ()
    # Pickles of earlier releases lack the fields below, and read these defaults.
    converged: bool = True  # whether the best start did, or another that fits as well
    doubts: tuple[str, ...] = ()  # what would be objections if it had
    why_no_stability: str | None = None
    shares: tuple[float, ...] = ()  # each component's share of the sum of squares


def is_identifiable(shape: Sequence[int]) -> bool:
    """Return whether CP is unique for this shape. A matrix's components can be rotated without changing the model."""
    return sum(length > 1 for length in shape) > 2


def summarise(data: Evidence, held: Evidence | None, models: Iterable[CPModel]) -> RankSummary:
    best, *others = sorted(models, key=loss_key)
    stability, why_no_stability = _stability(data, [best, *others])
    as_good = [other for other in others if data.misfit(other) < data.misfit(best) + _FIT_TOLERANCE]
    core = math.nan
    if best.fit is not None and is_identifiable(data.shape) and not best._biases:
        with contextlib.suppress(LimitError):  # the report leaves a gap, and explains it
            core = consistency(data, best)
    return RankSummary(
        rank=best.rank - best._biases,
        models=(best, *others),
        loss=best.loss or 0.0,
        fit=best.fit,
        unexplained=data.misfit(best) ** 2,
        core_consistency=None if math.isnan(core) else core,
        stability=stability,
        matches=tuple(factor_match(best, other) for other in others),
        held_out_error=None if held is None else held_out_error(held, best),
        degeneracy=degeneracy(best),
        converged=any(map(has_converged, [best, *as_good])),
        why_no_stability=why_no_stability,
        shares=tuple(component_shares(data, best).tolist()),
    )


def _stability(data: Evidence, models: Sequence[CPModel]) -> tuple[float, None] | tuple[None, str]:
    """Return the stability of these models, which come best first, or else the reason that there is none."""
    starts = different_starts(models)
    if len(starts) < 2:
        return None, "there is only one start" if len(models) == 1 else "the starts all began alike"
    converged = list(filter(has_converged, starts))
    if len(converged) < 2:
        return None, "fewer than two different starts converged" if converged else "no start converged"
    if not (matches := _matches_that_count(data, converged[0], converged[1:])):
        return None, "no other converged start fits nearly as well as the best"
    return statistics.median(matches), None


def _matches_that_count(data: Evidence, best: CPModel, others: Sequence[CPModel]) -> list[float]:
    """Return the factor matches between the best model and those of the better half that fit nearly as well."""
    better_half = others[: (len(others) + 1) // 2]
    bound = _SIMILAR_ERROR * data.misfit(best) + _FIT_TOLERANCE
    if data.deviance and data.deviance.least_noise:  # sparse counts are mostly noise, so a 1% margin is too wide
        needless = ABOVE_NOISE * data.deviance.least_noise * sum(data.known_slices)  # what a needless component gains
        bound = min(bound, math.sqrt(data.misfit(best) ** 2 + needless))
    return [factor_match(best, other) for other in better_half if data.misfit(other) < bound]
