"""Writes loop IR as LLVM IR. A vector is split into pieces: machine registers, each a power of two lanes wide."""

import re
from collections.abc import Iterable
from functools import cache
from itertools import islice

from tcomp.codegen.llvm import arithmetic, elementary
from tcomp.codegen.llvm.text import NO_BRANCH, RARELY, Element, FunctionText, Register
from tcomp.codegen.passes.vector_calls import with_vector_calls
from tcomp.ir import loops
from tcomp.ir.loops import TASK, TRUE, Expr, Type, Variable
from tcomp.ir.machine import Target
from tcomp.ir.parameters import Artifact

_CACHE_LINE = 64
_NONTEMPORAL = "!nontemporal !{i32 1}"
_PRELUDE = """\
; A load that must not happen reads this instead, which needs no branch.
@zeros = private unnamed_addr constant [256 x i8] zeroinitializer, align 64

declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.cttz.i64(i64, i1)
declare i64 @llvm.ctpop.i64(i64)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare void @llvm.prefetch.p0(ptr, i32, i32, i32)

attributes #0 = { nounwind mustprogress }
attributes #1 = { nounwind willreturn memory(none) }"""

_LIBRARY_CALL = re.compile(r"call (double|float) @(\w+)\(")
_element = cache(Element)


def link(artifacts: Iterable[Artifact], target: Target) -> str:
    """One LLVM module that holds these kernels."""
    bodies = [artifact.llvm for artifact in artifacts]
    # LLVM's parser declares an intrinsic at its first use, but a function of the C library has to be declared.
    called = sorted({found for body in bodies for found in _LIBRARY_CALL.findall(body)})
    declarations = [f"declare {type} @{name}({type}) #1" for type, name in called]
    parts = [f'target triple = "{target.triple}"', _PRELUDE, *declarations, *elementary.definitions(bodies), *bodies]
    return "\n\n".join(parts) + "\n"


def emit(module: loops.Module, target: Target, text: type[FunctionText] = FunctionText) -> Artifact:
    variables = [variable for _, variable in module.parameters]
    phases = phases_of(module)
    parts = []
    for function, (_, symbol) in zip(module.functions, phases, strict=True):
        body = with_vector_calls(function.body, elementary.FUNCTIONS, target.vector_bytes)
        parts += [Emitter(target, text).function(f"{symbol}_body", variables, body), _entry(symbol, variables, text())]
    return Artifact("\n\n".join(parts), phases, tuple(parameter for parameter, _ in module.parameters))


def phases_of(module: loops.Module) -> tuple[tuple[str, str], ...]:
    return tuple((function.phase, f"tcomp_{_symbol(module.name)}_{function.phase}") for function in module.functions)


def _symbol(name: str) -> str:
    """Mangle a name for use in a C identifier, so that different names stay different."""
    return re.sub(r"[^A-Za-z0-9]", lambda match: "__" if match.group() == "_" else f"_{ord(match.group()):x}_", name)


def _entry(symbol: str, variables: list[Variable], text: FunctionText) -> str:
    """Write the wrapper that unpacks the argument array, so that the thread pool calls all phases the same way."""
    arguments, task = text.fresh("arguments"), text.fresh("task")
    passed = [f"i64 %{task}"]
    for number, variable in enumerate(variables):
        type = "ptr" if variable.type.pointer else "i64"
        place = text.compute("ptr", f"getelementptr i64, ptr %{arguments}, i64 {number}", "argument")
        passed.append(str(text.compute(type, f"load {type}, {place}", variable.name)))
    text.perform(f"call void @{symbol}_body({', '.join(passed)})")
    return text.text(f"define void @{symbol}(ptr %{arguments}, i64 %{task}) #0")


