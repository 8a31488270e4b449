"""The checked tensor and arguments of a decomposition, whatever its method."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcomp.api.backends import Backend, backend_of
from tcomp.api.options import Options, resolve
from tcomp.arguments import flag, not_negative, whole_number
from tcomp.decompose.arguments import Wanted, checked_callback, checked_init, nonneg_modes
from tcomp.decompose.budget import Budget, entry_bytes
from tcomp.decompose.data.blocks import Block, own_block, renumbered
from tcomp.decompose.data.observed import Observed, Tensor, observe_on_gpu, storage_order
from tcomp.decompose.data.occupied import Occupied
from tcomp.decompose.data.update_order import chosen_update_order
from tcomp.decompose.data.weighted import observe_weighted
from tcomp.errors import UnsupportedError
from tcomp.ir.caching import cached_property
from tcomp.ir.machine import Machine
from tcomp.ir.units import format_shape
from tcomp.models.cp import CPModel
from tcomp.processes.group import ProcessGroup
from tcomp.tensor.foreign import is_on_gpu
from tcomp.tensor.sparse_tensor import SparseTensor

FIRST_DEFAULTS = {"init": "random", "max_iters": 100, "tol": 1e-5, "accelerate": False}  # of the first release


@dataclass(frozen=True)
class Job:
    data: Observed
    wanted: Wanted
    seed: int | None
    init: str | CPModel
    max_iters: int
    tol: float
    reg: float
    nonneg: tuple[int, ...]
    line_search: bool
    accelerate: bool
    automatic: frozenset[str]  # The settings that were left to the method. Their fields hold `FIRST_DEFAULTS`.
    order: tuple[int, ...]  # The modes in the order of their updates, for a method that takes them in turn.
    callback: Callable[[CPModel], bool] | None
    checkpoint: Any
    progress: bool
    options: Options
    budget: Budget

    @classmethod
    def of(
        cls, X: Any, wanted: Wanted, given: Mapping[str, Any], options: Options, group: ProcessGroup, boxes: bool
    ) -> Job:
        """Check the user's arguments, and take this process's block of the tensor. `own_block` explains `boxes`."""
        machine, mask, absent = resolve(options, 1).machine, given.get("mask"), given.get("absent", "zero")
        backend, budget = backend_of(machine), Budget(machine.memory)
        on_host = budget.on_host(backend)
        if given.get("cell_weights") is not None and group.size > 1:
            raise UnsupportedError("cell_weights does not work with several processes")
        if is_on_gpu(X) and not backend.is_host:
            block = Block(observe_on_gpu(X, absent, options.get("dtype")), group)
        elif (weights := given.get("cell_weights")) is not None:
            block = Block(observe_weighted(X, weights, mask, absent, options.get("dtype"), on_host), group)
        else:
            block = own_block(X, mask, absent, options, group, on_host, boxes)
        if given.get("samples") is not None and given.get("update_order", ()) is None:
            # Choosing an order takes passes over the tensor, which sampled ALS is there to avoid.
            given = {**given, "update_order": range(len(block.data.shape))}
        # The order is chosen under the whole tensor's indices, so that it does not depend on the processes.
        order: tuple[int, ...] = ()
        if "update_order" in given:
            order = chosen_update_order(block.data.values, given["update_order"], group, block.data.mode_names)
        data, seed = renumbered(block), given.get("seed")
        nonneg = nonneg_modes(given.get("nonneg", False), len(data.shape), data.mode_names)
        backend.refuse({"nonneg": nonneg, "a tensor with missing cells": data.mask is not None})
        automatic = frozenset(name for name in FIRST_DEFAULTS if name in given and given[name] is None)
        given = {**given, **{name: FIRST_DEFAULTS[name] for name in automatic}}
        return cls(
            data=data,
            wanted=wanted,
            seed=None if seed is None else whole_number("seed", seed, 0),
            init=checked_init(given.get("init"), data.ownership, wanted, on_host),
            max_iters=whole_number("max_iters", given["max_iters"], 1),
            tol=not_negative("tol", given["tol"]),
            reg=not_negative("reg", given.get("reg", 0)),
            nonneg=nonneg,
            line_search=flag("line_search", given.get("line_search", False)),
            accelerate=flag("accelerate", given.get("accelerate", False)),
            automatic=automatic,
            order=order,
            callback=checked_callback(given.get("callback"), group),
            checkpoint=given.get("checkpoint"),
            progress=given.get("progress") is not None and flag("progress", given["progress"]) and group.leads,
            options=options,
            budget=budget,
        )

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
        """The number of values that the tensor stores, on all processes."""
        values = self.data.values
        return self.data.group.sum(values.nnz) if isinstance(values, SparseTensor) else values.size

    @cached_property
    def observed_share(self) -> float:
        """The share of the cells that are observed, by weight. It is about the diagonal of a row's normal matrix."""
        if (mask := self.data.mask) is None:
            return 1.0
        total = (mask.values if isinstance(mask, SparseTensor) else mask).sum(dtype=np.float64)
        return self.data.group.sum(float(total)) / math.prod(self.data.ownership.shape)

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
        ranks, shape = self.ranks, format_shape(self.data.ownership.shape)
        what = f"a rank-{ranks[0]} model" if len(ranks) == 1 else f"fitting {sum(ranks):,} components"
        advice = "lower the rank, or renumber the indices if most are unused"
        self.budget.check(size, f"{what} of a {shape} tensor", advice)
