"""Checks the simplifier alone against NumPy, for any seeds: `python tests/support/random_rewrites.py FIRST LAST`.

A seed gives a short program and operands with NaN, infinite and absent entries. Rewrites and splits are applied at
random, whatever they cost, and the graph must still give the values and the pattern of the statements as written.
"""

import sys
from collections import Counter
from random import Random

import numpy as np
from graph_oracle import run_graph, stored

from tcomp.errors import PlanError
from tcomp.grammar.summation import make_assignment
from tcomp.graph.build import build_graph
from tcomp.graph.rewrites.rules import RULES, proposals, rewritten
from tcomp.graph.sharing import apply_splits
from tcomp.ir.algebra import Access, Addition, Apply, Number, Sum, accesses, product
from tcomp.ir.plan import Split
from tcomp.ir.values import TensorType

_NUMBERS = np.array([-2, -1, 0, 1, 1, 1, 4, 4])
_MOST_ACCESSES, _MOST_INDICES = 10, 11


class Formula:
    def __init__(self, random):
        self.random, self.dtype = random, random.choice(["float64"] * 6 + ["int8", "int64", "complex128"])
        self.hazard = random.choice([None, np.nan, np.nan, np.inf, np.inf]) if self.dtype == "float64" else None
        self.lengths = {index: random.choice([1, 2, 2, 3]) for index in "ijk"}
        self.types, self.uses, self.statements, self.divides = {}, [], [], False
        for name in ["P", "Q"][: random.choice([0, 0, 1, 1, 2])]:
            self.uses += [self.assign(name, random.choice([1, 1, 2]))] * 4
        self.assign("Y", random.choice([1, 2, 2, 3]))

    @property
    def size(self):
        return len(accesses(*(value for _, value in self.statements)))

    def assign(self, name, depth):
        value = self.expression(depth, self.random.choice("**+"))
        target = Access(name, tuple(index for index in value.free if self.random.random() < 0.55))
        for index in value.free:
            value = value if index in target.indices else Sum(index, value)
        self.statements.append((target, value))
        return target

    def access(self):
        random = self.random
        if self.uses and random.random() < 0.45:
            return random.choice(self.uses)
        name, indices = f"X{len(self.types)}", tuple(random.sample("ijk", random.choice([0, 1, 1, 1, 2, 2, 2])))
        sparse = tuple(range(len(indices) * (random.random() < 0.45)))
        self.types[name] = TensorType(tuple(self.lengths[index] for index in indices), self.dtype, sparse)
        self.uses.append(Access(name, indices))
        return self.uses[-1]

    def expression(self, depth, likely):
        random = self.random
        if not depth or random.random() < 0.15:
            return self.access()
        kind = random.choice([likely] * 6 + ["*", "+", "f", "f", "/", "like"])
        if kind == "like":  # The terms have a factor in common.
            common = self.access()
            value = Addition(tuple(self.summed(product([common, self.access()]), 0.6) for _ in range(2)))
        elif kind in "*+":
            parts = [self.expression(depth - 1, "*+"[kind == "*"]) for _ in range(random.choice([2, 2, 2, 3]))]
            parts[-1] = product([Number(-1), parts[-1]]) if random.random() < 0.3 else parts[-1]
            value = product(parts) if kind == "*" else Addition(tuple(parts))
        elif self.dtype != "float64" or (kind == "f" and random.random() < 0.5):
            base, is_real = self.expression(depth - 1, "+"), self.dtype == "float64"
            base = Apply((base,), "abs") if self.dtype != "complex128" and random.random() < 0.2 else base
            value = Apply((base, Number(2.0 if is_real and random.random() < 0.2 else 2)), "**")
        elif kind == "f" and random.random() < 0.3:
            value = Apply(
                (self.shifted(self.expression(depth - 1, "*")), self.shifted(self.access())),
                random.choice(["max", "<", ">="]),
            )
        elif kind == "f" and random.random() < 0.3:
            value = Apply((self.access(), self.shifted(self.access()), self.expression(depth - 1, "*")), "where")
        elif kind == "f":
            function, *others = random.choice([("abs",), ("max", Number(0)), ("min", Number(-1))])
            value = Apply((self.expression(depth - 1, "*"), *others), function)
        else:
            divisor, self.divides = product([self.access() for _ in range(random.choice([1, 2]))]), True
            divisor = Apply((divisor,), "sqrt") if random.random() < 0.3 else divisor
            value = Apply((self.expression(depth - 1, "+"), divisor), "/")
        return self.summed(value, 0.15)

    def shifted(self, value):
        return Addition((value, Number(1))) if self.random.random() < 0.3 else value

    def summed(self, value, chance):
        for index in value.free:
            value = Sum(index, value) if self.random.random() < chance else value
        return value

    def tensors(self, rng):
        random, tensors = self.random, {}
        for name, type in self.types.items():
            value, present = np.array(_NUMBERS[rng.integers(8, size=type.shape)], self.dtype), np.True_
            if self.hazard and random.random() < 0.4:
                value.flat[random.randrange(value.size)] = random.choice([self.hazard, -self.hazard])
            if type.sparse:
                present = rng.random(type.shape) < random.choice([0.2, 0.5, 0.8])
                value[~present] = 0
            tensors[name] = value, present
        return tensors


