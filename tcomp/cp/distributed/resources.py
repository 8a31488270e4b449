"""Sharing a node's cores and memory among the processes on it."""

from collections import Counter
from collections.abc import Sequence, Set
from fractions import Fraction

from tcomp.api.options import Options
from tcomp.processes.group import ALONE, Group
from tcomp.runtime import host


def with_fair_share(options: Options, group: Group) -> Options:
    """Defaults for `threads` and `memory_limit`. What the user gave holds for each process."""
    if group is ALONE:
        return options
    neighbours = group.collect_on_node(mine := host.usable_cores())
    threads, memory = min(fair_threads(mine, neighbours), host.default_threads()), host.memory() // len(neighbours)
    shared = options.copy()
    if shared.get("threads") is None:
        shared["threads"] = threads
    if shared.get("memory_limit") is None:
        shared["memory_limit"] = memory
    return shared


def fair_threads(mine: Set[int], on_node: Sequence[Set[int]]) -> int:
    """Each core is split among the processes that may run on it, however the launcher has bound them."""
    users = Counter(core for cores in on_node for core in cores)
    return max(1, int(sum(Fraction(1, users[core]) for core in mine)))
