"""`parafac2`, by direct fitting (Kiers, ten Berge and Bro).

An iteration turns each slice towards the model, and then updates a CP model of the turned slices. All the work on the
slices is done by kernels that see them as one matrix.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np

from tcomp.api.functions import compile
from tcomp.api.options import Options
from tcomp.decompose.als.state import Move
from tcomp.decompose.arguments import Callback, best_of
from tcomp.decompose.budget import Budget
from tcomp.decompose.checkpoint import SavedState, State
from tcomp.decompose.constrained.method import Alternating
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.data.fingerprints import checksum
from tcomp.decompose.data.observed import observe
from tcomp.decompose.data.parts import Part, Parts
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.decompose.driver import decompose
from tcomp.decompose.job import Job
from tcomp.decompose.method import Decomposition, Run
from tcomp.decompose.parafac2.procrustes import procrustes
from tcomp.decompose.parafac2.slices import stacked
from tcomp.decompose.result import narrowed, record
from tcomp.decompose.starts.svd import svd_factors
from tcomp.errors import OptionError
from tcomp.io.streams import StrPath
from tcomp.models.constraints import FREE
from tcomp.models.parafac2 import Parafac2Model, Projections
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.arrays import Array, aligned_copy, aligned_zeros
from tcomp.tensor.sparse_tensor import SparseTensor

# X holds all slices, In(k,n) is 1 where its row n is in slice k, and P holds the slices' projections.
# D is A times the weights.
_TURNING = """
    W(n,r)   = X(n,j) * C(j,r)
    Q(n,s)   = In(k,n) * D(k,r) * W(n,r) * B(s,r)
    P        = call turn(Q)
"""
# Dense turned slices Y are smaller than the data, so several CP sweeps over them cost less than the turns they save.
_SEVERAL_SWEEPS = (
    """
    Y(k,s,j) = In(k,n) * P(n,s) * X(n,j)
"""
    + 4
    * """
    M0(k,r)  = Y(k,s,j) * B(s,r) * C(j,r);  A = call update0(M0)
    M1(s,r)  = Y(k,s,j) * A(k,r) * C(j,r);  B = call update1(M1)
    M2(j,r)  = Y(k,s,j) * A(k,r) * B(s,r);  C = call update2(M2)
"""
)
# A single sweep need not form them, and so sparse data stays sparse. Here Y is each turned slice times C.
_ONE_SWEEP = """
    Y(k,s,r) = In(k,n) * P(n,s) * W(n,r)
    M0(k,r)  = Y(k,s,r) * B(s,r);  A = call update0(M0)
    M1(s,r)  = Y(k,s,r) * A(k,r);  B = call update1(M1)
    V(n,r)   = In(k,n) * A(k,r) * P(n,s) * B(s,r)
    M2(j,r)  = X(n,j) * V(n,r);    C = call update2(M2)
