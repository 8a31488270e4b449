"""The body that all sparse text formats share: one entry a line, its indices and then its value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tcomp.errors import FileFormatError, OptionError
from tcomp.io.integers import EXACT_BELOW
from tcomp.io.notices import counted
from tcomp.io.request import Request
from tcomp.io.text.digits import plain_columns
from tcomp.io.text.lines import Block, TextFile, is_number, parsed
from tcomp.io.text.portions import in_order, own_blocks
from tcomp.ir.limits import MAX_LENGTH
from tcomp.processes.group import ProcessGroup
from tcomp.processes.helpers import in_parallel
from tcomp.tensor.arrays import Array, coordinate_type

# The types of the indices and the values, fastest first. `np.savetxt` and MATLAB write even an index as "3.0e+00".
_SPELLINGS = (("i8", "i8"), ("i8", "f8"), ("f8", "f8"))
_BLOCKS_AT_ONCE = 2  # With one, threads would spend as long handing over the GIL as parsing.


@dataclass(frozen=True)
class Header:
    """What the lines before the body say about it."""

    order: int
    shape: tuple[int, ...] | None = None
    count: int | None = None
    count_line: int = 0
    index_base: int | None = None
    value_fields: int = 1  # none in a pattern, two for complex numbers
    order_line: int | None = None  # the line whose fields gave the order, if there is no header


@dataclass(frozen=True)
class Body:
    """Entries in the file's order, zero-based and inside the shape."""

    shape: tuple[int, ...]
    columns: list[Array]
    values: Array


@dataclass(frozen=True)
class _Extreme:
    """The least or greatest index of a mode so far, and where it stands."""

    index: int
    block: Block
    row: int

    @property
    def line(self) -> int:
        return _line_of(self.block, self.row)


class _Found(NamedTuple):
    value: int
    line: int


class _Column:
    """An array that grows in place, in the narrowest type that has held everything so far."""

    def __init__(self, dtype: Any) -> None:
        self._bytes, self._dtype = bytearray(), np.dtype(dtype)

    def extend(self, part: Array, dtype: Any) -> None:
        if np.dtype(dtype).itemsize > self._dtype.itemsize:
            self._bytes, self._dtype = bytearray(self.array().astype(dtype)), np.dtype(dtype)
        self._bytes += np.ascontiguousarray(part, self._dtype).data

    def array(self) -> Array:
        return np.frombuffer(self._bytes, self._dtype)


def read_body(text: TextFile, header: Header, request: Request) -> Body:
    order = header.order
    for option, given in (("shape", request.shape), ("index_base", request.index_base)):
        if isinstance(given, tuple) and len(given) != order:
            raise OptionError(f"{option} has {counted(len(given), 'item')}, but {text.path} has {order} modes")
    text.check_room(header.count or 0, order + header.value_fields, header.count_line)
    whole = request.wants_integers and header.value_fields == 1
    value_type = np.int64 if whole else np.float64
    columns, values = [_Column(np.uint8) for _ in range(order)], _Column(value_type)
    least: dict[int, _Extreme] = {}
    greatest: dict[int, _Extreme] = {}
    count, sizes, alone = 0, dict[int, int](), request.group.size == 1
    for block, index_rows, block_values in _all_rows(text, header, whole, request.group):
        if header.count is not None and alone and count + index_rows.shape[1] > header.count:
            problem = f"there are more entries than the {header.count:,} that line {header.count_line} announces"
            raise text.error(_line_of(block, header.count - count), problem)
        count, sizes[block.first] = count + index_rows.shape[1], index_rows.shape[1]
        for mode, indices in enumerate(index_rows):
            low, high = (_Extreme(int(indices[row]), block, int(row)) for row in (indices.argmin(), indices.argmax()))
            if low.index < 0:
                raise text.error(low.line, f"index {low.index} is negative")
            least[mode] = min(least.get(mode, low), low, key=lambda extreme: extreme.index)
            greatest[mode] = max(greatest.get(mode, high), high, key=lambda extreme: extreme.index)
            columns[mode].extend(indices, coordinate_type(high.index + 1))
        values.extend(block_values, value_type)
        if not whole:
            text.look_for_rounding(block, block_values, order)
    if header.count not in (None, total := request.group.sum(count)):
        if alone:
            raise text.ends_early(
                f"after {total:,} of the {header.count:,} entries that line {header.count_line} announces"
            )
        raise text.error(header.count_line, f"this announces {header.count:,} entries, but the file has {total:,}")

    lowest, highest = (_overall(found, pick, request.group) for found, pick in ((least, min), (greatest, max)))
    bases, shape = _bases_and_shape(text, header, request, lowest, highest)
    arrays = [column.array() for column in columns]
    for array, base in zip(arrays, bases, strict=True):
        array -= base
    arrays = [array.astype(coordinate_type(length), copy=False) for array, length in zip(arrays, shape, strict=True)]
    stored = values.array() if header.value_fields else np.ones(count)
    stored = stored.view(np.complex128) if header.value_fields == 2 else stored
    *arrays, stored = in_order(text, sizes, [*arrays, stored], request.group)
    return Body(shape, arrays, stored)


