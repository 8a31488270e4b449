"""`compare`, which judges many models of one tensor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Unpack

from tcomp.analysis.evidence import Evidence
from tcomp.analysis.reports.findings import Findings
from tcomp.analysis.reports.provenance import Provenance
from tcomp.analysis.residuals import SAME_DATA, SAME_FIT, checked_fit, error_norm, fit_of
from tcomp.analysis.suggestion import judged, suggest
from tcomp.analysis.summary import RankSummary, summarise
from tcomp.api.options import Options
from tcomp.errors import OperandError, OperandTypeError, OptionError, ShapeError
from tcomp.io.notices import notify
from tcomp.io.streams import StrPath, as_path, check_writable, write_text
from tcomp.models.collection import CPModels
from tcomp.models.cp import CPModel
from tcomp.models.fitted import Fitted
from tcomp.models.foreign import as_model, is_model
from tcomp.optional import require
from tcomp.processes.group import ProcessGroup
from tcomp.processes.joining import group_of
from tcomp.tensor.arrays import Array
from tcomp.tensor.labels import Labels, checked_labels, first_difference, names_of
from tcomp.tensor.sparse_tensor import is_any_sparse

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAME_LOSS = 1e-6  # wide enough for a model in float32


def compare(
    X: Any,
    models: Iterable[CPModel],
    *,
    test: Any = None,
    mask: Any = None,
    absent: Literal["zero", "missing"] = "zero",
    cell_weights: Any = None,
    labels: Mapping[str, Any] | Sequence[Any] | None = None,
    comm: Any = None,
    **options: Unpack[Options],
) -> Comparison:
    """Judge models of `X` rank by rank, and suggest a rank.

    Give `mask`, `absent` and `cell_weights` as the decomposition had them. `test` holds entries that it never saw.
    `labels` replaces the tensor's own: for each mode a sequence or None, in a list, or in a dict by the modes' names.
    With an MPI communicator the data stays in parts, as for a decomposition, and every process gets the whole models.
    """
    with (group := group_of(comm)).sharing_errors():
        given = _models(models, group)
        data = Evidence.of(X, mask, absent, options, given, cell_weights, group)
        seed = models.seed if isinstance(models, CPModels) else None
        return _compared(data, given, test, labels, Provenance(seed, group.any(mask is not None), absent, 0))


def _compared(data: Evidence, given: list[CPModel], test: Any, labels: Any, provenance: Provenance) -> Comparison:
    held = _held_out(test, data, given) if data.group.any(test is not None) else None
    if labels is not None:
        data = replace(data, labels=_labels(labels, data.shape))
    given = [_with_loss(data, model) for model in given]
    if data.labels:
        given = [model if model.labels and labels is None else replace(model, labels=data.labels) for model in given]
    _check_same_data(data, min(given, key=data.misfit))
    rows: list[RankSummary] = []
    for rank in sorted({model.rank - model._biases for model in given}):
        row = summarise(data, held, (model for model in given if model.rank - model._biases == rank))
        rows.append(judged(row, rows, data))
    if (flawed := [row for row in rows if row.degeneracy]) and data.group.leads:
        first, *others = flawed
        also = f"; so is the best at rank {', '.join(str(row.rank) for row in others)}" if others else ""
        notify(f"the best model at rank {first.rank} is degenerate: {first.degeneracy}{also}")
    return Comparison(data, rows, provenance._replace(held_out=held.cells if held else 0))


def _labels(labels: Any, shape: tuple[int, ...]) -> Labels | None:
    if not isinstance(labels, Sequence | Mapping):
        raise OperandTypeError(
            f"labels must be a list or a dict with an item for each mode, not {type(labels).__name__}"
        )
    return checked_labels(labels, shape)


def _models(models: Any, group: ProcessGroup) -> list[CPModel]:
    listed = [models] if is_model(models) or isinstance(models, Fitted) else models
    if not isinstance(listed, Iterable):
        raise OperandTypeError(f"models must be an iterable of CPModel, not {type(models).__name__}")
    given = [_cp_model(model.gather() if group.size > 1 and isinstance(model, CPModel) else model) for model in listed]
    if not given:
        raise OperandError("there are no models to compare")
    if len(names := sorted({model.loss_name for model in given})) > 1:
        raise OperandError(
            f"the models were fitted with different losses, {names[0]} and {names[1]}; compare those of each loss apart"
        )
    return given


def _cp_model(model: Any) -> CPModel:
    if isinstance(model, Fitted) and not isinstance(model, CPModel):
        raise OperandTypeError(
            f"compare judges CP models; for a {type(model).__name__}, use tcomp.report(X, model, path)"
        )
    return as_model(model)


def _held_out(test: Any, data: Evidence, models: Sequence[CPModel]) -> Evidence:
    sparse = data.group.any(is_any_sparse(test))
    held = Evidence.of(test, None, "missing" if sparse else "zero", data.options, models, group=data.group)
    if held.shape != data.shape:
        raise ShapeError(f"test has shape {held.shape}, but the tensor has shape {data.shape}")
    if (mode := first_difference(held.labels, data.labels)) is not None:
        where = names[mode] if (names := names_of(data.labels)) else mode
        notify(f"test does not have the tensor's labels in mode {where!r}, but its cells are taken by position")
    return held


def _check_same_data(data: Evidence, model: CPModel) -> None:
    """Refuse a model whose recorded fit or loss is not this data's, as when `mask` or `absent` was forgotten."""
    if data.deviance is None:
        checked_fit(data, error_norm(data, model), model.fit or 0)
    elif model.loss_is_exact:
        loss, margin = data.deviance.exact_loss(model), SAME_FIT * data.deviance.total
        if not math.isclose(loss, model.loss or 0, rel_tol=_SAME_LOSS, abs_tol=margin):
            raise OperandError(f"a model records a loss of {model.loss:,.7g}, but has {loss:,.7g} here; {SAME_DATA}")


