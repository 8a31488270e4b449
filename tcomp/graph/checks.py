"""Rewrites that are right only for finite numbers, and the checks that make them safe.

Multiplying out a bracket can turn an infinity into `inf - inf`, and storing an absent entry as 0 can let NaN through.
But sums and products never make such a number finite again. So a rewritten value that is finite has suffered from
neither, and one that is not is computed again by the steps that it had before the rewrite.

A finite value may still have lost its digits. `cancellation.py` gives the check a way to see that too.
"""

from dataclasses import replace

import numpy as np

from tcomp.graph.dag import ContractionGraph
from tcomp.ir.algebra import Access, Apply, Expression, Product, accesses, children
from tcomp.ir.values import CallResult, Contraction, Input, Value, sources


def with_check(
    before: ContractionGraph, after: ContractionGraph, name: str, may_defer: bool = True
) -> ContractionGraph:
    """Return `after`, in which a rewrite has changed the named value, with a check on that value if it needs one.

    With `may_defer`, the check of a later value will do, although that one may have far more to compute again.
    """
    value = after.values[name]
    assert isinstance(value, Contraction)
    if np.dtype(value.type.dtype).kind in "iu" or value.as_written or (may_defer and name in _checked_later(after)):
        return after
    return after.with_values([replace(value, as_written=_steps_to(before, name))])


def _checked_later(graph: ContractionGraph) -> set[str]:
    """Return the values whose every use carries a NaN or an infinity to a check, which would compute them again too."""
    found: set[str] = set()
    unchecked = set(graph.fixed)
    for name, value in reversed(list(graph.values.items())):
        if name not in unchecked:
            found.add(name)
        if isinstance(value, Contraction) and (value.as_written or name in found):
            unchecked.update(access.tensor for access in _absorbed(Product(value.factors)))
        else:
            unchecked.update(sources(value))
    return found


def _absorbed(expression: Expression) -> list[Access]:
    """Return the accesses that could be infinite while the expression is finite, as `x` is in `1 / x`."""
    if isinstance(expression, Apply):
        linear = expression.parts[: expression.definition.is_linear]
        return [*accesses(*expression.parts[len(linear) :]), *(found for part in linear for found in _absorbed(part))]
    return [found for child in children(expression) for found in _absorbed(child)]


def _steps_to(graph: ContractionGraph, goal: str) -> tuple[Value, ...]:
    """Return the values that lead to `goal`, from those that later rewrites will leave in the graph.

    They go back no further than the last call, since a function may overwrite an array that it has returned.
    """
    names, needed, steps, past_a_call = list(graph.values), {goal}, list[Value](), False
    for name in reversed(names[: names.index(goal) + 1]):
        value = graph.values[name]
        past_a_call |= isinstance(value, CallResult)
        if name not in needed:
            continue
        if name != goal and (past_a_call or name in graph.fixed or isinstance(value, Input)):
            steps.append(Input(name, value.type))
        else:
            steps.append(value)
            needed.update(sources(value))
    return tuple(reversed(steps))
