"""`read`, `write` and `convert`, and the table of formats behind them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, cast

from numpy.typing import DTypeLike

from tcomp.errors import FileAccessError, FileFormatError, MemoryLimitError, OperandTypeError, OptionError, ShapeError
from tcomp.io.codecs import archives, frostt, market, native, sheets, splatt, toolbox
from tcomp.io.containers import matlab, netcdf, npz
from tcomp.io.notices import notify, notifying_once
from tcomp.io.request import Data, Request
from tcomp.io.streams import (
    WORKBOOK_SUFFIXES,
    Stream,
    StrPath,
    as_path,
    check_writable,
    format_suffix,
    is_compressed,
    reading,
    write_all,
)
from tcomp.io.text import doubts
from tcomp.io.text.lines import TextFile
from tcomp.io.text.portions import check_shared
from tcomp.models.cp import CPModel
from tcomp.models.fitted import Fitted
from tcomp.models.foreign import as_model, is_model
from tcomp.processes.joining import group_of
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import checked_shape, numeric_array
from tcomp.tensor.foreign import dense_data, is_data_array, is_foreign
from tcomp.tensor.sparse_tensor import SparseTensor

DataKind = Literal["sparse tensor", "dense array", "model", "Tucker, PARAFAC2 or coupled model"]


@dataclass(frozen=True)
class FileFormat:
    suffixes: tuple[str, ...]
    writers: dict[DataKind, Callable[[Stream, Any], None]]
    binary_reader: Callable[[Request], Data] | None = None  # None for text formats, which are told apart by content
    labels: bool = False
    complex: bool = False
    variables: bool = False  # whether a file may hold several


_SPARSE: DataKind = "sparse tensor"
_DENSE: DataKind = "dense array"
_MODEL: DataKind = "model"
OTHER_MODEL: DataKind = "Tucker, PARAFAC2 or coupled model"

# A suffix stands for the first format here that can hold the data.
FORMATS = {
    "frostt": FileFormat(frostt.SUFFIXES, {_SPARSE: frostt.write_plain}, labels=True),
    "extended-frostt": FileFormat((), {_SPARSE: frostt.write_extended}, labels=True),
    "parti": FileFormat((), {_SPARSE: frostt.write_parti}),
    "toolbox": FileFormat(
        (".txt", ".tns", ".sptensor", ".ktensor"),
        {_SPARSE: toolbox.write_sparse, _DENSE: toolbox.write_dense, _MODEL: toolbox.write_model},
    ),
    "toolbox-by-columns": FileFormat((), {_DENSE: toolbox.write_dense_by_columns}),
    "matrix-market": FileFormat(
        (".mtx", ".ttx"), {_SPARSE: market.write_sparse, _DENSE: market.write_dense}, labels=True, complex=True
    ),
    "splatt": FileFormat((".bin",), {_SPARSE: splatt.write}, splatt.read),
    "tcomp": FileFormat((".tcomp",), {_SPARSE: native.write}, native.read, labels=True, complex=True),
    "npy": FileFormat((".npy",), {_DENSE: archives.write_array}, archives.read_array, complex=True),
    "npz": FileFormat(
        (".npz",),
        dict.fromkeys((_MODEL, OTHER_MODEL), archives.write_model),
        npz.read,
        labels=True,
        complex=True,
        variables=True,
    ),
    "csv": FileFormat((".csv",), {_SPARSE: sheets.write_sparse, _MODEL: sheets.write_model}, labels=True),
    "matlab": FileFormat(
        (".mat",),
        {_SPARSE: matlab.write_sparse, _DENSE: matlab.write_dense, _MODEL: matlab.write_model},
        matlab.read,
        complex=True,
        variables=True,
    ),
    "netcdf": FileFormat(netcdf.SUFFIXES, {}, netcdf.read, variables=True),
}
_WRITABLE = {name: format for name, format in FORMATS.items() if format.writers}
STEM_SUFFIX = ".mat"  # For a model, "S.mat" stands for SPLATT's set of files, S.lambda.mat, S.mode1.mat, ...


def read(
    path: StrPath,
    *,
    shape: Sequence[int] | None = None,
    index_base: int | Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    matrix_by: Literal["rows", "columns"] | None = None,
    variable: str | None = None,
    values: bool = True,
    comm: Any = None,
) -> Any:
    """Read the `SparseTensor`, array or model in a file. An array with labels is an `xarray.DataArray`.

    `variable` names one in a MATLAB, `.npz`, NetCDF or HDF5 file, and is needed only where several would do.
    With `values=False`, every column of a text file is an index, and each line counts 1.
    A text file is zero-based if any index in it is 0; `index_base` overrides that, for all modes or for each.
    `shape` gives a sparse text file's lengths, for when its last slices are empty.
    `matrix_by` says how the numbers of a Tensor Toolbox `matrix` run: by "rows" from pyttb, by "columns" from MATLAB.
    With an MPI communicator, each process reads a portion of a sparse tensor or of a `.npz` model. An array in a
    `.npy` or HDF5 file is left there, and a decomposition reads from it the box that each process needs.
    """
    with (group := group_of(comm)).sharing_errors(), notifying_once(group):
        request = Request.checked(as_path(path), shape, index_base, dtype, group, matrix_by, variable, values)
        options = "shape", "index_base", "dtype", "matrix_by", "variable", "has_values"
        group.agree({name: getattr(request, name) for name in options})
        try:
            data = _read(request)
        except MemoryLimitError:
            raise
        except MemoryError:
            raise MemoryLimitError(f"{request.path} does not fit in memory") from None
    if request.shape not in (None, data.shape):
        raise ShapeError(f"{request.path} has shape {data.shape}, not {request.shape}")
    return data


def _read(request: Request) -> Data:
    path, suffix = request.path, format_suffix(request.path)
    if request.group.size > 1 and suffix not in FORMATS["npz"].suffixes:
        check_shared(path, request.group)
    if request.variable is not None and not holds_variables(path):
        raise OptionError(f"variable is for MATLAB, .npz, NetCDF and HDF5 files, and {path} is not one")
    if os.path.isdir(path):
        raise FileAccessError(f"cannot read {path}: Is a directory; to stack its matrices, use from_grids or --grids")
    if suffix in WORKBOOK_SUFFIXES:
        raise FileFormatError(f"{path} is a workbook; name the columns that become modes, with from_table or --modes")
    for format in FORMATS.values():
        if format.binary_reader and suffix in format.suffixes:
            if is_compressed(path):
                raise FileFormatError(f"{path}: only text files are read compressed; unpack it first")
            if request.index_base is not None:
                raise OptionError(f"index_base is for text files, and {path} is binary")
            request.refuse_matrix_by()
            request.refuse_no_values()
            return format.binary_reader(request)
    with reading(path) as stream, TextFile(path, stream) as text:
        data = _read_text(text, request)
    doubts.report_rounding(text, request)
    doubts.report_truncation(text, request)
    return data


def holds_variables(path: Path) -> bool:
    return any(format.variables and format_suffix(path) in format.suffixes for format in FORMATS.values())


def _read_text(text: TextFile, request: Request) -> Data:
    first = text.peek()
    is_market = market.find_banner(text) or format_suffix(text.path) in FORMATS["matrix-market"].suffixes
    is_toolbox = not is_market and first and first.fields[0].lower() in toolbox.KEYWORDS
    if is_market or is_toolbox:
        request.refuse_no_values()
    if is_toolbox:
        return toolbox.read(text, request)
    request.refuse_matrix_by()
    return market.read(text, request) if is_market else frostt.read(text, request)


def write(path: StrPath, data: object, *, format: str | None = None) -> None:
    """Save a sparse tensor, an array or a model, in the format that the suffix or `format` names.

    If this fails or is killed, a file that was already there stays as it was.
    Every process calls this with its part of a model that was fitted over MPI, and one file is written.
    """
    if isinstance(data, Fitted) and (distribution := data._distribution):
        with distribution.group.sharing_errors():
            return distribution.stream_to_leader(
                list(enumerate(data.factors)),
                lambda factors: write(path, data._with_whole(factors), format=format),
            )
    target, content = as_path(path), _writable(data)
    if isinstance(content, CPModel) and _is_stem(target, format):
        return write_all(splatt.model_writers(target, content))
    kind = kind_of(content)
    chosen = _choose(target, kind, format)
    arrays = content.factors if isinstance(content, Fitted) else [content]
    arrays = [content.weights, *arrays] if isinstance(content, CPModel) else arrays
    if not chosen.complex and any(array.dtype.kind == "c" for array in arrays):
        raise OperandTypeError(f"{target} cannot hold complex numbers; {_suffixes(kind, 'complex')} can")
    write_all({target: lambda stream: chosen.writers[kind](stream, content)})
    if getattr(content, "labels", None) and not chosen.labels:
        notify(f"{target} has no place for the labels; {_suffixes(kind, 'labels')} would keep them")
    elif is_data_array(data):
        notify(f"{target} has no place for a DataArray's labels; its own to_netcdf() would keep them")


def convert(source: StrPath, target: StrPath, *, format: str | None = None, **reading_options: Any) -> None:
    """Write one file's content as another, between sparse and dense if the target holds only one of them."""
    check_target(as_path(target), None, format)
    write(target, fitted(read(source, **reading_options), as_path(target), format), format=format)


