"""C as text: types, comments, functions, and the fields of the struct that holds a program's state."""

import re
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce

import numpy as np

from tcomp.export.names import c_identifier, unused
from tcomp.export.schema import Export, Value
from tcomp.tensor.storage import loadable

_FLOATS = {"float16": "_Float16", "float32": "float", "float64": "double", "float128": "long double"}
_COMPLEX = {"complex64": "float _Complex", "complex128": "double _Complex", "complex256": "long double _Complex"}


def c_type(dtype: str) -> str:
    return {"bool": "uint8_t", **_FLOATS, **_COMPLEX}.get(dtype, f"{dtype}_t")


def comment(text: str) -> str:
    return "// " + text.encode("ascii", "backslashreplace").decode()


def string(text: str) -> str:
    """Return a C string literal. Escaping question marks keeps them from forming trigraphs."""
    return (
        '"' + re.sub(r'[\\"?]', r"\\\g<0>", " ".join(text.split()).encode("ascii", "backslashreplace").decode()) + '"'
    )


def block(head: str, body: Iterable[str], tail: str = "") -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" if line else "" for line in body), f"}}{tail}"]


def volume(lengths: Sequence[str]) -> str:
    return reduce(lambda left, right: f"tc_times({left}, {right})", lengths) if lengths else "1"


def all_finite(array: str, dtype: str, lengths: Sequence[str]) -> str:
    """Return the C test that an array holds no NaN and no infinity."""
    if np.dtype(dtype).kind not in "fc":
        return "1"
    parts = ["2"] if np.dtype(dtype).kind == "c" else []
    return f"tc_finite_{np.finfo(dtype).dtype.name}({array}, {volume([*lengths, *parts])})"


def is_nonnegative(scalar: str, dtype: str) -> str:
    """Return the C test that a number, or the sum of a complex one's parts, is finite and not negative."""
    parts = f"((const {c_type(np.finfo(dtype).dtype.name)} *){scalar})"
    total = f"{parts}[0] + {parts}[1]" if np.dtype(dtype).kind == "c" else f"*{scalar}"
    return f"({all_finite(scalar, dtype, [])} && {total} >= 0)"


def rearrange(
    target: str,
    dtype: str,
    source: str,
    lengths: Sequence[str],
    axes: Sequence[int],
    row: str | None = None,
    merge: str = "{0} += {1};",
) -> list[str]:
    """Return C loops that copy a row-major block with its `axes` in this order, or `merge` it into a `row`."""

    def offset(order: Iterable[int], first: str | None = None) -> str:
        places = [(first if first and axis == 0 else f"x{axis}", lengths[axis]) for axis in order] or [("0", "")]
        return reduce(lambda above, axis: f"({above}) * {axis[1]} + {axis[0]}", places[1:], places[0][0])

    loops = [f"for (int64_t x{axis} = 0; x{axis} < {lengths[axis]}; x{axis}++)" for axis in axes]
    value = f"({c_type(dtype)}){source}[{offset(range(len(lengths)))}]"
    lines = [*loops, (merge if row else "{0} = {1};").format(f"{target}[{offset(axes, row)}]", value)]
    return ["    " * depth + line for depth, line in enumerate(lines)]


