"""For statements that walk one copy in turn: which partial sums to save, and which step reads which."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from tcomp.ir.plan import Conflict, Layout, Step
from tcomp.plan.pricing import Cost, StepPricing

_MOST_PARTIALS = 6  # every subset is tried


@dataclass(frozen=True)
class Choice:
    pricing: StepPricing
    conflict: Conflict
    saves: tuple[int, ...]
    reads: int | None
    cost: Cost

    @property
    def memoizes(self) -> bool:
        return bool(self.saves) or self.reads is not None


@dataclass(frozen=True)
class Group:
    layout: Layout
    choices: tuple[Choice, ...]
    cost: Cost  # without the copy

    def steps(self) -> dict[str, Step]:
        steps = [choice.pricing.step(choice.conflict, choice.saves, choice.reads) for choice in self.choices]
        # A memo has rows for each task, so all who touch one must divide the tensor alike.
        linked = [step.tasks_per_thread for step, choice in zip(steps, self.choices, strict=True) if choice.memoizes]
        return {
            choice.pricing.kernel.name: replace(step, tasks_per_thread=min(linked)) if choice.memoizes else step
            for step, choice in zip(steps, self.choices, strict=True)
        }


def shared_partials(pricings: Sequence[StepPricing]) -> list[Hashable]:
    uses = Counter(partial.key for pricing in pricings for partial in pricing.schedule.partials.values())
    return [key for key, count in uses.most_common(_MOST_PARTIALS) if count > 1]


def memoizing(pricings: Sequence[StepPricing], keys: Collection[Hashable], frugal: bool = False) -> Group:
    """The first step to compute a chosen partial saves it. Later ones read the highest that they can."""
    saved: set[Hashable] = set()
    choices = []
    for pricing in pricings:
        partials = {level: partial.key for level, partial in pricing.schedule.partials.items() if partial.key in keys}
        reads = min((level for level, key in partials.items() if key in saved), default=None)
        saves = tuple(level for level in partials if reads is None or level < reads)
        saved.update(partials[level] for level in saves)
        policies = [policy for policy in pricing.conflicts if policy != "owned" or not partials]
        priced = [Choice(pricing, policy, saves, reads, pricing.cost(policy, saves, reads)) for policy in policies]
        choices.append(min(priced, key=lambda choice: choice.cost[::-1] if frugal else choice.cost))
    return Group(pricings[0].schedule.layouts[0], tuple(choices), Cost().plus(*(choice.cost for choice in choices)))


def groups(pricings: Sequence[StepPricing]) -> list[Group]:
    """The fastest way to run the statements, then ever slower ones that each need less memory."""
    keys = shared_partials(pricings)
    found = [memoizing(pricings, chosen) for size in range(len(keys) + 1) for chosen in combinations(keys, size)]
    front: list[Group] = []
    for group in sorted([*found, memoizing(pricings, (), frugal=True)], key=lambda group: group.cost):
        if not front or group.cost.memory < front[-1].cost.memory:
            front.append(group)
    return front
