"""Loop nests and loop IR as text for people."""

from collections.abc import Iterable, Iterator

from tcomp.ir import loops, nest


def _indented(header: str, body: Iterable[str]) -> Iterator[str]:
    yield header
    yield from (f"  {line}" for line in body)


def format_kernel(kernel: nest.Kernel) -> str:
    def lines(node: nest.Nest) -> Iterator[str]:
        match node:
            case nest.Loop(index, body):
                lanes = kernel.lanes
                role = f" in lanes of {', '.join(map(str, lanes.widths))}" if lanes and lanes.index == index else ""
                tables = [each.name for each in kernel.operands if index in (each.loops[at] for at in each.tabled)]
                role += f" with tables of {', '.join(tables)}" if tables else ""
                yield from _indented(f"for {index}{role}:", lines(body))
            case nest.Where(temporary, _, nest.Accumulate(_, value), consumer, None):
                yield f"{temporary} = {value}"
                yield from lines(consumer)
            case nest.Where(temporary, _, producer, consumer, save):
                yield f"{temporary} = 0"
                yield from lines(producer)
                if save:
                    yield f"save {temporary} in {save.name}"
                yield from lines(consumer)
            case nest.Assemble(body):
                scattered = ",".join(kernel.result.scattered)
                yield from _indented(f"gather over {scattered}:" if scattered else "append:", lines(body))
            case nest.Accumulate(target, value, once):
                yield f"{target} {'=' if once else '+='} {value}"

    tasks = kernel.tasks
    share = f"the nonzeros of {tasks.operand}" if tasks.operand else tasks.loop
    division = f"tasks share {share}; conflicts: {tasks.conflict}" if share else "one task"
    division += f"; {kernel.team.threads} threads a task" if kernel.team else ""
    return "\n".join(_indented(f"kernel {kernel.name} ({kernel.dtype}; {division}):", lines(kernel.body)))


def format_module(module: loops.Module) -> str:
    names = ", ".join([loops.TASK.name, *(variable.name for _, variable in module.parameters)])
    return "\n".join(
        line
        for function in module.functions
        for line in _indented(f"{function.phase} {module.name}({names}):", _statements(function.body))
    )


def _statements(body: Iterable[loops.Statement]) -> Iterator[str]:
    for statement in body:
        match statement:
            case loops.Let(variable, value) | loops.Assign(variable, value):
                yield f"{variable.name} = {_bare(value)}"
            case loops.Store(address, value, combine, mode):
                manner = "" if mode == "plain" else f"{mode} "
                yield f"{_element(address, value.type.lanes)} {manner}{combine or ''}= {_bare(value)}"
            case loops.Clear(address, count):
                yield f"{_element(address, _bare(count))} = 0"
            case loops.Prefetch(address, count):
                yield f"prefetch {_element(address, count)}"
            case loops.Barrier():
                yield "barrier"
            case loops.Poll(address):
                yield f"return if {_element(address)}"
            case loops.If(condition, inner):
                yield from _indented(f"if {_bare(condition)}:", _statements(inner))
            case loops.While(condition, inner):
                yield from _indented(f"while {_bare(condition)}:", _statements(inner))
            case loops.For(variable, start, stop, _, inner):
                yield from _indented(f"for {variable.name} in {_bare(start)} .. {_bare(stop)}:", _statements(inner))


def _element(address: loops.Expr, extent: object = None) -> str:
    base, offset = (address.left, address.right) if isinstance(address, loops.Binary) else (address, loops.ZERO)
    return f"{_nested(base)}[{_bare(offset)}{f' :+{extent}' if extent else ''}]"


def _nested(expression: loops.Expr) -> str:
    match expression:
        case loops.Unary(_, "broadcast" | "convert", operand):
            return _nested(operand)
        case loops.Binary(_, operator) if operator not in ("min", "max"):
            return f"({_bare(expression)})"
    return _bare(expression)


def _bare(expression: loops.Expr) -> str:
    match expression:
        case loops.Constant(_, value):
            return str(value)
        case loops.Variable(_, name):
            return name
        case loops.Binary(_, "min" | "max" as operator, left, right):
            return f"{operator}({_bare(left)}, {_bare(right)})"
        case loops.Binary(_, operator, left, right):
            return f"{_nested(left)} {operator} {_nested(right)}"
        case loops.Unary(_, "broadcast" | "convert", operand):
            return _bare(operand)
        case loops.Unary(_, operator, operand):
            return f"{operator}({_bare(operand)})"
        case loops.MathCall(_, symbol, operand):
            return f"{symbol.removeprefix('llvm.')}({_bare(operand)})"
        case loops.Reduce(_, operator, operand):
            return f"reduce({operator}, {_bare(operand)})"
        case loops.Pack(_, parts):
            return f"[{', '.join(map(_bare, parts))}]"
        case loops.Exchange(_, operand, distance):
            return f"exchange({_bare(operand)}, {distance})"
        case loops.Select(_, condition, then, otherwise):
            return f"({_bare(then)} if {_bare(condition)} else {_bare(otherwise)})"
        case loops.Choice(_, comparison, left, right, then, otherwise):
            return f"({_bare(then)} where {_bare(left)} {comparison} {_bare(right)} else {_bare(otherwise)})"
        case loops.Load(type, address, when):
            element = _element(address, type.lanes)
            return element if when == loops.TRUE else f"({element} if {_bare(when)} else 0)"
    raise AssertionError(expression)
