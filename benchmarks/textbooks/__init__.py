"""Whole programs as textbooks write them, each beside its twin: the NumPy or SciPy of a practised user."""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple


class Data(NamedTuple):
    folder: Path
    shrink: int  # Long axes are this many times shorter.


# It builds arrays, SciPy matrices and numbers. The program is given those that its source names.
Operands = Callable[[Data], SimpleNamespace]


class Textbook(NamedTuple):
    """The twin returns a tuple if there are several outputs."""

    name: str
    operands: Operands
    source: str
    twin: Callable[[SimpleNamespace], Any]
    outputs: tuple[str, ...] = ("Y",)


class Family(NamedTuple):
    """Formulas for the same Y, by how each is written."""

    name: str
    operands: Operands
    sources: dict[str, str]