def fitted(data: Data, target: Path, format: str | None) -> Data:
    kinds = {kind for candidate in _candidates(target, format) for kind in candidate.writers}
    if isinstance(data, SparseTensor) and kinds == {_DENSE}:
        return data.todense()
    if kind_of(data) == _DENSE and _DENSE not in kinds and _SPARSE in kinds:
        return SparseTensor.from_dense(cast(Array, data))
    return data


def check_target(path: Path, kind: DataKind | None, format: str | None = None) -> None:
    """Raise now the errors that `write` would raise later. `kind` is None if the kind of data is not yet known."""
    if kind in (_MODEL, None) and _is_stem(path, format):
        return check_writable(splatt.model_paths(path, 0)[0])
    if kind:
        _choose(path, kind, format)
    elif not _candidates(path, format):
        known = dict.fromkeys(suffix for format in _WRITABLE.values() for suffix in format.suffixes)
        raise OptionError(f"{path} has no suffix that names a format; they are {', '.join(known)}")
    check_writable(path)


def model_files(path: Path, model: CPModel, format: str | None = None) -> list[Path]:
    return splatt.model_paths(path, len(model.factors)) if _is_stem(path, format) else [path]


def kind_of(data: Data) -> DataKind:
    if isinstance(data, Fitted):
        return _MODEL if isinstance(data, CPModel) else OTHER_MODEL
    return _SPARSE if isinstance(data, SparseTensor) else _DENSE


