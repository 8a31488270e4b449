"""Arithmetic on one machine register, for every number type."""

from tcomp.codegen.llvm import elementary
from tcomp.codegen.llvm.text import NO_BRANCH, Element, FunctionText, Register

# The only fast-math flags: fuse a multiply with an add, and ignore the sign of zero. NaN and infinity are preserved.
_FLAGS = "contract nsz"
_FLOAT = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_INTEGER = {"+": "add", "-": "sub", "*": "mul", "/": "udiv"}
_INTEGER |= {"<<": "shl", ">>": "lshr", "&": "and", "|": "or", "^": "xor"}
_COMPARE = {"<": "slt", "<=": "sle", "==": "eq", "!=": "ne"}
_UNSIGNED_COMPARE = _COMPARE | {"<": "ult", "<=": "ule"}
_FLOAT_COMPARE = {"<": "olt", "<=": "ole", "==": "oeq", "!=": "une"}


def binary(text: FunctionText, operator: str, element: Element, a: Register, b: Register, hint: str = "t") -> Register:
    if operator in _COMPARE:
        return text.compute("i1", f"{_test(operator, element)} {a}, {b.name}", hint)
    if operator in ("min", "max"):
        # For floats these are the intrinsics that propagate NaN, as NumPy's do.
        name = f"{operator}imum" if element.floating else f"{'u' if element.kind == 'u' else 's'}{operator}"
        return _intrinsic(text, name, element, a, b, hint=hint)
    if operator == "*high":
        a, b = (text.compute("i128", f"zext {narrow} to i128") for narrow in (a, b))
        high = text.compute("i128", f"lshr {text.compute('i128', f'mul nuw {a}, {b.name}')}, 64")
        return text.compute("i64", f"trunc {high} to i64", hint)
    if operator == "**":
        return _intrinsic(text, "pow", element, a, b, hint=hint)
    if element.kind == "c" and operator == "*":
        return _complex_product(text, element, a, b)
    opcode = f"{_FLOAT[operator]} {_FLAGS}" if element.floating else _INTEGER[operator]
    return text.compute(a.type, f"{opcode} {a}, {b.name}", hint)


def _test(comparison: str, element: Element) -> str:
    if element.floating:
        return f"fcmp {_FLOAT_COMPARE[comparison]}"
    return f"icmp {(_UNSIGNED_COMPARE if element.kind == 'u' else _COMPARE)[comparison]}"


def choose(
    text: FunctionText, comparison: str, element: Element, a: Register, b: Register, then: Register, otherwise: Register
) -> Register:
    holds = text.compute(
        f"<{_slots(a)} x i1>" if _slots(a) > 1 else "i1", f"{_test(comparison, element)} {a}, {b.name}"
    )
    return text.compute(a.type, f"select {holds}, {then}, {otherwise}, {NO_BRANCH}")


def math_call(text: FunctionText, symbol: str, element: Element, a: Register, hint: str) -> Register:
    if symbol == "conj":
        return text.compute(a.type, f"fmul {a}, {element.constant(1 - 1j, _slots(a) // 2)}", hint)
    if symbol == "llvm.fabs" and not element.floating:
        return a if element.kind == "u" else _intrinsic(text, "abs", element, a, Register("i1", "false"), hint=hint)
    if symbol.startswith("llvm."):
        return _intrinsic(text, symbol.removeprefix("llvm."), element, a, hint=hint)
    if symbol in elementary.FUNCTIONS:
        return text.compute(a.type, f"call {a.type} {elementary.symbol(symbol, element, _slots(a))}({a})", hint)
    call = f"call {element.slot} @{symbol}{'f' * (element.slot == 'float')}"
    if _slots(a) == 1:
        return text.compute(a.type, f"{call}({a})", hint)
    for lane in range(_slots(a)):
        one = text.compute(element.slot, f"{call}({_part(text, element, a, lane, 1)})")
        a = text.compute(a.type, f"insertelement {a}, {one}, i32 {lane}", hint)
    return a


def _intrinsic(text: FunctionText, name: str, element: Element, a: Register, *others: Register, hint: str) -> Register:
    """Call an intrinsic. It needs no declaration, because LLVM's parser declares it at its first use."""
    suffix = f"{f'v{_slots(a)}' * (_slots(a) > 1)}{'f' if element.floating else 'i'}{8 * element.slot_bytes}"
    return text.compute(a.type, f"call {a.type} @llvm.{name}.{suffix}({', '.join(map(str, (a, *others)))})", hint)


def _slots(register: Register) -> int:
    return int(register.type[1:].split()[0]) if register.type.startswith("<") else 1


