"""NetCDF and HDF5. Dimensions name the modes, coordinates label them, and xarray applies the CF conventions."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tcomp.errors import FileFormatError
from tcomp.io.containers import hdf5, matlab
from tcomp.io.containers.sparse import Member, with_sparse
from tcomp.io.containers.unread import UnreadArray
from tcomp.io.containers.variables import DENSE, Variable, check_fits, chosen, dense, refusing_damage
from tcomp.io.notices import counted, notify
from tcomp.io.request import Request
from tcomp.io.streams import reading
from tcomp.optional import require
from tcomp.tensor.arrays import Array

SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5", ".hdf", ".he5", ".h5ad")
_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
_VALIDITY = ("valid_range", "valid_min", "valid_max")
_TIME = ("units", "calendar")
_POINTERS_TO_AUXILIARIES = ("coordinates", "bounds", "climatology", "grid_mapping")
# What the NetCDF library leaves in cells that were never written, by type. It says to assume none for bytes.
_DEFAULT_FILLS = {"f4": 9.969209968386869e36, "f8": 9.969209968386869e36, "i2": -32767, "i4": -2147483647}
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_DECODED_AT_ONCE = 1 << 20


def read(request: Request) -> Any:
    with reading(request.path) as stream:
        signature = stream.read(6)
    if signature == b"MATLAB":  # Its arrays are stored transposed.
        return matlab.read(request)
    if signature.startswith(b"CDF\x05"):
        raise FileFormatError(f"{request.path} is in NetCDF's CDF-5 format; convert it with `nccopy -k nc4`")
    with refusing_damage(request, "NetCDF or HDF5"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate dimension names")  # They are made distinct below.
        return _read_classic(request) if signature.startswith(b"CDF") else _read_hdf5(request)


def _xarray(request: Request) -> Any:
    return require("xarray", f"reading {request.path}", extra="hdf5")


def _read_classic(request: Request) -> Any:
    with _xarray(request).open_dataset(request.path, engine="scipy", decode_cf=False, cache=False) as file:
        stored = file.variables

        def load(name: str) -> Any:
            variable = stored[name]
            check_fits(variable.shape, variable.dtype.itemsize, str(request.path))
            fill = _DEFAULT_FILLS.get(variable.dtype.str[1:])
            values = _unpacked(variable.values, variable.attrs, fill, request)
            axes = {
                dim: _labels(stored[dim].values, stored[dim].attrs, request)
                for dim in variable.dims
                if dim in stored and stored[dim].dims[:1] == (dim,)
            }
            return _labelled(values, variable.dims, axes, name, request)

        auxiliary = {*file.dims, *_pointed_at([variable.attrs for variable in stored.values()])}
        variables = [
            Variable(name, DENSE, variable.shape, partial(load, name), name in auxiliary)
            if variable.dtype.kind in "iuf"
            else Variable(name, "text", variable.shape)
            for name, variable in stored.items()
        ]
        return chosen(variables, request)


def _read_hdf5(request: Request) -> Any:
    with hdf5.opened(request) as file:
        return chosen(list(with_sparse(dict(_members(file, "", set(), request)), request)), request)


def _members(group: Any, prefix: str, seen: set[Any], request: Request) -> Iterator[tuple[str, Member]]:
    if "OCTAVE_NEW_FORMAT" in group.attrs:  # Its arrays are stored transposed, in a layout of Octave's own.
        raise FileFormatError(f"{request.path} is in Octave's HDF5 format; save it from Octave as .mat, with save -v7")
    seen.add(group.id)
    nodes = hdf5.children(group)
    auxiliary = _pointed_at(
        [_attributes(node, _POINTERS_TO_AUXILIARIES) for node in nodes.values() if node is not None]
    )
    for key, node in nodes.items():
        name, raw = prefix + key, partial(hdf5.contents, node, request)
        if node is None:
            yield name, Member(Variable(name, hdf5.OUTSIDE), raw)
        elif hdf5.is_group(node):
            yield from () if node.id in seen else _members(node, f"{name}/", seen, request)
        elif getattr(node, "shape", None) is None or _is_bare_dimension(node):
            continue
        elif node.dtype.kind in "biufc":
            load = partial(_load_dataset, node, name, request)
            yield name, Member(Variable(name, DENSE, node.shape, load, node.is_scale or key in auxiliary), raw)
        else:
            yield name, Member(Variable(name, "records" if node.dtype.names else "text", node.shape), raw)
    # AnnData and h5sparse keep these parts of a sparse matrix as attributes of its group.
    for key, attributes in (("shape", ("shape", "h5sparse_shape")), ("format", ("encoding-type", "h5sparse_format"))):
        for value in _attributes(group, attributes).values() if "indptr" in nodes else ():
            yield prefix + key, Member(Variable(prefix + key, "attribute"), partial(np.asarray, value))


def _load_dataset(dataset: Any, name: str, request: Request) -> Any:
    # HDF5's own fill value is 0 unless it was set, and a zero is data.
    fill = dataset.fillvalue if dataset.dtype.itemsize > 1 and dataset.fillvalue != 0 else None
    packing, path = _attributes(dataset, (*_PACKING, *_VALIDITY)), dataset.name
    is_shared = request.group.size > 1 and dataset.ndim > 1

    def part(key: Any) -> Array:
        with refusing_damage(request, "NetCDF or HDF5"), hdf5.opened(request) as file:
            return _unpacked(hdf5.contents(file[path], request, key), packing, fill, request, _some_cells)

    if is_shared:
        values: Array = np.broadcast_to(False, dataset.shape)
    else:
        values = _unpacked(hdf5.contents(dataset, request), packing, fill, request)
    names, axes = [], {}
    for mode, dimension in enumerate(dataset.dims):
        scale = dimension[0] if len(dimension) else None
        names.append(dimension.label or ("" if scale is None else scale.name.rpartition("/")[2]))
        if scale is not None and not _is_bare_dimension(scale):
            labels = _labels(hdf5.contents(scale, request), _attributes(scale, (*_PACKING, *_TIME)), request)
            if len(labels) < values.shape[mode]:
                raise ValueError(f"{scale.name} is shorter than the axis of {name} that it labels")
            axes[names[-1]] = labels[: values.shape[mode]]  # Along an unlimited dimension, a variable may end early.
    if any(names):
        values = _labelled(values, [own or f"mode{mode + 1}" for mode, own in enumerate(names)], axes, name, request)
    return UnreadArray(values, part) if is_shared else values


def _is_bare_dimension(dataset: Any) -> bool:
    return str(hdf5.attribute(dataset, "NAME")).startswith(_BARE_DIMENSION)


def _attributes(node: Any, names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := hdf5.attribute(node, name)) is not None}


def _pointed_at(attributes: Sequence[Mapping[str, Any]]) -> set[str]:
    """Return the variables that only describe others, such as the bounds of each cell."""
    return {name for own in attributes for key in _POINTERS_TO_AUXILIARIES for name in str(own.get(key, "")).split()}


def _cells(count: int) -> str:
    return counted(count, "cell")


def _some_cells(count: int) -> str:
    """Each process reads only a box. With no count in them, their notices are the same, and so are given once."""
    return "some cells"


def _unpacked(
    stored: Array,
    attributes: Mapping[str, Any],
    default_fill: Any,
    request: Request,
    cells: Callable[[int], str] = _cells,
) -> Array:
    """Turn fill values into NaN, and apply the scale and offset. It goes by pieces, and in place if the type stays."""
    packing = {key: attributes[key] for key in _PACKING if key in attributes}
    flat = stored.reshape(-1)
    pieces = [slice(start, start + _DECODED_AT_ONCE) for start in range(0, flat.size, _DECODED_AT_ONCE)]
    if default_fill is not None and "_FillValue" not in packing:
        fill = stored.dtype.type(default_fill)
        if fill not in np.ravel(packing.get("missing_value", ())) and (
            count := sum(int(np.count_nonzero(flat[piece] == fill)) for piece in pieces)
        ):
            notify(f"{request.path}: took {cells(count)} with the default fill value, {fill}, as missing")
            packing["_FillValue"] = fill
    if count := _count_invalid((flat[piece] for piece in pieces), attributes, packing):
        notify(f"{request.path}: kept {cells(count)} outside the variable's valid range; they may be missing")
    if not packing or (len(packing) == 1 and np.isnan(packing.get("_FillValue", 0)).all()):
        return dense(stored, request)
    result = flat
    for piece in pieces:
        decoded = _decoded(flat[piece], packing, request, decode_times=False)
        if not piece.start and (decoded.dtype != flat.dtype or not flat.flags.writeable):
            check_fits(stored.shape, decoded.itemsize, str(request.path))
            result = np.empty(flat.size, decoded.dtype)
        result[piece] = decoded
    return dense(result.reshape(stored.shape), request)


def _count_invalid(pieces: Iterable[Array], attributes: Mapping[str, Any], packing: Mapping[str, Any]) -> int:
    """Count the cells outside the valid range. NetCDF's own library takes them as missing, but xarray keeps them."""
    ends = np.ravel(attributes.get("valid_range", [attributes.get(key, np.nan) for key in _VALIDITY[1:]]))
    stated = {np.asarray(attributes[key]).dtype.kind for key in _VALIDITY if key in attributes}
    # Many files state the range of packed integers as floats, in the unpacked units.
    is_in_doubt = "_Unsigned" in packing or ("f" in stated and {"scale_factor", "add_offset"} & packing.keys())
    if not stated or not stated <= set("iuf") or len(ends) != 2 or is_in_doubt:
        return 0
    fills = [fill for key in ("_FillValue", "missing_value") for fill in np.ravel(packing.get(key, ()))]
    outside = (piece[(piece < ends[0]) | (piece > ends[1])] for piece in pieces)
    return sum(int(np.isin(cells, fills, invert=True).sum()) for cells in outside)


