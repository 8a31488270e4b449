"""`einsum` and `evaluate` for PyTorch's dense, COO, CSR and CSC tensors on the CPU. They take part in autograd."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Unpack

import numpy as np

from tcomp.api.options import Options
from tcomp.errors import OperandTypeError, UnsupportedError
from tcomp.frameworks.formula import Formula, snapshot
from tcomp.frameworks.indexing import Indexing, Kind, indexing_of
from tcomp.optional import require
from tcomp.tensor.sparse_tensor import SparseTensor

__all__ = ["einsum", "evaluate"]

torch = require("torch", "tcomp.torch", "torch")
_KINDS: dict[Any, Kind] = {torch.sparse_coo: "coo", torch.sparse_csr: "csr", torch.sparse_csc: "csc"}


def einsum(subscripts: Any, *operands: Any, **options: Unpack[Options]) -> Any:
    """`tcomp.einsum` with a tensor as its result."""
    formula, named = Formula.of_subscripts(subscripts, operands, options)
    return _Evaluate.apply(formula, tuple(named), *named.values())


def evaluate(source: str, operands: Mapping[str, Any], **options: Unpack[Options]) -> Any:
    """`tcomp.evaluate` with a tensor as its result. Operands that are not PyTorch's count as constants."""
    formula, named = Formula.of_text(source, operands, options)
    return _Evaluate.apply(formula, tuple(named), *named.values())


class _Sparse(NamedTuple):
    """All of a sparse tensor but its values."""

    layout: Any
    indices: tuple[Any, ...]
    indexing: Indexing


class _Evaluate(torch.autograd.Function):  # type: ignore[misc, name-defined]
    @staticmethod
    def forward(context: Any, formula: Formula, names: tuple[str, ...], *operands: Any) -> Any:
        given = dict(zip(names, operands, strict=True))
        tensors = {name: _checked(name, each) for name, each in given.items() if torch.is_tensor(each)}
        sparse = {name: _sparse(each) for name, each in tensors.items() if each.layout in _KINDS}
        context.formula, context.names, context.sparse = formula, names, sparse
        if any(context.needs_input_grad):
            context.constants = snapshot({name: each for name, each in given.items() if name not in tensors})
        context.save_for_backward(*tensors.values())
        data = given | {name: _datum(each, sparse.get(name)) for name, each in tensors.items()}
        return _tensor(formula.value(data), list(sparse.values()))

    @staticmethod
    def backward(context: Any, cotangent: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():  # `once_differentiable` misses a constant cotangent, and the slope is then 0.
            raise UnsupportedError("tcomp.torch has no gradient of a gradient, so it takes no create_graph=True")
        names, sparse, saved = context.names, context.sparse, iter(context.saved_tensors)
        constants = context.constants
        data = {name: constants[name] if name in constants else _datum(next(saved), sparse.get(name)) for name in names}
        wanted = [name for name, is_needed in zip(names, context.needs_input_grad[2:], strict=True) if is_needed]
        indexed = _sparse(_checked("gradient", cotangent)) if cotangent.layout != torch.strided else None
        found = context.formula.pulled_back(data, _datum(cotangent, indexed), wanted)
        gradients = {name: _tensor(found[name], [sparse[name]] if name in sparse else []) for name in wanted}
        return None, None, *map(gradients.get, names)


def _checked(name: str, tensor: Any) -> Any:
    if tensor.device.type != "cpu":
        raise OperandTypeError(f"{name} is on the device {tensor.device}, but tcomp.torch runs on the CPU")
    if tensor.layout != torch.strided and (tensor.layout not in _KINDS or tensor.sparse_dim() != tensor.dim()):
        raise OperandTypeError(f"{name} must be dense, or COO, CSR or CSC with no batch or dense dimensions")
    return tensor


def _sparse(tensor: Any) -> _Sparse:
    indices: tuple[Any, ...]
    match kind := _KINDS[tensor.layout]:
        case "coo":
            indices = (tensor._indices(),)  # The public accessors refuse a tensor that is not marked as coalesced.
        case "csr":
            indices = tensor.crow_indices(), tensor.col_indices()
        case "csc":
            indices = tensor.ccol_indices(), tensor.row_indices()
    arrays = [row for each in indices for row in np.atleast_2d(each.numpy())]
    return _Sparse(tensor.layout, indices, indexing_of(kind, tuple(tensor.shape), arrays))


def _datum(tensor: Any, sparse: _Sparse | None) -> Any:
    numbers = tensor if sparse is None else tensor._values() if tensor.is_sparse else tensor.detach().values()
    try:
        array = numbers.numpy(force=True)  # On the CPU this copies only a tensor that is lazily negated or conjugated.
    except TypeError:
        raise OperandTypeError(f"tcomp.torch has no type {tensor.dtype}; convert the tensor with float()") from None
    return sparse.indexing.storage(array) if sparse else array


def _tensor(result: Any, operands: list[_Sparse]) -> Any:
    """A sparse result shares the indices of an operand with its pattern. Another matrix has the first one's layout."""
    if not isinstance(result, SparseTensor):
        return torch.from_numpy(np.asarray(result))
    storage, shape = result._storage, result.shape
    for layout, indices, indexing in operands:
        if storage.pattern is indexing.pattern and indexing.is_canonical:
            values = torch.from_numpy(storage.entries().values)
            if layout == torch.sparse_coo:
                return torch.sparse_coo_tensor(*indices, values, shape, is_coalesced=True, check_invariants=False)
            return torch.sparse_compressed_tensor(*indices, values, shape, layout=layout, check_invariants=False)
    entries = storage.entries().without_blocks()
    coords, values = torch.from_numpy(np.array(list(entries.columns.values()), np.int64)), entries.values
    coo = torch.sparse_coo_tensor(coords, torch.from_numpy(values), shape, is_coalesced=True, check_invariants=False)
    return coo.to_sparse(layout=operands[0].layout) if operands and len(shape) == 2 else coo
