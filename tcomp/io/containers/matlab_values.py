"""MATLAB's values in one form, whether SciPy reads them (to version 7) or h5py does (7.3)."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tcomp.io.containers import hdf5
from tcomp.io.containers.variables import DENSE, SPARSE, check_fits, is_within
from tcomp.io.request import Request
from tcomp.io.streams import Stream
from tcomp.tensor.arrays import Array

LOGICAL = "logical"  # Dense or sparse: SciPy's list of a file's variables does not say which.
TEXT, CELL, STRUCT, STRUCTS = "text", "cell", "struct", "struct array"
_OPAQUE = "which only MATLAB can open; save it there as an array"
_NUMBER_TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"double": "float64", "single": "float32", "logical": "bool"},
}
_LAZY_KINDS = dict.fromkeys(_NUMBER_TYPES, DENSE) | {"logical": LOGICAL, "sparse": SPARSE, "char": TEXT}


@dataclass(frozen=True)
class Value:
    """By kind, `content` gives an array, a SciPy matrix, rows of text, a dict of fields, or a list of elements.

    Elements are in MATLAB's order, which is by columns.
    """

    kind: str
    shape: tuple[int, ...] | None = None
    content: Callable[[], Any] = list
    class_name: str | None = None  # of a struct that is an object


def from_classic(stream: Stream, request: Request, wanted: str | None) -> dict[str, Value]:
    """Return the file's variables, or those of them that may hold `wanted`. Arrays are loaded only when asked for."""
    import scipy.io

    try:
        listing = [entry for entry in scipy.io.whosmat(stream) if wanted is None or is_within(wanted, entry[0])]
    except TypeError:  # SciPy cannot list a file that holds a string, a table or any other object of a classdef.
        return {name: _from_scipy(value) for name, value in _loaded(stream, None).items()}

    def load(name: str, shape: tuple[int, ...], type: str) -> Any:
        if _LAZY_KINDS[type] == DENSE:
            check_fits(shape, np.dtype(_NUMBER_TYPES[type]).itemsize, str(request.path))
        return _from_scipy(_loaded(stream, [name])[name], type).content()

    values = {}
    for name, shape, type in listing:
        if type in _LAZY_KINDS:
            values[name] = Value(_LAZY_KINDS[type], shape, partial(load, name, shape, type))
        else:
            check_fits(shape, np.dtype(object).itemsize, str(request.path))
    if others := [name for name, *_ in listing if name not in values]:
        values |= {name: _from_scipy(value) for name, value in _loaded(stream, others).items()}
    return {name: values[name] for name, *_ in listing if name in values and not name.startswith("__")}


def _loaded(stream: Stream, names: list[str] | None) -> dict[str, Any]:
    import scipy.io

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", 'Duplicate variable name "None"')  # SciPy calls every classdef object that.
        found = scipy.io.loadmat(stream, variable_names=names)
    return {"?" if name == "None" else name: value for name, value in found.items() if not name.startswith("__")}


def _widened(array: Array, type: str | None) -> Array:
    """MATLAB stores whole doubles as narrow integers, and SciPy tells an array's true class only at the top level.

    SciPy's `mat_dtype` would restore the class, but it copies every array and drops imaginary parts.
    """
    if array.dtype.kind not in "iu" or (type is None and array.itemsize == 8):
        return array
    return array.astype(_NUMBER_TYPES[type or "double"], copy=False)


def _from_scipy(value: Any, type: str | None = None) -> Value:
    import scipy.io.matlab
    import scipy.sparse

    if scipy.sparse.issparse(value):
        return Value(SPARSE, value.shape, lambda: value)
    if isinstance(value, str):  # SciPy puts the reason in place of a variable that it could not read.
        raise ValueError(value)
    if not isinstance(value, np.ndarray):
        return Value("empty")
    if isinstance(value, scipy.io.matlab.MatlabOpaque | scipy.io.matlab.MatlabFunction):
        return Value(f"an object, {_OPAQUE}")
    if names := value.dtype.names:
        class_name = getattr(value, "classname", None)

        def struct(record: Any) -> Value:
            return Value(STRUCT, None, lambda: {name: _from_scipy(record[name]) for name in names}, class_name)

        records = np.asarray(value).ravel("F")
        return struct(records[0]) if value.size == 1 else Value(STRUCTS, value.shape, lambda: [*map(struct, records)])
    if value.dtype.kind == "O":
        return Value(CELL, value.shape, lambda: [*map(_from_scipy, value.ravel("F"))])
    if value.dtype.kind == "U":
        return Value(TEXT, None, value.ravel().tolist)
    return Value(DENSE, value.shape, partial(_widened, value, type))