class State:
    """The C struct that `p` points to. Public fields are declared first, and private ones when code first uses them."""

    def __init__(self, export: Export) -> None:
        self.export, self.type_name = export, f"tcomp_{export.name}"
        self.public: list[str] = []
        self.private: list[str] = []
        self.releases: list[str] = []
        self._fields: dict[Hashable, str] = {}
        self._values: dict[str, str] = {}
        for name, length in export.lengths.items():
            note = f"at most {length.limit}" if length.pinned is None else f"must be {length.pinned}"
            self._declare(("length", name), "int64_t ", f"length_{name}", self.public, note)
        for name in export.inputs:
            self._declare_value(name, "in", name, self.public)
        # A call's result takes the place of the version before it, so that the caller can update an array in place.
        for call in export.calls:
            self._declare_value(call.result, "in", call.result.partition("@")[0], self.public)
        named = {value: name for name, value in export.outputs.items()}
        shown = {*named, *(argument for call in export.calls for argument in call.arguments)}
        computed = [*(kernel.result.value for kernel in export.kernels), *export.measured]
        for name in sorted(computed, key=lambda name: name not in named):
            self._declare_value(name, "out", named.get(name, name), self.public if name in shown else self.private)
        for name in export.inputs:
            if (value := export.values[name]).sparse_axes == (0, 1) and not value.block_axes:
                note = f"if set, with values that are {c_type(loadable(value.type))}, it replaces in_{self.label(name)}"
                self._declare(("matrix", name), "tc_matrix ", f"matrix_{self.label(name)}", self.public, note)

    def length(self, name: str) -> str:
        return self._fields["length", name]

    def shape(self, value: str) -> list[str]:
        return [self.length(name) for name in self.export.values[value].shape]

    def value(self, name: str) -> str:
        return self._values[name]

    def label(self, input: str) -> str:
        """Return an input's name as the C caller spells it."""
        return self.value(input).removeprefix("p->in_")

    def matrix(self, input: str) -> str | None:
        """Return the field for an input's CSR or CSC arrays, if it is a sparse matrix."""
        return self._fields.get(("matrix", input))

    def element(self, value: str) -> str:
        return self.export.values[value].stored_type or "uint8"

    def field(self, key: Hashable, type: str, hint: str, free: str | None = None) -> str:
        """Return a private field, declaring it on first use. If it owns memory, the release function frees it."""
        if key not in self._fields:
            self._declare(key, f"{type} ", f"own_{hint}", self.private)
            if free := free or {"tc_buffer": "tc_free", "tc_packed": "tc_free_packed"}.get(type):
                self.releases.append(f"{free}(&{self._fields[key]});")
        return self._fields[key]

    def reserve(self, key: Hashable, hint: str, count: str, dtype: str) -> tuple[str, str]:
        """Return the C statement that makes room in a buffer, and the expression that points to that room."""
        buffer = self.field(key, "tc_buffer", hint)
        return (
            f"TC_TRY(tc_reserve(&{buffer}, {count}, sizeof({c_type(dtype)})));",
            f"(({c_type(dtype)} *){buffer}.data)",
        )

    @property
    def scratch(self) -> str:
        return "&" + self.field("scratch", "tc_buffer", "scratch")

    def function(self, name: str, body: Iterable[str], *parameters: str) -> list[str]:
        head = f"static inline tc_error {name}({', '.join([f'{self.type_name} *p', *parameters])})"
        return [*block(head, [*body, "return NULL;"]), ""]

    @property
    def require_ready(self) -> str:
        return f'TC_REQUIRE(p->ready, "{self.type_name}_prepare has not succeeded");'

    def _declare_value(self, value: str, prefix: str, name: str, section: list[str]) -> None:
        described = self.export.values[value]
        dense = f"{'const ' if prefix == 'in' else ''}{c_type(described.type)} *"
        note = _note(described)
        key = (prefix, name, note) if prefix == "in" else (prefix, value)
        if key not in self._fields:
            self._declare(key, "tc_sparse " if described.sparse_axes else dense, f"{prefix}_{name}", section, note)
        self._values[value] = self._fields[key]

    def _declare(self, key: Hashable, type: str, hint: str, section: list[str], note: str = "") -> None:
        self._fields[key] = unused(f"p->{c_identifier(hint)}", self._fields.values())
        section.append(f"{type}{self._fields[key].removeprefix('p->')};" + (f"  {comment(note)}" if note else ""))


def _note(value: Value) -> str:
    notes = [" x ".join(value.shape) or "one number"]
    if value.sparse_axes:
        stored = value.stored_type
        notes.append(f"values are {c_type(stored)}" if stored else "every value must be 1, and none is read")
        notes += [f"a block over axes {list(value.block_axes)} under each entry"] if value.block_axes else []
    return "; ".join(notes)
