"""The rule that suggests a rank: the highest one against which no check objects.

A rank whose best start did not converge is undecided, unless it has a flaw that more iterations would not mend.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tcomp.analysis.components import cancels
from tcomp.analysis.evidence import Evidence
from tcomp.analysis.summary import ABOVE_NOISE, RankSummary, is_identifiable

CONSISTENT = 70.0
STABLE = 0.9
# Core consistency also falls when real components interact, as in most counts, or when high orders amplify the noise.
# So it cannot veto a component that explains this share of the data's sum of squares.
SUBSTANTIAL = 0.01
BETTER_PREDICTION = 0.01

_EXACT = 0.9999  # above this fit, another component could gain no more than the solver's tolerance


class _Flaw(NamedTuple):
    text: str
    is_lasting: bool = False  # whether it counts even if the best start did not converge


def judged(row: RankSummary, lower: Sequence[RankSummary], data: Evidence) -> RankSummary:
    """Return the row with its objections and doubts. The `lower` ranks have been judged already."""
    flaws = list(_flaws(row, lower, data))
    objections = tuple(flaw.text for flaw in flaws if flaw.is_lasting or row.converged)
    return replace(row, objections=objections, doubts=tuple(flaw.text for flaw in flaws if flaw.text not in objections))


def _flaws(row: RankSummary, lower: Sequence[RankSummary], data: Evidence) -> Iterator[_Flaw]:
    if lower and (flaw := _predicts_no_better(row, lower) or _fits_no_better(row, _best(lower), data)):
        yield flaw
    if _inconsistent(row) and _gain(row, lower) < SUBSTANTIAL:
        yield _Flaw(_unexcused_inconsistency(row, lower))
    if is_identifiable(row.models[0].shape):
        if row.stability is not None and row.stability < STABLE:
            yield _Flaw(f"the starts disagree (stability {row.stability:.2f})", is_lasting=True)
        if row.degeneracy:
            yield _Flaw(row.degeneracy, is_lasting=cancels(row.models[0]))


def _unexcused_inconsistency(row: RankSummary, lower: Sequence[RankSummary]) -> str:
    """Where a lower rank passed with a low core consistency too, it is the gain that tells the two apart."""
    consistency = f"core consistency is {format_consistency(row.core_consistency or 0)}"
    if not lower:
        return f"{consistency} with no lower rank to show what the last component gains"
    rounded_down = math.floor(1e4 * max(_gain(row, lower), 0)) / 1e4  # or it could read as the bound itself
    gain = f"the last component explains only {rounded_down:.2%} of the sum of squares"
    if any(_inconsistent(other) and _is_clear(other) for other in lower):
        return f"{gain} (components that may interact need {SUBSTANTIAL:.0%})"
    return f"{consistency} while {gain}"


def suggest(rows: Sequence[RankSummary]) -> tuple[int, str]:
    """Return the suggested rank, and a paragraph that gives the reason."""
    if clear := [place for place, row in enumerate(rows) if _is_clear(row)]:
        lower, (row, *higher) = rows[: clear[-1]], rows[clear[-1] :]
        sentences = list(_in_favour(row, lower))
        sentences.append(_against(higher[0]) if higher else "No higher rank was tried, and one may be better.")
    else:
        row = rows[0]
        sentences = ["No rank tried passes, so this is only the lowest.", _against(row)]
    if undecided := [str(other.rank) for other in rows if is_undecided(other)]:
        ranks = f"rank{'s' * (len(undecided) > 1)} {_listed(undecided)}"
        sentences.append(
            f"At {ranks} the best start did not converge, so the verdict is unknown: "
            "allow more iterations, with a tolerance above 0."
        )
    return row.rank, " ".join(sentences)


def _in_favour(row: RankSummary, lower: Sequence[RankSummary]) -> Iterator[str]:
    standing = "the highest that passes" if row.converged else "only a provisional choice"
    yield f"Rank {row.rank} is {standing}, with {_listed(list(_figures(row)))}."
    if row.why_no_stability and is_identifiable(row.models[0].shape):
        yield f"Stability is not reported, because {row.why_no_stability}."
    if _inconsistent(row):
        yield (
            f"Its core consistency is {format_consistency(row.core_consistency or 0)}, so its components may interact, "
            f"but the last explains {_gain(row, lower):.1%} of the sum of squares."
        )
    if not row.converged and (passed := [other.rank for other in lower if other.converged and not other.objections]):
        yield f"The highest that passes is rank {passed[-1]}."


def _against(row: RankSummary) -> str:
    if row.objections:
        return f"At rank {row.rank}, {_listed(row.objections)}."
    return f"So far at rank {row.rank}, {_listed(row.doubts)}."


def verdict(row: RankSummary) -> str:
    if row.objections:
        parts = list(row.objections)
    elif row.converged:
        parts = ["passes on its gain in fit" if _inconsistent(row) else "passes"]
    else:
        parts = ["undecided, since the best start did not converge", *(f"so far {doubt}" for doubt in row.doubts)]
    if row.why_no_stability:
        parts.append(f"stability is not reported, because {row.why_no_stability}")
    return "; ".join(parts)


def is_undecided(row: RankSummary) -> bool:
    return not row.converged and not row.objections


def _is_clear(row: RankSummary) -> bool:
    """An undecided rank can be clear. Passing it over for a lower one would reject it for having stopped early."""
    return not row.objections and not row.doubts


def format_consistency(value: float) -> str:
    return f"{value:.1f}" if value > -1000 else "far below 0"


def _inconsistent(row: RankSummary) -> bool:
    return row.core_consistency is not None and row.core_consistency < CONSISTENT


def _best(rows: Sequence[RankSummary]) -> RankSummary:
    return min(rows, key=lambda row: row.loss if row.fit is None else -row.fit)


def _gain(row: RankSummary, lower: Sequence[RankSummary]) -> float:
    """Return the share of the sum of squares that each added component explains, or 0 if no rank is lower."""
    if not lower:
        return 0.0
    rival = _best(lower)
    return (rival.unexplained - row.unexplained) / (row.rank - rival.rank)


def _predicts_no_better(row: RankSummary, lower: Sequence[RankSummary]) -> _Flaw | None:
    if row.held_out_error is None:
        return None
    error, rank = min((other.held_out_error or 0.0, other.rank) for other in lower)
    if row.held_out_error < (1 - BETTER_PREDICTION) * error:
        return None
    return _Flaw(f"it predicts the held-out entries no better than rank {rank}")


def _fits_no_better(row: RankSummary, rival: RankSummary, data: Evidence) -> _Flaw | None:
    if rival.unexplained <= (1 - _EXACT) ** 2:
        return _Flaw(f"rank {rival.rank} already fits the data", is_lasting=True)
    if row.held_out_error is not None:  # the held-out error measures what the tests below only estimate
        return None
    shape, cells = data.known_slices, data.cells
    spent, before = _parameters(shape, row.rank), _parameters(shape, rival.rank)
    if spent >= cells:
        return _Flaw("it has as many parameters as the data has known cells", is_lasting=True)
    noise = row.unexplained * (1 / (cells - spent))  # `cells` may be too large for a float
    noise = max(noise, data.deviance.least_noise if data.deviance else 0)
    if rival.unexplained - row.unexplained <= ABOVE_NOISE * noise * (spent - before):
        return _Flaw(f"it gains no more over rank {rival.rank} than fitting noise would")
    return None


def _parameters(shape: Sequence[int], rank: int) -> int:
    each = sum(shape) - len(shape) + 1
    if is_identifiable(shape):
        return rank * each
    rank = min(rank, math.prod(shape) // max(shape))
    return rank * (each + 1 - rank)


def _figures(row: RankSummary) -> Iterator[str]:
    loss = "loss" if row.models[0].loss_is_exact else "estimated loss"
    yield f"{loss} {row.loss:,.7g}" if row.fit is None else f"fit {row.fit:.4f}"
    if row.core_consistency is not None and not _inconsistent(row):
        yield f"core consistency {row.core_consistency:.1f}"
    if row.stability is not None and is_identifiable(row.models[0].shape):
        yield f"stability {row.stability:.2f}"
    if row.held_out_error is not None:
        yield f"held-out error {row.held_out_error:.4g}"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
