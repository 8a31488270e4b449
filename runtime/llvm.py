"""The one place that calls `llvmlite.binding`."""

import hashlib
import os
from functools import cache
from pathlib import Path

import llvmlite
from llvmlite import binding

from tcomp.ir.machine import Target

# All that decides which machine code a module becomes, its target aside: LLVM, and the settings in this file.
IDENTITY = (llvmlite.__version__, binding.llvm_version_info, hashlib.sha256(Path(__file__).read_bytes()).hexdigest())

# Code reaches its constants by 32-bit offsets, but LLVM's loader maps each section by itself, and a large array may
# lie between them. llvmlite's memory manager maps one block. It forgets the table through which x86-64 code calls the
# C library, so every module has a writable word, whose page has room for that table.
_WRITABLE_WORD = """
@room_for_loader = private global i64 1
@llvm.compiler.used = appending global [1 x ptr] [ptr @room_for_loader], section "llvm.metadata"
"""

# LLVM's global context is not thread-safe, and a forked child must not inherit it in mid-change. The lock is
# llvmlite's own, because that is the one that its destructors take, on whichever thread collects garbage.
_lock = binding.ffi.lib._lock._lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)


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
    _initialise()
    return binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="default", jit=True
    )


def _optimised(text: str, machine: binding.TargetMachine) -> binding.ModuleRef:
    module = binding.parse_assembly(text if machine.triple.startswith("nvptx") else text + _WRITABLE_WORD)
    module.data_layout = str(machine.target_data)
    module.verify()
    # Vectors are explicit, and sparse loops are too short for unrolling to pay.
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def optimised_text(text: str, target: Target) -> str:
    with _lock:
        return str(_optimised(text, _machine(target)))


def assembly(text: str, target: Target) -> str:
    with _lock:
        machine = _machine(target)
        return str(machine.emit_assembly(_optimised(text, machine)))


def object_code(text: str, target: Target) -> bytes:
    with _lock:
        machine = _machine(target)
        return bytes(machine.emit_object(_optimised(text, machine)))


def all_forms(text: str, target: Target) -> tuple[str, str, bytes]:
    """Optimised IR, assembly and an object file, from one run of the optimiser."""
    with _lock:
        machine = _machine(target)
        module = _optimised(text, machine)  # emitting changes it
        return str(module), str(machine.emit_assembly(module.clone())), bytes(machine.emit_object(module))


class LoadedCode:
    """An object file in this process. Its functions last as long as it does."""

    def __init__(self, code: bytes, target: Target) -> None:
        with _lock:
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target), use_lmm=True)
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        with _lock:
            found = int(self._engine.get_function_address(symbol))
        assert found, symbol
        return found