"""
_FAINT = 1e-6  # A component that a slice lacks gets this weight in D, so that it is turned to where it could return.


def parafac2(
    slices: Any,
    rank: int,
    *,
    starts: int = 1,
    seed: int | None = None,
    init: Any = None,
    max_iters: int | None = None,
    tol: float | None = None,
    accelerate: bool | None = None,
    nonneg: bool | Iterable[int | str] = False,
    constraints: Any = None,
    checkpoint: StrPath | None = None,
    callback: Callback | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> Parafac2Model:
    """Fit a PARAFAC2 model to matrices that have the same columns, and any numbers of rows.

    `slices` is a list or a dict of sparse or dense matrices, or a tensor with the modes (slice, row, column).
    `nonneg` and `constraints` are for modes 0 and 2, the slices and the columns. The best of `starts` fits is returned.
    The other arguments are those of `cp_als`.
    """
    given = dict(locals())
    kind = Decomposition(DirectFit.name, partial(DirectFit, constraints), ["nonneg"], _observe)
    if isinstance(nonneg, bool | np.bool_) and nonneg:
        given["nonneg"] = [0, 2]
    return decompose(kind, slices, partial(best_of, rank, starts), given, options).best


def _observe(slices: Any, given: Mapping[str, Any], options: Options, group: ProcessGroup, budget: Budget) -> Parts:
    matrix, stacking, labels = stacked(slices, given["rank"], budget)
    data = observe(matrix, dtype=options.get("dtype"), budget=budget)
    shape = len(stacking.heights), int(given["rank"]), matrix.shape[1]
    budget.hold(40 * len(stacking.rows) * (1 + shape[1]) + 16 * shape[0] * shape[1] ** 2, "the slices' projections")
    return Parts((Part(data, (0, 1, 2)),), RowOwnership(shape, shape), labels, (0, 1, 2), stacking=stacking)


class DirectFit(Alternating[Parafac2Model]):
    name = "PARAFAC2"

    def __init__(self, constraints: Any, job: Job) -> None:
        assert job.several and job.several.stacking
        stacking = job.several.stacking
        by_mode = constraints if isinstance(constraints, Mapping) else {0: constraints, 2: constraints}
        if (structure := Structure.of(job, by_mode, None, False)).constraints[1] != FREE:
            raise OptionError("mode 1 differs from slice to slice, so only modes 0 and 2 can be constrained")
        super().__init__(job, structure, {"division into slices": checksum(*stacking)})
        self._stacking, count = stacking, len(stacking.rows)
        shape = len(stacking.heights), count
        self._membership = SparseTensor([stacking.slices, np.arange(count)], np.ones(count, job.data.dtype), shape)

    def compiled(self) -> Callable[[], object]:
        job, model = self.job, self.components
        A, B, C = (factor.matrix for factor in model.factors)
        self._projections = aligned_copy(
            np.random.default_rng(0).random((job.data.shape[0], model.rank)) - 0.5, A.dtype.name
        )
        self._weighted, targets = np.zeros_like(A), aligned_zeros(self._projections.shape, A.dtype.name)
        nearest = procrustes(targets, self._projections, self._stacking.starts, job.machine)

        def turn(found: Array) -> Array:
            if not np.may_share_memory(found, targets):
                targets[...] = found
            nearest()
            return self._projections

        operands: dict[str, object] = {
            "X": job.data.values,
            "In": self._membership,
            "A": A,
            "B": B,
            "C": C,
            "D": self._weighted,
        }
        operands |= {"P": self._projections, "turn": turn, **{f"update{n}": partial(self.update, n) for n in range(3)}}
        out = {"Q": targets, **{f"M{mode}": factor.product for mode, factor in enumerate(model.factors)}}
        is_repeated = job.accelerate and not job.data.is_sparse
        formats = dict.fromkeys([*out, "W", "Y", *["V"] * (not is_repeated)], "dense")
        options = self.options | {"dtype": A.dtype, "formats": formats}
        source = _TURNING + (_SEVERAL_SWEEPS if is_repeated else _ONE_SWEEP)
        model.extrapolated.clear()  # The factors step on together, before the slices are turned.
        return compile(source, operands, outputs=out, **options)._repeater(out)

    def begin(self, run: Run) -> None:
        """All slices start with equal weights, which keeps their signs alike."""
        job, rank, generator = self.job, run.rank, np.random.default_rng(run.seed)
        if not isinstance(job.init, str):
            return super().begin(run)
        C = generator.random((job.data.shape[1], rank))
        if job.init == "svd":
            C = svd_factors(job.data, rank, run.seed or 0, [1] * (2 in job.nonneg), job.options, job.budget)[1]
        self.components.begin([np.ones((job.ownership.shape[0], rank)), np.eye(rank), C], np.ones(rank) * self.unit)
        self.components.weights[...] = self.norm / rank

    def sweep(self, move: Move) -> tuple[float, float]:
        A, B, C = self.components.factors
        for factor in (A, B, C) if self.job.accelerate else ():
            factor.step_on(move.step)
        (weights,), rows = self.components.weights, A.matrix
        # Weights that change sign are the usual cause of a poor optimum, so the warm-up allows none.
        if move.ridge or move.separates:
            rows = np.abs(rows)
        if A.wanted != FREE:
            rows = np.where(rows, rows, _FAINT * np.abs(rows).max(axis=0))
        np.multiply(
            rows, np.where(weights, weights, _FAINT * self.norm) / (A.norms * B.norms * C.norms), out=self._weighted
        )
        return super().sweep(move)

    def model(self, run: Run) -> Parafac2Model:
        """A slice's row of A and its projection can change sign together, so the row is given a positive sum."""
        job, ((weights,), (A, B, C)) = self.job, self.standard_form()
        signs = np.where((A @ weights < 0) & (self.structure.constraints[0] == FREE), -1, 1).astype(job.data.dtype)
        projections = Projections(self._projections * signs[self._stacking.slices, None], self._stacking)
        factors = [factor.astype(job.data.dtype) for factor in (A * signs[:, None], B, C)]
        return Parafac2Model(narrowed(weights, job.data.dtype), factors, projections, **record(job, run))

    def arrays(self) -> State:
        return {**super().arrays(), "projections": self._projections}

    def take(self, state: SavedState) -> None:
        super().take(state)
        self._projections[...] = state.array("projections")