def check(seed):
    """Return the names of the rules that were applied."""
    random, applied = Random(seed), []
    while (formula := Formula(random)).size > _MOST_ACCESSES:
        continue
    # The language lets a factor move into or out of a sum, which shows if it is infinite. Checked rules may not.
    has_infinities = formula.hazard == np.inf or formula.divides
    written = build_graph([make_assignment(*statement) for statement in formula.statements], formula.types, ())
    graph = written.giving(["Y"])
    for _ in range(random.choice([1, 2, 3, 5])):
        graph = _changed(graph, random, has_infinities, applied)
    tensors = formula.tensors(np.random.default_rng(seed))
    with np.errstate(all="ignore"):
        found = run_graph(graph.values.values(), tensors)["Y"]
        # The statements alone do not say which of its two patterns a `where` has.
        if as_built := has_infinities or "where_stored" in str(written):
            tensors = run_graph(written.values.values(), tensors)
        for target, value in () if as_built else formula.statements:
            tensors[target.tensor] = stored(value, target.indices, written.values[target.tensor].type, tensors)
    wanted = tensors["Y"]
    is_close = np.allclose(found[0], wanted[0], rtol=1e-7, atol=1e-5, equal_nan=True)
    assert is_close and np.array_equal(found[1], wanted[1]), f"{applied}\n{written}\n\n{graph}\n{found}\n{wanted}"
    return applied


def _changed(graph, random, has_infinities, applied):
    offered = {}
    for value in graph.contractions:
        for rewrite in proposals(graph, value):
            is_exact = RULES[rewrite.rule].assumes_finite or rewrite.rule == "mask"
            if is_exact or not has_infinities or (rewrite.rule == "inline" and not value.summed):
                offered.setdefault(rewrite.rule, []).append(rewrite)
        if len(value.factors) > 1 and not has_infinities:
            places = random.sample(range(len(value.factors)), random.randrange(1, len(value.factors)))
            offered.setdefault("split", []).append(Split(value.name, tuple(places), dense=random.random() < 0.7))
    for rule in random.sample(list(offered), len(offered)):
        change = random.choice(offered[rule])
        try:
            after = apply_splits(graph, [change]) if rule == "split" else rewritten(graph, change)
        except PlanError:
            continue
        if all(len(after.lengths(value.accesses)) <= _MOST_INDICES for value in after.contractions):
            applied.append(rule)
            return after
    return graph


if __name__ == "__main__":
    counts = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        try:
            applied = check(seed)
            counts.update([*applied, "rewritten programs"] if applied else [])
        except Exception as error:
            counts["failed"] += 1
            print(f"seed {seed} failed with {type(error).__name__}: {error}", flush=True)
    print(dict(counts))
    sys.exit(bool(counts["failed"]))
