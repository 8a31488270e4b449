"""The rows that new slices would have in one mode of a model, whose other modes stay as they are."""

import math
from collections.abc import Mapping
from dataclasses import replace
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
from tcomp.decompose.data.blocks import is_dense
from tcomp.decompose.job import Job
from tcomp.errors import ShapeError, UnsupportedError
from tcomp.models.constraints import FREE
from tcomp.models.cp import CPModel
from tcomp.processes.group import ALONE
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import are_equal, described_mode

_LIMITS = Limits(steps=20_000, tolerance=1e-12)


def new_rows(model: CPModel, X: Any, which: int | str, given: Mapping[str, Any], options: Options) -> Array:
    if model.loss_name != "gaussian":
        raise UnsupportedError(f"transform is for least squares, and this model's loss is {model.loss_name!r}")
    mode = mode_number(which, len(model.shape), model.mode_names, "mode")
    settings = {
        **given,
        "absent": given["absent"] or ("zero" if is_dense(X) else model._absent),
        "max_iters": 1,
        "tol": 0,
        "reg": model.reg,
    }
    job = Job.of(X, one_model(model.rank - model._biases), settings, Options(dtype="float64") | options, ALONE)
    _check_slices(model, job, mode)
    # A dead component must not take a part of the new slices, since its weight of 0 could not give that back.
    is_live = model.weights != 0
    is_live[model.rank - model._biases :] = True
    is_live[0] |= np.count_nonzero(is_live) == model._biases
    live = replace(model, weights=model.weights[is_live], factors=[factor[:, is_live] for factor in model.factors])
    rows = np.zeros((job.data.shape[mode], model.rank), np.result_type(model.factors[mode], np.float32))
    rows[:, is_live] = _solved(live, job.in_range(), mode)
    return rows


def _solved(model: CPModel, job: Job, mode: int) -> Array:
    # What ties the old rows to each other, by their sum or their inner products, says nothing of new ones.
    own, rank = model._constraints[mode] if model._constraints else FREE, model.rank - model._biases
    own = own._replace(nonneg=own.nonneg or own.simplex, simplex=False, orthogonal=False)
    constraints = tuple(own if other == mode else FREE for other in range(len(model.shape)))
    job.check_fits(working_bytes(job, model.rank, constraints))
    components = Components(job, Structure(constraints, (), bool(model._biases)), rank)
    # The model's own data sets the scale of `l1`, so that a slice gets the same row in any company.
    norm = math.sqrt(model.loss) / (1 - model.fit) if model.loss and model.fit is not None and model.fit < 1 else 0.0
    components.l1_norms = np.array([norm / job.data.scale])
    components.ridges[:rank] += _inherited_ridges(model, mode, rank, norm)

    start = [np.asarray(factor, np.float64) for factor in model.factors]
    start[mode] = np.repeat(start[mode][:1], job.data.shape[mode], axis=0)  # The constant columns keep their values.
    start[mode][:, components.factors[mode].free] = 0
    components.begin(start, np.asarray(model.weights, np.float64))
    components.writer().products(mode, Options(runs=1) | job.options)(out=components.outputs(mode))
    components.update(mode, Move(), _LIMITS)
    sizes = model.weights * math.prod(np.linalg.norm(factor, axis=0) for factor in start[:mode] + start[mode + 1 :])
    weights = components.weights[0] * job.data.scale * np.sign(sizes) * reciprocal(np.abs(sizes))
    return np.asarray(components.factors[mode].unit_columns * weights)


def _inherited_ridges(model: CPModel, mode: int, rank: int, norm: float) -> Array:
    """The other modes' penalties grow with the weights, so they shrank the old rows. New ones must shrink alike."""
    lengths, ridges = [np.linalg.norm(factor[:, :rank], axis=0) for factor in model.factors], np.zeros(rank)
    sizes = np.abs(model.weights[:rank] * math.prod(lengths))
    for other, own in enumerate(model._constraints):
        if other != mode:
            columns = model.factors[other][:, :rank] * reciprocal(lengths[other])
            ridges += own.ridge + own.smooth * np.square(np.diff(columns, axis=0)).sum(axis=0)
            ridges += own.l1 * norm * np.abs(columns).sum(axis=0) * reciprocal(sizes)
    return ridges


def _check_slices(model: CPModel, job: Job, mode: int) -> None:
    shape, labels = job.data.shape, job.data.labels
    if len(shape) != len(model.shape):
        raise ShapeError(f"the new slices need all {len(model.shape)} modes; for one slice, give mode {mode} length 1")
    names, known = job.data.mode_names or (), model.mode_names or ()
    if any(name in known and name != own for name, own in zip(names, known, strict=False)):
        raise ShapeError(f"the new slices have the modes {names}, but the model has {known}; transpose them")
    for other in (other for other in range(len(shape)) if other != mode):
        where = described_mode(other, model.mode_names)
        if shape[other] != model.shape[other]:
            raise ShapeError(
                f"{where} has length {shape[other]} in the new slices, but {model.shape[other]} in the model"
            )
        theirs, ours = (each[other] if each else None for each in (labels, model.labels))
        if theirs is not None and ours is not None and not are_equal(np.asarray(theirs), np.asarray(ours)):
            raise ShapeError(f"{where} has other labels in the new slices than in the model, or another order")
