"""Parses plain lines of numbers by whole-array operations, which unlike `np.loadtxt` let other threads run."""

import re

import numpy as np

from tcomp.io.integers import EXACT_BELOW
from tcomp.tensor.arrays import Array

_WORD = 8  # bytes, and so the most digits in a run
_LINE = re.compile(rb"[ \t]*(\.?)\n")  # what a plain line holds besides digits
# For a run of n digits, item n + 1 keeps their values in the word that ends with them.
_DIGIT_BITS = np.array([0, *(int.from_bytes(b"\x0f" * n + bytes(_WORD - n)) for n in range(_WORD + 1))], np.uint64)
_POWERS = np.array([0, *(10**n for n in range(_WORD + 1))])


def plain_columns(text: str, count: int) -> tuple[Array, Array | None] | None:
    """Parse lines of `count` short unsigned numbers, one blank apart, or return None if any line is otherwise.

    Return an integer array with a row for each column. If every line's last number has a point, that column is
    returned apart, as floats.
    """
    padded = b"".join([bytes(_WORD), text.encode(), b"\n"])
    characters = np.frombuffer(padded, np.uint8, offset=_WORD)
    if characters.max() > ord("9"):
        return None
    ends = np.flatnonzero(characters < ord("0"))
    marks = characters.take(ends).tobytes()
    line = _LINE.match(marks)
    if not line or (runs := line.end()) != count + len(line[1]) or marks != line[0] * (len(marks) // runs):
        return None
    steps = ends + 1
    steps[1:] = ends[1:] - ends[:-1]
    if steps.min() < 2 or steps.max() > _WORD + 1:
        return None
    words = np.ndarray(len(characters), "<u8", padded, strides=1).copy().take(ends, mode="clip")
    words &= _DIGIT_BITS.take(steps, mode="clip")
    columns = np.ascontiguousarray(_values(words).reshape(-1, runs).T)
    if not line[1]:
        return columns, None
    scales = _POWERS.take(steps[count::runs])
    scaled = columns[-2] * scales + columns[-1]
    # Both sides of the division are exact, so its one rounding gives the nearest float (Clinger's fast path).
    return (columns[:-2], scaled / scales) if scaled.max() < EXACT_BELOW else None


def _values(words: Array) -> Array:
    """Turn words of eight digits, the first in the lowest byte, into numbers. Each step joins neighbouring groups."""
    for digits, groups in ((1, 0x00FF_00FF_00FF_00FF), (2, 0x0000_FFFF_0000_FFFF), (4, 0)):
        words *= (10**digits << 8 * digits) + 1
        words >>= 8 * digits
        if groups:
            words &= groups
    return words.view(np.int64)
