"""Reverse-mode differentiation of a graph.

A value's adjoint is the derivative of the result with respect to it. Going backwards, each contraction hands each
tensor that it reads a term of that tensor's adjoint: its own adjoint, times its other factors, times a factor's slope.
Patterns do not vary, so an adjoint matters only where its value is present, and any term may be masked by that value.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tcomp.errors import OperandError, OperandTypeError, OptionError, ShapeError, UnsupportedError
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.gradient.forward import prepared, varying
from tcomp.graph.gradient.slopes import slope, times
from tcomp.graph.gradient.ties import winning_terms
from tcomp.graph.patterns import Patterns
from tcomp.graph.rewrites.editing import equals_its_expression, renamed_apart
from tcomp.graph.sharing import GraphBuilder, intermediate
from tcomp.ir.algebra import (
    Access,
    Addition,
    Apply,
    Call,
    Expression,
    Number,
    Product,
    Statement,
    accesses,
    distinct,
    factors_of,
    free_indices,
    product,
    rename,
    replaced,
    within,
)
from tcomp.ir.operations import SUM
from tcomp.ir.values import CallResult, Contraction, Input, TensorType, gradient_name
from tcomp.tensor.storage import loadable


def differentiated(
    graph: ContractionGraph,
    statements: Sequence[Statement],
    result: str,
    operands: Mapping[str, TensorType | None],
    formats: Collection[str],
    dtype: str | None,
) -> ContractionGraph:
    """Return the graph whose outputs are `result` and its gradients. A name that is no tensor has the type None."""
    _check_result(graph, statements, result)
    inputs = {name: _checked_operand(name, type, result) for name, type in operands.items()}
    forward = prepared(graph.giving([result]), inputs, formats)
    backward = _Backward(ContractionGraph({**inputs, **forward.values}, forward.outputs), inputs, formats)
    calls = (value.name for value in forward.values.values() if isinstance(value, CallResult))
    written = dict(zip(calls, (each for each in statements if isinstance(each, Call)), strict=True))
    outputs = dict(forward.outputs)
    # An operand's turn comes as soon as its readers have had theirs, so that their adjoints can be freed.
    for name in reversed(distinct([*inputs.keys() - forward.readers.keys(), *_in_order_of_need(forward)])):
        if name in inputs:
            outputs[gradient_name(name)] = backward.gradient(inputs[name], dtype or loadable(inputs[name].type.dtype))
        elif name in written and backward.reaches(name):
            raise UnsupportedError(written[name].function.point(f"{result} cannot be differentiated through a call"))
        elif isinstance(value := forward.values[name], Contraction):
            backward.pull_back(value)
    ordered = {name: outputs[name] for name in (result, *map(gradient_name, inputs))}
    return replace(_with_shared_work_fixed(ContractionGraph(backward.values, ordered).pruned()), nested=graph.nested)


def _with_shared_work_fixed(graph: ContractionGraph) -> ContractionGraph:
    """Store each value that has an operand's pattern and several readers, if it takes a sum or an addition.

    It is packed for nothing, which the planner's rough estimates do not know. They would have each reader repeat it.
    """
    patterns = Patterns(graph)
    shared = (value for value in graph.contractions if len(graph.readers[value.name]) > 1)
    costly = (value for value in shared if value.summed or any(isinstance(each, Addition) for each in value.factors))
    return graph.with_values(replace(value, is_fixed=True) for value in costly if patterns.operand_like(value))


def _in_order_of_need(graph: ContractionGraph) -> list[str]:
    places = {name: place for place, name in enumerate(graph.values)}
    firsts = {name: places[graph.readers[name][0]] - 0.5 for name in places if isinstance(graph.values[name], Input)}
    return sorted(places, key=(places | firsts).__getitem__)


def _check_result(graph: ContractionGraph, statements: Sequence[Statement], result: str) -> None:
    if result not in graph.outputs:
        raise OptionError(f"grad names the result {result!r}, but the program assigns {', '.join(graph.outputs)}")
    type = graph.values[graph.outputs[result]].type
    target = next(each.target for each in reversed(statements) if each.target.tensor == result)
    if type.shape:
        raise ShapeError(target.point(f"grad needs a scalar, but {result} has shape {type.shape}; sum it first"))
    if np.dtype(type.dtype).kind != "f":
        raise OperandTypeError(target.point(f"grad needs a real floating-point result, but {result} is {type.dtype}"))


def _checked_operand(name: str, type: TensorType | None, result: str) -> Input:
    if type is None:
        raise OperandError(f"grad names {name!r}, but that is not a tensor among the program's operands")
    if np.dtype(type.dtype).kind != "f":
        raise OperandTypeError(f"{name} is {type.dtype}, but only real floating-point operands have gradients")
    if gradient_name(name) == result:
        raise OptionError(f"the gradient of {name} would have the name of the result {result}; rename one of them")
    return Input(name, type)


class _Term(NamedTuple):
    """A term of the adjoint of `target`. It is summed over the target's other indices, and repeated along its own."""

    target: Access
    value: Expression
    dtype: str

    @property
    def indices(self) -> tuple[str, ...]:
        return tuple(index for index in self.target.free if index in self.value.free)

    @property
    def has_sum(self) -> bool:
        return len(self.indices) < len(self.value.free)

    def at(self, target: Access) -> "_Term":
        names = dict(zip(self.target.indices, target.indices, strict=True))
        return _Term(target, renamed_apart(self.value, names, set(target.indices)), self.dtype)


