"""`report`, which writes the page for one model of any kind."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from tcomp.analysis.comparison import compare, require_matplotlib
from tcomp.analysis.evidence import in_float64
from tcomp.api.options import Options
from tcomp.errors import OptionError
from tcomp.io.streams import StrPath, as_path, check_writable, write_text
from tcomp.models.coupled import CoupledModel
from tcomp.models.fitted import Fitted
from tcomp.models.parafac2 import Parafac2Model
from tcomp.models.tucker import TuckerModel
from tcomp.processes.joining import group_of


def report(
    X: Any,
    model: Any,
    path: StrPath,
    *,
    title: str | None = None,
    mask: Any = None,
    absent: str | Sequence[str] = "zero",
    cell_weights: Any = None,
    comm: Any = None,
    **options: Unpack[Options],
) -> None:
    """Write one self-contained HTML page about a Tucker, PARAFAC2, coupled or CP model.

    Give `X`, `mask`, `absent`, `cell_weights` and `comm` as the decomposition had them.
    """
    known: dict[str, Any] = {"mask": mask, "absent": absent, "cell_weights": cell_weights}
    if isinstance(model, TuckerModel | Parafac2Model | CoupledModel):
        write_page(X, model, path, known, options, title, comm=comm)
    else:
        comparison = compare(X, [model], comm=comm, **known, **options)
        comparison.report(path, title="CP model" if title is None else title)


def write_page(
    X: Any,
    model: Fitted,
    path: StrPath,
    known: Mapping[str, Any],
    options: Options,
    title: str | None = None,
    command: str | None = None,
    names: Sequence[str] = (),
    comm: Any = None,
) -> None:
    """`names` are those of a coupled model's tensors."""
    require_matplotlib()
    from tcomp.analysis.reports import coupled_page, markup, parafac2_page, tucker_page

    is_whole = known.get("mask") is None and known.get("cell_weights") is None and known.get("absent", "zero") == "zero"
    if not is_whole and not isinstance(model, CoupledModel):
        raise OptionError(f"a {type(model).__name__} is fitted to every cell; leave out mask, absent and cell_weights")
    with (group := group_of(comm)).sharing_errors(), markup.drawing():
        if group.leads:
            check_writable(as_path(path))
        model, options = model.gather() if group.size > 1 else model._whole(), in_float64(options, group)
        match model:
            case TuckerModel():
                contents = tucker_page.contents(X, model, options, group)
            case Parafac2Model():
                contents = parafac2_page.contents(X, model, options)
            case CoupledModel():
                contents = coupled_page.contents(X, model, known, options, names, group)
        if group.leads:
            write_text(as_path(path), contents.page(model, title, command))
