"""One ALS sweep as a program. It is built as statements, since the parser takes longer to make than a small fit."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Unpack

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
from tcomp.tensor.arrays import Array
from tcomp.tensor.sparse_tensor import SparseTensor

EXPECTED_SWEEPS = 30  # A default run that is long enough for packing to matter takes 15 to 55.
Functions = Mapping[int, Callable[..., Array]]
_source = lru_cache(maxsize=256)(Source.of)  # Programs are found again by the identity of their source.


class SweepWriter:
    """Writes and compiles a sweep. The factors A are matrices, or have a panel index p as their first axis.

    With missing data each row has its own normal matrix. These, N, are computed as a second MTTKRP: that of the mask
    with the matrices Z, which hold the product of each pair of a factor's columns.
    """

    def __init__(
        self,
        tensor: Tensor | Declared,
        factors: Sequence[Array],
        mask: Tensor | None = None,
        pairs: Sequence[Array] = (),
        counts_packing: bool = False,
    ) -> None:
        self.counts_packing = counts_packing
        self._axes = (
            tuple(range(len(factors))) if isinstance(tensor, SparseTensor | Declared) else storage_order(tensor)
        )
        self._panel, self._masked, self._dtype = ("p",) * (factors[0].ndim - 2), mask is not None, factors[0].dtype
        self._operands: dict[str, Any] = {
            name: given if isinstance(given, SparseTensor | Declared) else given.transpose(self._axes)
            for name, given in (("T", tensor), ("Mask", mask))
            if given is not None
        }
        for name, arrays in (("A", factors), ("Z", pairs)):
            self._operands |= {f"{name}{mode}": array for mode, array in enumerate(arrays)}

    def _mttkrp(self, result: str, tensor: str, factor: str, mode: int) -> Assignment:
        """Such as `M0(i0,r) = T(i0,i1,i2) * A1(i1,r) * A2(i2,r)`."""

        def matrix(name: str, axis: int) -> Access:
            return Access(f"{name}{axis}", (*self._panel, f"i{axis}", "r"))

        others = (matrix(factor, axis) for axis in sorted(self._axes) if axis != mode)
        return Assignment(matrix(result, mode), Product((Access(tensor, tuple(f"i{a}" for a in self._axes)), *others)))

    def _products(self, mode: int) -> list[Statement]:
        return [self._mttkrp("M", "T", "A", mode), *([self._mttkrp("N", "Mask", "Z", mode)] if self._masked else [])]

    def products(self, mode: int, options: Options) -> Program:
        """Compile only one mode's MTTKRP M and, with missing data, its normal matrices N."""
        return self._compile(self._products(mode), {}, options)

    def sweep(self, updates: Functions, options: Options, pairings: Functions | None = None) -> Program:
        """`updates` are in the order in which they run."""
        statements = []
        for mode in updates:
            statements += self._products(mode)
            if self._masked:
                statements += [_call(mode, "A", "update", "M", "N"), _call(mode, "Z", "pair", "A")]
            else:
                statements += [_call(mode, "A", "update", "M")]
        functions = {f"update{mode}": update for mode, update in updates.items()}
        functions |= {f"pair{mode}": pair for mode, pair in (pairings or {}).items()}
        return self._compile(statements, functions, options)

    def _compile(self, statements: list[Statement], functions: Mapping[str, object], options: Options) -> Program:
        operands = {**self._operands, **functions}
        resolved = resolve(options | {"dtype": self._dtype}, EXPECTED_SWEEPS)
        counted = resolved._replace(counts_packing=self.counts_packing)
        return Program(_source(tuple(statements)), operands, counted)


def _call(mode: int, *names: str) -> Call:
    """`target = call function(arguments)`, with the mode's number after each name."""
    target, function, *arguments = (Access(f"{name}{mode}", ()) for name in names)
    return Call(target, function, tuple(arguments))


def compile_sweep(tensor: Tensor | Declared, factors: Sequence[Array], updates: Functions, options: Options) -> Program:
    return SweepWriter(tensor, factors).sweep(updates, options)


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
    return SweepWriter(tensor, factors, counts_packing=counts_packing).sweep(dict.fromkeys(order, np.copy), options)
