"""Sorting entries by digits of their coordinates, through one packed integer key where it fits."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tcomp.ir.levels import Digit
from tcomp.processes.helpers import Deferred, by_chunks, thread_count
from tcomp.tensor.arrays import Array, bits_for, index_type

_WORD = 64
_WORTH_SPLITTING = 1 << 18  # keys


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
    key_bits, position_bits = sum(digit.bits for digit in digits), bits_for(count)
    if len(words) > 1:
        return np.lexsort([_packed_key(columns, word, count, 0) for word in reversed(words)])
    # Sorting values is several times faster than argsort, so each key carries its own position if there is room.
    has_room = key_bits + position_bits <= _WORD
    key = _packed_key(columns, digits, count, position_bits * has_room)
    if not (key[1:] < key[:-1]).any():
        return None
    if not has_room:
        return np.argsort(key, kind="stable")
    _sort(key, thread_count())
    key &= (1 << position_bits) - 1
    return key.view(np.int64)


def _packed_key(columns: Mapping[int, Array], digits: Sequence[Digit], count: int, position_bits: int) -> Array:
    key = np.empty(count, np.uint64)

    def fill(chunk: slice) -> None:
        part = key[chunk]
        part.fill(0)
        for digit in digits:
            part <<= digit.bits
            part |= extract(columns[digit.axis][chunk], digit).astype(np.uint64)
        if position_bits:
            part <<= position_bits
            part |= np.arange(chunk.start, chunk.stop, dtype=np.uint64)

    by_chunks(fill, count)
    return key


def _sort(key: Array, threads: int) -> None:
    """Sort in place. Splitting at the median takes a fraction of the time, and leaves halves to sort side by side."""
    if threads < 2 or len(key) < _WORTH_SPLITTING:
        return key.sort()
    key.partition(middle := len(key) // 2)
    upper = Deferred(partial(_sort, key[middle:], threads // 2))
    _sort(key[:middle], threads // 2)
    upper.result()


def gathered(array: Array, places: Array) -> Array:
    """Return `array[places]`, gathered on all threads. The places must be valid."""
    if not array.flags.c_contiguous:  # `take` would copy it for each chunk.
        return np.asarray(array[places])
    found = np.empty((len(places), *array.shape[1:]), array.dtype)
    by_chunks(lambda chunk: array.take(places[chunk], 0, found[chunk], "clip"), len(places))
    return found


def mark_changes(columns: Sequence[Array], changed: Array) -> None:
    """Set `changed` at the first entry, and wherever a column differs from the entry before."""
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
