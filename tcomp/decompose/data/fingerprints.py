"""The hashes by which a checkpoint recognises its tensor and its `init`. They are part of the file format."""

import zlib
from collections.abc import Sequence

import numpy as np

from tcomp.decompose.arguments import Start
from tcomp.decompose.data.observed import Observed
from tcomp.decompose.data.parts import Part
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.runtime.cuda.arrays import to_host
from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries
from tcomp.tensor.hashing import dense_fingerprint, fingerprint
from tcomp.tensor.sparse_tensor import SparseTensor


def fingerprints(parts: Sequence[Part], ownership: RowOwnership, init: str | Start, version: int) -> dict[str, object]:
    """Sums of hashes are equal on any number of processes. Version 1 used none, and version 2 none for arrays."""

    def total(own: int) -> int:
        return sum(ownership.group.allgather(own)) % 2**64

    def of_tensor(data: Observed) -> int:
        if version > 1 and isinstance(data.values, SparseTensor):  # A sparse mask has the same cells as the values.
            return (total(fingerprint(data.values._entries, data.ownership.indices)) + (data.mask is not None)) % 2**64
        if version > 2:
            arrays = [array for each in (data.values, data.mask) for array in _arrays(each)]
            return total(
                sum((2 * n + 1) * dense_fingerprint(one, data.ownership.indices) for n, one in enumerate(arrays))
            )
        return checksum(*(array for each in (data.values, data.mask) for array in _arrays(each)))

    tensors = [item for data, _, _ in parts for item in (data.ownership.shape, data.scale, of_tensor(data))]
    found: dict[str, object] = {"tensor or mask": tensors, "init": init}
    if isinstance(init, Start) and version > 1:
        factors = enumerate(zip(ownership.distribution.rows, init.factors, strict=True))
        own = sum(fingerprint(Entries((), {mode: rows}, factor), {}) for mode, (rows, factor) in factors)
        found["init"] = [checksum(init.weights), total(own)]
    elif isinstance(init, Start):
        found["init"] = [checksum(init.weights, *init.factors)]
    return found


def _arrays(tensor: SparseTensor | Array | None) -> list[Array]:
    if isinstance(tensor, SparseTensor):
        return [*tensor._entries.columns.values(), tensor.values]
    return [] if tensor is None else [to_host(tensor)]


def checksum(*arrays: Array) -> int:
    """The elements are taken in row-major order, whatever their layout in memory."""
    total = 0
    for array in arrays:
        for piece in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], order="C"):
            total = zlib.crc32(np.ascontiguousarray(piece).data, total)
    return total
