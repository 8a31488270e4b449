"""Several iterations of a loop over single entries, side by side in the lanes of a vector."""

from collections.abc import Sequence
from dataclasses import replace

from tcomp.codegen.passes.rewriting import renamed, variables
from tcomp.ir.loops import Binary, Expr, Let, Load, MathCall, Pack, Statement, Unary, Variable, binary, convert, widen


class SideBySide:
    """In each lane the loop's variable has one of the `positions`. `lets` are the definitions of the loop's body."""

    def __init__(self, name: str, variable: Variable, positions: Sequence[Expr], lets: Sequence[Let]) -> None:
        self._name, self._lanes = name, len(positions)
        self._defined = {let.variable: let.value for let in lets}
        self._vectors: dict[Expr, Variable] = {}
        self._copies = [
            {own: replace(own, name=f"{own.name}.lane{lane}") for own in (variable, *self._defined)}
            for lane in range(self._lanes)
        ]
        # These come before any use of a vector. LLVM deletes the copies that none needs.
        self.statements: list[Statement] = [
            *(Let(names[variable], position) for names, position in zip(self._copies, positions, strict=True)),
            *(renamed(let, names) for names in self._copies for let in lets),
        ]

    def vector(self, scalar: Expr) -> Variable:
        """Return a real scalar of the loop's body as it is in all the iterations."""
        if isinstance(scalar, Variable) and scalar in self._defined:
            return self.vector(self._defined[scalar])
        if scalar not in self._vectors:
            value = self._computed(scalar)
            self._vectors[scalar] = Variable(value.type, f"{self._name}.vector{len(self._vectors)}")
            self.statements.append(Let(self._vectors[scalar], value))
        return self._vectors[scalar]

    def _computed(self, scalar: Expr) -> Expr:
        """Arithmetic is done on whole registers, and all else lane by lane. LLVM joins the loads of neighbours."""
        type = scalar.type.over(self._lanes)
        match scalar:
            case _ if variables(scalar).isdisjoint(self._copies[0]):
                return widen(scalar, self._lanes)
            case Binary(_, operator, left, right):
                return binary(operator, self.vector(left), self.vector(right))
            case MathCall(_, symbol, operand):
                return MathCall(type, symbol, self.vector(operand))
            case Unary(_, "convert", Load() as narrow) if not narrow.type.name.startswith("complex"):
                return convert(self.vector(narrow), type.name)
        return Pack(type, tuple(renamed(scalar, names) for names in self._copies))
