"""What the readers of HDF5, NetCDF-4 and MATLAB 7.3 share: h5py, kept inside the one file."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tcomp.errors import FileFormatError
from tcomp.io.containers.variables import check_fits
from tcomp.io.request import Request
from tcomp.optional import require
from tcomp.tensor.arrays import Array

OUTSIDE = "a link, which is not followed"


@contextlib.contextmanager
def opened(request: Request) -> Iterator[Any]:
    h5py = require("h5py", f"reading {request.path}", extra="hdf5")
    with h5py.File(request.path, "r", locking="best-effort") as file:
        yield file


def is_group(node: Any) -> bool:
    return hasattr(node, "keys")


def child(group: Any, name: str) -> Any:
    """Return a group's member, or None for a link. Even a soft link may lead through a link to another file."""
    import h5py

    return group[name] if isinstance(group.get(name, getlink=True), h5py.HardLink) else None


def children(group: Any) -> dict[str, Any]:
    return {name: child(group, name) for name in group}


def contents(dataset: Any, request: Request, key: Any = ()) -> Array:
    if dataset is None or dataset.is_virtual or dataset.external:
        name = "the variable" if dataset is None else dataset.name
        raise FileFormatError(f"{request.path}: {name} keeps its data in other files, which are not opened")
    check_fits(np.broadcast_to(False, dataset.shape)[key].shape, dataset.dtype.itemsize, str(request.path))
    return np.asarray(dataset[key])


def attribute(node: Any, name: str) -> Any:
    """Return an attribute, or None. Writers differ in whether text is bytes, and whether a scalar is in an array."""
    value = node.attrs.get(name)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.ravel()[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
