"""The results of a comparison, from which the plots and the report are drawn."""

import calendar
import math
from dataclasses import dataclass

import numpy as np

from tcomp.analysis.evidence import Evidence
from tcomp.analysis.residuals import slice_residuals
from tcomp.analysis.summary import RankSummary
from tcomp.ir.caching import cached_property
from tcomp.models.cp import CPModel
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import Labels

_MONTHS = {name.lower() for name in (*calendar.month_abbr[1:], *calendar.month_name[1:])}
_SERIAL = 3.0  # In random order, a column's correlation with its own shift stays within this many standard errors.
_TOO_SHORT_TO_TELL = 24


@dataclass(frozen=True)
class Findings:
    data: Evidence
    rows: list[RankSummary]
    suggested: int
    reason: str
    shown: RankSummary

    @property
    def model(self) -> CPModel:
        return self.shown.models[0]

    @property
    def models(self) -> list[CPModel]:
        return [model for row in self.rows for model in row.models]

    @cached_property
    def residuals(self) -> list[Array]:
        return slice_residuals(self.data, self.model, self.models)

    @cached_property
    def ordered(self) -> list[bool]:
        labels = self.labels
        return [is_ordered(labels[mode] if labels else None, factor) for mode, factor in enumerate(self.model.factors)]

    @property
    def error(self) -> str:
        return "squared error" if self.data.deviance is None else "deviance"

    @property
    def labels(self) -> Labels | None:
        return self.data.labels or self.model.labels

    @property
    def measure(self) -> str:
        return "Fit" if self.data.deviance is None else "Loss" if self.is_exact else "Estimated loss"

    @property
    def is_exact(self) -> bool:
        return all(model.loss_is_exact for model in self.models)


def is_ordered(names: Array | None, factor: Array) -> bool:
    """Return whether a mode's indices form a sequence, such as days or wavelengths, and not a set, such as users."""
    if names is not None and names.dtype.kind not in "iufM":
        return all(text[:1].isdigit() or text.lower() in _MONTHS for text in map(str, names))
    if names is not None and (names.dtype.kind in "fM" or names.max() > len(names)):
        return True
    # Indices that merely count could be either, so the model decides: in a sequence, neighbours are alike.
    columns = np.asarray(factor if names is None else factor[np.argsort(names)], np.float64)
    columns = columns - columns.mean(axis=0)
    with_next, squares = (columns[1:] * columns[:-1]).sum(axis=0), np.square(columns).sum(axis=0)
    return len(columns) <= _TOO_SHORT_TO_TELL or bool(
        (abs(with_next) * math.sqrt(len(columns)) > _SERIAL * squares).any()
    )
