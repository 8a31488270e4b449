"""A batch as the arrays of a checkpoint. They hold its exact state, so that a resumed run repeats the same arithmetic."""

import time
from collections.abc import Sequence

import numpy as np

from tcomp.cp.batch import Batch
from tcomp.cp.checkpoint import Checkpoint
from tcomp.cp.factors import Columns
from tcomp.cp.job import Job, Run
from tcomp.cp.layout import Layout
from tcomp.cp.panels import Place
from tcomp.errors import TcompError
from tcomp.formats.arrays import Array
from tcomp.formats.model import Iteration


def snapshot(batch: Batch) -> dict[str, Array]:
    arrays = {"layout": np.array(batch.layout), "numbers": np.array(list(batch.runs), np.int64)}
    for number, run in batch.runs.items():
        (factors, grams, weights), (panel, columns) = batch.columns(run), batch.panels.places[number]
        parts = {"place": np.append(panel, columns), "factors": np.vstack(factors), "grams": grams, "weights": weights}
        parts["history"] = np.array(run.history)
        arrays |= {f"{name}{number}": array for name, array in parts.items()}
    return arrays


def restored(job: Job, runs: Sequence[Run], saved: Checkpoint) -> Batch:
    arrays, ends = saved.running, np.cumsum(job.data.shape)[:-1]
    try:
        count, width, stacked = arrays["layout"].tolist()
        if count < 1 or width < max(run.rank for run in runs):
            raise ValueError("its panels are too small")
        batch = Batch(job, Layout(count, width, bool(stacked)))
        for number in arrays["numbers"].tolist():
            run, place = runs[number], arrays[f"place{number}"]
            if place.shape != (1 + run.rank,) or place.min() < 0:  # generated code will trust it
                raise ValueError(f"model {number} has no place")
            run.history = [Iteration(*step) for step in arrays[f"history{number}"].tolist()]
            run.began = time.perf_counter() - run.history[-1].time
            factors = np.split(arrays[f"factors{number}"], ends)
            columns = Columns(factors, arrays[f"grams{number}"], arrays[f"weights{number}"])
            batch.add(run, Place(int(place[0]), place[1:]), columns)
    except TcompError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise saved.damaged(error) from None
    return batch
