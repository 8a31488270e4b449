"""Generates the C code that runs one kernel, as `runtime.launch` does in Python."""

from collections.abc import Iterator

from tcomp.export.c_sparse import packed
from tcomp.export.c_text import State, block, c_type, comment, rearrange, volume
from tcomp.export.schema import Argument, Kernel, Operand
from tcomp.ir.nest import index_of
from tcomp.ir.parameters import TASK_BUFFERS, Parameter, Role, TaskBuffers

_WRITTEN = ("result", "result_coordinates", "entries", *TASK_BUFFERS)

# The passes that combine a result's repeated entries. An extremum starts from any one of them, and keeps NaN.
_MERGES = {
    "sum": ["{0} += {1};"],
    "amax": ["{0} = {1};", "if (!({1} <= {0}) && ({0} <= 0 || {0} > 0)) {0} = {1};"],
    "amin": ["{0} = {1};", "if (!({1} >= {0}) && ({0} <= 0 || {0} > 0)) {0} = {1};"],
}


class _Count(str):
    """A size as a C expression. A product saturates, so a size that overflows is refused when it is allocated."""

    def __add__(self, other: object) -> "_Count":
        return _Count(f"({self} + {other})")

    def __sub__(self, other: int) -> "_Count":
        return _Count(f"({self} - {other})")

    def __mul__(self, other: object) -> "_Count":
        return _Count(f"tc_times({self}, {other})")

    def __rshift__(self, other: int) -> "_Count":
        return _Count(f"({self} >> {other})")


