"""Other libraries' CP models."""

from typing import Any

import numpy as np

from tcomp.errors import OperandTypeError
from tcomp.models.cp import CPModel
from tcomp.models.fitted import Fitted
from tcomp.tensor.checks import numeric_array
from tcomp.tensor.foreign import is_instance


def is_model(value: object) -> bool:
    """A bare `(weights, factors)` pair does not count, since it could as well be two models or two rows."""
    return isinstance(value, CPModel) or _is_ktensor(value) or is_instance(value, "tensorly.cp_tensor", "CPTensor")


def as_model(model: Any) -> CPModel:
    """Convert a `CPModel`, a pyttb `ktensor` or any `(weights, factors)` pair, such as TensorLy's, to a whole model."""
    if isinstance(model, CPModel):
        return model._whole()
    if isinstance(model, Fitted):
        raise OperandTypeError(f"this is for CP models, not for a {type(model).__name__}")
    try:
        weights, matrices = (model.weights, model.factor_matrices) if _is_ktensor(model) else model
        factors = [numeric_array(matrix, "a factor") for matrix in matrices]
        rank = factors[0].shape[1]
    except (TypeError, ValueError, IndexError):
        raise OperandTypeError(f"expected a CPModel or (weights, factors), not {type(model).__name__}") from None
    return CPModel(np.ones(rank) if weights is None else numeric_array(weights, "the weights"), factors)


def _is_ktensor(value: object) -> bool:
    return is_instance(value, "pyttb", "ktensor")
