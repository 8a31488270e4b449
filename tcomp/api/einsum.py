"""`einsum`: NumPy's calling conventions around one statement of the language."""

from functools import lru_cache
from numbers import Integral
from string import ascii_letters
from typing import Any, Unpack

import numpy as np

from tcomp.api.functions import RUNS_OF_A_CALL, last_value, with_dense
from tcomp.api.operands import Source, as_datum
from tcomp.api.options import Options, resolve_call
from tcomp.errors import ParseError
from tcomp.grammar.subscripts import RESULT, operand_name, parse_subscripts
from tcomp.runtime.launch import as_dtype
from tcomp.runtime.lengths import shape_of
from tcomp.tensor.arrays import Array
from tcomp.tensor.storage import Storage

_MAX_SUBSCRIPT = 1024


def einsum(subscripts: Any, *operands: Any, out: Array | None = None, **options: Unpack[Options]) -> Any:
    """`numpy.einsum` for sparse and dense operands. `formats` keys operands by position, and the result as "result"."""
    if not isinstance(subscripts, str):
        subscripts, operands = _from_sublists([subscripts, *operands])
    converted: dict[int, object] = {}
    data = {}
    for position, operand in enumerate(operands):
        if id(operand) not in converted:
            converted[id(operand)] = as_datum(str(position), operand)
        data[operand_name(position)] = converted[id(operand)]
    if options.get("dtype") is None:
        data = _with_strong_integers(data)
    source = _einsum_source(subscripts, tuple(map(shape_of, data.values())))
    resolved = resolve_call(options, RUNS_OF_A_CALL)
    return last_value(source, data, out, resolved if out is None else with_dense(RESULT, resolved, data))


@lru_cache(maxsize=256)
def _einsum_source(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Source:
    """Only the axes of length 1 matter, since they broadcast. Operands of other sizes share a source, and its plans."""
    alike = tuple([tuple([1 if length == 1 else 2 for length in shape]) for shape in shapes])
    return Source.of([parse_subscripts(subscripts, shapes)]) if alike == shapes else _einsum_source(subscripts, alike)


def _with_strong_integers(data: dict[str, Any]) -> dict[str, Any]:
    """`numpy.einsum` takes a Python integer as int64, which widens narrow integer operands. Do the same here."""
    if int not in map(type, data.values()):
        return data
    types = [
        datum.type.dtype if isinstance(datum, Storage) else getattr(datum, "dtype", bool) for datum in data.values()
    ]
    if not np.can_cast(np.result_type(*types), np.int64, "safe"):
        return data
    return {name: as_dtype(datum, "int64", name) if type(datum) is int else datum for name, datum in data.items()}


def _from_sublists(arguments: list[Any]) -> tuple[str, tuple[Any, ...]]:
    """Convert NumPy's sublist form, `einsum(A, [0, 1], B, [1, 2], [0, 2])`, to subscripts and operands."""
    # NumPy stops at 52 subscripts. A large network needs more, so ideographs follow the letters.
    letters = [*sorted(ascii_letters), *map(chr, range(0x4E00, 0x4E00 + _MAX_SUBSCRIPT - len(ascii_letters)))]

    def is_subscript(item: Any) -> bool:
        return item is ... or (isinstance(item, Integral) and item in range(len(letters)))

    def spelled(sublist: Any) -> str:
        items = sublist.tolist() if isinstance(sublist, np.ndarray) else sublist
        if not isinstance(items, list | tuple | range) or not all(map(is_subscript, items)):
            raise ParseError(
                f"einsum takes subscripts first, or a list of integers below {_MAX_SUBSCRIPT} after each operand"
            )
        return "".join("..." if item is ... else letters[item] for item in items)

    result = f"->{spelled(arguments.pop())}" if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + result, tuple(arguments[::2])
