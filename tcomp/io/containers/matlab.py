"""MATLAB's `.mat`: arrays, Tensor Toolbox's classes and PLS_Toolbox's dataset, also inside structs and cells."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tcomp.errors import FileFormatError, LimitError
from tcomp.io.containers import hdf5, matlab_values
from tcomp.io.containers.matlab_values import CELL, LOGICAL, STRUCT, STRUCTS, TEXT, Value
from tcomp.io.containers.sparse import from_coordinates, from_scipy
from tcomp.io.containers.variables import DENSE, SPARSE, Variable, check_fits, chosen, dense, is_within, refusing_damage
from tcomp.io.integers import EXACT_BELOW, first_rounded
from tcomp.io.notices import notify
from tcomp.io.request import Request
from tcomp.io.streams import Stream, reading
from tcomp.ir.units import format_bytes
from tcomp.models.cp import CPModel
from tcomp.optional import require
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import checked_shape
from tcomp.tensor.sparse_tensor import SparseTensor

_HDF5_VERSION = 2  # as SciPy numbers it
_VARIABLES_BELOW = 2**31  # bytes, before version 7.3


def read(request: Request) -> Any:
    import scipy.io.matlab

    with reading(request.path) as stream, refusing_damage(request, "a MATLAB file"):
        try:
            version, _ = scipy.io.matlab.matfile_version(stream)
        except (ValueError, IndexError, scipy.io.matlab.MatReadError):
            advice = "Octave writes one with save -v7, and numpy.loadtxt reads a matrix in text, such as SPLATT's"
            raise FileFormatError(f"{request.path} is not a binary MATLAB file; {advice}") from None
        try:
            if version != _HDF5_VERSION:
                return _chosen(partial(matlab_values.from_classic, stream, request), request)
        except scipy.io.matlab.MatReadError as error:
            raise ValueError(error) from None
        with hdf5.opened(request) as file:
            return _chosen(partial(matlab_values.from_hdf5, file, request), request)


def _chosen(workspace: Callable[[str | None], dict[str, Value]], request: Request) -> Any:
    """Look only along the path to a variable that is named, unless it is not there and all must be listed."""
    for wanted in dict.fromkeys((request.variable, None)):
        values = workspace(wanted)
        variables = [found for name, value in values.items() for found in _walk(name, value, wanted, request)]
        if wanted is None and (whole := _toolbox_object("sptensor", values, request)) and whole.kind == "sptensor":
            variables = [whole, *(replace(one, is_auxiliary=one.name in ("subs", "vals", "size")) for one in variables)]
        if wanted is None or any(is_within(variable.name, wanted) for variable in variables):
            break
    return chosen(variables, request)


def _walk(name: str, value: Value, wanted: str | None, request: Request) -> Iterator[Variable]:
    """Yield the variables in a value, named as MATLAB would write them: S.X, C{2}, S(3).X."""
    if wanted is not None and not (is_within(wanted, name) or is_within(name, wanted)):
        return
    if value.kind in (DENSE, SPARSE, LOGICAL):
        yield Variable(name, value.kind, value.shape, partial(_array, value, request))
    elif value.kind == STRUCT:
        fields = value.content()
        whole = (_dataset if value.class_name == "dataset" else _toolbox_object)(name, fields, request)
        if whole or value.class_name:
            yield whole or Variable(name, f"an object of class {value.class_name}")
        if whole and wanted in (None, name):
            return
        for field, inner in fields.items():
            for found in _walk(f"{name}.{field}", inner, wanted, request):
                yield replace(found, is_auxiliary=True) if whole or value.class_name else found
    elif value.kind in (CELL, STRUCTS):
        elements = value.content()
        if stack := _stack(name, elements, request):
            yield stack
        if all(element.kind == TEXT for element in elements):
            yield Variable(name, "cell of text", value.shape)
            return
        for number, element in enumerate(elements, 1):
            yield from _walk(name + ("{%d}" if value.kind == CELL else "(%d)") % number, element, wanted, request)
    else:
        yield Variable(name, value.kind)


def _array(value: Value, request: Request) -> Array | SparseTensor:
    if value.kind == SPARSE:  # Nothing here keeps the matrix, so its columns are freed once it is in rows.
        return from_scipy(value.content(), request)
    if not isinstance(array := value.content(), np.ndarray):  # A logical matrix may be sparse too.
        return from_scipy(array, request)
    # The N-way Toolbox's data sets are saved unfolded, as a matrix with a row for each sample.
    shape = request.shape or ()
    is_unfolded = array.ndim == 2 < len(shape) and array.shape == (shape[0], math.prod(shape[1:]))
    return dense(array.reshape(shape, order="F") if is_unfolded else array, request)


def _toolbox_object(name: str, fields: Mapping[str, Value], request: Request) -> Variable | None:
    """Know Tensor Toolbox's classes by their fields, since MATLAB makes structs of them where it lacks the toolbox."""
    kinds = {field: value.kind for field, value in fields.items()}
    if kinds.get("size") == DENSE and kinds.get("subs") == kinds.get("vals") == DENSE:
        shape = _lengths(fields["size"])
        return Variable(name, "sptensor", shape, partial(_sptensor, shape, fields, request))
    if kinds == {"data": DENSE, "size": DENSE}:
        shape, data = _lengths(fields["size"]), fields["data"]
        if math.prod(shape) == math.prod(data.shape or ()):  # MATLAB drops an array's trailing lengths of 1.
            return Variable(name, "tensor", shape, lambda: dense(data.content().reshape(shape, order="F"), request))
    if kinds in ({"lambda": DENSE, "u": CELL}, {"lambda": DENSE, "U": CELL}):
        factors = (fields.get("u") or fields["U"]).content()
        if factors and all(factor.kind in (DENSE, SPARSE) for factor in factors):
            shape = tuple(factor.shape[0] for factor in factors)
            return Variable(name, "ktensor", shape, partial(_ktensor, fields["lambda"], factors, request))
    return None


