"""Which starts of one rank are independent witnesses. Agreement is evidence only among those."""

from collections.abc import Sequence

from tcomp.models.cp import CPModel


def has_converged(model: CPModel) -> bool:
    """A model with no history, such as another library's, is taken to be finished."""
    return model.converged or not model.history


def different_starts(models: Sequence[CPModel]) -> list[CPModel]:
    """Of the models that share a start, keep only the first that converged, or else the first."""
    kept: dict[object, CPModel] = {}
    for model in sorted(models, key=lambda model: not has_converged(model)):
        kept.setdefault(_start(model), model)
    return list(kept.values())


def _start(model: CPModel) -> object:
    """Starts from singular vectors differ only by the error of a randomised SVD, whatever their seeds."""
    if model._init == "svd":
        return "svd"
    if not model.history:
        return model
    return model.history[0].loss if model.seed is None else model.seed  # A given start shows in its first iteration.
