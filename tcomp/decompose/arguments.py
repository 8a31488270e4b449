"""Checks on the arguments that all decompositions share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tcomp.arguments import mode_number, whole_number
from tcomp.decompose.budget import Budget
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.errors import LimitError, OperandError, OperandTypeError, OptionError, ShapeError
from tcomp.models.cp import CPModel
from tcomp.models.fitted import Fitted
from tcomp.processes.group import ProcessGroup
from tcomp.runtime.cuda.arrays import to_host
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import numeric_array

Callback = Callable[[Any], object]
Wanted = Sequence[tuple[int, int | None]]  # Each model's rank and start number, which is None for a single model.
MAX_MODELS = 100_000


class Start(NamedTuple):
    """The owned rows of the factors that a user gave as `init`, in float64."""

    weights: Array
    factors: list[Array]


def checked_callback(callback: Callback | None, group: ProcessGroup) -> Callable[[Fitted], bool] | None:
    """Wrap the callback in a collective function that says whether it asked to stop on any process.

    Only the value True stops a run, so a callback that returns some other true value by accident is harmless.
    """
    if callback is not None and not callable(callback):
        raise OptionError(f"callback must be a function, not {callback!r}")

    def stops(model: Fitted) -> bool:
        answer = None if callback is None else callback(model)
        return group.any(answer is True or answer is np.True_)

    return stops if group.any(callback is not None) else None


def nonneg_modes(nonneg: Any, order: int, names: Sequence[str] | None) -> tuple[int, ...]:
    if isinstance(nonneg, bool | np.bool_):
        return tuple(range(order)) if nonneg else ()
    if isinstance(nonneg, str) or not np.iterable(nonneg):
        raise OptionError(f"nonneg must be True, False or a list of modes, not {nonneg!r}")
    return tuple(sorted({mode_number(mode, order, names, "each mode in nonneg") for mode in nonneg}))


def one_model(rank: object) -> Wanted:
    return [(whole_number("rank", rank, 1), None)]


def best_of(rank: object, starts: object) -> Wanted:
    """A sole model takes the user's seed as it is, so that the seed of the best of many repeats it."""
    if whole_number("starts", starts, 1) == 1:
        return one_model(rank)
    return ranks_and_starts(whole_number("rank", rank, 1), starts)


def ranks_and_starts(ranks: Any, starts: object) -> list[tuple[int, int]]:
    """Return a (rank, start number) pair for each model to fit. `ranks` is one rank or many."""
    count = whole_number("starts", starts, 1)
    chosen: dict[int, None] = {}
    for rank in ranks if np.iterable(ranks) else [ranks]:
        if whole_number("each rank", rank, 1) in chosen:
            raise OptionError(f"ranks holds {rank} twice; use starts= for more models of one rank")
        chosen[int(rank)] = None
        if len(chosen) * count > MAX_MODELS:
            raise LimitError(f"these ranks and starts ask for more than the limit of {MAX_MODELS:,} models")
    if not chosen:
        raise OptionError("ranks is empty")
    return [(rank, start) for rank in chosen for start in range(count)]


def checked_init(
    init: Any, ownership: RowOwnership, wanted: Wanted, ranks: Sequence[int], budget: Budget
) -> str | Start:
    """`ranks` has each factor's number of columns, unless all are the model's rank."""
    init = "random" if init is None else init
    ownership.group.agree({"init": init if isinstance(init, str) else "a model"})
    if not isinstance(init, str):
        if len(wanted) > 1:
            raise OptionError("init gives one start, but several models were asked for; fit one, or leave it out")
        budget.hold(16 * sum(ownership.owned) * wanted[0][0], "the copy of init")
        return _given_start(init, ownership, ranks or [wanted[0][0]] * len(ownership.shape))
    if init not in ("random", "svd"):
        raise OptionError(f"init must be 'random', 'svd', a model or a list of factor matrices, not {init!r}")
    return init


def _given_start(init: Any, ownership: RowOwnership, ranks: Sequence[int]) -> Start:
    """Check `init`, a list of factor matrices or any library's model, and return this process's rows."""
    rank = ranks[0]
    if isinstance(init, CPModel) and init._biases and init.rank != rank:  # The first sweep finds the biases again.
        kept = slice(-init._biases)
        init = replace(init, weights=init.weights[kept], factors=[factor[:, kept] for factor in init.factors])
    shape, distribution = ownership.shape, init._distribution if isinstance(init, Fitted) else None
    if distribution and distribution.group is not ownership.group:
        raise OperandError("init holds only one process's rows; give the comm= that it came from, or gather() it")
    ownership.group.agree({"whether init is a whole model": distribution is None})
    matrices = getattr(init, "factors", getattr(init, "factor_matrices", init))
    weights = getattr(init, "weights", None)
    if isinstance(init, tuple) and len(init) == 2 and getattr(init[0], "ndim", None) == 1:
        weights, matrices = init
    elif isinstance(init, tuple) and len(init) == 2 and isinstance(init[1], list) and np.ndim(init[1][:1]) == 3:
        matrices = init[1]  # They follow a core, or weights of None.
    if isinstance(matrices, str) or not hasattr(matrices, "__len__"):
        raise OperandTypeError(f"init must be a model or a list of factor matrices, not {init!r}")
    if len(matrices) != len(shape):
        raise ShapeError(f"init has {len(matrices)} factors, but the tensor has {len(shape)} modes")
    factors = []
    for mode, (matrix, *wanted) in enumerate(zip(matrices, shape, ranks, strict=True)):
        array = numeric_array(to_host(matrix), f"factor {mode} of init")
        if (found := (distribution.shape[mode], *array.shape[1:]) if distribution else array.shape) != tuple(wanted):
            raise ShapeError(f"factor {mode} of init has shape {found}, but it must be {tuple(wanted)}")
        if array.dtype.kind == "c" or not np.isfinite(array).all():
            raise OperandError(f"factor {mode} of init must be real and finite")
        rows = ownership.distribution.rows[mode]
        factors.append(
            (distribution.fetch_rows(mode, array, rows) if distribution else array[rows]).astype(np.float64, copy=False)
        )
    weights = np.ones(rank) if weights is None else numeric_array(to_host(weights), "the weights of init")
    if weights.shape != (rank,) or weights.dtype.kind == "c" or not np.isfinite(weights).all():
        raise OperandError(f"init must have {rank} real and finite weights")
    return Start(weights.astype(np.float64), factors)
