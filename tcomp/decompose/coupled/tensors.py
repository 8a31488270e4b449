"""The tensors of a coupled job: their subscripts, their own arguments, and the alignment of the modes they share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from tcomp.api.options import Options
from tcomp.decompose.budget import Budget, entry_bytes
from tcomp.decompose.data.blocks import Block
from tcomp.decompose.data.observing import observed_block, update_order
from tcomp.decompose.data.parts import Part, Parts
from tcomp.decompose.data.renumbering import renumbered
from tcomp.errors import OperandError, OperandTypeError, OptionError, ShapeError, TcompError
from tcomp.io.notices import counted, notify, notifying_once
from tcomp.models.lookup import merged, repeated_label
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.arrays import Array
from tcomp.tensor.foreign import dense_data
from tcomp.tensor.labels import are_equal, named
from tcomp.tensor.sparse_tensor import SparseTensor, is_any_sparse

_Use = tuple[int, int]  # a tensor's number, and one of its modes


def observe_coupled(
    tensors: Any, given: Mapping[str, Any], options: Options, group: ProcessGroup, budget: Budget
) -> Parts:
    terms = _terms(given["subscripts"], tensors)
    letters = list(dict.fromkeys("".join(terms)))
    modes = [tuple(map(letters.index, term)) for term in terms]
    weights = [_weight(one) for one in _one_each("weights", given["weights"], len(terms))]
    uses = [[(n, term.index(letter)) for n, term in enumerate(terms) if letter in term] for letter in letters]
    with notifying_once(group):
        blocks = _blocks(tensors, terms, given, options, group, budget)
        labels = [_align(letter, own, blocks, budget) for letter, own in zip(letters, uses, strict=True)]
    # Shared modes go first. Each tensor then ends with a mode of its own if it has one, which gives its error.
    orders = [[own[n] for n in update_order(b, None)] for b, own in zip(blocks, modes, strict=True)]
    order = sorted(dict.fromkeys(mode for own in orders for mode in own), key=lambda mode: len(uses[mode]) == 1)
    ownership, data = renumbered(blocks, modes)
    return Parts(tuple(map(Part, data, modes, weights)), ownership, named(labels, letters), tuple(order))


def _terms(subscripts: object, tensors: object) -> list[str]:
    terms = "".join(subscripts.split()).split(",") if isinstance(subscripts, str) else [""]
    if not all(map(str.isalpha, terms)):
        raise OptionError(f"subscripts must have a letter for each mode, as in 'ijk,il', and not be {subscripts!r}")
    if repeating := [term for term in terms if len(set(term)) < len(term)]:
        raise OptionError(f"{repeating[0]!r} repeats a letter, but each mode of a tensor needs a factor of its own")
    if not isinstance(tensors, list | tuple):
        raise OperandTypeError(f"the tensors must be in a list, not a {type(tensors).__name__}")
    if len(terms) != len(tensors):
        raise OptionError(f"{subscripts!r} is for {counted(len(terms), 'tensor', 'tensors')}, not {len(tensors)}")
    return terms


def _one_each(name: str, given: object, count: int) -> Sequence[Any]:
    if given is None:
        return [None] * count
    given = given.tolist() if isinstance(given, np.ndarray) and given.ndim == 1 else given
    if not isinstance(given, list | tuple) or len(given) != count:
        raise OptionError(f"{name} must be a list with an item for each of the {count} tensors")
    return list(given)


def _weight(given: object) -> float:
    if given is not None and not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise OptionError(f"each of weights must be a finite number above 0, not {given!r}")
    return 1.0 if given is None else float(given)


def _blocks(
    tensors: Sequence[Any],
    terms: list[str],
    given: Mapping[str, Any],
    options: Options,
    group: ProcessGroup,
    budget: Budget,
) -> list[Block]:
    tensors = [tensor() if callable(tensor) else tensor for tensor in tensors]
    own = {name: _one_each(name, given[name], len(terms)) for name in ("mask", "cell_weights")}
    if isinstance(absent := given["absent"], str):  # A single word is meant for the sparse tensors.
        are_sparse = [group.any(is_any_sparse(tensor)) for tensor in tensors]
        absent = [absent if is_sparse or not any(are_sparse) else "zero" for is_sparse in are_sparse]
    own["absent"] = _one_each("absent", absent, len(terms))
    types = [getattr(dense_data(tensor), "dtype", None) for tensor in tensors if tensor is not None]
    if options.get("dtype") is None and group.any(any(dtype != np.float32 for dtype in types)):
        options = options | {"dtype": "float64"}
    blocks = []
    take = partial(tensors.pop, 0)  # A part that a function returned is freed once it is sent.
    for number, term in enumerate(terms):
        try:
            blocks.append(observed_block(take, {name: own[name][number] for name in own}, options, group, budget))
        except TcompError as error:
            raise type(error)(f"tensor {number}: {error}") from None
        if len(shape := blocks[-1].data.shape) != len(term):
            raise ShapeError(f"tensor {number} has {len(shape)} modes, but its subscripts are {term!r}")
    return blocks


def _align(letter: str, uses: list[_Use], blocks: list[Block], budget: Budget) -> Array | None:
    """Give a letter's modes the same indices, and return their labels. Those of the first tensor keep their order."""

    def where(use: _Use) -> str:
        names = blocks[use[0]].data.mode_names
        return f"mode {repr(names[use[1]]) if names else use[1]} of tensor {use[0]}"

    found = {(n, mode): each[mode] if (each := blocks[n].data.labels) else None for n, mode in uses}
    labelled = {use: np.asarray(labels) for use, labels in found.items() if labels is not None}
    union = next(iter(labelled.values()), None)
    if union is None or all(are_equal(union, labels) for labels in labelled.values()):
        lengths = {use: blocks[use[0]].shape[use[1]] for use in uses}
        if odd := [use for use in uses if lengths[use] != lengths[uses[0]]]:
            both = " and ".join(f"{lengths[use]:,} as {where(use)}" for use in (uses[0], odd[0]))
            raise ShapeError(f"the shared mode {letter!r} has lengths {both}; with labels, it would be aligned by them")
        return union
    if bare := [use for use in uses if use not in labelled]:
        raise OperandError(f"the labels of {letter!r} differ between tensors, so {where(bare[0])} needs labels too")
    places = {}
    for use, labels in labelled.items():
        if label := repeated_label(labels):
            raise OperandError(f"{where(use)} has the label {label} more than once, so it cannot be aligned")
        known, (union, places[use]) = union, merged(union, labels)
        if len(union) == len(known) + len(labels):
            examples = f"it begins with {labels[:1].tolist()[0]!r}, and they with {known[:1].tolist()[0]!r}"
            raise OperandError(f"{where(use)} has no label in common with the other modes {letter!r}; {examples}")
    for (number, mode), own in places.items():
        block = blocks[number] = _moved(blocks[number], mode, own, len(union), budget)
        if lacking := len(union) - len(own):
            meaning = "zeros" if block.data.mask is None else "missing"
            notify(f"{where((number, mode))} lacks {lacking:,} of the {len(union):,} labels; their cells are {meaning}")
    return union


