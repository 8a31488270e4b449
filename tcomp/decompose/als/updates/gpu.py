"""The update of one mode's factor on a GPU, by cuBLAS and cuSOLVER.

The host forms the normal matrices and checks their inverses. Only such small matrices cross to or from the GPU.
"""

import numpy as np

from tcomp.decompose.als.state import AlsFactors, as_matrices, cross_products, gram, reciprocal
from tcomp.decompose.als.updates.factor_update import FactorUpdate
from tcomp.decompose.factors import Place
from tcomp.decompose.job import Job
from tcomp.runtime.cuda.arrays import to_device, to_host
from tcomp.runtime.cuda.device import library
from tcomp.tensor.arrays import Array


class GpuUpdate(FactorUpdate):
    """Like `InverseUpdate`. A panel's normal matrix has a block per model, so one batched call inverts them all."""

    def __init__(self, job: Job, state: AlsFactors, mode: int) -> None:
        super().__init__(job, state, mode)
        self.mttkrp, self._folded = job.backend.zeros(self.factor.shape, job.data.dtype), []

    def _solve(self) -> None:
        state, cupy = self._state, library()
        unscale = reciprocal(state.norms[self._others].prod(axis=0)) * state.panels.used
        scales = unscale[:, :, None] * state.panels.together
        normals = state.grams[self._others].prod(axis=0) * scales * unscale[:, None, :]
        np.einsum("prr->pr", normals)[...] = 1 + self._ridges
        scales *= ((unscale > 0) / self._expected)[:, None, :]

        sent_normals, sent_scales = to_device(normals), to_device(scales)
        inverses = cupy.linalg.inv(sent_normals)
        for place in self._doubtful(normals, to_host(inverses)):
            inverses[place.block] = self._pseudo_inverse(to_device(normals[place.block]))
        right = cupy.where(sent_scales != 0, inverses * sent_scales, 0.0).astype(self.factor.dtype, copy=False)
        cupy.matmul(as_matrices(self.mttkrp), as_matrices(right), out=as_matrices(self.factor))

        state.grams[self._mode] = gram(self.factor)
        if self._last:
            self.inner[...] = cross_products(self.mttkrp, self.factor).diagonal(0, 1, 2)

    def _doubtful(self, normals: Array, inverses: Array) -> list[Place]:
        """Return the places of models whose inverse is unreliable. cuBLAS returns garbage for a singular panel."""
        panels = self._state.panels
        with np.errstate(all="ignore"):
            misses = np.abs(normals @ inverses - np.eye(panels.width)).max(axis=1)
            trace, inverse_trace = (panels.totals(np.abs(each.diagonal(0, 1, 2))) for each in (normals, inverses))
            # The product of the traces bounds the condition number.
            sound = (trace * inverse_trace * self._tiny <= 0.1) & (panels.totals(misses) < 1e-6)
        return [place for place, trusted in zip(panels.places.values(), sound, strict=True) if not trusted]

    def _pseudo_inverse(self, normal: Array) -> Array:
        values, vectors = library().linalg.eigh(normal)
        values = to_host(values)
        kept = np.where(values > self._tiny * max(values[-1], 0), values, 0)
        inverse: Array = (vectors * to_device(reciprocal(kept))) @ vectors.swapaxes(0, 1)
        return inverse
