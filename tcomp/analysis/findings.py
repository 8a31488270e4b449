"""What the plots and the page are drawn from."""

from typing import NamedTuple

from tcomp.analysis.evidence import Evidence
from tcomp.analysis.suggestion import RankSummary
from tcomp.formats.model import CPModel
from tcomp.formats.tensor import Labels


def loss_name(model: CPModel) -> str | None:
    """None for least squares."""
    if model.fit is not None or model.loss is None:
        return None
    return f"{getattr(model, 'loss_function', None) or ''} loss".strip()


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
        return self.model.labels or self.data.labels

    @property
    def measure(self) -> str:
        name = loss_name(self.model) or "fit"
        return name[0].upper() + name[1:]
