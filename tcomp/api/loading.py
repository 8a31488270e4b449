"""Runs an exported program from Python, with no planning and no code generation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakSet

from tcomp.api.operands import Bound, Source
from tcomp.api.options import Options, Resolved
from tcomp.api.program import BoundProgram
from tcomp.errors import OperandError, OptionError, UnsupportedError
from tcomp.export import folder, restore
from tcomp.export.fitting import check_values, checked_sizes
from tcomp.export.schema import Export
from tcomp.io.streams import StrPath, as_path
from tcomp.ir.algebra import distinct
from tcomp.ir.instructions import Launch
from tcomp.ir.plan import Plan
from tcomp.ir.values import TensorType
from tcomp.processes.helpers import Deferred
from tcomp.runtime import host
from tcomp.runtime.executable import Executable
from tcomp.runtime.frame import Frame
from tcomp.runtime.launch import Launcher
from tcomp.runtime.llvm import LoadedCode
from tcomp.tensor.storage import Storage

_LOAD_OPTIONS = ("threads", "memory_limit")


def check_options(options: Options) -> None:
    if settled := options.keys() - set(_LOAD_OPTIONS):
        raise OptionError(f"{min(settled)} was settled by the export; load_program takes {' and '.join(_LOAD_OPTIONS)}")


@dataclass
class _Fitted:
    executable: Executable
    result_types: dict[str, TensorType]
    frames: list[Frame] = field(default_factory=list)


class LoadedProgram(BoundProgram[_Fitted]):
    """An exported program and its operands. Make one with `tcomp.load_program`."""

    def __init__(self, path: StrPath, operands: Mapping[str, object], options: Resolved) -> None:
        stored = folder.read(as_path(path))
        export, target = stored.export, restore.target(stored.export.target)
        if reason := host.cannot_run(target):
            raise UnsupportedError(f"{reason}; export {path} again, here or with a target that this machine has")
        self._export, self._plan, self._code = (
            export,
            stored.plan,
            Deferred(partial(LoadedCode, stored.object_code, target)),
        )
        self._code.result()  # If the code cannot be loaded, the error belongs here.
        self._checked: dict[str, WeakSet[Storage]] = {name: WeakSet() for name in export.inputs}
        source = Source((), export.inputs, distinct(call.function for call in export.calls))
        formats = tuple((name, "dense") for name in export.densified)
        super().__init__(source, operands, options._replace(formats=formats))

    @property
    def plan(self) -> Plan:
        return Plan.from_json(self._plan)

    def _bind(self, operands: Mapping[str, object]) -> Bound:
        bound = super()._bind(operands)
        for name, datum in bound.data.items():
            wanted = self._export.values[name]
            if not isinstance(datum, Storage) or not wanted.sparse_axes or datum.type.dtype != wanted.type:
                continue  # It is dense, or `_compile` will refuse it.
            if datum not in self._checked[name]:
                check_values(name, datum, wanted)
                self._checked[name].add(datum)
            if datum.type.block and not wanted.block_axes:
                bound.data[name] = Storage.of(datum.entries().without_blocks(), kept=False)
        return bound

    def _compile(self, bound: Bound, exact: bool) -> _Fitted:
        export = self._export
        for function in self._source.functions:
            if function not in bound.functions:
                raise OperandError(f"pass a Python function as the operand {function}")
        counts = {name: datum.count for name, datum in bound.data.items() if isinstance(datum, Storage)}
        sizes = checked_sizes(export, bound.types, counts)
        listing = restore.listing(export, sizes, self._options.threads, self._options.memory)
        types = restore.types(export, sizes)
        launcher_for = partial(_launcher, export, self._code)
        return _Fitted(
            Executable(listing, launcher_for), {name: types[value] for name, value in export.outputs.items()}
        )


def _launcher(export: Export, code: Deferred[LoadedCode], launch: Launch) -> Launcher:
    (kernel,) = (kernel for kernel in export.all_kernels if kernel.phases["compute"] == launch.kernel.name)
    return Launcher(launch, restore.artifact(kernel), code)
