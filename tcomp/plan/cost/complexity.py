"""The order of a step's cost, as a formula in the lengths of its indices and the entries of its sparse operands."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tcomp.ir.algebra import distinct
from tcomp.ir.nest import index_of
from tcomp.plan.cost.events import Work
from tcomp.plan.cost.pricing import StepPricing

_NEGLIGIBLE = 1e-3  # of the largest term


class Complexity(NamedTuple):
    terms: Mapping[str, float]  # For each innermost loop, the formula for its visits, and their predicted number.
    scanned: tuple[str, ...] = ()  # The sparse operands of which it visits every cell.


def of_dense_product(lengths: Mapping[str, int]) -> Complexity:
    return Complexity({" ".join(map(_length, lengths)) or "1": math.prod(lengths.values())})


def of_kernel(pricing: StepPricing, reads: int | None) -> Complexity:
    work, skipped, lengths = pricing.work, pricing.skipped_loops(reads), pricing.schedule.lengths
    parents = {loop: parent for loop, parent in work.parents.items() if loop not in skipped}
    terms = {}
    for loop in (loop for loop in parents if loop not in parents.values()):
        path = [loop]
        while parents[path[0]]:
            path.insert(0, parents[path[0]])
        terms[_formula(work, path)] = work.visits[loop] * (
            lengths[lane] if (lane := pricing.schedule.lane) in path else 1
        )
    matrices = (operand for operand in pricing.kernel.operands if len(set(operand.loops)) > 1)
    scanned = (operand.source for operand in matrices if work.drivers.keys().isdisjoint(operand.loops))
    return Complexity(terms or {"1": 1}, distinct(scanned))


def in_words(steps: Iterable[Complexity]) -> str:
    """Return the sum of the steps' terms, the largest first."""
    terms = sorted((term for step in steps for term in step.terms.items()), key=lambda term: -term[1])
    return " + ".join(distinct(formula for formula, visits in terms if visits >= _NEGLIGIBLE * terms[0][1])) or "1"


def _formula(work: Work, loops: list[str]) -> str:
    """The operands that drive the most loops give their entries, and each other sparse loop a mean list length."""
    driving = {operand.name: operand for loop in loops for operand in work.drivers.get(loop, ())}.values()
    driven = [(operand, [loop for loop in loops if operand in work.drivers.get(loop, ())]) for operand in driving]
    most = max((own for _, own in driven), key=len, default=[])
    counts = distinct(f"nnz({operand.source})" for operand, own in driven if own == most)
    factors = [f"({' + '.join(counts)})"] if len(counts) > 1 else [*counts]
    for loop in (loop for loop in loops if loop not in most):
        factors.append(f"deg({work.drivers[loop][0].source})" if loop in work.drivers else _length(loop))
    return " ".join(factors)


def _length(loop: str) -> str:
    return f"|{index_of(loop).rstrip(chr(39))}|"
