"""The results of a comparison, from which the plots and the report are drawn."""

from typing import NamedTuple

from tcomp.analysis.evidence import Evidence
from tcomp.analysis.summary import RankSummary
from tcomp.models.cp import CPModel
from tcomp.tensor.labels import Labels


class Findings(NamedTuple):
    data: Evidence
    rows: list[RankSummary]
    suggested: int
    reason: str
    shown: RankSummary

    @property
    def model(self) -> CPModel:
        return self.shown.models[0]

    @property
    def labels(self) -> Labels | None:
        return self.data.labels or self.model.labels

    @property
    def measure(self) -> str:
        return "Fit" if self.data.deviance is None else "Loss" if self.is_exact else "Estimated loss"

    @property
    def is_exact(self) -> bool:
        return all(model.loss_is_exact for row in self.rows for model in row.models)
