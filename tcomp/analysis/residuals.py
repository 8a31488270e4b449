"""What a model leaves unexplained: by slice, and on entries that it never saw."""

import math
from numbers import Real
from typing import Any

import numpy as np

from tcomp.analysis.observed import Observed, as_data
from tcomp.api.options import whole_number
from tcomp.errors import OptionError
from tcomp.formats.arrays import Array
from tcomp.formats.model import CPModel
from tcomp.formats.tensor import SparseTensor


def slice_errors(data: Observed, model: CPModel, mode: int) -> Array:
    """The sum of squared errors over each slice's known cells, in the units of `data.values`."""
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


def error_norm(data: Observed, model: CPModel) -> float:
    return math.sqrt(slice_errors(data, model, 0).sum())


def hold_out(X: Any, fraction: float = 0.1, *, seed: int = 0) -> tuple[Any, SparseTensor]:
    """Split the known entries at random into `(train, test)`. Fit `train`, and give `test` to `compare`.

    A dense `train` has NaN in the held-out cells. A sparse one lacks them, so fit it with `absent="missing"`.
    """
    data, generator = as_data(X), np.random.default_rng(whole_number("seed", seed, 0))
    sparse = isinstance(data, SparseTensor)
    places = np.arange(data.nnz) if sparse else np.flatnonzero(~np.isnan(data))
    if not isinstance(fraction, Real) or not 0 < fraction < 1:
        raise OptionError(f"fraction must be between 0 and 1, not {fraction!r}")
    if not 0 < (count := round(float(fraction) * len(places))) < len(places):
        raise OptionError(f"holding out {fraction} of {len(places):,} entries would leave one of the parts empty")
    held = generator.choice(places, count, replace=False)
    if sparse:
        kept, rest = (
            SparseTensor(data.coords[:, part], data.values[part], data.shape).with_labels(data.labels)
            for part in (np.delete(places, held), held)
        )
        return kept, rest
    coords = np.unravel_index(held, data.shape)
    train = data.astype(np.float32 if data.dtype == np.float32 else np.float64)
    train[coords] = np.nan
    return train, SparseTensor(coords, data[coords], data.shape)
