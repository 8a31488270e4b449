"""An export, run from Python with no planning and no code generation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from weakref import WeakSet

from tcomp.api.operands import Bound, Source
from tcomp.api.options import Options, Resolved
from tcomp.api.program import BoundProgram
from tcomp.errors import OperandError, OptionError, UnsupportedError
from tcomp.export import folder
from tcomp.export.fitting import check_values, fit
from tcomp.formats.storage import Storage
from tcomp.io.streams import StrPath, as_path
from tcomp.ir.algebra import distinct
from tcomp.ir.instructions import Launch
from tcomp.ir.plan import Plan
from tcomp.ir.values import TensorType
from tcomp.runtime import host
from tcomp.runtime.executable import Executable
from tcomp.runtime.launch import Frame, Launcher
from tcomp.runtime.llvm import LoadedCode

_OPEN_OPTIONS = ("threads", "memory_limit")


def check_options(options: Options) -> None:
    if settled := options.keys() - set(_OPEN_OPTIONS):
        raise OptionError(f"{min(settled)} was settled by the export; load_program takes {' and '.join(_OPEN_OPTIONS)}")


@dataclass
class _Fitted:
    executable: Executable
    result_types: dict[str, TensorType]
    frames: list[Frame] = field(default_factory=list)


class LoadedProgram(BoundProgram[_Fitted]):
    """An exported program and its operands. Make one with `tcomp.load_program`."""

    def __init__(self, path: StrPath, operands: Mapping[str, object], options: Resolved) -> None:
        self._export, self._plan, code = folder.read(as_path(path))
        if reason := host.cannot_run(self._export.target):
            raise UnsupportedError(f"{reason}; export {path} again, here or with a target that this machine has")
        self._code = LoadedCode(code, self._export.target)
        self._checked: dict[str, WeakSet[Storage]] = {name: WeakSet() for name in self._export.inputs}
        functions = distinct(update.function for update in self._export.updates)
        formats = tuple((name, "dense") for name in self._export.densified)
        super().__init__(Source((), tuple(self._export.inputs), functions), operands, replace(options, formats=formats))

    @property
    def plan(self) -> Plan:
        return self._plan

    def _bind(self, operands: Mapping[str, object]) -> Bound:
        bound = super()._bind(operands)
        for name, datum in bound.data.items():
            wanted = self._export.inputs[name]
            if not isinstance(datum, Storage) or not wanted.sparse or datum.type.dtype != wanted.dtype:
                continue  # dense, or about to be refused
            if datum not in self._checked[name]:
                check_values(self._export, name, datum)
                self._checked[name].add(datum)
            if datum.type.block and not wanted.block:
                bound.data[name] = Storage.of(datum.entries().spelled_out(), kept=False)
        return bound

    def _compile(self, bound: Bound) -> _Fitted:
        export = self._export
        for function in self._source.functions:
            if function not in bound.functions:
                raise OperandError(f"pass a Python function as the operand {function}")
        counts = {name: datum.count for name, datum in bound.data.items() if isinstance(datum, Storage)}
        listing, types = fit(export, bound.types, counts, self._options.threads, self._options.memory)
        launchers = {
            launch.value.name: Launcher(launch, export.artifacts[launch.value.name], self._code)
            for launch in listing.instructions
            if isinstance(launch, Launch)
        }
        return _Fitted(Executable(listing, launchers), {name: types[value] for name, value in listing.outputs.items()})
