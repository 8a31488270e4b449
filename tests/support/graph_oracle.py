"""Evaluates expressions and contraction graphs by NumPy alone, so that the simplifier can be tested without kernels."""

from functools import reduce

import numpy as np

from tcomp.ir.algebra import Access, Addition, Apply, Number, Product, Sum
from tcomp.ir.values import Contraction, Length

_FUNCTIONS = {
    "/": np.true_divide,
    "**": np.power,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "<": lambda a, b: (a < b).astype(a.dtype),
    ">=": lambda a, b: (a >= b).astype(a.dtype),
    "where": np.where,
    "where_stored": np.where,
    "stored": np.ones_like,
    "unless_empty": lambda value, count: value + np.zeros_like(count),
    "magnitude": lambda z: abs(z.real) + 1j * abs(z.imag) if np.iscomplexobj(z) else abs(z),
    "clamp": lambda total, noise: np.maximum(total, np.minimum(0, 2 * (total + noise))),
}
_EVERYWHERE = np.True_


def evaluated(expression, axes, tensors, dtype):
    """Return the expression's values, with 0 where it is absent, and its presence. Both broadcast along `axes`."""
    match expression:
        case Number(value):
            return np.array(value).astype(dtype), _EVERYWHERE
        case Access(name, indices):
            value, present = tensors[name]
            places, shape = [axes.index(index) for index in indices], [1] * len(axes)
            for place, length in zip(places, value.shape, strict=True):
                shape[place] = length
            value = value if "complex" in dtype else value.real  # A count of terms reads only presence.
            value = np.einsum(value, places, sorted({*places})).reshape(shape).astype(dtype, copy=False)
            return value, np.einsum(present, places, sorted({*places})).reshape(shape) if present.ndim else present
        case Sum(index, body):
            outer = tuple(None if axis == index else axis for axis in axes)
            value, present = evaluated(body, (*outer, index), tensors, dtype)
            return value.sum(-1, dtype), present.any(-1) if present.ndim else present
    values, presents = zip(*(evaluated(part, axes, tensors, dtype) for part in expression.parts), strict=True)
    match expression:
        case Addition():
            return reduce(np.add, values), reduce(np.logical_or, presents)
        case Product():
            value, present = reduce(np.multiply, values), reduce(np.logical_and, presents)
        case Apply(_, function):
            value, support = _FUNCTIONS[function](*values), expression.definition.support
            present = reduce(np.logical_or, [presents[place] for place in support] or [_EVERYWHERE])
            present = present & (values[1] != 0) if function == "unless_empty" else present
    return value if present is _EVERYWHERE else np.where(present, value, 0), present


def stored(body, indices, type, tensors):
    """Sum an expression over the indices that the result lacks, and keep the presence that its type can store."""
    axes = (*indices, *(index for index in body.free if index not in indices))
    value, present = evaluated(body, axes, tensors, type.dtype)
    summed = tuple(range(len(indices), len(axes)))
    total = np.asarray(value.sum(summed, type.dtype))
    assert total.shape == type.shape
    if not type.sparse:
        return total, _EVERYWHERE
    present = np.broadcast_to(present, value.shape).any(summed).any(type.block, keepdims=True)
    return total, np.broadcast_to(present, type.shape)


def run_graph(values, tensors):
    """Compute each value in turn, and again as written where a check fails."""
    tensors = dict(tensors)
    for value in values:
        if isinstance(value, Length):
            tensors[value.name] = np.array(tensors[value.source][0].shape[value.axis]), _EVERYWHERE
        elif isinstance(value, Contraction):
            tensors[value.name] = stored(Product(value.factors), value.indices, value.type, tensors)
            if value.as_written and not np.isfinite(tensors[value.name][0]).all():
                given = {name: tensors[name] for name in value.rereads}
                tensors[value.name] = run_graph(value.as_written, given)[value.name]
    return tensors
