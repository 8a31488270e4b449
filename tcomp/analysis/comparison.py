"""`compare`, which judges many models of one tensor."""

from __future__ import annotations

import contextlib
import math
import statistics
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

from tcomp.analysis.components import as_model, degeneracy, factor_match
from tcomp.analysis.consistency import consistency
from tcomp.analysis.findings import Findings, loss_name
from tcomp.analysis.evidence import Evidence
from tcomp.analysis.residuals import error_norm, slice_errors
from tcomp.analysis.suggestion import RankSummary, is_unique, objections, suggest
from tcomp.api.options import Options
from tcomp.errors import LimitError, OperandError, OperandTypeError, OptionError, UnsupportedError
from tcomp.formats.arrays import Array
from tcomp.formats.model import CPModel
from tcomp.formats.tensor import SparseTensor
from tcomp.io.notices import notify
from tcomp.io.streams import StrPath, as_path, check_writable, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAME_FIT = 0.01  # wide enough for a fit that was computed in float32


def compare(
    X: Any,
    models: Iterable[CPModel],
    *,
    test: Any = None,
    mask: Any = None,
    absent: Literal["zero", "missing"] = "zero",
    **options: Unpack[Options],
) -> Comparison:
    """Judge models of `X` rank by rank, and suggest a rank.

    Give `mask` and `absent` as they were given to the decomposition. `test` holds entries that the models never saw.
    """
    data = Evidence.of(X, mask, absent, options)
    if not isinstance(models, Iterable):
        raise OperandTypeError(f"models must be an iterable of CPModel, not {type(models).__name__}")
    given = [models] if isinstance(models, CPModel) else list(map(as_model, models))
    if not given:
        raise OperandError("there are no models to compare")
    if len(losses := set(map(loss_name, given))) > 1:
        raise OperandError("the models were fitted with different losses; compare those of each loss apart")
    if test is not None and losses != {None}:
        raise OptionError("held-out error is a squared error, so test is only for least-squares models")
    held = None if test is None else Evidence.of(test, None, _absent_from(test), options)
    _check_same_data(data, given[0])
    given = [_with_loss(data, model) for model in given]
    rows: list[RankSummary] = []
    for rank in sorted({model.rank for model in given}):
        row = _summary(data, held, [model for model in given if model.rank == rank])
        rows.append(replace(row, objections=tuple(objections(row, rows, data.cells))))
    if flawed := [f"at rank {row.rank}, {row.degeneracy}" for row in rows if row.degeneracy]:
        notify(f"the best model is degenerate: {'; '.join(flawed)}")
    return Comparison(data, rows)


def _absent_from(test: Any) -> str:
    return "missing" if isinstance(test, SparseTensor) or hasattr(test, "nnz") else "zero"


def _fit(data: Evidence, error: float) -> float:
    return 1 - error / data.norm if data.norm else float(not error)


def _check_same_data(data: Evidence, model: CPModel) -> None:
    """A forgotten `mask` or `absent` would otherwise give plausible figures that are wrong."""
    if model.fit is not None and abs((fit := _fit(data, error_norm(data, model))) - model.fit) > _SAME_FIT:
        raise OperandError(
            f"a model records a fit of {model.fit:.4f}, but fits this tensor by {fit:.4f}; "
            "give the tensor, mask and absent that it was fitted with"
        )


def _with_loss(data: Evidence, model: CPModel) -> CPModel:
    """A model from elsewhere records no loss, and is taken to be a least-squares one."""
    if model.loss is not None:
        return model
    error = error_norm(data, model)
    return replace(model, loss=(error * data.scale) * (error * data.scale), fit=_fit(data, error))


def _summary(data: Evidence, held: Evidence | None, models: list[CPModel]) -> RankSummary:
    best, *others = ordered = sorted(models, key=lambda model: (model.loss, -(model.fit or 0)))
    matches = tuple(factor_match(best, other) for other in others)
    core = math.nan
    if best.fit is not None and is_unique(data.shape):
        with contextlib.suppress(LimitError):  # shown as a gap, which the page explains
            core = consistency(data, best)
    return RankSummary(
        rank=best.rank,
        models=tuple(ordered),
        loss=best.loss or 0.0,
        fit=best.fit,
        core_consistency=None if math.isnan(core) else core,
        # Even at the right rank some starts end in a poor local minimum, so the worse half has no say.
        stability=statistics.median(matches[: (len(matches) + 1) // 2]) if matches else None,
        matches=matches,
        held_out_error=held and error_norm(held, best) * held.scale / math.sqrt(held.cells),
        degeneracy=degeneracy(best),
    )


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise UnsupportedError("plots need matplotlib: pip install matplotlib, or tcomp's extra 'plot'") from None


class Comparison:
    """What `tcomp.compare` returns. Methods look at the best model of the suggested rank, or of the rank given."""

    def __init__(self, data: Evidence, rows: list[RankSummary]) -> None:
        self._data = data
        self.ranks = {row.rank: row for row in rows}
        self.rank, self.reason = suggest(rows)

    @property
    def model(self) -> CPModel:
        """The best model of the suggested rank."""
        return self.ranks[self.rank].models[0]

    def residuals(self, rank: int | None = None) -> list[Array]:
        """For each mode, the sum of squared errors over the known cells of each slice."""
        model, scale = self._findings(rank, needs_squares=True).model, self._data.scale
        return [slice_errors(self._data, model, mode) * scale * scale for mode in range(len(model.shape))]

    def plot(
        self, what: Literal["ranks", "convergence", "components", "residuals"] = "ranks", rank: int | None = None
    ) -> Figure:
        """One part of the report, as a pyplot figure."""
        require_matplotlib()
        from tcomp.analysis.plots import figure

        return figure(self._findings(rank, needs_squares=what == "residuals"), what)

    def report(self, path: StrPath, rank: int | None = None, *, title: str = "CP models") -> None:
        """Write one self-contained HTML page."""
        require_matplotlib()
        from tcomp.analysis.page import page

        check_writable(target := as_path(path))
        write_text(target, page(self._findings(rank), str(title)))

    def _findings(self, rank: int | None, needs_squares: bool = False) -> Findings:
        rank = self.rank if rank is None else rank
        if rank not in list(self.ranks):
            raise OptionError(f"rank must be one of those compared, {', '.join(map(str, self.ranks))}, not {rank!r}")
        if needs_squares and self.model.fit is None:
            raise OptionError("residuals are squared errors, so they are only for least-squares models")
        return Findings(self._data, list(self.ranks.values()), self.rank, self.reason, self.ranks[rank])

    def __repr__(self) -> str:
        return f"<tcomp.Comparison: {self.reason}>"
