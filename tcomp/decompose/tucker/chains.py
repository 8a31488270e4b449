"""A sweep's chains of products: the tensor times the factors of all modes but one, unfolded along that one."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from tcomp.api.functions import compile, evaluate
from tcomp.api.options import Options
from tcomp.decompose.budget import entry_bytes
from tcomp.decompose.data.observed import Tensor, storage_order
from tcomp.decompose.distributed.row_exchange import RowExchange
from tcomp.decompose.job import Job
from tcomp.decompose.tucker.subspace import Unfolding
from tcomp.errors import MemoryLimitError
from tcomp.tensor.arrays import Array, aligned_empty
from tcomp.tensor.sparse_tensor import SparseTensor

_SWEEPS = 10  # What the packing of the tensor is spread over.
_BLOCK_SHARE = 4  # A block takes this part of the memory, and leaves the rest to its plan.
Update = Callable[[int, Unfolding, Array | None], object]  # The array is the unfolding, if it has a single block.


class Chains:
    """Calling it hands each mode's chain to `update`, which is to change that mode's factor in place."""

    def __init__(self, job: Job, factors: Sequence[Array], update: Update, memory: int) -> None:
        self._job, self._update, self._ranks = job, update, [factor.shape[1] for factor in factors]
        self._operands = {f"U{mode}": factor for mode, factor in enumerate(factors)}
        self._widths = [math.prod(self._ranks) // rank for rank in self._ranks]
        self._itemsize, self._axes = factors[0].itemsize, tuple(range(len(factors)))
        if not isinstance(tensor := job.data.values, SparseTensor):
            self._axes = storage_order(tensor)
        self._options = Options(runs=_SWEEPS * len(job.wanted)) | job.options | {"dtype": job.data.dtype}
        try:
            self._sweep = self._as_one_program(tensor, memory)
        except MemoryLimitError:
            if job.data.group.size > 1:
                raise
            self._sweep = self._in_blocks(tensor, memory)

    def __call__(self) -> None:
        self._sweep()

    def _statement(self, mode: int) -> str:
        """Such as `Y0(i0,r1,r2) = T(i0,i1,i2) * U1(i1,r1) * U2(i2,r2)`."""
        others = [other for other in range(len(self._ranks)) if other != mode]
        result, tensor = ",".join(f"r{other}" for other in others), ",".join(f"i{axis}" for axis in self._axes)
        return f"Y{mode}(i{mode},{result}) = T({tensor})" + "".join(f" * U{n}(i{n},r{n})" for n in others)

    def _stored(self, tensor: Tensor) -> Tensor:
        return tensor if isinstance(tensor, SparseTensor) else tensor.transpose(self._axes)

    def _view(self, room: Array, mode: int, rows: int) -> Array:
        return room[: rows * self._widths[mode]].reshape(rows, *self._ranks[:mode], *self._ranks[mode + 1 :])

    def _as_one_program(self, tensor: Tensor, memory: int) -> Callable[[], object]:
        """The planner sees all the chains, and so shares their partial products. They take turns in one array."""
        job, sizes = self._job, [length * width for length, width in zip(tensor.shape, self._widths, strict=True)]
        job.budget.only(memory).check(max(sizes) * self._itemsize, "a chain of products", "lower the ranks")
        room = aligned_empty((max(sizes),), job.data.dtype)
        out = {f"Y{mode}": self._view(room, mode, length) for mode, length in enumerate(tensor.shape)}

        def update(mode: int, fold: RowExchange, chain: Array) -> Array:
            if not np.may_share_memory(chain, room):  # Generated kernels write it in place.
                out[f"Y{mode}"][...] = chain
            fold.fold()
            owned = out[f"Y{mode}"].reshape(-1, self._widths[mode])[: job.ownership.owned[mode]]
            self._update(mode, Unfolding.whole(owned, job.data.group), owned)
            return self._operands[f"U{mode}"]

        source, operands = "", {"T": self._stored(tensor), **self._operands}
        for mode, width in enumerate(self._widths):
            fold = RowExchange(job.ownership, out[f"Y{mode}"].reshape(-1, width), {mode: 0}, job.machine.target)
            source += f"{self._statement(mode)}\nU{mode} = call update{mode}(Y{mode})\n"
            operands[f"update{mode}"] = partial(update, mode, fold)  # type: ignore[assignment]
        limit = memory + (sum(sizes) - max(sizes)) * self._itemsize
        return compile(source, operands, **self._dense(list(out), limit))._repeater(out)

    def _in_blocks(self, tensor: Tensor, memory: int) -> Callable[[], object]:
        """Each pass over a chain computes it anew, from a few slices of the tensor at a time."""
        copies = 2 * len(self._ranks) * entry_bytes(tensor) if isinstance(tensor, SparseTensor) else 0
        row = max(self._widths) * self._itemsize
        self._job.budget.only(memory).check(copies + _BLOCK_SHARE * row, "Tucker", "lower the ranks")
        memory -= copies
        room = aligned_empty((memory // _BLOCK_SHARE // self._itemsize,), self._job.data.dtype)

        def blocks(mode: int, parts: dict[int, Tensor]) -> Iterator[tuple[int, Array]]:
            source, options = self._statement(mode), self._dense([f"Y{mode}"], memory + copies // len(self._ranks))
            for first, part in parts.items():
                out = self._view(room, mode, part.shape[mode])
                evaluate(source, {"T": self._stored(part), **self._operands}, out=out, **options)
                yield first, out.reshape(len(out), -1)

        chains = []
        for mode, (length, width) in enumerate(zip(tensor.shape, self._widths, strict=True)):
            step = len(room) // width
            if not isinstance(tensor, SparseTensor):  # A slab may have to be copied.
                step = max(min(step, len(room) * length // tensor.size), 1)
            parts = {n: tensor[(*[slice(None)] * mode, slice(n, n + step))] for n in range(0, length, step)}
            chains.append(Unfolding(partial(blocks, mode, parts), width))
        return lambda: [self._update(mode, chain, None) for mode, chain in enumerate(chains)]

    def _dense(self, results: list[str], memory: int) -> Options:
        given = self._options.get("formats")
        formats = {"T": given} if isinstance(given, str) else dict(given or {})
        return self._options | {"formats": formats | dict.fromkeys(results, "dense"), "memory_limit": memory}