def _moved(block: Block, mode: int, places: Array, length: int, budget: Budget) -> Block:
    """Move each slice to its new place. A dense tensor's new slices are missing, and a sparse one's are absent."""
    if np.array_equal(places, np.arange(length)):
        return block
    data, shape, mask = block.data, (*block.shape[:mode], length, *block.shape[mode + 1 :]), block.data.mask

    def moved(tensor: Any) -> Any:
        if isinstance(tensor, SparseTensor):
            budget.hold(entry_bytes(tensor), "an aligned copy of a tensor")
            coords = [places[row] if axis == mode else row for axis, row in enumerate(tensor.coords)]
            return SparseTensor(coords, tensor.values, shape)
        budget.hold(math.prod(shape) * tensor.itemsize, "an aligned copy of a tensor")
        np.moveaxis(result := np.zeros(shape, tensor.dtype), mode, 0)[places] = np.moveaxis(tensor, mode, 0)
        return result

    if mask is None and not data.is_sparse and length > len(places):
        mask = np.broadcast_to(np.ones((), data.dtype), data.shape)
    if block.box:  # Only the box's indices change.
        box = [places[side] if axis == mode else side for axis, side in enumerate(block.box)]
        return Block(replace(data, mask=mask), block.group, box, shape)
    return block._replace(data=replace(data, values=moved(data.values), mask=None if mask is None else moved(mask)))
