"""Blocks of entry lines as columns of numbers, on several threads. `scanner.ll` reads all but the odd ones."""

import ctypes
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from importlib import resources
from itertools import islice
from typing import Any

import numpy as np

from tcomp.formats.arrays import Array, address
from tcomp.io.notices import counted
from tcomp.io.text import Block, Line, TextFile, is_number
from tcomp.ir.limits import MAX_LENGTH
from tcomp.runtime import host
from tcomp.runtime.cache import object_code
from tcomp.runtime.llvm import LoadedCode

_MOST_THREADS = 4  # one thread reads the file, and cannot feed more


@dataclass(frozen=True)
class Fields:
    """What each line holds."""

    indices: int
    values: int  # none in a pattern, two for complex numbers
    value_type: str  # int64 or float64

    @property
    def total(self) -> int:
        return self.indices + self.values

    @property
    def integers(self) -> int:
        return self.total if self.value_type == "int64" else self.indices


@cache
def _native() -> tuple[LoadedCode, Callable[..., int]]:
    text = resources.files("tcomp.io").joinpath("scanner.ll").read_text(encoding="utf-8")
    code = LoadedCode(object_code(text, host.target()), host.target())
    number = ctypes.c_int64
    signature = ctypes.CFUNCTYPE(number, ctypes.c_char_p, number, ctypes.c_void_p, number, number, number)
    return code, signature(code.address("tcomp_scan"))


def scanned(text: TextFile, fields: Fields) -> Iterator[tuple[Block, Array, Array]]:
    """Each remaining block in order, with a row of int64 for each index field and a row for each value field."""
    from concurrent.futures import Future, ThreadPoolExecutor

    native = _native()  # held here, so that its code outlives the threads

    def scan(block: Block) -> tuple[Block, Array, Array]:
        cells = np.empty((fields.total, block.lines), np.int64)
        count = native[1](block.data, len(block.data), address(cells), block.lines, fields.integers, fields.total)
        cells = cells[:, :count] if count >= 0 else _line_by_line(text, block, fields)
        return block, cells[: fields.indices], cells[fields.indices :].view(fields.value_type)

    blocks, threads = text.blocks(), min(host.default_threads(), _MOST_THREADS)
    yield from map(scan, blocks if threads == 1 else islice(blocks, 4))  # a small file needs no threads
    pending: deque[Future[tuple[Block, Array, Array]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append(pool.submit(scan, block))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _line_by_line(text: TextFile, block: Block, fields: Fields) -> Array:
    """Finds the line at fault. It also reads the rare valid ones that the scanner declines: 19-digit indices, say."""
    row_type = np.dtype([("", "i8" if place < fields.integers else "f8") for place in range(fields.total)])
    rows = np.array([_numbers(text, line, fields) for line in block], row_type)
    return rows.view(np.int64).reshape(-1, fields.total).T


def _numbers(text: TextFile, line: Line, fields: Fields) -> tuple[Any, ...]:
    if len(line.fields) != fields.total or not all(map(is_number, line.fields)):
        value = ("", " and a value", " and a real and an imaginary part")[fields.values]
        raise text.unexpected(line, counted(fields.indices, "index", "indices") + value)

    def whole(place: int, field: str) -> int:
        if not abs(float(field)) <= 2**63 or abs(exact := Decimal(field)) > MAX_LENGTH or exact != int(exact):
            what = "index" if place < fields.indices else "value"
            raise text.error(line.number, f"{what} {field} is not a whole number below 2**63")
        return int(exact)

    return tuple(whole(place, f) if place < fields.integers else float(f) for place, f in enumerate(line.fields))
