"""Warnings about a text file that parsed but may have been rounded or cut off."""

import re

from tcomp.io.notices import notify, quoted
from tcomp.io.request import Request
from tcomp.io.text.lines import TextFile

_LINES_THAT_SHOW_A_WIDTH = 8


def report_rounding(text: TextFile, request: Request) -> None:
    """Report an integer that float64 rounded, unless the caller accepted rounding by asking for a float dtype."""
    if not (found := [rounded for rounded in request.group.allgather(text.rounded) if rounded]):
        return
    line, field = min(found)
    if request.wants_integers:
        raise text.error(line, f"to keep {field} exact, all values must be below 2**63 and have no point or exponent")
    if request.dtype is None:
        notify(f"{text.path}, line {line}: float64 rounds {field}; dtype='int64' keeps whole numbers below 2**63 exact")


def report_truncation(text: TextFile, request: Request) -> None:
    """Warn if the file lacks a final line end, which is the only sign of a cut inside the last number."""
    if field := next(filter(None, request.group.allgather(_unterminated_number(text.tail))), None):
        problem = f"its last number, {quoted(field)}, has no line end after it"
        notify(f"{text.path} may be cut off: {problem}; if the number is whole, add a line end")


def _unterminated_number(tail: str) -> str | None:
    """Return the number that ends the text, unless it is seen to be complete, as by matching a fixed width above."""
    lines = tail.split("\n")[-_LINES_THAT_SHOW_A_WIDTH:]
    if not re.fullmatch(r"[^#%/]*\S", lines[-1]):  # a space or a comment after a number shows that it is complete
        return None
    ends = [fields[-1] for line in lines if (fields := line.split())]
    patterns = {re.sub(r"\d", "0", re.sub("[+-]", "", field)) for field in ends}
    is_fixed = len(ends) == _LINES_THAT_SHOW_A_WIDTH and len(patterns) == 1 and "." in ends[-1]
    return None if is_fixed else ends[-1]
