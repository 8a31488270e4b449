"""Converts the operands that users pass into the data that the runtime reads."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tcomp.api.options import Resolved
from tcomp.errors import MemoryLimitError, OperandTypeError, OptionError, ShapeError
from tcomp.ir.algebra import Assignment, Statement, accesses, distinct
from tcomp.ir.units import format_bytes
from tcomp.ir.values import TensorType, gradient_name
from tcomp.runtime.launch import Datum
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import is_masked, numeric_array
from tcomp.tensor.foreign import borrow, dense_data, is_foreign, is_on_gpu
from tcomp.tensor.sparse_tensor import SparseTensor
from tcomp.tensor.storage import Storage

_PYTHON_SCALARS = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


class Gradient(NamedTuple):
    result: str
    operands: tuple[str, ...]
    twins: tuple[tuple[str, str], ...] = ()  # pairs of operands that will have the same coordinates in every call


@dataclass(frozen=True, eq=False)
class Source:
    """Parsed statements, and the names that they read before assigning them."""

    statements: tuple[Statement, ...]
    inputs: tuple[str, ...]
    functions: tuple[str, ...]
    outputs: tuple[str, ...] | None = None  # The results that are wanted; by default all.
    gradient: Gradient | None = None  # It adds a result for each of its operands.

    @classmethod
    def of(cls, statements: Sequence[Statement]) -> "Source":
        inputs, functions, assigned = [], [], set()
        for statement in statements:
            if isinstance(statement, Assignment):
                read = accesses(statement.value)
            else:
                read = [statement.target, *statement.arguments]
                functions.append(statement.function.tensor)
            inputs += [access.tensor for access in read if access.tensor not in assigned]
            assigned.add(statement.target.tensor)
        return cls(tuple(statements), distinct(inputs), distinct(functions))


@lru_cache(maxsize=256)
def with_gradient(source: Source, gradient: Gradient, with_result: bool = True) -> Source:
    """Return the source whose outputs are a scalar result, if that is wanted, and its gradients."""
    outputs = (*[gradient.result] * with_result, *map(gradient_name, gradient.operands))
    return replace(source, inputs=distinct([*source.inputs, *gradient.operands]), outputs=outputs, gradient=gradient)


@dataclass
class Bound:
    data: dict[str, Datum] = field(default_factory=dict)
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    formats: dict[str, str] = field(default_factory=dict)
    out_types: dict[str, str] = field(default_factory=dict)

    @property
    def signature(self) -> Hashable:
        """A key that is equal for all sets of operands that the same compiled program can run on."""
        data = ((name, _signature(datum)) for name, datum in self.data.items())
        return *data, *self.functions, *self.formats.items(), tuple(self.out_types.items())

    @property
    def types(self) -> dict[str, TensorType]:
        return {name: _type(datum) for name, datum in self.data.items()}


def as_datum(name: str, operand: object) -> Datum:
    if type(operand) is np.ndarray and operand.dtype.kind in "biufc" and operand.dtype.isnative:
        return operand
    if isinstance(operand, SparseTensor):
        return operand._storage
    if isinstance(operand, Storage) or type(operand) in _PYTHON_SCALARS or is_on_gpu(operand):
        return operand  # type: ignore[return-value]
    return borrow(operand) if is_foreign(operand) else numeric_array(dense_data(operand), f"operand {name}")


def bind(source: Source, operands: Mapping[str, object], options: Resolved) -> Bound:
    """Convert the operands that `source` uses. A missing one is skipped, so that `build_graph` can point at its use."""
    bound = Bound()
    converted: dict[int, Datum] = {}
    # Keep every operand alive: a mapping may create its values on demand, and a freed object's id can be reused.
    used = {name: operands[name] for name in (*source.inputs, *source.functions) if name in operands}
    for name, operand in used.items():
        if callable(operand):
            bound.functions[name] = operand
        elif name in source.inputs:
            if id(operand) not in converted:
                converted[id(operand)] = as_datum(name, operand)
            bound.data[name] = converted[id(operand)]
            if not options.gpu and is_on_gpu(operand):
                raise OperandTypeError(f"operand {name} is on a GPU; pass device='cuda', or fetch it with get()")
    if options.formats:
        _apply_formats(source, list(operands), options, bound)
    return bound


def _apply_formats(source: Source, given: list[str], options: Resolved, bound: Bound) -> None:
    if isinstance(options.formats, str):
        bound.formats = {name: options.formats for name, datum in bound.data.items() if isinstance(datum, Storage)}
        return
    names = distinct([*source.inputs, *(statement.target.tensor for statement in source.statements)])
    for key, format in options.formats:
        name = given[key] if isinstance(key, int) and 0 <= key < len(given) else key
        if not isinstance(name, str) or name not in names:
            raise OptionError(f"formats names {key!r}, but the program's tensors are {', '.join(names)}")
        bound.formats[name], datum = format, bound.data.get(name)
        if format == "dense" and isinstance(datum, Storage):
            if (size := TensorType(datum.type.shape, datum.type.dtype).block_bytes) > options.memory:
                raise MemoryLimitError(f"a dense {name} needs {format_bytes(size)}, which is past memory_limit")
            bound.data[name] = datum.entries().todense()
        elif format != "dense" and datum is not None and not isinstance(datum, Storage):
            raise OptionError(f"formats asks for {name} as {format}, but it is dense; use SparseTensor.from_dense")


def _signature(datum: Datum) -> object:
    if isinstance(datum, np.ndarray):
        return datum.shape, datum.dtype
    if isinstance(datum, Storage):
        return datum.signature
    return (datum.shape, datum.dtype) if is_on_gpu(datum) else type(datum)


def _type(datum: Datum) -> TensorType:
    if isinstance(datum, np.ndarray) or is_on_gpu(datum):
        return TensorType(datum.shape, datum.dtype.name)
    return datum.type if isinstance(datum, Storage) else TensorType((), _PYTHON_SCALARS[type(datum)], weak=True)


def widening_types(out: Mapping[str, object], results: Mapping[str, TensorType]) -> dict[str, str]:
    """Return the number types of the arrays in `out` that may widen the arithmetic of their results.

    `results` are those already compiled. Only integer ones are worth compiling again, because they can wrap.
    """
    return {
        name: array.dtype.name
        for name, array in out.items()
        if (isinstance(array, np.ndarray) or is_on_gpu(array))
        and array.dtype.kind in "iufc"
        and (name not in results or (array.dtype != results[name].dtype and "int" in results[name].dtype))
    }


def checked_out(
    out: Mapping[str, object], results: Mapping[str, TensorType], shapes: Mapping[str, tuple[int, ...]], on_gpu: bool
) -> dict[str, Array]:
    """Check `out` and return its arrays. Scalars and sparse tensors in it are immutable, so they are skipped."""
    arrays = {}
    for name, target in out.items():
        if name not in results:
            raise OptionError(f"out names {name!r}, but the outputs of the program are {', '.join(results)}")
        type, shape = results[name], shapes[name]
        if isinstance(target, SparseTensor if type.sparse else np.generic) and target.shape == shape:
            continue
        if is_on_gpu(target) and not on_gpu:
            raise OperandTypeError(f"the array for {name} in out is on a GPU; pass device='cuda'")
        if type.sparse or not (isinstance(target, np.ndarray) or is_on_gpu(target)):
            advice = f'; pass formats={{"{name}": "dense"}} to write into an array' if type.sparse else ""
            kind = "sparse" if type.sparse else "an array"
            raise OperandTypeError(f"{name} is {kind}, but out holds {target.__class__.__name__}{advice}")
        if target.shape != shape:
            raise ShapeError(f"{name} has shape {shape}, but its array in out has shape {target.shape}")
        if is_masked(target):
            raise OperandTypeError(f"the array for {name} in out is masked, and its mask would hide the result")
        holds = target.dtype.kind in "iufc" and np.can_cast(type.dtype, target.dtype, "same_kind")
        if not (holds and (is_on_gpu(target) or target.flags.writeable)):
            raise OperandTypeError(f"the array for {name} in out must be writable and able to hold {type.dtype}")
        arrays[name] = target
    return arrays
