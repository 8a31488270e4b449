"""`gcp` and `gcp_many`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, Unpack

from tcomp.api.options import Options
from tcomp.decompose.arguments import Callback, Wanted, one_model, ranks_and_starts
from tcomp.decompose.data.observing import observe_one
from tcomp.decompose.driver import decompose
from tcomp.decompose.gcp.loss import Loss
from tcomp.decompose.gcp.method import GCP, MOST_ITERATIONS, SolverName
from tcomp.decompose.gcp.strata import Sampler
from tcomp.decompose.method import ON_A_CPU, Decomposition
from tcomp.errors import OperandTypeError, OptionError
from tcomp.io.streams import StrPath
from tcomp.models.collection import CPModels
from tcomp.models.cp import CPModel

_FOR_PLANS = ("formats", "copies", "select", "plan")


class Keywords(Options, total=False):
    """The keywords of `gcp` and `gcp_many`. For any of them, None means the default."""

    seed: int | None
    init: Any
    max_iters: int | None
    tol: float | None
    nonneg: bool | Iterable[int | str]
    reg: float
    line_search: bool
    mask: Any
    absent: Literal["zero", "missing"]
    sampler: Sampler | None
    samples: int | tuple[int, int] | None
    rate: float | None
    epoch_steps: int | None
    checkpoint: StrPath | None
    callback: Callback | None
    progress: bool
    comm: Any


def gcp(X: Any, rank: int, loss: str = "poisson", method: SolverName = "auto", **keywords: Unpack[Keywords]) -> CPModel:
    """Fit a CP model that minimises the sum of a loss over the observed cells of a sparse or dense tensor.

    `loss` is a name, such as "poisson", "bernoulli-logit" or "huber(0.5)", or an expression in the data `x` and the
    model's value `m`, such as "m - x * log(m + 1e-10)". If it is undefined for negative `m`, factors are non-negative.
    `method` is "lbfgs", on exact gradients, or "adam", on sampled ones; "auto" takes the first where it is affordable.
    The keywords are those of `cp_als` but `update_order`, and for Adam `sampler`, `samples`, `rate` and `epoch_steps`.
    """
    return _fit(X, partial(one_model, rank), loss, method, keywords)[0]


def gcp_many(
    X: Any,
    ranks: int | Iterable[int],
    starts: int = 10,
    loss: str = "poisson",
    method: SolverName = "auto",
    **keywords: Unpack[Keywords],
) -> CPModels:
    """Fit `starts` models of each rank, in turn. Each equals `gcp(X, model.rank, seed=model.seed, ...)`."""
    return _fit(X, partial(ranks_and_starts, ranks, starts), loss, method, keywords)


def _fit(X: Any, wanted: Callable[[], Wanted], loss: str, solver: str, keywords: Keywords) -> CPModels:
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    options: Any = {name: value for name, value in given.items() if name in Options.__optional_keys__}

    def checked() -> Wanted:
        if unknown := keywords.keys() - Keywords.__optional_keys__:
            known = ", ".join(Keywords.__annotations__)
            raise OperandTypeError(f"unknown argument {min(unknown)!r}; the keywords are {known}")
        if planning := [name for name in _FOR_PLANS if name in given and (name, given[name]) != ("select", "model")]:
            raise OptionError(f"{planning[0]} chooses the plan of an ALS sweep, and gcp has none; leave it out")
        Loss.of(loss)  # A mistyped loss is refused before the tensor is worked on.
        return wanted()

    generalized = Decomposition(
        "gcp", partial(GCP, loss=loss, solver=solver, given=given), ON_A_CPU, partial(observe_one, boxes=True)
    )
    defaults = {"max_iters": MOST_ITERATIONS["lbfgs"], "tol": 1e-7}
    return CPModels(*decompose(generalized, X, checked, defaults | given, options))