def _writable(data: object) -> Data:
    if isinstance(data, SparseTensor | Fitted):
        return data
    if is_model(data):
        return as_model(data)
    if is_foreign(data):
        return SparseTensor.from_sparse(data)
    array = numeric_array(dense_data(data), "the data to write (the path comes first)")
    checked_shape(array.shape)
    return array


def _is_stem(path: Path, format: str | None) -> bool:
    return format is None and path.name.lower().endswith(STEM_SUFFIX)


def _candidates(path: Path, format: str | None) -> list[FileFormat]:
    if format is None:
        return [candidate for candidate in _WRITABLE.values() if format_suffix(path) in candidate.suffixes]
    if format not in _WRITABLE:
        raise OptionError(f"format must be one of {', '.join(_WRITABLE)}, not {format!r}")
    return [FORMATS[format]]


def _choose(path: Path, kind: DataKind, format: str | None) -> FileFormat:
    chosen = next((candidate for candidate in _candidates(path, format) if kind in candidate.writers), None)
    if chosen is None:
        problem = f"format {format} cannot hold" if format else f"{path} has no suffix for"
        raise OptionError(f"{problem} a {kind}; use {_suffixes(kind)}")
    if chosen.binary_reader and is_compressed(path):
        raise OptionError(f"{path}: only text files are written compressed")
    return chosen


def _suffixes(kind: DataKind, ability: str | None = None) -> str:
    able = [
        format for format in FORMATS.values() if kind in format.writers and (not ability or getattr(format, ability))
    ]
    *others, last = [format.suffixes[0] for format in able if format.suffixes]
    return f"{', '.join(others)} or {last}" if others else last
