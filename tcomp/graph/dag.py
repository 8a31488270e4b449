"""The contraction graph: a DAG over versions of tensors, in an order in which they can be computed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tcomp.ir.algebra import Access, Expression, Pointwise, accesses, children, has_pole
from tcomp.ir.caching import cached_property
from tcomp.ir.units import format_shape
from tcomp.ir.values import CallResult, Contraction, Input, Length, TensorType, Value, sources

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class ContractionGraph:
    values: Mapping[str, Value]
    outputs: Mapping[str, str]  # each assigned name's last version
    nested: tuple[str, ...] = ()  # As first built, the dense sums that were left inside a bracket for their size.

    @cached_property
    def readers(self) -> dict[str, list[str]]:
        """For each value, the names of those that need it, in order."""
        readers: dict[str, list[str]] = {name: [] for name in self.values}
        for name, value in self.values.items():
            for source in dict.fromkeys(_needs(value)):
                readers.setdefault(source, []).append(name)
        return readers

    @cached_property
    def dag(self) -> nx.DiGraph[str]:
        import networkx as nx  # It takes longer to import than most programs take to plan.

        return nx.DiGraph(self.readers)

    def behind(self, name: str) -> list[Value]:
        """Return the values that the named one needs, directly or not, the latest first."""
        found, needed = [], set(_needs(self.values[name]))
        for value in reversed(list(self.values.values())):
            if value.name in needed:
                found.append(value)
                needed.update(_needs(value))
        return found

    @cached_property
    def fixed(self) -> set[str]:
        """The values that no rewrite may drop or store in another way, such as results and what a check may read."""
        reread = (name for value in self.checked for name in (value.name, *_checks_read(value)))
        return {*self.outputs.values(), *reread, *(value.name for value in self.contractions if value.is_fixed)}

    @cached_property
    def with_poles(self) -> set[str]:
        """The values that may be infinite though every operand is finite, as `1 / d(i)` is where `d` holds 0."""
        found: set[str] = set()
        for value in self.contractions:
            if not value.summed and any(has_pole(factor, found) for factor in value.factors):
                found.add(value.name)
        return found

    def users(self, name: str) -> list[Value]:
        return [self.values[user] for user in self.readers[name]]

    def with_values(self, changed: Iterable[Value]) -> ContractionGraph:
        return ContractionGraph({**self.values, **{value.name: value for value in changed}}, self.outputs)

    @property
    def contractions(self) -> list[Contraction]:
        return [value for value in self.values.values() if isinstance(value, Contraction)]

    @property
    def checked(self) -> list[Contraction]:
        """The values that must be checked, since a rewrite has assumed that they are finite and do not cancel."""
        return [value for value in self.contractions if value.as_written]

    def pruned(self) -> ContractionGraph:
        """Return the graph without the values that neither a result nor a call depends on."""
        needed = set(self.outputs.values())
        for name, value in reversed(list(self.values.items())):
            if name in needed or isinstance(value, CallResult):
                needed.update([name, *_needs(value)])
        return ContractionGraph({name: value for name, value in self.values.items() if name in needed}, self.outputs)

    def giving(self, names: Collection[str] | None) -> ContractionGraph:
        """Return the graph that has only these results, or with None all of them."""
        outputs = {name: value for name, value in self.outputs.items() if names is None or name in names}
        return ContractionGraph(self.values, outputs).pruned()

    def type_of(self, access: Access) -> TensorType:
        return self.values[access.tensor].type

    def sparse_accesses(self, *expressions: Expression) -> list[Access]:
        return [access for access in accesses(*expressions) if self.type_of(access).sparse]

    def stored_indices(self, access: Access) -> tuple[str, ...]:
        """The indices on an operand's sparse axes."""
        return tuple(access.indices[axis] for axis in self.type_of(access).sparse)

    def sparse_in(self, expression: Expression) -> set[str]:
        """The sparse indices: in a product, those sparse in any factor; in an addition, those sparse in every term."""
        if isinstance(expression, Access):
            return set(self.stored_indices(expression))
        if isinstance(expression, Pointwise):
            return set.intersection(*map(self.sparse_in, expression.support))
        return set().union(*map(self.sparse_in, children(expression))).intersection(expression.free)

    def lengths(self, factors: Iterable[Expression]) -> dict[str, int]:
        return {
            index: length
            for access in accesses(*factors)
            for index, length in zip(access.indices, self.type_of(access).shape, strict=True)
        }

    def result_type(
        self, factors: Iterable[Expression], indices: tuple[str, ...], dtype: str, sparse: Collection[str]
    ) -> TensorType:
        lengths, axes = self.lengths(factors), tuple(axis for axis, index in enumerate(indices) if index in sparse)
        return TensorType(tuple(lengths[index] for index in indices), dtype, axes)

    def is_dense_product(self, contraction: Contraction) -> bool:
        """Whether BLAS can compute it, so that it needs no generated code."""
        plain = not any(isinstance(factor, Pointwise) for factor in contraction.factors)
        return plain and not contraction.type.sparse and not self.sparse_accesses(*contraction.factors)

    def __str__(self) -> str:
        return "\n".join(f"{_heading(value):<60} # {_describe(value.type)}" for value in self.values.values())

    def to_dot(self) -> str:
        shapes = {Input: "plaintext", Contraction: "box", CallResult: "ellipse", Length: "plaintext"}
        nodes = (
            f'  "{name}" [shape={shapes[type(value)]}, label="{_heading(value)}\\n{_describe(value.type)}"];'
            for name, value in self.values.items()
        )
        edges = (f'  "{source}" -> "{user}";' for source, user in self.dag.edges)
        return "\n".join(["digraph contractions {", *nodes, *edges, "}"])


def _needs(value: Value) -> list[str]:
    return [*sources(value), *(_checks_read(value) if isinstance(value, Contraction) else ())]


def _checks_read(value: Contraction) -> tuple[str, ...]:
    return (*value.rereads, value.margin) if value.margin else value.rereads


def _heading(value: Value) -> str:
    return f"input {value.name}" if isinstance(value, Input) else str(value)


def _describe(type: TensorType) -> str:
    return f"{'sparse ' if type.sparse else ''}{type.dtype}, {format_shape(type.shape)}"
