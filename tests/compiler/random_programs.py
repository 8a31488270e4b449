"""Hypothesis strategies for whole programs, and an oracle made of `numpy.einsum` that knows nothing of the compiler.

Values are small integers in every type, so all sums are exact and results can be compared for equality.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse
from hypothesis import strategies as st

import tcomp

INDICES = "ijklmr"
DTYPES = ["float64", "float64", "float32", "int64", "int32", "complex128", "complex64"]


@dataclass
class Term:
    """An expression as text, with its value over `indices` and where that value is present."""

    text: str
    indices: str
    value: np.ndarray
    present: np.ndarray
    sparse: frozenset
    all_sparse: bool

    def over(self, indices):
        def spread(array):
            array = np.einsum(f"{self.indices}->{''.join(i for i in indices if i in self.indices)}", array)
            return array.reshape([array.shape[self._place(indices, i)] if i in self.indices else 1 for i in indices])

        return spread(self.value), spread(self.present)

    def _place(self, indices, index):
        return [i for i in indices if i in self.indices].index(index)

    def summed(self, index, text):
        axis, rest = self.indices.index(index), self.indices.replace(index, "")
        present = self.present.any(axis) if self.present.shape[axis] else np.zeros(self.value.sum(axis).shape, bool)
        value = self.value.sum(axis, dtype=self.value.dtype)
        return Term(text, rest, value, present, self.sparse - {index}, self.all_sparse)


def combine(terms, operator):
    indices = "".join(dict.fromkeys(index for term in terms for index in term.indices))
    value, present = terms[0].over(indices)
    for term in terms[1:]:
        other, other_present = term.over(indices)
        present = present & other_present if operator == "*" else present | other_present
        with np.errstate(invalid="ignore"):
            value = value * other if operator == "*" else value + other if operator == "+" else value - other
        value = np.where(present, value, 0)
    sparse = [term.sparse for term in terms]
    sparse = frozenset.union(*sparse) if operator == "*" else frozenset.intersection(*sparse)
    text = f" {operator} ".join(term.text for term in terms)
    return Term(f"({text})", indices, value, present, sparse, all(term.all_sparse for term in terms))


def random_array(rng, shape, dtype):
    array = rng.integers(-2, 3, shape).astype(dtype)
    return array + 1j * rng.integers(-1, 2, shape).astype(dtype) if np.dtype(dtype).kind == "c" else array


def strange_layout(rng, array):
    """The same numbers as a Fortran-ordered, strided, reversed or read-only array."""
    choice = rng.integers(6) if array.ndim else 5
    if choice == 0:
        return np.asfortranarray(array)
    if choice == 1:
        return np.repeat(array, 2, axis=-1)[..., ::2]
    if choice == 2:
        return array[::-1].copy()[::-1]
    array = np.array(array)
    array.flags.writeable = choice != 3
    return array


class ProgramMaker:
    def __init__(self, draw):
        self.draw, self.rng = draw, np.random.default_rng(draw(st.integers(0, 2**32)))
        self.lengths = {index: self.pick([1, 2, 3, 3, 4, 4, 5, 5, 6, 7] * 3 + [0]) for index in INDICES}
        self.lengths["r"] = self.pick([2, 3, 8, 11, 21])
        self.dtypes = [self.pick(DTYPES) for _ in range(self.pick([1, 1, 2]))]
        self.nan = self.pick([False, False, True])
        self.operands, self.known, self.expected, self.lines = {}, {}, {}, []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def new_operand(self):
        indices = "".join(
            self.pick(INDICES[: self.pick([3, 4, 5])] + "r") for _ in range(self.pick([0, 1, 2, 2, 2, 3, 3, 4]))
        )
        if self.rng.random() < 0.85:
            indices = "".join(dict.fromkeys(indices))
        name, shape = f"X{len(self.operands)}", [self.lengths[index] for index in indices]
        value, present = random_array(self.rng, shape, self.pick(self.dtypes)), np.ones(shape, bool)
        value = np.asarray(value)
        sparse = bool(indices) and self.rng.random() < (0.15 if "r" in indices else 0.7)
        if sparse:
            present = self.rng.random(shape) < self.pick([0.0, 0.1, 0.3, 0.3, 0.6, 0.6, 1.0])
            value = np.where(present, value, 0)
            operand = tcomp.SparseTensor(np.nonzero(present), value[present], shape)
            if len(shape) == 2 and self.rng.random() < 0.4:
                operand = self.pick([scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array])(
                    operand.to_scipy()
                )
        else:
            if self.nan and value.dtype.kind == "f" and value.size > 3:
                value.flat[self.rng.integers(value.size)] = np.nan
            operand = strange_layout(self.rng, value)
        self.operands[name] = operand
        self.known[name] = indices, value, present, frozenset(range(len(shape)) if sparse else ())
        return name

    def access(self):
        name = self.pick(list(self.known)) if self.known and self.rng.random() < 0.4 else self.new_operand()
        own, value, present, sparse_axes = self.known[name]
        alike = [[i for i in INDICES if self.lengths[i] == self.lengths[index]] for index in own]
        indices = own if self.rng.random() < 0.6 else "".join(map(self.pick, alike))
        free = "".join(dict.fromkeys(indices))
        value, present = (np.einsum(f"{indices}->{free}", array) for array in (value, present))
        sparse = frozenset(indices[axis] for axis in sparse_axes)
        text = f"{name}({','.join(indices)})"
        return Term(text, free, value, present, sparse, bool(sparse_axes) or not indices)

    def expression(self, depth):
        if depth == 0 or self.rng.random() < 0.15:
            return self.access()
        operator = self.pick("***+-")
        terms = [self.expression(self.pick([0, 0, depth - 1])) for _ in range(self.pick([2, 2, 3, 3, 4]))]
        term = combine(terms, operator)
        if self.rng.random() < 0.1:
            term = Term(
                f"(-2 * {term.text})", term.indices, -2 * term.value, term.present, term.sparse, term.all_sparse
            )
        for index in term.indices:
            if self.rng.random() < 0.2:
                term = term.summed(index, f"sum({index}, {term.text})")
        return term

    def statement(self):
        term = self.expression(self.pick([1, 1, 2, 3]))
        kept = "".join(self.rng.permutation([index for index in term.indices if self.rng.random() < 0.65][:4]))
        for index in term.indices:
            if index not in kept:
                term = term.summed(index, f"sum({index}, {term.text})")
        name = self.pick([f"Y{len(self.lines)}"] * 4 + list(self.expected))
        self.lines.append(f"{name}({','.join(kept)}) = {term.text}")
        value, present = term.over(kept)
        sparse = term.sparse if len(term.sparse) > 1 or term.all_sparse else frozenset()
        block = tuple(axis for axis, index in enumerate(kept) if index not in sparse)
        stored = np.broadcast_to(present.any(block, keepdims=True) if sparse else True, value.shape)
        self.known[name] = kept, value, stored, frozenset(axis for axis in range(len(kept)) if axis not in block)
        self.expected[name] = value, stored if sparse else None


@dataclass
class Case:
    source: str
    operands: dict
    options: dict
    expected: dict  # by name: the values, and for a sparse result where it stores them


@st.composite
def programs(draw):
    maker = ProgramMaker(draw)
    for _ in range(maker.pick([1, 1, 2, 3])):
        maker.statement()
    options = {
        "threads": maker.pick([1, 2, 3, 7, 64]),
        "formats": maker.pick([None, None, None, "csf", "coo", "hicoo", "tiled"]),
        "deterministic": maker.pick([True, False]),
    }
    return Case("\n".join(maker.lines), maker.operands, options, maker.expected)


def check(case):
    results = tcomp.compile(case.source, case.operands, **case.options)()
    assert results.keys() == case.expected.keys()
    for name, (value, stored) in case.expected.items():
        result = results[name]
        assert isinstance(result, tcomp.SparseTensor) == (stored is not None)
        assert result.dtype == value.dtype
        exact = np.abs(np.nan_to_num(value)).max(initial=0) < 2**18
        found = result if stored is None else result.todense()
        np.testing.assert_allclose(
            found, value, rtol=0, atol=0 if exact else 1e-3 * np.nanmax(np.abs(value)), strict=True
        )
        if stored is not None and all(length for operand in case.operands.values() for length in operand.shape):
            np.testing.assert_array_equal(result.coords, np.nonzero(stored))
