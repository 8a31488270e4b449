"""The options that every entry point takes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from numpy.typing import DTypeLike

from tcomp.arguments import flag, one_of, whole_number
from tcomp.errors import LimitError, OperandTypeError, OptionError, UnsupportedError
from tcomp.ir.limits import MAX_THREADS
from tcomp.ir.machine import Gpu, Machine
from tcomp.ir.plan import GPU_LAYOUTS, SPARSE_FORMATS, Plan
from tcomp.runtime import host
from tcomp.runtime.cuda import device as cuda
from tcomp.tensor.checks import number_type


class Options(TypedDict, total=False):
    threads: int | None
    memory_limit: int | float | None
    dtype: DTypeLike | None
    formats: str | Mapping[Any, str] | None
    copies: Literal["one", "two", "all"] | None
    plan: Plan | None
    select: Literal["model", "stef", "measure", "learned"]
    runs: int | None
    deterministic: bool
    expand: bool
    device: Literal["cpu", "cuda"]
    target: str


class Resolved(NamedTuple):
    """Checked options with their defaults filled in."""

    threads: int
    memory: int
    dtype: str | None
    formats: str | tuple[tuple[str | int, str], ...]
    copies: str | None
    plan: Plan | None
    select: str
    runs: int
    deterministic: bool
    target: str
    gpu: Gpu | None = None
    expand: bool = True
    counts_packing: bool = False  # Whether packing's temporary arrays count against `memory`; decompositions set it.
    overflows: int = 0  # How many plans have run out of memory in this call.

    @property
    def machine(self) -> Machine:
        if self.gpu:
            return cuda.machine(self.gpu, self.memory)
        return Machine(host.target(self.target), host.caches(), self.threads, self.memory)

    def on_gpu(self) -> Resolved:
        """Return these options retargeted at a GPU, with those that apply only to a CPU reset."""
        gpu = cuda.to_plan_for()
        return self._replace(gpu=gpu, memory=gpu.memory, target="native", select="model", plan=None)


def resolve(options: Options, runs: int) -> Resolved:
    if unknown := options.keys() - Options.__optional_keys__:
        raise OperandTypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(Options.__annotations__)}")
    threads, memory, plan = options.get("threads"), options.get("memory_limit"), options.get("plan")
    threads = min(host.default_threads(), MAX_THREADS) if threads is None else whole_number("threads", threads, 1)
    if threads > MAX_THREADS:
        raise LimitError(f"threads is {threads}; the limit is {MAX_THREADS}")
    if memory is not None and (isinstance(memory, bool) or not isinstance(memory, Real) or not memory > 0):
        raise OptionError(f"memory_limit must be a positive number of bytes, not {memory!r}")
    if plan is not None and not isinstance(plan, Plan):
        raise OptionError(f"plan must be a tcomp.Plan, not {type(plan).__name__}; Plan.from_json reads a saved one")
    select, copies = str(options.get("select", "model")), options.get("copies")
    gpu = _gpu(options) if "device" in options else None
    installed = gpu.memory if gpu else host.memory()
    given_runs, deterministic, expand = options.get("runs"), options.get("deterministic"), options.get("expand")
    return Resolved(
        threads,
        installed if memory is None else int(min(memory, 2**62)),
        _dtype(options.get("dtype")),
        _formats(options.get("formats"), gpu),
        None if copies is None else one_of("copies", copies, ["one", "two", "all"]),
        plan,
        one_of("select", select, ["model", "stef", "measure", "learned"]),
        runs if given_runs is None else whole_number("runs", given_runs, 1),
        True if deterministic is None else flag("deterministic", deterministic),
        str(options.get("target", "native")),
        gpu,
        True if expand is None else flag("expand", expand),
    )


def resolve_call(options: Any, runs: int) -> Resolved:
    """Resolve the options of a single call. Checking them and asking for the defaults outlasts a small kernel."""
    if "device" not in options:  # Which GPU is current may change from one call to the next.
        try:
            return _resolved_at(host.moment(), runs, **options)
        except TypeError:  # An option cannot be hashed, or else `resolve` is about to raise this again.
            pass
    return resolve(options, runs)


@lru_cache(maxsize=64, typed=True)
def _resolved_at(moment: float, default_runs: int, /, **options: Unpack[Options]) -> Resolved:
    return resolve(options, default_runs)


def _gpu(options: Options) -> Gpu | None:
    if one_of("device", options["device"], ["cpu", "cuda"]) == "cpu":
        return None
    if (select := options.get("select")) in ("stef", "learned"):
        raise UnsupportedError(f"select={select!r} knows only CPUs; with device='cuda', use 'model' or 'measure'")
    if options.get("target", "native") != "native":
        raise OptionError("target names a CPU; with device='cuda' the driver compiles for the GPU that it finds")
    return cuda.to_plan_for()


def _dtype(dtype: DTypeLike | None) -> str | None:
    if dtype is None:
        return None
    if (found := number_type(dtype)) is None or found.kind == "b":
        raise OptionError(f"dtype must be an integer, float or complex type, not {dtype!r}")
    return found.name


def _formats(formats: object, gpu: Gpu | None) -> str | tuple[tuple[str | int, str], ...]:
    if formats is None:
        return ()
    for format in formats.values() if isinstance(formats, Mapping) else [formats]:
        if isinstance(format, str) and format in GPU_LAYOUTS and not gpu:
            raise OptionError(f"the format {format!r} needs device='cuda'")
    if isinstance(formats, Mapping):
        allowed = [*SPARSE_FORMATS, "dense"]
        return tuple((name, one_of(f"formats[{name!r}]", format, allowed)) for name, format in formats.items())
    return one_of("formats", formats, SPARSE_FORMATS)