def _with_loss(data: Evidence, model: CPModel) -> CPModel:
    """Return the model with its loss and fit, computing them if it records none, as another library's does not."""
    data.components(model)  # called for its checks, which refuse a wrong shape and NaN
    if data.deviance:
        return model if model.loss is not None else replace(model, loss=data.deviance.exact_loss(model))
    if model.loss is not None and model.fit is not None:
        return model
    error = error_norm(data, model)
    return replace(model, loss=(error * data.scale) * (error * data.scale), fit=fit_of(data, error))


def require_matplotlib() -> None:
    require("matplotlib", "plotting", extra="plot")


class Comparison:
    """The result of `tcomp.compare`. Its methods use the best model of the given rank, or of the suggested one."""

    _provenance: Provenance | None = None  # Pickles of earlier releases have none.

    def __init__(self, data: Evidence, rows: list[RankSummary], provenance: Provenance | None = None) -> None:
        self._data, self._provenance = data, provenance
        self.ranks = {row.rank: row for row in rows}
        self.rank, self.reason = suggest(rows)

    @property
    def model(self) -> CPModel:
        """The best model of the suggested rank."""
        return self.ranks[self.rank].models[0]

    def residuals(self, rank: int | None = None) -> list[Array]:
        """Return, for each mode, the squared error over each slice's known cells, or else the deviance."""
        return [errors * self._data.scale * self._data.scale for errors in self._findings(rank).residuals]

    def plot(
        self,
        what: Literal["ranks", "convergence", "components", "residuals", "leverage"] = "ranks",
        rank: int | None = None,
    ) -> Figure:
        """Draw one part of the report as a pyplot figure."""
        require_matplotlib()
        from tcomp.analysis.reports.plots import figure

        return figure(self._findings(rank), what)

    def report(self, path: StrPath, rank: int | None = None, *, title: str = "CP models") -> None:
        """Write the report as one self-contained HTML page."""
        self._report(path, rank, title, command=None)

    def _report(self, path: StrPath, rank: int | None, title: str, command: str | None) -> None:
        require_matplotlib()
        from tcomp.analysis.reports.cp_page import page

        with self._data.group.sharing_errors():
            findings = self._findings(rank)
            if self._data.group.leads:
                check_writable(target := as_path(path))
                write_text(target, page(findings, str(title), self._provenance, command))

    def _findings(self, rank: int | None) -> Findings:
        with (group := self._data.group).sharing_errors():
            rank = self.rank if rank is None else rank
            if rank not in list(self.ranks):
                raise OptionError(
                    f"rank must be one of those compared, {', '.join(map(str, self.ranks))}, not {rank!r}"
                )
            group.agree({"rank": int(rank)})
            findings = Findings(self._data, list(self.ranks.values()), self.rank, self.reason, self.ranks[rank])
            if group.size > 1:  # All the processes take part in these sums, so that one can then draw alone.
                _ = findings.residuals, self._data.known_slices
        return findings

    def __repr__(self) -> str:
        return f"<tcomp.Comparison: {self.reason}>"
