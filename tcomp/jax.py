"""`einsum` and `evaluate` for JAX's dense, BCOO and BCSR arrays on the CPU, under `jit`, `grad` and `vmap` too."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np

from tcomp.api.options import Options
from tcomp.errors import OperandTypeError, UnsupportedError
from tcomp.frameworks.formula import Formula, Operands, snapshot
from tcomp.frameworks.indexing import Indexing, indexing_of
from tcomp.optional import require
from tcomp.tensor.sparse_tensor import SparseTensor

__all__ = ["einsum", "evaluate"]

jax = require("jax", "tcomp.jax", "jax")
sparse = require("jax.experimental.sparse", "tcomp.jax", "jax")
_Indices = dict[str, tuple[Any, ...]]  # for each sparse operand, its index arrays


def einsum(subscripts: Any, *operands: Any, **options: Unpack[Options]) -> Any:
    """`tcomp.einsum` with a JAX array as its result."""
    return _evaluated(*Formula.of_subscripts(subscripts, operands, options))


def evaluate(source: str, operands: Mapping[str, Any], **options: Unpack[Options]) -> Any:
    """`tcomp.evaluate` with a JAX array as its result. Operands that are not JAX's count as constants."""
    return _evaluated(*Formula.of_text(source, operands, options))


def _evaluated(formula: Formula, operands: Operands) -> Any:
    indices = {name: _indices(name, each) for name, each in operands.items() if isinstance(each, sparse.JAXSparse)}
    values = {name: each for name, each in operands.items() if isinstance(each, jax.Array)}
    values |= {name: operands[name].data for name in indices}
    call = _Call(formula, operands, values, indices)
    if not call.twin and call.type.sparse:
        if _is_traced(values, indices):
            raise UnsupportedError(
                "under jit, grad or vmap a sparse result must have the pattern of a BCOO or BCSR operand, so that its "
                "size is known; mask it by one, make it dense with formats, or use it up within the same program"
            )
        found = formula.value(call.data(values, call.indexings(indices)))
        parts = jax.device_put((found.values, found.coords.T))
        return sparse.BCOO(parts, shape=found.shape, indices_sorted=True, unique_indices=True)
    result = _differentiable(call, values, indices)
    if not call.twin:
        return result
    (_, *own), layout = operands[call.twin].tree_flatten()
    return type(operands[call.twin]).tree_unflatten(layout, (result, *own))


def _indices(name: str, array: Any) -> tuple[Any, ...]:
    if not isinstance(array, sparse.BCOO | sparse.BCSR) or array.n_batch or array.n_dense:
        raise OperandTypeError(f"{name} must be dense, or a BCOO or BCSR array with no batch or dense dimensions")
    return (array.indices,) if isinstance(array, sparse.BCOO) else (array.indptr, array.indices)


class _Call:
    """One use of a formula. It keeps no traced array, so its methods can run later, on the arrays that JAX has then."""

    def __init__(self, formula: Formula, operands: Operands, values: Operands, indices: _Indices) -> None:
        self._formula, self._shapes = formula, {name: tuple(operands[name].shape) for name in indices}
        constants = {name: None if name in values else each for name, each in operands.items()}
        self._constants = snapshot(constants) if _is_traced(values, indices) else constants
        self._weak = {name for name, each in values.items() if each.weak_type and not each.ndim}
        self.structs = {name: jax.ShapeDtypeStruct(each.shape, each.dtype) for name, each in values.items()}
        self.type, twin = formula.described(self._constants | {name: self._stand_in(name) for name in values})
        self.twin = twin if twin in indices else None
        shape = values[self.twin].shape if self.twin else self.type.shape
        self.struct = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(self.type.dtype))

    def _stand_in(self, name: str) -> Any:
        zeros = np.broadcast_to(np.zeros((), self.structs[name].dtype), self.structs[name].shape)
        return SparseTensor([], zeros[:0], self._shapes[name]) if name in self._shapes else self._dense(name, zeros)

    def _dense(self, name: str, array: Any) -> Any:
        return array.item() if name in self._weak else np.asarray(array)

    def indexings(self, indices: _Indices) -> dict[str, Indexing]:
        def indexing(shape: tuple[int, ...], *arrays: Any) -> Indexing:
            if len(arrays) == 1:
                return indexing_of("coo", shape, list(arrays[0].T), padded=True)
            return indexing_of("csr", shape, arrays, padded=True)

        return {name: indexing(self._shapes[name], *map(np.asarray, own)) for name, own in indices.items()}

    def data(self, values: Operands, indexings: Mapping[str, Indexing]) -> Operands:
        return self._constants | {
            name: indexings[name].storage(np.asarray(each)) if name in indexings else self._dense(name, each)
            for name, each in values.items()
        }

    def value(self, values: Operands, indices: _Indices) -> Any:
        found = self._formula.value(self.data(values, indexings := self.indexings(indices)))
        found = indexings[self.twin].listed(found._storage, fills_repeats=False) if self.twin else found
        return np.asarray(found, self.struct.dtype)

    def gradients(self, names: list[str], values: Operands, indices: _Indices, cotangent: Any) -> Operands:
        indexings, cotangent = self.indexings(indices), np.asarray(cotangent)
        cotangent = indexings[self.twin].storage(cotangent, sums_repeats=False) if self.twin else cotangent
        found = self._formula.pulled_back(self.data(values, indexings), cotangent, names)
        for name in indexings.keys() & names:
            found[name] = indexings[name].listed(found[name]._storage, fills_repeats=True)
        return {name: np.asarray(found[name], self.structs[name].dtype) for name in names}


def _is_traced(*arguments: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))


def _run(function: Callable[..., Any], structs: Any, *arguments: Any) -> Any:
    """Outside a trace, a callback would be compiled anew each time, and its result copied."""
    if _is_traced(*arguments):
        return jax.pure_callback(function, structs, *arguments, vmap_method="sequential")
    return jax.device_put(function(*arguments))


def _value(call: _Call, values: Operands, indices: _Indices) -> Any:
    return _run(call.value, call.struct, values, indices)


def _forward(call: _Call, values: Operands, indices: _Indices) -> tuple[Any, Any]:
    varied = dict.fromkeys(name for name, each in values.items() if each.perturbed)  # Keys are static under `jit`.
    arguments = jax.custom_derivatives.custom_vjp_primal_tree_values((values, indices))
    return _value(call, *arguments), (varied, arguments)


def _backward(call: _Call, saved: Any, cotangent: Any) -> tuple[Operands | None, None]:
    varied, (values, indices) = saved
    if not varied or isinstance(cotangent, jax.custom_derivatives.SymbolicZero):
        return None, None
    structs = {name: call.structs[name] for name in varied}
    found = _run(partial(call.gradients, list(varied)), structs, values, indices, cotangent)
    return dict.fromkeys(values) | found, None


_differentiable = jax.custom_vjp(_value, nondiff_argnums=(0,))
_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)
