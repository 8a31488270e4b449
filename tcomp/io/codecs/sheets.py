"""Labelled CSV for spreadsheets and data frames: a model's factors, or a sparse tensor's entries."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

from tcomp.io.labels import label_texts
from tcomp.io.streams import Stream
from tcomp.io.text.lines import shortest
from tcomp.models.cp import CPModel
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import Labels, mode_titles
from tcomp.tensor.sparse_tensor import SparseTensor

_ROWS_AT_ONCE = 1 << 12


def write_model(stream: Stream, model: CPModel) -> None:
    """Write a model with a column for each component: a row of weights, then a row for each index of each mode."""
    heading = ["mode", "label", *(f"component{number + 1}" for number in range(model.rank))]
    _write(stream, [heading, ["weight", "", *model.weights.tolist()]], "utf-8-sig")  # Excel needs the BOM
    names = mode_titles(model.labels, len(model.factors))
    for mode, (name, factor) in enumerate(zip(names, model.factors, strict=True)):
        for start in range(0, len(factor), _ROWS_AT_ONCE):
            rows = factor[start : start + _ROWS_AT_ONCE]
            cells = _label_cells(model.labels, mode, start + np.arange(len(rows)))
            _write(stream, ([_escaped(name), cell, *row] for cell, row in zip(cells, rows.tolist(), strict=True)))


def write_sparse(stream: Stream, tensor: SparseTensor) -> None:
    """Write a row for each entry, as a table that `from_table` reads back."""
    names = mode_titles(tensor.labels, tensor.ndim)
    value = "value"
    while value in map(str.casefold, names):
        value += "_"
    _write(stream, [[*map(_escaped, names), value]], "utf-8-sig")
    for start in range(0, tensor.nnz, _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        cells = [_label_cells(tensor.labels, mode, column[part]) for mode, column in tensor._entries.columns.items()]
        _write(stream, zip(*cells, shortest(tensor.values[part]).tolist(), strict=True))


def _label_cells(labels: Labels | None, mode: int, indices: Array) -> list[str]:
    texts, array = label_texts(labels, mode, indices), labels[mode] if labels else None
    return texts if array is None or array.dtype.kind in "iuf" else [_escaped(text) for text in texts]


def _escaped(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(tuple("=+-@")) else text


def _write(stream: Stream, rows: Iterable[Sequence[object]], encoding: str = "utf-8") -> None:
    text = io.StringIO()
    # Text is always quoted, so that a spreadsheet which splits at semicolons cannot find a formula inside a label.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    stream.write(text.getvalue().encode(encoding, "backslashreplace"))
