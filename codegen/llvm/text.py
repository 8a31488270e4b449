"""LLVM IR as text: types, constants, names, and a function under construction."""

import re
import struct
from typing import NamedTuple

import numpy as np

RARELY = ', !prof !{!"branch_weights", i32 1, i32 255}'
NO_BRANCH = "!unpredictable !{}"  # keeps LLVM from turning a data-dependent select into a branch
_FLOATS = {4: "float", 8: "double"}


class Element:
    """A number type. A complex number is two neighbouring floats, in memory and in vectors alike."""

    def __init__(self, name: str) -> None:
        self.dtype = np.dtype(name)
        self.kind, self.bytes = self.dtype.kind, self.dtype.itemsize
        self.slots = 2 if self.kind == "c" else 1
        self.floating = self.kind in "fc"
        self.slot_bytes = self.bytes // self.slots
        self.slot = _FLOATS[self.slot_bytes] if self.floating else f"i{8 * self.bytes}"
        self.register = "i1" if self.kind == "b" else self.slot
        self.stored = f"[2 x {self.slot}]" if self.kind == "c" else self.slot

    def of(self, lanes: int) -> str:
        count = lanes * self.slots
        return self.register if count == 1 else f"<{count} x {self.register}>"

    def constant(self, value: complex, lanes: int) -> str:
        if lanes * self.slots == 1:
            return self._literal(value.real)
        if value == 0:
            return "zeroinitializer"
        parts = [value.real, value.imag][: self.slots] * lanes
        return f"<{', '.join(f'{self.register} {self._literal(part)}' for part in parts)}>"

    def _literal(self, value: float) -> str:
        if not self.floating:
            half = 1 << (8 * self.bytes - 1)
            return str((int(value) + half) % (2 * half) - half)
        with np.errstate(over="ignore"):
            rounded = float(np.dtype(f"f{self.slot_bytes}").type(value))
        # LLVM spells both widths as the bits of a double.
        return f"0x{struct.unpack('<Q', struct.pack('<d', rounded))[0]:016X}"


class Register(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def identifier(name: str) -> str:
    """Rewrite a name with only the characters that LLVM allows in an unquoted identifier."""
    name = name.replace(">>", "_high").replace("'", "_")
    return re.sub(r"[^A-Za-z0-9_.]", lambda match: f"u{ord(match.group()):04x}" if match.group() > "~" else "_", name)


class FunctionText:
    def __init__(self) -> None:
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._uses: dict[str, int] = {"entry": 1}

    def fresh(self, hint: str) -> str:
        name = identifier(hint)
        while name in self._uses:
            self._uses[name] += 1
            name = f"{name}.{self._uses[name]}"
        self._uses[name] = 1
        return name

    def compute(self, type: str, instruction: str, hint: str = "t") -> Register:
        name = f"%{self.fresh(hint)}"
        self.perform(f"{name} = {instruction}")
        return Register(type, name)

    def perform(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def label(self, name: str) -> None:
        self._lines.append(f"{name}:")

    def slot(self, type: str, hint: str) -> str:
        """Allocate a stack slot for a variable. It goes in the entry block, so that LLVM promotes it to a register."""
        name = f"%{self.fresh(hint)}"
        self._slots.append(f"  {name} = alloca {type}")
        return name

    def shuffle(self, vector: Register, element: str, picks: list[int], second: Register | None = None) -> Register:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        other = second or Register(vector.type, "poison")
        return self.compute(f"<{len(picks)} x {element}>", f"shufflevector {vector}, {other}, {mask}")

    def text(self, header: str, result: Register | None = None) -> str:
        return "\n".join([f"{header} {{", "entry:", *self._slots, *self._lines, f"  ret {result or 'void'}", "}"])


class NamelessText(FunctionText):
    """Numbers its registers and labels, so that equal code has equal text."""

    def fresh(self, hint: str) -> str:
        self._uses[name := f"n{len(self._uses)}"] = 1
        return name
