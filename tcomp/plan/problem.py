"""The planner's input: a graph, tensor statistics, a machine and the user's preferences. It holds no arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tcomp.graph.dag import ContractionGraph
from tcomp.ir.machine import Machine
from tcomp.tensor.storage import Profile


@dataclass(frozen=True)
class Advice:
    """A learned selector's prediction of which storage format is fastest for each operand."""

    author: str
    # Given an operand and the bytes of a dense row: for each result axis, each format's loss against the fastest.
    losses: Callable[[str, int], Sequence[Mapping[str, float]] | None]
    followed: set[str] = field(default_factory=set)  # The search adds each operand whose format the advice chose.


@dataclass(frozen=True)
class Preferences:
    runs: int = 100  # how many runs share the cost of packing a copy that is kept
    formats: Mapping[str, str] = field(default_factory=dict)
    copies: str | None = None
    select: str = "model"
    deterministic: bool = True
    counts_packing: bool = False  # whether the temporary arrays of packing count against the memory
    advice: Advice | None = None
    outputs: tuple[str, ...] | None = None  # The results that are wanted; by default all.
    expand: bool = True  # Whether brackets may be multiplied out.
    assumes_finite: bool = True  # Whether a rewrite may count on finite numbers, if its result is then checked.
    bounds: frozenset[int] = frozenset()  # Lengths that stand for any shorter one too, and so cannot be pinned.
    keeps_levels: bool = True  # Whether a result with an operand's pattern is packed only once. In C it is not.
    overflows: int = 0  # How many plans have run out of memory on these operands, and so are to be passed over.


@dataclass(frozen=True)
class Problem:
    graph: ContractionGraph
    profiles: Mapping[str, Profile]  # for every sparse value
    machine: Machine
    preferences: Preferences = Preferences()
    intermediate_share: float = 1.0  # The most of the memory that a value may take if the planner introduces it.
    is_thrifty: bool = False  # Whether each search takes its smallest answer, and not its fastest.

    @property
    def room(self) -> float:
        return self.intermediate_share * self.machine.memory

    @property
    def is_rewritable(self) -> bool:
        """Whether the graph may be rewritten. A rewrite may need sparse values or a check, and a GPU has neither."""
        return self.machine.gpu is None

    @property
    def selector(self) -> str:
        """What chose the plan, as `explain` reports it. It is valid only after planning."""
        if not (advice := self.preferences.advice):
            return self.preferences.select
        if not advice.followed:
            return "the cost model (no format was left to the learned selector)"
        operands = ", ".join(sorted(advice.followed))
        return f"the learned selector ({advice.author}) for the formats of {operands}, and the cost model for the rest"

    def forced_format(self, value: str) -> str | None:
        return self.preferences.formats.get(value.partition("@")[0])
