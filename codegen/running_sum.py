"""A sum that is kept in registers while a loop adds to it."""

from dataclasses import replace
from functools import partial, reduce
from typing import cast

from tcomp.codegen.builder import Builder
from tcomp.codegen.passes.rewriting import nodes, variables
from tcomp.codegen.passes.vector_sums import as_vector_sum
from tcomp.ir.loops import FALSE, INDEX, TRUE, Constant, Expr, For, If, Statement, Type, While, binary, convert
from tcomp.ir.operations import Reduction
from tcomp.ir.precision import SAFE_TERMS, doubled

_BLOCK = Constant(INDEX, SAFE_TERMS)


class RunningSum:
    """Terms go to `chains` accumulators in rotation, so that an addition need not wait for the one before it.

    A `long` sum counts its terms, and moves the sum of each full block of them into a double-precision total (a
    carry). For a fibre shorter than a block, the only extra cost is the counting.
    """

    def __init__(self, code: Builder, name: str, type: Type, reduction: Reduction, chains: int, long: bool) -> None:
        self._code, self._name, self._identity = code, name, Constant(type, reduction.identity)
        self._combine = partial(binary, reduction.operator)
        self._chains = [code.variable(name, self._identity) for _ in range(chains)]
        self.value = self._chains[0]  # It holds the whole sum after `finish`.
        self._long = long
        if long:
            self._room = code.variable(f"{name}_room", _BLOCK)  # The terms that may come before the next carry.
            self._carried = code.variable(f"{name}_carried", FALSE)
            self._total = code.unassigned(f"{name}_total", Type(doubled(type.name), type.lanes))

    def add(self, term: Expr) -> None:
        code, added = self._code, self._combine(self.value, term)
        added = code.let(self._name, added) if self._chains[1:] else added
        for chain, following in zip(self._chains, (*self._chains[1:], added), strict=True):
            code.assign(chain, following)
        if self._long:
            code.assign(self._room, self._room - 1)
            with code.if_(self._room.equals(0), rare=True):
                self._carry()

    def finish(self, may_copy_loop: bool, unrolled: bool) -> None:
        """Call this right after the loop that adds the terms."""
        code = self._code
        if unrolled:
            code.revise_last(self._in_vectors)
        elif self._long and may_copy_loop:
            code.revise_last(self._uncounted_if_short)
        if self._chains[1:]:
            code.assign(self.value, self._chained())
        if self._long:
            with code.if_(self._carried, rare=True):
                code.assign(self.value, self.value + convert(self._total, self.value.type.name))

    def _in_vectors(self, loop: Statement) -> list[Statement]:
        """The lanes of a long sum add in double precision, so its terms need no counting."""
        if not isinstance(loop, For):
            return [loop]
        if not self._long:
            return as_vector_sum(loop, self.value, self._identity) or [loop]
        wide = Constant(self._total.type, self._identity.value)
        if vector_sum := as_vector_sum(self._uncounted(loop), self.value, wide):
            self._long = False
        return vector_sum or self._uncounted_if_short(loop)

    def _uncounted(self, loop: For) -> For:
        return replace(loop, body=tuple(statement for statement in loop.body if self._room not in variables(statement)))

    def _uncounted_if_short(self, loop: Statement) -> list[Statement]:
        """Give an innermost loop a second version that does not count terms, for trip counts below one block."""
        if not isinstance(loop, For) or any(isinstance(node, For | While) for node in nodes(loop.body)):
            return [loop]
        plain = self._uncounted(loop)
        if len(loop.body) - len(plain.body) != 2:  # The term is added under a condition.
            return [loop]
        length = loop.stop - loop.start
        return [If(length < _BLOCK, (plain,)), If(length >= _BLOCK, (loop,), rare=True)]

    def _carry(self) -> None:
        code = self._code
        with code.if_(self._carried.equals(FALSE)):
            code.assign(self._total, Constant(self._total.type, 0))
        code.assign(self._total, self._total + convert(self._chained(), self._total.type.name))
        code.assign(self._carried, TRUE)
        code.assign(self._room, _BLOCK)
        for chain in self._chains:
            code.assign(chain, self._identity)

    def _chained(self) -> Expr:
        return reduce(self._combine, self._chains[1:], cast(Expr, self.value))
