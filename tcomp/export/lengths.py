"""Which axes must be equally long. Two that merely happen to be so in the sample stay independent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import networkx as nx

from tcomp.export.model import Axes, length_names
from tcomp.export.names import unused
from tcomp.ir.algebra import Assignment, Statement, accesses
from tcomp.ir.values import Contraction, TensorType, Update
from tcomp.plan.graph import ContractionGraph

_Axis = tuple[str, int]  # of an input


@dataclass(frozen=True)
class Lengths:
    samples: dict[str, int]
    indices: dict[str, set[str]]  # for each of the source's index names, the lengths that it ranges over
    axes: Axes


def find_lengths(statements: Sequence[Statement], inputs: Mapping[str, TensorType], graph: ContractionGraph) -> Lengths:
    """The statements are followed rather than the graph, which has lost the values that a call only takes a shape from."""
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
    indices: dict[str, set[str]] = {}
    for index, axis in uses:
        indices.setdefault(index, set()).add(names[equal[axis]])

    updates = [name for name, value in graph.values.items() if isinstance(value, Update)]
    known = given | dict(zip(updates, updated, strict=True))
    axes = {name: tuple(names[equal[axis]] for axis in own) for name, own in known.items()}
    for name, value in graph.values.items():
        if isinstance(value, Contraction):
            axes[name] = tuple(map(length_names(value, axes).__getitem__, value.indices))
    return Lengths(samples, indices, axes)
