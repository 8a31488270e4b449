"""NumPy arrays as kernels want them: aligned, narrow and read-only."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_WORTH_ALIGNING = 4096  # bytes
_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__  # In NumPy's ABI, an array's data pointer directly follows the object's header.


def address(array: Array) -> int:
    """Return the address of a NumPy array's data. Every launch needs this, and `array.ctypes` takes microseconds."""
    return _word_at(id(array) + _DATA_FIELD).value


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate an array that starts on a cache line, so that a vector load never straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # NumPy asks for huge pages from 4 MiB up. Rows picked at random then miss the TLB far less.
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 2 else CACHE_LINE
    raw = np.empty(size + -size % alignment + alignment, np.uint8)
    return np.ndarray(shape, dtype, raw, -address(raw) % alignment)


def compact_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Allocate an array that will be used too briefly to repay the padding and clearing of whole huge pages."""
    if (size := math.prod(shape) * dtype.itemsize) < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    raw = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, raw, -address(raw) % CACHE_LINE)


def aligned_zeros(shape: tuple[int, ...], dtype: str) -> Array:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


def aligned_copy(array: Array, dtype: DTypeLike | None = None) -> Array:
    copy = aligned_empty(array.shape, array.dtype if dtype is None else dtype)
    copy[...] = array
    return copy


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view


def sorted_distinct(numbers: Array) -> Array:
    return np.unique(numbers, return_counts=True)[0]  # Without the counts NumPy hashes, which is slower than its sort.


def bits_for(length: int) -> int:
    """Return the number of bits that the coordinates of an axis of this length need."""
    return max(length - 1, 0).bit_length()


def index_type(bits: int) -> str:
    return "uint8" if bits <= 8 else "uint16" if bits <= 16 else "uint32" if bits <= 32 else "int64"


def coordinate_type(length: int) -> str:
    return index_type(bits_for(length))
