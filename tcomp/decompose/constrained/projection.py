"""The rows that new slices would have in one mode of a model, whose other modes stay as they are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tcomp.api.options import Options
from tcomp.arguments import mode_number
from tcomp.decompose.als.state import Move, reciprocal
from tcomp.decompose.arguments import one_model
from tcomp.decompose.constrained.admm import Limits
from tcomp.decompose.constrained.components import Components
from tcomp.decompose.constrained.method import working_bytes
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.job import Job
from tcomp.errors import ShapeError, UnsupportedError
from tcomp.models.constraints import FREE
from tcomp.models.cp import CPModel
from tcomp.processes.group import ALONE
from tcomp.tensor.arrays import Array

_LIMITS = Limits(steps=20_000, tolerance=1e-12)


def new_rows(model: CPModel, X: Any, which: int | str, given: Mapping[str, Any], options: Options) -> Array:
    if model.loss_name != "gaussian":
        raise UnsupportedError(f"transform is for least squares, and this model's loss is {model.loss_name!r}")
    order, rank = len(model.shape), model.rank - model._biases
    mode = mode_number(which, order, model.mode_names, "mode")
    settings = {**given, "max_iters": 1, "tol": 0, "reg": model.reg}
    job = Job.of(X, one_model(rank), settings, Options(dtype="float64") | options, ALONE)
    _check_slices(model, job, mode)
    job.check_fits(working_bytes(job, model.rank))
    # What ties the old rows to each other, by their sum or their inner products, says nothing of new ones.
    own = model._constraints[mode] if model._constraints else FREE
    own = own._replace(nonneg=own.nonneg or own.simplex, simplex=False, orthogonal=False)
    constraints = tuple(own if other == mode else FREE for other in range(order))
    components = Components(job, Structure(constraints, (), bool(model._biases)), rank)

    old = np.asarray(model.factors[mode], np.float64)
    start = [np.asarray(factor, np.float64) for factor in model.factors]
    start[mode] = np.repeat(old[:1], job.data.shape[mode], axis=0)  # The constant columns keep their values.
    start[mode][:, components.factors[mode].free] = 0
    components.begin(start, np.asarray(model.weights, np.float64))
    components.writer().products(mode, Options(runs=1) | job.options)(out=components.outputs(mode))
    components.update(mode, Move(), _LIMITS)
    others = np.prod([np.linalg.norm(factor, axis=0) for factor in start[:mode] + start[mode + 1 :]], axis=0)
    sizes, factor = model.weights * others, components.factors[mode]
    rows = factor.owned / factor.norms * components.weights[0] * np.sign(sizes) * reciprocal(np.abs(sizes))
    return np.asarray(rows, model.factors[mode].dtype)


def _check_slices(model: CPModel, job: Job, mode: int) -> None:
    shape, labels = job.data.shape, job.data.labels
    if len(shape) != len(model.shape):
        raise ShapeError(f"the new slices need all {len(model.shape)} modes; for one slice, give mode {mode} length 1")
    for other in (other for other in range(len(shape)) if other != mode):
        where = f"mode {other} ({model.mode_names[other]})" if model.mode_names else f"mode {other}"
        if shape[other] != model.shape[other]:
            raise ShapeError(
                f"{where} has length {shape[other]} in the new slices, but {model.shape[other]} in the model"
            )
        theirs, ours = (each[other] if each else None for each in (labels, model.labels))
        if theirs is not None and ours is not None and not np.array_equal(theirs, ours):
            raise ShapeError(f"{where} has other labels in the new slices than in the model, or another order")
