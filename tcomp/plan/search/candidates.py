"""The layouts worth pricing for a tensor that is the only sparse operand of its kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, permutations

from tcomp.ir.machine import Machine
from tcomp.ir.plan import Layout
from tcomp.tensor.statistics import Statistics, whole
from tcomp.tensor.storage import Profile

Order = tuple[int, ...]
_ALL_ORDERS_UP_TO = 4
_MOST_ORDERS = 40
_SHORT_FIBRE = 6  # With fewer leaves under a node, the loop over them may cost more than it saves.
_SORTED_FIBRE = 32  # Sorting fibres by length is tried only if their mean length is below this.
_SORTED_ROWS = 1024, 512, 256  # In a tile. Fewer leave short runs of one length, and more scatter the result's writes.
_TILES_PER_THREAD = 16
_SORTING_GAINS = 1.5  # The usual speed-up, and so the most imbalance that is worth it.


def compact_orders(statistics: Statistics, top: Sequence[int], axes: Sequence[int], count: int) -> list[Order]:
    """The orders that start with `top` and have the fewest nodes, by a beam search from the leaves upwards."""
    beam: list[tuple[float, Order]] = [(0.0, ())]
    free = [axis for axis in axes if axis not in top]
    for _ in free:
        grown = [
            (nodes + statistics.fibres(whole(set(axes) - {axis, *tail})), (axis, *tail))
            for nodes, tail in beam
            for axis in free
            if axis not in tail
        ]
        beam = sorted(grown)[: count + 1]
    return [(*top, *tail) for _, tail in beam[:count]]


def storage_orders(profile: Profile, result_axes: Sequence[Sequence[int]]) -> list[Order]:
    """`result_axes` are the tensor's axes that each statement keeps. Memoization needs them near the root."""
    axes = profile.type.sparse
    if len(axes) <= _ALL_ORDERS_UP_TO:
        return list(permutations(axes))

    def proposals() -> Iterator[Order]:
        yield profile.native.order
        yield tuple(sorted(axes, key=lambda axis: profile.type.shape[axis]))
        for span in (len(result_axes), *range(1, len(axes))):
            for first in range(len(result_axes) - span + 1):
                top = tuple(dict.fromkeys(axis for kept in result_axes[first : first + span] for axis in kept))
                yield from compact_orders(profile.statistics, top, axes, 3 if span == 1 else 1)

    return list(dict.fromkeys(islice(proposals(), _MOST_ORDERS)))


def format_name(layout: Layout) -> str:
    """Return the name that the `formats` option uses for this layout."""
    return "tiled" if layout.tile else "csf" if layout.kind == "csr" else layout.kind


def plain_layout(profile: Profile, order: Order, forced: str | None) -> Layout:
    if forced in ("coo", "hicoo"):
        return Layout(order, "coo" if forced == "coo" else "hicoo")
    return profile.native if order == profile.native.order and not forced else Layout(order)


def tiles(profile: Profile, order: Order, row_bytes: int, machine: Machine, forced: bool) -> list[tuple[int, int]]:
    """Propose (axis, rows) tiles that fit in L2, for each axis below the root whose factor matrix does not."""
    shape = profile.type.shape
    rows = 1 << max(1, (machine.caches[1] // 2 // row_bytes).bit_length() - 1)
    found = [(axis, rows) for axis in order[1:] if shape[axis] > 2 * rows]
    # A tile that fits in L1 pays only at the leaves, and only if their fibres stay long.
    near = 1 << max(1, (machine.caches[0] * 3 // 4 // row_bytes).bit_length() - 1)
    fibre = profile.statistics.count / max(profile.statistics.fibres(whole(order[:-1])), 1)
    if len(order) > 1 and near < shape[order[-1]] < near * fibre / _SHORT_FIBRE:
        found.append((order[-1], near))
    if forced and not found:
        longest = max(order[1:] or order, key=lambda axis: shape[axis])
        return [(longest, 1 << max(1, shape[longest].bit_length() - 2))]
    return found


def flattenings(profile: Profile, layout: Layout) -> list[Layout]:
    """Propose variants whose lowest levels are singletons, with no loop of their own, while their fibres are short."""
    order, statistics, found = layout.order, profile.statistics, []
    for singletons in range(1, len(order)):
        if statistics.count > _SHORT_FIBRE * statistics.fibres(whole(order[:-singletons])):
            break
        has_loops = singletons < len(order) - 1 or layout.tile
        found.append(replace(layout, kind="csf", singletons=singletons) if has_loops else Layout(order, "coo"))
    return found


def sortings(profile: Profile, layout: Layout, row_bytes: int, machine: Machine) -> list[Layout]:
    """Propose the layout with its leaf fibres sorted by length, if they are short. The root itself stays in order."""
    above = layout.order[: -1 - layout.singletons]
    if layout.kind != "csf" or profile.statistics.count >= _SORTED_FIBRE * profile.statistics.fibres(whole(above)):
        return []
    if len(above) + bool(layout.tile) > 1:
        return [replace(layout, by_length=True)]
    # A result with longer rows loses more by being written out of order than the loops gain.
    is_matrix_by_vector = len(layout.order) == 2 and above and row_bytes <= 8
    found = _row_tiles(profile, above[0], machine.threads) if is_matrix_by_vector else []
    return [replace(layout, tile=tile, by_length=True) for tile in found[:1]]


def _row_tiles(profile: Profile, axis: int, threads: int) -> list[tuple[int, int]]:
    """Return the tiles within which a matrix's rows could be sorted, the best first.

    A task takes whole tiles. So there must be many, and none may hold up the rest even if it has all the fullest rows.
    """
    statistics = profile.statistics
    slices = statistics.fibres(whole([axis]))
    return [
        (axis, rows)
        for rows in _SORTED_ROWS
        if rows * _TILES_PER_THREAD * threads <= slices
        and statistics.hot_share(axis, rows / slices) * threads <= _SORTING_GAINS
    ]
