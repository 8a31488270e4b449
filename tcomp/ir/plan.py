"""Plans: every choice that the planner makes, as plain data that people can also write."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from tcomp.errors import OperandTypeError, PlanError
from tcomp.plain_data import conform

_FORMAT, _VERSION = "tcomp plan", 3
_LATER_STEP_FIELDS = "unroll", "lookup"  # Version 1 lacks them.

LayoutKind = Literal["csf", "coo", "hicoo", "csr", "fcoo", "hbcsf"]
GPU_LAYOUTS = ("fcoo", "hbcsf")
SPARSE_FORMATS = ("csf", "coo", "hicoo", "tiled", *GPU_LAYOUTS)  # The names that the `formats` option takes.
Conflict = Literal["boundary", "owned", "private", "atomic"]
Balance = Literal["work", "nonzeros", "slices"]


@dataclass(frozen=True)
class Layout:
    """How one copy of a sparse operand is stored."""

    order: tuple[int, ...]  # its sparse axes, from root to leaf
    kind: LayoutKind = "csf"  # "csr" is CSF with a dense root; "fcoo" and "hbcsf" are for a GPU
    singletons: int = 0  # how many of the lowest CSF levels have no loop of their own
    tile: tuple[int, int] | None = None  # (axis, rows): that axis's tile number becomes the root
    by_length: bool = False  # fibres of equal length are stored together, so that loop exits are predictable

    def __str__(self) -> str:
        notes = [f"singletons={self.singletons}"] if self.singletons else []
        notes += [f"axis {self.tile[0]} in tiles of {self.tile[1]}"] if self.tile else []
        notes += ["by length"] if self.by_length else []
        return f"{self.kind}({'; '.join([','.join(map(str, self.order)), *notes])})"


@dataclass(frozen=True)
class Step:
    """How one contraction runs."""

    layouts: tuple[Layout, ...] = ()  # one for each use of a sparse operand, in the order written
    loops: tuple[str, ...] | None = None  # the indices, outermost first; by default the storage order
    conflict: Conflict | None = None  # by default "boundary" where it is valid, else "owned" or "private"
    saves: tuple[int, ...] = ()  # the levels whose partial sums are memoized; the root is level 0
    reads: int | None = None  # the level whose memoized partial sums are read instead of the levels below it
    prefetch: tuple[str, ...] = ()  # the indices whose rows are fetched ahead
    workspace: bool = False  # gather a sparse result's entries in a dense row, rather than by sorting
    balance: Balance = "work"
    tasks_per_thread: int = 1
    lane: str | None = None  # the dense index to vectorise; by default the compiler chooses
    jam: str | None = None  # in a dense product, a result index of which several rows are computed at once
    unroll: tuple[str, ...] = field(
        default=(), kw_only=True
    )  # the indices whose scalar sums take several entries a step
    lookup: tuple[str, ...] = field(default=(), kw_only=True)  # the indices that are intersected by tables, not merged


@dataclass(frozen=True)
class Split:
    """Contract some factors of a value first, as a value of their own."""

    value: str
    factors: tuple[int, ...]
    dense: bool = field(default=False, kw_only=True)  # Whether the part is an array, with zeros for absent entries.


@dataclass(frozen=True)
class Rewrite:
    """One use of a rule that changes the graph and none of its results."""

    rule: Literal["inline", "mask", "hoist", "expand", "factor", "separate", "count", "subtract", "fill", "dissolve"]
    value: str
    term: str = ""  # The sub-expression that the rule acts on, as `dump("graph")` spells it.


@dataclass(frozen=True)
class Plan:
    """A step for each contraction, by the name that `dump("graph")` shows. A dense product without one goes to BLAS."""

    steps: Mapping[str, Step] = field(default_factory=dict)
    splits: tuple[Split, ...] = ()
    rewrites: tuple[Rewrite, ...] = field(default=(), kw_only=True)  # They apply in order, before the splits.
    outputs: tuple[str, ...] | None = field(default=None, kw_only=True)  # The results that it forms; by default all.
    # The dense sums that stay inside their brackets before any rewrite. By default, the operands' lengths decide.
    nested: tuple[str, ...] | None = field(default=None, kw_only=True)

    def __hash__(self) -> int:
        return hash((frozenset(self.steps.items()), self.splits, self.rewrites, self.outputs, self.nested))

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", _checked(dict[str, Step], self.steps, "steps"))
        object.__setattr__(self, "splits", _checked(tuple[Split, ...], self.splits, "splits"))
        object.__setattr__(self, "rewrites", _checked(tuple[Rewrite, ...], self.rewrites, "rewrites"))
        for name in ("outputs", "nested"):
            object.__setattr__(self, name, _checked(tuple[str, ...] | None, getattr(self, name), name))

    def to_json(self) -> str:
        written = {name: _without_unused_fields(step) for name, step in self.steps.items()}
        steps = ",\n".join(f"    {json.dumps(name)}: {json.dumps(step)}" for name, step in written.items())
        splits = [{name: value for name, value in asdict(split).items() if value is not False} for split in self.splits]
        fields = {"format": _FORMAT, "version": 1, "splits": splits}
        has_later_parts = any(split.dense for split in self.splits) or any(
            name in step for step in written.values() for name in _LATER_STEP_FIELDS
        )
        # Any other plan stays readable by the first release.
        if self.rewrites or (self.outputs, self.nested) != (None, None) or has_later_parts:
            fields |= {"version": _VERSION, "outputs": self.outputs, "nested": self.nested}
            fields["rewrites"] = list(map(asdict, self.rewrites))
        header = ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in fields.items())
        return f'{{\n{header},\n  "steps": {{\n{steps}\n  }}\n}}\n'

    @classmethod
    def from_json(cls, text: str | bytes) -> Plan:
        if not isinstance(text, str | bytes):
            raise OperandTypeError(
                f"from_json takes the text of a plan, not {type(text).__name__}; read the file first"
            )
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise PlanError(f"the plan is not valid JSON: {error}") from None
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise PlanError(f'this is not a saved plan: it lacks "format": "{_FORMAT}"')
        if data.get("version") not in range(1, _VERSION + 1):
            raise PlanError(
                f"the plan has format version {data.get('version')!r}, but this tcomp reads up to {_VERSION}"
            )
        if unknown := data.keys() - {"format", "version", "steps", "splits", "rewrites", "outputs", "nested"}:
            raise PlanError(f"the plan has an unknown field: {min(unknown)!r}")
        return cls(**{name: value for name, value in data.items() if name not in ("format", "version")})


def _without_unused_fields(step: Step) -> dict[str, Any]:
    return {name: value for name, value in asdict(step).items() if value or name not in _LATER_STEP_FIELDS}


def _checked(wanted: Any, value: Any, where: str) -> Any:
    try:
        return conform(wanted, value, where)
    except ValueError as error:
        raise PlanError(f"the plan is not valid: {error}") from None
