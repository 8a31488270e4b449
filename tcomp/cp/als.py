"""CP by alternating least squares."""

import math
import secrets
import time
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, Unpack

import numpy as np

from tcomp.api.options import Options, resolve, whole_number
from tcomp.cp.dense_update import dense_update
from tcomp.cp.normal_equations import NormalEquations
from tcomp.cp.progress import progress_bar
from tcomp.cp.starts import given_factors, random_factors, standard_form
from tcomp.cp.sweep import (
    EXPECTED_SWEEPS,
    as_tensor,
    check_factors_fit,
    chosen_update_order,
    compile_sweep,
    factor_dtype,
)
from tcomp.errors import OperandError, OptionError
from tcomp.formats.model import CPModel, Iteration
from tcomp.formats.tensor import SparseTensor
from tcomp.runtime.blas import blas_threads


def cp_als(
    X: Any,
    rank: int,
    *,
    seed: int | None = None,
    init: Any = None,
    max_iters: int = 100,
    tol: float = 1e-5,
    update_order: Sequence[int] | None = None,
    reg: float = 0.0,
    callback: Callable[[CPModel], object] | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> CPModel:
    """Fit a CP model of the given rank to a sparse tensor, whose absent entries are zeros.

    Iteration stops when the fit changes by less than `tol`. `reg * I` is added to the normal equations, formed from
    unit columns. `callback` sees the model after each iteration, and stops the run by returning True.
    """
    tensor, rank, max_iters = as_tensor(X), whole_number("rank", rank, 1), whole_number("max_iters", max_iters, 1)
    for name, value in (("tol", tol), ("reg", reg)):
        if not isinstance(value, Real) or not 0 <= value < math.inf:
            raise OptionError(f"{name} must be a finite number that is not negative, not {value!r}")
    if callback is not None and not callable(callback):
        raise OptionError(f"callback must be a function, not {callback!r}")
    seed = (secrets.randbits(32) if init is None else None) if seed is None else whole_number("seed", seed, 0)
    resolved, dtype = resolve(options, 1), factor_dtype(tensor, options)
    check_factors_fit(tensor, rank, np.dtype(dtype).itemsize, options)
    order = chosen_update_order(tensor, update_order)
    if init is None:
        factors = random_factors(tensor.shape, rank, seed or 0, dtype)
    else:
        factors = given_factors(init, tensor.shape, rank, dtype)
    history: list[Iteration] = []
    converged = False

    def model() -> CPModel:
        weights, columns = standard_form(state.weights * scale, factors, state.norms)
        loss, fit, _ = history[-1]
        record = {"converged": converged, "seed": seed, "history": tuple(history), "update_order": order}
        return CPModel(weights, columns, loss=loss, fit=fit, labels=tensor.labels, **record)  # type: ignore[arg-type]

    with blas_threads(1), progress_bar(max_iters, progress) as report:
        scaled, norm, scale = _in_range(tensor, dtype)
        updates = [
            dense_update(start, resolved.threads, resolved.target, mode == order[-1])
            for mode, start in enumerate(factors)
        ]
        factors = [update.factor for update in updates]
        state = NormalEquations(updates, norm, float(reg))
        defaults: Options = {"runs": max_iters if tol == 0 else min(max_iters, EXPECTED_SWEEPS)}
        sweep = compile_sweep(
            scaled, factors, {mode: partial(state.update, mode) for mode in order}, defaults | options
        )
        out = {f"M{mode}": update.mttkrp for mode, update in enumerate(updates)}
        started = time.perf_counter()
        while len(history) < max_iters and not converged:
            sweep(out=out)
            error = state.error()
            fit = 1 - error / norm if norm else 1.0
            converged = bool(history) and abs(fit - (history[-1].fit or 0)) < tol
            history.append(Iteration(error * scale * error * scale, fit, time.perf_counter() - started))
            report(fit)
            if callback and callback(model()) is True:
                break
    return model()


def _in_range(tensor: SparseTensor, dtype: str) -> tuple[SparseTensor, float, float]:
    """The tensor, its norm, and the power of two that it was divided by if its squares could leave the type's range."""
    norm = tensor.norm()
    if not math.isfinite(norm):
        bad = np.flatnonzero(~np.isfinite(tensor.values))
        where = (
            f"holds {tensor.values[bad[0]]} at {tuple(tensor.coords[:, bad[0]].tolist())}" if len(bad) else "overflows"
        )
        raise OperandError(
            f"the tensor {where}; a decomposition needs finite values, so remove or replace such entries"
        )
    if not norm or abs(exponent := math.frexp(norm)[1]) < np.finfo(dtype).maxexp // 4:
        return tensor, norm, 1.0
    scaled = tensor.with_values(np.ldexp(tensor.values.astype(np.float64), 1 - exponent))
    return scaled, math.ldexp(norm, 1 - exponent), math.ldexp(1, exponent - 1)
