"""The checked tensor and arguments of a decomposition, whatever its method."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tcomp.api.backends import Backend, backend_of
from tcomp.api.options import Options, resolve
from tcomp.arguments import flag, not_negative, whole_number
from tcomp.decompose.arguments import Start, Wanted, checked_callback, checked_init, nonneg_modes
from tcomp.decompose.budget import Budget, entry_bytes
from tcomp.decompose.data.observed import Observed, Tensor, storage_order
from tcomp.decompose.data.observing import Observer, observe_one
from tcomp.decompose.data.occupied import Occupied
from tcomp.decompose.data.parts import Part, Parts
from tcomp.decompose.distributed.ownership import RowOwnership
from tcomp.ir.caching import cached_property
from tcomp.ir.machine import Machine
from tcomp.ir.units import format_shape
from tcomp.models.fitted import Fitted
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.labels import Labels, names_of
from tcomp.tensor.sparse_tensor import SparseTensor

FIRST_DEFAULTS = {"init": "random", "max_iters": 100, "tol": 1e-5, "accelerate": False}  # of the first release


@dataclass(frozen=True)
class Job:
    data: Observed
    wanted: Wanted
    seed: int | None
    init: str | Start
    max_iters: int
    tol: float
    reg: float
    nonneg: tuple[int, ...]
    absent: str
    line_search: bool
    accelerate: bool
    automatic: frozenset[str]  # The settings that were left to the method. Their fields hold `FIRST_DEFAULTS`.
    order: tuple[int, ...]  # The modes in the order of their updates, for a method that takes them in turn.
    callback: Callable[[Fitted], bool] | None
    checkpoint: Any
    progress: bool
    options: Options
    budget: Budget
    several: Parts | None = None  # If `data` is only the first tensor, or the factors are not those of its modes.

    @classmethod
    def of(
        cls,
        X: Any,
        wanted: Wanted,
        given: Mapping[str, Any],
        options: Options,
        group: ProcessGroup,
        observe: Observer = observe_one,
    ) -> Job:
        """Check the user's arguments, and take this process's block of the data."""
        machine = resolve(options, 1).machine
        backend, budget = backend_of(machine), Budget(machine.memory)
        on_host, seed = budget.on_host(backend), given.get("seed")
        found = observe(X, given, options, group, on_host)
        data, ownership = found.parts[0].data, found.ownership
        nonneg = nonneg_modes(given.get("nonneg", False), len(ownership.shape), names_of(found.labels))
        backend.refuse({"nonneg": nonneg, "a tensor with missing cells": data.mask is not None})
        automatic = frozenset(name for name in FIRST_DEFAULTS if name in given and given[name] is None)
        given = {**given, **{name: FIRST_DEFAULTS[name] for name in automatic}}
        return cls(
            data=data,
            wanted=wanted,
            seed=None if seed is None else whole_number("seed", seed, 0),
            init=checked_init(given.get("init"), ownership, wanted, found.ranks, on_host),
            max_iters=whole_number("max_iters", given["max_iters"], 1),
            tol=not_negative("tol", given["tol"]),
            reg=not_negative("reg", given.get("reg", 0)),
            nonneg=nonneg,
            absent="missing" if given.get("absent") == "missing" else "zero",
            line_search=flag("line_search", given.get("line_search", False)),
            accelerate=flag("accelerate", given.get("accelerate", False)),
            automatic=automatic,
            order=found.order,
            callback=checked_callback(given.get("callback"), group),
            checkpoint=given.get("checkpoint"),
            progress=given.get("progress") is not None and flag("progress", given["progress"]) and group.leads,
            options=options,
            budget=budget,
            several=None if len(found.parts) == 1 and ownership is data.ownership else found,
        )

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self.several or Parts.of_one(self.data)).parts

    @property
    def ownership(self) -> RowOwnership:
        """Of the factors' rows."""
        return (self.several or self.data).ownership

    @property
    def labels(self) -> Labels | None:
        return (self.several or self.data).labels

    def in_range(self) -> Job:
        """Return the job with each tensor on a scale at which its squares are safe."""
        parts = tuple(part._replace(data=part.data.in_range(self.budget)) for part in self.parts)
        return replace(self, data=parts[0].data, several=self.several and self.several._replace(parts=parts))

    @property
    def is_automatic(self) -> bool:
        """Whether the run may differ from the first release's plain ALS, with its rule for stopping."""
        return self.accelerate or not self.automatic.isdisjoint(("tol", "max_iters"))

    @property
    def automatic_settings(self) -> dict[str, object]:
        """What a checkpoint records of them. Both are None for the first release's plain ALS."""
        automatic = sorted(self.automatic - {"accelerate"} - (set() if self.accelerate else {"init"}))
        return {"accelerate": self.accelerate or None, "set of automatic settings": automatic or None}

    @property
    def ranks(self) -> list[int]:
        return [rank for rank, _ in self.wanted]

    @cached_property
    def entries(self) -> int:
        """The number of values that the tensors store, on all processes."""
        return sum(
            data.group.sum(data.values.nnz)
            if isinstance(data.values, SparseTensor)
            else math.prod(data.ownership.shape)
            for data, _, _ in self.parts
        )

    @cached_property
    def machine(self) -> Machine:
        return resolve(self.options, 1).machine

    @property
    def backend(self) -> Backend:
        return backend_of(self.machine)

    @cached_property
    def occupied(self) -> Occupied:
        """The tensor without empty slices if data is missing, since each row then needs its own normal matrix."""
        if self.data.mask is None:
            return Occupied(self.data, self.data)
        found = Occupied.of(self.data, self.budget)
        if isinstance(found.data.values, SparseTensor) and found.rows:
            self.budget.hold(entry_bytes(found.data.values), "the tensor without its empty slices")
        return found

    @property
    def active(self) -> Observed:
        """The tensor that sweeps run over."""
        return self.occupied.data

    @cached_property
    def tensor(self) -> Tensor:
        """The values of `active`. A dense array is moved to the device; a sparse tensor moves its own copies."""
        values = self.active.values
        if isinstance(values, SparseTensor):
            return values
        axes = storage_order(values)
        return self.backend.to_device(values.transpose(axes)).transpose(tuple(np.argsort(axes).tolist()))

    def check_fits(self, size: int) -> None:
        """Refuse the job if its factors and its method's state, of this many bytes, do not fit."""
        ranks, shape = self.ranks, format_shape(self.ownership.shape)
        what = f"a rank-{ranks[0]} model" if len(ranks) == 1 else f"fitting {sum(ranks):,} components"
        advice = "lower the rank, or renumber the indices if most are unused"
        self.budget.check(size, f"{what} of a {shape} tensor", advice)