def _decoded(values: Array, attributes: Mapping[str, Any], request: Request, **options: Any) -> Array:
    xarray = _xarray(request)
    with warnings.catch_warnings(action="ignore", category=xarray.SerializationWarning):
        stored = xarray.Dataset({"values": ("index", values, dict(attributes))})
        return np.asarray(xarray.decode_cf(stored, decode_timedelta=False, **options)["values"].values)


def _labels(stored: Array, attributes: Mapping[str, Any], request: Request) -> Array:
    if stored.dtype.kind in "SO":  # Classic NetCDF has no strings, so there each label is a row of characters.
        texts = [b"".join(row) for row in stored.tolist()] if stored.ndim == 2 else stored.tolist()
        return np.array([text.decode(errors="replace") if isinstance(text, bytes) else text for text in texts], object)
    known = {key: attributes[key] for key in (*_PACKING, *_TIME) if key in attributes}
    if stored.dtype.kind in "iu":  # A fill value would make floats of them.
        known.pop("_FillValue", None)
    with contextlib.suppress(ValueError, OverflowError, ImportError):
        if (labels := _decoded(stored, known, request)).dtype.kind != "O":
            return labels
    return _decoded(stored, known, request, decode_times=False)  # NumPy lacks its calendar, so times stay numbers.


def _labelled(values: Array, names: Sequence[str], axes: Mapping[str, Array], name: str, request: Request) -> Any:
    """A `DataArray` cannot have one dimension twice, as a matrix of distances does, so the second gets a number."""
    if not names:
        return values
    dims = [f"{own}{names[:mode].count(own) + 1}" if own in names[:mode] else own for mode, own in enumerate(names)]
    coords = {dim: axes[own] for dim, own in zip(dims, names, strict=True) if own in axes}
    return _xarray(request).DataArray(values, coords, dims, name)
