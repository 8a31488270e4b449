"""One ALS sweep as a program. It is built as statements, since the parser takes longer to make than a small fit."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from tcomp.api.declared import Declared
from tcomp.api.operands import Source
from tcomp.api.options import Options, resolve
from tcomp.api.program import Program
from tcomp.arguments import whole_number
from tcomp.decompose.budget import Budget
from tcomp.decompose.data.observed import Tensor, observe, storage_order
from tcomp.decompose.data.update_order import chosen_update_order
from tcomp.ir.algebra import Access, Assignment, Call, Product, Statement
from tcomp.ir.units import format_shape
from tcomp.plan.cost.effort import total_cycles
from tcomp.tensor.arrays import Array
from tcomp.tensor.sparse_tensor import SparseTensor

EXPECTED_SWEEPS = 30  # A default run that is long enough for packing to matter takes 15 to 55.
Functions = Mapping[int, Callable[..., Array]]
_source = lru_cache(maxsize=256)(Source.of)  # Programs are found again by the identity of their source.


class _Input(NamedTuple):
    """One tensor of a sweep."""

    suffix: str  # of its name, and of its products' names
    modes: tuple[int, ...]  # The numbers of its factors, in the order in which it is stored.
    is_masked: bool


class SweepWriter:
    """Writes and compiles a sweep. The factors A are matrices, or have a panel index p as their first axis.

    With missing data each row has its own normal matrix. These, N, are computed as a second MTTKRP: that of the mask
    with the matrices Z, which hold the product of each pair of a factor's columns.
    """

    def __init__(
        self, factors: Sequence[Array], pairs: Sequence[Array | None] = (), counts_packing: bool = False
    ) -> None:
        self.counts_packing, self._inputs = counts_packing, list[_Input]()
        self._panel, self._dtype, self._order = ("p",) * (factors[0].ndim - 2), factors[0].dtype, len(factors)
        self._operands: dict[str, Any] = {f"A{mode}": array for mode, array in enumerate(factors)}
        self._operands |= {f"Z{mode}": array for mode, array in enumerate(pairs) if array is not None}

    def of(self, tensor: Tensor | Declared, mask: Tensor | None = None, modes: Sequence[int] = ()) -> Self:
        """Add a tensor. `modes` are the numbers of its factors, if it does not use them all in order."""
        modes, suffix = modes or range(self._order), tensor_suffix(len(self._inputs))
        axes = range(len(modes)) if isinstance(tensor, SparseTensor | Declared) else storage_order(tensor)
        self._inputs.append(_Input(suffix, tuple(modes[axis] for axis in axes), mask is not None))
        for name, given in (("T", tensor), ("Mask", mask)):
            if given is not None:
                self._operands[name + suffix] = (
                    given if isinstance(given, SparseTensor | Declared) else given.transpose(axes)
                )
        return self

    def _products(self, mode: int) -> list[Assignment]:
        """Such as `M0(i0,r) = T(i0,i1,i2) * A1(i1,r) * A2(i2,r)`, for each tensor that has the mode."""

        def matrix(name: str, own: int) -> Access:
            return Access(name, (*self._panel, f"i{own}", "r"))

        products = []
        for suffix, modes, is_masked in (each for each in self._inputs if mode in each.modes):
            for result, tensor, factor in [("M", "T", "A"), *[("N", "Mask", "Z")] * is_masked]:
                others = (matrix(f"{factor}{other}", other) for other in sorted(modes) if other != mode)
                value = Product((Access(tensor + suffix, tuple(f"i{own}" for own in modes)), *others))
                products.append(Assignment(matrix(f"{result}{mode}{suffix}", mode), value))
        return products

    def products(self, mode: int, options: Options) -> Program:
        """Compile only one mode's MTTKRP M and, with missing data, its normal matrices N."""
        return self._compile(self._products(mode), {}, options)

    def sweep(self, updates: Functions, options: Options, pairings: Functions | None = None) -> Program:
        """`updates` are in the order in which they run. Each is given its mode's products, tensor after tensor."""
        statements: list[Statement] = []
        for mode in updates:
            products = self._products(mode)
            statements += [*products, _call(f"A{mode}", f"update{mode}", *(each.target.tensor for each in products))]
            if f"Z{mode}" in self._operands:
                statements.append(_call(f"Z{mode}", f"pair{mode}", f"A{mode}"))
        functions = {f"update{mode}": update for mode, update in updates.items()}
        functions |= {f"pair{mode}": pair for mode, pair in (pairings or {}).items()}
        return self._compile(statements, functions, options)

    def _compile(self, statements: Sequence[Statement], functions: Mapping[str, object], options: Options) -> Program:
        operands = {**self._operands, **functions}
        resolved = resolve(options | {"dtype": self._dtype}, EXPECTED_SWEEPS)
        counted = resolved._replace(counts_packing=self.counts_packing)
        return Program(_source(tuple(statements)), operands, counted)


def tensor_suffix(number: int) -> str:
    return f"_{number}" if number else ""


def _call(*names: str) -> Call:
    """`target = call function(arguments)`."""
    target, function, *arguments = (Access(name, ()) for name in names)
    return Call(target, function, tuple(arguments))


def compile_sweep(tensor: Tensor | Declared, factors: Sequence[Array], updates: Functions, options: Options) -> Program:
    return SweepWriter(factors).of(tensor).sweep(updates, options)


def sweep_program(
    tensor: object, rank: int, update_order: Sequence[int] | None = None, **options: Unpack[Options]
) -> Program:
    """Return the program that `cp_als` would run, for inspection."""
    data, rank = observe(tensor, dtype=options.get("dtype")), whole_number("rank", rank, 1)
    size = sum(data.shape) * rank * np.dtype(data.dtype).itemsize
    what = f"a rank-{rank} model of a {format_shape(data.shape)} tensor"
    Budget(resolve(options, 1).memory).check(size, what, "lower the rank, or renumber the indices if most are unused")
    return outline(data.values, data.shape, data.dtype, rank, chosen_update_order(data.values, update_order), options)


def outline(
    tensor: Tensor | Declared,
    shape: Sequence[int],
    dtype: str,
    width: int,
    order: Sequence[int],
    options: Options,
    counts_packing: bool = False,
) -> Program:
    """Compile a sweep over placeholder factors that take no memory, to inspect its plan and cost."""
    factors = [np.broadcast_to(np.ones((), dtype), (length, width)) for length in shape]
    return SweepWriter(factors, (), counts_packing).of(tensor).sweep(dict.fromkeys(order, np.copy), options)


def cycles_of(program: Program) -> float:
    """The cost model's prediction for one run."""
    return total_cycles(program._compiled.scheduled.forecasts)