class Emitter:
    zeros = "ptr @zeros"  # the address that a guarded load reads when its condition is false
    atomic_ordering = "monotonic"
    loop_notes = ""

    def __init__(self, target: Target, text: type[FunctionText] = FunctionText) -> None:
        self.text = text()
        self.vector_bytes = target.vector_bytes
        self.values: dict[str, list[Register]] = {}
        self.slots: dict[str, list[Register]] = {}  # a mutable variable's type and address, by piece
        self.wrote_uncached = False

    def function(self, symbol: str, parameters: list[Variable], body: Iterable[loops.Statement]) -> str:
        declared = []
        for variable in (TASK, *parameters):
            name = f"%{self.text.fresh(variable.name)}"
            self.values[variable.name] = [Register("ptr" if variable.type.pointer else "i64", name)]
            # What a kernel writes never overlaps another argument. Arguments that are only read may.
            declared.append(f"ptr noalias {name}" if variable.type.pointer else f"i64 {name}")
        self.block(body)
        if self.wrote_uncached:  # non-temporal stores are not ordered with those that signal the end of the task
            self.text.perform("fence seq_cst")
        # LLVM would inline it anyway, but only after optimising it, and would then optimise it all again.
        return self.text.text(f"define internal void @{symbol}({', '.join(declared)}) alwaysinline #0")

    def pieces(self, type: Type) -> list[int]:
        """Return the number of lanes in each of the registers that hold a value of this type."""
        lanes, full = type.lanes or 1, max(1, self.vector_bytes // _element(type.name).bytes)
        return [full] * (lanes // full) + [
            1 << bit for bit in reversed(range(full.bit_length())) if lanes % full >> bit & 1
        ]

    def block(self, body: Iterable[loops.Statement]) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: loops.Statement) -> None:
        text = self.text
        match statement:
            case loops.Let(variable, value):
                self.values[variable.name] = self.value(value, variable.name)
            case loops.Assign(variable, value):
                self.assign(variable, self.value(value))
            case loops.Store(address, value, None, "uncached"):
                self.store_uncached(address, value)
            case loops.Store(address, value, None, "atomic"):
                text.perform(f"store atomic volatile {self.scalar(value)}, {self.scalar(address)} monotonic, align 8")
            case loops.Store():
                self.store(statement)
            case loops.Clear(address, count):
                size = self.scalar(count * _element(address.type.name).bytes)
                text.perform(f"call void @llvm.memset.p0.i64({self.scalar(address)}, i8 0, {size}, i1 false)")
            case loops.Prefetch(address, count):
                start = self.scalar(address)
                for byte in range(0, count * _element(address.type.name).bytes, _CACHE_LINE):
                    line = text.compute("ptr", f"getelementptr i8, {start}, i64 {byte}")
                    text.perform(f"call void @llvm.prefetch.p0({line}, i32 0, i32 3, i32 1)")
            case loops.Poll(address):
                word = text.compute("i64", f"load volatile i64, {self.scalar(address)}, align 8")
                stop, going = text.fresh("stop"), text.fresh("going")
                text.perform(f"br {text.compute('i1', f'icmp ne {word}, 0')}, label %{stop}, label %{going}{RARELY}")
                text.label(stop)
                text.perform("ret void")
                text.label(going)
            case loops.If(condition, body, rare):
                then, after = text.fresh("then"), text.fresh("after")
                self.branch(condition, then, after, then, RARELY if rare else "")
                self.block(body)
                self.branch(TRUE, after, after, after)
            case loops.While(condition, body):
                loop, done = text.fresh("while"), text.fresh("done")
                self.branch(condition, loop, done, loop)
                self.block(body)
                self.branch(condition, loop, done, done, self.loop_notes)
            case loops.For(variable, start, stop, nonempty, body):
                loop, done = text.fresh(f"for.{variable.name}"), text.fresh(f"done.{variable.name}")
                self.assign(variable, self.value(start))
                self.branch(TRUE if nonempty else variable < stop, loop, done, loop)
                self.block(body)
                self.assign(variable, [text.compute("i64", f"add nuw nsw {self.scalar(variable)}, 1", "next")])
                self.branch(variable < stop, loop, done, done, self.loop_notes)

    def branch(self, condition: Expr, yes: str, no: str, next_block: str, notes: str = "") -> None:
        jump = f"br label %{yes}" if condition == TRUE else f"br {self.scalar(condition)}, label %{yes}, label %{no}"
        self.text.perform(jump + notes)
        self.text.label(next_block)

    def assign(self, variable: Variable, registers: list[Register]) -> None:
        if variable.name not in self.slots:
            self.slots[variable.name] = [Register(type, self.text.slot(type, variable.name)) for type, _ in registers]
        for register, slot in zip(registers, self.slots[variable.name], strict=True):
            self.text.perform(f"store {register}, ptr {slot.name}")

    def addresses(self, address: Expr, pieces: list[int]) -> list[Register]:
        start, stored = self.scalar(address), _element(address.type.name).stored
        offsets = [sum(pieces[:number]) for number in range(1, len(pieces))]
        return [start, *(self.text.compute("ptr", f"getelementptr {stored}, {start}, i64 {at}") for at in offsets)]

    def store(self, store: loops.Store) -> None:
        address, value, text, element = store.address, store.value, self.text, _element(store.value.type.name)
        registers = self.value(value)
        for place, register in zip(self.addresses(address, self.pieces(value.type)), registers, strict=True):
            if store.mode == "atomic":
                assert store.combine == "+"
                arithmetic.atomic_add(text, element, place, register, self.atomic_ordering)
                continue
            if store.combine:
                old = text.compute(register.type, f"load {register.type}, {place}, align {element.slot_bytes}")
                register = arithmetic.binary(text, store.combine, element, old, register)
            text.perform(f"store {register}, {place}, align {element.slot_bytes}")

    def store_uncached(self, address: Expr, value: Expr) -> None:
        """Use non-temporal stores if the address starts a cache line. A caller's array may not be so aligned."""
        text, self.wrote_uncached = self.text, True
        stores = list(zip(self.value(value), self.addresses(address, self.pieces(value.type)), strict=True))
        number = text.compute("i64", f"ptrtoint {stores[0][1]} to i64")
        misses_line = text.compute("i1", f"icmp ne {text.compute('i64', f'and {number}, {_CACHE_LINE - 1}')}, 0")
        cached, uncached, after = text.fresh("cached"), text.fresh("uncached"), text.fresh("after")
        text.perform(f"br {misses_line}, label %{cached}, label %{uncached}")
        alignments = {cached: _element(value.type.name).slot_bytes, uncached: f"{self.vector_bytes}, {_NONTEMPORAL}"}
        for label, alignment in alignments.items():
            text.label(label)
            for register, place in stores:
                text.perform(f"store {register}, {place}, align {alignment}")
            text.perform(f"br label %{after}")
        text.label(after)

    def load(self, load: loops.Load, pieces: list[int], hint: str) -> list[Register]:
        text, element = self.text, _element(load.type.name)
        places = self.addresses(load.address, pieces)
        if load.when != TRUE:
            when = self.scalar(load.when)
            places = [text.compute("ptr", f"select {when}, {place}, {self.zeros}, {NO_BRANCH}") for place in places]
        loaded = []
        for place, lanes in zip(places, pieces, strict=True):
            type = element.of(lanes)
            loaded.append(text.compute(type, f"load {type}, {place}, align {element.slot_bytes}", hint))
        return loaded

    def scalar(self, expression: Expr) -> Register:
        (register,) = self.value(expression)
        return register

    def value(self, expression: Expr, hint: str = "t") -> list[Register]:
        text, element, pieces = self.text, _element(expression.type.name), self.pieces(expression.type)
        match expression:
            case loops.Constant(_, value):
                return [Register(element.of(lanes), element.constant(value, lanes)) for lanes in pieces]
            case Variable(_, name) if name in self.slots:
                return [text.compute(type, f"load {type}, ptr {slot}", name) for type, slot in self.slots[name]]
            case Variable(_, name):
                return self.values[name]
            case loops.Load():
                return self.load(expression, pieces, hint)
            case loops.Binary(type, _, left, right) if type.pointer:
                step = f"getelementptr {element.stored}, {self.scalar(left)}, {self.scalar(right)}"
                return [text.compute("ptr", step, hint)]
            case loops.Binary(_, operator, left, right):
                pairs = zip(self.value(left), self.value(right), strict=True)
                return [arithmetic.binary(text, operator, _element(left.type.name), a, b, hint) for a, b in pairs]
            case loops.Select(_, condition, then, otherwise):
                chosen, pairs = self.scalar(condition), zip(self.value(then), self.value(otherwise), strict=True)
                return [text.compute(a.type, f"select {chosen}, {a}, {b}, {NO_BRANCH}", hint) for a, b in pairs]
            case loops.Choice(_, comparison, left, right, then, otherwise):
                registers = zip(*map(self.value, (left, right, then, otherwise)), strict=True)
                return [arithmetic.choose(text, comparison, element, *each) for each in registers]
            case loops.Unary(_, "convert", operand):
                source = _element(operand.type.name)
                if isinstance(operand, loops.Load):  # Load it in pieces of as many lanes as the converted value's.
                    parts = self.load(operand, pieces, "t")
                else:
                    parts = arithmetic.regrouped(text, source, self.value(operand), pieces)
                return [arithmetic.convert(text, part, source, element, hint) for part in parts]
            case loops.Unary(_, "broadcast", operand):
                one = self.scalar(operand)
                filled = {lanes: arithmetic.broadcast(text, element, one, lanes) for lanes in dict.fromkeys(pieces)}
                return [filled[lanes] for lanes in pieces]
            case loops.Pack(_, scalars):
                pending = map(self.scalar, scalars)
                return [arithmetic.pack(text, element, list(islice(pending, lanes)), hint) for lanes in pieces]
            case loops.Lane(_, vector, number):
                return [
                    text.compute(element.slot, f"extractelement {self.scalar(vector)}, {self.scalar(number)}", hint)
                ]
            case loops.Reduce(_, operator, operand):
                return [arithmetic.reduce(text, operator, element, self.value(operand))]
            case loops.Unary(_, "trailing_zeros", operand):
                return [text.compute("i64", f"call i64 @llvm.cttz.i64({self.scalar(operand)}, i1 true)", hint)]
            case loops.Unary(_, "ones", operand):
                return [text.compute("i64", f"call i64 @llvm.ctpop.i64({self.scalar(operand)})", hint)]
            case loops.MathCall(_, symbol, operand):
                return [arithmetic.math_call(text, symbol, element, part, hint) for part in self.value(operand)]
        raise AssertionError(expression)
