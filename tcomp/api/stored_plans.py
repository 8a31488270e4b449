"""Plans in the disk cache. An entry has a view's plans, each with the statistics that the planner was told."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tcomp.api.operands import Source
from tcomp.api.options import Resolved
from tcomp.api.pipeline import Ranking
from tcomp.api.views import Question, View
from tcomp.ir.plan import Plan
from tcomp.runtime import cache as disk

_PLANS_AN_ENTRY = 8
_DECIDING_PACKAGES = "api", "graph", "ir", "plan", "tensor"
_DAMAGE = ValueError, TypeError, LookupError, AttributeError


def key_of(source: Source, view: View, options: Resolved) -> str | None:
    """Spell all that a plan depends on but the statistics, or return None if it should not be stored.

    A timing belongs to its moment, and a learned selector reads more of a tensor than its statistics.
    """
    if options.select in ("measure", "learned") or not disk.is_on() or not _compiler():
        return None
    return f"{_compiler()} {source.statements} {source.outputs} {source.gradient} {view} {options} {options.machine!r}"


@cache
def _compiler() -> str:
    """Return a hash of the planner's source, so that an upgrade uses no stale plan. It is empty without source."""
    root = Path(__file__).parents[1]
    with suppress(OSError):
        if paths := sorted(path for package in _DECIDING_PACKAGES for path in (root / package).rglob("*.py")):
            return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    return ""


def load(key: str, view: View) -> tuple[dict[Question, Any], Ranking] | None:
    """Return the plans that were found for statistics like the view's, together with those statistics."""
    with suppress(*_DAMAGE):
        for record in _records(key):
            answers = {
                Question(name, method, _decoded(given)): _decoded(answer)
                for name, method, given, answer in record["answers"]
            }
            if view.gives(answers):
                return answers, [(Plan.from_json(plan), float(cost)) for plan, cost in record["plans"]]
    return None


def store(key: str, answers: dict[Question, Any], ranking: Ranking) -> None:
    record = {
        "answers": [[*question, answer] for question, answer in answers.items()],
        "plans": [[plan.to_json(), cost] for plan, cost in ranking],
    }
    text = json.dumps([record, *_records(key)][:_PLANS_AN_ENTRY], default=lambda prefix: {"set": sorted(prefix)})
    disk.store("plan", key, text.encode())


def _records(key: str) -> Iterator[Any]:
    with suppress(*_DAMAGE):
        yield from json.loads(disk.load("plan", key) or b"[]")


def _decoded(data: Any) -> Any:
    if isinstance(data, dict):
        return frozenset(_decoded(data["set"]))
    return tuple(map(_decoded, data)) if isinstance(data, list) else data