def _all_rows(text: TextFile, header: Header, whole: bool, group: ProcessGroup) -> Iterator[tuple[Block, Array, Array]]:
    """Yield this process's lines, each time with what `_parse_rows` gives. Plain ones are parsed on all threads."""

    def if_plain(run: list[Block]) -> tuple[list[Block], tuple[Block, Array, Array] | None]:
        joined = Block(run[0].first, run[-1].end, "\n".join(block.text for block in run))
        match plain_columns(joined.text, header.order + header.value_fields):
            case columns, None:
                return run, (joined, columns[: header.order], columns[header.order :].T.ravel())
            case indices, values if header.value_fields == 1 and not whole:
                return run, (joined, indices, values)
        return run, None

    for run, plain in in_parallel(if_plain, _runs(own_blocks(text, group))):
        yield from [plain] if plain else ((block, *_parse_rows(text, block, header, whole)) for block in run)


def _runs(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    """Group blocks that follow each other with no gap."""
    run: list[Block] = []
    try:
        for block in blocks:
            if run and (len(run) == _BLOCKS_AT_ONCE or block.first != run[-1].end):
                yield run
                run = []
            run.append(block)
    except FileFormatError:  # A fault in the lines before the damage is reported first.
        yield from filter(None, [run])
        raise
    yield from filter(None, [run])


def _parse_rows(text: TextFile, block: Block, header: Header, whole: bool) -> tuple[Array, Array]:
    """Return a block's indices, with a row for each mode, and its values, flattened in line order."""
    for index_type, value_type in _SPELLINGS:
        row_type = np.dtype([("indices", index_type, (header.order,)), ("values", value_type, (header.value_fields,))])
        if (rows := parsed(block.lines, row_type)) is None:
            continue
        if _are_integers(rows["indices"]) and (not whole or _are_integers(rows["values"])):
            return np.ascontiguousarray(rows["indices"].T, np.int64), rows["values"].ravel()
    raise _parse_error(text, block, header, whole)


def _are_integers(numbers: Array) -> bool:
    """Return whether the numbers are all integers, and were read without rounding."""
    return numbers.dtype.kind == "i" or bool(((np.abs(numbers) < EXACT_BELOW) & (numbers == np.trunc(numbers))).all())


def _parse_error(text: TextFile, block: Block, header: Header, whole: bool) -> FileFormatError:
    """Return the error for a block that `np.loadtxt` refused, naming the line at fault."""
    integers = ["index"] * header.order + ["value"] * (header.value_fields * whole)
    rounded = block.first
    for line in block:
        if len(line.fields) != header.order + header.value_fields or not all(map(is_number, line.fields)):
            value = ("", " and a value", " and a real and an imaginary part")[header.value_fields]
            like = f", as on line {header.order_line}" if header.order_line else ""
            return text.unexpected(line, counted(header.order, "index", "indices") + value + like)
        for what, field in zip(integers, line.fields, strict=False):
            if not float(field).is_integer() or abs(float(field)) > MAX_LENGTH:
                return text.error(line.number, f"{what} {field} is not a whole number below 2**63")
            if abs(float(field)) >= EXACT_BELOW:
                rounded = line.number
    return text.error(rounded, "with a whole number of 2**53 or more, write them all without a point or an exponent")


def _overall(extremes: dict[int, _Extreme], pick: Callable[..., _Found], group: ProcessGroup) -> dict[int, _Found]:
    """Return each mode's extreme index over all processes, so that they agree on the index base and the shape."""
    portions = group.allgather({mode: _Found(found.index, found.line) for mode, found in extremes.items()})
    filled = [portion for portion in portions if portion]
    return {mode: pick((portion[mode] for portion in filled), key=attrgetter("value")) for mode in (filled or [{}])[0]}


def _bases_and_shape(
    text: TextFile, header: Header, request: Request, least: dict[int, _Found], greatest: dict[int, _Found]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    stated = header.index_base if request.index_base is None else request.index_base
    zero = next((extreme for extreme in least.values() if extreme.value == 0), None)
    chosen = int(zero is None) if stated is None else stated
    bases = chosen if isinstance(chosen, tuple) else (chosen,) * header.order
    shape = request.shape or header.shape
    for mode, high in greatest.items():
        if least[mode].value < bases[mode]:
            advice = "; if this file's start at 0, set index_base (--index-base)" if request.index_base is None else ""
            raise text.error(least[mode].line, f"field {mode + 1} is 0, but its indices are to start at 1{advice}")
        last = (shape[mode] if shape else MAX_LENGTH) - 1 + bases[mode]
        if high.value > last:
            problem = f"field {mode + 1} is {high.value}, but that mode's last index is {last}"
            if zero and stated is None:
                problem += f"; line {zero.line} has a 0, so indices start at 0 unless index_base says otherwise"
            raise text.error(high.line, problem)
    return bases, shape or tuple(high.value + 1 - bases[mode] for mode, high in greatest.items())


def _line_of(block: Block, row: int) -> int:
    return next(islice(block, row, None)).number
