"""Compiling and calling the routines of `solvers`."""

import ctypes
from collections.abc import Callable, Hashable
from functools import cache

import numpy as np

from tcomp.codegen.emit import emit, link
from tcomp.cp.panels import Panels
from tcomp.cp.tableau import scratch_size
from tcomp.formats.arrays import Array, address, aligned_empty
from tcomp.ir.loops import Module
from tcomp.ir.nest import Artifact
from tcomp.runtime import host, pool
from tcomp.runtime.llvm import LoadedCode, object_code


@cache
def _compiled(target: str, write: Callable[..., Module], *variant: Hashable) -> tuple[Artifact, LoadedCode]:
    artifact, cpu = emit(write(*variant), host.target(target)), host.target(target)
    return artifact, LoadedCode(object_code(link([artifact], cpu), cpu), cpu)


class NativeCall:
    """A routine with its arguments, which stay bound so that a call costs little. Arrays must be contiguous."""

    def __init__(
        self, panels: Panels, tasks: int, target: str, write: Callable[..., Module], *variant: Hashable
    ) -> None:
        artifact, self._code = _compiled(target, write, *variant)
        self._function = self._code.address(artifact.phases[0][1])
        self._slots = {parameter.owner: slot for slot, parameter in enumerate(artifact.parameters)}
        self._arguments = (ctypes.c_int64 * len(self._slots))()
        self._bound: dict[str, Array | int] = {}
        self._panels, self._tasks = panels, tasks
        size = scratch_size(panels.width)
        scratch = aligned_empty((tasks, size), np.float64)
        self.bind(width=panels.width, tasks=tasks, scratch=scratch, scratch_size=size, table=panels.table)

    def bind(self, **arguments: Array | int) -> None:
        """Those that this variant of the routine does not use are left out."""
        for name, value in arguments.items():
            if name in self._slots:
                self._arguments[self._slots[name]] = value if isinstance(value, int) else address(value)
                self._bound[name] = value

    def __call__(self, threads: int = 1) -> None:
        self._arguments[self._slots["models"]] = len(self._panels.places)
        pool.run(self._function, ctypes.addressof(self._arguments), self._tasks, threads)
