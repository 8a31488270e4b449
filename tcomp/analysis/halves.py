"""Split-half analysis (Harshman and Lundy): a component is real if two separate halves of the data both show it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tcomp.analysis.components import factor_match
from tcomp.arguments import mode_number, whole_number
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.observed import Observed, aligned, checked_mask
from tcomp.decompose.data.weighted import Cells, observe_cells
from tcomp.decompose.gcp.functions import gcp_many
from tcomp.decompose.least_squares import cp_many
from tcomp.errors import OperandError, OptionError, ShapeError
from tcomp.io.notices import counted, notify
from tcomp.models.foreign import as_model
from tcomp.processes.group import ALONE
from tcomp.tensor.arrays import Array
from tcomp.tensor.foreign import dense_data, is_data_array, is_foreign
from tcomp.tensor.sparse_tensor import SparseTensor

_STARTS = 5


def split_half(X: Any, rank: int, mode: int | str = 0, seed: int = 0, **settings: Any) -> float:
    """Fit two halves of a mode's slices apart, and return the factor match of their other modes, from 0 to 1.

    `settings` go to `cp_many`, or with `loss=` to `gcp_many`; `starts` is 5 by default. If `mode` has too few slices to
    give each half one for each component, the mode with the most is split instead, and a warning says so.
    """
    rank, seed = whole_number("rank", rank, 1), whole_number("seed", seed, 0)
    for name in ("checkpoint", "comm"):
        if settings.get(name) is not None:
            raise OptionError(f"split_half makes two runs in one process, so it does not take {name}")
    mask, absent, weights = settings.get("mask"), settings.get("absent", "zero"), settings.get("cell_weights")
    data = observe_cells(X, Cells(mask, absent, weights), None, ALONE, Budget())
    mode, slices = _slices_to_split(data, mode_number(mode, len(data.shape), data.mode_names, "mode"), rank)
    many: Callable[..., Any] = gcp_many if "loss" in settings else cp_many
    settings.setdefault("starts", _STARTS if _is_random(settings.get("init")) else 1)
    # The halves get different seeds, so that they cannot agree by sharing a start.
    models = [
        many(_part(X, mode, half), rank, seed=2 * seed + side, **_for_half(settings, data, mode, half)).best()
        for side, half in enumerate(_halves(slices, np.random.default_rng(seed)))
    ]
    return factor_match(models[0], models[1], skip_mode=mode)


def _slices_to_split(data: Observed, mode: int, rank: int) -> tuple[int, Array]:
    """With fewer slices than components a half seldom tells them apart, so even a true model would score low."""
    if len(slices := _occupied(data, mode)) >= 2 * rank:
        return mode, slices
    occupied = [_occupied(data, other) for other in range(len(data.shape))]
    longest = max(range(len(occupied)), key=lambda other: (len(occupied[other]), other == mode))
    if len(occupied[longest]) < 2:
        raise OperandError("no mode has two slices with data, so the tensor cannot be split")
    if longest != mode:
        notify(
            f"mode {mode} has {counted(len(slices), 'slice')} with data, too few for two halves at rank {rank}; "
            f"mode {longest} is split instead, so the score does not show that other slices of mode {mode} would agree"
        )
    return longest, occupied[longest]


def _occupied(data: Observed, mode: int) -> Array:
    cells = data.values if data.mask is None else data.mask
    if isinstance(cells, SparseTensor):
        return np.unique(cells.coords[mode])
    return np.flatnonzero(cells.any(tuple(other for other in range(cells.ndim) if other != mode)))


def _halves(slices: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    """Give each half one of every two neighbours, at random, so that both span a spectrum or a stretch of time."""
    places = np.arange(len(slices))
    is_first = generator.integers(2, size=len(slices))[places // 2] == places % 2
    return slices[is_first], slices[~is_first]


def _is_random(init: Any) -> bool:
    return init is None or (isinstance(init, str) and init == "random")


def _for_half(settings: dict[str, Any], data: Observed, mode: int, half: Array) -> dict[str, Any]:
    """Cut down the settings that have something for each slice."""
    cut: dict[str, Any] = {}
    if (mask := settings.get("mask")) is not None:
        cut["mask"] = _part(checked_mask(mask, data.shape, data.labels), mode, half)
    weights = aligned(settings.get("cell_weights"), data.labels, "cell_weights")
    if weights is not None and np.shape(weights)[mode] > 1:
        cut["cell_weights"] = _part(weights, mode, half)
    if (init := settings.get("init")) is not None and not isinstance(init, str):
        start = as_model((None, init) if isinstance(init, list | tuple) and np.ndim(init[0]) == 2 else init)
        if start.shape != data.shape:
            raise ShapeError(f"init is a model of shape {start.shape}, but the tensor has shape {data.shape}")
        factors = [factor[half] if other == mode else factor for other, factor in enumerate(start.factors)]
        cut["init"] = replace(start, factors=factors, labels=None)
    return settings | cut


def _part(tensor: Any, mode: int, indices: Array) -> Any:
    if is_foreign(tensor):
        tensor = SparseTensor.from_sparse(tensor)
    elif not isinstance(tensor, SparseTensor) and not is_data_array(tensor):
        tensor = np.asanyarray(dense_data(tensor))
    return tensor[(*[slice(None)] * mode, indices)]
