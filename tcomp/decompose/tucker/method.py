"""`tucker`, by higher-order orthogonal iteration (De Lathauwer, De Moor and Vandewalle)."""

import math
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from functools import partial
from numbers import Integral, Real
from typing import Any, Unpack

import numpy as np

from tcomp.api.options import Options
from tcomp.arguments import whole_number
from tcomp.decompose.als.state import Move
from tcomp.decompose.arguments import Callback, best_of
from tcomp.decompose.budget import Budget
from tcomp.decompose.checkpoint import ByRow, SavedState, State
from tcomp.decompose.data.observed import storage_order
from tcomp.decompose.data.observing import observe_one
from tcomp.decompose.data.parts import Parts
from tcomp.decompose.distributed.row_exchange import RowExchange
from tcomp.decompose.driver import decompose
from tcomp.decompose.in_turn import InTurn
from tcomp.decompose.job import Job
from tcomp.decompose.method import Decomposition, Run
from tcomp.decompose.result import narrowed, record
from tcomp.decompose.starts.initial import initial_factors
from tcomp.decompose.tucker.chains import Chains
from tcomp.decompose.tucker.hosvd import hosvd
from tcomp.decompose.tucker.subspace import Unfolding, is_short, leading_vectors, orthonormal, spectrum
from tcomp.errors import MemoryLimitError, OptionError, ShapeError
from tcomp.io.streams import StrPath
from tcomp.models.tucker import TuckerModel
from tcomp.processes.group import ProcessGroup
from tcomp.processes.helpers import CHUNK, by_chunks
from tcomp.runtime.blas import blas_threads
from tcomp.tensor.arrays import Array, aligned_copy
from tcomp.tensor.labels import described_mode

_KRYLOV_STEPS = 1
_ROUNDINGS = 1000  # An error of fewer has too few correct digits.
_LEAST_TOLERANCE = 1e-7  # Singular values come from Gram matrices, which lose smaller ones in rounding.


def tucker(
    X: Any,
    ranks: int | Iterable[int] | float,
    *,
    starts: int = 1,
    seed: int | None = None,
    init: Any = None,
    max_iters: int | None = None,
    tol: float | None = None,
    checkpoint: StrPath | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    comm: Any = None,
    **options: Unpack[Options],
) -> TuckerModel:
    """Fit a core tensor and a factor with orthonormal columns for each mode, to a sparse or dense tensor.

    `ranks` is the core's length in each mode, or one for all. For dense data it may be a fraction instead, and the
    core is then just large enough to keep the residual's norm within that fraction of the data's.
    `init` is "svd", "random", factor matrices or a model. The default is "svd" for dense data, and "random" for sparse
    data, where the first sweep is then a randomised HOSVD. The best of `starts` fits is returned.
    The other arguments are those of `cp_als`.
    """
    if isinstance(ranks, Mapping | Set):
        raise OptionError(f"ranks must be a list in the order of the modes, not a {type(ranks).__name__}")
    ranks = list(ranks) if isinstance(ranks, Iterable) and not isinstance(ranks, str) and np.iterable(ranks) else ranks
    given = dict(locals())
    kind = Decomposition(HOOI.name, partial(HOOI, ranks), ["several processes"], _observe)
    return decompose(kind, X, lambda: best_of(max(_listed(ranks), default=1), starts), given, options).best


def _listed(ranks: Any) -> list[int]:
    """A tolerance gives an empty list."""
    if isinstance(ranks, Real) and not isinstance(ranks, Integral):
        if not _LEAST_TOLERANCE <= float(ranks) < 1:
            raise OptionError(f"ranks must be whole numbers, or a tolerance from {_LEAST_TOLERANCE} to 1, not {ranks}")
        return []
    return [whole_number("each rank", rank, 1) for rank in (ranks if isinstance(ranks, list) else [ranks])]


def _observe(X: Any, given: Mapping[str, Any], options: Options, group: ProcessGroup, budget: Budget) -> Parts:
    found, ranks = observe_one(X, given, options, group, budget), _listed(given["ranks"])
    data, shape, is_list = found.parts[0].data, found.ownership.shape, isinstance(given["ranks"], list)
    if not ranks and not is_list:
        is_svd = given["init"] is None or (isinstance(given["init"], str) and given["init"] == "svd")
        if data.is_sparse or not is_svd:
            raise OptionError("a tolerance needs dense data and the default init; give the ranks instead")
        return found
    if len(ranks := ranks if is_list else ranks * len(shape)) != len(shape):
        raise ShapeError(f"ranks has {len(ranks)} items, but the tensor has {len(shape)} modes")
    for mode, (rank, length) in enumerate(zip(ranks, shape, strict=True)):
        if rank > length:
            name = described_mode(mode, data.mode_names)
            fitting = list(map(min, ranks, shape))
            raise ShapeError(f"{name} has length {length}, so its rank cannot be {rank}; try ranks={fitting}")
    return found._replace(ranks=tuple(ranks))


