"""Orders in which to sum out a product's indices, for dense and sparse operands alike.

Summing out an index contracts the factors that have it into one. The search is dynamic programming over the sets of
indices that remain, with a beam that holds every set for a small network, and narrows to greed for a large or cheap
one. It sees only rough sizes, so it can afford to look many steps ahead.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from tcomp.graph.dag import ContractionGraph
from tcomp.graph.sharing import keeps_absence, needs_absence, tolerates_zeros, with_part
from tcomp.ir.algebra import Access, Expression, Product, free_indices, has_pole
from tcomp.ir.caching import cached_property
from tcomp.ir.limits import MAX_ORDER
from tcomp.ir.plan import Split
from tcomp.ir.values import Contraction, Input, Value
from tcomp.plan.cost.cardinality import estimated_profile
from tcomp.plan.cost.rough import Rough, held_bytes, is_nearly_full, rough_cost, stored_bytes
from tcomp.plan.problem import Problem
from tcomp.plan.search.devices import device_of

Places = tuple[int, ...]
LONGEST_FUSED = 8  # A merge of more operands is slow to price and to compile.
_WORTH_A_BEAM = 5e7  # cycles over all the runs, for each summed index
_EFFORT = 1000  # The beam's width, times the square of the number of summed indices.


class Part(NamedTuple):
    value: Contraction
    dense: bool  # Whether it stores zeros for absent entries.
    cost: Rough
    bytes: float
    growth: float  # Its bytes, less those of the operands that it replaces.


class Move(NamedTuple):
    before: "Order"
    chosen: Places
    part: Part

    @property
    def cycles(self) -> float:
        return self.before.cost.cycles + self.part.cost.cycles

    @property
    def growth(self) -> float:
        """Small operands make the later steps cheap, which the cycles so far do not show."""
        return self.before.growth + self.part.growth


class Order:
    """Some parts of a product, contracted in turn, and the `rest` that is then left of it."""

    def __init__(self, network: "Network", rest: Contraction, last: Move | None = None) -> None:
        self.network, self.rest = network, rest
        self.parts: tuple[Part, ...] = (*last.before.parts, last.part) if last else ()
        split = [Split(rest.name, last.chosen, dense=last.part.dense)] if last else []
        self.splits: tuple[Split, ...] = (*last.before.splits, *split) if last else ()
        self.cost: Rough = last.before.cost.plus(last.part.cost) if last else Rough()  # Of the parts alone.
        self.growth = last.growth if last else 0.0

    @classmethod
    def after(cls, move: Move) -> "Order":
        part = Access(move.part.value.name, move.part.value.indices)
        return cls(move.before.network, with_part(move.before.rest, move.chosen, part), move)

    @cached_property
    def total(self) -> Rough:
        return self.cost.plus(rough_cost(self.network.problem, self.rest))

    @cached_property
    def holders(self) -> dict[str, list[int]]:
        """For each index, the places of the factors that have it."""
        holders = defaultdict(list)
        for place, factor in enumerate(self.rest.factors):
            for index in factor.free:
                holders[index].append(place)
        return holders

    def moves(self, choices: Iterable[Places]) -> Iterator[Move]:
        factors, results, graph = self.rest.factors, set(self.rest.indices), self.network.problem.graph
        for chosen in choices:
            inside, places = [factors[place] for place in chosen], set(chosen)
            kept = {i for i in free_indices(inside) if i in results or not places.issuperset(self.holders[i])}
            if len(graph.sparse_accesses(*inside)) < 2:
                # A part's axes follow its factors. With the long ones first, its rows can be read as vectors.
                longest = {
                    p: max(map(self.network.lengths.__getitem__, kept & {*factors[p].free}), default=0) for p in chosen
                }
                chosen = tuple(sorted(chosen, key=lambda place: -longest[place]))
            others = (factor for place, factor in enumerate(factors) if place not in places)
            may_fill = not any(needs_absence(graph, other, inside, self.network.with_poles) for other in others)
            parts = self.network.parts(tuple(factors[p] for p in chosen), kept, may_fill)
            yield from (Move(self, chosen, part) for part in parts)

    def eliminations(self) -> Iterable[Places]:
        """Return the factors that have a summed index, with and without others that would add no index to them."""
        factors, choices = self.rest.factors, dict[Places, None]()
        for index in self.rest.summed:
            holders = self.holders[index]
            span = set(free_indices(factors[place] for place in holders))
            near = sorted({place for other in span for place in self.holders[other]})
            choices[tuple(place for place in near if span.issuperset(factors[place].free))] = None
            choices[tuple(holders)] = None
        count = sum(bool(factor.free) for factor in factors)
        found = [chosen for chosen in choices if len(chosen) < count and len(chosen) <= LONGEST_FUSED]
        if not found and count > LONGEST_FUSED:  # Many factors share each index, so they are merged a few at a time.
            return [tuple(max(self.holders.values(), key=len)[: LONGEST_FUSED // 2])] if self.pairs() else []
        return found or (self.pairs() if count > 2 and self.network.problem.graph.is_dense_product(self.rest) else [])

    def pairs(self) -> list[Places]:
        """Return pairs of factors that share an index. Of very many that share one, only the first few are paired."""
        pairs = (pair for places in self.holders.values() for pair in combinations(places[:LONGEST_FUSED], 2))
        return list(dict.fromkeys(pairs))


class Network:
    """One product, and every part of it that the search has met. `problem` holds them all, and no other value."""

    def __init__(self, problem: Problem, whole: Contraction) -> None:
        self.whole, self.lengths = whole, problem.graph.lengths(whole.accesses)
        self._values: dict[str, Value] = {name: Input(name, problem.graph.values[name].type) for name in whole.operands}
        self._profiles = {name: problem.profiles[name] for name in self._values if name in problem.profiles}
        self.problem = replace(problem, graph=ContractionGraph(self._values, {}), profiles=self._profiles)
        self._parts: dict[Hashable, tuple[tuple[Expression, ...], list[Part]]] = {}
        self._may_fill = tolerates_zeros(whole) and problem.preferences.assumes_finite and problem.is_rewritable
        self.with_poles = problem.graph.with_poles.intersection(whole.operands)
        self.fused = Order(self, whole)

    def parts(self, factors: tuple[Expression, ...], kept: set[str], may_fill: bool) -> list[Part]:
        """Return the ways to store a product of some factors: as its operands' sparsity implies, and as an array."""
        indices = tuple(index for index in free_indices(factors) if index in kept)
        # The entry keeps the factors alive, so their ids stay their own.
        key = tuple(map(id, factors)), indices, may_fill
        if key not in self._parts:
            found = self._new_parts(factors, indices, may_fill) if len(indices) <= MAX_ORDER else ()
            self._parts[key] = factors, list(found)
        return self._parts[key][1]

    def _new_parts(self, factors: tuple[Expression, ...], indices: tuple[str, ...], may_fill: bool) -> Iterator[Part]:
        problem, graph = self.problem, self.problem.graph
        type = graph.result_type(factors, indices, self.whole.type.dtype, graph.sparse_in(Product(factors)))
        natural = Contraction("", type, indices, factors)
        is_exact = keeps_absence(graph, natural) and (not type.sparse or device_of(problem).has_sparse_results)
        array = replace(natural, type=replace(type, sparse=()))
        fills = (
            may_fill and self._may_fill and not keeps_absence(graph, array) and array.type.block_bytes <= problem.room
        )
        if fills:
            yield self._added(array, True, array.type.block_bytes)
        is_outdone = fills and is_nearly_full(problem, natural)
        if is_exact and not is_outdone and (size := stored_bytes(problem, natural)) <= problem.room:
            yield self._added(natural, False, size)

    def _added(self, value: Contraction, dense: bool, size: float) -> Part:
        value = self._values[f"#{len(self._values)}"] = replace(value, name=f"#{len(self._values)}")
        if not value.summed and has_pole(Product(value.factors), self.with_poles):
            self.with_poles.add(value.name)
        if value.type.sparse:
            self._profiles[value.name] = estimated_profile(self.problem, value)
        replaced = sum(held_bytes(self.problem, name) for name in value.operands)
        return Part(value, dense, rough_cost(self.problem, value), size, size - replaced)

    def cheapest_orders(self) -> list[Order]:
        """Return the orders that the search met, the cheapest first. A long product stays fused only if it must."""
        sums, found = max(len(self.whole.summed), 1), [self.fused, *self._beam(1, lambda move: move.growth)]
        # A wider search takes a good part of a second, so it is kept for a product that may repay it.
        if _cheapest_first(found)[0].total.cycles * self.problem.preferences.runs > _WORTH_A_BEAM * sums:
            width = max(1, _EFFORT // sums**2)
            found += [*self._beam(width, lambda move: move.cycles), *self._beam(width // 4, lambda move: move.growth)]
        return _cheapest_first(found)

    def _beam(self, width: int, rank: Callable[[Move], float]) -> Iterator[Order]:
        beam = [self.fused] if width else []
        while beam:
            cheapest: dict[object, Move] = {}
            moves = [move for order in beam for move in order.moves(order.eliminations())]
            for move in sorted(moves, key=lambda move: move.cycles) if width > 1 else ():
                left = frozenset(move.before.rest.summed).difference(move.part.value.summed)
                count = len(move.before.rest.factors) - len(move.chosen)
                cheapest.setdefault((left, count, bool(move.part.value.type.sparse)), move)
            ranked = sorted(cheapest.values() or moves, key=lambda move: (rank(move), move.cycles))
            yield from (beam := list(map(Order.after, ranked[:width])))


def _cheapest_first(orders: list[Order]) -> list[Order]:
    longest = max(min(len(order.rest.accesses) for order in orders), LONGEST_FUSED)
    short = {order.splits: order for order in orders if len(order.rest.accesses) <= longest}
    return sorted(short.values(), key=lambda order: order.total)
