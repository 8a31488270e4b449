"""The back ends: for each device, how kernels are compiled for it and how the code is run."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from tcomp.codegen.cuda import emit as cuda_emitter
from tcomp.codegen.cuda.teams import for_threads
from tcomp.codegen.llvm import emit as cpu_emitter
from tcomp.codegen.llvm.text import NamelessText
from tcomp.codegen.lowering.lower import lower
from tcomp.errors import UnsupportedError
from tcomp.ir.instructions import Listing
from tcomp.ir.loops import Module
from tcomp.ir.machine import Gpu, Machine, Target
from tcomp.ir.nest import Kernel
from tcomp.ir.parameters import Artifact
from tcomp.ir.printing import format_module
from tcomp.processes.helpers import Deferred
from tcomp.runtime import cache, llvm, pool
from tcomp.runtime.cuda import device
from tcomp.runtime.cuda.arrays import to_device
from tcomp.runtime.cuda.executable import GpuExecutable
from tcomp.runtime.cuda.launch import GpuLauncher, LoadedPtx
from tcomp.runtime.executable import Executable
from tcomp.runtime.launch import Launcher
from tcomp.tensor.arrays import Array, aligned_zeros


@dataclass(frozen=True)
class Backend:
    name: str
    loop_ir: Callable[[Kernel], Module]
    emit: Callable[[Module, Target], Artifact]
    link: Callable[[Iterable[Artifact], Target], str]
    executable: Callable[[Listing, Machine], Executable]
    selected: Callable[[Machine], AbstractContextManager[object]]  # `zeros` and `to_device` need this context.
    zeros: Callable[[tuple[int, ...], str], Array]
    to_device: Callable[[Array], Array]
    is_host: bool  # True for the CPU, which alone supports every feature and works on NumPy arrays.

    def refuse(self, wanted: Mapping[str, object]) -> None:
        """Raise an error if any of these CPU-only features is wanted on a GPU. There is no fallback to the CPU."""
        for feature, is_wanted in wanted.items():
            if not self.is_host and is_wanted:
                raise UnsupportedError(f"{feature} is not available with device={self.name!r}; use device='cpu'")

    def dump(self, modules: Iterable[Module], stage: str, target: Target) -> str:
        """Return the modules as text: loop IR for the stage "loops", LLVM IR for "llvm", and otherwise assembly."""
        if stage == "loops":
            return "\n\n".join(map(format_module, modules))
        text = self.link([self.emit(module, target) for module in modules], target)
        return llvm.optimised_text(text, target) if stage == "llvm" else llvm.assembly(text, target)


def loaded(module: Module, target: Target) -> tuple[Artifact, Deferred[llvm.LoadedCode]]:
    """Start to compile a module. It loses its names first, so that kernels which differ in no more share their code."""
    artifact = cpu_emitter.emit(replace(module, name="kernel"), target, NamelessText)
    pool.own_code()
    return artifact, cache.loaded(CPU.link([artifact], target), target)


@lru_cache(maxsize=1024)
def machine_code(kernel: Kernel, target: Target) -> tuple[Artifact, Deferred[llvm.LoadedCode]]:
    return loaded(lower(kernel), target)


def _cpu_executable(listing: Listing, machine: Machine) -> Executable:
    return Executable(
        listing, lambda launch: Launcher(launch, *machine_code(launch.kernel, machine.target)), is_general=True
    )


def _thread_loop_ir(kernel: Kernel) -> Module:
    assert kernel.team
    return for_threads(lower(kernel), kernel.team)


@lru_cache(maxsize=1024)
def _device_code(gpu: Gpu, kernel: Kernel) -> LoadedPtx:
    artifact = CUDA.emit(_thread_loop_ir(kernel), device.TARGET)
    with device.using(gpu):
        return LoadedPtx(artifact, llvm.assembly(CUDA.link([artifact], device.TARGET), device.TARGET))


def _gpu_executable(listing: Listing, machine: Machine) -> Executable:
    assert machine.gpu
    with device.using(machine.gpu):
        load = partial(_device_code, device.current())
        return GpuExecutable(listing, lambda launch: GpuLauncher(launch, load), machine.gpu)


def _select_gpu(machine: Machine) -> AbstractContextManager[Any]:
    assert machine.gpu
    return device.using(machine.gpu)


CPU = Backend(
    name="cpu",
    loop_ir=lower,
    emit=cpu_emitter.emit,
    link=cpu_emitter.link,
    executable=_cpu_executable,
    selected=nullcontext,
    zeros=aligned_zeros,
    to_device=lambda array: array,
    is_host=True,
)
CUDA = Backend(
    name="cuda",
    loop_ir=_thread_loop_ir,
    emit=cuda_emitter.emit,
    link=cuda_emitter.link,
    executable=_gpu_executable,
    selected=_select_gpu,
    zeros=lambda shape, dtype: device.library().zeros(shape, dtype),
    to_device=to_device,
    is_host=False,
)

BACKENDS = {backend.name: backend for backend in (CPU, CUDA)}


def backend_of(machine: Machine) -> Backend:
    return BACKENDS[machine.device]
