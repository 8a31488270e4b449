"""Memory on which a kernel's mistakes show: it borders on unreadable pages, and starts out as rubbish."""

import ctypes
import math
import mmap
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np

from tcomp.tensor import storage


def fenced_empty(shape, dtype, at_end=True):
    """An array whose last byte, or else whose first, lies next to a page that cannot be touched."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    inside = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    raw = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
    raw[:] = 0xF7
    if sys.platform != "win32":
        for fence in (0, inside + mmap.PAGESIZE):
            assert not _libc().mprotect(ctypes.c_void_p(raw.ctypes.data + fence), ctypes.c_size_t(mmap.PAGESIZE), 0)
    return np.ndarray(shape, dtype, raw, mmap.PAGESIZE + (inside - size) * at_end)


def fenced(array, at_end=True):
    if array is None:
        return None
    copy = fenced_empty(array.shape, array.dtype, at_end)
    copy[...] = array
    return copy


@cache
def _libc():
    return ctypes.CDLL(None)


@contextmanager
def guard_pages(at_end=True):
    """Fence every packed copy, dense result and task buffer that tcomp makes meanwhile."""
    pack = storage.pack

    def fenced_pack(*arguments):
        packed = pack(*arguments)
        return replace(
            packed,
            pointers=tuple(fenced(array, at_end) for array in packed.pointers),
            coordinates=tuple(fenced(array, at_end) for array in packed.coordinates),
            values=fenced(packed.values, at_end),
        )

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(storage, "pack", fenced_pack))
        for name in ("tensor.arrays.aligned_empty", "runtime.launch.compact_empty", "runtime.frame.compact_empty"):
            patches.enter_context(mock.patch(f"tcomp.{name}", lambda shape, dtype: fenced_empty(shape, dtype, at_end)))
        yield
