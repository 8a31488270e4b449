"""Hashes of coordinates, for results that depend neither on the entries' order nor on which process holds them."""

import hashlib
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, reduce
from typing import Any

import numpy as np

from tcomp.processes.helpers import CHUNK, by_chunks
from tcomp.tensor.arrays import Array
from tcomp.tensor.entries import Entries

Columns = Mapping[int, Array]


def chunks(columns: Columns) -> Iterator[tuple[slice, Columns]]:
    """Yield runs of entries short enough for their temporaries to stay in cache. No entries give one empty run."""
    for start in range(0, max(len(next(iter(columns.values()))), 1), CHUNK):
        part = slice(start, start + CHUNK)
        yield part, {axis: column[part] for axis, column in columns.items()}


def joined(function: Callable[[slice, Columns], Array], columns: Columns) -> Array:
    """Apply a function to each of the `chunks`, on all threads, and join the results."""
    count = len(next(iter(columns.values())))
    found = by_chunks(lambda part: function(part, {axis: column[part] for axis, column in columns.items()}), count)
    return np.concatenate(found)


def hashed(columns: Columns, dtype: type[np.uint32 | np.uint64], digits: Iterable[tuple[int, int]] = ()) -> Array:
    """Hash each entry by multiply-add: two passes an axis, and different cells get pairwise independent high bits.

    `digits` are the axes to hash, each with the number of low bits to ignore. The default is every bit of every axis.
    """
    hashes = _linear(columns, dtype, digits)
    # The origin's linear hash is 0, which would put it into every sample. No other hash is moved, because the default
    # update order, and so the model that a seed gives, rests on estimates from them.
    hashes[hashes == 0] = _multiplier(253, hashes.itemsize)
    return hashes


def _linear(columns: Columns, dtype: type[np.uint32 | np.uint64], digits: Iterable[tuple[int, int]] = ()) -> Array:
    bits = 8 * np.dtype(dtype).itemsize
    terms = []
    for axis, shift in digits or ((axis, 0) for axis in columns):
        digit = columns[axis] >> shift if shift else columns[axis]
        if digit.itemsize > bits // 8:
            digit = digit ^ digit >> bits
        terms.append(np.multiply(digit, _multiplier(axis, bits // 8), dtype=dtype, casting="unsafe"))
    hashes: Array = reduce(operator.iadd, terms)
    return hashes


def scrambled(hashes: Array) -> Array:
    """Mix the bits of the hashes in place, since multiply-add hashes of regular data form a lattice."""
    for number in (254, 255):
        hashes ^= hashes >> (4 * hashes.itemsize)
        hashes *= _multiplier(number, hashes.itemsize)
    return hashes


def sampled(columns: Columns, share: float) -> Columns:
    """Return about this share of the entries, chosen by hash, so that a smaller sample is part of a larger one."""
    if share >= 1:
        return columns
    threshold = int(share * 2**32)
    places = joined(
        lambda part, chunk: part.start + np.flatnonzero(scrambled(hashed(chunk, np.uint32)) <= threshold), columns
    )
    return {axis: column[places] for axis, column in columns.items()}


def drawn(coords: Iterable[Array], share: float, seed: int) -> Array:
    """Flag about this share of some cells, whoever holds them. Their coordinates may broadcast against each other."""
    hashes = reduce(np.add, (_linear({axis: column}, np.uint32) for axis, column in enumerate(coords)))
    return np.asarray(scrambled(scrambled(hashes) + np.uint32((seed + 1) % 2**32)) < share * 2**32)


def fingerprint(entries: Entries, indices: Columns) -> int:
    """Sum the entries' hashes modulo 2**64, so that the parts of a tensor add up to the whole. Checkpoints store it.

    `indices` maps local indices to global ones, for each axis that this part has renumbered.
    """
    total = 0
    for part, cells in chunks(entries.columns):
        true = {axis: indices[axis][column] if axis in indices else column for axis, column in cells.items()}
        values = (entries.values[part].astype(np.float64) + 0.0).view(np.uint64)  # adding 0.0 turns -0.0 into 0.0
        places = scrambled(_linear(true, np.uint64) + np.uint64(1)).reshape(-1, *[1] * (values.ndim - 1))
        within = scrambled(np.arange(1, 1 + np.prod(values.shape[1:], dtype=int), dtype=np.uint64))
        total += int(scrambled(scrambled(places + within.reshape(values.shape[1:])) + values).sum())
    return total % 2**64


def dense_fingerprint(array: Array, indices: Columns) -> int:
    """As `fingerprint`, for a box of an array. A cell's hash is that of its value times those of its indices."""
    hashes = [
        scrambled(_linear({axis: indices.get(axis, np.arange(length))}, np.uint64) + np.uint64(axis + 1)) | np.uint64(1)
        for axis, length in enumerate(array.shape)
    ]

    def of_slices(part: slice) -> int:
        total = scrambled((array[part].astype(np.float64) + 0.0).view(np.uint64))  # Zeros stay 0.
        for own in reversed(hashes[1:]):
            total = total @ own
        return int((total * hashes[0][part]).sum())

    return sum(by_chunks(of_slices, len(array), 1 + CHUNK * len(array) // max(array.size, 1))) % 2**64


@cache
def _multiplier(number: int, size: int) -> Any:
    """Return a fixed pseudo-random odd integer of `size` bytes, seeded by `number`."""
    return np.dtype(f"u{size}").type(int.from_bytes(hashlib.sha256(bytes([number])).digest()[:size]) | 1)
