"""`compile`, `load_program`, `evaluate`, `einsum` and `mttkrp`."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import lru_cache
from numbers import Integral
from string import ascii_letters
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from tcomp.api.operands import Source, as_datum, bind, widening_types
from tcomp.api.options import Options, Resolved, resolve, resolve_call
from tcomp.api.program import Program, checked_operands, run_planned
from tcomp.api.reuse import compiled_for
from tcomp.errors import OperandTypeError, OptionError, ParseError, ShapeError
from tcomp.grammar.parser import parse
from tcomp.grammar.subscripts import RESULT, operand_name, parse_subscripts
from tcomp.io.streams import StrPath
from tcomp.ir.algebra import distinct
from tcomp.runtime.launch import as_dtype
from tcomp.runtime.lengths import shape_of
from tcomp.tensor.arrays import Array
from tcomp.tensor.storage import Storage

if TYPE_CHECKING:
    from tcomp.api.loading import LoadedProgram

_RUNS_OF_A_PROGRAM = 200  # These are the defaults of `runs`, the number of runs over which packing time is spread.
_RUNS_OF_A_CALL = 20
_MAX_SUBSCRIPT = 1024


@lru_cache(maxsize=256)
def parsed(text: str) -> Source:
    return Source.of(parse(text))


@lru_cache(maxsize=256)
def _einsum_source(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> Source:
    """Only the axes of length 1 matter, since they broadcast. Operands of other sizes share a source, and its plans."""
    alike = tuple([tuple([1 if length == 1 else 2 for length in shape]) for shape in shapes])
    return Source.of([parse_subscripts(subscripts, shapes)]) if alike == shapes else _einsum_source(subscripts, alike)


def _source(text: object) -> Source:
    if not isinstance(text, str):
        raise OperandTypeError(f"the source must be a string, not {type(text).__name__}")
    return parsed(text)


@lru_cache(maxsize=256)
def _giving(source: Source, outputs: tuple[str, ...]) -> Source:
    assigned = distinct(statement.target.tensor for statement in source.statements)
    if unknown := [name for name in outputs if name not in assigned]:
        raise OptionError(f"outputs names {unknown[0]!r}, but the program assigns {', '.join(assigned)}")
    wanted = tuple(name for name in assigned if name in outputs)
    return source if wanted == assigned else replace(source, outputs=wanted)


def compile(
    source: str, operands: Mapping[str, object], *, outputs: Iterable[str] | None = None, **options: Unpack[Options]
) -> Program:
    """Plan a program for these operands. Its code is generated, and its tensors packed, at the first call.

    `outputs` names the results that a call returns, by default all. Other names need never be formed.
    """
    program = _source(source)
    if outputs is not None:
        names = (outputs,) if isinstance(outputs, str) or not isinstance(outputs, Iterable) else tuple(outputs)
        if not names or not all(isinstance(name, str) for name in names):
            raise OptionError(f"outputs must be a list of one or more names, not {outputs!r}")
        program = _giving(program, names)
    return Program(program, checked_operands(operands), resolve(options, _RUNS_OF_A_PROGRAM))


def load_program(folder: StrPath, operands: Mapping[str, object], **options: Unpack[Options]) -> "LoadedProgram":
    """Run what `Program.export` wrote, without planning or compiling. An export is code: load only those you trust."""
    from tcomp.api.loading import LoadedProgram, check_options

    resolved = resolve(options, _RUNS_OF_A_PROGRAM)
    check_options(options)
    return LoadedProgram(folder, checked_operands(operands), resolved)


def evaluate(
    source: str, operands: Mapping[str, object], *, out: Array | None = None, **options: Unpack[Options]
) -> Any:
    """Run a program, and return the value of its last statement."""
    return _last_value(_source(source), checked_operands(operands), out, resolve_call(options, _RUNS_OF_A_CALL))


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
    resolved = resolve_call(options, _RUNS_OF_A_CALL)
    return _last_value(source, data, out, resolved if out is None else _with_dense(RESULT, resolved, data))


def mttkrp(
    tensor: Any, factors: Sequence[Any], mode: int, *, out: Array | None = None, **options: Unpack[Options]
) -> Any:
    """The tensor, matricised along `mode`, times the Khatri-Rao product of the other modes' factors.

    `factors` has a matrix for every mode; the one for `mode` itself is not read.
    """
    data = {"T": as_datum("T", tensor)}
    order = len(shape_of(data["T"]))
    if not isinstance(factors, Sized):
        raise OperandTypeError(f"factors must be a list of matrices, not {type(factors).__name__}")
    if len(factors) != order or order < 2:
        raise ShapeError(
            f"mttkrp needs an order of 2 or more and a factor for each mode, not {order} and {len(factors)}"
        )
    if not isinstance(mode, Integral) or not -order <= mode < order:
        raise OptionError(f"mode must be one of 0 to {order - 1}, not {mode!r}")
    data |= {f"A{other}": factor for other, factor in enumerate(factors)}
    source = parsed(mttkrp_statement(order, mode % order))
    return _last_value(source, data, out, _with_dense(f"M{mode % order}", resolve_call(options, _RUNS_OF_A_CALL), data))


def mttkrp_statement(order: int, mode: int) -> str:
    indices = [f"i{axis}" for axis in range(order)]
    others = "".join(f" * A{axis}({index},r)" for axis, index in enumerate(indices) if axis != mode)
    return f"M{mode}({indices[mode]},r) = T({','.join(indices)}){others}"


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


def _with_dense(result: str, options: Resolved, data: Mapping[str, object]) -> Resolved:
    formats = options.formats
    if isinstance(formats, str):
        formats = tuple((name, formats) for name, datum in data.items() if isinstance(datum, Storage))
    return options._replace(formats=((result, "dense"), *formats))


def _last_value(source: Source, operands: Mapping[str, object], out: Array | None, options: Resolved) -> Any:
    name = source.statements[-1].target.tensor
    source = _giving(source, (name,))
    bound = bind(source, operands, options)
    if out is not None:
        bound.out_types = widening_types({name: out}, {})
    compiled = compiled_for(source, bound, options)
    return run_planned(source, options, compiled, bound, None if out is None else {name: out}, [])[0][name]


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
