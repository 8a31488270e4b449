"""The order of a step's cost, as a formula in the lengths of its indices and the entries of its sparse operands."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tcomp.ir.algebra import distinct
from tcomp.ir.nest import index_of
from tcomp.ir.pairwise import volume
from tcomp.ir.values import Contraction
from tcomp.plan.cost.events import Work
from tcomp.plan.cost.pricing import StepPricing, pairs_of

_NEGLIGIBLE = 1e-3  # of the largest term


class Complexity(NamedTuple):
    terms: Mapping[str, float]  # For each innermost loop, the formula for its visits, and the most visits on its path.
    scanned: tuple[str, ...] = ()  # The sparse operands of which it visits every cell.


def of_dense_product(contraction: Contraction, lengths: Mapping[str, int]) -> Complexity:
    spans = (pair.indices for pair in pairs_of(contraction, lengths))
    return Complexity({" ".join(map(_length, span)) or "1": volume(span, lengths) for span in spans})


def of_kernel(pricing: StepPricing, reads: int | None) -> Complexity:
    work, skipped = pricing.work, set(pricing.skipped_loops(reads)[:1])
    paths = [path for path in work.points if skipped.isdisjoint(path)]
    outer = {path[:-1] for path in paths}
    terms = {
        _formula(work, path): max(work.points[path[: depth + 1]] for depth in range(len(path)))
        for path in paths
        if path not in outer
    }
    matrices = (operand for operand in pricing.kernel.operands if len(set(operand.loops)) > 1)
    scanned = (operand.source for operand in matrices if work.drivers.keys().isdisjoint(operand.loops))
    return Complexity(terms or {"1": 1}, distinct(scanned))


def in_words(steps: Iterable[Complexity]) -> str:
    """Return the sum of the steps' terms, the largest first."""
    terms = sorted((term for step in steps for term in step.terms.items()), key=lambda term: -term[1])
    return " + ".join(distinct(formula for formula, visits in terms if visits >= _NEGLIGIBLE * terms[0][1])) or "1"


def _formula(work: Work, loops: tuple[str, ...]) -> str:
    """The operands that drive the most loops give their entries, and each other list under a root a mean length."""
    driving = {operand.name: operand for loop in loops for operand in work.drivers.get(loop, ())}.values()
    driven = [(operand, [loop for loop in loops if operand in work.drivers.get(loop, ())]) for operand in driving]
    driven = [(operand, own) for operand, own in driven if len(own) > 1 or len(set(operand.loops)) == 1]
    most = max((own for _, own in driven), key=len, default=[])
    counts = distinct(f"nnz({operand.source})" for operand, own in driven if own == most)
    factors = [f"({' + '.join(counts)})"] if len(counts) > 1 else [*counts]
    for loop in (loop for loop in loops if loop not in most):
        lists = (operand for operand in work.drivers.get(loop, ()) if operand.loops[0] != loop)
        factors.append(next((f"deg({operand.source})" for operand in lists), _length(loop)))
    return " ".join(factors)


def _length(loop: str) -> str:
    return f"|{index_of(loop).rstrip(chr(39))}|"
