"""A dense tensor on several processes. Each slices only its own box out of the array, which may be a file's."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from tcomp.api.options import Options
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.blocks import Block, is_dense, moved, sparse_part
from tcomp.decompose.data.observed import aligned, check_modes, storage_order
from tcomp.decompose.data.weighted import Cells, observe_cells
from tcomp.decompose.distributed.grid import Grid, Slices, best_sides
from tcomp.errors import OperandError, OperandTypeError, ShapeError
from tcomp.processes.group import ProcessGroup, even_cuts
from tcomp.tensor.arrays import Array
from tcomp.tensor.checks import is_masked, numeric_array
from tcomp.tensor.foreign import dense_data, is_data_array
from tcomp.tensor.labels import labels_of

_NEARLY_AS_GOOD = 1.1
_COMPARED = 3  # cells along each mode, at the start and in the middle


def dense_block(X: Any, cells: Cells, options: Options, group: ProcessGroup, budget: Budget) -> Block:
    """Each process gives the same array, or None to be sent its box by the first that has it."""
    if X is not None and not is_dense(X):
        raise OperandTypeError("some processes gave a dense tensor, and others a sparse one")
    array = _sliceable(X, "the tensor to decompose")
    first = _first_holder(array, "the tensor", group)
    axes = storage_order(array) if isinstance(array, np.ndarray) else ()
    about: Any = (tuple(array.shape), axes, labels_of(X)) if group.number == first else None
    shape, axes, labels = group.allgather(about)[first]
    check_modes(shape)
    grid = _grid(shape, axes or range(len(shape)), group.size)
    values, box = _own_box(array, grid, first, group), grid.box(group.number)
    mask, weights = (
        _beside(aligned(given, labels, name), name, grid, group)
        for name, given in (("mask", cells.mask), ("cell_weights", cells.weights))
    )
    # A file's short integers are read as float32, but only in the boxes that hold a fill value.
    dtype = options.get("dtype") or ("float32" if group.any(values.dtype == np.float32) else "float64")
    budget.hold(values.size * np.dtype(dtype).itemsize, "this process's block of the tensor")
    try:
        data = observe_cells(values, Cells(mask, cells.absent, weights), dtype, group, budget)
    except OperandError as error:
        origin = tuple(side.start for side in box)
        raise type(error)(f"{error} (any indices count from {origin})") if any(origin) else error from None
    return Block(replace(data, labels=labels), group, [np.arange(side.start, side.stop) for side in box], shape)


def _sliceable(source: Any, what: str) -> Any:
    """An array that stays in its file, such as an h5py dataset, is not read here."""
    if source is None or is_data_array(source) or is_masked(source):
        return source
    source = source.to_numpy() if hasattr(source, "iloc") else dense_data(source)
    return (
        source
        if all(hasattr(source, name) for name in ("shape", "ndim", "__getitem__"))
        else numeric_array(source, what)
    )


def _read(array: Any, box: list[range]) -> Array:
    part = array[tuple(slice(side.start, side.stop) for side in box)]
    if is_masked(part):
        part = np.ma.filled(part if part.dtype.kind in "fc" else part.astype(float), np.nan)
    return numeric_array(dense_data(part), "the tensor")


def _first_holder(array: Any, what: str, group: ProcessGroup) -> int:
    """Refuse arrays that are seen to differ, as they would if each process gave only a part."""
    mark = None
    if array is not None:
        starts = [0] * array.ndim, [length // 2 for length in array.shape]
        samples = (_read(array, [range(first, first + _COMPARED) for first in own]) for own in starts)
        mark = tuple(array.shape), *(zlib.crc32(np.ascontiguousarray(one).tobytes()) for one in samples if array.ndim)
    marks = {process: one for process, one in enumerate(group.allgather(mark)) if one}
    if len(set(marks.values())) > 1:
        raise OperandError(
            f"the processes gave different arrays as {what}; give the whole array on each, as tcomp.read(path, "
            "comm=comm) does without loading it, or give None on all but one"
        )
    return min(marks)


def _grid(shape: tuple[int, ...], axes: Any, processes: int) -> Grid:
    """Of the best grids, take the one that cuts the slowest axes most, so that a box lies in few pages of a file."""
    cells = int(np.prod(shape, dtype=float))
    choices = best_sides([Slices.full(length) for length in shape], cells, processes)
    costs = [choice.cost(cells, len(shape), processes) for choice in choices]
    good = [one.sides for one, cost in zip(choices, costs, strict=True) if cost <= _NEARLY_AS_GOOD * min(costs)]
    sides = max(good, key=lambda own: [own[axis] for axis in axes])
    return Grid(shape, tuple(map(even_cuts, shape, sides)))


def _own_box(array: Any, grid: Grid, sender: int, group: ProcessGroup) -> Array:
    own = None if array is None else _read(array, grid.box(group.number))
    for process in np.flatnonzero(group.allgather(array is None)).tolist():
        box = grid.box(process)
        sent = [(process, np.ascontiguousarray(_read(array, box)))] if group.number == sender else []
        dtype = group.allgather([part.dtype for _, part in sent])[sender][0]
        own = np.empty(tuple(map(len, box)), dtype) if group.number == process else own
        group.swap(sent, [(sender, own)] if group.number == process and own is not None else [])
    assert own is not None
    return own


def _beside(given: Any, name: str, grid: Grid, group: ProcessGroup) -> Array | None:
    """Return this process's box of a mask or of weights, which may be dense, or sparse and in parts."""
    if not group.any(is_dense(given)):
        if (part := sparse_part(given, grid.shape, name, group)) is None:
            return None
        entries, box = moved(part._entries, grid, group), grid.box(group.number)
        dense = np.zeros(tuple(map(len, box)), entries.values.dtype)
        dense[tuple(entries.columns[mode].astype(np.int64) - side.start for mode, side in enumerate(box))] = (
            entries.values
        )
        return dense
    array = _sliceable(given, name)
    first = _first_holder(array, name, group)
    if array is not None and array.shape != grid.shape:
        if name == "cell_weights" and array.ndim != len(grid.shape):
            raise ShapeError(f"cell_weights has {array.ndim} modes, but the tensor has {len(grid.shape)}")
        try:
            array = np.broadcast_to(array, grid.shape)
        except ValueError:
            raise ShapeError(f"{name} has shape {array.shape}, but the tensor has shape {grid.shape}") from None
    return _own_box(array, grid, first, group)
