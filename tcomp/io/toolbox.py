"""The text of Tensor Toolbox, pyttb and GenTen: a keyword, the order, the lengths, then the numbers."""

import math

from tcomp.formats.arrays import Array
from tcomp.formats.model import CPModel
from tcomp.formats.tensor import SparseTensor
from tcomp.io.coordinates import Header, read_body
from tcomp.io.frostt import write_entries
from tcomp.io.request import Data, Request
from tcomp.io.streams import Stream
from tcomp.io.text import TextFile, write_line, write_rows
from tcomp.ir.units import format_shape

_MATRIX = ("matrix", "facmatrix")
KEYWORDS = ("sptensor", "tensor", "ktensor", *_MATRIX)
_GENTEN_BASES: dict[str, int | None] = {"": None, "indices-start-at-zero": 0, "indices-start-at-one": 1}


def read(text: TextFile, request: Request) -> Data:
    first = text.take("the keyword")
    keyword, remark = first.fields[0].lower(), " ".join(first.fields[1:])
    if remark not in _GENTEN_BASES:
        raise text.unexpected(first, f"only {keyword!r}")
    line, shape = text.order_and_shape()
    if keyword == "sptensor":
        line, (count,) = text.integers("the number of entries", 1)
        body = read_body(text, Header(len(shape), shape, count, line, _GENTEN_BASES[remark]), request)
        return request.sparse(body.shape, body.columns, body.values)
    if keyword == "ktensor":
        return _read_model(text, shape, request)
    return request.cast(text.dense(shape, line) if keyword == "tensor" else text.dense(shape[::-1], line).T)


def _read_model(text: TextFile, shape: tuple[int, ...], request: Request) -> CPModel:
    line, (rank,) = text.integers("the rank", 1)
    weights = text.numbers(text.lines_holding(rank), rank, line)
    factors = []
    for mode, length in enumerate(shape, 1):
        keyword = text.take(f"factor {mode}")
        if keyword.fields[0].lower() not in _MATRIX:
            raise text.unexpected(keyword, f"'matrix' to begin factor {mode}")
        line, found = text.order_and_shape()
        if found != (length, rank):
            raise text.error(line, f"factor {mode} is {format_shape(found)}, but the header says {length} x {rank}")
        size = math.prod(found)
        factors.append(request.cast(text.numbers(text.lines_holding(size), size, line).reshape(found)))
    if excess := text.peek():
        raise text.unexpected(excess, "the end of the file after the last factor")
    return CPModel(request.cast(weights), factors)


def write_sparse(stream: Stream, tensor: SparseTensor) -> None:
    _write_header(stream, "sptensor", tensor.shape)
    write_line(stream, tensor.nnz)
    write_entries(stream, tensor)


def write_dense(stream: Stream, array: Array) -> None:
    if array.ndim == 2:
        _write_header(stream, "matrix", array.shape)
        write_rows(stream, array)
    else:
        _write_header(stream, "tensor", array.shape)
        write_rows(stream, array.ravel("F")[:, None])


def write_model(stream: Stream, model: CPModel) -> None:
    _write_header(stream, "ktensor", model.shape)
    write_line(stream, model.rank)
    write_rows(stream, model.weights[None, :])
    for factor in model.factors:
        write_dense(stream, factor)


def _write_header(stream: Stream, keyword: str, shape: tuple[int, ...]) -> None:
    write_line(stream, keyword)
    write_line(stream, len(shape))
    write_line(stream, *shape)
