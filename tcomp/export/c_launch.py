"""C that runs one kernel, as `runtime.launch` does in Python."""

from collections.abc import Iterator

from tcomp.export.c_text import State, block, c_type, comment, rearrange, volume
from tcomp.export.model import length_names, workspace_limit
from tcomp.export.names import c_identifier, unused
from tcomp.ir.instructions import Launch
from tcomp.ir.levels import Format
from tcomp.ir.loops import Module
from tcomp.ir.nest import TASK_PADDING, Operand, Parameter, index_of

_WRITTEN = ("result", "result_coordinates", "entries", "spare", "scratch", "workspace", "marks")
_BY_LEVEL = ("pointers", "coordinates", "size", "marks")


def argument_names(module: Module) -> list[str]:
    names: list[str] = []
    for parameter, _ in module.parameters:
        parts = [parameter.role, parameter.owner, str(parameter.depth) if parameter.role in _BY_LEVEL else ""]
        names.append(unused(c_identifier("_".join(filter(None, parts))), names))
    return names


def packed(state: State, source: str, format: Format) -> str:
    return state.field((source, format), "tc_packed", f"{source}_packed")


def pack(state: State, source: str, format: Format) -> list[str]:
    shape, dtype, axes = state.shape(source), state.element(source), sorted(format.block)
    levels = [
        f"{{TC_{level.kind.name}, {', '.join(map(str, level.digit))}, sizeof({c_type(level.width)})}},"
        for level in format.levels
    ]
    pointers = f"sizeof({c_type(format.pointer_width)}), {format.pointer_width.upper()}_MAX"
    head = f"{len(levels)}, {pointers}, {format.z_order:d}, {format.by_length:d},"
    lines = block("static const tc_format format =", [head, *block("", levels)], ";")
    lines += [f"const int64_t shape[] = {{{', '.join(shape)}}};", f"tc_sparse tensor = {state.value(source)};"]
    if list(format.block) != axes:
        lengths = ["tensor.count", *(shape[axis] for axis in axes)]
        reserve, values = state.reserve((source, format, "values"), f"{source}_values", volume(lengths), dtype)
        order = [0, *(1 + axes.index(axis) for axis in format.block)]
        lines += [reserve, *rearrange(values, dtype, f"((const {c_type(dtype)} *)tensor.values)", lengths, order)]
        lines.append(f"tensor.values = {values};")
    size = volume([*(shape[axis] for axis in axes), f"sizeof({c_type(dtype)})"]) if format.value_type else "0"
    lines.append(
        f"TC_TRY(tc_pack(&{packed(state, source, format)}, &format, &tensor, shape, {size}, {state.scratch}));"
    )
    return block("", lines)


