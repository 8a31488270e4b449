"""What the planner is shown of the operands. The less it sees, the more operands share its plan."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

from tcomp.api.operands import Bound
from tcomp.ir.caching import cached_property
from tcomp.ir.levels import Slices
from tcomp.ir.values import TensorType
from tcomp.plan.schedule.lanes import LONGEST_PINNED
from tcomp.runtime.lengths import shape_of
from tcomp.tensor.rounding import Rounded, Sketched, rounded_up
from tcomp.tensor.statistics import Prefix, SliceCounts, Statistics
from tcomp.tensor.storage import Profile, Storage

_LONGEST_EXACT = 256  # The longest sparse axis that is not rounded.
_LONGEST_ROUNDED = 1 << 30  # A longer axis could be rounded past the limit of CSR.
_FINER_LENGTHS, _FINER_COUNTS = 1 << 16, 1 << 20  # Beyond these, sizes are rounded more finely.


class Detail(Enum):
    CLASS = "long axes, counts and statistics are rounded"
    SIZES = "all is exact, but a tensor that is not kept is only sketched"
    EXACT = "all is exact"


class Question(NamedTuple):
    """One call that the planner made to an operand's statistics."""

    operand: str
    method: str
    arguments: tuple[Any, ...]


class View:
    """The operands at one level of detail. A plan is a function of the view's key and of its answers to questions."""

    def __init__(self, bound: Bound, detail: Detail) -> None:
        self.bound, self.detail = bound, detail
        self.sparse = {name: datum for name, datum in bound.data.items() if isinstance(datum, Storage)}
        self._shapes = [shape_of(datum) for datum in bound.data.values()]
        self._lengths = [length for shape in self._shapes for length in shape]
        self._rounded: dict[int, int] = {}  # Equal lengths are rounded alike, since one index may range over them.
        self._counts = {name: storage.count for name, storage in self.sparse.items()}
        self._answers: dict[Question, Any] = {}
        if detail is Detail.CLASS:
            self._round()

    def _round(self) -> None:
        for length in self._lengths:
            if LONGEST_PINNED < length <= _LONGEST_ROUNDED:
                self._rounded[length] = rounded_up(length, finer_from=0)
        for name, storage in self.sparse.items():
            # A tensor that lasts for one call cannot repay a plan of its own, however large it is.
            finer_counts, finer_lengths = (_FINER_COUNTS, _FINER_LENGTHS) if storage.kept else (math.inf, math.inf)
            self._counts[name] = rounded_up(storage.count, finer_counts)
            for axis in storage.type.sparse:
                if _LONGEST_EXACT < (length := storage.type.shape[axis]) <= _LONGEST_ROUNDED:
                    self._rounded[length] = rounded_up(length, finer_lengths)

    @property
    def key(self) -> tuple[object, ...]:
        """It also tells which lengths are equal, so that rounding never hides a mismatch of shapes."""
        bound, lengths = self.bound, self._lengths
        kinds = [
            datum.kind if isinstance(datum, Storage) else getattr(datum, "dtype", type(datum))
            for datum in bound.data.values()
        ]
        return (
            self.detail,
            (*bound.data, *kinds, *map(len, self._shapes), *self._counts.values()),
            (*map(self._rounded.get, lengths, lengths), *map(lengths.index, lengths)),
            (*bound.functions, *bound.formats.items(), tuple(bound.out_types.items())),
        )

    @property
    def bounds(self) -> frozenset[int]:
        """The lengths that stand for shorter ones too."""
        return frozenset(self._rounded.values())

    @cached_property
    def types(self) -> dict[str, TensorType]:
        return {name: replace(type, shape=self._rounded_shape(type)) for name, type in self.bound.types.items()}

    def _rounded_shape(self, type: TensorType) -> tuple[int, ...]:
        return tuple(map(self._rounded.get, type.shape, type.shape))

    def __str__(self) -> str:
        """Spell the key in the same way in every process."""
        sparse = {name: (storage.kind, self._counts[name]) for name, storage in self.sparse.items()}
        bound = self.bound
        return repr(
            (self.detail, self.types, sorted(self.bounds), sparse, [*bound.functions], bound.formats, bound.out_types)
        )

    def _statistics(self, name: str) -> Statistics:
        storage = self.sparse[name]
        if self.detail is Detail.EXACT or (storage.kept and self.detail is Detail.SIZES):
            return storage.statistics
        count, shape = self._counts[name], self._rounded_shape(storage.type)
        if storage.kept:
            return Rounded(storage.statistics, count, shape)
        return Sketched(count, shape, storage.type.sparse, storage.quick_skew)

    def gives(self, answers: Mapping[Question, Any]) -> bool:
        """Whether the planner would get these answers here too, and so would find the same plan."""
        for question, answer in answers.items():
            if question not in self._answers:
                name, method, arguments = question
                self._answers[question] = getattr(self._statistics(name), method)(*arguments)
            if self._answers[question] != answer:
                return False
        return True

    def profiles(self, answers: dict[Question, Any]) -> dict[str, Profile]:
        """Return the sparse operands' profiles. What they tell the planner beyond the key joins `answers`."""
        profiles = {}
        for name, storage in self.sparse.items():
            profile = storage.profile_as(self.types[name], _Recorded(name, self._statistics(name), answers))
            profiles[name] = replace(profile, is_sorted=not (self.detail is Detail.CLASS and storage.is_any_order))
        return profiles


@dataclass(frozen=True)
class _Recorded:
    operand: str
    statistics: Statistics
    answers: dict[Question, Any] = field(compare=False)

    def _ask(self, method: str, *arguments: Any) -> Any:
        answer = getattr(self.statistics, method)(*arguments)
        if method == "skew" or not isinstance(self.statistics, Sketched):
            self.answers[Question(self.operand, method, arguments)] = answer
        return answer

    @property
    def count(self) -> float:
        return self.statistics.count

    def fibres(self, prefix: Prefix) -> float:
        return float(self._ask("fibres", prefix))

    def hot_share(self, axis: int, fraction: float) -> float:
        return float(self._ask("hot_share", axis, fraction))

    def skew(self, axis: int) -> float:
        return float(self._ask("skew", axis))

    def slice_counts(self, order: tuple[int, ...], slices: Slices) -> SliceCounts:
        return SliceCounts(*self._ask("slice_counts", order, slices))
