"""Runs any export from C: writes a `main` that reads the operands on standard input and prints the results."""

import io
import math
import shutil
import subprocess
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

import tcomp
from tcomp.export.c_text import State, c_type
from tcomp.export.folder import read

STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZED = ["cc", "-std=c99", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
_MAIN = """\
#include <stdio.h>
#include "tcomp_%(name)s.h"
#define CHECK(call) do { tc_error error = call; if (error) { fputs(error, stderr); exit(1); } } while (0)
static void *taken[1000];
static int takings;
static inline void forget(void) {
    while (takings) free(taken[--takings]);
}
static inline void *take(size_t bytes) {
    void *data = taken[takings++] = malloc(bytes);
    if (fread(data, 1, bytes, stdin) != bytes) abort();
    return data;
}
static inline void give(const void *data, int64_t bytes) {
    fwrite(&bytes, sizeof bytes, 1, stdout);
    fwrite(data, 1, (size_t)bytes, stdout);
}
int main(void) {
    static tcomp_%(name)s program, *p = &program;
    %(body)s
    tcomp_%(name)s_release(p);
    forget();
    return 0;
}
"""


@cache
def _builds(compiler, *flags):
    if not shutil.which(compiler):
        return False
    command = [compiler, *flags, "-x", "c", "-", "-o", "/dev/null"]
    return not subprocess.run(command, input=b"int main(void) { return 0; }", capture_output=True).returncode


def require_compiler(compiler="cc", *flags):
    if not _builds(compiler, *flags):
        pytest.skip(f"there is no working {' '.join([compiler, *flags])}")


class Compressed(NamedTuple):
    """A matrix's arrays, which go to C as they are and which nothing has checked."""

    pointers: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]
    macro: str = "TC_CSR"
    base: int = 0


class CProgram:
    """`returned` has what each of the program's calls gives, in order. Everything runs twice."""

    def __init__(self, folder, operands, returned=(), threads=3):
        self.folder, self.export, self.returned, self.runs = folder, read(folder).export, returned, 0
        self.state, self.lines, self.input, self.lengths = State(self.export), [f"p->threads = {threads};"], b"", {}
        self.prepare(operands)
        self._run_entry_points(operands)
        self.then(operands)

    def prepare(self, operands):
        """The arrays are freed afterwards, as a caller may do."""
        for name in self.export.inputs:
            self.lengths |= dict(zip(self.export.values[name].shape, _shape(operands[name]), strict=True))
            self._set(name, operands[name])
        self.lines += [f"{self.state.length(name)} = {length};" for name, length in self.lengths.items()]
        self.lines += [f"CHECK({self.state.type_name}_prepare(p));", "forget();"]
        return self

    def then(self, operands=(), **updates):
        """Add a run, with these dense operands and these new values for sparse ones."""
        for name, values in updates.items():
            self.lines.append(f"CHECK({self.state.type_name}_update_{name}(p, {self._take(values)}));")
        self._run_entry_points(operands)
        for value in self.export.outputs.values():
            self._print(value)
        self.runs += 1
        return self

    def _run_entry_points(self, operands):
        for name in self.export.inputs:
            if name in operands and not self.export.values[name].sparse_axes:
                self._set(name, operands[name])
        for entry_point, result in zip(self.export.entry_points, [*self.returned, None], strict=True):
            self.lines.append(f"CHECK({entry_point.function}(p));")
            if entry_point.then_call:
                self._set(entry_point.then_call.result, result)

    def run(self, *how, **named):
        return self.every_run(*how, **named)[-1]

    def every_run(self, compiler=("cc", "-std=c99"), runner=()):
        name = self.export.name
        (self.folder / "driver.c").write_text(_MAIN % {"name": name, "body": "\n    ".join(self.lines)})
        subprocess.run(
            [*compiler, *STRICT, "driver.c", f"{name}.o", "-o", "driver", "-lm"], cwd=self.folder, check=True
        )
        done = subprocess.run([*runner, self.folder / "driver"], input=self.input, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"exit {done.returncode}: {done.stderr.decode()}")
        output = io.BytesIO(done.stdout)
        outputs = self.export.outputs.items()
        return [{name: self._read(value, output) for name, value in outputs} for _ in range(self.runs)]

    def _set(self, value, operand):
        field, element = self.state.value(value), self.state.element(value)
        if not self.export.values[value].sparse_axes:
            return self._point(field, np.asarray(operand, element))
        if isinstance(operand, Compressed):
            matrix, arrays = self.state.matrix(value), [f"array{len(self.lines)}_{place}" for place in range(3)]
            for name, array in zip(arrays, operand, strict=False):
                self._point(f"const {c_type(array.dtype.name)} *{name}", array)
            self.lines.append(f"{matrix} = {operand.macro}({len(operand.values)}, {', '.join(arrays)});")
            return self.lines.append(f"{matrix}.base = {operand.base};")
        if not isinstance(operand, tuple):
            tensor = tcomp.SparseTensor.from_sparse(operand)
            operand = tensor.coords[:, ::-1], tensor.values[::-1], tensor.shape  # any order must do
        coords, values, _ = operand
        self.lines.append(f"{field}.count = {len(values)};")
        for axis, column in enumerate(coords):
            self._point(f"{field}.coordinates[{axis}]", np.asarray(column, np.int64))
        self._point(f"{field}.values", np.asarray(values, element))

    def _point(self, field, array):
        self.lines.append(f"{field} = {self._take(array)};")

    def _take(self, array):
        self.input += array.tobytes()
        return f"({c_type(array.dtype.name)} *)take({array.nbytes})"

    def _block(self, value):
        described = self.export.values[value]
        return [self.lengths[described.shape[axis]] for axis in described.block_axes]

    def _print(self, value):
        field, described = self.state.value(value), self.export.values[value]
        size = math.prod(self._block(value)) * np.dtype(self.state.element(value)).itemsize
        for axis in described.sparse_axes:
            self.lines.append(f"give({field}.coordinates[{axis}], {field}.count * 8);")
        self.lines.append(
            f"give({field}.values, {field}.count * {size});" if described.sparse_axes else f"give({field}, {size});"
        )

    def _read(self, value, output):
        def array(dtype):
            return np.frombuffer(output.read(int(np.frombuffer(output.read(8), np.int64)[0])), dtype)

        described, block = self.export.values[value], self._block(value)
        columns = {axis: array(np.int64) for axis in described.sparse_axes}
        values = array(self.state.element(value))
        if not columns:
            return values.reshape(block)
        count = len(columns[described.sparse_axes[0]])
        entry, *within = np.indices([count, *block]).reshape(1 + len(block), -1)
        coords = {axis: column[entry] for axis, column in columns.items()}
        coords |= dict(zip(described.block_axes, within, strict=True))
        shape = [self.lengths[name] for name in described.shape]
        tensor = tcomp.SparseTensor([coords[axis] for axis in range(len(shape))], values, shape)
        assert tensor.nnz == len(values), "the result repeats an entry"
        return tensor


def _shape(operand):
    """A sparse operand may be a bare (coords, values, shape), which nothing has checked."""
    return operand[2] if type(operand) is tuple else getattr(operand, "shape", ())
