"""Draws rows of a Khatri-Rao product. The product of the factors' leverage scores bounds a row's own score."""

import math
from collections.abc import Mapping

import numpy as np

from tcomp.tensor.arrays import Array
from tcomp.tensor.hashing import Columns

Chances = Mapping[int, Array]  # for each factor of the product, by mode: the probability of each of its rows
NEGLIGIBLE = 1e-12  # A Gram matrix's eigenvalues below this share of the largest belong to its null space.


def leverage_chances(factor: Array) -> Array:
    """Return the leverage scores of a factor's rows, scaled to add up to 1."""
    values, vectors = np.linalg.eigh(factor.T @ factor)
    kept = values > NEGLIGIBLE * values[-1]
    basis = factor @ (vectors[:, kept] / np.sqrt(values[kept]))
    scores: Array = np.einsum("ir,ir->i", basis, basis)
    scores /= scores.sum()
    return scores


def drawn_rows(chances: Chances, samples: int, generator: np.random.Generator) -> tuple[Columns, Array]:
    """Return rows, which may repeat, and weights that make a sum over them an unbiased estimate of the sum over all.

    A row that `samples` draws would be expected to hit is not left to chance. It is taken once, with a weight of 1.
    """
    drawn = {mode: generator.choice(len(by_row), samples, p=by_row) for mode, by_row in chances.items()}
    likely = _likelier_than(chances, 0.99 / samples)  # The margin leaves rounding no say in which rows are heavy.
    hits = samples * _chances_of(drawn, chances)
    is_light, is_heavy = hits < 1, samples * _chances_of(likely, chances) >= 1
    rows = {mode: np.append(likely[mode][is_heavy], drawn[mode][is_light]) for mode in chances}
    return rows, np.append(np.ones(is_heavy.sum()), 1 / hits[is_light])


def _chances_of(rows: Columns, chances: Chances) -> Array:
    return np.asarray(math.prod(by_row[rows[mode]] for mode, by_row in chances.items()))


def _likelier_than(chances: Chances, least: float) -> Columns:
    """List the rows whose probability is above `least`. Mode by mode, only prefixes that can reach it are extended."""
    rows: dict[int, Array] = {}
    prefixes, peaks = np.ones(1), [float(by_row.max()) for by_row in chances.values()]
    for depth, (mode, by_row) in enumerate(chances.items()):
        needed = least / (prefixes * math.prod(peaks[depth + 1 :]))
        ranked = np.flatnonzero(by_row > needed.min(initial=1))
        ranked = ranked[np.argsort(-by_row[ranked], kind="stable")]
        counts = np.searchsorted(-by_row[ranked], -needed)
        parents = np.repeat(np.arange(len(prefixes)), counts)
        children = ranked[np.arange(len(parents)) - (counts.cumsum() - counts)[parents]]
        rows = {earlier: column[parents] for earlier, column in rows.items()} | {mode: children}
        prefixes = prefixes[parents] * by_row[children]
    return rows
