"""FROSTT's `.tns`: bare entries, or ParTI's header (order; lengths) or the extended one (order, count; lengths)."""

import numpy as np

from tcomp.errors import FileFormatError
from tcomp.io.notices import notify
from tcomp.io.request import Request
from tcomp.io.streams import Stream, format_suffix
from tcomp.io.text.coordinates import Header, read_body
from tcomp.io.text.lines import TextFile, is_number, write_line, write_rows
from tcomp.io.text.notes import Note, find_note, write_note
from tcomp.tensor.arrays import Array
from tcomp.tensor.sparse_tensor import SparseTensor

SUFFIXES = (".tns", ".coo")


def read(text: TextFile, request: Request) -> SparseTensor:
    note, first = find_note(text), text.peek()
    header = _header(text, note, request)
    body = read_body(text, header, request)
    tensor = request.sparse(body.shape, body.columns, body.values, note.labels_for(body.shape) if note else None)
    if header.shape is None and request.shape is None and request.has_values and first and first.fields[-1].isdigit():
        _notify_if_values_may_be_indices(body.values, tensor, request)
    return tensor


def _notify_if_values_may_be_indices(values: Array, tensor: SparseTensor, request: Request) -> None:
    """Warn if the last column may hold indices: a list of edges with no header reads as having one mode too few.

    Counts look like indices too, so there is no warning for a file with FROSTT's suffix and no repeated entries.
    """
    group = request.group
    if format_suffix(request.path) in SUFFIXES and not group.sum(len(values) - tensor.nnz):
        return
    could_be_indices = (np.isfinite(values) & (values >= 0) & (values == np.trunc(values))).all()
    if not group.any(not could_be_indices):
        notify(
            f"{request.path}: the last column was taken as values, but it could be one more index, as in a list of "
            "edges; if it is, set values=False (--no-values), and if not, confirm it with shape (--shape)"
        )


def _header(text: TextFile, note: Note | None, request: Request) -> Header:
    first = text.peek()
    shape, base = (note.shape, 1) if note else (None, None)
    if first is None:
        if (known := request.shape or shape) is None:
            raise FileFormatError(f"{text.path} holds no entries")
        return Header(len(known), shape)
    if not all(map(is_number, first.fields)):
        table = "a table needs its modes named: from_table, or --modes, with --no-header if it has none"
        table += "; a labelled matrix needs from_grids, or --grids"
        raise text.unexpected(first, f"a tensor's header or first entry ({table})")
    if not request.has_values:
        text.check_order(len(first.fields), first.number)
        return Header(len(first.fields), value_fields=0, order_line=first.number)
    if len(first.fields) == 1:
        _, shape = text.order_and_shape()
        return Header(len(shape), shape, index_base=base)
    if len(first.fields) == 2 and not _is_vector(text, shape):
        line, (order, count) = text.integers("the number of modes and of entries", 2)
        return Header(order, text.shape(order, line)[1], count, line, base)
    if shape:
        return Header(len(shape), shape, index_base=base)
    text.check_order(len(first.fields) - 1, first.number)
    return Header(len(first.fields) - 1, order_line=first.number)


def _is_vector(text: TextFile, shape: tuple[int, ...] | None) -> bool:
    """Return whether a first line of two numbers is a vector's entry, rather than the start of an extended header."""
    following = filter(None, (text.peek(1), text.peek(2)))
    return all(len(line.fields) == 2 for line in following) and (shape is None or len(shape) == 1)


def write_plain(stream: Stream, tensor: SparseTensor) -> None:
    columns = tensor._entries.columns.values()
    if tensor.labels or not tensor.nnz or tuple(int(column.max()) + 1 for column in columns) != tensor.shape:
        write_note(stream, tensor, "#")
    write_entries(stream, tensor)


def write_parti(stream: Stream, tensor: SparseTensor) -> None:
    write_line(stream, tensor.ndim)
    write_line(stream, *tensor.shape)
    write_entries(stream, tensor)


def write_extended(stream: Stream, tensor: SparseTensor) -> None:
    if tensor.labels or not tensor.nnz:  # a matrix's header alone would read as a vector's two entries
        write_note(stream, tensor, "#")
    else:
        write_line(stream, "# extended FROSTT format")
    write_line(stream, tensor.ndim, tensor.nnz)
    write_line(stream, *tensor.shape)
    write_entries(stream, tensor)


def write_entries(stream: Stream, tensor: SparseTensor) -> None:
    write_rows(stream, tensor.values[:, None], list(tensor._entries.columns.values()))
