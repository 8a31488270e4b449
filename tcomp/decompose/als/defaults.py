"""The values of the settings that the user left automatic.

A model's limits depend on the tensor and on its own rank alone. So it is fitted in the same way by `cp_als` and by
`cp_many`, on any machine and any number of processes.
"""

from dataclasses import replace
from typing import NamedTuple

from tcomp.decompose.als.effort import is_costly, repays_float32, work_of
from tcomp.decompose.als.footprint import least_memory
from tcomp.decompose.budget import sorting_bytes
from tcomp.decompose.job import Job
from tcomp.errors import OptionError
from tcomp.tensor.sparse_tensor import SparseTensor

_MOST_SWEEPS = 1000
_WORK_OF_A_RUN = 1e10  # multiplications, after which a run ends if it has had the usual number of sweeps
_GAIN_PER_WORK, _LEAST_GAIN, _MOST_GAIN = 1e-12, 1e-8, 2e-5
_WARM_UP, _SHORT_WARM_UP = 14, 8  # sweeps


class Limits(NamedTuple):
    warm_up: int
    max_iters: int
    tol: float


def limits_for(job: Job, rank: int) -> Limits:
    """A cheap run goes on for longer and to a finer tolerance, since that costs the user next to nothing."""
    work, max_iters, tol = work_of(job, rank), job.max_iters, job.tol
    if "max_iters" in job.automatic and tol:
        max_iters = min(max(int(_WORK_OF_A_RUN / work), max_iters), _MOST_SWEEPS)
    if "tol" in job.automatic:
        tol = min(max(work * _GAIN_PER_WORK, _LEAST_GAIN), _MOST_GAIN)
    warm_up = _SHORT_WARM_UP if is_costly(job, rank) else _WARM_UP
    is_wanted = "init" in job.automatic and job.accelerate and rank > 1 and max_iters >= 2 * warm_up
    return Limits(warm_up if is_wanted else 0, max_iters, tol)


def starts_in_float32(job: Job) -> bool:
    """A dense tensor would need a second copy, and models that share a batch would not be ready to change together.

    Where each row is solved by itself, the solves take most of the time, and they are in float64 in any case.
    """
    data = job.data
    is_allowed = job.accelerate and data.dtype == "float64" and job.options.get("dtype") is None
    gains = data.is_sparse and len(job.wanted) == 1 and data.mask is None and not job.nonneg
    return is_allowed and gains and repays_float32(job, job.ranks[0]) and data.suits("float32")


def accelerates_unasked(job: Job) -> bool:
    """A run from given factors stays plain, so that it can repeat another library's."""
    return "accelerate" in job.automatic and not job.line_search and isinstance(job.init, str) and job.backend.is_host


def with_acceleration(job: Job) -> Job:
    """A run that is short of memory stays plain."""
    if job.accelerate and job.line_search:
        raise OptionError("accelerate and line_search are two ways to take longer steps; choose one")
    if not accelerates_unasked(job):
        return job
    faster = replace(job, accelerate=True)
    values = job.active.values  # The sweep's plan needs room too, for a packed copy or for a partial product.
    for_plan = 2 * sorting_bytes(values) if isinstance(values, SparseTensor) else 2 * values.nbytes
    return job if job.data.group.any(least_memory(faster) + for_plan > job.budget.left) else faster
