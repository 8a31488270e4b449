"""The update of a factor whose rows share one normal matrix and are not tied together, in one pass over memory."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tcomp.decompose.als.updates.dense import DenseUpdate, Extrapolation
from tcomp.decompose.constrained import admm
from tcomp.decompose.constrained.fused_admm import FusedADMM, Splitting
from tcomp.ir.machine import Machine
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.arrays import Array


class Measures(NamedTuple):
    """What the pass has found out about the new columns, over all processes. An emptied one has the length 0."""

    lengths: Array
    gram: Array
    magnitudes: Array | None


@dataclass
class OnePass:
    """Without a `splitting`, `owned` holds the product before an update. `solved` is for the extrapolation."""

    owned: Array
    solved: Array
    splitting: Splitting | None
    machine: Machine
    group: ProcessGroup

    def __post_init__(self) -> None:
        width = self.owned.shape[1]
        self._right, self._gram = np.zeros((2, 1, width, width))
        self._inner, self._steps = np.zeros((2, 1, width))
        self._updates: dict[bool, DenseUpdate] = {}

    def inner(self) -> Array:
        """Return each column's inner product with its product, from the last update that did not extrapolate."""
        return np.asarray(self.group.sum(self._inner[0].copy()))

    def solve(self, system: Array, scales: Array, old_sizes: Array, new_sizes: Array, step: float | None) -> Measures:
        """The unknowns are the columns times `old_sizes` before this, and times `new_sizes` after it."""
        update = self._update(extrapolates=step is not None)
        if isinstance(update, FusedADMM):
            ties = admm.positive(system.diagonal())
            split = admm.Step.of(system, ties, 1)
            self._right[...] = scales[:, None] * split.inverse / new_sizes
            update.prepare(split, ties, old_sizes, new_sizes)
        else:
            self._right[...] = admm.unconstrained(system, np.diag(scales)) / new_sizes
        self._steps[...] = step or 0
        update()
        gram = self.group.sum(self._gram[0])
        if not isinstance(update, FusedADMM):
            return Measures(np.sqrt(gram.diagonal()), gram, None)
        as_solved, as_stored = self.group.sum(update.magnitudes())
        return Measures(np.sqrt(gram.diagonal()) * (as_solved > 0), gram, as_stored)

    def _update(self, extrapolates: bool) -> DenseUpdate:
        if extrapolates not in self._updates:
            how = Extrapolation(self.solved[None], self._steps) if extrapolates else None
            common = self.owned[None], self._right, self._gram, None if extrapolates else self._inner, self.machine, how
            self._updates[extrapolates] = FusedADMM(self.splitting, *common) if self.splitting else DenseUpdate(*common)
        return self._updates[extrapolates]
