"""Finds partial contractions that dense products of one tensor can share. In ALS they form a dimension tree."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from tcomp.ir.algebra import Access
from tcomp.ir.plan import Split
from tcomp.ir.values import Contraction
from tcomp.plan.problem import Problem
from tcomp.plan.search.dense_kernels import core_of

_Role = tuple[int, int]  # an index's place, and its length
_Factor = tuple[str, tuple[_Role, ...]]  # an operand's version, and the roles of its indices
_Part = frozenset[_Factor]
_Chains = tuple[tuple[_Part, ...], ...]  # for each product, the parts that lead to it, smallest first

_PER_MULTIPLICATION, _PER_ELEMENT_MOVED = 1 / 8, 1.5  # cycles
_PAGE_ELEMENTS, _FAR_APART = 512, 1.3  # a sum whose terms lie on different pages takes that much longer
_MEMORY_SHARE = 1 / 4  # for one intermediate
_LONGEST_FAMILY = 32


class _Product:
    """A contraction whose indices are named by their roles: an axis of the tensor, or a further axis of the result."""

    def __init__(self, problem: Problem, contraction: Contraction, core: Access) -> None:
        order = [*core.indices, *(index for index in contraction.indices if index not in core.indices)]
        lengths = problem.graph.lengths(contraction.factors)
        roles = {index: (place, lengths[index]) for place, index in enumerate(order)}

        def named(factor: Access) -> _Factor:
            return factor.tensor, tuple(roles[index] for index in factor.indices)

        self.name, self.core, self.results = contraction.name, named(core), {roles[i] for i in contraction.indices}
        self.factors = [named(factor) if isinstance(factor, Access) else None for factor in contraction.factors]
        self.whole = frozenset(filter(None, self.factors))

    def kept(self, part: _Part) -> set[_Role]:
        """The indices that are left once a part is contracted."""
        return _roles(part) & (self.results | _roles(self.whole - part))

    def splits(self, chain: Sequence[_Part]) -> list[Split]:
        splits, factors = [], self.factors
        for part in chain:
            first = factors.index(self.core)  # the part then keeps the tensor's order of axes
            chosen = (first, *(place for place, factor in enumerate(factors) if factor in part and place != first))
            splits.append(Split(self.name, chosen))
            factors = [self.core, *(factor for factor in factors if factor not in part)]
        return splits


def dense_splits(problem: Problem) -> list[Split]:
    families: defaultdict[_Factor, list[_Product]] = defaultdict(list)
    for contraction in problem.graph.contractions:
        if core := core_of(problem, contraction):
            product = _Product(problem, contraction, core)
            if len(product.whole) == len(product.factors):  # no numbers, and no factor twice
                families[product.core].append(product)
    most = min(problem.room, problem.machine.memory * _MEMORY_SHARE) / 8
    splits = []
    for family in families.values():
        for start in range(0, len(family), _LONGEST_FAMILY):
            products = family[start : start + _LONGEST_FAMILY]
            for product, chain in zip(products, _cheapest_tree(products, most), strict=True):
                splits += product.splits(chain)
    return splits


def _cheapest_tree(products: Sequence[_Product], most_elements: float) -> _Chains:
    """Let consecutive products share their common factors, since a call between them changes only some operands."""

    def cycles(product: _Product, done: _Part, goal: _Part) -> float:
        read, written = product.kept(done), product.kept(goal)
        moved = _volume(read) + _volume(written)
        fastest_summed = max((place for place, _ in read - written), default=0)
        stride = _volume({role for role in read if fastest_summed < role[0] < len(product.core[1])})
        each = _PER_MULTIPLICATION * (_FAR_APART if stride > _PAGE_ELEMENTS else 1)
        return _volume(read | _roles(goal - done)) * each + moved * _PER_ELEMENT_MOVED

    @cache
    def common(start: int, stop: int) -> _Part:
        group = products[start:stop]
        part = frozenset.intersection(*(product.whole for product in group))
        kept = group[0].kept(part)
        alike = all(product.kept(part) == kept and product.whole != part for product in group)
        return part if alike and _volume(kept) <= most_elements else frozenset()

    @cache
    def cheapest(start: int, stop: int, done: _Part) -> tuple[float, _Chains]:
        if start == stop:
            return 0.0, ()
        first = products[start]
        rest, chains = cheapest(start + 1, stop, done)
        options = [(cycles(first, done, first.whole) + rest, ((), *chains))]
        for cut in range(start + 2, stop + 1):
            if (part := common(start, cut)) > done:
                (inside, shared), (rest, chains) = cheapest(start, cut, part), cheapest(cut, stop, done)
                total = cycles(first, done, part) + inside + rest
                options.append((total, (*((part, *chain) for chain in shared), *chains)))
        return min(options, key=lambda option: option[0])

    return cheapest(0, len(products), frozenset([products[0].core]))[1]


def _roles(part: _Part) -> set[_Role]:
    return {role for _, roles in part for role in roles}


def _volume(roles: set[_Role]) -> int:
    return math.prod(length for _, length in roles)
