"""A tensor's structure in a few exact figures, for `tcomp stats`."""

from dataclasses import dataclass

import numpy as np

from tcomp.ir.plan import Layout, LayoutKind
from tcomp.tensor.packing import pack
from tcomp.tensor.sparse_tensor import SparseTensor


@dataclass(frozen=True)
class Summary:
    slices: tuple[int, ...]  # non-empty ones, by mode
    csf_order: tuple[int, ...]  # the modes by ascending length
    csf_fibres: tuple[int, ...]  # nodes, by level
    block_ratio: float  # HiCOO's blocks over the nonzeros
    format_bytes: dict[str, int]


def summarize(tensor: SparseTensor) -> Summary:
    storage = SparseTensor._of(tensor._entries)._storage
    entries, order = storage.entries(), tuple(sorted(range(tensor.ndim), key=lambda mode: tensor.shape[mode]))
    sizes: dict[str, tuple[int, ...]] = {}
    format_bytes: dict[str, int] = {}
    kinds: tuple[LayoutKind, ...] = ("coo", "csf", "hicoo")
    for kind in kinds:
        packed = pack(entries, storage.profile.format(Layout(order if kind == "csf" else storage.native.order, kind)))
        sizes[kind], format_bytes[kind] = packed.sizes, packed.nbytes
    blocks = (1, *sizes["hicoo"])[-tensor.ndim - 1]
    slices = tuple(len(np.unique(column)) for column in entries.columns.values())
    return Summary(slices, order, sizes["csf"], blocks / tensor.nnz if tensor.nnz else 0.0, format_bytes)
