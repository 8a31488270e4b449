"""What each sweep does for one model, beyond plain ALS, and how far the model still is from its optimum.

**The warm-up.** From a random start, several components tend to chase the same large one, and the others are found
late or never. So the first sweeps make each factor's columns orthogonal (Sharan and Valiant). The next ones have a
ridge that fades, which keeps components from growing large and cancelling each other.

**Extrapolation with restarts** (Ang, Cohen, Gillis and Hien). Each solved factor steps on by a multiple of its last
change, and the other modes see that point. The multiple grows while the error falls. When the error rises it is cut,
and one sweep is plain.

A sweep ends with its last mode solved by least squares. So the error that steers all this is that of a model worth
returning, and it costs nothing to find.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tcomp.decompose.als.state import Move
from tcomp.models.cp import Iteration
from tcomp.tensor.arrays import Array

_SEPARATING_SWEEPS = 3
_LAST_RIDGE = 0.008  # The ridge fades geometrically from 1, which it would be in the first sweep, to this.
_RIDGE_PER_MISFIT = 9
PLAIN_SWEEPS = 5  # Extrapolating sooner ends in a poor optimum more often.
_FIRST_STEP, _GROWTH, _CAP_GROWTH, _CUT = 0.7, 1.05, 1.01, 1.5
_SHORTEST_WINDOW, _NOISY_WINDOW, _LONGEST_WINDOW = 3, 12, 25  # sweeps
_STRETCH, _CREEPING = 100, 1e-5  # sweeps, and their gain


@dataclass
class Trajectory:
    """A score is like the fit, but counts the user's ridge too, so that plain ALS never lowers it."""

    warm_up: int  # The number of sweeps that it takes, which may be 0.
    step: float = _FIRST_STEP
    cap: float = 1.0
    revivals: int = 0
    scores: list[float] = field(default_factory=list)  # Since the start, or the last revival.

    def move(self, extrapolates: bool) -> Move:
        done, scores = len(self.scores), self.scores
        step = self.step if extrapolates and done >= PLAIN_SWEEPS and scores[-1] >= scores[-2] else 0.0
        if done >= self.warm_up:
            return Move(step)
        if done < _SEPARATING_SWEEPS:
            return Move(separates=True)
        # A ridge leaves part of each large component unfitted. Past the misfit itself, that would lure the small ones.
        scale = min(1.0, _RIDGE_PER_MISFIT * (1 - scores[_SEPARATING_SWEEPS - 1]) ** 2)
        return Move(step, scale * _LAST_RIDGE ** (done / (self.warm_up - 1)))

    def record(self, move: Move, score: float) -> None:
        if move.step and score < self.scores[-1]:
            self.step, self.cap = self.step / _CUT, self.step
        elif move.step:
            self.cap = min(1.0, self.cap * _CAP_GROWTH)
            self.step = min(self.cap, self.step * _GROWTH)
        self.scores.append(score)

    @property
    def is_warm(self) -> bool:
        """Whether the last sweep was one of least squares, so that the run could end with it."""
        return len(self.scores) > self.warm_up

    @property
    def creeps(self) -> bool:
        """Whether a long stretch of sweeps has just ended, and has gained next to nothing."""
        stretches, rest = divmod(len(self.scores), _STRETCH)
        return stretches > 1 and not rest and 0 <= self.scores[-1] - self.scores[-_STRETCH] < _CREEPING

    def change_in(self, fit: float, history: Sequence[Iteration]) -> float:
        """Return what a given `tol` is compared with."""
        return abs(fit - (history[-1].fit or 0.0)) if history and self.is_warm else math.inf

    def gain_left(self, enough: float, noise: float, is_steady: bool = False) -> float:
        """Estimate what the last few sweeps and all later ones gain together. Past `enough`, it is only a bound.

        Near an optimum the gains shrink geometrically, so two windows of sweeps give their ratio and their sum. On a
        flat stretch they are small but hardly shrink, and the sum is large. Changes within `noise` are only rounding.
        If the gains are known to be steady, a single sweep will do as a window.
        """
        count = len(self.scores) - self.warm_up
        shortest = _SHORTEST_WINDOW if noise < enough else _NOISY_WINDOW  # A steady gain has to show above the noise.
        window = min(max(count // 6, 1 if is_steady else shortest), _LONGEST_WINDOW)
        if count <= 2 * window:
            return math.inf
        if (change := abs(self.scores[-1] - self.scores[-2])) > max(enough, noise):
            return change
        scores = self.scores[-2 * window - 1 :]
        middle, best = max(scores[: window + 1]), max(scores)
        earlier, later, overshoot = middle - scores[0], best - middle, max(best - scores[-1] - noise, 0)
        if later <= noise:
            return overshoot
        return overshoot + later / (1 - later / earlier) if later < earlier else math.inf

    def as_array(self) -> Array:
        return np.array([self.warm_up, self.step, self.cap, self.revivals, *self.scores])

    @classmethod
    def from_array(cls, array: Array) -> "Trajectory":
        warm_up, step, cap, revivals, *scores = array.tolist()
        return cls(int(warm_up), step, cap, int(revivals), scores)
