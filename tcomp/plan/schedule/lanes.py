"""Chooses the lane index, which is the dense index that is vectorized, and the widths of its tiles."""

from collections.abc import Collection

import numpy as np

from tcomp.errors import PlanError
from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Apply, accesses, guards
from tcomp.ir.machine import Target
from tcomp.ir.nest import Lanes
from tcomp.ir.values import Contraction

LONGEST_PINNED = 4096  # a lane index up to this length is a constant of the generated code
_WORTH_SPARING = 1 << 16  # bytes of a transposition
_MOST_ROWS = 8  # of a register tile; each may need an address register
_SUMS_IN_FLIGHT = 10  # Two units with a latency of four need eight independent sums, and stall unless there are more.


def choose_lanes(
    graph: ContractionGraph,
    contraction: Contraction,
    target: Target,
    wanted: str | None = None,
    bounds: Collection[int] = (),
) -> Lanes | None:
    used, lengths = accesses(*contraction.factors), graph.lengths(contraction.factors)
    eligible = _eligible(graph, contraction)
    if wanted is not None:
        if wanted not in eligible:
            raise PlanError(f"the lane of {contraction} must be a dense index longer than 1: one of {eligible}")
        eligible = [wanted]
    if not eligible:
        return None
    native = max(1, target.vector_bytes // np.dtype(contraction.type.dtype).itemsize)

    def merit(index: str) -> tuple[int, bool, int, int]:
        # An array whose last axis is not the lane index has to be transposed first.
        last_axis = sum(access.indices[-1:] == (index,) for access in used)
        return min(lengths[index], native), contraction.indices[-1:] == (index,), last_axis, lengths[index]

    index = max(eligible, key=merit)
    # A running sum gets half the registers. Measured on sparse kernels, neither padding the rank to whole vectors nor
    # prefetching a dense tile gained anything, so decompose/als/layout.py pads only for dense kernels.
    return Lanes(index, lane_widths(lengths[index], native, native * target.vector_registers // 2, bounds))


def lane_in_place(graph: ContractionGraph, contraction: Contraction, target: Target) -> str | None:
    """Return the index that leaves the least to transpose, if that is much less than the usual choice leaves."""
    arrays = {access for access in accesses(*contraction.factors) if not graph.type_of(access).sparse}

    def transposed(index: str) -> float:
        moved = sum(graph.type_of(access).block_bytes for access in arrays if index in access.indices[:-1])
        return moved + contraction.type.block_bytes * (index in contraction.indices[:-1])

    if (usual := choose_lanes(graph, contraction, target)) is None:
        return None
    best = min(_eligible(graph, contraction), key=transposed)
    return best if 2 * transposed(best) + _WORTH_SPARING < transposed(usual.index) else None


def _eligible(graph: ContractionGraph, contraction: Contraction) -> list[str]:
    ruled_out = set(contraction.sparse_indices)
    for guard in guards(*contraction.factors):  # All lanes of a value are present or absent together.
        ruled_out.update(guard.parts[1].free)
    for factor in contraction.factors:
        ruled_out.update(factor.free if isinstance(factor, Apply) and factor.function == "coordinate" else ())
    for access in accesses(*contraction.factors):
        ruled_out.update(graph.stored_indices(access))
        ruled_out.update(index for index in access.indices if access.indices.count(index) > 1)
    return [
        index for index, length in graph.lengths(contraction.factors).items() if length > 1 and index not in ruled_out
    ]


def register_tile(index: str, length: int, dtype: str, target: Target, bounds: Collection[int]) -> tuple[Lanes, int]:
    """Return narrower lanes for a jammed loop, and how many rows of sums fit in the registers.

    One more row holds the operand that they share, and one register serves each row's broadcast in turn.
    """
    native = max(1, target.vector_bytes // np.dtype(dtype).itemsize)

    def tile(vectors: int) -> tuple[Lanes, int]:
        lanes = Lanes(index, lane_widths(length, native, native * vectors, bounds))
        each = _registers(lanes.widths[0], native)
        return lanes, max(1, min(_MOST_ROWS, (target.vector_registers - 1) // each - 1))

    def slots_per_row(tile: tuple[Lanes, int]) -> float:
        lanes, rows = tile
        passes = [lanes.widths[0]] * (length // lanes.widths[0]) + list(lanes.widths[1:])
        return sum(max(rows * _registers(width, native), _SUMS_IN_FLIGHT) for width in passes) / rows

    narrow = target.vector_registers // 8
    return min(tile(narrow), tile(narrow + 1), key=slots_per_row) if is_pinned(length, bounds) else tile(narrow)


def _registers(lanes: int, native: int) -> int:
    """The lanes that are left after whole vectors take a register for each power of two."""
    return lanes // native + (lanes % native).bit_count()


def is_pinned(length: int, bounds: Collection[int]) -> bool:
    return length <= LONGEST_PINNED and length not in bounds


def lane_widths(length: int, native: int, widest: int, bounds: Collection[int] = ()) -> tuple[int, ...]:
    """Return the tile widths. A pinned index longer than `widest` is cut into equal tiles and a remainder."""
    if not is_pinned(length, bounds):
        return tuple(dict.fromkeys((widest // 2, native, 1)))
    if length <= widest:
        return (length,)
    tiles = -(-length // widest)
    width = -(-length // (tiles * native)) * native
    return (width, length % width) if length % width else (width,)
