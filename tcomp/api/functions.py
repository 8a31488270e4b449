"""`compile`, `load_program`, `evaluate` and `mttkrp`."""

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

from tcomp.api.labelling import with_labels
from tcomp.api.operands import Source, as_datum, bind, widening_types
from tcomp.api.options import Options, Resolved, resolve, resolve_call
from tcomp.api.program import Program, checked_operands, run_planned
from tcomp.api.reuse import compiled_for
from tcomp.arguments import mode_number
from tcomp.errors import OperandTypeError, OptionError, ShapeError
from tcomp.io.streams import StrPath
from tcomp.ir.algebra import distinct
from tcomp.ir.operations import NOT_RESERVED
from tcomp.runtime.lengths import shape_of
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import labels_of, names_of
from tcomp.tensor.storage import Storage

if TYPE_CHECKING:
    from tcomp.api.loading import LoadedProgram

_RUNS_OF_A_PROGRAM = 200  # These are the defaults of `runs`, the number of runs over which packing time is spread.
RUNS_OF_A_CALL = 20


@lru_cache(maxsize=256)
def parsed(text: str, tensors: frozenset[str] = frozenset()) -> Source:
    from tcomp.grammar.parser import parse  # lark is slow to import, and `einsum` does without it.

    return Source.of(parse(text, tensors))


def source_of(text: object, operands: object) -> Source:
    if not isinstance(text, str):
        raise OperandTypeError(f"the source must be a string, not {type(text).__name__}")
    return parsed(text, NOT_RESERVED.intersection(checked_operands(operands)))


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
    program = source_of(source, operands)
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
    return last_value(source_of(source, operands), operands, out, resolve_call(options, RUNS_OF_A_CALL))


def mttkrp(
    tensor: Any, factors: Sequence[Any], mode: int | str, *, out: Array | None = None, **options: Unpack[Options]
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
    if isinstance(mode, str):
        mode = mode_number(mode, order, names_of(labels_of(tensor)), "mode")
    if not isinstance(mode, Integral) or not -order <= mode < order:
        raise OptionError(f"mode must be one of 0 to {order - 1}, not {mode!r}")
    data |= {f"A{other}": factor for other, factor in enumerate(factors)}
    source = parsed(mttkrp_statement(order, mode % order))
    return last_value(source, data, out, with_dense(f"M{mode % order}", resolve_call(options, RUNS_OF_A_CALL), data))


def mttkrp_statement(order: int, mode: int) -> str:
    indices = [f"i{axis}" for axis in range(order)]
    others = "".join(f" * A{axis}({index},r)" for axis, index in enumerate(indices) if axis != mode)
    return f"M{mode}({indices[mode]},r) = T({','.join(indices)}){others}"


def with_dense(result: str, options: Resolved, data: Mapping[str, object]) -> Resolved:
    formats = options.formats
    if isinstance(formats, str):
        formats = tuple((name, formats) for name, datum in data.items() if isinstance(datum, Storage))
    return options._replace(formats=((result, "dense"), *formats))


def last_value(source: Source, operands: Mapping[str, object], out: Array | None, options: Resolved) -> Any:
    name = source.statements[-1].target.tensor
    source = _giving(source, (name,))
    bound = bind(source, operands, options)
    if out is not None:
        bound.out_types = widening_types({name: out}, {})
    compiled = compiled_for(source, bound, options)
    results, _ = run_planned(source, options, compiled, bound, None if out is None else {name: out}, [])
    return with_labels(source, operands, name, results[name])


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Released pickles look for `einsum` in this module."""
        if name == "einsum":
            return import_module("tcomp").einsum
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