def _lengths(size: Value) -> tuple[int, ...]:
    lengths = size.content().ravel().tolist()
    if any(length != int(length) for length in lengths):
        raise ValueError(f"a tensor's size is {lengths}")
    return tuple(map(int, lengths))


def _sptensor(shape: tuple[int, ...], fields: Mapping[str, Value], request: Request) -> SparseTensor:
    subs, values = fields["subs"].content(), fields["vals"].content().ravel()
    columns = list(subs.T) if subs.size else [np.empty(0, np.int64)] * len(shape)
    return from_coordinates(checked_shape(shape), columns, values, request, base=1)


def _ktensor(weights: Value, factors: list[Value], request: Request) -> CPModel:
    return CPModel(
        dense(weights.content().ravel(), request), [dense(_full(factor, request), request) for factor in factors]
    )


def _full(value: Value, request: Request) -> Array:
    if value.kind == DENSE:
        return np.asarray(value.content())
    check_fits(value.shape or (), 8, str(request.path))
    return from_scipy(value.content(), request).todense()


def _stack(name: str, elements: list[Value], request: Request) -> Variable | None:
    """Offer a cell of matrices that are alike, such as one for each sample or relation, along a new first mode."""
    if len(elements) < 2 or len({(element.kind, element.shape) for element in elements}) > 1:
        return None
    kind, inner = elements[0].kind, elements[0].shape or ()
    if kind not in (DENSE, SPARSE) or sum(length > 1 for length in inner) < 2:
        return None
    shape = (len(elements), *inner)

    def load() -> Any:
        if kind == DENSE:
            check_fits(shape, 8, str(request.path))
            return dense(np.stack([element.content() for element in elements]), request)
        alone = Request(request.path, None, None, None)
        slices = [from_scipy(element.content(), alone) for element in elements]
        first = np.arange(len(slices)).repeat([one.nnz for one in slices])
        columns = [first, *np.concatenate([one.coords for one in slices], axis=1)]
        return from_coordinates(shape, columns, np.concatenate([one.values for one in slices]), request)

    return Variable(name, "stack of the cell's arrays", shape, load)


