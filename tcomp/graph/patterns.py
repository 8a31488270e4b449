"""Which entries a value stores, in terms of the operands' entries, as far as the graph alone can tell."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice

from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Access, Apply, Expression, Pointwise, Product
from tcomp.ir.values import Contraction, Input, Value

ANY = "*"  # In the place of an index, it stands for at least one coordinate.
Condition = frozenset[Access]  # It holds where all of these are present.


class Patterns:
    """A value that has no simpler condition is present where it itself is. The graph may grow between questions."""

    def __init__(self, graph: ContractionGraph) -> None:
        self._graph = graph
        self._known: dict[str, tuple[tuple[str, ...], Condition]] = {}  # each value's indices, and its condition

    def of(self, expression: Expression) -> Condition | None:
        """Return the condition under which the expression is present, or None if that is no conjunction."""
        match expression:
            case Access(name, indices):
                for value in () if name in self._known else islice(self._graph.values.values(), len(self._known), None):
                    self._known[value.name] = self._stored(value)
                own, condition = self._known[name]
                return _renamed(condition, dict(zip(own, indices, strict=True)))
            case Product(parts):
                conditions = [found for found in map(self.of, parts) if found is not None]
                return _simplest(frozenset().union(*conditions)) if len(conditions) == len(parts) else None
            case Apply(_, "unless_empty"):
                return None
        if not isinstance(expression, Pointwise):
            return frozenset()
        terms = list(map(self.of, expression.support))
        widest = (wide for wide in terms if wide is not None and all(_implies(term or (), wide) for term in terms))
        return next(widest, None)

    def implies(self, factors: Iterable[Expression], other: Expression) -> bool:
        """Whether the other expression is sure to be present wherever all the factors are."""
        wanted = self.of(other)
        return wanted is not None and _implies([one for factor in factors for one in self.of(factor) or ()], wanted)

    def twin(self, access: Access) -> Access:
        """Return the earliest value that is known to store exactly the entries that this one does."""
        found, *others = self.of(access) or [access]
        return access if others or sorted(found.indices) != sorted(access.indices) else found

    def operand_like(self, value: Contraction) -> str | None:
        """Return the name of an operand that is known to have the value's very coordinates, axis for axis."""
        twin = self.twin(Access(value.name, value.indices))
        source = self._graph.values[twin.tensor]
        is_alike = twin.indices == value.indices and source.type.sparse == value.type.sparse
        return source.name if is_alike and isinstance(source, Input) else None

    def _stored(self, value: Value) -> tuple[tuple[str, ...], Condition]:
        indices = value.indices if isinstance(value, Contraction) else tuple(map(str, range(len(value.type.shape))))
        if not value.type.sparse:
            return indices, frozenset()
        if isinstance(value, Input) and value.twin and value.twin in self._graph.values and not value.type.block:
            return indices, frozenset([Access(value.twin, indices)])
        if isinstance(value, Contraction) and all(self._graph.lengths(value.factors).values()):
            terms, kept = self.of(Product(value.factors)), value.sparse_indices
            uses = Counter(index for one in terms or () for index in one.indices if index not in (ANY, *kept))
            if terms is not None and max(uses.values(), default=1) == 1:
                return indices, _simplest(_renamed(terms, dict.fromkeys(uses, ANY)))
        block = {indices[axis]: ANY for axis in value.type.block}
        return indices, _renamed(frozenset([Access(value.name, indices)]), block)


def _renamed(condition: Condition, names: dict[str, str]) -> Condition:
    return frozenset(Access(one.tensor, tuple(map(names.get, one.indices, one.indices))) for one in condition)


def _implies(given: Collection[Access], wanted: Iterable[Access]) -> bool:
    def covers(one: Access, other: Access) -> bool:
        pairs = zip(one.indices, other.indices, strict=False)
        return one.tensor == other.tensor and all(theirs in (ANY, ours) for ours, theirs in pairs)

    return all(any(covers(one, other) for one in given) for other in wanted)


def _simplest(condition: Condition) -> Condition:
    return frozenset(one for one in condition if not _implies(condition - {one}, [one]))