def _complex_product(text: FunctionText, element: Element, a: Register, b: Register) -> Register:
    slots = range(_slots(a))
    real = text.shuffle(b, element.slot, [slot & ~1 for slot in slots])
    imaginary = text.shuffle(b, element.slot, [slot | 1 for slot in slots])
    swapped = text.shuffle(a, element.slot, [slot ^ 1 for slot in slots])
    straight = text.compute(a.type, f"fmul {_FLAGS} {a}, {real.name}")
    crossed = text.compute(a.type, f"fmul {_FLAGS} {swapped}, {imaginary.name}")
    signed = text.compute(a.type, f"fmul {_FLAGS} {crossed}, {element.constant(-1 + 1j, len(slots) // 2)}")
    return binary(text, "+", element, straight, signed)


def broadcast(text: FunctionText, element: Element, scalar: Register, lanes: int) -> Register:
    if lanes == 1:
        return scalar
    if element.slots == 1:
        scalar = text.compute(f"<1 x {scalar.type}>", f"insertelement <1 x {scalar.type}> poison, {scalar}, i32 0")
    return text.shuffle(scalar, element.slot, [*range(element.slots)] * lanes)


def pack(text: FunctionText, element: Element, scalars: list[Register], hint: str) -> Register:
    packed = Register(element.of(len(scalars)), "poison")
    for lane, scalar in enumerate(scalars):
        packed = text.compute(packed.type, f"insertelement {packed}, {scalar}, i32 {lane}", hint)
    return packed


def reduce(text: FunctionText, operator: str, element: Element, pieces: list[Register]) -> Register:
    """Combine all the lanes, in a fixed order: the total is folded in half until it is as wide as the next piece."""
    total = pieces[0]
    for piece in [*pieces[1:], None]:
        while _slots(total) > (_slots(piece) if piece else element.slots):
            half = _slots(total) // 2
            low, high = (_part(text, element, total, first, half) for first in (0, half))
            total = binary(text, operator, element, low, high)
        total = binary(text, operator, element, total, piece) if piece else total
    return total


def _part(text: FunctionText, element: Element, vector: Register, first: int, count: int) -> Register:
    if count == 1:
        return text.compute(element.slot, f"extractelement {vector}, i32 {first}")
    return text.shuffle(vector, element.slot, [*range(first, first + count)])


def regrouped(text: FunctionText, element: Element, registers: list[Register], pieces: list[int]) -> list[Register]:
    """The same lanes in registers of other widths. Each register is kept, cut in two, or joined with the next."""
    pending, done = list(registers), []
    for slots in (lanes * element.slots for lanes in pieces):
        if _slots(pending[0]) > slots:
            pending[:1] = [_part(text, element, pending[0], first, slots) for first in (0, slots)]
        elif _slots(pending[0]) < slots:
            pending[:2] = [text.shuffle(pending[0], element.slot, [*range(slots)], pending[1])]
        done.append(pending.pop(0))
    return done


def convert(text: FunctionText, value: Register, source: Element, target: Element, hint: str = "t") -> Register:
    count = _slots(value)
    type = target.slot if count == 1 else f"<{count} x {target.slot}>"
    if type != value.type:
        wider = target.slot_bytes >= source.slot_bytes
        if source.floating and not target.floating:
            opcode = "fptosi" if target.kind == "i" else "fptoui"
        elif source.floating:
            opcode = "fpext" if wider else "fptrunc"
        elif target.floating:
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        else:
            opcode = ("sext" if source.kind == "i" else "zext") if wider else "trunc"
        value = text.compute(type, f"{opcode} {value} to {type}", hint)
    if target.slots == source.slots:
        return value
    if target.slots == 1:  # A complex scalar gives its real part.
        return _part(text, target, value, 0, 1)
    if count == 1:
        return text.compute(target.of(1), f"insertelement {target.of(1)} zeroinitializer, {value}, i32 0")
    mask = f"<{2 * count} x i32> <{', '.join(f'i32 {lane}, i32 {count}' for lane in range(count))}>"
    return text.compute(target.of(count), f"shufflevector {value}, {type} zeroinitializer, {mask}")


def atomic_add(text: FunctionText, element: Element, address: Register, value: Register, ordering: str) -> None:
    for slot in range(_slots(value)):
        part = _part(text, element, value, slot, 1) if _slots(value) > 1 else value
        place = text.compute("ptr", f"getelementptr {element.slot}, {address}, i64 {slot}")
        text.compute(element.slot, f"atomicrmw {'fadd' if element.floating else 'add'} {place}, {part} {ordering}")
