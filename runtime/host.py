"""What this machine has: instructions, caches, cores and memory."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from tcomp.errors import OptionError
from tcomp.ir.machine import Target
from tcomp.runtime.llvm import host_cpu

# Each level of the x86-64 psABI adds features to the one before.
_X86_LEVELS = {
    "x86-64": ("sse2",),
    "x86-64-v2": ("cx16", "popcnt", "sahf", "sse3", "ssse3", "sse4.1", "sse4.2"),
    "x86-64-v3": ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"),
    "x86-64-v4": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
}
_USUAL_CACHES = (32 << 10, 1 << 20, 16 << 20)  # where the system does not say; they affect speed only


@cache
def target(name: str = "native") -> Target:
    """The host's own CPU, or a lower level of it."""
    triple, cpu, available = host_cpu()
    if name == "native":
        features = [feature for feature, present in available.items() if present]
        spelled = ",".join(f"{'+' if present else '-'}{feature}" for feature, present in sorted(available.items()))
        return _with_vectors(triple, cpu, spelled, features)
    if name not in _X86_LEVELS:
        raise OptionError(f"target must be one of native, {', '.join(_X86_LEVELS)}, not {name!r}")
    levels = list(_X86_LEVELS.values())[: list(_X86_LEVELS).index(name) + 1]
    features = [feature for level in levels for feature in level]
    if missing := [feature for feature in features if not available.get(feature)]:
        raise OptionError(f"this CPU ({cpu}) cannot run code for {name}: it lacks {', '.join(missing)}")
    return _with_vectors(triple, name, "", features)


def _with_vectors(triple: str, cpu: str, spelled: str, features: list[str]) -> Target:
    if "avx512f" in features:
        return Target(triple, cpu, spelled, 64, 32)
    return Target(triple, cpu, spelled, 32 if "avx" in features else 16, 16 if triple.startswith("x86") else 32)


@cache
def caches() -> tuple[int, int, int]:
    found: dict[int, int] = {}
    for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if (index / "size").exists() and (index / "type").read_text().strip() != "Instruction":
            found[int((index / "level").read_text())] = (
                int((index / "size").read_text().strip().removesuffix("K")) << 10
            )
    if sys.platform == "darwin":
        for level, key in enumerate(("hw.l1dcachesize", "hw.l2cachesize", "hw.l3cachesize"), 1):
            answer = subprocess.run(["/usr/sbin/sysctl", "-n", key], capture_output=True, text=True, check=False)
            found[level] = int(answer.stdout.strip() or 0)
    first, second, third = (found.get(level) or usual for level, usual in enumerate(_USUAL_CACHES, 1))
    return first, second, max(second, third)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores(), int(cap)) if cap.isdecimal() and int(cap) else cores()


@cache
def memory() -> int:
    """The installed memory, or the container's share of it. Not what is free, so that plans repeat."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 1 << 46]
    for path in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdecimal():
            limits.append(int(text))
    return min(limits)
