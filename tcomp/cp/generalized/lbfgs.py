"""L-BFGS on exact gradients.

A non-negative factor is written as the square of a free one. That removes the bound, and makes the curvature of
Poisson's loss nearly constant down each column. The first guess at the inverse Hessian divides each column by the
squared norms of the same column in the other modes, as an ALS update would.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tcomp.cp.generalized.job import Job, Verdict
from tcomp.cp.generalized.objective import Objective, Stack, of_the_others
from tcomp.formats.arrays import Array

_SUFFICIENT_DECREASE, _FLATTER = 1e-4, 0.9  # the weak Wolfe conditions
_MOST_TRIALS = 30
_FIRST_STEP = 0.1  # as a share of the point's own length
_WINDOW = 5  # iterations, over which the gain is averaged since one alone can be small by chance
_MANY_VARIABLES = 1_000_000  # past this, passes over the remembered steps cost more than the gradient does


class _Point(NamedTuple):
    variables: Array
    loss: float
    penalised: float
    gradient: Array


class LBFGS:
    loss_is_exact = True

    def __init__(self, job: Job, start: Sequence[Array]) -> None:
        rank, self._job = start[0].shape[1], job
        remembered = 10 if sum(job.data.shape) * rank < _MANY_VARIABLES else 4
        self.stack = stack = Stack(job.data.shape, rank, job.machine, copies=2 * remembered + 9)
        self._objective = Objective(job.loss, job.cells.exact(), stack, with_loss=True, with_gradient=True)
        self._pairs: deque[tuple[Array, Array]] = deque(maxlen=remembered)  # each step, and the gradient's change
        variables = [np.sqrt(factor) if mode in job.settings.nonneg else factor for mode, factor in enumerate(start)]
        self._point = self._at(np.vstack(variables))
        self._recent = deque([self._point.penalised], maxlen=_WINDOW + 1)
        self._at_edge = False  # whether this iteration has met a point where the loss or its slope is not finite

    @property
    def loss(self) -> float:
        return self._point.loss

    def iterate(self) -> Verdict:
        """Gains also dwindle at the edge of where the loss is finite, but that is no minimum."""
        self._at_edge = False
        return "going" if self._advance() else "stuck" if self._at_edge else "converged"

    def _advance(self) -> bool:
        """Returns whether the loss is still falling."""
        with np.errstate(all="ignore"):
            found = self._search()
            if found is None and self._pairs:
                self._pairs.clear()
                found = self._search()
        if found is None:  # not even steepest descent gains anything above rounding
            self._place(self._point.variables)
            self._at_edge |= not np.isfinite(self._point.gradient).all()
            return False
        step, change = found.variables - self._point.variables, found.gradient - self._point.gradient
        if np.vdot(step, change) > 0:
            self._pairs.append((step, change))
        self._point = found
        self._recent.append(found.penalised)
        gain = (self._recent[0] - found.penalised) / _WINDOW
        return len(self._recent) <= _WINDOW or not self._job.is_negligible(gain, found.penalised)

    def _place(self, variables: Array) -> None:
        stack = self.stack
        for mode, (factor, free) in enumerate(zip(stack.by_mode(stack.matrix), stack.by_mode(variables), strict=True)):
            factor[...] = free * free if mode in self._job.settings.nonneg else free

    def _at(self, variables: Array) -> _Point:
        stack, reg = self.stack, self._job.settings.reg
        with np.errstate(all="ignore"):
            self._place(variables)
            loss = penalised = self._objective()
            gradient = self._objective.gradients[:, :, : variables.shape[1]].sum(axis=0)
            if reg:
                penalised += reg * float(np.vdot(stack.padded, stack.padded))
                gradient += 2 * reg * stack.matrix
            for mode in self._job.settings.nonneg:
                stack.by_mode(gradient)[mode] *= 2 * stack.by_mode(variables)[mode]
        return _Point(variables, loss, penalised, gradient)

    def _preconditioned(self, vector: Array) -> Array:
        stack = self.stack
        squares = np.array([np.einsum("ir,ir->r", free, free) for free in stack.by_mode(self._point.variables)])
        curvatures = np.array(of_the_others(squares))
        # A dying component has almost no curvature, and must not draw the whole step to itself.
        curvatures += 1e-4 * curvatures.max(axis=1, keepdims=True) + np.finfo(float).tiny
        return np.vstack([rows / each for rows, each in zip(stack.by_mode(vector), curvatures, strict=True)])

    def _direction(self) -> Array:
        """The two-loop recursion."""
        point, pairs = self._point, [(step, change, np.vdot(step, change)) for step, change in self._pairs]
        direction, shares = -point.gradient, []
        for step, change, curvature in reversed(pairs):
            shares.append(np.vdot(step, direction) / curvature)
            direction -= shares[-1] * change
        direction = self._preconditioned(direction)
        if not pairs:
            return np.asarray(direction * (_FIRST_STEP * np.linalg.norm(point.variables) / np.linalg.norm(direction)))
        _, change, curvature = pairs[-1]
        direction *= curvature / np.vdot(change, self._preconditioned(change))
        for (step, change, curvature), share in zip(pairs, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / curvature) * step
        return direction

    def _search(self) -> _Point | None:
        """Double a step that is too short and halve one that is too long. The stack is left at the point returned."""
        point, direction = self._point, self._direction()
        slope = np.vdot(point.gradient, direction)
        short, length, long, best = 0.0, 1.0, math.inf, None
        for _ in range(_MOST_TRIALS if -math.inf < slope < 0 else 0):
            trial = self._at(point.variables + length * direction)
            new_slope = np.vdot(trial.gradient, direction)
            if not math.isfinite(trial.penalised + new_slope):
                long, self._at_edge = length, True
            elif trial.penalised >= point.penalised + _SUFFICIENT_DECREASE * length * slope:
                long = length
            elif new_slope >= _FLATTER * slope:
                return trial
            else:
                short, best = length, trial
            length = (short + long) / 2 if long < math.inf else 2 * length
        if best:
            self._place(best.variables)
        return best

    def state(self) -> dict[str, Array]:
        variables = self._point.variables
        pairs: Array = np.array(list(self._pairs)).reshape(-1, 2, *variables.shape)
        return {"variables": variables, "pairs": pairs, "recent": np.array(self._recent)}

    def restore(self, state: Mapping[str, Array]) -> None:
        shape = self._point.variables.shape
        self._point = self._at(state["variables"].reshape(shape))
        self._pairs.extend((step, change) for step, change in state["pairs"].reshape(-1, 2, *shape))
        self._recent = deque(state["recent"].tolist(), maxlen=_WINDOW + 1)