def from_hdf5(file: Any, request: Request, wanted: str | None) -> dict[str, Value]:
    names = [name for name in file if not name.startswith("#") and (wanted is None or is_within(wanted, name))]
    return {name: _from_node(hdf5.child(file, name), request) for name in names}


def _from_node(node: Any, request: Request) -> Value:
    """HDF5 is by rows and MATLAB by columns, so each array is stored with its axes reversed."""
    if node is None:
        return Value(hdf5.OUTSIDE)
    type = hdf5.attribute(node, "MATLAB_class")
    if hdf5.is_group(node):
        return _from_group(node, type, request)
    if hdf5.attribute(node, "MATLAB_empty"):  # The dataset then holds the lengths.
        shape = tuple(hdf5.contents(node, request).ravel().tolist())
        if type in _NUMBER_TYPES and not math.prod(shape):
            return Value(DENSE, shape, partial(np.empty, shape, _NUMBER_TYPES[type]))
        return Value(TEXT if type == "char" else "empty")
    if type in _NUMBER_TYPES:
        return Value(DENSE, node.shape[::-1], lambda: _numbers(node, type, request).T)
    if type == "char":
        rows = partial(hdf5.contents, node, request)
        return Value(
            TEXT, None, lambda: [row.astype("<u2").tobytes().decode("utf-16le", "replace") for row in rows().T]
        )
    if type == "cell":
        return Value(CELL, node.shape[::-1], partial(_referenced, node, request))
    return Value(f"{type}, {_OPAQUE}")


def _from_group(group: Any, type: str, request: Request) -> Value:
    nodes = hdf5.children(group)
    if (height := hdf5.attribute(group, "MATLAB_sparse")) is not None:
        shape = int(height), len(nodes["jc"]) - 1
        return Value(SPARSE, shape, partial(_compressed_columns, nodes, shape, type, request))
    if type == "function_handle":
        return Value(f"{type}, {_OPAQUE}")
    class_name = None if type == "struct" else type
    first = next(iter(nodes.values()), None)
    if first is None or hdf5.is_group(first) or "MATLAB_class" in first.attrs:
        return Value(
            STRUCT, None, lambda: {name: _from_node(node, request) for name, node in nodes.items()}, class_name
        )

    def structs() -> list[Value]:  # Each field of an array of structs is an array of references.
        records = zip(*(_referenced(node, request) for node in nodes.values()), strict=True)
        return [Value(STRUCT, None, dict(zip(nodes, record, strict=True)).copy, class_name) for record in records]

    return structs()[0] if first.size == 1 else Value(STRUCTS, first.shape[::-1], structs)


def _referenced(dataset: Any, request: Request) -> list[Value]:
    references, file = hdf5.contents(dataset, request).ravel(), dataset.file
    return [_from_node(file[reference], request) for reference in references]


def _numbers(dataset: Any, type: str, request: Request) -> Array:
    stored = hdf5.contents(dataset, request)
    if not stored.dtype.names:
        return stored.astype(_NUMBER_TYPES[type], copy=False)
    numbers = stored["real"].astype(np.complex64 if type == "single" else np.complex128)
    numbers.imag = stored["imag"]
    return numbers


def _compressed_columns(nodes: dict[str, Any], shape: tuple[int, int], type: str, request: Request) -> Any:
    import scipy.sparse

    if "data" not in nodes:
        return scipy.sparse.csc_array(shape, dtype=_NUMBER_TYPES[type])
    narrow = np.int32 if max(*shape, len(nodes["ir"])) < 2**31 else np.int64
    rows, starts = (
        hdf5.contents(nodes[name], request).clip(max=np.iinfo(narrow).max).astype(narrow) for name in ("ir", "jc")
    )
    return scipy.sparse.csc_array((_numbers(nodes["data"], type, request), rows, starts), shape)
