"""The protocol between the driver and a method, and the records that they exchange."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar, get_args

from tcomp.decompose.checkpoint import SavedState, State
from tcomp.decompose.data.observing import Observer, observe_one
from tcomp.decompose.job import Job
from tcomp.errors import UnsupportedError
from tcomp.models.fitted import Fitted, Iteration

Model = TypeVar("Model", bound=Fitted, covariant=True)


@dataclass
class Run:
    """One model being fitted. The driver sets its `history`, and says how it ended."""

    number: int  # Its place among the job's models.
    rank: int
    seed: int | None
    max_iters: int  # A method may change these two as it starts the run, if the user left them automatic.
    tol: float
    history: list[Iteration] = field(default_factory=list)
    converged: bool = False
    is_spent: bool = False  # Whether `max_iters` ended it before it could converge.
    fault: str | None = None  # The method's description of components that diverge.


class Outcome(NamedTuple):
    """The outcome of one iteration for one model."""

    loss: float
    fit: float | None
    gain: float  # The improvement, which is compared with `tol`. It is infinite until the method can tell.
    is_last: bool = False  # The method can make no further progress.
    may_be_minimum: bool = True  # If not, a run that stops here has not converged.


class Queue:
    """The runs that have not started, by rank."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self.by_rank: dict[int, deque[Run]] = {}
        for run in runs:
            self.by_rank.setdefault(run.rank, deque()).append(run)

    def pop(self, rank: int) -> Run:
        run = self.by_rank[rank].popleft()
        if not self.by_rank[rank]:
            del self.by_rank[rank]
        return run


class Method(Protocol[Model]):
    """A way to fit the models of one job. It may advance any number of them at once."""

    name: str  # The progress bar shows it.
    job: Job  # The method may replace it, to fill in a default or add a constraint.
    settings: dict[str, object]  # The method's own settings. A checkpoint saved with others is refused.
    running: dict[int, Run]

    def start(self, queue: Queue) -> None:
        """Take from the queue as many runs as there is room for, and set up their initial factors."""

    def step(self) -> Sequence[Outcome]:
        """Advance every running model by one iteration."""

    def revive(self, run: Run) -> bool:
        """Restart a dead or duplicated component of a stalled model, and return whether one was restarted."""

    def model(self, run: Run) -> Model:
        """Return a running model as it stands."""

    def finish(self, run: Run) -> Model:
        """Return the final model, and remove it from `running`."""

    def state(self) -> State:
        """Return named arrays from which `restore` can repeat the same arithmetic, with the running histories."""

    def restore(self, state: SavedState, runs: Sequence[Run]) -> None:
        """Resume those of `runs`, all the job's runs, that were running when `state` was saved."""


Feature = Literal["a GPU", "several processes", "missing cells", "nonneg", "reg", "line_search", "reg='auto'"]
ON_A_CPU = tuple(feature for feature in get_args(Feature) if feature not in ("a GPU", "reg='auto'"))


class Decomposition(NamedTuple, Generic[Model]):
    """A kind of method, with what the driver must know of it before there is a job."""

    name: str
    method: Callable[[Job], Method[Model]]
    features: Collection[Feature] = ()  # A job that needs any other is refused, since the method would ignore it.
    observe: Observer = observe_one

    def start(self, job: Job) -> Method[Model]:
        needs: dict[Feature, object] = {
            "several processes": job.data.group.size > 1,
            "missing cells": any(part.data.mask is not None for part in job.parts),
            "nonneg": job.nonneg,
            "reg": job.reg,
            "line_search": job.line_search,
        }
        for feature, is_needed in needs.items():
            if is_needed and feature not in self.features:
                raise UnsupportedError(f"{self.name} does not work with {feature}")
        return self.method(job)
