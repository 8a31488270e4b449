"""A builder that appends loop IR statements in program order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from tcomp.codegen.passes.collapse import collapsed
from tcomp.codegen.passes.jam import jammed
from tcomp.ir.loops import (
    INDEX,
    TASK,
    TRUE,
    Assign,
    Constant,
    Expr,
    For,
    If,
    Let,
    Operator,
    Statement,
    Store,
    Type,
    Variable,
    While,
    convert,
)


class Builder:
    def __init__(self) -> None:
        self._statements: list[Statement] = []
        self._names = {TASK.name}
        self._mutable: set[Variable] = set()

    def fresh(self, hint: str) -> str:
        name, attempt = hint, 1
        while name in self._names:
            attempt += 1
            name = f"{hint}.{attempt}"
        self._names.add(name)
        return name

    def add(self, statement: Statement) -> None:
        self._statements.append(statement)

    def store(self, address: Expr, value: Expr, combine: Operator | None = None) -> None:
        self.add(Store(address, convert(value, address.type.name), combine))

    def let(self, hint: str, value: Expr) -> Expr:
        """Evaluate an expression once, at this point, and return a name for its value."""
        if isinstance(value, Constant | Variable) and value not in self._mutable:
            return value
        variable = Variable(value.type, self.fresh(hint))
        self.add(Let(variable, value))
        return variable

    def variable(self, hint: str, initial: Expr) -> Variable:
        variable = self.unassigned(hint, initial.type)
        self.assign(variable, initial)
        return variable

    def unassigned(self, hint: str, type: Type) -> Variable:
        """Declare a variable with no initial value. An assignment must precede any read, in the IR and at run time."""
        variable = Variable(type, self.fresh(hint))
        self._mutable.add(variable)
        return variable

    def assign(self, variable: Variable, value: Expr) -> None:
        self.add(Assign(variable, value))

    def if_(self, condition: Expr, rare: bool = False) -> AbstractContextManager[None]:
        return nullcontext() if condition == TRUE else self._nested(lambda body: If(condition, body, rare))

    def while_(self, condition: Expr) -> AbstractContextManager[None]:
        return self._nested(lambda body: While(condition, body))

    @contextmanager
    def for_(self, hint: str, start: Expr, stop: Expr, nonempty: bool = False) -> Iterator[Variable]:
        variable = Variable(INDEX, self.fresh(hint))
        with self._nested(lambda body: For(variable, start, stop, nonempty, body)):
            yield variable

    @contextmanager
    def jammed_for(
        self, hint: str, start: Expr, stop: Expr, copies: int, each_step: Sequence[Statement] = ()
    ) -> Iterator[Variable]:
        """Build a loop that is unrolled and jammed `copies` times, followed by a loop for the remainder."""
        with self.for_(hint, start, stop) as variable:
            yield variable
        plain = self._statements.pop()
        assert isinstance(plain, For)
        first = self.variable(hint, start)
        tile = jammed(plain.body, variable, first, copies, each_step)
        self.add(While(first + copies <= stop, (*tile, Assign(first, first + copies))))
        self.add(replace(plain, start=first))

    @contextmanager
    def segmented_for(self, hint: str, start: Expr, stop: Expr, ends: Callable[[Expr], Expr]) -> Iterator[Variable]:
        """Build a loop over segments from `start` on, and collapse it with its inner loop, which must end at `stop`.

        `ends` says whether a position of the inner loop is its segment's last.
        """
        with self.for_(hint, start, stop) as variable:
            yield variable
        segments = self._statements.pop()
        assert isinstance(segments, For)
        self._statements += collapsed(segments, self.variable("ended", TRUE), ends)

    def revise_last(self, revised: Callable[[Statement], list[Statement]]) -> None:
        self._statements += revised(self._statements.pop())

    def take(self) -> tuple[Statement, ...]:
        """Return the statements added so far, and start a new body."""
        body, self._statements = tuple(self._statements), []
        return body

    @contextmanager
    def _nested(self, wrap: Callable[[tuple[Statement, ...]], Statement]) -> Iterator[None]:
        outer, self._statements = self._statements, []
        yield
        outer.append(wrap(tuple(self._statements)))
        self._statements = outer