class _Backward(GraphBuilder):
    def __init__(self, forward: ContractionGraph, operands: Collection[str], formats: Collection[str]) -> None:
        super().__init__(forward.outputs)
        for value in forward.values.values():
            self.add(value)
        self._varying, self._formats, self._patterns = varying(forward, operands), formats, Patterns(self.graph)
        # A read such as A(i,i) touches only a diagonal, so terms are kept apart by which of their axes are equal.
        self._terms: defaultdict[str, dict[tuple[int, ...], list[_Term]]] = defaultdict(dict)
        (result,) = forward.outputs.values()
        if result in self._varying:
            self._hand_on(_Term(Access(result, ()), Number(1), self.values[result].type.dtype))

    def reaches(self, name: str) -> bool:
        return name in self._terms

    def pull_back(self, value: Contraction) -> None:
        """Hand on the value's adjoint, whose terms must all be known, to the tensors that it reads."""
        for diagonal, terms in self._terms.pop(value.name, {}).items():
            own = Access(value.name, tuple(value.indices[axis] for axis in diagonal))
            adjoint = self._adjoint(own, [term.at(own) for term in terms], value.type.dtype)
            names = dict(zip(value.indices, own.indices, strict=True))
            written = value.factors if value.reduction == SUM else winning_terms(self, value)
            factors = [rename(factor, names) for factor in written]
            for place, factor in enumerate(factors):
                for read in dict.fromkeys(accesses(factor)):
                    if read.tensor in self._varying and (own_slope := slope(factor, read)):
                        rest = self._reusing(own, factors, times([*factors[:place], own_slope, *factors[place + 1 :]]))
                        whole = times([adjoint, rest])
                        # A sum over an index that nothing is left to use has as many equal terms as the index is long.
                        idle = [index for index in free_indices(factors) if index not in (*whole.free, *read.indices)]
                        lengths = (self.length(index, Product(tuple(factors))) for index in idle)
                        self._hand_on(_Term(read, self._lean(product([whole, *lengths])), value.type.dtype))

    def gradient(self, operand: Input, dtype: str) -> str:
        """Add an operand's gradient, which has its shape and its pattern, and return the name of that value."""
        groups, name = self._terms.pop(operand.name, {}), self._fresh(operand.name)
        axes = tuple(range(len(operand.type.shape)))
        plain = groups.pop(axes, [])
        own = plain[0].target if plain else Access(operand.name, tuple(f"i{axis}" for axis in axes))
        terms = [term.at(own) for term in plain] + [self._spread(name, own, group) for group in groups.values()]
        whole = self._total(name, terms, dtype, fill=not operand.type.sparse) if terms else Number(0)
        whole = self._masked(own, whole) if operand.type.sparse else whole
        indices = tuple(index for index in own.indices if index in whole.free)
        type = replace(operand.type, dtype=dtype, weak=False)
        value = Contraction(name, type, own.indices, factors_of(whole))
        if indices != own.indices or (type.sparse and not self._covers(own, whole)):
            if len(indices) < len(whole.free):
                whole = self._stored(name, _Term(own, whole, dtype), fill=False)
            value = replace(value, factors=(within([Apply((own,), "stored")], whole),))
        earlier = self.find(value)
        self.add(replace(value, factors=(earlier,)) if earlier else value)
        return name

    def _hand_on(self, term: _Term) -> None:
        indices = term.target.indices
        self._terms[term.target.tensor].setdefault(tuple(map(indices.index, indices)), []).append(term)

    def _reusing(self, own: Access, factors: Sequence[Expression], term: Expression) -> Expression:
        """Read an element-wise value in the place of its expression, which the slopes of `exp` and `/` repeat."""
        value = self.values[own.tensor]
        assert isinstance(value, Contraction)
        if value.summed or not equals_its_expression(self.graph, value):
            return term
        if len(factors) == 1:
            return replaced(term, factors[0], own)
        wanted, held = Counter(factors), Counter(factors_of(term))
        return product([own, *(held - wanted).elements()]) if wanted <= held else term

    def _adjoint(self, own: Access, terms: list[_Term], dtype: str) -> Expression:
        """Return a value's adjoint as a product with no sum. A multiple of one tensor needs no storing."""
        factors = factors_of(terms[0].value)
        is_plain = all(isinstance(factor, Access | Number) for factor in factors)
        if len(terms) == 1 and is_plain and not terms[0].has_sum and sum(bool(each.free) for each in factors) < 2:
            return terms[0].value
        name = self._fresh(own.tensor)
        whole = terms[0] if len(terms) == 1 else _Term(own, self._total(name, terms, dtype, fill=False), dtype)
        return self.share(replace(self._contraction(name, whole, fill=False), name=name))

    def _total(self, name: str, terms: list[_Term], dtype: str, fill: bool) -> Expression:
        """Add up terms. Only a lone one keeps its sum, and one of another type is computed in that type."""
        parts = tuple(
            self._stored(name, term, fill) if term.dtype != dtype or (term.has_sum and len(terms) > 1) else term.value
            for term in terms
        )
        return Addition(parts) if len(parts) > 1 else parts[0]

    def _stored(self, owner: str, term: _Term, fill: bool) -> Access:
        return self.share(self._contraction(owner, term, fill))

    def _contraction(self, owner: str, term: _Term, fill: bool) -> Contraction:
        """Unless `fill`, it stays sparse where it can, so that a slope which is NaN where it is absent does no harm."""
        stored = set(self.graph.stored_indices(term.target))
        is_worth_masking = stored and (len(term.indices) > 1 or stored <= set(term.indices))
        term = term._replace(value=self._masked(term.target, term.value)) if is_worth_masking else term
        fill = fill and len(self.graph.sparse_in(term.value).intersection(term.indices)) < 2
        return intermediate(self.graph, owner, factors_of(term.value), term.indices, term.dtype, fill)

    def _masked(self, target: Access, value: Expression) -> Expression:
        """A tensor that is read anyway makes the cheapest mask, and an operand the next."""
        twin = self._patterns.twin(target)
        mask = next((read for read in accesses(value) if self._patterns.twin(read) == twin), twin)
        return self._lean(times([Apply((mask,), "stored"), value]))

    def _lean(self, value: Expression) -> Expression:
        """Drop the masks that other factors imply, each of which would cost a merge."""
        kept = list(factors_of(value))
        for factor in factors_of(value):
            if isinstance(factor, Apply) and factor.function == "stored":
                (others := kept.copy()).remove(factor)
                if set(factor.free) <= set(free_indices(others)) and self._patterns.implies(others, factor):
                    kept = others
        return product(kept)

    def _covers(self, operand: Access, terms: Expression) -> bool:
        """Whether the terms are sure to be present wherever the operand is."""
        return all(self.graph.lengths([terms]).values()) and self._patterns.implies([operand], terms)

    def _spread(self, name: str, own: Access, terms: list[_Term]) -> _Term:
        """Return the term that is the sum of these on their diagonal, and 0 elsewhere."""
        axes = terms[0].target.indices
        read = Access(own.tensor, tuple(own.indices[axes.index(index)] for index in axes))
        value = Addition(tuple(self._stored(name, term.at(read), fill=False) for term in terms))
        mask = [Apply((own,), "stored")]
        for index, first in zip(own.indices, read.indices, strict=True):
            if index != first:
                places = self._coordinates(name, own, first)
                mask.append(Apply((places, rename(places, {first: index})), "=="))
        spread = Apply((product(mask), value.parts[0] if len(terms) == 1 else value, Number(0)), "where_stored")
        return _Term(own, spread, "float64")

    def _coordinates(self, owner: str, operand: Access, index: str) -> Access:
        """Return the vector 0, 1, 2 and so on, along one index of an operand."""

        def vector(terms: Expression) -> Access:
            value = intermediate(self.graph, owner, [terms], (index,), "float64", fill=True)
            return self.share(replace(value, is_fixed=True))

        return vector(Apply((vector(Apply((operand,), "stored")),), "coordinate"))

    def _fresh(self, name: str) -> str:
        """It has no dot, since a rewrite of `d_X` takes any name such as `d_X.1` that no earlier value has."""
        name = gradient_name(name).replace(".", "_")
        return self._fresh(name) if name in self.values or name.partition("@")[0] in self._formats else name
