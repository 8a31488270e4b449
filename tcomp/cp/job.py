"""What an ALS run is asked to do, and the models that it fits."""

from dataclasses import dataclass, field

from tcomp.api.options import Options, Resolved, resolve
from tcomp.cp.arguments import Callback
from tcomp.cp.observed import Observed
from tcomp.formats.model import Iteration


@dataclass(frozen=True)
class Job:
    data: Observed
    order: tuple[int, ...]  # of the updates
    max_iters: int
    tol: float
    reg: float
    nonneg: tuple[int, ...]
    line_search: bool
    callback: Callback | None
    options: Options

    @property
    def resolved(self) -> Resolved:
        return resolve(self.options, 1)


@dataclass
class Run:
    """One model on its way."""

    number: int
    rank: int
    seed: int | None
    history: list[Iteration] = field(default_factory=list)
    began: float = 0.0  # by `time.perf_counter`
    converged: bool = False
