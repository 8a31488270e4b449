"""Damped Gauss-Newton jumps between sweeps, for components so alike that ALS crawls.

What ALS cannot do is trade one component off against another in all modes at once. That move keeps each factor within
the span of its own columns, so it is a small matrix for each mode. The gradient that it needs follows from what the
last sweep solved, if the residual is taken against the factors that the sweep saw. So a jump reads no data. The next
sweep makes the moves out of the span, and tells whether the jump was a gain.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from typing import NamedTuple

import numpy as np

from tcomp.decompose.als.state import Columns, cross_products
from tcomp.decompose.checkpoint import ByRow, SavedState, State
from tcomp.decompose.job import Job
from tcomp.tensor.arrays import Array

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-3, 1e-10, 1.0  # relative to the diagonal of the normal matrix
_EASING, _STIFFENING = 4, 8
_WORTHWHILE = 2  # times the gain of a sweep
_FIRST_WAIT = 4


def _product(matrices: Array, *but: int) -> Array:
    """Multiply a matrix for each mode, entry by entry, leaving out some modes."""
    product: Array = reduce(np.multiply, (matrix for mode, matrix in enumerate(matrices) if mode not in but))
    return product


def _unit(grams: Array) -> tuple[Array, Array]:
    """Return the Gram matrices of the normalised columns, and the columns' norms."""
    norms = np.sqrt(grams.diagonal(0, 1, 2))
    return grams / norms[:, :, None] / norms[:, None, :], norms


def _descent(grams: Array, old: Array, crossed: Array, solved_weights: Array, order: tuple[int, ...]) -> Array:
    """Return, by mode, the matrix whose product with the factor is the direction of steepest descent.

    All columns are normalised. `crossed` pairs the new ones with the old, and `solved_weights` are each mode's weights
    as it was solved.
    """
    seen, against, descent = old.copy(), crossed.copy(), np.empty_like(grams)
    for mode in order:
        data, model = _product(seen, mode), _product(against, mode)
        descent[mode] = solved_weights[mode][:, None] * data - solved_weights[order[-1]][:, None] * model
        seen[mode] = against[mode] = grams[mode]
    return descent


def _step(grams: Array, descent: Array, damping: float) -> Array:
    """Solve the damped normal equations. They have an unknown for each mode and each pair of components."""
    modes, rank, _ = grams.shape
    system, each = np.zeros((modes, rank, rank, modes, rank, rank)), np.arange(rank)
    for mode in range(modes):
        system[mode, each, :, mode, each, :] = _product(grams, mode) + damping * np.eye(rank)
    for mode, other in permutations(range(modes), 2):
        system[mode, each, :, other, :, each] = _product(grams, mode, other)[:, :, None] * grams[other]
    try:
        return np.linalg.solve(system.reshape(descent.size, -1), descent.ravel()).reshape(descent.shape)
    except np.linalg.LinAlgError:
        return np.zeros_like(descent)


class Attempt(NamedTuple):
    """The start of a sweep: a model, and the jump from it."""

    origin: Columns
    error: float  # The squared error of `origin`.
    transforms: Array  # By mode, what its normalised columns are multiplied by.
    promised: float  # The fall in the squared error that the jump should bring. It is 0 if there is no jump.

    @classmethod
    def staying(cls, model: Columns, error: float) -> "Attempt":
        origin = Columns([factor.copy() for factor in model.factors], model.grams.copy(), model.weights.copy())
        return cls(origin, error, np.broadcast_to(np.eye(len(model.weights)), model.grams.shape), 0.0)

    def landing(self) -> tuple[Array, Array, Array]:
        """Return the matrices that give unit columns after the jump, with those columns' Gram matrices and weights."""
        grams, norms = _unit(self.origin.grams)
        grams, growth = _unit(self.transforms.swapaxes(1, 2) @ grams @ self.transforms)
        return (
            self.transforms / norms[:, :, None] / growth[:, None, :],
            grams,
            self.origin.weights * growth.prod(axis=0),
        )

    def start(self) -> Columns:
        matrices, grams, weights = self.landing()
        return Columns([*map(np.matmul, self.origin.factors, matrices)], grams, weights)


