"""A program as a function with one value, and that function's vector-Jacobian product."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tcomp.api.einsum import einsum_source
from tcomp.api.functions import RUNS_OF_A_CALL, last_value, source_of
from tcomp.api.operands import Gradient, Source, bind, with_gradient
from tcomp.api.options import Options, Resolved, resolve_call
from tcomp.api.pipeline import Compiled, graph_for
from tcomp.api.program import run_planned
from tcomp.api.reuse import compiled_for
from tcomp.errors import OperandTypeError, UnsupportedError
from tcomp.grammar.subscripts import from_sublists, operand_name
from tcomp.graph.patterns import Patterns
from tcomp.ir.algebra import Access, Assignment, Call, Product
from tcomp.ir.values import Contraction, TensorType, gradient_name
from tcomp.runtime.frame import Frame
from tcomp.tensor.sparse_tensor import SparseTensor
from tcomp.tensor.storage import Storage

_COTANGENT, _PAIRING = "cotangent'", "result'"  # No name in a source has a prime.
Operands = dict[str, Any]


class Formula(NamedTuple):
    source: Source
    options: Resolved

    @classmethod
    def of_text(cls, text: str, operands: Mapping[str, Any], options: Options) -> tuple["Formula", Operands]:
        """Also return those operands that the text reads."""
        source = source_of(text, operands)
        if call := next((each for each in source.statements if isinstance(each, Call)), None):
            raise UnsupportedError(
                call.function.point("the backward pass would run this call again; split the program")
            )
        used = {name: operand for name, operand in operands.items() if name in source.inputs}
        return cls(source, _resolved(options)), used

    @classmethod
    def of_subscripts(cls, subscripts: Any, operands: Sequence[Any], options: Options) -> tuple["Formula", Operands]:
        if not isinstance(subscripts, str):
            subscripts, operands = from_sublists([subscripts, *operands])
        shapes = tuple(tuple(each.shape) if hasattr(each, "shape") else np.shape(each) for each in operands)
        named = {operand_name(position): operand for position, operand in enumerate(operands)}
        return cls(einsum_source(subscripts, shapes), _resolved(options)), named

    def value(self, operands: Operands) -> Any:
        return last_value(self.source, operands, None, self.options)

    def pulled_back(self, operands: Operands, cotangent: Any, names: Sequence[str]) -> Operands:
        """Return the gradients of the sum of the value times the cotangent. Only what they need is computed again."""
        pattern = cotangent.pattern if isinstance(cotangent, Storage) else None
        alike = [name for name, each in operands.items() if isinstance(each, Storage) and each.pattern is pattern]
        gradient = Gradient(_PAIRING, tuple(names), tuple((_COTANGENT, name) for name in alike[:1]))
        source = with_gradient(_paired(self.source), gradient, with_result=False)
        bound = bind(source, operands | {_COTANGENT: cotangent}, self.options)
        compiled = compiled_for(source, bound, self.options)
        results, _ = run_planned(source, self.options, compiled, bound, None, _large_frames(compiled))
        gradients = {name: results[gradient_name(name)] for name in names}
        for name, found in gradients.items():
            if isinstance(operands[name], Storage) and not isinstance(found, SparseTensor):
                raise UnsupportedError(f"{name} has no sparse gradient, since formats makes it dense")
        return gradients

    def described(self, operands: Operands) -> tuple[TensorType, str | None]:
        """Return the value's type, and the operand whose pattern it has, if any. It reads only the operands' types."""
        bound = bind(self.source, operands, self.options)
        graph = graph_for(self.source, bound, self.options, bound.types)
        value = graph.values[graph.outputs[self.source.statements[-1].target.tensor]]
        assert isinstance(value, Contraction)
        return value.type, Patterns(graph).operand_like(value)


def snapshot(constants: Operands) -> Operands:
    """Copy the operands that could change before a later pass reads them, since neither library watches them."""
    return {name: each if isinstance(each, SparseTensor) else deepcopy(each) for name, each in constants.items()}


def _resolved(options: Options) -> Resolved:
    if refused := options.keys() & {"device", "plan"}:
        raise OperandTypeError(f"a differentiable call takes no {min(refused)}: it plans two programs, for the CPU")
    return resolve_call(options, RUNS_OF_A_CALL)


@lru_cache(maxsize=4)
def _large_frames(compiled: Compiled) -> list[Frame]:
    """The latest backward passes keep even large buffers, as a `Program` does. Else each step would map them anew."""
    return []


@lru_cache(maxsize=256)
def _paired(source: Source) -> Source:
    value = source.statements[-1].target
    pairing = Assignment(Access(_PAIRING, ()), Product((value, replace(value, tensor=_COTANGENT))))
    return Source.of([*source.statements, pairing])