def _dataset(name: str, fields: Mapping[str, Value], request: Request) -> Variable | None:
    """PLS_Toolbox's dataset. Its `label` and `axisscale` are cells with a row for each mode: values, then a name."""
    if (data := fields.get("data")) is None or data.kind != DENSE or not data.shape:
        return None
    shape = data.shape

    def column(field: str, number: int) -> list[Value]:
        cell, order = fields.get(field), len(shape)
        is_whole = cell and cell.kind == CELL and cell.shape and cell.shape[0] == order
        found = cell.content()[number * order :][:order] if cell and is_whole else []
        return found or [Value("empty")] * order

    def load() -> Any:
        values, names, axes = dense(data.content(), request), list[str](), {}
        titles = zip(column("axisscale", 1), column("label", 1), column("title", 0), strict=True)
        labels = zip(column("axisscale", 0), column("label", 0), strict=True)
        for mode, (length, own_titles, own_labels) in enumerate(zip(shape, titles, labels, strict=True)):
            title = next((row for one in own_titles if one.kind == TEXT for row in _vector(one).tolist() if row), "")
            names.append(title if title and title not in names else f"mode{mode + 1}")
            for axis in map(_vector, own_labels):  # Text comes last, and wins.
                if len(axis) == length:
                    axes[names[-1]] = axis
        included = [len(_vector(one)) for one in column("include" if "include" in fields else "includ", 0)]
        if any(0 < count < length for count, length in zip(included, shape, strict=True)) and request.group.leads:
            notify(f"{request.path}: all of {name} was read, though its include field leaves some slices out")
        if not axes:
            return values
        xarray = require("xarray", f"reading the labels of {name} ({name}.data has none)", extra="xarray")
        return xarray.DataArray(values, axes, names, name)

    return Variable(name, "dataset", shape, load)


def _vector(value: Value) -> Array:
    if value.kind == TEXT:
        return np.array([row.strip() for row in value.content()], object)
    return np.ravel(value.content() if value.kind == DENSE else [])


def write_dense(stream: Stream, array: Array) -> None:
    _save(stream, "X", array, array.nbytes)


def write_sparse(stream: Stream, tensor: SparseTensor) -> None:
    """Write a matrix as MATLAB's own sparse one, unless its columns are too many to list, and else an `sptensor`."""
    if (number := first_rounded(tensor.values)) is not None:
        notify(f"MATLAB's sparse tensors hold floats, which round {number}; .tcomp would keep it exact")
    if max(tensor.shape) > EXACT_BELOW:
        raise LimitError("an sptensor's indices are floats, so its lengths must be at most 2**53; use .tcomp")
    values = tensor.values.astype(np.complex128 if tensor.dtype.kind == "c" else np.float64, copy=False)
    if tensor.ndim == 2 and tensor.shape[0] < 2**31 and tensor.shape[1] < max(tensor.nnz, 2**24):
        matrix = tensor.with_values(values).to_scipy().tocsc()
        matrix.eliminate_zeros()  # MATLAB assumes that none is stored.
        return _save(stream, "X", matrix, values.nbytes + 4 * (tensor.nnz + tensor.shape[1]))
    subs = tensor.coords.T + 1.0
    fields = {"subs": subs, "vals": values[:, None], "size": np.array([tensor.shape], float)}
    _save(stream, "X", _object("sptensor", fields), subs.nbytes + values.nbytes)


def write_model(stream: Stream, model: CPModel) -> None:
    factors = np.empty((len(model.factors), 1), object)
    for mode, factor in enumerate(model.factors):
        factors[mode, 0] = factor
    size = sum(factor.nbytes for factor in model.factors)
    _save(stream, "model", _object("ktensor", {"lambda": model.weights[:, None], "u": factors}), size)


def _object(class_name: str, fields: Mapping[str, Array]) -> Any:
    import scipy.io.matlab

    record = np.empty((1, 1), [(field, object) for field in fields])
    record[0, 0] = tuple(fields.values())
    return scipy.io.matlab.MatlabObject(record, class_name)


def _save(stream: Stream, name: str, value: Any, size: int) -> None:
    import scipy.io

    if size >= _VARIABLES_BELOW:
        raise LimitError(f"a variable in a .mat file must be under 2 GiB, and this is {format_bytes(size)}; use .txt")
    scipy.io.savemat(stream, {name: value}, oned_as="column")
