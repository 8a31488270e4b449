"""Checks on the arguments `constraints`, `fixed` and `bias`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tcomp.arguments import flag, mode_number, not_negative
from tcomp.decompose.job import Job
from tcomp.errors import OptionError
from tcomp.models.constraints import FLAGS, FREE, PENALTIES, Constraints
from tcomp.tensor.labels import described_mode, names_of


class Structure(NamedTuple):
    constraints: tuple[Constraints, ...]  # by mode
    fixed: tuple[int, ...]
    bias: bool

    @classmethod
    def of(cls, job: Job, constraints: object, fixed: Any, bias: object) -> "Structure":
        order, names = len(job.ownership.shape), names_of(job.labels)
        given = constraints if isinstance(constraints, Mapping) else dict.fromkeys(range(order), constraints)
        wanted: list[list[object]] = [["nonneg"] * (mode in job.nonneg) for mode in range(order)]
        for key, items in given.items():
            wanted[mode_number(key, order, names, "constraints")] += _listed(items)
        modes = [] if fixed is None else fixed if np.iterable(fixed) and not isinstance(fixed, str) else [fixed]
        held = tuple(sorted({mode_number(mode, order, names, "fixed") for mode in modes}))
        if held and isinstance(job.init, str):
            raise OptionError(f"{described_mode(held[0], names)} is fixed, so init must give its factor")
        for number, part in enumerate(job.parts):
            if set(part.modes) <= set(held):
                which = f" of tensor {number}" if job.several else ""
                raise OptionError(f"every mode{which} is fixed, so there is nothing to fit")
        for mode in held:  # What was asked of all the modes is meant for the others.
            if isinstance(constraints, Mapping) and wanted[mode][mode in job.nonneg :]:
                raise OptionError(f"{described_mode(mode, names)} is fixed, so it cannot also be constrained")
            wanted[mode] = []
        return cls(tuple(_checked(job, mode, items) for mode, items in enumerate(wanted)), held, flag("bias", bias))

    @property
    def is_only_nonneg(self) -> bool:
        return not self.fixed and not self.bias and set(self.constraints) <= {FREE, Constraints(nonneg=True)}


def _listed(items: Any) -> list[object]:
    is_penalty = isinstance(items, tuple | list) and len(items) == 2 and not isinstance(items[1], str | tuple | list)
    return [] if items is None else list(items) if isinstance(items, tuple | list | set) and not is_penalty else [items]


def _checked(job: Job, mode: int, items: list[object]) -> Constraints:
    found: dict[str, Any] = {}
    where, length = described_mode(mode, names_of(job.labels)), job.ownership.shape[mode]
    for item in items:
        match item:
            case str(name) if name in FLAGS:
                found[name] = True
            case (str(name), weight) if name in PENALTIES and name not in found:
                found[name] = not_negative(f"the weight of {name} in {where}", weight)
            case (str(name), _) if name in found:
                raise OptionError(f"{where} has {name} twice")
            case _:
                known = ", ".join([*map(repr, FLAGS), *(f"({name!r}, weight)" for name in PENALTIES)])
                raise OptionError(f"{where} has the constraint {item!r}, but the constraints are {known}")
    if found.get("orthogonal"):
        if others := [name for name in (*FLAGS, "l1") if found.get(name) and name != "orthogonal"]:
            raise OptionError(f"{where} cannot be both orthogonal and {others[0]}")
        if length < max(job.ranks):
            raise OptionError(f"{where} has length {length}, so it cannot have {max(job.ranks)} orthogonal columns")
    return Constraints(**found)
