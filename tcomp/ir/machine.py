"""What the planner and the code generator know about the hardware."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int


@dataclass(frozen=True)
class Machine:
    target: Target
    caches: tuple[int, int, int]  # bytes of data cache at levels 1, 2 and 3
    threads: int
    memory: int  # bytes that one program may allocate
