"""Moving dense arrays to the GPU that is selected, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tcomp.errors import OperandError
from tcomp.formats.arrays import Array
from tcomp.formats.foreign import is_on_gpu
from tcomp.formats.storage import loadable
from tcomp.runtime.cuda.device import library


def to_device(array: Array, what: str = "an array") -> Array:
    """One that is there already is not copied."""
    cupy = library()
    if not is_on_gpu(array):
        host = np.asarray(array, loadable(array.dtype.name), order="C")
        array = cupy.asarray(host, blocking=True)  # so that any stream may read it
    elif (there := _number(array)) != (here := cupy.cuda.runtime.getDevice()) and array.size:
        raise OperandError(f"{what} is on GPU {there}, but the program runs on GPU {here}")
    return array


def all_to_device(data: Mapping[str, Any]) -> dict[str, Any]:
    """A sparse tensor goes later, as the copies that kernels ask for. A Python scalar takes each kernel's type."""
    return {
        name: to_device(datum, name) if isinstance(datum, np.ndarray) or is_on_gpu(datum) else datum
        for name, datum in data.items()
    }


def to_host(array: Array) -> Array:
    """This waits for the kernels that write it."""
    copy: Array = library().asnumpy(array) if is_on_gpu(array) else array
    return copy


def _number(array: Any) -> int:
    return int(array.device.id)
