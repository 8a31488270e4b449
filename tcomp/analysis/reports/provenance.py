"""How the compared models were made: the settings that the report states, and the call that repeats them."""

import math
from typing import NamedTuple

from tcomp.analysis.reports.findings import Findings
from tcomp.analysis.summary import RankSummary
from tcomp.decompose.starts.initial import model_seed
from tcomp.io.notices import counted
from tcomp.models.constraints import FLAGS
from tcomp.models.coupled import CoupledModel
from tcomp.models.cp import CPModel
from tcomp.tensor.labels import mode_titles


class Provenance(NamedTuple):
    """What `compare` was told, beside the data and the models."""

    seed: int | None  # of the run that fitted all the models, if one did
    has_mask: bool
    absent: str
    held_out: int  # cells

    def settings(self, findings: Findings) -> dict[str, str]:
        counts = sorted({len(row.models) for row in findings.rows})
        titles = mode_titles(findings.labels, len(findings.data.shape))
        missing = math.prod(findings.data.shape) - findings.data.cells
        return {
            "Loss": "least squares" if findings.data.deviance is None else findings.model.loss_name,
            "Ridge": f"{findings.model.reg:.4g}" if findings.model.reg else "",
            "Constraints": ", ".join(f"{titles[mode]}: {own}" for mode, own in constraints_of(findings.model).items()),
            "Biases": "fitted" if findings.model._biases else "",
            "Cells": "weighted" if findings.data.is_weighted else "",
            "Ranks": ", ".join(str(row.rank) for row in findings.rows),
            "Starts at each rank": f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else str(counts[0]),
            "Seed of the run": "" if self.seed is None else str(self.seed),
            "Missing cells": f"{missing:,}" if missing else "none",
            "Held out": counted(self.held_out, "cell") if self.held_out else "",
        }

    def call(self, findings: Findings) -> str | None:
        """Return the call that fits all the models again, or else the shown one. Without a seed there is none."""
        model, starts = findings.model, len(findings.shown.models)
        is_als = model.update_order is not None
        if all(self._is_whole_run(row, starts) for row in findings.rows):
            ranks = [row.rank for row in findings.rows]
            start = f"models = tcomp.{'cp' if is_als else 'gcp'}_many(X, {ranks}, starts={starts}, seed={self.seed}"
        elif model.seed is not None and model._init:
            start = f"model = tcomp.{'cp_als' if is_als else 'gcp'}(X, {findings.shown.rank}, seed={model.seed}"
        else:
            return None
        keywords = {
            f"loss={model.loss_name!r}": not is_als,
            "init='svd'": model._init == "svd",
            f"reg={model.reg!r}": bool(model.reg),
            f"constraints={constraints_of(model)}": bool(constraints_of(model)),
            "bias=True": bool(model._biases),
            "cell_weights=cell_weights": findings.data.is_weighted,
            "mask=mask": self.has_mask,
            "absent='missing'": self.absent == "missing",
        }
        return ", ".join([start, *filter(keywords.get, keywords), "**settings)"])

    def _is_whole_run(self, row: RankSummary, starts: int) -> bool:
        """A slice of a run's models keeps its seed, so each model's own is checked."""
        return self.seed is not None and {model.seed for model in row.models} == {
            model_seed(self.seed, row.rank, start) for start in range(starts)
        }


def constraints_of(model: CPModel | CoupledModel) -> dict[int, list[str | tuple[str, float]]]:
    """Return the model's constraints as the argument that asks for them."""
    by_mode = (
        [name if name in FLAGS else (name, value) for name, value in own._asdict().items() if value]
        for own in model._constraints
    )
    return {mode: own for mode, own in enumerate(by_mode) if own}