class CLaunch:
    """Writes one kernel's C declarations and functions. In them, `p` is the program's state and `a` the arguments."""

    def __init__(self, state: State, kernel: Kernel) -> None:
        self.state, self.kernel, self.name = state, kernel, kernel.result.value
        self.symbol = kernel.phases["compute"].removesuffix("_compute")
        self.operands = {operand.name: operand for operand in kernel.operands}
        self.copies = list(dict.fromkeys((found.value, found.format) for found in kernel.operands if found.format))
        self.lengths = {index: state.length(name) for index, name in kernel.lengths.items()}
        result = kernel.result
        self.block = [self.lengths[index] for index in result.block]
        self.block_axes = [result.block.index(index) for index in result.indices if index in result.block]
        self.in_order = self.block_axes == sorted(self.block_axes)

    @property
    def reads_computed_tensor(self) -> bool:
        """Whether a sparse operand is computed by the program, so that each run must pack it and prepare again."""
        return any(value not in self.state.export.inputs for value, _ in self.copies)

    def declarations(self) -> list[str]:
        members = []
        for argument in self.kernel.arguments:
            written = argument.role in _WRITTEN or (argument.role == "values" and self.operands[argument.of].written)
            const = "const " if argument.pointer and not written else ""
            members.append(f"{const}{c_type(argument.type)} {'*' * argument.pointer}{argument.name};")
        return [
            comment(self.kernel.statement),
            *block("typedef struct", members, f" {self.symbol}_arguments;"),
            *(f"void {symbol}(const void *arguments, int64_t task);" for symbol in self.kernel.phases.values()),
            "",
        ]

    def definitions(self) -> list[str]:
        """Write `_prepare`, which sets all that depends on the lengths and packed copies, and `_run`, for each run."""
        type, each = f"{self.symbol}_arguments", self.kernel.tasks.per_thread
        arguments = self.state.field((self.name, "arguments"), type, f"{self.name}_arguments")
        opening = [f"{type} *a = &{arguments};", f"const int64_t tasks = {f'p->team * {each}' if each else 1};"]
        preparation = [line for argument in self.kernel.arguments for line in self._prepare(argument)]
        result = self._sparse_result() if self.kernel.result.sparse else self._dense_result()
        return [
            *self.state.function(
                f"{self.symbol}_prepare", [*opening, "(void)a, (void)tasks;", *self._check_workspace(), *preparation]
            ),
            *self.state.function(f"{self.symbol}_run", [*opening, *self._dense_operands(), *result]),
        ]

    def _check_workspace(self) -> Iterator[str]:
        result = self.kernel.result
        if result.workspace:
            fits = f"{self._volume(result.workspace)} <= {result.workspace_limit}"
            yield f'TC_REQUIRE({fits}, "a row of a sparse result is too long for the exported workspace");'

    def _prepare(self, argument: Argument) -> Iterator[str]:
        place, operand = f"a->{argument.name}", self.operands.get(argument.of)
        cast = f"(const {c_type(argument.type)} *)"
        match argument.role:
            case "length":
                yield f"{place} = {self.lengths[argument.of]};"
            case "tasks":
                yield f"{place} = tasks;"
            case "size" if operand:
                yield f"{place} = {self._packed(operand)}.sizes[{argument.level}];"
            case "pointers" | "coordinates" if operand:
                yield f"{place} = {cast}{self._packed(operand)}.{argument.role}[{argument.level}].data;"
            case "values" if operand and operand.memo:
                rows = f"{self._packed(operand)}.sizes[{len(operand.loops) - 1}] + tasks"
                count = volume([rows, self._volume(operand.block)])
                reserve, memo = self.state.reserve(("memo", operand.memo), f"memo_{operand.memo}", count, argument.type)
                yield from (reserve, f"{place} = {memo};")
            case "values" if operand and operand.format:
                yield f"{place} = {cast}{self._packed(operand)}.values.data;"
            case "starts":
                table = self.state.field((self.name, "starts"), "tc_buffer", f"{self.name}_starts")
                yield from (*self._starts(table), f"{place} = {cast}{table}.data;")
            case role if role in TASK_BUFFERS:
                yield from self._allocate(argument, self._task_buffers(argument))
            case "entries":
                yield from self._allocate(argument, "tasks")
            case _:
                assert argument.role in ("values", "result", "result_coordinates"), argument  # `_run` sets these

    def _starts(self, table: str) -> Iterator[str]:
        tasks = self.kernel.tasks
        rows = self.lengths[index_of(tasks.loop)] if tasks.loop else (*self.block, "1")[0]
        if tasks.operand:
            divided = self._packed(self.operands[tasks.operand])
            yield f"TC_TRY(tc_starts_by_nonzeros(&{table}, &{divided}, tasks, {rows}));"
            return
        yield "tc_guide guide = {NULL, 0};"
        for operand in self.kernel.operands:
            if tasks.loop in operand.loops:
                yield f"tc_keep_larger(&guide, &{self._packed(operand)}, {operand.loops.index(tasks.loop)});"
        yield f"TC_TRY(tc_starts_by_rows(&{table}, guide, tasks, {rows}, {self.state.scratch}));"

    def _task_buffers(self, argument: Argument) -> str:
        kernel = self.kernel
        buffers = TaskBuffers[_Count](
            kernel.tasks.conflict, kernel.result.block, lambda axes: _Count(self._volume(axes))
        )
        return buffers.size(Parameter(argument.role, argument.of, argument.level, argument.layout), _Count("tasks"))

    def _dense_operands(self) -> Iterator[str]:
        for argument in self._arguments("values"):
            operand = self.operands[argument.of]
            if operand.format:
                continue
            array, shape = self.state.value(operand.value), self.state.shape(operand.value)
            yield f'TC_REQUIRE({array} || {volume(shape)} == 0, "{array.removeprefix("p->")} is not set");'
            if list(operand.axes) != sorted(operand.axes) or self.state.element(operand.value) != argument.type:
                reserve, copy = self._buffer(argument, volume(shape))
                yield from (reserve, *rearrange(copy, argument.type, array, shape, operand.axes))
                array = copy
            yield f"a->{argument.name} = {array};"

    def _dense_result(self) -> Iterator[str]:
        array, size, conflict = self.state.value(self.name), volume(self.block), self.kernel.tasks.conflict
        (result,) = self._arguments("result")
        in_place = self.in_order and result.type == self.kernel.type
        yield from [f"a->result = {array};"] if in_place else self._allocate(result, size)
        if conflict == "atomic":
            yield f"tc_clear(a->result, {size}, sizeof *a->result);"
        yield self._run("compute")
        if "merge" in self.kernel.phases:
            yield f"if (tasks > 1) {self._run('merge', '1' if conflict == 'boundary' else 'tasks')}"
        if not in_place:
            yield from rearrange(array, self.kernel.type, "a->result", self.block, self.block_axes)

    def _sparse_result(self) -> Iterator[str]:
        state, (result,), columns = self.state, self._arguments("result"), self._arguments("result_coordinates")
        tensor, lengths = state.value(self.name), ["count", *self.block]
        yield from (self._run("count"), "const int64_t count = tc_scan(a->entries, tasks);")
        yield from self._allocate(result, volume(lengths))
        yield f"tc_clear(a->result, {volume(lengths)}, sizeof *a->result);"
        for column in columns:
            yield from self._allocate(column, "count")
        yield from (self._run("compute"), f"{tensor}.count = count;", f"{tensor}.values = a->result;")
        for column in columns:
            reserve, wide = state.reserve((self.name, column, "wide"), f"{self.name}_{column.of}", "count", "int64")
            yield from (reserve, *rearrange(wide, "int64", f"a->{column.name}", ["count"], [0]))
            yield f"{tensor}.coordinates[{self.kernel.result.indices.index(column.of)}] = {wide};"
        if not (self.kernel.result.canonical and self.in_order):
            yield from self._merged_repeats(result)
        if result.type != self.kernel.type:
            size = volume([f"{tensor}.count", *self.block])
            reserve, narrow = state.reserve((self.name, "narrow"), f"{self.name}_narrow", size, self.kernel.type)
            totals = f"((const {c_type(result.type)} *){tensor}.values)"
            yield from (reserve, *rearrange(narrow, self.kernel.type, totals, [size], [0]))
            yield f"{tensor}.values = {narrow};"

    def _merged_repeats(self, result: Argument) -> Iterator[str]:
        state, tensor, lengths = self.state, self.state.value(self.name), ["count", *self.block]
        yield f"const int64_t shape[] = {{{', '.join(state.shape(self.name))}}}, *places;"
        yield f"TC_TRY(tc_merge_repeats(&{tensor}, shape, &places, {state.scratch}));"
        size = volume([f"{tensor}.count", *self.block])
        reserve, sums = state.reserve((self.name, "sums"), f"{self.name}_sums", size, result.type)
        yield from (reserve, f"tc_clear({sums}, {size}, sizeof *a->result);", f"{tensor}.values = {sums};")
        axes = [0, *(1 + axis for axis in self.block_axes)]
        for merge in _MERGES[state.export.extrema.get(self.name, "sum")]:
            yield from rearrange(sums, result.type, "a->result", lengths, axes, "places[x0]", merge)

    def _arguments(self, role: Role) -> list[Argument]:
        return [argument for argument in self.kernel.arguments if argument.role == role]

    def _run(self, phase: str, tasks: str = "tasks") -> str:
        return f"tc_run({self.kernel.phases[phase]}, a, {tasks}, p->team);"

    def _volume(self, indices: tuple[str, ...]) -> str:
        return volume([self.lengths[index] for index in indices])

    def _packed(self, operand: Operand) -> str:
        assert operand.format
        return packed(self.state, operand.value, operand.format)

    def _buffer(self, argument: Argument, count: str) -> tuple[str, str]:
        return self.state.reserve((self.name, argument), f"{self.name}_{argument.name}", count, argument.type)

    def _allocate(self, argument: Argument, count: str) -> list[str]:
        """Point an argument at a buffer of its own."""
        reserve, pointer = self._buffer(argument, count)
        return [reserve, f"a->{argument.name} = {pointer};"]
