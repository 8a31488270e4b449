"""What a model explains and leaves unexplained: by component, by slice, and on entries that it never saw."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np

from tcomp.analysis.deviance import Deviance
from tcomp.analysis.evidence import Evidence
from tcomp.arguments import whole_number
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.blocks import Block
from tcomp.decompose.data.observed import Observed, observe
from tcomp.decompose.data.observing import observed_block
from tcomp.errors import OperandError, OptionError
from tcomp.models.cp import CPModel
from tcomp.processes.joining import group_of
from tcomp.tensor.arrays import Array, coordinate_type
from tcomp.tensor.entries import Entries
from tcomp.tensor.foreign import is_data_array
from tcomp.tensor.hashing import drawn
from tcomp.tensor.sparse_tensor import SparseTensor

SAME_FIT = 0.01  # wide enough for a model in float32
SAME_DATA = "give the tensor, mask and absent, and any cell_weights, that it was fitted with"


def fit_of(data: Evidence, error: float) -> float:
    return 1 - error / data.norm if data.norm else float(not error)


def checked_fit(data: Evidence, error: float, recorded: float | None) -> float:
    """Return a model's fit, and refuse one that records a fit to other data. `error` is its residual's norm here."""
    fit = fit_of(data, error)
    if recorded is not None and abs(fit - recorded) > SAME_FIT:
        raise OperandError(f"a model records a fit of {recorded:.4f}, but fits this tensor by {fit:.4f}; {SAME_DATA}")
    return fit if recorded is None else recorded


def slice_errors(data: Evidence, model: CPModel, mode: int) -> Array:
    """Return the sum of squared errors over each slice's known cells, in the units of `data.values`."""
    live = data.components(model)
    if data.known is not None:
        return data.squares_by_slice(data.residual(live), mode)
    errors = data.squares_by_slice(data.values, mode)
    if not len(live.weights):
        return errors
    # |X - M|² = |X|² - 2 <X, M> + |M|², in which no term visits the cells that a sparse tensor does not store.
    rows = live.factors[mode] * live.weights
    gram = math.prod(factor.T @ factor for other, factor in enumerate(live.factors) if other != mode)
    errors += np.einsum("ir,ir->i", np.dot(rows, gram), rows) - 2 * data.inner_by_slice(live, mode)
    return errors.clip(min=0)


def error_norm(data: Evidence, model: CPModel) -> float:
    return math.sqrt(slice_errors(data, model, 0).sum())


def slice_residuals(data: Evidence, model: CPModel, compared: Sequence[CPModel]) -> list[Array]:
    """Return, for each mode, each slice's squared error or deviance, in the units of `data.values`."""
    if data.deviance is None:
        return [slice_errors(data, model, mode) for mode in range(len(data.shape))]
    # The deviance is made anew, since that of an unpickled comparison has only its totals.
    return Deviance.of(
        Observed(data.values, data.known, "float64", given_ownership=data.ownership), compared, data.options
    ).by_slice(model)


def component_shares(data: Evidence, model: CPModel) -> Array:
    """Return each component's share of the data's sum of squares, or under another loss its share of the model's.

    The model explains |X|² - |X - M|² = <M, 2X - M>. Putting each component for the first M splits that sum exactly,
    and gives half of what two components explain together to each of them.
    """
    live, shares = data.components(model), np.zeros(model.rank)
    if not len(live.weights):
        return shares
    with_data = data.inner_by_component(data.values, live)
    if data.known is None:
        with_model = np.abs(live.weights) * (live.cosines(live) @ np.abs(live.weights))
    else:
        with_model = with_data - data.inner_by_component(data.residual(live), live)
    parts, whole = (with_model, with_model.sum()) if data.deviance else (2 * with_data - with_model, data.norm**2)
    shares[live.places] = parts / whole if whole else 0
    return shares


def held_out_error(held: Evidence, model: CPModel) -> float:
    if held.deviance:
        return held.deviance.mean_excess(model)
    return error_norm(held, model) * held.scale / math.sqrt(held.cells)


def hold_out(
    X: Any,
    fraction: float = 0.1,
    *,
    seed: int = 0,
    mask: Any = None,
    absent: Literal["zero", "missing"] = "zero",
    comm: Any = None,
) -> tuple[Any, SparseTensor]:
    """Split the known entries at random into `(train, test)`. Fit `train`, and give `test` to `compare`.

    A dense `train` has NaN in the held-out cells. A sparse one lacks them, so fit it with `absent="missing"`.
    `mask` and `absent` say which entries are known, as for a decomposition. `train` needs no mask.
    With an MPI communicator, both results are this process's entries of a sparse tensor.
    """
    with (group := group_of(comm)).sharing_errors():
        if not isinstance(fraction, Real) or not 0 < fraction < 1:
            raise OptionError(f"fraction must be between 0 and 1, not {fraction!r}")
        group.agree({"fraction": float(fraction), "seed": (seed := whole_number("seed", seed, 0))})
        if group.size > 1:
            block = observed_block(X, {"mask": mask, "absent": absent}, {}, group, Budget())
            return _split_block(block, float(fraction), seed)
    data, generator = observe(X, mask, absent), np.random.default_rng(seed)
    tensor, known = data.values, data.mask

    def chosen(total: int) -> Array:
        if not 0 < (count := round(float(fraction) * total)) < total:
            raise _part_is_empty(fraction, total)
        return generator.choice(total, count, replace=False)

    if isinstance(tensor, SparseTensor):
        held = chosen(tensor.nnz)
        parts = np.delete(np.arange(tensor.nnz), held), held
        train, test = (SparseTensor(tensor.coords[:, part], tensor.values[part], tensor.shape) for part in parts)
        return train.with_labels(data.labels), test.with_labels(data.labels)
    seen = np.ones(tensor.shape, bool) if known is None else np.asarray(known, bool)
    places = np.flatnonzero(seen)
    coords = np.unravel_index(places[chosen(len(places))], tensor.shape)
    seen[coords] = False
    rest, test = np.where(seen, tensor, np.nan), SparseTensor(coords, tensor[coords], tensor.shape, labels=data.labels)
    return X.copy(data=rest) if is_data_array(X) else rest, test


def _part_is_empty(fraction: float, total: int) -> OptionError:
    return OptionError(f"holding out {fraction} of {total:,} entries would leave one of the parts empty")


def _split_block(block: Block, fraction: float, seed: int) -> tuple[SparseTensor, SparseTensor]:
    """A dense block's coordinates are narrow and broadcast, since as int64 they would take several times its memory."""
    tensor, mask = block.data.values, block.data.mask
    if isinstance(tensor, SparseTensor):
        coords, values = [column for _, column in sorted(tensor._entries.columns.items())], tensor._entries.values
    else:
        sides = zip(np.ix_(*block.box or ()), block.shape, strict=True)
        coords, values = [side.astype(coordinate_type(length)) for side, length in sides], tensor
    is_drawn, is_known = drawn(coords, fraction, seed), mask != 0 if isinstance(mask, np.ndarray) else True
    parts = is_known & ~is_drawn, is_known & is_drawn
    if not (counts := block.group.sum(np.array([np.count_nonzero(part) for part in parts]))).all():
        raise _part_is_empty(fraction, int(counts.sum()))

    def entries(part: Array) -> SparseTensor:
        columns = {mode: np.broadcast_to(column, part.shape)[part] for mode, column in enumerate(coords)}
        return SparseTensor._of(Entries.from_unsorted(block.shape, columns, values[part]), block.data.labels)

    return entries(parts[0]), entries(parts[1])
