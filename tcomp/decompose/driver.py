"""The one driver of every decomposition, for one model or many, on one process or many.

It owns the arguments, seeds, history, stopping rule, callbacks, progress and checkpoints. A `Method` does the numerics.
"""

import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Generic, NamedTuple

from tcomp.api.backends import BACKENDS, CPU
from tcomp.api.options import Options, resolve
from tcomp.decompose.arguments import Wanted
from tcomp.decompose.budget import reporting_exhaustion
from tcomp.decompose.checkpoint import Checkpoint, opened_checkpoint, settled_defaults
from tcomp.decompose.distributed.resources import with_fair_share
from tcomp.decompose.endings import warn_of_endings, warn_of_thin_rows
from tcomp.decompose.job import Job
from tcomp.decompose.method import Decomposition, Method, Model, Outcome, Queue, Run
from tcomp.decompose.progress import progress_bar
from tcomp.decompose.ridge import chosen_ridge
from tcomp.decompose.starts.initial import model_seed
from tcomp.models.fitted import Iteration, loss_key
from tcomp.processes.joining import group_of
from tcomp.runtime.blas import blas_threads

_STALLED = 1e-7  # Below this gain, a dead component is revived even if `tol` is smaller still.


class Fits(NamedTuple, Generic[Model]):
    """The models of a job. Each one's seed was derived from `seed`."""

    models: list[Model]
    seed: int | None

    @property
    def best(self) -> Model:
        return min(self.models, key=loss_key)


def decompose(
    decomposition: Decomposition[Model],
    X: Any,
    wanted: Callable[[], Wanted],
    given: Mapping[str, Any],
    options: Options,
) -> Fits[Model]:
    """Fit the `wanted` models. `given` holds the user's arguments by their public names; `Job.of` shows those it reads.

    All checks run inside, so that an error on one process is raised on all.
    """
    backend, init = BACKENDS.get(str(options.get("device")), CPU), given.get("init")
    backend.refuse({decomposition.name: "a GPU" not in decomposition.features})
    backend.refuse(
        {f"{name}=": given.get(name) is not None for name in ("comm", "mask", "cell_weights", "constraints", "fixed")}
    )
    backend.refuse({"absent='missing'": given.get("absent") == "missing", "line_search": given.get("line_search")})
    backend.refuse({"init='svd'": isinstance(init, str) and init == "svd", "accelerate": given.get("accelerate")})
    backend.refuse({"bias": given.get("bias")})
    with (group := group_of(given.get("comm"))).sharing_errors(), reporting_exhaustion(), blas_threads(1):
        options = with_fair_share(options, group)
        settled = settled_defaults(given.get("checkpoint"), group)
        given = {**given, **{name: value for name, value in settled.items() if given.get(name) is None}}
        with backend.selected(resolve(options, 1).machine):
            reg = given.get("reg")
            if chooses_ridge := "reg='auto'" in decomposition.features and isinstance(reg, str) and reg == "auto":
                given = {**given, "reg": 0}
            job = Job.of(X, wanted(), given, options, group, decomposition.observe)
            if chooses_ridge:
                job = replace(job, reg=chosen_ridge(job, lambda trial: _fit(decomposition.start(trial)).best))
            return _fit(decomposition.start(job))


def _fit(method: Method[Model]) -> Fits[Model]:
    job, group = method.job, method.job.data.group
    # Only the first mismatch is reported. The method's settings come first, since they may decide the others.
    about = method.settings | {name: getattr(job, name) for name in ("max_iters", "tol", "reg", "nonneg", "seed")}
    about |= {"dtype": job.data.dtype, "choice of ranks and starts": job.wanted}
    group.agree(about | {"whether there is a checkpoint": job.checkpoint is not None})
    with nullcontext() if job.checkpoint is None else opened_checkpoint(job, about) as saved:
        seed = saved.about["seed"] if saved else job.seed
        if seed is None and isinstance(job.init, str):
            seed = group.broadcast(secrets.randbits(32))
        limits = job.max_iters, job.tol
        runs = [
            Run(number, rank, seed if start is None or seed is None else model_seed(seed, rank, start), *limits)
            for number, (rank, start) in enumerate(job.wanted)
        ]
        if saved:
            saved.about["seed"] = seed
            saved.resume(lambda state: method.restore(state, runs))
            assert all(run.history for run in method.running.values()), f"{method.name} did not restore its histories"
        finished = _iterate(method, runs, saved)
    models = [finished[run.number] for run in runs]
    if group.leads:
        warn_of_endings(runs, models)
        warn_of_thin_rows(job, models[0])
    return Fits(models, seed)


def _iterate(method: Method[Model], runs: Sequence[Run], saved: Checkpoint | None) -> dict[int, Model]:
    finished = dict(saved.finished) if saved else {}
    queue = Queue(run for run in runs if run.number not in finished and run.number not in method.running)
    origins: dict[int, float] = {}  # For each run, the clock's reading at which its history counts 0 seconds.
    with progress_bar(method.name, method.job) as show:
        while queue.by_rank or method.running:
            method.start(queue)
            began = time.perf_counter()
            steps = method.step()
            now, count = time.perf_counter(), len(finished)
            for run, step in zip(list(method.running.values()), steps, strict=True):
                origin = origins.setdefault(run.number, began - (run.history[-1].time if run.history else 0))
                run.history.append(Iteration(step.loss, step.fit, now - origin))
                if _stops(method, run, step):
                    finished[run.number] = method.finish(run)
                show(run, len(finished))
            if saved and (len(finished) > count or saved.due):
                saved.save(finished, method.state() if method.running else {})
    return finished


def _stops(method: Method[Model], run: Run, step: Outcome) -> bool:
    """Return whether a run should stop after this step. Calls the user's callback, and may revive a component."""
    job = method.job
    has_ended, is_spent = step.is_last or step.gain < run.tol, len(run.history) >= run.max_iters
    run.converged = has_ended and step.may_be_minimum
    run.is_spent = is_spent and not has_ended
    if (job.callback and job.callback(method.model(run))) or is_spent:
        return True
    if (has_ended or step.gain < _STALLED) and method.revive(run):
        run.converged = False
        return False
    return has_ended
