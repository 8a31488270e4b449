"""A dense product as NumPy runs it, a pair of operands at a time. The planner and the runtime both follow this."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, groupby, product
from typing import Literal, NamedTuple

from tcomp.ir.algebra import distinct

Indices = tuple[str, ...]
Routine = Literal["multiply", "matmul", "einsum"]
_PER_COPIED, _PER_PACKED, _PER_CALL = 4.0, 0.25, 300  # cycles for an element, and for each product in a stack
_PER_SERIAL_TERM = 1 / 32  # The extra cycles of a multiplication in a product that is too small for BLAS's threads.
_SHARED_FROM = 1 << 20  # multiplications


class Pair(NamedTuple):
    places: tuple[int, ...]  # Each pair's result takes the next place after the operands.
    operands: tuple[Indices, ...]  # There is only one if the whole product has only one.
    kept: Indices

    @property
    def indices(self) -> Indices:
        return distinct(index for own in self.operands for index in own)


class Stack(NamedTuple):
    """A pair as a stack of matrix products. An operand that lacks an index of the stack is broadcast along it."""

    cycles: float  # Only those that depend on the choice of stack.
    outer: Indices
    rows: Indices
    summed: Indices
    columns: Indices
    copied: tuple[bool, ...]  # Whether each operand, and then the result, has to be permuted.


def volume(indices: Sequence[str], lengths: Mapping[str, int]) -> int:
    return math.prod([lengths[index] for index in indices])


def pairs(operands: Sequence[Indices], wanted: Indices, lengths: Mapping[str, int]) -> Iterator[Pair]:
    """Yield the steps of a product. A plan's splits have settled most of the order, and this finishes it greedily.

    The pair that shrinks most goes first, or of equals the cheapest. Outer products only put off work, and go last.
    """
    live, place = dict(enumerate(operands)), len(operands)
    holders = Counter([*wanted, *(index for own in operands for index in set(own))])

    def ranked(places: tuple[int, int]) -> tuple[bool, int, int, Pair]:
        first, second = live[places[0]], live[places[1]]
        kept = distinct(index for index in first + second if holders[index] > (index in first) + (index in second))
        growth = volume(kept, lengths) - volume(first, lengths) - volume(second, lengths)
        pair = Pair(places, (first, second), kept)
        return set(first).isdisjoint(second), growth, volume(pair.indices, lengths), pair

    queue = sorted(map(ranked, combinations(live, 2))) if len(live) > 2 else []
    while len(live) > 2:
        *_, pair = heapq.heappop(queue)
        if live.keys() >= set(pair.places):
            yield pair
            holders.subtract([index for used in pair.places for index in set(live.pop(used))])
            holders.update(pair.kept)
            others, live[place] = list(live), pair.kept
            for other in others:
                heapq.heappush(queue, ranked((other, place)))
            place += 1
    yield Pair(tuple(live), tuple(live.values()), wanted)


def reduced(first: Indices, second: Indices, kept: Indices) -> tuple[Indices, Indices]:
    """Return what is left of each operand once its diagonals are taken, and the indices that only it has are summed."""
    return (
        distinct(index for index in first if index in second + kept),
        distinct(index for index in second if index in first + kept),
    )


def routine(operands: Sequence[Indices], kept: Indices) -> Routine:
    """Name the NumPy function that multiplies the operands."""
    if len(operands) < 2:
        return "einsum"
    first, second = reduced(operands[0], operands[1], kept)
    if not (summed := tuple(index for index in first if index not in kept)):
        return "multiply"
    rows, columns = _only(first, second), _only(second, first)
    if rows and columns:
        return "matmul"
    # No element is read twice, so a loop beats BLAS on a copy, and many calls of BLAS for a few terms each.
    batch = tuple(index for index in kept if index in first and index in second)
    fit = (own in (batch + free + summed, batch + summed + free) for own, free in ((first, rows), (second, columns)))
    return "matmul" if all(fit) and (rows or columns or not batch) else "einsum"


def is_gemm(operands: Sequence[Indices], kept: Indices) -> bool:
    """Whether these are two reduced operands that share a summed index, and each bring the result one of their own."""
    if len(operands) != 2:
        return False
    first, second = operands
    return reduced(first, second, kept) == (first, second) and all(
        (_only(first, kept), _only(first, second), _only(second, first))
    )


def cheapest_stack(first: Indices, second: Indices, kept: Indices, lengths: Mapping[str, int]) -> Stack:
    """Weigh permuted copies against smaller products, for reduced operands that are stored in C order."""

    def sides(own: Indices, other: Indices) -> tuple[Indices, ...]:
        whole = _only(own, other)
        runs = (run for run in _common_runs(whole, own, kept) if volume(run, lengths) > 1)
        return tuple(dict.fromkeys([whole, tuple(index for index in kept if index in whole), *runs]))

    def priced(rows: Indices, summed: Indices, columns: Indices) -> Stack:
        outer = _only(kept, rows + columns)
        arrays = (first, rows, summed), (second, summed, columns), (kept, rows, columns)
        copied = tuple(not _holds_matrices(*array) for array in arrays)
        terms = volume(rows + summed + columns, lengths)
        each = _PER_CALL + _PER_PACKED * sum(volume(down + across, lengths) for _, down, across in arrays)
        each += _PER_SERIAL_TERM * terms if terms < _SHARED_FROM else 0
        moved = sum(volume(own, lengths) for (own, _, _), is_copied in zip(arrays, copied, strict=True) if is_copied)
        return Stack(volume(outer, lengths) * each + _PER_COPIED * moved, outer, rows, summed, columns, copied)

    orders = dict.fromkeys([_only(first, kept), _only(second, kept)])
    return min(priced(*groups) for groups in product(sides(first, second), orders, sides(second, first)))


def _only(own: Indices, other: Indices) -> Indices:
    return tuple(index for index in own if index not in other)


def _common_runs(chosen: Indices, one: Indices, other: Indices) -> Iterator[Indices]:
    """Yield the longest runs of chosen indices that follow each other in both arrays."""
    for shift, run in groupby(one, lambda index: one.index(index) - other.index(index) if index in chosen else None):
        if shift is not None:
            yield tuple(run)


def _holds_matrices(axes: Indices, down: Indices, across: Indices) -> bool:
    """Whether BLAS can use an array in place: each group merges into one axis, and one of those has unit stride."""
    groups = [group for group in (down, across) if group]
    merges = all(axes[axes.index(group[0]) :][: len(group)] == group for group in groups)
    return merges and (not groups or axes[-1] in down + across)