@dataclass
class Newton:
    """Now and then a plain sweep shows what a jump would gain. Jumps then go on while they outdo the sweeps."""

    wait: int  # The sweeps until the next trial.
    patience: int = _FIRST_WAIT  # What `wait` will be when the jumps next stop.
    damping: float = _FIRST_DAMPING
    attempt: Attempt | None = None

    def is_due(self) -> bool:
        """Count down to the next trial. Call this once before each sweep."""
        is_waiting = self.attempt is None and self.wait > 0
        self.wait -= is_waiting
        return not is_waiting

    def start(self, model: Columns, error: float, may_jump: bool) -> Columns | None:
        """Return where the next sweep should start from, given the model as it stands and its squared error."""
        if self.attempt is None and model.weights.all():
            self.attempt = Attempt.staying(model, error)
        return self.attempt and (self.attempt.start() if may_jump else self.attempt.origin)

    def _pause(self) -> None:
        self.attempt, self.wait, self.patience = None, self.patience, 2 * self.patience
        self.damping = min(self.damping, _FIRST_DAMPING)

    @np.errstate(all="ignore")  # Whatever is not finite fails the tests below.
    def after_sweep(self, job: Job, model: Columns, solved_weights: Array, error: float, noise: float) -> None:
        """Judge the attempt that led to this model and squared error, and prepare the next."""
        last, group, is_whole = self.attempt, job.data.group, solved_weights.all()
        assert last
        if last.promised and not (is_whole and error <= last.error + noise):
            self.damping, self.attempt = self.damping * _STIFFENING, Attempt.staying(last.origin, last.error)
            return
        if not is_whole or self.damping > _MOST_DAMPING:
            return self._pause()
        if last.promised:
            self.damping = max(self.damping / _EASING, _LEAST_DAMPING)
        (matrices, old_grams, _), (grams, norms) = last.landing(), _unit(model.grams)
        crossed = group.sum(np.array([*map(cross_products, model.factors, last.origin.factors)])) @ matrices
        descent = _descent(grams, old_grams, crossed / norms[:, :, None], solved_weights, job.order)
        step = _step(grams, descent, self.damping)
        promised, gained = float(np.vdot(grams @ step, descent)), last.error - error
        jump = Attempt(model, error, np.eye(len(model.weights)) + step / model.weights, promised)
        outdoes = promised > _WORTHWHILE * (gained - last.promised) or last.promised > gained / 2
        is_sound = all(np.isfinite(part).all() for part in jump.landing())
        # Different CPUs may round differently, but all must make the same jump.
        transforms, promised = group.broadcast((jump.transforms, promised if outdoes and is_sound else 0.0))
        if not promised > noise:
            return self._pause()
        self.attempt = Attempt.staying(model, error)._replace(transforms=transforms, promised=promised)

    def state(self) -> State:
        if self.attempt is None:
            return {"newton": np.array([self.wait, self.patience, self.damping])}
        (factors, grams, weights, _), error, transforms, promised = self.attempt
        numbers = np.array([self.wait, self.patience, self.damping, error, promised, *weights])
        return {"newton": numbers, "origin": ByRow(np.vstack(factors)), "jump": np.array([grams, transforms])}

    @classmethod
    def restored(cls, state: SavedState, suffix: int, job: Job) -> "Newton":
        wait, patience, damping, *rest = state.array(f"newton{suffix}").tolist()
        newton = cls(int(wait), int(patience), damping)
        if rest:
            (error, promised, *weights), (grams, transforms) = rest, state.array(f"jump{suffix}")
            origin = Columns(job.data.ownership.by_mode(state.rows(f"origin{suffix}")), grams, np.array(weights))
            newton.attempt = Attempt(origin, error, transforms, promised)
        return newton
