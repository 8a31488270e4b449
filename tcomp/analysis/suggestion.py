"""The rule that suggests a rank: the highest one against which no check objects."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tcomp.formats.model import CPModel

CONSISTENT = 70.0
STABLE = 0.9
_EXACT = 0.9999  # a fit that leaves nothing for another component but the solver's tolerance
# Fitted to pure noise, a component removes up to twice the noise's variance for each of its parameters.
_ABOVE_NOISE = 3.0
_BETTER_PREDICTION = 0.99


@dataclass(frozen=True)
class RankSummary:
    """The starts at one rank. Figures describe the best of them, and are None where they do not apply."""

    rank: int
    models: tuple[CPModel, ...]  # best first
    loss: float
    fit: float | None
    core_consistency: float | None
    stability: float | None
    matches: tuple[float, ...]  # of each other start with the best
    held_out_error: float | None
    degeneracy: str | None
    objections: tuple[str, ...] = ()


def is_unique(shape: Sequence[int]) -> bool:
    """A matrix's components can be rotated at no cost, so their stability and their core say nothing."""
    return sum(length > 1 for length in shape) > 2


def objections(row: RankSummary, lower: Sequence[RankSummary], cells: int) -> Iterator[str]:
    if lower and (reason := _no_gain(row, lower, cells)):
        yield reason
    if row.core_consistency is not None and row.core_consistency < CONSISTENT:
        yield f"core consistency is {format_consistency(row.core_consistency)}"
    if is_unique(row.models[0].shape):
        if row.stability is not None and row.stability < STABLE:
            yield f"the starts disagree (stability {row.stability:.2f})"
        if row.degeneracy:
            yield row.degeneracy


def _no_gain(row: RankSummary, lower: Sequence[RankSummary], cells: int) -> str | None:
    predictions = [(other.held_out_error, other.rank) for other in lower if other.held_out_error is not None]
    if row.held_out_error is not None and row.held_out_error >= _BETTER_PREDICTION * min(predictions)[0]:
        return f"it predicts the held-out entries no better than rank {min(predictions)[1]}"
    rival = min(lower, key=lambda other: other.loss if other.fit is None else -other.fit)
    if row.fit is None or rival.fit is None:
        return f"its loss is no lower than at rank {rival.rank}" if row.loss >= rival.loss else None
    if rival.fit >= _EXACT:
        return f"rank {rival.rank} already fits the data"
    shape = row.models[0].shape
    spent, before = _parameters(shape, row.rank), _parameters(shape, rival.rank)
    if spent >= cells:
        return "it has as many parameters as the data has known cells"
    left = (1 - row.fit) ** 2
    if ((1 - rival.fit) ** 2 - left) / (spent - before) <= _ABOVE_NOISE * left * (1 / (cells - spent)):
        return f"it gains no more over rank {rival.rank} than fitting noise would"
    return None


def _parameters(shape: Sequence[int], rank: int) -> int:
    each = sum(shape) - len(shape) + 1
    return rank * each if is_unique(shape) else min(rank * (each + 1 - min(rank, min(shape))), math.prod(shape))


def suggest(rows: Sequence[RankSummary]) -> tuple[int, str]:
    """The rank, and the reason as a paragraph."""
    passed = [row for row in rows if not row.objections]
    if not passed:
        rank, against = rows[0].rank, _listed(rows[0].objections)
        return rank, f"No rank tried passes every check, so this is only the lowest. At rank {rank}, {against}."
    row = passed[-1]
    figures = [f"loss {row.loss:,.6g}" if row.fit is None else f"fit {row.fit:.4f}"]
    if row.core_consistency is not None:
        figures.append(f"core consistency {format_consistency(row.core_consistency)}")
    if row.stability is not None:
        figures.append(f"stability {row.stability:.2f}")
    if row.held_out_error is not None:
        figures.append(f"held-out error {row.held_out_error:.4g}")
    reason = f"Rank {row.rank} is the highest that passes every check, with {_listed(figures)}."
    following = next((other for other in rows if other.rank > row.rank), None)
    if following is None:
        return row.rank, f"{reason} No higher rank was tried, and one may be better."
    return row.rank, f"{reason} At rank {following.rank}, {_listed(following.objections)}."


def format_consistency(value: float) -> str:
    return f"{value:.1f}" if value > -1000 else "far below 0"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
