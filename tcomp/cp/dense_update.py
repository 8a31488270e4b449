"""The dense half of an ALS update: multiply the MTTKRP by a small inverse, and form the new Gram matrix.

With long modes this would take longer than the MTTKRP itself, so it is done in blocks that stay in cache.
"""

import numpy as np

from tcomp.api.functions import compile
from tcomp.api.options import Options
from tcomp.formats.arrays import Array, aligned_empty
from tcomp.ir.plan import Plan, Step
from tcomp.runtime import pool

_EPSILON = float(np.finfo(np.float64).eps)
_TASKS_PER_THREAD = 4

# The rows are cut into chunks c, for the tasks, of blocks b, for the cache. Chunks are added up in float64.
_STATEMENTS = {
    "A": ("A(c,b,i,s) = M(c,b,i,r) * W(r,s)", "cbsir", "i"),
    "G": ("G(c,r,s) = A(c,b,i,r) * A(c,b,i,s)", "cbsri", "r"),
    "I": ("I(c,s) = A(c,b,i,s) * M(c,b,i,s)", "cbsi", None),
}
_BLOCK_ROWS = 64
_CHUNK_BLOCKS = 32
_COMPILED_ROWS = 4000  # and more; a shorter mode does not repay the compiling
_COMPILED_RANKS = range(4, 129)  # BLAS is better at square-ish products, and these are too thin for it


def inverse(normal: Array, precision: float) -> Array:
    """The inverse of a Gram matrix with a unit diagonal, or its pseudo-inverse where rounding hides its rank.

    `precision` is the machine epsilon of the right-hand sides.
    """
    smallest = max(len(normal) * _EPSILON, precision)
    try:
        found: Array = np.linalg.inv(normal)
        if np.vdot(found, found) * (normal.trace() * smallest) ** 2 < 1e-6:  # this bounds the condition number
            return found
    except np.linalg.LinAlgError:
        pass
    values, vectors = np.linalg.eigh(normal)
    kept = values > smallest * max(values[-1], 0)
    found = (vectors[:, kept] / values[kept]) @ vectors[:, kept].T
    return found


class BlasUpdate:
    """No MTTKRP reads its own mode's factor, so it is written over that factor and multiplied in place."""

    _BLOCK_BYTES = 1 << 17

    def __init__(self, start: Array, threads: int, with_inner: bool) -> None:
        self.mttkrp = self.factor = start
        self._threads, self._with_inner = threads, with_inner
        self._block = max(self._BLOCK_BYTES // start[0].nbytes, _BLOCK_ROWS)
        self._tasks = min(-(-len(start) // (4 * self._block)), threads * _TASKS_PER_THREAD)

    def __call__(self, right: Array) -> tuple[Array, Array]:
        rows, tasks = self.factor, self._tasks
        grams, inners = np.zeros((tasks, *right.shape)), np.zeros((tasks, len(right)))
        right = right.astype(rows.dtype, copy=False)

        def task(number: int) -> None:
            stop = len(rows) * (number + 1) // tasks
            for start in range(len(rows) * number // tasks, stop, self._block):
                old = rows[start : min(start + self._block, stop)]
                new = old @ right
                wide = new.astype(np.float64, copy=False)
                grams[number] += wide.T @ wide
                if self._with_inner:
                    inners[number] += np.einsum("ir,ir->r", old, wide)
                old[...] = new

        if tasks == 1:
            task(0)
            return grams[0], inners[0]
        pool.run_python(task, tasks, self._threads)
        return grams.sum(axis=0), inners.sum(axis=0)


class CompiledUpdate:
    """The same as a program in the language, over rows that are padded with zeros to whole blocks."""

    def __init__(self, start: Array, options: Options, with_inner: bool) -> None:
        rows, rank = start.shape
        chunks = -(-rows // (_CHUNK_BLOCKS * _BLOCK_ROWS))
        shape = chunks, -(-rows // (chunks * _BLOCK_ROWS)), _BLOCK_ROWS, rank
        given, made = aligned_empty(shape, start.dtype), aligned_empty(shape, start.dtype)
        self.mttkrp, self.factor = given.reshape(-1, rank)[:rows], made.reshape(-1, rank)[:rows]
        self.mttkrp[...], given.reshape(-1, rank)[rows:] = start, 0
        self._right, self._out = aligned_empty((rank, rank), start.dtype), {"A": made}
        names = "AGI" if with_inner else "AG"
        steps = {
            name: Step(loops=tuple(loops), lane="s", jam=jam, tasks_per_thread=_TASKS_PER_THREAD)
            for name, (_, loops, jam) in _STATEMENTS.items()
            if name in names
        }
        source = "\n".join(_STATEMENTS[name][0] for name in names)
        self._program = compile(source, {"M": given, "W": self._right}, **(options | {"plan": Plan(steps)}))

    def __call__(self, right: Array) -> tuple[Array, Array]:
        self._right[...] = right
        self._out = self._program(out=self._out)
        gram = self._out["G"].sum(axis=0, dtype=np.float64)
        return gram, self._out["I"].sum(axis=0, dtype=np.float64) if "I" in self._out else np.zeros(len(gram))


def dense_update(start: Array, threads: int, target: str, with_inner: bool) -> BlasUpdate | CompiledUpdate:
    """Calling the result with `right` sets its `factor` to its `mttkrp @ right`; `mttkrp` holds `start` at first.

    The call returns the factor's Gram matrix and, `with_inner`, the inner product of each pair of columns.
    """
    if len(start) >= _COMPILED_ROWS and start.shape[1] in _COMPILED_RANKS:
        return CompiledUpdate(start, {"threads": threads, "target": target}, with_inner)
    return BlasUpdate(start, threads, with_inner)