class HOOI(InTurn[TuckerModel]):
    """Each factor in turn becomes the leading left singular vectors of its chain."""

    name, is_steady = "Tucker", True

    def __init__(self, ranks: Any, job: Job) -> None:
        super().__init__(job := job.in_range(), {"ranks": _listed(ranks) or float(ranks)})
        order = len(job.ownership.shape)
        self._chains: Chains | None = None
        self._ranks = _listed(ranks) * (1 if isinstance(ranks, list) else order)
        self._allowed = 0.0 if self._ranks else (float(ranks) * job.data.norm) ** 2

    def prepare(self, run: Run) -> None:
        """A tolerance leaves the ranks open until the start is known, so `_take_on` does the work."""

    def begin(self, run: Run) -> None:
        job, self._chains = self.job, None  # An earlier model's chains make room for this one's start.
        if factors := self._from_hosvd(run):
            return self._take_on(factors)
        self._spare_memory(self._ranks)
        matrices = initial_factors(job, run, "float64", job.budget)
        factors = [matrix[:, :rank] for matrix, rank in zip(matrices, self._ranks, strict=True)]
        self._take_on([orthonormal(one, job.data.group) for one in factors] if isinstance(job.init, str) else factors)

    def _from_hosvd(self, run: Run) -> list[Array] | None:
        """It is the default for dense data, if its partial products fit in memory."""
        job, is_optional = self.job, "init" in self.job.automatic and bool(self._ranks)
        if (job.init == "svd" or "init" in job.automatic) and not job.data.is_sparse:
            with suppress(*[MemoryLimitError] * is_optional), blas_threads(job.machine.threads):
                return hosvd(job.data, self._ranks, self._allowed, run.seed or 0, job.budget)
        return None

    def _spare_memory(self, ranks: list[int]) -> int:
        """Set aside the factors, their copies during an update and in the models, and a few matrices like the core."""
        sizes = [length * rank for length, rank in zip(self.job.ownership.held, ranks, strict=True)]
        needed = 8 * (
            (1 + len(self.job.wanted)) * (sum(sizes) + math.prod(ranks)) + 4 * max(sizes) + 8 * math.prod(ranks)
        )
        self.job.budget.check(needed, f"a Tucker model of ranks {ranks}", "lower them")
        return self.job.budget.left - needed

    def _take_on(self, factors: list[Array]) -> None:
        job = self.job
        memory, ownership = self._spare_memory([factor.shape[1] for factor in factors]), job.ownership
        pads = [((0, held - len(factor)), (0, 0)) for held, factor in zip(ownership.held, factors, strict=True)]
        held = [aligned_copy(np.pad(factor, pad), job.data.dtype) for factor, pad in zip(factors, pads, strict=True)]
        self._held = held
        self._factors = [matrix[:count] for matrix, count in zip(held, ownership.owned, strict=True)]
        self._exchanges = [RowExchange(ownership, one, {mode: 0}, job.machine.target) for mode, one in enumerate(held)]
        for exchange in self._exchanges:
            exchange.expand()
        self._chains = Chains(job, held, self._update, memory)

    def _update(self, mode: int, chain: Unfolding, matrix: Array | None) -> None:
        factor, ownership = self._factors[mode], self.job.ownership
        if matrix is not None and is_short(ownership.shape[mode], chain.width):
            whole = matrix if chain.group.size == 1 else ownership.distribution.whole(mode, matrix, None)
            vectors = chain.group.broadcast(spectrum(Unfolding.whole(whole.T))[1])
            factor[...] = vectors[ownership.distribution.rows[mode], : factor.shape[1]]
        else:
            factor[...] = leading_vectors(chain, factor, _KRYLOV_STEPS)
        self._exchanges[mode].expand()
        if mode == len(self._factors) - 1:
            self._core = chain.projected(factor).T.reshape([one.shape[1] for one in self._factors])

    def sweep(self, move: Move) -> tuple[float, float]:
        """The factors are orthonormal, so the core has the model's norm. Near an exact fit, the two norms cancel."""
        assert self._chains
        self._chains()
        data, error = self.job.data, max(self.norm**2 - float(np.vdot(self._core, self._core)), 0.0)
        is_lost = error < _ROUNDINGS * np.finfo(data.dtype).eps * self.norm**2
        if data.group.any(is_lost) and isinstance(data.values, np.ndarray):
            error = data.group.sum(self._measured_error(data.values) if data.values.size else 0.0)
        return error, 0.0

    def _measured_error(self, tensor: Array) -> float:
        """Form the model a few slices at a time, and subtract it."""
        axes = storage_order(tensor)
        tensor, core = tensor.transpose(axes), self._core.transpose(axes).astype(tensor.dtype)
        first, *others = (self._held[axis] for axis in axes)

        def of_slices(rows: slice) -> float:
            slices = TuckerModel(core, [first[rows], *others])
            return float(np.square(slices.todense() - tensor[rows]).sum(dtype=np.float64))

        return sum(by_chunks(of_slices, len(tensor), 1 + CHUNK // tensor[0].size))

    def model(self, run: Run) -> TuckerModel:
        """Each column's largest entry is made positive."""
        core, factors = self._core * self.unit, []
        for mode, factor in enumerate(self._factors):
            above, below = self.job.data.group.max(np.array([one.max(axis=0, initial=0) for one in (factor, -factor)]))
            factors.append(factor * (signs := np.where(above >= below, 1, -1).astype(factor.dtype)))
            np.moveaxis(core, mode, -1)[...] *= signs
        return TuckerModel(narrowed(core, self.job.data.dtype), factors, **record(self.job, run))

    def arrays(self) -> State:
        ranks = self._core.shape
        padded = [np.pad(factor, ((0, 0), (0, max(ranks) - factor.shape[1]))) for factor in self._factors]
        return {"ranks": np.array(ranks), "factors": ByRow(np.vstack(padded))}

    def take(self, state: SavedState) -> None:
        padded = self.job.ownership.by_mode(state.rows("factors"))
        self._take_on([matrix[:, :rank] for matrix, rank in zip(padded, state.array("ranks"), strict=True)])
