"""The bookkeeping of a least-squares method that fits a job's models one after another, a sweep at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic

import numpy as np

from tcomp.decompose.als.defaults import limits_for
from tcomp.decompose.als.state import Move
from tcomp.decompose.als.steering.trajectory import Trajectory
from tcomp.decompose.checkpoint import SavedState, State
from tcomp.decompose.job import Job
from tcomp.decompose.method import Model, Outcome, Queue, Run
from tcomp.models.fitted import Iteration

_ROUNDINGS = 16


class InTurn(ABC, Generic[Model]):
    """A `Method` but for its numerics. Errors are in units of `unit`, in which the data has the norm `norm`.

    Gains are measured against `yardstick`, which is the norm of what the method has to explain.
    """

    name: str
    is_steady = False  # Whether each sweep gains, and by a steady ratio, so that a few sweeps tell what is left.

    def __init__(self, job: Job, settings: dict[str, object]) -> None:
        self.job, self.running = job, dict[int, Run]()
        self.settings = {"method": self.name.lower(), **settings, **job.automatic_settings}
        self.unit, self.norm, self.yardstick = job.data.scale, job.data.norm, job.data.norm

    @abstractmethod
    def prepare(self, run: Run) -> None:
        """Allocate a model, and compile its sweep."""

    @abstractmethod
    def begin(self, run: Run) -> None:
        """Fill the model with its start."""

    @abstractmethod
    def sweep(self, move: Move) -> tuple[float, float]:
        """Update every factor, and return the squared error and the penalty."""

    @abstractmethod
    def model(self, run: Run) -> Model: ...

    @abstractmethod
    def arrays(self) -> State:
        """Return all that `begin` and `sweep` have set."""

    @abstractmethod
    def take(self, state: SavedState) -> None:
        """Fill the model with what `arrays` gave."""

    def fault(self) -> str | None:
        """Describe any components that diverge."""
        return None

    def start(self, queue: Queue) -> None:
        if not self.running:
            self._open(run := queue.pop(next(iter(queue.by_rank))))
            self.begin(run)

    def _open(self, run: Run) -> None:
        warm_up, run.max_iters, run.tol = limits_for(self.job, run.rank)
        self.running[run.number], self._trajectory = run, Trajectory(warm_up)
        self.prepare(run)

    def step(self) -> list[Outcome]:
        job, (run,), trajectory, norm = self.job, self.running.values(), self._trajectory, self.norm or 1.0
        move = trajectory.move(job.accelerate and len(run.history) + 1 < run.max_iters)
        # Different CPUs may round differently, but all processes must take the same branches.
        error, penalty = job.data.group.max(np.array(self.sweep(move))).tolist()
        fit, shortfall = 1 - math.sqrt(error) / norm, math.sqrt(error + penalty) / (self.yardstick or norm)
        trajectory.record(move, 1 - shortfall)
        noise = math.sqrt(shortfall**2 + _ROUNDINGS * np.finfo(job.data.dtype).eps) - shortfall
        if "tol" in job.automatic:
            gain = trajectory.gain_left(run.tol, noise, self.is_steady)
        else:
            gain = trajectory.change_in(fit, run.history)
        return [Outcome(error * self.unit * self.unit, fit, gain)]

    def revive(self, run: Run) -> bool:
        """A component of weight 0 keeps its columns, and returns by itself if it can."""
        return False

    def finish(self, run: Run) -> Model:
        run.fault = self.fault()
        return self.model(self.running.pop(run.number))

    def state(self) -> State:
        (run,) = self.running.values()
        progress = {"number": np.array(run.number), "history": np.array(run.history)}
        return {**progress, "trajectory": self._trajectory.as_array(), **self.arrays()}

    def restore(self, state: SavedState, runs: Sequence[Run]) -> None:
        self._open(run := runs[int(state.array("number"))])
        run.history = [Iteration(*row) for row in state.array("history").tolist()]
        self._trajectory = Trajectory.from_array(state.array("trajectory"))
        self.take(state)
