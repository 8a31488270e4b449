"""Builds the contraction graph from statements. Each assignment makes a new version; shapes and types are checked."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tcomp.errors import OperandError, OperandTypeError, OptionError, ShapeError, UnsupportedError
from tcomp.graph.absence import with_guards
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.extrema import Extrema, is_extremum
from tcomp.graph.sharing import GraphBuilder, intermediate
from tcomp.ir.algebra import (
    Access,
    Addition,
    Apply,
    Assignment,
    Call,
    Expression,
    Number,
    Pointwise,
    Product,
    Statement,
    Sum,
    accesses,
    flattened,
    map_accesses,
    map_children,
    product,
    walk,
)
from tcomp.ir.operations import SUM
from tcomp.ir.values import Axis, CallResult, Contraction, Input, TensorType, index_axes
from tcomp.tensor.storage import loadable

_COMPUTABLE = ("float32", "float64", "complex64", "complex128")  # and every integer type
_LARGE_TERM = 1 << 24  # elements; a smaller dense term is materialised, since BLAS's speed is worth the memory


def build_graph(
    statements: Sequence[Statement],
    operands: Mapping[str, TensorType],
    functions: Collection[str],
    dtype: str | None = None,
    formats: Mapping[str, str] | None = None,
    out_types: Mapping[str, str] | None = None,
    nested: Collection[str] | None = None,
) -> ContractionGraph:
    """Build the graph. `out_types` holds the number types of the arrays that results will be written to.

    `nested` repeats an earlier graph's choice of sums to leave inside brackets, which otherwise depends on the lengths.
    """
    builder = _Builder(operands, functions, dtype, formats or {}, nested)
    last = {statement.target.tensor: statement for statement in statements}
    for statement in statements:
        name = statement.target.tensor
        if isinstance(statement, Call):
            builder.call(statement)
        else:
            builder.assignment(statement, out_types.get(name) if out_types and statement is last[name] else None)
    return replace(builder.graph.pruned(), nested=tuple(builder.nested))


class _Builder(GraphBuilder):
    def __init__(
        self,
        operands: Mapping[str, TensorType],
        functions: Collection[str],
        dtype: str | None,
        formats: Mapping[str, str],
        to_nest: Collection[str] | None,
    ) -> None:
        self.to_nest, self.nested = to_nest, list[str]()
        self.assigned: dict[str, str] = {}
        super().__init__(self.assigned)
        self.operands, self.functions, self.dtype, self.formats = operands, functions, dtype, formats
        self.sums: list[Access] = []  # the accesses that replace a sum inside an addition or a function
        self.versions = Counter(operands.keys())
        self.axes: dict[str, tuple[Axis, ...]] = {}  # for each name, the operands' axes that give its present shape
        for name, type in operands.items():
            self.add(Input(name, type))
            self.axes[name] = tuple((name, axis) for axis in range(len(type.shape)))

    def current(self, access: Access) -> str:
        name = access.tensor
        if name in self.assigned or name in self.operands:
            return self.assigned.get(name, name)
        if name in self.functions:
            raise OperandTypeError(access.point(f"{name} is a function; use it as in A = call {name}(B)"))
        given = ", ".join(self.operands) or "none"
        raise OperandError(access.point(f"{name} is neither an operand nor an earlier result (operands used: {given})"))

    def next_version(self, name: str) -> str:
        self.versions[name] += 1
        return f"{name}@{self.versions[name]}" if self.versions[name] > 1 else name

    def call(self, call: Call) -> None:
        if call.function.tensor not in self.functions:
            raise OperandError(call.function.point(f"pass a Python function as the operand {call.function.tensor}"))
        previous = self.current(call.target)
        type = replace(self.values[previous].type, weak=False)
        if type.sparse:
            type = replace(type, sparse=tuple(range(len(type.shape))))
        arguments = tuple(map(self.current, call.arguments))
        name, axes = self.next_version(call.target.tensor), self.axes[call.target.tensor]
        update = CallResult(name, type, call.function.tensor, arguments, previous, axes)
        self.add(update)
        self.assigned[call.target.tensor] = update.name

    def assignment(self, statement: Assignment, out_type: str | None) -> None:
        target = statement.target
        value = map_accesses(statement.value, lambda access: replace(access, tensor=self.current(access)))
        self.check_lengths(value)
        value = self.with_sparsest_wheres(value)
        ranges = index_axes(accesses(statement.value), self.axes)
        self.axes[target.tensor] = tuple(ranges[index] for index in target.indices)
        sparse = self.sparse_result(target, value)
        type = self.graph.result_type([value], target.indices, self.result_dtype(target, value, out_type), sparse)
        name = self.next_version(target.tensor)
        result = Contraction(name, type, target.indices, ())
        value = Extrema(self, result, partial(self.stored, result)).extracted(value)
        if is_extremum(statement.value) and (own := self.taken_back(value, result)):
            result = own
        else:
            result = replace(result, factors=self.factors(value, result, masked=False, may_fill=not sparse))
            result = with_guards(self, result, self.sums, exposed=bool(sparse))
        # A repeated statement copies the earlier value, so that two results are never one array.
        earlier = self.find(result)
        self.add(replace(result, factors=(earlier,), reduction=SUM) if earlier else result)
        self.assigned[target.tensor] = name

    def with_sparsest_wheres(self, expression: Expression) -> Expression:
        expression = map_children(expression, self.with_sparsest_wheres)
        if not isinstance(expression, Apply) or expression.function != "where":
            return expression
        forms = expression, replace(expression, function="where_stored")
        return max(forms, key=lambda form: len(self.graph.sparse_in(form)))

    def stored(self, owner: Contraction, term: Expression) -> Access:
        factors = self.factors(term, owner, masked=False, may_fill=False)
        value = intermediate(self.graph, owner.name, factors, term.free, owner.type.dtype, fill=False)
        return self.share(with_guards(self, value, self.sums, exposed=False))

    def taken_back(self, value: Expression, result: Contraction) -> Contraction | None:
        """If a statement would only copy the extremum that was just made for it, make that the result instead."""
        newest = next(reversed(self.values.values()))
        if not isinstance(newest, Contraction) or value != Access(newest.name, newest.indices):
            return None
        if not newest.name.startswith(f"{result.name}.") or set(newest.indices) != set(result.indices):
            return None
        self.remove(newest)
        return replace(result, factors=newest.factors, reduction=newest.reduction)

    def check_lengths(self, value: Expression) -> None:
        seen: dict[str, tuple[int, str]] = {}
        for access in accesses(value):
            shape, name = self.graph.type_of(access).shape, access.tensor.partition("@")[0]
            if len(shape) != len(access.indices):
                raise ShapeError(access.point(f"{name} has shape {shape}, but {len(access.indices)} indices here"))
            for axis, (index, length) in enumerate(zip(access.indices, shape, strict=True)):
                first, where = seen.setdefault(index, (length, f"axis {axis} of {name}"))
                if first != length:
                    found = f"length {first} on {where}, but {length} on axis {axis} of {name}"
                    raise ShapeError(access.point(f"index {index.rstrip(chr(39))} has {found}"))

    def sparse_result(self, target: Access, value: Expression) -> Collection[str]:
        sparse = self.graph.sparse_in(value).intersection(target.indices)
        match self.formats.get(target.tensor):
            case "dense":
                return ()
            case None:
                all_sparse = all(self.graph.type_of(access).sparse for access in accesses(value) if access.indices)
                return sparse if len(sparse) > 1 or all_sparse else ()
        if not target.indices:
            raise OptionError(f"formats asks for a sparse {target.tensor}, but it is a scalar")
        return sparse or target.indices

    def result_dtype(self, target: Access, value: Expression, out_type: str | None) -> str:
        types = [self.graph.type_of(access) for access in accesses(value)]
        numbers = [node.value for node in walk(value) if isinstance(node, Number)]
        weak = [np.zeros((), type.dtype).item() for type in types if type.weak]
        strong = [type.dtype for type in types if not type.weak]
        functions = [node for node in walk(value) if isinstance(node, Apply)]
        weak += [0.0 for node in functions if not node.definition.keeps_integers]
        promoted = np.result_type(*strong, *weak, *(type(number)() for number in numbers))
        dtype = np.dtype(self.dtype or _widened(promoted, out_type))
        if not np.can_cast(promoted, dtype, "same_kind"):
            raise OperandTypeError(target.point(f"this is {promoted}, and dtype={dtype} would lose part of it"))
        if dtype.kind not in "iu" and dtype.name not in _COMPUTABLE:
            raise OperandTypeError(
                target.point(f"results of type {dtype} are not supported; pass dtype= to pick another")
            )
        for number in numbers:
            if dtype.kind in "iu" and number.real > np.iinfo(dtype).max:
                raise OperandError(target.point(f"the number {number} does not fit in {dtype}"))
        for node in functions:
            _check_function(node, dtype)
        for extremum in walk(value) if dtype.kind == "c" else ():
            if isinstance(extremum, Sum) and extremum.span and is_extremum(extremum):
                raise UnsupportedError(extremum.span.point("complex numbers have no order, and so no extremum"))
        return dtype.name

    def factors(
        self, expression: Expression, owner: Contraction, masked: bool, may_fill: bool
    ) -> tuple[Expression, ...]:
        """Flatten the expression into the factors of one product, with all of its sums moved to the outside.

        `masked` means that it is needed only at a sparse factor's entries. `may_fill` means that it may be stored
        densely, with zeros for absent entries, because only literal numbers will multiply it.
        """
        flat = flattened(expression)
        masked = masked or any(self.graph.sparse_in(factor) for factor in flat)
        may_fill = may_fill and sum(not isinstance(factor, Number) for factor in flat) == 1
        return tuple(
            map_children(factor, partial(self.term, owner, masked, may_fill and isinstance(factor, Addition)))
            if isinstance(factor, Pointwise)
            else factor
            for factor in flat
        )

    def term(self, owner: Contraction, masked: bool, may_fill: bool, term: Expression) -> Expression:
        """Make a sum inside an addition or a function its own value. A dense one stays inline if masked or outsized."""
        if set(Product(flattened(term)).free) == set(term.free):
            return product(self.factors(term, owner, masked, may_fill))
        if not self.graph.sparse_accesses(term) and (masked or self.nests(term, owner)):
            return term
        fill = may_fill and set(term.free) <= set(owner.indices)
        factors = self.factors(term, owner, masked=False, may_fill=False)
        value = intermediate(self.graph, owner.name, factors, term.free, owner.type.dtype, fill)
        access = self.share(with_guards(self, value, self.sums, exposed=not fill))
        self.sums.append(access)
        return access

    def nests(self, term: Expression, owner: Contraction) -> bool:
        name = f"{owner.name}: {term}"
        is_nested = self.is_outsized(term, owner) if self.to_nest is None else name in self.to_nest
        self.nested += [name] * is_nested
        return is_nested

    def is_outsized(self, term: Expression, owner: Contraction) -> bool:
        """Whether a dense term, if materialised, would dwarf its operands and the result, as a low-rank matrix does."""
        lengths = self.graph.lengths([term])
        shapes = [owner.type.shape, *(self.graph.type_of(access).shape for access in accesses(term))]
        return math.prod(lengths[index] for index in term.free) > max(_LARGE_TERM, 4 * sum(map(math.prod, shapes)))


def _widened(promoted: np.dtype[Any], out_type: str | None) -> np.dtype[Any]:
    """As in NumPy, a wider `out` widens the arithmetic, so that nothing wraps or rounds on its way there."""
    if out_type is None or out_type == "bool":
        return promoted
    wider = np.dtype(loadable(out_type))
    if wider.kind == "c" and promoted.kind != "c":  # Most functions take only real numbers.
        wider = np.finfo(wider).dtype
    rounds_integers = promoted.kind in "iu" and promoted.itemsize == 8
    return wider if np.can_cast(promoted, wider) and not rounds_integers else promoted


def _check_function(node: Apply, dtype: np.dtype[Any]) -> None:
    if dtype.kind == "c" and not node.definition.takes_complex and node.function != "within":
        raise UnsupportedError(
            node.point(f"'{node.function.partition('_')[0]}' is not available in a statement of complex numbers")
        )
    for part in node.parts:
        if dtype.kind in "iu" and isinstance(part, Number) and part.value.real < np.iinfo(dtype).min:
            raise OperandError(node.point(f"the number {part} does not fit in {dtype}"))
