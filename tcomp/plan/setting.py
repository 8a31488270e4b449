"""What planning starts from: a graph, statistics, a machine and the user's wishes. Never arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tcomp.formats.storage import Profile
from tcomp.ir.machine import Machine
from tcomp.plan.graph import ContractionGraph


@dataclass(frozen=True)
class Wishes:
    runs: int = 100  # how many runs share the cost of packing a copy that is kept
    formats: Mapping[str, str] = field(default_factory=dict)
    copies: str | None = None
    select: str = "model"
    deterministic: bool = True


@dataclass(frozen=True)
class Setting:
    graph: ContractionGraph
    profiles: Mapping[str, Profile]  # for every sparse value
    machine: Machine
    wishes: Wishes = Wishes()

    def forced_format(self, value: str) -> str | None:
        return self.wishes.formats.get(value.partition("@")[0])
