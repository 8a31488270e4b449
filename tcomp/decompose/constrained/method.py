"""Least squares with constraints, fixed modes, biases or shared factors, as a `Method`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tcomp.api.options import Options
from tcomp.decompose.als.defaults import accelerates_unasked
from tcomp.decompose.als.method import ALS
from tcomp.decompose.als.state import Move, reciprocal
from tcomp.decompose.als.sweep import EXPECTED_SWEEPS
from tcomp.decompose.checkpoint import SavedState, State
from tcomp.decompose.constrained.components import Components
from tcomp.decompose.constrained.factor import column_products
from tcomp.decompose.constrained.reduced import Reduced
from tcomp.decompose.constrained.settings import Structure
from tcomp.decompose.in_turn import InTurn
from tcomp.decompose.job import Job
from tcomp.decompose.method import Method, Model, Run
from tcomp.decompose.result import described_model
from tcomp.decompose.starts.initial import initial_factors
from tcomp.errors import UnsupportedError
from tcomp.models.constraints import Constraints
from tcomp.models.cp import CPModel
from tcomp.tensor.arrays import Array


def method_for(constraints: object, fixed: Any, bias: object, job: Job) -> Method[CPModel]:
    """Plain ALS solves for non-negative rows exactly, and many models at once, so it takes the jobs that it can."""
    structure = Structure.of(job, constraints, fixed, bias)
    if structure.is_only_nonneg:
        return ALS(replace(job, nonneg=tuple(mode for mode, own in enumerate(structure.constraints) if own.nonneg)))
    if job.line_search:
        raise UnsupportedError("constraints, fixed and bias do not work with line_search")
    return ConstrainedALS(job, structure)


def working_bytes(job: Job, width: int, constraints: Sequence[Constraints]) -> int:
    """Count the factors with their duals and products, and one update's arrays. A row may have a matrix of its own."""
    held, total = job.ownership.held, 0
    masked = {mode for data, modes, _ in job.parts if data.mask is not None for mode in modes}
    # Rows that are tied together are solved all at once, and not in blocks.
    tied = max((held[mode] for mode in masked if constraints[mode].ties_rows), default=0)
    for data, modes, _ in job.parts:
        total += sum(held[mode] for mode in modes) * (6 * width + (data.mask is not None) * width * width)
    return 8 * (total + max(held) * 12 * width + tied * 6 * width * width)


