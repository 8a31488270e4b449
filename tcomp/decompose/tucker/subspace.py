"""The leading left singular vectors of a matrix whose rows may come in blocks, or lie on several processes."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tcomp.processes.group import ALONE, ProcessGroup
from tcomp.processes.helpers import CHUNK, by_chunks
from tcomp.tensor.arrays import Array

_EXACT = 512  # Up to this many columns, the Gram matrix costs no more than a few Krylov steps.
_ROWS_PER_COLUMN = 8  # in a run of rows, so that the sum that it adds to is small beside it


class Unfolding(NamedTuple):
    """This process's rows of a matrix. Each call of `blocks` gives them all again, each block with its first row."""

    blocks: Callable[[], Iterable[tuple[int, Array]]]
    width: int
    group: ProcessGroup = ALONE

    @classmethod
    def whole(cls, matrix: Array, group: ProcessGroup = ALONE) -> "Unfolding":
        return cls(lambda: [(0, matrix)], matrix.shape[1], group)

    def _by_runs(self, function: Callable[[slice, Array], Array], columns: int) -> list[Array]:
        size = max(2 * CHUNK // self.width, _ROWS_PER_COLUMN * columns)

        def of_block(first: int, block: Array) -> list[Array]:
            def of_run(run: slice) -> Array:
                return function(slice(first + run.start, first + run.stop), block[run].astype(np.float64, copy=False))

            return by_chunks(of_run, len(block), size)

        return [result for block in self.blocks() for result in of_block(*block)]

    def gram(self) -> Array:
        return self.group.sum(sum(self._by_runs(lambda _, rows: rows.T @ rows, self.width), np.zeros(())))

    def gram_times(self, right: Array) -> Array:
        parts = self._by_runs(lambda _, rows: (rows @ right).T @ rows, right.shape[1])
        return self.group.sum(sum(parts, np.zeros(()))).T

    def times(self, right: Array) -> Array:
        return np.concatenate(self._by_runs(lambda _, rows: rows @ right, 1))

    def projected(self, basis: Array) -> Array:
        """Return `basis.T` times the matrix."""
        parts = self._by_runs(lambda run, rows: basis[run].T @ rows, basis.shape[1])
        return self.group.sum(sum(parts, np.zeros(())))


def spectrum(matrix: Unfolding) -> tuple[Array, Array]:
    """Return the squared singular values, largest first, and the right singular vectors."""
    values, vectors = np.linalg.eigh(matrix.gram())
    return matrix.group.broadcast((values[::-1], vectors[:, ::-1]))


def is_short(length: int, width: int) -> bool:
    """Whether a matrix's left singular vectors are best found as the right ones of its transpose."""
    return length <= min(width, _EXACT)


def leading_vectors(matrix: Unfolding, start: Array, steps: int) -> Array:
    """Return as many vectors as `start` has. They are exact for a narrow matrix.

    For a wide one they are the best after some block Krylov steps from `start`, and so capture no less than it does.
    """
    rank = start.shape[1]
    if matrix.width <= max(_EXACT, (steps + 1) * rank):
        right = spectrum(matrix)[1][:, :rank]
    else:
        basis, images = np.linalg.qr(matrix.projected(start).T)[0], list[Array]()
        for _ in range(steps):
            images.append(matrix.gram_times(basis[:, -rank:]))
            basis = np.hstack([basis, np.linalg.qr(np.hstack([basis, images[-1]]))[0][:, -rank:]])
        images.append(matrix.gram_times(basis[:, -rank:]))
        right = matrix.group.broadcast(basis @ np.linalg.eigh(basis.T @ np.hstack(images))[1][:, : -rank - 1 : -1])
    image = matrix.times(right)
    return orthonormal(
        image if rank == image.shape[1] else np.hstack([image, start[:, image.shape[1] :]]), matrix.group
    )


def orthonormal(matrix: Array, group: ProcessGroup = ALONE) -> Array:
    """Return Q of a QR factorisation, even of dependent columns. Runs of rows go first, and then all their Rs."""
    rank = matrix.shape[1]
    runs = by_chunks(
        lambda run: np.linalg.qr(matrix[run]), len(matrix), max(CHUNK // 2 // rank, _ROWS_PER_COLUMN * rank)
    )
    triangles = group.allgather(np.vstack([triangle for _, triangle in runs]))
    top, triangle = np.linalg.qr(np.vstack(triangles))
    top = group.broadcast(top * np.where(triangle.diagonal() < 0, -1, 1))
    firsts = accumulate((local.shape[1] for local, _ in runs), initial=sum(map(len, triangles[: group.number])))
    return np.concatenate([local @ top[n : n + local.shape[1]] for (local, _), n in zip(runs, firsts, strict=False)])
