"""What the plots and the page are drawn from."""

from typing import NamedTuple

from tcomp.analysis.evidence import Evidence
from tcomp.analysis.summary import RankSummary
from tcomp.formats.model import CPModel
from tcomp.formats.tensor import Labels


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
        return "Loss" if self.model.fit is None else "Fit"
