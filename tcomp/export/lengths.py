"""Finding the axes that a program needs to be equally long. Axes equal only in the sample stay independent."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx

from tcomp.errors import OptionError
from tcomp.export.names import unused
from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Assignment, Statement, accesses
from tcomp.ir.values import CallResult, Contraction, Length, TensorType

Axes = Mapping[str, tuple[str, ...]]  # for each value, the name of each axis's length
_Axis = tuple[str, int]  # an input's name, and one of its axes


@dataclass(frozen=True)
class Lengths:
    samples: dict[str, int]
    axes: Axes
    by_source_name: dict[str, set[str]]  # for each index or input, the names of its lengths

    def named_by(self, pin: Collection[str]) -> set[str]:
        if unknown := set(pin) - self.by_source_name.keys():
            known = ", ".join(self.by_source_name)
            raise OptionError(f"pin names {min(unknown)!r}, but the program's indices and operands are {known}")
        return {length for name in pin for length in self.by_source_name[name]}


def length_names(contraction: Contraction, axes: Axes) -> dict[str, str]:
    """Map each index of the contraction to the name of its length."""
    return {
        index: name
        for access in accesses(*contraction.factors)
        for index, name in zip(access.indices, axes[access.tensor], strict=True)
    }


def find_lengths(statements: Sequence[Statement], inputs: Mapping[str, TensorType], graph: ContractionGraph) -> Lengths:
    """Group the axes that must be equally long, from the statements, since the graph omits unused values."""
    current = {name: [(name, axis) for axis in range(len(type.shape))] for name, type in inputs.items()}
    given, equal = dict(current), nx.utils.UnionFind()
    uses: list[tuple[str, _Axis]] = []
    updated = []
    for statement in statements:
        if not isinstance(statement, Assignment):
            updated.append(current[statement.target.tensor])
            continue
        ranges: dict[str, _Axis] = {}
        for access in accesses(statement.value):
            for index, axis in zip(access.indices, current[access.tensor], strict=True):
                equal.union(axis, ranges.setdefault(index, axis))
        uses += [(index.rstrip("'"), axis) for index, axis in ranges.items()]
        current[statement.target.tensor] = [ranges[index] for index in statement.target.indices]

    names: dict[_Axis, str] = {}
    samples: dict[str, int] = {}
    for hint, (tensor, place) in (*uses, *((f"{axis[0]}{axis[1]}", axis) for own in given.values() for axis in own)):
        if (root := equal[tensor, place]) not in names:
            names[root] = unused(hint, samples)
            samples[names[root]] = inputs[tensor].shape[place]
    by_source_name: dict[str, set[str]] = {name: {names[equal[axis]] for axis in own} for name, own in given.items()}
    for index, axis in uses:
        by_source_name.setdefault(index, set()).add(names[equal[axis]])

    updates = [name for name, value in graph.values.items() if isinstance(value, CallResult)]
    known = given | dict(zip(updates, updated, strict=True))
    axes = {name: tuple(names[equal[axis]] for axis in own) for name, own in known.items()}
    return Lengths(samples, with_computed_axes(axes, graph), by_source_name)


def with_computed_axes(given: Axes, graph: ContractionGraph) -> Axes:
    """Add the axes of the values that the graph computes to those of its operands."""
    axes = dict(given)
    for name, value in graph.values.items():
        if isinstance(value, Contraction):
            axes[name] = tuple(map(length_names(value, axes).__getitem__, value.indices))
        elif isinstance(value, Length):
            axes[name] = ()
    return axes
