"""The one place that calls `llvmlite.binding`."""

import ctypes
import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding

from tcomp.errors import UnsupportedError
from tcomp.ir.machine import Target

# Apart from the target, a module's machine code depends only on the LLVM version and on the settings in this file.
IDENTITY = (llvmlite.__version__, binding.llvm_version_info, hashlib.sha256(Path(__file__).read_bytes()).hexdigest())

# Code reaches its constants by 32-bit offsets, but LLVM's loader maps each section by itself, and a large array may
# lie between them. llvmlite's memory manager maps one block. It reserves no room for the table through which x86-64
# code calls the C library, so every module gets a writable word, whose page has room for that table.
_WRITABLE_WORD = """
@room_for_loader = private global i64 1
@llvm.compiler.used = appending global [1 x ptr] [ptr @room_for_loader], section "llvm.metadata"
"""


def _shared_lock() -> Any:
    """Prefer llvmlite's own lock, because its destructors take that one, on whichever thread collects garbage.

    That lock is private. Where it is not found, a separate one still keeps a fork out of the calls in this file.
    """
    ours = threading.RLock()
    try:
        theirs = attrgetter("ffi.lib._lock._lock")(binding)
    except AttributeError:
        return ours
    return theirs if isinstance(theirs, type(ours)) else ours


# LLVM's global state is not thread-safe, and a forked child must not inherit it in mid-change.
_lock = _shared_lock()
_compiling: set[object] = set()
_compiled = threading.Condition(_lock)


def _before_fork() -> None:
    _lock.acquire()
    _compiled.wait_for(lambda: not _compiling)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)


@contextmanager
def _holding_off_forks() -> Iterator[None]:
    compilation = object()
    try:
        with _lock:
            _compiling.add(compilation)
        yield
    finally:
        with _lock:
            _compiling.discard(compilation)
            _compiled.notify_all()


def _without_lock(name: str) -> Any:
    """Return one of llvmlite's C functions, bare of the lock that lets only one thread into LLVM.

    Threads may optimise and emit at once if each has its own context and target machine, as in a ThinLTO link.
    Where the bare function is not found, they take turns.
    """
    function = getattr(binding.ffi.lib, name)
    return getattr(function, "_cfn", function)


@cache
def _initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@cache
def host_cpu() -> tuple[str, str, dict[str, bool]]:
    """The triple, the CPU's name, and whether it has each feature."""
    with _lock:
        try:
            features = dict(binding.get_host_cpu_features())
        except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them
            features = {}
        return binding.get_process_triple(), binding.get_host_cpu_name(), features


def _machine(target: Target) -> binding.TargetMachine:
    with _lock:
        _initialise()
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="default", jit=True
    )


@contextmanager
def _optimised(text: str, target: Target) -> Iterator[tuple[binding.ModuleRef, binding.TargetMachine]]:
    """The module has a context of its own, because a context keeps every constant and type that it has seen."""
    text = text if target.triple.startswith("nvptx") else text + _WRITABLE_WORD
    with (
        _holding_off_forks(),
        _machine(target) as machine,
        binding.create_context() as context,
        binding.parse_assembly(text, context) as module,
    ):
        module.data_layout = str(machine.target_data)
        module.verify()
        _run_passes(module, machine)
        yield module, machine


def _run_passes(module: binding.ModuleRef, machine: binding.TargetMachine) -> None:
    # Vectors are explicit, and sparse loops are too short for unrolling to pay.
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = False
    with binding.create_pass_builder(machine, tuning) as builder, builder.getModulePassManager() as manager:
        _without_lock("LLVMPY_RunNewModulePassManager")(manager, module, builder)
        # Closing a manager frees nothing, because an empty method in its first base class hides the one that would.
        # Detaching it keeps a later llvmlite, which may mend that, from freeing it twice.
        if dispose := getattr(getattr(binding, "NewPassManager", None), "_dispose", None):
            dispose(manager)
            manager.detach()


def _emit_object(module: binding.ModuleRef, machine: binding.TargetMachine) -> bytes:
    library = binding.ffi.lib
    with binding.ffi.OutputString() as problem:
        if not (buffer := _without_lock("LLVMPY_TargetMachineEmitToMemory")(machine, module, True, problem)):
            raise RuntimeError(str(problem))
    try:
        return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
    finally:
        library.LLVMPY_DisposeMemoryBuffer(buffer)


def optimised_text(text: str, target: Target) -> str:
    with _optimised(text, target) as (module, _):
        return str(module)


def assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as (module, machine):
        return str(machine.emit_assembly(module))


def object_code(text: str, target: Target) -> bytes:
    with _optimised(text, target) as (module, machine):
        return _emit_object(module, machine)


def all_forms(text: str, target: Target) -> tuple[str, str, bytes]:
    """Optimised IR, assembly and an object file, from one run of the optimiser."""
    with _optimised(text, target) as (module, machine), module.clone() as copy:  # emitting changes a module
        return str(module), str(machine.emit_assembly(copy)), _emit_object(module, machine)


def _require_executable_memory() -> None:
    """LLVM's loader does not report being denied executable memory, and the first call of its code would crash."""
    try:
        binding.check_jit_execution()
    except OSError as error:
        raise UnsupportedError(
            f"this process cannot get executable memory ({os.strerror(error.errno or 0)}), which tcomp needs to run "
            "its kernels; look for a security rule such as SELinux's execmem or systemd's MemoryDenyWriteExecute, "
            "or export the program and link it into a C program"
        ) from None


class LoadedCode:
    """An object file loaded into this process. Its functions' addresses are valid for as long as this object lives."""

    def __init__(self, code: bytes, target: Target) -> None:
        with _lock:
            _require_executable_memory()
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target), use_lmm=True)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        with _lock:
            found = int(self._engine.get_function_address(symbol))
        assert found, symbol
        return found
