"""The search for one kernel's loop order, where operands are merged or the result is sparse."""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial
from typing import NamedTuple

from tcomp.ir.algebra import Access, distinct, free_indices
from tcomp.ir.plan import Layout, Step
from tcomp.ir.values import Contraction
from tcomp.plan.cost.cardinality import Cardinality
from tcomp.plan.cost.events import CYCLES
from tcomp.plan.cost.pricing import Cost, StepPricing, copy_cost, rent
from tcomp.plan.problem import Problem
from tcomp.plan.schedule.lanes import choose_lanes, lane_in_place
from tcomp.plan.schedule.step import LARGEST_WORKSPACE
from tcomp.plan.search.candidates import plain_layout, tiles
from tcomp.plan.search.devices import device_of
from tcomp.tensor.storage import Profile

Copy = tuple[str, Layout]
_BEAM = 12
_HOPELESS = 100  # A step with a sparse result is dropped if it is this much slower than another, however small it is.
_SLICES_PER_ENTRY = {1: 16, 2: 2}  # The most for a dense root, by order. A vector is looked up many times over.


class PricedStep(NamedTuple):
    step: Step
    cost: Cost
    copies: tuple[Copy, ...]


def priced_steps(problem: Problem, contraction: Contraction) -> list[PricedStep]:
    return ranked(problem, unpacked_steps(problem, contraction), ())


def unpacked_steps(problem: Problem, contraction: Contraction) -> list[PricedStep]:
    """Return candidate steps, with costs that leave out their copies."""
    found: list[PricedStep] = []
    sparse = problem.graph.sparse_accesses(*contraction.factors)
    for lane, loops in _nestings(problem, contraction):
        layouts = _layouts(problem, contraction, sparse, loops)
        copies = tuple(dict.fromkeys(zip((access.tensor for access in sparse), layouts, strict=True)))
        for pricing in _pricings(problem, contraction, layouts, loops, lane):
            found += (PricedStep(pricing.step(policy), pricing.cost(policy), copies) for policy in pricing.conflicts)
    # A result that does not fit should be refused soon, and not after a count that visits every cell.
    longest = _HOPELESS * min(priced.cost.time for priced in found) if contraction.type.sparse else math.inf
    return [priced for priced in found if priced.cost.time <= longest]


def ranked(problem: Problem, steps: Iterable[PricedStep], existing: Collection[Copy]) -> list[PricedStep]:
    """Add the cost of the copies that do not exist yet. The fastest go first, and those over the memory limit last."""
    cost_of = cache(partial(copy_cost, problem))

    def packed(priced: PricedStep) -> PricedStep:
        cost, stored = priced.cost, {source for source, _ in existing}
        for source, layout in (copy for copy in priced.copies if copy not in existing):
            packing = cost_of(source, layout)
            cost = cost.plus(packing, rent(problem, packing.memory if source in stored else 0))
            stored.add(source)
        return priced._replace(cost=cost)

    limit = 0 if problem.is_thrifty else problem.machine.memory
    return sorted(map(packed, steps), key=lambda priced: (max(priced.cost.memory, limit), priced.cost))


def _pricings(
    problem: Problem, contraction: Contraction, layouts: tuple[Layout, ...], loops: tuple[str, ...], lane: str | None
) -> Iterator[StepPricing]:
    device = device_of(problem)
    schedule = device.schedule(problem, contraction, layouts, loops, lane)
    yield (appending := device.pricing(schedule, False))
    if not appending.kernel.result.canonical:
        workspace = schedule.scattered + appending.kernel.result.block
        if math.prod(schedule.lengths[index] for index in workspace) <= LARGEST_WORKSPACE:
            yield device.pricing(schedule, True)


def _nestings(problem: Problem, contraction: Contraction) -> list[tuple[str | None, tuple[str, ...]]]:
    """Pair lane indices with loop orders. None is the scheduler's own choice, which favours the result's last axis."""
    other = None if problem.machine.gpu else lane_in_place(problem.graph, contraction, problem.machine.target)
    return [
        (lane, loops) for lane in dict.fromkeys([None, other]) for loops in _loop_orders(problem, contraction, lane)
    ]


def _loop_orders(problem: Problem, contraction: Contraction, wanted_lane: str | None) -> list[tuple[str, ...]]:
    """Propose orders that visit few points or follow the result's or an operand's order, with the lane loop placed."""
    graph, cardinality = problem.graph, Cardinality(problem, contraction)
    lanes = choose_lanes(graph, contraction, problem.machine.target, wanted_lane)
    indices = free_indices(contraction.factors)
    stored = [index for index in indices if index in cardinality.slices or index in contraction.sparse_indices]
    lane = (lanes.index,) if lanes and lanes.index in indices else ()
    dense = [index for index in distinct([*contraction.indices, *indices]) if index not in (*stored, *lane)]

    def beam(start: tuple[str, ...], width: int) -> list[tuple[str, ...]]:
        states = [(0.0, cardinality.tuples(start), start)]
        for _ in range(len(stored) - len(start)):
            grown = []
            for work, visits, order in states:
                for index in (index for index in stored if index not in order):
                    inside = visits * cardinality.fanout(order, index)
                    grown.append((work + visits * CYCLES["exit"] + inside, inside, (*order, index)))
            states = sorted(grown, key=lambda state: state[0])[:width]
        return [order for _, _, order in states]

    results = tuple(index for index in contraction.indices if index in stored)
    native = [
        distinct(access.indices[axis] for axis in problem.profiles[access.tensor].native.order)
        for access in graph.sparse_accesses(*contraction.factors)[:3]
    ]
    starts = dict.fromkeys([results, results[:-1], results[:1], *native])
    orders = dict.fromkeys([*(order for start in starts for order in beam(start, 2)), *beam((), _BEAM)])
    found = []
    for order in orders:
        found.append((*order, *dense, *lane))
        if lane and stored:
            after = max((order.index(index) + 1 for index in contraction.sparse_indices), default=0)
            found.append((*order[:after], *lane, *order[after:], *dense))
    return list(dict.fromkeys(found))


def _layouts(
    problem: Problem, contraction: Contraction, sparse: list[Access], loops: tuple[str, ...]
) -> tuple[Layout, ...]:
    """Store each operand in loop order. Only the one that leads the loops may have an unsearchable format."""
    layouts = []
    can_lead = True
    for access in sparse:
        profile, forced = problem.profiles[access.tensor], problem.forced_format(access.tensor)
        order = tuple(sorted(profile.type.sparse, key=lambda axis: loops.index(access.indices[axis])))
        plain_factor = any(access is factor for factor in contraction.factors) and access.free == access.indices
        if forced in (None, "csf") or not (can_lead and plain_factor):
            looked_up = forced is None and _suits_a_dense_root(profile, access, order, loops)
            layouts.append(Layout(order, "csr") if looked_up else plain_layout(profile, order, forced and "csf"))
            continue
        can_lead = False
        if forced == "tiled":
            layouts.append(Layout(order, tile=tiles(profile, order, 8, problem.machine, forced=True)[0]))
        else:
            layouts.append(plain_layout(profile, order, forced))
    return tuple(layouts)


def _suits_a_dense_root(profile: Profile, access: Access, order: tuple[int, ...], loops: tuple[str, ...]) -> bool:
    """Whether to use CSR: the root is looked up in an inner loop, and not too many of its slices are empty."""
    shape = profile.type.shape
    if (
        len(order) > 2
        or max(shape) >= 2**31
        or shape[order[0]] > _SLICES_PER_ENTRY[len(order)] * profile.statistics.count
    ):
        return False
    return access.indices[order[0]] != loops[0] and access.free == access.indices
