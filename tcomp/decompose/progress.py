"""The progress bar of a decomposition, on standard error."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tcomp.decompose.job import Job
from tcomp.decompose.method import Run


@contextmanager
def progress_bar(name: str, job: Job) -> Iterator[Callable[[Run, int], None]]:
    """Yield a function to call after each iteration of a run, with the number of models that are finished."""
    if not job.progress:
        yield lambda run, finished: None
        return
    from tqdm import tqdm  # It is slow to import.

    is_alone, best = len(job.wanted) == 1, -math.inf
    unit, total = ("it", job.max_iters) if is_alone else ("model", len(job.wanted))
    with tqdm(total=total, desc=name, unit=unit, leave=False, miniters=0) as bar:

        def show(run: Run, finished: int) -> None:
            nonlocal best
            loss, fit, _ = run.history[-1]
            if (score := -loss if fit is None else fit) > best or is_alone:
                best, figure = score, f"loss {loss:,.7g}" if fit is None else f"fit {fit:.6f}"
                bar.set_postfix_str(figure if is_alone else f"best {figure}", refresh=False)
            if is_alone:  # A run that the method may go on with for thousands of sweeps shows no end.
                bar.total = None if "max_iters" in job.automatic and run.max_iters > job.max_iters else run.max_iters
            bar.update((len(run.history) if is_alone else finished) - bar.n)

        yield show
