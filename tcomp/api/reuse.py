"""Finds the compiled program for a call: in memory, on disk, or else by planning.

The planner sees only a view of the operands, and a plan is reused only where it would have been found again. So the
result of a call has the same bits whatever ran before it.
"""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from tcomp.api import stored_plans
from tcomp.api.operands import Bound, Source
from tcomp.api.options import Resolved
from tcomp.api.pipeline import Compiled, graph_for, problem_of, ranked_plans, scheduled
from tcomp.api.views import Detail, Question, View
from tcomp.errors import TcompError
from tcomp.runtime import host
from tcomp.tensor.storage import Storage

_CACHED_KEYS = 1024
_PLANS_A_KEY = 16
_CACHED_FRAMES = 8  # Only this many of the newest programs keep their buffers.
# With this many entries, a kept tensor takes longer to pack than to plan for. A matrix has few layouts to choose from.
_LARGE_MATRIX, _LARGE_TENSOR = 1 << 22, 1 << 18


class _Found(NamedTuple):
    answers: dict[Question, Any]
    compiled: Compiled | None  # None if the view has too little detail


_Value = TypeVar("_Value")
_by_signature: dict[Hashable, Compiled] = {}  # It spares a repeated call the making of a view.
_by_view: dict[Hashable, list[_Found]] = {}
_newest: list[Compiled] = []


def compiled_for(source: Source, bound: Bound, options: Resolved, exact: bool = False) -> Compiled:
    """Return a program that runs on these operands. Unless it is `exact`, it may be planned for larger ones."""
    key = source, bound.signature, options, exact
    if (compiled := _by_signature.get(key)) is not None:
        return compiled
    is_settled = True  # Whether the signature decides every answer. It says nothing of a borrowed pattern.
    for detail in [Detail.EXACT] if exact else _details(bound, options):
        view = View(bound, detail)
        answers, compiled = _found(source, view, options)
        is_settled = is_settled and all(view.sparse[question.operand].kept for question in answers)
        if compiled:
            break
    assert compiled
    return _keep(_by_signature, key, compiled) if is_settled else compiled


def prefer(source: Source, bound: Bound, options: Resolved, leaner: Compiled) -> bool:
    """Let later calls skip the plans that overflowed, if the signature settles that they would again."""
    is_settled = all(datum.kept for datum in bound.data.values() if isinstance(datum, Storage))
    if is_settled:
        _keep(_by_signature, (source, bound.signature, options, False), leaner)
    return is_settled


def forget() -> None:
    """Drop the programs that are held in memory."""
    _by_signature.clear()
    _by_view.clear()
    _newest.clear()


def _details(bound: Bound, options: Resolved) -> list[Detail]:
    """Return the views to try, the coarsest first.

    A GPU's code runs only on the lengths that it was planned for, and a given plan must run as it did when it was made.
    """
    is_general = not options.gpu and options.plan is None and options.select in ("model", "stef")
    rounds = is_general and not any(map(_is_large, bound.data.values()))
    return [Detail.CLASS, Detail.SIZES, Detail.EXACT] if rounds else [Detail.SIZES, Detail.EXACT]


def _is_large(datum: object) -> bool:
    if not isinstance(datum, Storage) or not datum.kept:
        return False
    return datum.count >= (_LARGE_TENSOR if len(datum.type.sparse) > 2 else _LARGE_MATRIX)


def _keep(cache: dict[Hashable, _Value], key: Hashable, value: _Value) -> _Value:
    cache[key] = value
    if len(cache) > _CACHED_KEYS:
        for stale in list(cache)[: _CACHED_KEYS // 4]:
            cache.pop(stale, None)
    return value


def _found(source: Source, view: View, options: Resolved) -> _Found:
    key: Hashable = source, view.key, options
    if options.select in ("measure", "learned"):  # These look at the entries themselves.
        key = key, view.bound.signature
    known = _by_view.get(key, [])
    for found in known:
        if view.gives(found.answers):
            return found
    graph_for(source, view.bound, options, view.bound.types)  # A mistake is reported with the true shapes.
    answers: dict[Question, Any] = {}
    compiled = None
    try:
        compiled = _compiled(source, view, options, answers)
    except TcompError:
        if view.detail is Detail.EXACT:
            raise
    if compiled and view.detail is Detail.CLASS and _is_short_of_memory(compiled):
        compiled = None
    if compiled:
        _newest.append(compiled)
        for older in _newest[:-_CACHED_FRAMES]:
            older.frames.clear()
        del _newest[:-_CACHED_KEYS]
    return _keep(_by_view, key, [_Found(answers, compiled), *known][:_PLANS_A_KEY])[0]


def _compiled(source: Source, view: View, options: Resolved, answers: dict[Question, Any]) -> Compiled:
    graph = graph_for(source, view.bound, options, view.types)
    problem = problem_of(source, view.bound, options, graph, view.profiles(answers), view.bounds)
    if options.plan is not None:
        return scheduled(problem, [(options.plan, 1.0)], "plan")
    key = stored_plans.key_of(source, view, options)
    if key and (stored := stored_plans.load(key, view)):
        with suppress(TcompError):  # A stored plan that proves invalid is planned anew.
            compiled = scheduled(problem, stored[1], problem.selector)
            answers.update(stored[0])
            return compiled
    ranking = ranked_plans(problem, view.bound)
    compiled = scheduled(problem, ranking, problem.selector)
    if key:
        stored_plans.store(key, answers, ranking)
    return compiled


def _is_short_of_memory(compiled: Compiled) -> bool:
    """Whether rounding could decide if a run fits. Sparse results get what a `memory_limit` leaves, to the byte."""
    limit, program = compiled.machine.memory, compiled.scheduled
    return program.memory > limit / 2 or (compiled.has_sparse_results and limit < host.memory())