class CLaunch:
    """In the code, `p` is the program's state and `a` the kernel's arguments."""

    def __init__(self, state: State, launch: Launch, module: Module) -> None:
        self.state, self.launch, self.module, self.kernel = state, launch, module, launch.kernel
        self.name, self.phases = launch.value.name, dict(state.export.artifacts[launch.value.name].phases)
        self.symbol = self.phases["compute"].removesuffix("_compute")
        self.names = dict(zip((parameter for parameter, _ in module.parameters), argument_names(module), strict=True))
        self.operands = {operand.name: operand for operand in (*self.kernel.operands, *self.kernel.saves)}
        self.copies = list(
            dict.fromkeys((found.source, found.format) for found in self.operands.values() if found.format)
        )
        self.lengths = {
            index: state.length(name) for index, name in length_names(launch.value, state.export.axes).items()
        }
        self.block = [self.lengths[index] for index in self.kernel.result.block]
        dense = [index for index in launch.value.indices if index in self.kernel.result.block]
        self.block_axes = [self.kernel.result.block.index(index) for index in dense]
        self.in_order = self.block_axes == sorted(self.block_axes)
        each = state.export.tasks_per_thread(launch)
        self.tasks = f"p->team * {each}" if each else "1"
        self.arguments = state.field((self.name, "arguments"), f"{self.symbol}_arguments", f"{self.name}_arguments")

    def declarations(self) -> list[str]:
        members = []
        for parameter, variable in self.module.parameters:
            saved = any(parameter.owner == save.name for save in self.kernel.saves)
            const = "const " if variable.type.pointer and parameter.role not in _WRITTEN and not saved else ""
            members.append(f"{const}{c_type(variable.type.name)} {'*' * variable.type.pointer}{self.names[parameter]};")
        return [
            comment(str(self.launch.value)),
            *block("typedef struct", members, f" {self.symbol}_arguments;"),
            *(f"void {symbol}(const void *arguments, int64_t task);" for symbol in self.phases.values()),
            "",
        ]

    def definitions(self) -> list[str]:
        """One function for all that follows from the lengths and the packed copies, and one for each run."""
        opening = [f"{self.symbol}_arguments *a = &{self.arguments};", f"const int64_t tasks = {self.tasks};"]
        result = self._sparse_result() if self.kernel.result.sparse else self._dense_result()
        return [
            *self.state.function(f"{self.symbol}_prepare", [*opening, "(void)a, (void)tasks;", *self._prepare()]),
            *self.state.function(f"{self.symbol}_run", [*opening, *self._dense_operands(), *result]),
        ]

    def _prepare(self) -> Iterator[str]:
        if scattered := self.kernel.result.scattered:
            fits = f"{self._volume(scattered)} <= {workspace_limit(self.kernel)}"
            yield f'TC_REQUIRE({fits}, "a row of a sparse result is too long for the exported workspace");'
        for parameter, variable in self.module.parameters:
            argument, operand = f"a->{self.names[parameter]}", self.operands.get(parameter.owner)
            cast = f"(const {c_type(variable.type.name)} *)"
            match parameter.role:
                case "length":
                    yield f"{argument} = {self.lengths[parameter.owner]};"
                case "tasks":
                    yield f"{argument} = tasks;"
                case "size" if operand:
                    yield f"{argument} = {self._packed(operand)}.sizes[{parameter.depth}];"
                case "pointers" | "coordinates" if operand:
                    yield f"{argument} = {cast}{self._packed(operand)}.{parameter.role}[{parameter.depth}].data;"
                case "values" if operand and operand.memo:
                    rows = f"{self._packed(operand)}.sizes[{len(operand.levels) - 1}] + tasks"
                    count = volume([rows, self._volume(operand.block)])
                    yield from self._give(parameter, count, self.kernel.dtype, memo=operand.memo)
                case "values" if operand and operand.format:
                    yield f"{argument} = {cast}{self._packed(operand)}.values.data;"
                case "starts":
                    table = self.state.field((self.name, "starts"), "tc_buffer", f"{self.name}_starts")
                    yield from (*self._starts(table), f"{argument} = {cast}{table}.data;")
                case "spare" | "scratch" | "workspace" | "marks":
                    yield from self._give(parameter, self._task_buffers(parameter), variable.type.name)
                case "entries":
                    yield from self._give(parameter, "tasks", "int64")
                case _:
                    assert parameter.role in ("values", "result", "result_coordinates"), parameter  # given by each run

    def _starts(self, table: str) -> Iterator[str]:
        tasks = self.kernel.tasks
        rows = self.lengths[index_of(tasks.loop)] if tasks.loop else (*self.block, "1")[0]
        if tasks.operand:
            yield f"TC_TRY(tc_starts_by_nonzeros(&{table}, &{self._packed(self.operands[tasks.operand])}, tasks, {rows}));"
            return
        yield "tc_guide guide = {NULL, 0};"
        for operand in self.kernel.operands:
            if tasks.loop in operand.loops:
                yield f"tc_keep_larger(&guide, &{self._packed(operand)}, {operand.loops.index(tasks.loop)});"
        yield f"TC_TRY(tc_starts_by_rows(&{table}, guide, tasks, {rows}, {self.state.scratch}));"

    def _task_buffers(self, parameter: Parameter) -> str:
        tasks, size = "tasks", self._volume(parameter.indices)
        if parameter.role == "spare":
            private = self.kernel.tasks.conflict == "private"
            tasks, size = ("tasks - 1", volume(self.block)) if private else (tasks, volume(self.block[1:]))
        elif parameter.role == "marks":
            size = f"({size} >> {6 * (parameter.depth + 1)}) + 1"
        return volume([tasks, f"tc_round_up({size}, {TASK_PADDING})"])

    def _dense_operands(self) -> Iterator[str]:
        for operand in self.kernel.operands:
            if operand.format or (parameter := Parameter("values", operand.name)) not in self.names:
                continue
            source, shape = self.state.value(operand.source), self.state.shape(operand.source)
            yield f'TC_REQUIRE({source} || {volume(shape)} == 0, "{source.removeprefix("p->")} is not set");'
            if list(operand.axes) != sorted(operand.axes) or self.state.element(operand.source) != self.kernel.dtype:
                reserve, copy = self._buffer(parameter, volume(shape), self.kernel.dtype)
                yield from (reserve, *rearrange(copy, self.kernel.dtype, source, shape, operand.axes))
                source = copy
            yield f"a->{self.names[parameter]} = {source};"

    def _dense_result(self) -> Iterator[str]:
        result, dtype, conflict = self.state.value(self.name), self.kernel.dtype, self.kernel.tasks.conflict
        size = volume(self.block)
        yield from [f"a->result = {result};"] if self.in_order else self._give(Parameter("result"), size, dtype)
        if conflict == "atomic":
            yield f"tc_clear(a->result, {size}, sizeof *a->result);"
        yield self._run("compute")
        if "merge" in self.phases:
            yield f"if (tasks > 1) {self._run('merge', '1' if conflict == 'boundary' else 'tasks')}"
        if not self.in_order:
            yield from rearrange(result, dtype, "a->result", self.block, self.block_axes)

    def _sparse_result(self) -> Iterator[str]:
        state, dtype, result = self.state, self.kernel.dtype, self.kernel.result
        tensor, lengths = state.value(self.name), ["count", *self.block]
        yield from (self._run("count"), "const int64_t count = tc_scan(a->entries, tasks);")
        yield from self._give(Parameter("result"), volume(lengths), dtype)
        yield f"tc_clear(a->result, {volume(lengths)}, sizeof *a->result);"
        columns = [Parameter("result_coordinates", index) for index in result.sparse]
        for column, width in zip(columns, result.widths, strict=True):
            yield from self._give(column, "count", width)
        yield from (self._run("compute"), f"{tensor}.count = count;", f"{tensor}.values = a->result;")
        for column in columns:
            reserve, wide = state.reserve((self.name, column, "wide"), f"{self.name}_{column.owner}", "count", "int64")
            yield from (reserve, *rearrange(wide, "int64", f"a->{self.names[column]}", ["count"], [0]))
            yield f"{tensor}.coordinates[{self.launch.value.indices.index(column.owner)}] = {wide};"
        if result.canonical and self.in_order:
            return
        yield f"const int64_t shape[] = {{{', '.join(state.shape(self.name))}}}, *places;"
        yield f"TC_TRY(tc_merge_repeats(&{tensor}, shape, &places, {state.scratch}));"
        size = volume([f"{tensor}.count", *self.block])
        reserve, sums = state.reserve((self.name, "sums"), f"{self.name}_sums", size, dtype)
        yield from (reserve, f"tc_clear({sums}, {size}, sizeof *a->result);", f"{tensor}.values = {sums};")
        yield from rearrange(sums, dtype, "a->result", lengths, [0, *(1 + x for x in self.block_axes)], "places[x0]")

    def _run(self, phase: str, tasks: str = "tasks") -> str:
        return f"tc_run({self.phases[phase]}, a, {tasks}, p->team);"

    def _volume(self, indices: tuple[str, ...]) -> str:
        return volume([self.lengths[index] for index in indices])

    def _packed(self, operand: Operand) -> str:
        assert operand.format
        return packed(self.state, operand.source, operand.format)

    def _buffer(self, parameter: Parameter, count: str, dtype: str) -> tuple[str, str]:
        return self.state.reserve((self.name, parameter), f"{self.name}_{self.names[parameter]}", count, dtype)

    def _give(self, parameter: Parameter, count: str, dtype: str, memo: str | None = None) -> list[str]:
        """Point an argument at a buffer of its own, or at a memo's, which kernels share."""
        reserve, pointer = (
            self.state.reserve(("memo", memo), f"memo_{memo}", count, dtype)
            if memo
            else self._buffer(parameter, count, dtype)
        )
        return [reserve, f"a->{self.names[parameter]} = {pointer};"]
