"""Whole programs drawn from a seed, each with the answer that the oracle gives.

Values are small integers in every type, so sums are exact and results can be compared for equality. The seed fixes
the text, shapes and types. `draw` picks the sparsity, values and thread count, which need no new machine code.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from random import Random

import llvmlite.binding
import numpy as np
import oracle
import scipy.sparse
from guard_pages import fenced, guard_pages
from random_plans import PlanMaker

import tcomp

INDICES = "ijklmr"
DTYPES = ["float64"] * 4 + ["float32", "float32", "int64", "int32", "complex128", "complex64"]
RANKS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17] * 8 + [31, 32, 33] * 3 + [64, 100, 129, 257, 1000, 1024, 4097, 4133]

# These are the features that each level of the x86-64 psABI needs, as LLVM spells them.
X86_V2 = {"cx16", "popcnt", "sahf", "sse3", "ssse3", "sse4.1", "sse4.2"}
X86_V3 = X86_V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}

# Each gives whole numbers from whole numbers: the text, its meaning, and the arguments that decide its presence.
FUNCTIONS = [
    ("abs({0})", np.abs, [0]),
    ("{0} ** 2", np.square, [0]),
    ("max({0}, 0)", lambda a: np.maximum(a, 0), [0]),
    ("min({0}, -1)", lambda a: np.minimum(a, -1), []),
    ("max({0}, {1})", np.maximum, [0, 1]),
    ("min({0}, {1})", np.minimum, [0, 1]),
    ("2 ** min(abs({0}), 2)", lambda a: 2.0 ** np.minimum(np.abs(a), 2), []),
    ("{0} / (1 - 2 * min(abs({1}), 1))", lambda a, b: a / (1 - 2 * np.minimum(np.abs(b), 1)), [0]),
]


@dataclass
class Case:
    source: str
    operands: dict
    options: dict
    expected: dict  # by name: an array, or a SparseTensor
    fence_at_end: bool = True
    exact_pattern: bool = True

    def __str__(self):
        operands = (f"{name}: {operand!r}" for name, operand in self.operands.items())
        return "\n".join([self.source, str(self.options), *operands])


@cache
def targets():
    """The targets that this CPU can run. LLVM is asked, so that a wrong refusal by tcomp fails a test."""
    features = {name for name, present in llvmlite.binding.get_host_cpu_features().items() if present}
    levels = {"native": set(), "x86-64-v3": X86_V3, "x86-64-v2": X86_V2}
    return [name for name, needed in levels.items() if needed <= features]


def random_array(rng, shape, dtype):
    array = rng.integers(-2, 3, shape).astype(dtype)
    return np.asarray(array + 1j * rng.integers(-1, 2, shape).astype(dtype) if np.dtype(dtype).kind == "c" else array)


class Maker:
    def __init__(self, seed, draw):
        self.random, self.rng = Random(seed), np.random.default_rng([seed, draw])
        self.pick, self.vary = self.random.choice, Random(f"{seed} {draw}").choice
        self.dtypes = [self.pick(DTYPES) for _ in range(self.pick([1, 1, 2]))]
        self.nan, self.fence_at_end = self.chance(0.4), self.chance(0.8)
        self.operands, self.expected, self.lines = {}, {}, []
        self.options = {
            "threads": self.vary([1, 2, 2, 3, 7, 64]),
            "deterministic": self.chance(0.5),
            "target": self.pick(["native", *targets()]),
        }

    def chance(self, probability):
        return self.random.random() < probability

    def dense(self, shape):
        value = random_array(self.rng, shape, self.pick(self.dtypes))
        if self.nan and value.dtype.kind == "f" and value.size > 1 and self.chance(0.6):
            value.flat[self.random.randrange(value.size)] = np.nan
        return value

    def in_any_layout(self, array):
        """The same numbers as a Fortran-ordered, strided, reversed or read-only array."""
        match self.random.randrange(8) if array.ndim else None:
            case 0:
                return np.asfortranarray(array)
            case 1:
                return np.repeat(array, 2, axis=-1)[..., ::2]
            case 2:
                return array[::-1].copy()[::-1]
        array = fenced(array, self.fence_at_end)
        array.flags.writeable = self.chance(0.5)
        return array

    def in_any_library(self, tensor):
        if tensor.ndim != 2 or max(tensor.shape) > 1 << 20 or self.chance(0.6):
            return tensor
        return self.pick([scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array])(tensor.to_scipy())

    def planner(self):
        return PlanMaker(self.random, "\n".join(self.lines), self.operands, self.options)

    def case(self, exact_pattern=True):
        return Case("\n".join(self.lines), self.operands, self.options, self.expected, self.fence_at_end, exact_pattern)


class ExpressionMaker(Maker):
    """Any nesting of products, additions, functions and sums, over any mix of sparse and dense operands."""

    DENSITIES = (0.0, 0.1, 0.3, 0.3, 0.3, 0.6, 0.6, 0.6, 1.0)

    def __init__(self, seed, draw):
        super().__init__(seed, draw)
        self.lengths = {index: self.pick([1, 2, 3, 3, 4, 4, 5, 5, 6, 7] * 4 + [0]) for index in INDICES}
        self.lengths["r"] = self.pick([2, 3, 8, 11, 21])
        if self.chance(0.15):  # past one word of a workspace's bitmap, and past one byte of a coordinate
            self.lengths |= {"i": self.pick([3, 70]), "j": self.pick([70, 300]), "l": 2, "m": 1, "r": 3}
        self.known = {}
        self.with_functions = not any("complex" in dtype for dtype in self.dtypes) and self.chance(0.4)

    def random_indices(self):
        pool = INDICES[: self.pick([3, 4, 5])] + "r"
        indices = "".join(self.pick(pool) for _ in range(self.pick([0, 1, 2, 2, 2, 3, 3, 4])))
        small = math.prod(self.lengths[index] for index in indices) < 100_000
        return indices if small and self.chance(0.15) else "".join(dict.fromkeys(indices))

    def new_operand(self, indices, sparse):
        name, shape = f"X{len(self.operands)}", [self.lengths[index] for index in indices]
        if sparse:
            present = self.rng.random(shape) < self.vary(self.DENSITIES)
            value = np.where(present, self.dense(shape), 0)
            self.operands[name] = self.in_any_library(tcomp.SparseTensor(np.nonzero(present), value[present], shape))
            self.known[name] = indices, value, present, range(len(shape))
        else:
            value = self.dense(shape)
            self.operands[name] = self.in_any_layout(value)
            self.known[name] = indices, value, np.ones(shape, bool), ()
        return name

    def new_access(self, indices, sparse):
        """An access to a new operand that has these indices in any order."""
        name = self.new_operand("".join(self.random.sample(indices, len(indices))), sparse)
        return oracle.access(name, *self.known[name])

    def access(self):
        if self.known and self.chance(0.4):
            name = self.pick(list(self.known))
        else:
            indices = self.random_indices()
            name = self.new_operand(indices, sparse=indices and self.chance(0.15 if "r" in indices else 0.7))
        own, *tensor = self.known[name]
        alike = [[other for other in INDICES if self.lengths[other] == self.lengths[index]] for index in own]
        return oracle.access(name, own if self.chance(0.6) else "".join(map(self.pick, alike)), *tensor)

    def in_a_function(self, term):
        text, function, support = self.pick(FUNCTIONS)
        arguments = [term, self.access()] if "{1}" in text else [term]
        return oracle.apply(text, function, self.random.sample(arguments, len(arguments)), support)

    def operator(self, terms):
        return self.pick("***+-")

    def result_name(self):
        return self.pick([f"Y{len(self.lines)}"] * 4 + list(self.expected))

    def inner_sum(self, term, index):
        return term.summed(index)

    def expression(self, depth):
        if depth == 0 or self.chance(0.1):
            return self.access()
        terms = [self.expression(self.pick([0, depth - 1])) for _ in range(self.pick([2, 2, 2, 3, 3, 4]))]
        term = oracle.combine(terms, self.operator(terms))
        if self.with_functions and self.chance(0.6):
            term = self.in_a_function(term)
        term = term.times(-2) if self.chance(0.1) else term
        for index in term.indices:
            term = self.inner_sum(term, index) if self.chance(0.15) else term
        return term

    def statement(self):
        term = self.expression(self.pick([1, 1, 1, 1, 2, 2, 2, 3]))
        kept = [index for index in term.indices if self.chance(0.65)][:4]
        kept = "".join(self.random.sample(kept, len(kept)))
        only_products = not (self.with_functions or " + " in term.text or " - " in term.text)
        explicit = not only_products or self.chance(0.3)  # in a product both mean the same
        for index in term.indices:
            term = term if index in kept else term.summed(index, explicit)
        self.assign(term, kept)

    def assign(self, term, kept):
        name = self.result_name()
        self.lines.append(f"{name}({','.join(kept)}) = {term.text}")
        value, present = term.over(kept)
        sparse = term.sparse if len(term.sparse) > 1 or term.all_sparse else ()
        block = tuple(axis for axis, index in enumerate(kept) if index not in sparse)
        stored = np.broadcast_to(present.any(block, keepdims=True) if sparse else True, value.shape)
        self.known[name] = kept, value, stored, [axis for axis in range(len(kept)) if axis not in block]
        self.expected[name] = tcomp.SparseTensor(np.nonzero(stored), value[stored], value.shape) if sparse else value


class LongSumMaker(ExpressionMaker):
    """Single-precision sums over j that have more than 256 terms, which kernels add up in blocks of that size."""

    DENSITIES = (0.9, 1.0, 1.0)

    def __init__(self, seed, draw):
        super().__init__(seed, draw)
        self.dtypes, self.with_functions = ["float32"], self.chance(0.3)
        self.nan = self.chance(0.1)  # One NaN hides every other term of its sum.
        self.lengths = {index: self.pick([1, 2, 3, 5]) for index in "ik"} | {"l": 2, "m": 1}
        self.lengths |= {"j": self.pick([257, 300, 512, 513, 1100, 3000]), "r": self.pick([1, 3, 8, 17])}

    def expression(self, depth):
        factors = [self.new_access("j" + self.pick(["", "i", "i", "k", "ik"]), sparse=self.chance(0.9))]
        for _ in range(self.pick([0, 1, 1, 2])):
            indices = self.pick(["j", "jr", "jr", "ji", "kr"])
            factors.append(self.new_access(indices, sparse="r" not in indices and self.chance(0.3)))
        term = oracle.combine(factors, self.pick("****+")).summed("j")
        return self.in_a_function(term) if self.with_functions else term


class EmptySumMaker(ExpressionMaker):
    """Sums that often have no terms, inside a function whose result meets NaN. Only then does absence differ from 0."""

    DENSITIES = (0.0, 0.15, 0.15, 0.3, 0.5)

    def __init__(self, seed, draw):
        super().__init__(seed, draw)
        self.dtypes, self.with_functions, self.nan = [self.pick(["float64", "float32"])], True, False
        self.lengths = {index: self.pick([2, 3, 4, 5]) for index in INDICES}

    def with_nans(self, indices):
        """An access to a new dense operand, about half of which is NaN."""
        name, shape = f"X{len(self.operands)}", [self.lengths[index] for index in indices]
        value = self.dense(shape)
        value[self.rng.random(shape) < 0.5] = np.nan
        self.operands[name] = self.in_any_layout(value)
        return oracle.access(name, indices, value, np.ones(shape, bool), ())

    def expression(self, depth):
        """Most sums keep no sparse index. They are stored densely, so the compiler has to count their terms."""
        factors = [self.new_access(self.pick(["j"] * 5 + ["ji", "jik"]), sparse=True) for _ in range(self.pick([1, 2]))]
        if self.chance(0.6):
            factors.append(self.new_access("j" + self.pick(["", "i", "k", "r"]), sparse=False))
        term = oracle.combine(factors, "*").summed("j")
        if self.chance(0.3):
            term = oracle.combine([term, self.new_access(self.pick("ik"), sparse=True)], self.pick("+-"))
        term = self.in_a_function(term)
        if term.indices and self.chance(0.3):
            term = self.in_a_function(term.summed(self.pick(term.indices)))
        return oracle.combine([term, self.with_nans(self.pick(["i", "k", "ir", term.indices or "i"]))], "*")


class ChainMaker(ExpressionMaker):
    """Statements that each read the one before, so that the earlier ones can be inlined, masked or hoisted from."""

    def __init__(self, seed, draw):
        super().__init__(seed, draw)
        self.dtypes = [self.pick(DTYPES)] if self.chance(0.85) else self.dtypes
        self.with_functions = not any("complex" in dtype for dtype in self.dtypes) and self.chance(0.6)
        self.lengths = {index: self.pick([2, 3, 3, 4, 5]) for index in INDICES}
        self.all_dense = False

    def new_operand(self, indices, sparse):
        return super().new_operand(indices, sparse and not self.all_dense)

    def operator(self, terms):
        return self.pick("******+-")

    def expression(self, depth):
        if not self.expected and self.chance(0.3):  # A product of sparse operands is what a mask applies to.
            factors = (
                self.new_access(indices, "r" not in indices) for indices in ("ijk", "kl", self.pick(["jr", "l"]))
            )
            return oracle.combine(list(factors), "*")
        self.all_dense = self.chance(0.3)
        term = super().expression(min(depth, 2))
        if not self.expected or self.chance(0.3):
            return term
        name = list(self.expected)[-1]
        earlier = oracle.access(name, *self.known[name])
        if self.with_functions and self.chance(0.5):
            earlier = self.in_a_function(earlier)
        mask = [self.new_access(earlier.indices[:2], sparse=True)] if earlier.indices and self.chance(0.6) else []
        return oracle.combine([earlier, *mask, *[term] * (not mask)], self.operator([]))


class ExtremumMaker(ExpressionMaker):
    """Extrema, with and without a range, and comparisons and selections, which are rare in the other programs."""

    FUNCTIONS = (
        ("sign({0})", np.sign, [0]),
        ("conj({0})", np.conj, [0]),
        ("{0} > 0", lambda a: (a > 0).astype(a.dtype), [0]),
        ("{0} <= 1", lambda a: (a <= 1).astype(a.dtype), []),
        ("-1 >= {0}", lambda a: (a <= -1).astype(a.dtype), [0]),
        ("{0} < {1}", lambda a, b: (a < b).astype(np.result_type(a, b)), [0, 1]),
        ("{0} != {1}", lambda a, b: (a != b).astype(np.result_type(a, b)), [0, 1]),
        ("{0} == {1}", lambda a, b: (a == b).astype(np.result_type(a, b)), []),
        ("where({0} > 0, {0}, 0)", lambda a: np.where(a > 0, a, 0), [0]),
        ("where({0}, 2, {1})", lambda a, b: np.where(a != 0, 2, b).astype(np.result_type(a, b)), None),
    )

    def __init__(self, seed, draw):
        super().__init__(seed, draw)
        self.dtypes, self.with_functions = [self.pick(["float64", "float64", "float32", "int32", "int64"])], True
        self.lengths = {index: max(length, 1) for index, length in self.lengths.items()}
        self.nests = self.chance(0.5)
        self.nan &= not self.nests  # An inner extremum that is dense holds zeros, which NaN tells from absent entries.

    def in_a_function(self, term):
        text, function, support = self.pick(self.FUNCTIONS)
        arguments = [term, self.access()] if "{1}" in text else [term]
        if support is None:  # The condition decides the pattern only if that makes the result sparse.
            support = [0, 1] if term.sparse & arguments[1].sparse else []
        return oracle.apply(text, function, arguments, support)

    def inner_sum(self, term, index):
        return term.extremum(self.pick(["amax", "amin"]), index) if self.nests else term.summed(index)

    def ranged(self, term):
        domain = self.new_access(self.pick(["ij", "jk", "ijk", term.indices[:2] or "j"]), sparse=self.chance(0.75))
        index, name = self.pick(domain.indices), self.pick(["amax", "amin", "sum"])
        if self.chance(0.3):
            other = self.new_access(index + self.pick("lm".replace(index, "")), sparse=True)
            domain = replace(oracle.combine([domain, other], "*"), text=f"{domain.text} * {other.text}")
        if name != "sum":
            return term.extremum(name, index, domain)
        ones = replace(domain, value=domain.present.astype(domain.value.dtype))
        return replace(
            oracle.combine([ones, term], "*").summed(index), text=f"sum({index} in {domain.text}, {term.text})"
        )

    def statement(self):
        term = self.expression(self.pick([0, 1, 1, 2]))
        for index in term.indices[3:]:
            term = self.inner_sum(term, index)
        if not term.indices or self.chance(0.6):
            term = self.ranged(term)
        elif self.chance(0.8):
            term = term.extremum(self.pick(["amax", "amin"]), self.pick(term.indices))
        self.assign(term, "".join(self.random.sample(term.indices, len(term.indices))))


def extremum_case(seed, draw=0, plan=None):
    maker = ExtremumMaker(seed, draw)
    maker.statement()
    if plan or maker.chance(0.5):
        planner = maker.planner()
        for _ in range(0 if plan else maker.pick([0, 1, 3])):
            planner.rewrite()
        maker.options["plan"] = plan or planner.shuffled()
    return maker.case(exact_pattern=not maker.nests)


def rewritten_case(seed, draw=0, plan=None):
    maker = ChainMaker(seed, draw)
    for _ in range(maker.pick([2, 2, 3])):
        maker.statement()
    last = maker.lines[-1].partition("(")[0]
    maker.options["outputs"], maker.expected = [last], {last: maker.expected[last]}
    planner = maker.planner()
    for _ in range(0 if plan else maker.pick([1, 2, 5])):
        planner.rewrite()
    maker.options["plan"] = plan or planner.shuffled()
    return maker.case()


def expression_case(seed, draw=0, plan=None, kind=ExpressionMaker):
    maker = kind(seed, draw)
    for _ in range(maker.pick([1] * 7 + [2, 2, 3])):
        maker.statement()
    if plan:
        maker.options["plan"] = plan
    elif maker.chance(0.5):
        maker.options["plan"] = maker.planner().shuffled()
    else:
        maker.options["formats"] = maker.pick([None, None, None, "csf", "coo", "hicoo", "tiled"])
    return maker.case(exact_pattern=all(maker.lengths.values()))


def long_sum_case(seed, draw=0, plan=None):
    return expression_case(seed, draw, plan, LongSumMaker)


def empty_sum_case(seed, draw=0, plan=None):
    return expression_case(seed, draw, plan, EmptySumMaker)


def huge_case(seed, draw=0, plan=None):
    """Sparse operands alone, whose few coordinates are spread over axes of up to 2**63 - 1."""
    maker = Maker(seed, draw)
    lengths = {index: maker.pick([257, 65_536, 65_537, 2**32, 2**32 + 1, 2**50, 2**63 - 1]) for index in "ijk"}
    used = {i: np.unique([0, n - 1, *maker.rng.integers(n, size=2), n - 2]) for i, n in lengths.items()}

    def spread(indices, value, present):
        coords = [used[index][row] for index, row in zip(indices, np.nonzero(present), strict=True)]
        return tcomp.SparseTensor(coords, value[present], [lengths[index] for index in indices])

    def operand(indices):
        name, indices = f"X{len(maker.operands)}", "".join(maker.random.sample(indices, len(indices)))
        present = maker.rng.random([len(used[index]) for index in indices]) < maker.vary([0.2, 0.5, 0.9])
        value = np.where(present, maker.dense(present.shape), 0)
        maker.operands[name] = spread(indices, value, present)
        return oracle.access(name, indices, value, present, range(len(indices)))

    def factor():
        indices = maker.random.sample("ijk", maker.pick([1, 2, 2, 3]))
        return oracle.combine([operand(indices) for _ in range(maker.pick([1, 1, 1, 2]))], "+")

    term = oracle.combine([factor() for _ in range(maker.pick([1, 2, 2, 3]))], "*")
    kept = "".join(maker.random.sample(term.indices, maker.random.randint(0, len(term.indices))))
    for index in term.indices:
        term = term if index in kept else term.summed(index)
    maker.lines.append(f"Y({','.join(kept)}) = {term.text}")
    maker.expected["Y"] = spread(kept, *term.over(kept)) if kept else term.value
    if plan:
        maker.options["plan"] = plan
    elif maker.chance(0.5):
        maker.options["plan"] = maker.planner().shuffled()
    else:
        maker.options["formats"] = maker.pick([None, None, "coo", "hicoo", "tiled"])
    return maker.case()


class SweepMaker(Maker):
    """Statements that share one sparse tensor of order 1 to 8 and its factors, with calls that update the factors."""

    def __init__(self, seed, draw):
        super().__init__(seed, draw)
        self.indices = "abcdefgh"[: self.pick([1, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 7, 8])]
        self.kind, rank = self.pick(["mttkrp"] * 4 + ["vectors", "tucker"]), self.pick(RANKS)
        large = self.chance(0.02) and len(self.indices) > 1
        rank = min(rank, 5) if large else rank
        choices = [1, 2, 3, 4, 5, 6, 9] * 2 + [256, 257, 700] * (rank < 200) + [65_536, 70_000] * (rank < 6)
        self.lengths = {index: self.pick([300, 1000] if large else choices) for index in self.indices}
        self.ranks = dict.fromkeys(self.indices, "" if self.kind == "vectors" else "r")
        if self.kind == "tucker":
            self.ranks = dict(zip(self.indices, ["r", "s", "t", *[""] * 5], strict=False))
        self.lengths |= {"r": min(rank, 33) if self.kind == "tucker" else rank, "s": self.pick([2, 5]), "t": 3}
        self.tensor = self.sparse(200_000 if large else self.vary([0, 1, 3, 20, 20, 60, 60, 300]))
        self.operands["T"] = self.in_any_library(self.tensor)
        self.factors = {}
        for index in self.indices:
            self.factors[index] = self.dense([self.lengths[own] for own in index + self.ranks[index]])
            self.operands[index.upper()] = self.in_any_layout(self.factors[index])
        self.options["formats"] = {}

    def sparse(self, count):
        shape = [self.lengths[index] for index in self.indices]
        used = [self.rng.integers(length, size=self.vary([2, 5, 40]) if count < 1000 else count) for length in shape]
        coords = tcomp.SparseTensor([self.rng.choice(row, count) for row in used], np.ones(count), shape).coords
        values = random_array(self.rng, coords.shape[1], self.pick(self.dtypes))
        if count > 1000:  # values that can be stored in a narrower type, or not at all
            values = self.vary([values, values * 0 + 1, values * values, values * 0 + 300])
        return tcomp.SparseTensor(coords, values, shape)

    def statement(self, mode):
        """`mode` is the index that stays. Sometimes its own factor takes part, and sometimes another is left out."""
        used = [index for index in self.indices if self.chance(0.2 if index == mode else 0.95)]
        ranks = "".join(dict.fromkeys("".join(self.ranks[index] for index in used)))
        kept = [index for index in mode + ranks if self.chance(0.93)]
        kept = "".join(self.random.sample(kept, len(kept)) if self.chance(0.2) else kept)
        texts = [
            f"T({','.join(self.indices)})",
            *(f"{index.upper()}({','.join(index + self.ranks[index])})" for index in used),
        ]
        name = f"M{len(self.lines)}"
        self.lines.append(f"{name}({','.join(kept)}) = {' * '.join(self.random.sample(texts, len(texts)))}")
        dense = [(self.factors[index], index + self.ranks[index]) for index in used]
        self.expected[name] = oracle.contract_entries(self.tensor, self.indices, dense, kept, self.lengths)
        self.options["formats"][name] = "dense"

    def update(self, index):
        new = self.expected[index.upper()] = self.factors[index] = np.roll(self.factors[index], 1, axis=0)
        self.operands[f"update{len(self.lines)}"] = lambda old: new
        self.lines.append(f"{index.upper()} = call update{len(self.lines)}({index.upper()})")


def sweep_case(seed, draw=0, plan=None):
    maker = SweepMaker(seed, draw)
    order = maker.random.sample(range(len(maker.indices)), len(maker.indices))
    count = maker.pick([1, 1, 1, 1, 2, 2, 2, 3])
    for place in sorted(maker.random.choices(range(len(order)), k=count)):
        maker.statement(maker.indices[order[place]])
        if maker.chance(0.5):
            maker.update(maker.indices[order[place]] if maker.chance(0.7) else maker.pick(maker.indices))
    if plan:
        maker.options["plan"] = plan
    elif maker.chance(0.2):
        maker.options["select"] = maker.pick(["model", "stef"])
        maker.options["copies"] = maker.pick([None, "one", "two", "all"])
        maker.options["formats"] |= maker.pick([{}, {}, {"T": "tiled"}, {"T": "hicoo"}, {"T": "coo"}])
    else:
        planner = maker.planner()
        maker.options["plan"] = planner.memoizing(tuple(order)) if count > 1 else planner.shuffled()
    return maker.case()


def random_case(seed, draw=0, plan=None):
    kinds = (*[expression_case] * 4, long_sum_case, empty_sum_case, *[sweep_case] * 3, huge_case, rewritten_case)
    kinds += (extremum_case, extremum_case)
    return kinds[seed % len(kinds)](seed, draw, plan)


def assert_same(found, wanted):
    """Equal, unless sums have grown past what the type holds exactly."""
    largest = np.abs(np.nan_to_num(wanted)).max(initial=0)
    exact = wanted.dtype.kind == "i" or largest < 2 ** (np.finfo(wanted.dtype).nmant - 7)
    np.testing.assert_allclose(found, wanted, rtol=0, atol=0 if exact else 1e-3 * largest, strict=True)


def check(case):
    """Twice, since the second run finds the first one's numbers in every buffer. Returns the plan, through JSON."""
    with guard_pages(case.fence_at_end):
        program = tcomp.compile(case.source, case.operands, **case.options)
        runs = [program(), program()]
    for results in runs:
        assert results.keys() == case.expected.keys()
        for name, wanted in case.expected.items():
            found = results[name]
            assert isinstance(found, tcomp.SparseTensor) == isinstance(wanted, tcomp.SparseTensor)
            if not isinstance(wanted, tcomp.SparseTensor):
                assert_same(found, wanted)
            elif case.exact_pattern:
                assert found.shape == wanted.shape
                np.testing.assert_array_equal(found.coords, wanted.coords)
                assert_same(found.values, wanted.values)
            else:  # a sum over an axis of length 0 may count as absent or as a stored zero
                assert_same(found.todense(), wanted.todense())
    return tcomp.Plan.from_json(program.plan.to_json())
