"""The layouts worth pricing for a tensor that drives its kernels alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, permutations

from tcomp.formats.statistics import Statistics, whole
from tcomp.formats.storage import Profile
from tcomp.ir.machine import Machine
from tcomp.ir.plan import Layout

Order = tuple[int, ...]
_ALL_ORDERS_UP_TO = 4
_MOST_ORDERS = 40
_SHORT_FIBRE = 6  # leaves under a node, below which its loop may cost more than it saves
_SORTED_FIBRE = 32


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
    """`result_axes` are the tensor's axes that each statement keeps. Memoization wants them on top, in turn."""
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


def plain_layout(profile: Profile, order: Order, forced: str | None) -> Layout:
    if forced in ("coo", "hicoo"):
        return Layout(order, "coo" if forced == "coo" else "hicoo")
    return profile.native if order == profile.native.order and not forced else Layout(order)


def tiles(profile: Profile, order: Order, row_bytes: int, machine: Machine, forced: bool) -> list[tuple[int, int]]:
    """Tiles whose rows fit in L2, for the axes below the root that do not."""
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


def variants(profile: Profile, plain: Layout, row_bytes: int, machine: Machine, forced: str | None) -> list[Layout]:
    """The refinements of a CSF layout that its fibre counts make plausible."""
    if forced in ("coo", "hicoo"):
        return [plain]
    order, statistics = plain.order, profile.statistics
    bases = [Layout(order, tile=tile) for tile in tiles(profile, order, row_bytes, machine, forced == "tiled")]
    if forced == "csf":
        return [Layout(order)]
    bases += [] if forced else [Layout(order)]
    found = list(bases)
    for base in bases:
        for singletons in range(len(order)):
            layout = replace(base, singletons=singletons)
            above = order[: len(order) - 1 - singletons]
            if singletons and statistics.count > _SHORT_FIBRE * statistics.fibres(whole(order[: len(above) + 1])):
                break
            found.append(layout if above or base.tile else Layout(order, "coo"))
            if len(above) + bool(base.tile) > 1 and statistics.count < _SORTED_FIBRE * statistics.fibres(whole(above)):
                found.append(replace(layout, by_length=True))
    return list(dict.fromkeys(found))
