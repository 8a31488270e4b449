"""Generates the C code that packs sparse values, and that gives a packed operand new values."""

from collections.abc import Iterator, Sequence

import numpy as np

from tcomp.export.c_text import State, all_finite, block, c_type, rearrange, volume
from tcomp.export.schema import Format
from tcomp.tensor.storage import loadable


def packed(state: State, value: str, format: Format) -> str:
    return state.field((value, format), "tc_packed", f"{value}_packed")


def pack_computed(state: State, value: str, format: Format) -> list[str]:
    """Pack a value that a kernel or a call made. Its pattern may differ at each run."""
    lines = [*_layout(state, value, format), f"tc_sparse tensor = {state.value(value)};"]
    lines += _in_block_order(state, value, format, "tensor.values", "tensor.count")
    size = _entry_bytes(state, value) if format.value_type else "0"
    lines.append(f"TC_TRY(tc_pack(&{packed(state, value, format)}, &format, &tensor, shape, {size}, {state.scratch}));")
    return block("", lines)


class CSparseInput:
    """Writes the code for a sparse operand. Its pattern is packed once, and its values whenever they change."""

    def __init__(self, state: State, name: str, formats: Sequence[Format]) -> None:
        self.state, self.name, self.formats, self.value = state, name, formats, state.export.values[name]
        self.count = state.field((name, "count"), "int64_t", f"{name}_count")
        self.given_type = loadable(self.value.type)  # A pinned operand may store a narrower one.

    def function(self, verb: str) -> str:
        return f"{self.state.type_name}_{verb}_{self.state.label(self.name)}"

    def definitions(self, after_filling: Sequence[str]) -> list[str]:
        """Write `_fill`, which takes values of the stored type, and `_assign` and `_update`, which take the given."""
        state, given = self.state, f"const {c_type(self.given_type)} *values"
        update = [state.require_ready, f"return {self.function('assign')}(p, values);"]
        return [
            *state.function(self.function("fill"), [*self._fill(), *after_filling], "const void *values"),
            *state.function(self.function("assign"), self._assign(), given),
            *block(f"static inline tc_error {self.function('update')}({state.type_name} *p, {given})", update, "\n"),
        ]

    def pack(self) -> list[str]:
        state, lines = self.state, [f"tc_sparse tensor = {self.state.value(self.name)};"]
        fill = f"{self.function('fill')}(p, tensor.values)"
        if matrix := state.matrix(self.name):
            room, given = state.field("listed", "tc_buffer", "listed"), c_type(self.given_type)
            listing = (
                f"tc_list_matrix(&tensor, &{matrix}, {', '.join(state.shape(self.name))}, sizeof({given}), &{room})"
            )
            lines.append(f"if ({matrix}.pointers) TC_TRY({listing});")
            fill = f"{matrix}.pointers ? {self.function('assign')}(p, (const {given} *)tensor.values) : {fill}"
        for format in self.formats:
            copy = packed(state, self.name, format)
            packing = (
                f"tc_pack_pattern(&{copy}, &{self._sources(format)}, &format, tensor, shape, {state.scratch})"
                if format.value_type
                else f"tc_pack(&{copy}, &format, &tensor, shape, 0, {state.scratch})"
            )
            lines += block("", [*_layout(state, self.name, format), f"TC_TRY({packing});"])
        lines += [f"{self.count} = tensor.count;", f"TC_TRY({fill});"]
        return block("", [*lines, f"tc_free(&{room});"] if matrix else lines)

    def _sources(self, format: Format) -> str:
        return self.state.field((self.name, format, "sources"), "tc_buffer", f"{self.name}_sources")

    def _require_values(self, size: str) -> str:
        return f'TC_REQUIRE(values || {size} == 0, "a sparse tensor lacks its values");'

    def _fill(self) -> Iterator[str]:
        state, size = self.state, _entry_bytes(self.state, self.name)
        if not (holders := [format for format in self.formats if format.value_type]):
            yield "(void)p, (void)values;"
            return
        yield self._require_values(volume([self.count, size]))
        for format in holders:
            copy, sources = packed(state, self.name, format), self._sources(format)
            arranged = _in_block_order(state, self.name, format, "arranged", self.count)
            fill = (
                f"TC_TRY(tc_fill(&{copy}, &{sources}, {'arranged' if arranged else 'values'}, {self.count}, {size}));"
            )
            yield from block("", ["const void *arranged = values;", *arranged, fill]) if arranged else [fill]

    def _assign(self) -> Iterator[str]:
        """Narrow the values to the stored type. All are checked first, so a refusal leaves the earlier ones."""
        state, stored, fill = self.state, self.value.stored_type, self.function("fill")
        if stored == self.given_type:
            yield f"TC_TRY({fill}(p, values));"
            return
        size = volume([self.count, *(state.shape(self.name)[axis] for axis in self.value.block_axes)])
        rule = f"fit in {c_type(stored)}" if stored else "all be 1"
        refusal = f'"{state.label(self.name)} is pinned, so its values must {rule}"'
        yield self._require_values(size)
        if stored == "float32":
            fits = "tc_fits_float32(values[at])"
        else:
            least, most = (0, np.iinfo(stored).max) if stored else (1, 1)
            fits = f"tc_is_whole((double)values[at], {least}, {most})"
            yield f"TC_REQUIRE({all_finite('values', self.given_type, [size])}, {refusal});"
        yield f"for (int64_t at = 0; at < {size}; at++) TC_REQUIRE({fits}, {refusal});"
        if stored:
            reserve, narrow = state.reserve((self.name, "narrow"), f"{self.name}_narrow", size, stored)
            yield from (reserve, *rearrange(narrow, stored, "values", [size], [0]), f"TC_TRY({fill}(p, {narrow}));")


def _layout(state: State, value: str, format: Format) -> list[str]:
    """Declare `format` and `shape`."""
    levels = [
        f"{{TC_{level.kind.upper()}, {level.axis}, {level.shift}, {level.bits}, sizeof({c_type(level.type)})}},"
        for level in format.levels
    ]
    pointers = f"sizeof({c_type(format.pointer_type)}), {format.pointer_type.upper()}_MAX"
    head = f"{len(levels)}, {pointers}, {format.z_order:d}, {format.by_length:d},"
    shape = f"const int64_t shape[] = {{{', '.join(state.shape(value))}}};"
    return [*block("static const tc_format format =", [head, *block("", levels)], ";"), shape]


def _entry_bytes(state: State, value: str) -> str:
    shape, axes = state.shape(value), state.export.values[value].block_axes
    return volume([*(shape[axis] for axis in axes), f"sizeof({c_type(state.element(value))})"])


def _in_block_order(state: State, value: str, format: Format, pointer: str, count: str) -> list[str]:
    """If the format transposes the block under each entry, point `pointer` at a transposed copy of its values."""
    shape, dtype, axes = state.shape(value), state.element(value), sorted(format.block_axes)
    if list(format.block_axes) == axes:
        return []
    lengths = [count, *(shape[axis] for axis in axes)]
    reserve, copy = state.reserve((value, format, "values"), f"{value}_values", volume(lengths), dtype)
    order = [0, *(1 + axes.index(axis) for axis in format.block_axes)]
    loops = rearrange(copy, dtype, f"((const {c_type(dtype)} *){pointer})", lengths, order)
    return [reserve, *loops, f"{pointer} = {copy};"]
