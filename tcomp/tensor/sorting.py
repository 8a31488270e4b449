"""Sorting entries by digits of their coordinates, through one packed integer key where it fits."""

from collections.abc import Mapping, Sequence

import numpy as np

from tcomp.ir.levels import Digit
from tcomp.tensor.arrays import Array, bits_for, index_type

_WORD = 64
_CHUNK = 1 << 15  # entries whose temporaries stay in cache


def extract(column: Array, digit: Digit) -> Array:
    shifted = column >> digit.shift if digit.shift else column
    if digit.bits < min(8 * column.itemsize - digit.shift, 63):
        shifted = shifted & ((1 << digit.bits) - 1)
    return shifted.astype(index_type(digit.bits), copy=False)


def sort_order(columns: Mapping[int, Array], digits: Sequence[Digit], count: int) -> Array | None:
    """Return the stable permutation that sorts by `digits`, most significant first. None means already sorted."""
    if not digits:
        return None
    words: list[list[Digit]] = [[]]
    for digit in digits:
        if sum(other.bits for other in words[-1]) + digit.bits > _WORD:
            words.append([])
        words[-1].append(digit)
    keys = [_pack_key(columns, word, count) for word in words]
    if len(keys) > 1:
        return np.lexsort(keys[::-1])
    (key,) = keys
    if not (key[1:] < key[:-1]).any():
        return None
    position_bits = bits_for(count)
    if sum(digit.bits for digit in digits) + position_bits > _WORD:
        return np.argsort(key, kind="stable")
    # Sorting values is several times faster than argsort, so each key carries its own position.
    key <<= position_bits
    key |= np.arange(count, dtype=index_type(position_bits)).view(f"u{np.dtype(index_type(position_bits)).itemsize}")
    key.sort()
    key &= (1 << position_bits) - 1
    return key.view(np.int64)


def _pack_key(columns: Mapping[int, Array], digits: Sequence[Digit], count: int) -> Array:
    key = np.zeros(count, np.uint64)
    for start in range(0, count, _CHUNK):
        part = key[start : start + _CHUNK]
        for digit in digits:
            part <<= digit.bits
            part |= extract(columns[digit.axis][start : start + _CHUNK], digit).astype(np.uint64)
    return key


def mark_changes(columns: Sequence[Array], changed: Array) -> None:
    """Set `changed` at the first entry, and wherever a column differs from the entry before."""
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
