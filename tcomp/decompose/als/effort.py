"""How costly a model's sweeps are, which decides the techniques that pay for it."""

from tcomp.decompose.job import Job

_COSTLY = 4e7  # multiplications in a sweep
_ENTRIES_A_ROW, _WORTH_A_PASS = 100, 200_000  # With this many entries, a pass over a factor is lost in a sweep.
_LARGEST_JUMPING = 1 << 16  # entries of the factors
_MOST_UNKNOWNS = 432  # in the equations of a jump, whose time grows with the cube of this


def work_of(job: Job, rank: int) -> int:
    """Count roughly the multiplications of one sweep."""
    shape = job.ownership.shape
    return (job.entries * len(job.parts[0].modes) + sum(shape) * rank) * rank


def is_costly(job: Job, rank: int) -> bool:
    """A costly run has a short warm-up."""
    return work_of(job, rank) >= _COSTLY


def repays_float32(job: Job, rank: int) -> bool:
    """Whether saving a third of most sweeps, which then take 4 ms or more, outweighs making a second set of kernels."""
    return work_of(job, rank) >= 2 * _COSTLY


def makes_jumps(job: Job, rank: int) -> bool:
    """Whether Gauss-Newton jumps are tried. They are for small models with no constraint or penalty."""
    data, order = job.data, len(job.order)
    is_free = data.mask is None and not job.nonneg and not job.reg and data.dtype == "float64"
    is_small = sum(data.ownership.shape) * rank <= _LARGEST_JUMPING and order * rank * rank <= _MOST_UNKNOWNS
    return job.accelerate and is_free and is_small and rank > 1 and order > 2 and not is_costly(job, rank)


def extrapolated_modes(job: Job) -> tuple[int, ...]:
    """The last mode stays as it was solved until the error is known, so extrapolating it takes a pass of its own."""
    if not job.accelerate:
        return ()
    last = job.order[-1]
    is_brief = job.entries >= max(_ENTRIES_A_ROW * job.data.ownership.shape[last], _WORTH_A_PASS)
    return job.order if is_brief and job.data.mask is None and last not in job.nonneg else job.order[:-1]
