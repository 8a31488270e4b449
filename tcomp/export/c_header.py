"""A program's C header: its kernels, a struct for its operands, and an entry point for each stretch between calls."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import resources

from tcomp.export import restore
from tcomp.export.c_launch import CLaunch
from tcomp.export.c_sparse import CSparseInput, pack_computed, packed
from tcomp.export.c_text import State, all_finite, block, comment, is_nonnegative, string, volume
from tcomp.export.schema import Effort, Export, Format
from tcomp.ir.instructions import AFFORDABLE_CYCLES, lost_digits
from tcomp.runtime.targets import features_of, is_windows

# These are the x86 features that both GCC and Clang can test for at run time.
_AVX512 = (f"avx512{part}" for part in ("f", "bw", "cd", "dq", "vl", "ifma", "vbmi", "vbmi2", "vnni", "vpopcntdq"))
_TESTABLE = ("sse4.2", "sse4a", "popcnt", "avx", "avx2", "fma", "bmi", "bmi2", *_AVX512, "gfni")


def support_header() -> str:
    return resources.files("tcomp.export").joinpath("tcomp.h").read_text(encoding="utf-8")


def header(export: Export) -> str:
    program = _CProgram(export)
    lines = [
        *map(comment, _usage(program)),
        f"#ifndef TCOMP_{export.name}_INCLUDED\n#define TCOMP_{export.name}_INCLUDED\n",
        '#include "tcomp.h"',
        "#ifndef TC_SUPPORT_2_INCLUDED",
        '#error "tcomp.h is older than this header; use the copy from the newest export, which serves them all"',
        "#endif\n",
        *program.lines(),
        "#endif\n",
    ]
    return "\n".join(line.rstrip(" ") for line in lines)


class _CProgram:
    """Writes the struct and the functions of an export, or of a program that one of its checks runs."""

    def __init__(self, export: Export) -> None:
        self.export, self.state = export, State(export)
        self.launches = {kernel.result.value: CLaunch(self.state, kernel) for kernel in export.kernels}
        self.as_written = {
            name: _CProgram(check.as_written) for name, check in export.checks.items() if check.as_written
        }
        self.sparse_inputs = {
            name: CSparseInput(self.state, name, formats) for name in export.inputs if (formats := self._formats(name))
        }

    def lines(self) -> list[str]:
        state, launches = self.state, self.launches.values()
        code = [line for launch in launches for line in launch.definitions()]
        for name, operand in self.sparse_inputs.items():
            code += operand.definitions(list(self._refill_checks(name)))
        code += state.function(f"{state.type_name}_prepare", [*_requirements(state), *self._prepare()])
        code += self._entry_points()
        release = f"static inline void {state.type_name}_release({state.type_name} *p)"
        code += block(release, [*state.releases, "p->ready = 0;"], "\n")
        warns = any(check.margin for check in self.export.checks.values())
        members = [
            "int threads;  // 0 for as many as OpenMP would use",
            *state.public,
            *(["tc_error warning;  // what a run returns if its results are complete but have lost digits"] * warns),
            "",
            "// The rest is private.",
            "int64_t team, ready;",
            *state.private,
        ]
        return [
            *(line for program in self.as_written.values() for line in program.lines()),
            "TC_BEGIN_C\n",
            *(line for launch in launches for line in launch.declarations()),
            "TC_END_C\n",
            *block("typedef struct", members, f" {state.type_name};\n"),
            *code,
        ]

    def _formats(self, input: str) -> list[Format]:
        """The formats that `prepare` packs an input in. If a check reads it, the first holds its values as given."""
        formats = [format for launch in self.launches.values() for name, format in launch.copies if name == input]
        readers = (program.sparse_inputs.get(input) for program in self.as_written.values())
        if reader := next(filter(None, readers), None):
            value = self.export.values[input]
            as_given = partial(replace, block_axes=value.block_axes, value_type=value.stored_type)
            suitable = (format for format in formats if format == as_given(format))
            formats.insert(0, next(suitable, as_given(reader.formats[0])))
        return list(dict.fromkeys(formats))

    def _prepare(self) -> Iterator[str]:
        state = self.state
        yield "p->team = tc_team(p->threads);"
        for value, program in self.as_written.items():
            yield f"{program.state.type_name}_release(&{self._again(value)});"
        for operand in self.sparse_inputs.values():
            yield from operand.pack()
        for value, length in self.export.measured.items():
            yield from (*self._allocate(value), f"*{state.value(value)} = {state.length(length)};")
        for value, launch in self.launches.items():
            if not launch.kernel.result.sparse:
                yield from self._allocate(value)
            if not launch.reads_computed_tensor:
                yield f"TC_TRY({launch.symbol}_prepare(p));"
        yield from (f"tc_free({state.scratch});", "p->ready = 1;")

    def _allocate(self, value: str) -> list[str]:
        state = self.state
        reserve, array = state.reserve((value, "out"), value, volume(state.shape(value)), state.element(value))
        return [reserve, f"{state.value(value)} = {array};"]

    def _entry_points(self) -> Iterator[str]:
        state, done = self.state, set()
        for entry_point in self.export.entry_points:
            checks = (self.export.checks.get(kernel.result.value) for kernel in entry_point.kernels)
            warns = any(check and check.margin for check in checks)
            body = [*["p->warning = NULL;"] * warns, state.require_ready]
            for launch in (self.launches[kernel.result.value] for kernel in entry_point.kernels):
                for value, format in launch.copies:
                    if value not in self.export.inputs and (value, format) not in done:
                        done.add((value, format))
                        body += pack_computed(state, value, format)
                body += [f"TC_TRY({launch.symbol}_prepare(p));"] if launch.reads_computed_tensor else []
                body.append(f"TC_TRY({launch.symbol}_run(p));")
                body += self._check(launch.name) if launch.name in self.export.checks else []
            yield from state.function(entry_point.function, [*body, *["TC_TRY(p->warning);"] * warns])

    def _check(self, name: str) -> list[str]:
        state, value, field = self.state, self.export.values[name], self.state.value(name)
        lengths = [state.shape(name)[axis] for axis in value.block_axes]
        numbers, lengths = (f"{field}.values", [f"{field}.count", *lengths]) if value.sparse_axes else (field, lengths)
        check, is_finite = self.export.checks[name], all_finite(numbers, value.type, lengths)
        body = [f"return {string(check.refusal)};"] if check.refusal else self._compute_again(name)
        if not check.margin:
            return block(f"if (!{is_finite})", body)
        tests = [
            f"int is_finite = {is_finite};",
            f"int has_cancelled = !{is_nonnegative(state.value(check.margin), value.type)};",
            *block(f"if (!is_finite || (has_cancelled && {self._is_affordable(check.effort)}))", body),
            f"else if (has_cancelled) p->warning = {string(lost_digits(name, value.type))};",
        ]
        return block("", tests)

    def _is_affordable(self, effort: Effort | None) -> str:
        if not effort:
            return "0"
        lengths = (f"(double){self.state.shape(value)[axis]}" for value, axis in effort.axes)
        return f"{' * '.join([repr(effort.cycles), *lengths])} <= {AFFORDABLE_CYCLES:g}"

    def _compute_again(self, name: str) -> Iterator[str]:
        """Run a value's program as written, which is prepared only now, so that finite numbers never pay for it.

        The caller's sparse arrays may be gone by then, so it takes those operands from this program's packed copies.
        """
        state, program, again = self.state, self.as_written[name], self._again(name)
        inner = program.state

        def within(field: str) -> str:
            return f"{again}.{field.removeprefix('p->')}"

        for read in program.export.inputs:
            if read not in self.sparse_inputs:
                yield f"{within(inner.value(read))} = {state.value(read)};"
        setup = [f"{again}.threads = (int)p->team;"]
        setup += [f"{within(inner.length(length))} = {state.length(length)};" for length in program.export.lengths]
        rooms = []
        for read in (read for read in program.sparse_inputs if read in self.sparse_inputs):
            room = state.field((read, "listed"), "tc_buffer", f"{read}_listed")
            source = f"&{self._as_given(read)}, {self.sparse_inputs[read].count}, {len(state.shape(read))}"
            setup.append(f"TC_TRY(tc_list_packed(&{within(inner.value(read))}, {source}, &{room}));")
            rooms.append(room)
        setup += [f"TC_TRY({inner.type_name}_prepare(&{again}));", *(f"tc_free(&{room});" for room in rooms)]
        patterns_last = program.sparse_inputs.keys() <= self.sparse_inputs.keys()
        yield from block(f"if (!{again}.ready)", setup) if patterns_last else setup
        (entry_point,), (result,) = program.export.entry_points, program.export.outputs.values()
        yield f"TC_TRY({entry_point.function}(&{again}));"
        target, computed = state.value(name), within(inner.value(result))
        if self.export.values[name].sparse_axes:
            yield f"{target} = {computed};"
        else:
            yield f"memcpy({target}, {computed}, (size_t){volume(state.shape(name))} * sizeof *{target});"

    def _refill_checks(self, input: str) -> Iterator[str]:
        """Pass an input's new values on to those checks' programs that have packed it."""
        for value, program in self.as_written.items():
            if operand := program.sparse_inputs.get(input):
                again, values = self._again(value), f"{self._as_given(input)}.values.data"
                yield f"if ({again}.ready) TC_TRY({operand.function('fill')}(&{again}, {values}));"

    def _as_given(self, input: str) -> str:
        return packed(self.state, input, self.sparse_inputs[input].formats[0])

    def _again(self, value: str) -> str:
        type = self.as_written[value].state.type_name
        return self.state.field((value, "as written"), type, f"{value}_as_written", f"{type}_release")


def _usage(program: _CProgram) -> Iterator[str]:
    export, state, name = program.export, program.state, program.state.type_name
    needed = f"{export.name}.o" if is_windows(export.target.triple) else f"{export.name}.o and -lm"
    yield f"Generated by tcomp for {export.target.cpu} on {export.target.triple}. Link with {needed}."
    yield from ("", f"  {name} program = {{0}}, *p = &program;", "  set its length_ and in_ fields")
    yield f"  {name}_prepare(p);  packs the sparse operands, and points the out_ fields at memory"
    for entry_point in export.entry_points:
        yield f"  {entry_point.function}(p);"
        yield from (f"      {kernel.statement}" for kernel in entry_point.kernels)
        if call := entry_point.then_call:
            arguments = ", ".join(map(state.value, call.arguments))
            yield f"  your own {state.value(call.result)} = {call.function}({arguments})"
    for operand in program.sparse_inputs.values():
        yield f"  {operand.function('update')}(p, values);  new values for the same entries, before another run"
    yield from (f"  {name}_release(p);", "", "Each function but the last returns NULL, or says what went wrong.")


def _requirements(state: State) -> Iterator[str]:
    yield "p->ready = 0;"
    used = features_of(restore.target(state.export.target))
    for feature in (feature for feature in _TESTABLE if feature in used):
        yield f'TC_REQUIRE(TC_CPU_HAS("{feature}"), "this CPU lacks {feature}, which the exported code uses");'
    for name, length in state.export.lengths.items():
        field = state.length(name)
        holds, wanted = (
            (f"0 <= {field} && {field} <= {length.limit}", f"from 0 to {length.limit}")
            if length.pinned is None
            else (f"{field} == {length.pinned}", length.pinned)
        )
        yield f'TC_REQUIRE({holds}, "{field.removeprefix("p->")} must be {wanted}");'
