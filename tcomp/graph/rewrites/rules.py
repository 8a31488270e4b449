"""The table of rewrite rules, and the functions through which the planner proposes, applies and describes them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tcomp.errors import PlanError
from tcomp.graph.dag import ContractionGraph
from tcomp.graph.rewrites import (
    backgrounds,
    dissolving,
    expansion,
    factoring,
    filling,
    hoisting,
    inlining,
    masking,
    separation,
)
from tcomp.ir.operations import SUM
from tcomp.ir.plan import Rewrite
from tcomp.ir.values import Contraction, is_margin


@dataclass(frozen=True)
class Rule:
    sites: Callable[[ContractionGraph, Contraction], Iterable[object]]  # The terms where it could save work.
    apply: Callable[[ContractionGraph, Contraction, str], ContractionGraph | None]
    description: str
    assumes_finite: bool = False  # If so, it leaves a check in the graph.
    cancels: Callable[[ContractionGraph, Contraction, str], bool] = lambda *_: False  # Whether it can lose digits.
    needs_a_sum: bool = True  # If so, it would be wrong in an extremum.

    def suits(self, value: Contraction) -> bool:
        return value.reduction == SUM or not self.needs_a_sum


RULES = {
    "inline": Rule(inlining.sites, inlining.inline, "{value} is inlined into {users}", cancels=inlining.is_squared),
    "mask": Rule(masking.sites, masking.mask, "{value} is computed only at the entries of {term}", needs_a_sum=False),
    "hoist": Rule(hoisting.invariants, hoisting.hoist, "{term} is hoisted out of {value}", needs_a_sum=False),
    "expand": Rule(
        expansion.sites, expansion.expand, "{term} is multiplied out in {value}", True, expansion.multiplies_brackets
    ),
    "factor": Rule(factoring.sites, factoring.factor, "the common factor {term} is pulled out in {value}", True),
    "separate": Rule(separation.sites, separation.separate, "the divisors and roots in {value} become factors", True),
    "count": Rule(
        backgrounds.countable, backgrounds.count, "the absent entries of {term} are counted in {value}", True
    ),
    "subtract": Rule(
        backgrounds.subtractable,
        backgrounds.subtract,
        "{value} is summed as if {term} were empty, and then corrected at its entries",
        True,
        lambda *_: True,
    ),
    "fill": Rule(filling.sites, filling.fill, "{value} is stored as an array", True),
    "dissolve": Rule(
        dissolving.sites,
        dissolving.dissolve,
        "the sparse part of {value} is stored as an array, and the rest is inlined into {users}",
        True,
        inlining.is_squared,
    ),
}


def proposals(graph: ContractionGraph, value: Contraction) -> Iterator[Rewrite]:
    """Yield the rewrites of one value that could save work. Some of them may prove not to be valid."""
    for name, rule in () if is_margin(value.name) else RULES.items():
        for term in dict.fromkeys(map(str, rule.sites(graph, value) if rule.suits(value) else ())):
            yield Rewrite(name, value.name, term)  # type: ignore[arg-type]


def rewritten(graph: ContractionGraph, rewrite: Rewrite) -> ContractionGraph:
    value = graph.values.get(rewrite.value)
    if not isinstance(value, Contraction):
        raise PlanError(f"{rewrite} does not name a contraction")
    has_empty_sums = 0 in graph.lengths(value.factors).values()  # One is absent where it stands, but 0 once stored.
    rule = RULES[rewrite.rule]
    if has_empty_sums or not rule.suits(value) or (changed := rule.apply(graph, value, rewrite.term)) is None:
        raise PlanError(f"{rewrite} does not apply to {value}, or could change a result")
    return changed.pruned()


def cancels(graph: ContractionGraph, rewrite: Rewrite) -> bool:
    value = graph.values[rewrite.value]
    return isinstance(value, Contraction) and RULES[rewrite.rule].cancels(graph, value, rewrite.term)


def expands(graph: ContractionGraph, rewrite: Rewrite) -> bool:
    """Whether `expand=False` forbids it."""
    return rewrite.rule == "expand" or cancels(graph, rewrite)


def described(graph: ContractionGraph, rewrite: Rewrite) -> str:
    """Say what a valid rewrite does to this graph."""
    users, term = ", ".join(graph.readers[rewrite.value]), rewrite.term or "every bracket"
    text = RULES[rewrite.rule].description.format(value=rewrite.value, term=term, users=users)
    cause = "" if rewrite.rule == "subtract" else "that expands a square, so "
    caution = f"; {cause}a result far below its terms loses digits (expand=False forbids it)"
    return text + caution * cancels(graph, rewrite)