class Alternating(InTurn[Model]):
    """Updates each factor in turn. A subclass says what model its components make."""

    def __init__(self, job: Job, structure: Structure, settings: dict[str, object]) -> None:
        nonneg = tuple(mode for mode, own in enumerate(structure.constraints) if own.nonneg or own.simplex)
        job = replace(job.in_range(), nonneg=nonneg, accelerate=job.accelerate or accelerates_unasked(job))
        super().__init__(job, {"update_order": job.order, **structure._asdict(), **settings})
        width = max(job.ranks) + structure.bias * (len(job.order) + 1)
        self._reduced = Reduced(job, structure)
        working = working_bytes(self._reduced.job, width, structure.constraints)
        job.check_fits(needed := working + 8 * sum(job.ownership.owned) * width * (1 + len(job.ranks)))
        self.structure, self.options = structure, Options(runs=EXPECTED_SWEEPS * len(job.ranks)) | job.options
        self.options["memory_limit"] = job.budget.left - needed + working // 4

    def prepare(self, run: Run) -> None:
        self.components = model = Components(self._reduced.job, self.structure, run.rank)
        self._norms = model.emphasis * [part.data.norm for part in self.job.parts]
        self.unit, self.norm, self.yardstick = model.unit, math.hypot(*self._norms), math.hypot(*model.norms)
        self._outputs = {mode: model.outputs(mode) for mode in model.order}
        self._sweep = self.compiled()

    def compiled(self) -> Callable[[], object]:
        model, out = self.components, {name: array for own in self._outputs.values() for name, array in own.items()}
        updates = {mode: partial(self.update, mode) for mode in model.order}
        pairings = {mode: partial(lambda pairs, _: pairs, own.pairs) for mode, own in enumerate(model.factors)}
        return model.writer().sweep(updates, self.options, pairings)._repeater(out)

    def begin(self, run: Run) -> None:
        start = self._reduced.restricted(initial_factors(self.job, run, "float64", self.job.budget))
        self.components.begin(start, self.first_weights(run.rank))

    def first_weights(self, rank: int) -> Array:
        return np.zeros(rank) if isinstance(self.job.init, str) else self.job.init.weights

    def update(self, mode: int, *products: Array) -> Array:
        for product, buffer in zip(products, self._outputs[mode].values(), strict=True):
            if not np.may_share_memory(product, buffer):  # Generated kernels write it in place.
                buffer[...] = product
        self.components.update(mode, Move() if mode in self.components.last else self._move)
        return self.components.factors[mode].matrix

    def sweep(self, move: Move) -> tuple[float, float]:
        """The warm-up begins without `l1`, which would empty the columns of a random start."""
        self._move, self.components.l1_norms = move, self._norms * (not move.separates)
        self._sweep()
        return float(self.components.errors.sum()), self.components.penalty()

    def fault(self) -> str | None:
        return self.components.fault()

    def arrays(self) -> State:
        return self._reduced.with_all_rows(self.components.arrays())

    def take(self, state: SavedState) -> None:
        self.components.take(state, self._reduced.kept)

    def standard_form(self) -> tuple[Array, list[Array]]:
        """Return each tensor's weights, and the factors. A fixed factor comes back as it was given."""
        model, (constraints, fixed, _), rank = self.components, self.structure, self.components.rank
        weights, factors = model.weights * model.to_user_scale()[:, None], [one.unit_columns for one in model.factors]
        for mode, (own, factor, users) in enumerate(zip(model.factors, factors, model.users, strict=True)):
            columns = factor[:, :rank]
            if mode in fixed and not isinstance(self.job.init, str):
                columns[...] = self.job.init.factors[mode]
                weights[users, :rank] *= reciprocal(np.sqrt(own.summed(column_products, columns, columns)))
            elif constraints[mode].simplex:
                weights[users, :rank] *= (sums := own.group.sum(columns.sum(axis=0)))
                columns /= sums
        self._settle_signs(weights[:, :rank], [factor[:, :rank] for factor in factors])
        order = model.ranking()
        weights, factors = weights[:, order], [factor[:, order] for factor in factors]
        return weights, self._reduced.restored(weights, factors, rank)

    def _settle_signs(self, weights: Array, factors: list[Array]) -> None:
        """Make the weights and each column's largest entry positive, where an unshared mode can absorb the change."""
        (constraints, fixed, _), parts = self.structure, self.job.parts
        signed = [mode for mode, own in enumerate(constraints) if mode not in fixed and not own.keeps_sign]
        users, absorbers = self.components.users, dict[int, int]()
        for user, part in enumerate(parts):
            if able := [mode for mode in part.modes if mode in signed and users[mode] == [user]]:
                absorbers[user], signs = able[-1], np.where(weights[user] < 0, -1, 1)
                factors[able[-1]] *= signs
                weights[user] *= signs
        for mode in signed:
            if mode not in absorbers.values() and absorbers.keys() >= set(users[mode]):
                sides = [side.max(axis=0, initial=0) for side in (factors[mode], -factors[mode])]
                above, below = self.job.data.group.max(np.array(sides))
                for flipped in (mode, *(absorbers[user] for user in users[mode])):
                    factors[flipped] *= np.where(above >= below, 1, -1)


class ConstrainedALS(Alternating[CPModel]):
    name = "constrained ALS"

    def __init__(self, job: Job, structure: Structure) -> None:
        super().__init__(job, structure, {})

    def model(self, run: Run) -> CPModel:
        ((weights,), factors), biases = self.standard_form(), self.components.width - run.rank
        fields = {"update_order": self.job.order, "_constraints": self.structure.constraints, "_biases": biases}
        return described_model(self.job, run, weights, factors, **fields)
