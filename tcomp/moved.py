"""Keeps the module paths of earlier releases importable, because their pickles refer to those paths."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

_NEW_PATHS = {
    "tcomp.cp": "tcomp.decompose",
    "tcomp.cp.als": "tcomp.decompose.least_squares",
    "tcomp.cp.generalized.functions": "tcomp.decompose.gcp.functions",
    "tcomp.cp.collection": "tcomp.models.collection",
    "tcomp.formats": "tcomp.tensor",
    "tcomp.formats.model": "tcomp.models.cp",
    "tcomp.formats.tensor": "tcomp.tensor.sparse_tensor",
}
# A pickled comparison of generalized models holds objects from these, which it never reads again.
_UNUSED = ("distributed", "distributed.shares", "generalized", "generalized.loss", "generalized.strata", "observed")


class _Unused:
    def __init__(self, *_: object) -> None:
        """Accept whatever arguments the pickle has."""


def _register_old_paths() -> None:
    """Register a stand-in for each old path. It imports the real module only when an attribute is looked up."""
    for old, new in (_NEW_PATHS | {f"tcomp.cp.{name}": None for name in _UNUSED}).items():
        stand_in = sys.modules[old] = ModuleType(old)
        vars(stand_in).update(__getattr__=partial(_look_up, new), __path__=[])


def _look_up(module: str | None, name: str) -> object:
    if name.startswith("__"):  # Tools that walk all modules ask for such names, and must not set off an import.
        raise AttributeError(name)
    return getattr(import_module(module), name) if module else _Unused
