"""Common sub-expressions: a contraction joins the graph only if no equal one is there already."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from typing import Self

from tcomp.errors import LimitError, PlanError
from tcomp.graph.canonical import Canonical, canonical
from tcomp.graph.checks import with_check
from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Access, Expression, Product, accesses, free_indices, guards, has_pole
from tcomp.ir.limits import MAX_ORDER
from tcomp.ir.plan import Split
from tcomp.ir.values import Contraction, Length, Value, counts_terms


@lru_cache(maxsize=1024)
def identity(contraction: Contraction) -> Canonical:
    """The key under which contractions are shared. It names operand versions, so nothing is shared across an update."""
    form = canonical(contraction.factors, contraction.indices)
    sparse = tuple(index in contraction.sparse_indices for index in form.results)
    return Canonical((form.key, sparse, contraction.type.dtype, contraction.reduction), form.results)


class GraphBuilder:
    def __init__(self, outputs: Mapping[str, str]) -> None:
        self.values: dict[str, Value] = {}
        self.graph = ContractionGraph(self.values, outputs)
        self._by_operands: dict[tuple[str, ...], list[Contraction]] = {}

    @classmethod
    def up_to(cls, graph: ContractionGraph, end: Value) -> Self:
        """Return a builder that holds the values which come before `end`."""
        builder = cls(graph.outputs)
        for value in takewhile(lambda value: value.name != end.name, graph.values.values()):
            builder.add(value)
        return builder

    def finished(self, graph: ContractionGraph, changed: Contraction) -> ContractionGraph:
        """Return the builder's values, then `changed`, then those that follow its namesake in `graph`."""
        return ContractionGraph({**self.values, **graph.values, changed.name: changed}, graph.outputs)

    def add(self, value: Value) -> None:
        self.values[value.name] = value
        if isinstance(value, Contraction):
            self._by_operands.setdefault(value.operands, []).append(value)

    def remove(self, value: Contraction) -> None:
        del self.values[value.name]
        self._by_operands[value.operands].remove(value)

    def find(self, contraction: Contraction) -> Access | None:
        """An earlier value that equals the contraction, under the contraction's own index names."""
        for earlier in self._by_operands.get(contraction.operands, ()):
            (key, results), (other, theirs) = identity(contraction), identity(earlier)
            if key == other:
                return Access(earlier.name, tuple(results[theirs.index(index)] for index in earlier.indices))
        return None

    def length(self, index: str, user: Expression) -> Access:
        """Return a scalar for an index's length. It is read from an operand, so that it keeps no other value alive."""
        holder = next(access for access in accesses(user) if index in access.indices)
        source, axis = self.values[holder.tensor], holder.indices.index(index)
        if isinstance(source, Contraction):
            return self.length(source.indices[axis], Product(source.factors))
        self.add(length := Length(f"{source.name}.length{axis}", source.name, axis))
        return Access(length.name, ())

    def share(self, contraction: Contraction) -> Access:
        if (earlier := self.find(contraction)) is not None:
            return earlier
        if len(contraction.indices) > MAX_ORDER:
            raise LimitError(f"the intermediate {contraction} has an order past the limit of {MAX_ORDER}")
        self.add(contraction)
        return Access(contraction.name, contraction.indices)


def intermediate(
    graph: ContractionGraph, owner: str, factors: Sequence[Expression], indices: tuple[str, ...], dtype: str, fill: bool
) -> Contraction:
    """Make a temporary for `owner`. Unless `fill`, it stays sparse where it can, as a stored 0 times NaN is not 0."""
    number = 1
    while f"{owner}.{number}" in graph.values:
        number += 1
    type = graph.result_type(factors, indices, dtype, () if fill else graph.sparse_in(Product(tuple(factors))))
    return Contraction(f"{owner}.{number}", type, indices, tuple(factors))


def part_of(graph: ContractionGraph, whole: Contraction, chosen: Sequence[int], fill: bool = False) -> Contraction:
    """Some of a contraction's factors, summed over the indices that nothing else needs."""
    inside = [whole.factors[place] for place in chosen]
    outside = [factor for place, factor in enumerate(whole.factors) if place not in chosen]
    needed = {*whole.indices, *free_indices(outside)}
    indices = tuple(index for index in free_indices(inside) if index in needed)
    return intermediate(graph, whole.name, inside, indices, whole.type.dtype, fill)


def tolerates_zeros(value: Contraction) -> bool:
    """Whether, among finite numbers, it makes no difference to the value if an operand stores its absent entries."""
    return not value.type.sparse and not counts_terms(value.name) and not guards(*value.factors)


def keeps_absence(graph: ContractionGraph, part: Contraction) -> bool:
    """Whether an intermediate can store every absent entry as absent. If it stores 0 instead, 0 * NaN gives NaN."""
    guarded = guards(*part.factors)
    stored = {index for access in graph.sparse_accesses(*part.factors) for index in graph.stored_indices(access)}
    if not stored and not guarded:
        return True
    deciding = stored.union(*(guard.parts[1].free for guard in guarded))
    return bool(part.type.sparse) and deciding.intersection(part.indices) <= set(part.sparse_indices)


def needs_absence(
    graph: ContractionGraph, factor: Expression, part: Sequence[Expression], with_poles: Container[str]
) -> bool:
    """Whether a factor belongs in a part that is stored as an array, since it may be infinite where the part is absent.

    The reciprocal of a row's sum is, at an empty row. Outside the part it would meet a stored 0 and fail the check.
    """
    if not has_pole(factor, with_poles) or not set(factor.free) <= set(free_indices(part)):
        return False
    return not graph.sparse_in(Product(tuple(part))).isdisjoint(factor.free)


def with_part(whole: Contraction, chosen: Sequence[int], part: Access) -> Contraction:
    rest = tuple(factor for place, factor in enumerate(whole.factors) if place not in chosen)
    return replace(whole, factors=(part, *rest))


def apply_splits(graph: ContractionGraph, splits: Sequence[Split]) -> ContractionGraph:
    for split in splits:
        whole = graph.values.get(split.value)
        places = set(split.factors)
        if not isinstance(whole, Contraction) or len(places) < len(split.factors):
            raise PlanError(f"{split} does not name a contraction and different factors of it")
        if not places or not places < set(range(len(whole.factors))):
            raise PlanError(f"{split} must pick some, but not all, of the factors of {whole}")
        part = part_of(graph, whole, split.factors, split.dense)
        if not (tolerates_zeros(whole) if split.dense else keeps_absence(graph, part)):
            raise PlanError(f"{split} would store zeros for absent entries, and they would not stay absent")
        builder = GraphBuilder.up_to(graph, whole)
        after = builder.finished(graph, with_part(whole, split.factors, builder.share(part)))
        graph = after if keeps_absence(graph, part) else with_check(graph, after, whole.name)
    return graph
