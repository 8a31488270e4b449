"""How much memory ALS takes, apart from the plan of its sweep."""

import numpy as np

from tcomp.decompose.als.effort import extrapolated_modes, makes_jumps
from tcomp.decompose.job import Job


def product_bytes(job: Job, width: int) -> int:
    """Return the bytes of one panel's MTTKRPs and, with missing data, of its per-row normal matrices."""
    data = job.active
    columns = width + (data.mask is not None) * width * (width + 1) // 2
    return sum(data.shape) * columns * np.dtype(data.dtype).itemsize


def panel_bytes(job: Job, width: int) -> int:
    """Return the bytes that ALS holds for one panel while it iterates, temporary arrays included."""
    data, products = job.active, product_bytes(job, width)
    longest = max(data.shape) * width * np.dtype(data.dtype).itemsize
    widened = 2 * longest * (data.dtype == "float32")  # A Gram matrix is formed in float64.
    size = 2 * products + (3 * len(data.shape) + 7) * width * width * 8 + widened
    if job.nonneg:  # The old factor is kept in case the constraint zeroes a column.
        size += longest
    # The solved factors are kept beside the extrapolated ones.
    size += sum(data.shape[mode] for mode in extrapolated_modes(job)) * width * np.dtype(data.dtype).itemsize
    if any(makes_jumps(job, rank) for rank in set(job.ranks)):  # The model before a jump is kept.
        size += factor_bytes(job, width)
    if job.line_search:  # The trial point has factors and products of its own.
        size += 2 * products + longest
    if job.checkpoint is not None:
        size += (2 + 2 * job.accelerate) * factor_bytes(job, width)
    return size


def factor_bytes(job: Job, columns: int) -> int:
    return sum(job.data.shape) * columns * np.dtype(job.data.dtype).itemsize


def _model_bytes(job: Job) -> int:
    """Return the bytes of the finished models, and of one on its way into or out of the panels."""
    ranks, rank = job.ranks, max(job.ranks)
    # That one is copied twice if its rows or columns have to be gathered or converted.
    copies = 1 + bool(job.occupied.rows or len(ranks) > 1 or job.data.dtype == "float32")
    return factor_bytes(job, sum(ranks) - rank) + copies * factor_bytes(job, rank) + 8 * sum(job.data.shape)


def least_memory(job: Job) -> int:
    return _model_bytes(job) + panel_bytes(job, max(job.ranks))


def spare_memory(job: Job) -> int:
    """Return the bytes left for the panels and the sweep's plan. Raises if not even one panel fits."""
    job.check_fits(least_memory(job))
    return job.budget.left - _model_bytes(job)
