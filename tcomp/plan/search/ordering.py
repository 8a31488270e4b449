"""The order of a many-operand contraction: which factors to contract first, and which to leave fused."""

import math
from collections import Counter
from collections.abc import Hashable

from tcomp.graph.dag import ContractionGraph
from tcomp.graph.sharing import GraphBuilder, apply_splits, identity
from tcomp.ir.plan import Split
from tcomp.ir.values import Contraction
from tcomp.plan.cost.cardinality import with_graph
from tcomp.plan.cost.pricing import Cost, dense_product_cost
from tcomp.plan.problem import Problem
from tcomp.plan.search.dense_kernels import core_of
from tcomp.plan.search.dimension_tree import dense_splits
from tcomp.plan.search.elimination import LONGEST_FUSED, Move, Network, Order
from tcomp.plan.search.loop_orders import priced_steps

_PRICED_PARTS, _PRICED_ORDERS = 4, 2  # The single parts with the smallest results, and the cheapest whole orders.
_LONGEST_TRIED = 5  # A merge is slow to price, so past this number of operands only one part is tried.
_CLEAR_LEAD = 30  # An order that is roughly this much slower than another is not priced.


def choose_splits(problem: Problem) -> tuple[Problem, tuple[Split, ...]]:
    """Split parts off each product for as long as the parts and the rest cost less than the fused whole."""
    splits = dense_splits(problem)
    problem = with_graph(problem, apply_splits(problem.graph, splits)) if splits else problem
    users: Counter[Hashable] = Counter()
    for contraction in problem.graph.contractions:
        users.update({identity(move.part.value).key for move in _single_moves(Network(problem, contraction).fused)})
    pending = [contraction.name for contraction in problem.graph.contractions]
    while pending:
        whole = problem.graph.values[pending[0]]
        assert isinstance(whole, Contraction)
        if not (chosen := _best_splits(problem, whole, users)):
            pending.pop(0)
            continue
        splits += chosen
        known = problem.graph.values
        problem = with_graph(problem, apply_splits(problem.graph, chosen))
        parts = (part for part in problem.graph.contractions if part.name not in known)
        # A long product has too many parts to price, but its dense ones must still come down to pairs.
        is_short = len(whole.accesses) <= LONGEST_FUSED
        pending = [part.name for part in parts if is_short or problem.graph.is_dense_product(part)] + pending
    return problem, tuple(splits)


def _is_left_fused(graph: ContractionGraph, whole: Contraction) -> bool:
    """With one sparse operand, the nest already sums each of its indices as early as possible, and memos share sums."""
    sparse = graph.sparse_accesses(*whole.accesses)
    return len(sparse) == 1 and not whole.type.sparse and set(graph.stored_indices(sparse[0])) >= set(whole.summed)


def _single_moves(order: Order) -> list[Move]:
    """Return the parts of a short sparse product that sum out one index, or that are a pair of neighbours."""
    graph, whole = order.network.problem.graph, order.rest
    count = sum(bool(factor.free) for factor in whole.factors)
    if not 2 < count <= LONGEST_FUSED or not graph.sparse_accesses(*whole.accesses) or _is_left_fused(graph, whole):
        return []
    choices = dict.fromkeys([*(tuple(order.holders[index]) for index in whole.summed), *order.pairs()])
    return list(order.moves(chosen for chosen in choices if 1 < len(chosen) < count))


def _best_splits(problem: Problem, whole: Contraction, users: Counter[Hashable]) -> tuple[Split, ...]:
    """Price the fused product, the best orders of elimination, and single parts.

    The orders look far ahead. Only single parts can sum nothing, be shared, or leave several sums to one nest.
    """
    graph = problem.graph
    if _is_left_fused(graph, whole) or core_of(problem, whole):
        return ()
    network = Network(problem, whole)
    orders = network.cheapest_orders()
    # For BLAS the search's own estimate is as good as a price.
    if graph.is_dense_product(whole) or len(whole.accesses) > LONGEST_FUSED:
        return orders[0].splits
    if len(orders) == 1 and not _single_moves(network.fused):
        return ()
    computed, costs = GraphBuilder.up_to(graph, whole), dict[str, Cost]()

    def time(order: Order) -> float:
        new = [part.value for part in order.parts if not computed.find(part.value)]
        if len(new) == len(order.parts) and order.total.cycles > _CLEAR_LEAD * orders[0].total.cycles:
            return math.inf
        costs.update({part.name: _cost(network.problem, part) for part in new if part.name not in costs})
        if sum(costs[part.name].memory for part in new) > problem.room:
            return math.inf
        shares = (costs[part.name].time / max(users[identity(part).key], 1) for part in new)
        return sum(shares) + _cost(network.problem, order.rest).time

    def with_one_more(order: Order) -> list[Order]:
        moves = sorted(_single_moves(order), key=lambda move: 0 if computed.find(move.part.value) else move.part.bytes)
        merges = len(network.problem.graph.sparse_accesses(*order.rest.accesses)) > 1
        count = 1 if merges and len(order.rest.accesses) > _LONGEST_TRIED else _PRICED_PARTS
        return list(map(Order.after, moves[:count]))

    best = network.fused
    times = {best.splits: time(best)}
    while longer := with_one_more(best):
        times |= {order.splits: time(order) for order in longer}
        if (better := min([best, *longer], key=lambda order: times[order.splits])) is best:
            break
        best = better
    times |= {order.splits: time(order) for order in orders[:_PRICED_ORDERS] if order.splits not in times}
    return orders[0].splits if math.isinf(min(times.values())) else min(times, key=times.__getitem__)


def _cost(problem: Problem, contraction: Contraction) -> Cost:
    """Return the price of the contraction as one step."""
    if problem.graph.is_dense_product(contraction):
        return dense_product_cost(problem, contraction)
    return priced_steps(problem, contraction)[0].cost
