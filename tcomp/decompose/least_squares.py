"""`cp_als` and `cp_many`. Each hands its arguments to the driver by name, and one model is a batch of one."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, Unpack, get_args

from tcomp.api.options import Options
from tcomp.decompose.als.method import ALS
from tcomp.decompose.als.sampled.method import SampledALS
from tcomp.decompose.arguments import Callback, one_model, ranks_and_starts
from tcomp.decompose.constrained.method import method_for
from tcomp.decompose.driver import decompose
from tcomp.decompose.method import Decomposition, Feature
from tcomp.errors import UnsupportedError
from tcomp.io.streams import StrPath
from tcomp.models.collection import CPModels
from tcomp.models.cp import CPModel


def _least_squares(given: Mapping[str, Any]) -> Decomposition[CPModel]:
    structure = given["constraints"], given["fixed"], given["bias"]
    is_free = structure[0] is structure[1] is None and structure[2] is False
    if given.get("samples") is not None:
        if not is_free:
            raise UnsupportedError("sampled ALS does not work with constraints, fixed or bias")
        return Decomposition(SampledALS.name, partial(SampledALS, given["samples"]), ("reg", "line_search"))
    return Decomposition("ALS", ALS if is_free else partial(method_for, *structure), get_args(Feature))


def cp_als(
    X: Any,
    rank: int,
    *,
    seed: int | None = None,
    init: Any = None,
    max_iters: int | None = None,
    tol: float | None = None,
    accelerate: bool | None = None,
    samples: int | None = None,
    update_order: Sequence[int | str] | None = None,
    nonneg: bool | Iterable[int | str] = False,
    constraints: Any = None,
    fixed: Iterable[int | str] | None = None,
    bias: bool = False,
    reg: float | Literal["auto"] = 0.0,
    line_search: bool = False,
    mask: Any = None,
    absent: Literal["zero", "missing"] = "zero",
    cell_weights: Any = None,
    checkpoint: StrPath | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    comm: Any = None,
    **options: Unpack[Options],
) -> CPModel:
    """Fit a CP model of the given rank to a sparse or dense tensor.

    `init` is "random", "svd", factor matrices or a model; by default a random start is improved by a warm-up.
    The run stops when little is left to gain or, if `tol` is given, when the fit changes by less than that.
    `accelerate=False` gives plain ALS, which is also the default for a start from matrices or a model.
    `samples` asks for sampled ALS, which draws that many fibres of a large sparse `X` for each update. Exact sweeps
    finish the run: two, unless `max_iters` or `tol` is given.
    `nonneg` constrains all modes, or those listed. `constraints` maps modes to constraints and penalties, `fixed` lists
    modes that stay as in `init`, and `bias` adds an offset and a bias for each index.
    `reg * I` is added to the normal equations of unit columns; "auto" chooses it on cells that are held out.
    `cell_weights` multiplies each cell's squared error.
    Cells are left out of the fit where a dense `X` holds NaN, where `mask` is false, and with `absent="missing"` where
    a sparse `X` stores nothing. A run that finds its own state in the folder `checkpoint` goes on from there.
    `callback` sees the model after each iteration, and stops the run by returning True.
    With an MPI communicator `comm`, each process gives any part of a sparse `X`, and gets its own rows of the model.
    """
    given = dict(locals())
    return decompose(_least_squares(given), X, partial(one_model, rank), given, options).best


def cp_many(
    X: Any,
    ranks: int | Iterable[int],
    starts: int = 10,
    *,
    seed: int | None = None,
    init: Any = None,
    max_iters: int | None = None,
    tol: float | None = None,
    accelerate: bool | None = None,
    update_order: Sequence[int | str] | None = None,
    nonneg: bool | Iterable[int | str] = False,
    constraints: Any = None,
    fixed: Iterable[int | str] | None = None,
    bias: bool = False,
    reg: float | Literal["auto"] = 0.0,
    line_search: bool = False,
    mask: Any = None,
    absent: Literal["zero", "missing"] = "zero",
    cell_weights: Any = None,
    checkpoint: StrPath | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    comm: Any = None,
    **options: Unpack[Options],
) -> CPModels:
    """Fit `starts` models of each rank, many at a time. Returns a sequence of them, with a method `best(rank)`.

    The other arguments are those of `cp_als`, except `samples`. Each model equals `cp_als(X, model.rank,
    seed=model.seed, ...)` up to rounding. A `callback` that returns True stops only the model that it was shown.
    """
    given = dict(locals())
    return CPModels(*decompose(_least_squares(given), X, partial(ranks_and_starts, ranks, starts), given, options))
