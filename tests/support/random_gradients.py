"""Scalar programs of every form, drawn from a seed, whose gradients are checked by finite differences.

Values are drawn from a continuum, so a function is at a kink only where the patterns put it there.
"""

import sys
from random import Random

import numpy as np

import tcomp

INDICES = "ijkr"
FUNCTIONS = [
    *("tanh({0})", "sigmoid({0})", "exp(tanh({0}))", "abs({0})", "conj({0})", "log1p({0} ** 2)", "log(2 + abs({0}))"),
    *(
        "{0} ** 2",
        "{0} ** 3",
        "{0} ** 1",
        "{0} ** 0",
        "abs({0}) ** 2.5",
        "(1 + {0} ** 2) ** -0.5",
        "sqrt(1 + {0} ** 2)",
    ),
    *("2 ** tanh({0})", "(1 + {0} ** 2) ** tanh({1})", "{0} / (1 + {1} ** 2)", "-{0} / 3", "sign({0}) * {1}"),
    *("max({0}, 0)", "min({0}, -0.1)", "max({0}, {1})", "min({0}, {1})", "({0} > 0.1) * {1}", "({0} <= 0.1) + {1}"),
    *("where({0} > 0.1, {1}, 0)", "where({0} < 0.1, {1}, {0})", "where({0} > 0.2, sqrt({0}), {1})"),
]


class GradientMaker:
    """A term is its text and its indices. `known` has the indices that each name was made with."""

    def __init__(self, seed):
        self.random, self.rng = Random(seed), np.random.default_rng(seed)
        self.pick = self.random.choice
        self.lengths = {index: self.pick([1, 3, 3, 3, 4, 4]) for index in "ijk"} | {"r": self.pick([2, 9])}
        self.operands, self.known, self.lines = {}, {}, []

    def chance(self, probability):
        return self.random.random() < probability

    def new_operand(self, indices, sparse):
        name, shape = self.pick(["X", "X", "d_X"]) + str(len(self.operands) // 2), [self.lengths[i] for i in indices]
        name += "_" * (name in self.known)
        value = self.rng.uniform(0.3, 1, shape) * self.rng.choice([-1, 1], shape)
        if sparse:
            present = self.rng.random(shape) < self.pick([0, 0.3, 0.3, 0.6, 0.6, 0.6, 1])
            value = tcomp.SparseTensor(np.nonzero(present), value[present], shape)
        self.operands[name], self.known[name] = value, indices
        return name

    def access(self, name=None):
        if name is None and self.known and self.chance(0.5):
            name = self.pick(list(self.known))
        elif name is None:
            indices = "".join(self.random.sample(INDICES, self.pick([0, 1, 1, 2, 2, 2, 3])))
            name = self.new_operand(indices, sparse=indices and "r" not in indices and self.chance(0.7))
        own = self.known[name]
        alike = [[other for other in INDICES if self.lengths[other] == self.lengths[index]] for index in own]
        indices = own if self.chance(0.6) else "".join(map(self.pick, alike))
        return f"{name}({','.join(indices)})", set(indices)

    def reduced(self, term, index):
        text, indices = term
        name = self.pick(["sum"] * 4 + ["amax", "amin"])
        if index == "r" or self.chance(0.75):
            return f"{name}({index}, {text})", indices - {index}
        own = "".join(dict.fromkeys(index + self.pick(sorted(indices))))
        text = f"{name}({index} in {self.new_operand(own, sparse=True)}({','.join(own)}), {text})"
        return text if name == "sum" else f"tanh({text})", indices - {index}  # An empty range gives an infinity.

    def expression(self, depth, name=None):
        """It reads `name`, if that is given."""
        if depth == 0:
            return self.access(name)
        terms = [self.expression(depth - 1, name), self.expression(self.pick([0, 0, depth - 1]))]
        self.random.shuffle(terms)
        form = self.pick(FUNCTIONS) if self.chance(0.5) else self.pick(["{0} * {1}"] * 3 + ["{0} + {1}", "{0} - {1}"])
        if "{1}" not in form:
            form = self.pick([f"({form}) * {{1}}", f"({form}) + {{1}}"])
        term = f"({form.format(*(text for text, _ in terms))})", terms[0][1] | terms[1][1]
        if term[1] and "r" not in term[1] and self.chance(0.15):
            own = sorted(term[1])[:2]
            term = f"(stored({self.new_operand(''.join(own), sparse=True)}({','.join(own)})) * {term[0]})", term[1]
        for index in sorted(term[1]):
            term = self.reduced(term, index) if self.chance(0.2) else term
        return term

    def statement(self, earlier, is_last):
        term = self.expression(self.pick([1, 1, 2]), earlier)
        kept = [] if is_last else [index for index in sorted(term[1]) if self.chance(0.7)]
        self.random.shuffle(kept)
        if self.chance(0.3):  # Two factors that share an index sum it with no `sum`.
            term = f"{term[0]} * sigmoid({term[0]})", term[1]
        else:
            for index in sorted(term[1].difference(kept)):
                term = self.reduced(term, index)
        name = "loss" if is_last else self.pick([f"Y{len(self.lines)}"] * 3 + list(self.known))
        self.lines.append(f"{name}({','.join(kept)}) = {term[0]}")
        self.known[name] = "".join(kept)
        return name


def values_of(tensor):
    return tensor.values if isinstance(tensor, tcomp.SparseTensor) else np.asarray(tensor)


def with_values(tensor, values):
    return tensor.with_values(values) if isinstance(tensor, tcomp.SparseTensor) else values


def check_gradient(source, operands, names, **options):
    """Each gradient has its operand's form, and gives the slope along a random direction."""
    program = tcomp.compile(source, operands, outputs=["loss"], **options)
    found, rng = program.grad("loss", names)(), np.random.default_rng(0)
    assert list(found) == ["loss", *(f"d_{name}" for name in names)]
    np.testing.assert_allclose(found["loss"], program()["loss"], rtol=1e-9, atol=1e-12)
    for name in names:
        operand, gradient = operands[name], found[f"d_{name}"]
        assert gradient.shape == np.shape(operand)
        np.testing.assert_array_equal(getattr(gradient, "coords", None), getattr(operand, "coords", None))
        step = 1e-6 * rng.normal(size=values_of(operand).shape)
        up, down = (program({name: with_values(operand, values_of(operand) + way)})["loss"] for way in (step, -step))
        wanted, size = (up - down) / 2, np.abs(step * values_of(gradient)).sum()
        error = abs((step * values_of(gradient)).sum() - wanted)
        assert error <= 1e-5 * size + 1e-13 * (1 + abs(up)), f"d_{name} is off by {error:.3g} of {size:.3g}"


def check_random_gradient(seed):
    maker, earlier = GradientMaker(seed), None
    for left in reversed(range(maker.pick([1, 1, 2, 2, 3]))):
        earlier = maker.statement(earlier, is_last=not left)
    names = maker.random.sample(list(maker.operands), min(len(maker.operands), maker.pick([1, 2, 3, 9])))
    source = "\n".join(maker.lines)
    try:
        check_gradient(source, maker.operands, names)
    except Exception as error:
        error.add_note(f"seed {seed}, for {names}:\n{source}")
        raise


if __name__ == "__main__":
    first, last = map(int, sys.argv[1:])
    for seed in range(first, last + 1):
        check_random_gradient(seed)
