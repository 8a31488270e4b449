"""Routines: loop IR written by hand, for the steps of a method that the language cannot express.

A routine declares each array with its type and shape. Binding checks the arguments against that, since the machine
code will trust them, and takes the lengths from their shapes.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

from tcomp.api.backends import CPU, loaded
from tcomp.codegen.builder import Builder
from tcomp.ir.caching import cached_property
from tcomp.ir.loops import INDEX, TASK, Binary, Constant, Expr, Function, Module, Poll, Type, Variable, convert, load
from tcomp.ir.machine import Target
from tcomp.ir.parameters import Artifact, Parameter
from tcomp.processes.helpers import Deferred
from tcomp.runtime import host, pool
from tcomp.runtime.llvm import LoadedCode
from tcomp.runtime.watching import run_watched
from tcomp.tensor.arrays import Array, address

REAL = Type("float64")
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_}


def whole(value: int) -> Expr:
    return Constant(INDEX, value)


def real(value: float) -> Expr:
    return Constant(REAL, value)


def read(address: Expr, lanes: int | None = None) -> Expr:
    """Load numbers of any type as float64."""
    return convert(load(address, lanes), REAL.name)


class _ArrayType(NamedTuple):
    dtype: str
    shape: tuple[Expr | int, ...]
    stride: int  # Between the elements of a vector. Any other array is contiguous.


class Routine(Builder):
    """A builder for one routine. `routine[name]` returns a parameter that has been declared."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self._parameters: dict[str, Variable] = {}
        self._arrays: dict[str, _ArrayType] = {}
        self._code: dict[Target, tuple[Artifact, Deferred[LoadedCode]]] = {}
        (self.tasks,) = self.numbers("tasks")

    def __getitem__(self, name: str) -> Expr:
        return self._parameters[name]

    def numbers(self, *names: str) -> list[Expr]:
        return [self._parameters.setdefault(name, Variable(INDEX, f"given.{name}")) for name in names]

    def array(self, name: str, *shape: Expr | int, dtype: str = REAL.name, stride: int = 1) -> Expr:
        """Declare an array. Each of its lengths is a constant, or arithmetic on the routine's numbers."""
        self._arrays[name] = _ArrayType(dtype, shape, stride)
        return self._parameters.setdefault(name, Variable(Type(dtype, pointer=True), f"given.{name}"))

    def poll(self) -> None:
        """Emit a check that ends the task if the caller was interrupted."""
        self.add(Poll(self.array("stop", 1, dtype=INDEX.name)))

    def share(self, count: Expr, part: Expr, parts: Expr) -> tuple[Expr, Expr]:
        """Return where one of several equal parts of a range starts and ends."""
        return self.let("first", count * part / parts), self.let("end", count * (part + 1) / parts)

    @contextmanager
    def for_share(self, hint: str, count: Expr) -> Iterator[Expr]:
        """Open a loop whose iterations are shared out among the tasks."""
        with self.for_(hint, *self.share(count, TASK, self.tasks)) as number:
            yield number

    @contextmanager
    def stepped_for(self, hint: str, start: Expr, stop: Expr, step: int) -> Iterator[Expr]:
        counter = self.variable(hint, start)
        with self.while_(counter < stop):
            yield counter
            self.assign(counter, counter + step)

    @cached_property
    def module(self) -> Module:
        parameters = tuple((Parameter("values", name), variable) for name, variable in self._parameters.items())
        return Module(self.name, parameters, (Function("compute", tuple(self._statements)),))

    def dump(self, stage: str, target: Target | None = None) -> str:
        """Return the routine as text at the stage "loops", "llvm" or "asm", as `Program.dump` does a kernel."""
        return CPU.dump([self.module], stage, target or host.target())

    def bind(self, target: Target, tasks: int, **arguments: Array | int) -> BoundRoutine:
        if "stop" in self._arrays:
            arguments["stop"] = np.zeros(1, np.int64)
        checked = self._checked({"tasks": tasks, **arguments})
        if target not in self._code:
            self._code[target] = loaded(self.module, target)
        return BoundRoutine(*self._code[target], checked)

    def _checked(self, given: dict[str, Array | int]) -> dict[str, Array | int]:
        """Return all the arguments in the order of the parameters. A mismatch is a fault in tcomp, not the user's."""
        arrays = {name: array for name, array in given.items() if isinstance(array, np.ndarray)}
        numbers = {name: number for name, number in given.items() if isinstance(number, int)}
        for name in arrays.keys() & self._arrays.keys():
            for length, found in zip(self._arrays[name].shape, arrays[name].shape, strict=False):
                if isinstance(length, Variable):
                    numbers.setdefault(length.name.removeprefix("given."), found)
        if odd := (arrays.keys() ^ self._arrays.keys()) | ({*arrays, *numbers} ^ self._parameters.keys()):
            raise TypeError(f"the routine {self.name} lacks or does not take {', '.join(sorted(odd))}")
        for name, (dtype, lengths, stride) in self._arrays.items():
            array, shape = arrays[name], tuple(_evaluated(length, numbers) for length in lengths)
            is_strided = stride > 1 and array.size > 1
            is_laid_out = array.strides == (stride * array.itemsize,) if is_strided else array.flags.c_contiguous
            if array.dtype != dtype or array.shape != shape or not (is_laid_out and array.flags.aligned):
                raise TypeError(
                    f"the routine {self.name} takes {name} as {dtype}, of shape {shape} with a stride of {stride}, "
                    f"not as {array.dtype}, of shape {array.shape} with strides of {array.strides} bytes"
                )
        return {name: arrays[name] if name in arrays else numbers[name] for name in self._parameters}


def _evaluated(length: Expr | int, numbers: Mapping[str, int]) -> int:
    match length:
        case Binary(_, operation, left, right):
            return int(_OPERATORS[operation](_evaluated(left, numbers), _evaluated(right, numbers)))
        case Variable(_, name):
            return numbers[name.removeprefix("given.")]
        case Constant(_, int(number)) | int(number):
            return number
    raise AssertionError(length)


class BoundRoutine:
    """A routine's machine code with its arguments, which it keeps alive. The arrays may be changed only in place."""

    def __init__(self, artifact: Artifact, code: Deferred[LoadedCode], arguments: dict[str, Array | int]) -> None:
        self._code, self._arguments = code, arguments
        words = [value if isinstance(value, int) else address(value) for value in arguments.values()]
        self._words = (ctypes.c_int64 * len(words))(*words)
        symbol, place, tasks = artifact.phases[0][1], ctypes.addressof(self._words), words[0]
        self._on = cache(lambda threads: pool.prepared(code.result().address(symbol), place, tasks, threads))
        self._stop = arguments.get("stop")

    def __call__(self, threads: int = 1) -> None:
        if not isinstance(self._stop, np.ndarray):
            self._on(threads)()
        elif run_watched(self._on(threads), self._stop):
            self._stop = None  # The routine is quick, so later calls need not watch for an interrupt.
