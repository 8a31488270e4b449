"""Implements `Program.export`: compiles a program ahead of time and writes its code to a folder."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from tcomp.api.operands import Bound, Source
from tcomp.api.options import Resolved
from tcomp.api.pipeline import problem_for
from tcomp.arguments import flag
from tcomp.errors import OptionError
from tcomp.export import folder
from tcomp.export.build import build
from tcomp.export.names import c_identifier
from tcomp.io.streams import StrPath, as_path
from tcomp.ir.plan import Plan
from tcomp.plan.planner import find_plans
from tcomp.runtime import host

_LONGEST_NAME = 100


def export(
    source: Source,
    bound: Bound,
    options: Resolved,
    plan: Plan,
    path: StrPath,
    name: str,
    target: str | None,
    pin: Collection[str],
    library: bool,
) -> None:
    where, library = as_path(path), flag("library", library)
    if not isinstance(name, str) or not 0 < len(c_identifier(name)) <= _LONGEST_NAME:
        raise OptionError(f"name must be a string of 1 to {_LONGEST_NAME} ASCII letters, or fewer others, not {name!r}")
    names = [pin] if isinstance(pin, str) or not isinstance(pin, Iterable) else list(pin)
    if not all(isinstance(pinned, str) for pinned in names):
        raise OptionError(f"pin must be a list of the names of indices or operands, not {pin!r}")
    problem = problem_for(source, bound, options)
    problem = replace(problem, preferences=replace(problem.preferences, keeps_levels=False))
    if is_retargeted := target is not None and target != options.target:
        problem = replace(problem, machine=host.machine_for_export(str(target), problem.machine))
    has_twins = any(profile.has_twin for profile in problem.profiles.values())
    if (is_retargeted or has_twins) and options.plan is None and options.select != "measure":
        plan = find_plans(problem)[0].plan
    span = source.statements[0].target.span
    built = build(c_identifier(name), source.statements, bound.types, problem, plan, names)
    folder.write(where, built, span.source if span else "", library)
