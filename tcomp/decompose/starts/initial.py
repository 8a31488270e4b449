"""The seed of each model, and the factors that it starts from."""

import numpy as np

from tcomp.decompose.budget import Budget
from tcomp.decompose.job import Job
from tcomp.decompose.method import Run
from tcomp.decompose.starts.svd import svd_factors
from tcomp.decompose.starts.uniform import random_factors
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.arrays import Array, aligned_copy


def model_seed(seed: int, rank: int, start: int) -> int:
    """Derive the seed of one model among many. It does not depend on which others are fitted."""
    return int(np.random.SeedSequence(seed, spawn_key=(rank, start)).generate_state(1)[0])


def initial_factors(job: Job, run: Run, dtype: str, budget: Budget) -> list[Array]:
    """Return the owned rows of a run's initial factors, unscaled. Those of a given `init` are not copied."""
    if not isinstance(job.init, str):
        return job.init.factors
    if job.init == "random":
        return random_factors(job.ownership.distribution, run.rank, run.seed or 0, dtype)
    factors = svd_factors(job.data, run.rank, run.seed or 0, job.nonneg, job.options, budget)
    return [factor.astype(dtype, copy=False) for factor in factors]


def peaks(factor: Array, group: ProcessGroup) -> Array:
    """Return the largest absolute value in each column, over all processes."""
    return group.max(np.asarray(np.abs(factor).max(axis=0, initial=0)))


def scaled_to_unit_peaks(factor: Array, dtype: str, group: ProcessGroup) -> Array:
    """Return a copy with each column scaled by a power of two, so that its largest absolute value is in [1, 2)."""
    scale = np.ldexp(1.0, np.frexp(peaks(factor, group))[1] - 1)
    return aligned_copy(factor / scale, dtype)
