"""Sampled ALS as a `Method`. The sampled iterations make the start, and exact sweeps give the model and its fit."""

import math
from dataclasses import replace

from tcomp.arguments import whole_number
from tcomp.decompose.als.method import ALS
from tcomp.decompose.als.sampled.stage import sampled_factors
from tcomp.decompose.als.state import Columns
from tcomp.decompose.job import Job
from tcomp.decompose.method import Outcome, Queue, Run
from tcomp.errors import OptionError, UnsupportedError
from tcomp.tensor.sparse_tensor import SparseTensor
from tcomp.tensor.statistics import Estimated, Prefix
from tcomp.tensor.storage import Pattern

_EXACT_SWEEPS = 2


class SampledALS(ALS):
    """It fits one model."""

    name = "sampled ALS"

    def __init__(self, samples: object, job: Job) -> None:
        if not isinstance(tensor := job.data.values, SparseTensor):
            raise UnsupportedError("samples= is for sparse tensors; leave it out to fit a dense one")
        if not isinstance(job.init, str) or job.init != "random":
            raise OptionError("sampled ALS makes its own start; leave out init or samples")
        self._samples = whole_number("samples", samples, job.ranks[0])
        job = replace(job, automatic=job.automatic - {"init"})  # The sampled iterations include the warm-up.
        if job.automatic >= {"max_iters", "tol"}:
            data, automatic = replace(job.data, values=_unmeasured(tensor)), job.automatic - {"max_iters", "accelerate"}
            job = replace(job, data=data, max_iters=_EXACT_SWEEPS, automatic=automatic)
        super().__init__(job)
        self.settings |= {"method": "sampled als", "number of samples": self._samples}

    def start(self, queue: Queue) -> None:
        for rank in list(queue.by_rank):
            run = queue.pop(rank)
            self.running[run.number] = run

    def step(self) -> list[Outcome]:
        """The first step samples before it sweeps, so that the history counts that time."""
        (run,) = self.running.values()
        if not run.history:
            self._add_sampled(run)
        return super().step()

    def _add_sampled(self, run: Run) -> None:
        data = self.job.data
        assert isinstance(data.values, SparseTensor)
        factors = sampled_factors(self.job, data.values._entries, run.rank, self._samples, run.seed or 0)
        factors = [factor.astype(data.dtype, copy=False) for factor in factors]
        place = self._batch.panels.find(run.rank)  # The batch is built only now that the indexes have been freed.
        assert place
        self._add(run, place, Columns.starting(factors, data))


class _Bounds(Estimated):
    """Statistics with as many fibres as there could be, so that a plan's memory is not underestimated."""

    def fibres(self, prefix: Prefix) -> float:
        return min(self.count, math.prod(-(-self.shape[axis] >> shift) for axis, shift in prefix))


def _unmeasured(tensor: SparseTensor) -> SparseTensor:
    """Return the tensor with statistics that follow from its shape. Measuring takes longer than a few sweeps do."""
    pattern, slices = Pattern(tensor._entries), {axis: min(size, tensor.nnz) for axis, size in enumerate(tensor.shape)}
    pattern.statistics = _Bounds(tensor.nnz, slices, tensor.shape)
    return SparseTensor._of(tensor._entries, tensor.labels, pattern)
