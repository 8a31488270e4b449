"""A quick estimate of one step's cost, with no schedule. It lets the searches for rewrites and orders look ahead."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from tcomp.ir.algebra import Access, Apply, Expression, Sum, children
from tcomp.ir.values import Contraction
from tcomp.plan.cost.cardinality import Cardinality
from tcomp.plan.cost.events import CYCLES
from tcomp.plan.cost.pricing import CALL, PACKING_CALL
from tcomp.plan.problem import Problem

_PER_BLAS_PRODUCT, _PER_BYTE, _PER_SPARSE_ENTRY = 1 / 8, 1 / 4, 40  # cycles; an entry is written, then packed
_LANES = 4
_NEARLY_FULL = 1 / 4


class Rough(NamedTuple):
    cycles: float = 0.0
    terms: float = 0.0  # The points that its loops visit. Unlike the cycles, this changes only with the cost's order.

    def plus(self, *others: "Rough") -> "Rough":
        return Rough(*map(sum, zip(self, *others, strict=True)))


def stored_entries(problem: Problem, value: Contraction) -> float:
    return Cardinality(problem, value).entries(value.sparse_indices) if value.type.sparse else 1


def stored_bytes(problem: Problem, value: Contraction) -> float:
    return stored_entries(problem, value) * value.type.block_bytes


def held_bytes(problem: Problem, name: str) -> float:
    """Return the bytes of the numbers in a value of the graph, whether it is given or computed."""
    entries = problem.profiles[name].statistics.count if name in problem.profiles else 1
    return entries * problem.graph.values[name].type.block_bytes


def is_nearly_full(problem: Problem, value: Contraction) -> bool:
    """Whether so many of its cells are present that an array is sure to be the quicker way to store it."""
    return stored_entries(problem, value) >= _NEARLY_FULL * math.prod(
        value.type.shape[axis] for axis in value.type.sparse
    )


def rough_cost(problem: Problem, value: Contraction) -> Rough:
    """Estimate one step that visits every term of the product."""
    graph, lengths = problem.graph, problem.graph.lengths(value.accesses)
    entries, read = stored_entries(problem, value), {access.tensor: graph.type_of(access) for access in value.accesses}
    moved = entries * value.type.block_bytes + sum(type.block_bytes for type in read.values())
    fixed = CALL + _PER_BYTE * moved + (PACKING_CALL + _PER_SPARSE_ENTRY * entries if value.type.sparse else 0)
    if graph.is_dense_product(value) and sum(bool(access.indices) for access in value.accesses) <= 2:
        terms = math.prod(map(float, lengths.values()))
        return Rough(fixed + _PER_BLAS_PRODUCT * terms, terms)
    return _loops(problem, value, lengths).plus(Rough(fixed))


def _loops(problem: Problem, value: Contraction, lengths: Mapping[str, int]) -> Rough:
    """Put sparse levels outside dense loops, shortest lists first, and evaluate each factor as far out as it can be."""
    cardinality, bound, points, cycles = Cardinality(problem, value), list[str](), 1.0, 0.0
    sparse = set(problem.graph.sparse_accesses(*value.accesses))
    lanes = {index for index, length in lengths.items() if length >= _LANES and index not in cardinality.slices}
    pending, terms = [factor for factor in value.factors if factor.free], 0.0
    while remaining := [index for index in (*value.indices, *value.summed) if index not in bound]:
        _, fanout, index = min((i not in cardinality.slices, cardinality.fanout(bound, i), i) for i in remaining)
        if holders := [access for access in sparse if index in problem.graph.stored_indices(access)]:
            merges = len(holders) > 1 or not cardinality.is_stored(bound, index)
            shortest = min(cardinality.list_length(access, bound, index) for access in holders)
            steps = CYCLES["merge"] * max(fanout, shortest) * len(holders) if merges else fanout
            cycles += points * (CYCLES["exit"] + steps)
        points *= fanout
        bound.append(index)
        ready = [factor for factor in pending if set(bound).issuperset(factor.free)]
        pending = [factor for factor in pending if factor not in ready]
        cycles += (
            points * sum(_evaluation(factor, lengths, lanes) for factor in ready) / (_LANES if index in lanes else 1)
        )
        terms = max(terms, points * max((_nested_terms(factor, lengths) for factor in ready), default=1))
    return Rough(cycles, terms)


def _evaluation(expression: Expression, lengths: Mapping[str, int], lanes: set[str]) -> float:
    inside = sum(_evaluation(child, lengths, lanes) for child in children(expression))
    match expression:
        case Sum(index, _):
            is_vectorised = index in lanes and lanes.isdisjoint(expression.free)
            return lengths[index] * inside / (_LANES if is_vectorised else 1) + CYCLES["merge"]
        case Apply():
            return inside + expression.definition.cycles
    return inside + isinstance(expression, Access)


def _nested_terms(expression: Expression, lengths: Mapping[str, int]) -> float:
    most = max((_nested_terms(child, lengths) for child in children(expression)), default=1)
    return most * lengths[expression.index] if isinstance(expression, Sum) else most
