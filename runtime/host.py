"""The host's instruction set, caches, cores and memory."""

import math
import os
import sys
import time
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from tcomp.errors import OptionError
from tcomp.ir.machine import Machine, Target
from tcomp.processes.helpers import allowed_threads
from tcomp.processes.helpers import usable_cores as usable_cores
from tcomp.runtime import cgroups, targets
from tcomp.runtime.llvm import host_cpu

_USUAL_CACHES = (32 << 10, 1 << 20, 16 << 20)  # assumed if the system reports none; they affect speed only
_MOMENT = 0.05  # seconds


@cache
def target(name: str = "native") -> Target:
    """Return the target for the host's CPU, or a named target that the host can run."""
    triple, cpu, available = host_cpu()
    if name == "native":
        features = [feature for feature, present in available.items() if present]
        spelled = ",".join(f"{'+' if present else '-'}{feature}" for feature, present in sorted(available.items()))
        return targets.with_vectors(triple, cpu, spelled, features)
    if reason := cannot_run(named := targets.named(name, triple)):
        raise OptionError(f"{reason}; to compile for another machine, give the target to export")
    return named


def cannot_run(wanted: Target) -> str | None:
    """Return the reason why the host cannot run code for a target, or None if it can."""
    triple, cpu, available = host_cpu()
    if targets.platform(wanted.triple) != targets.platform(triple):
        return f"this machine ({triple}) cannot run code for {wanted.triple}"
    if missing := [feature for feature in targets.features_of(wanted) if not available.get(feature)]:
        return f"this CPU ({cpu}) cannot run code for {wanted.cpu}: it lacks {', '.join(missing)}"
    if not wanted.features and wanted.cpu not in (cpu, "generic", *targets.NAMES):  # its name implies unlisted features
        return f"this CPU ({cpu}) is not known to run code for {wanted.cpu}"
    return None


def machine_for_export(name: str, here: Machine) -> Machine:
    """A named target's cache sizes are unknown, so its plan assumes typical ones, whichever host exports it."""
    if name == "native":
        return replace(here, target=target())
    return replace(here, target=targets.named(name, host_cpu()[0]), caches=_USUAL_CACHES)


@cache
def caches() -> tuple[int, int, int]:
    found: dict[int, int] = {}
    for index in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        if (index / "size").exists() and (index / "type").read_text().strip() != "Instruction":
            found[int((index / "level").read_text())] = (
                int((index / "size").read_text().strip().removesuffix("K")) << 10
            )
    if sys.platform == "darwin":
        import subprocess

        for level, key in enumerate(("hw.l1dcachesize", "hw.l2cachesize", "hw.l3cachesize"), 1):
            answer = subprocess.run(["/usr/sbin/sysctl", "-n", key], capture_output=True, text=True, check=False)
            found[level] = int(answer.stdout.strip() or 0)
    first, second, third = (found.get(level) or usual for level, usual in enumerate(_USUAL_CACHES, 1))
    return first, second, max(second, third)


@cache
def limits() -> cgroups.Limits:
    """The cgroup limits are read only once, because every launch of a kernel asks for the number of cores."""
    return cgroups.read_limits()


def cores() -> int:
    """How many threads can be kept busy. A CPU quota is rounded up, so that none of it goes unused."""
    return min([len(usable_cores()), *map(math.ceil, limits().cores.values())])


def moment() -> float:
    """Return a key that changes many times a second, for caching what the system could change but rarely does."""
    return time.monotonic() // _MOMENT


def recent_cores() -> int:
    return _cores_at(moment())


@lru_cache(maxsize=1)
def _cores_at(moment: float) -> int:
    return cores()


def default_threads() -> int:
    return allowed_threads(cores())


@cache
def installed_memory() -> int:
    if sys.platform != "win32":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    import psutil  # It is slow to import.

    return int(psutil.virtual_memory().total)


def memory() -> int:
    """Return the installed memory, or the cgroup's limit if lower. Free memory would make plans vary between runs."""
    return min([installed_memory(), *limits().memory.values()])
