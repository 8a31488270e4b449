"""NumPy's `.npz`: tcomp's own models, and other programs' arrays. Nothing is unpickled."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy

from tcomp.io.codecs.archives import MARKERS, read_model
from tcomp.io.codecs.npz import opened
from tcomp.io.containers.sparse import Member, with_sparse
from tcomp.io.containers.variables import DENSE, Variable, check_fits, chosen, dense, refusing_damage
from tcomp.io.request import Request
from tcomp.io.streams import reading
from tcomp.io.text.portions import check_shared
from tcomp.tensor.arrays import Array


def read(request: Request) -> Any:
    with refusing_damage(request, "a .npz file"):
        with opened(request.path, request.group) as archive:
            is_model = not set(MARKERS).isdisjoint(archive.names)
        if is_model and request.variable is None:
            return read_model(request)
        if request.group.size > 1:
            check_shared(request.path, request.group)
        with reading(request.path) as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            return chosen(
                list(with_sparse({name: _member(file, name, request) for name in archive.names}, request)), request
            )


def _member(file: Any, name: str, request: Request) -> Member:
    if f"{name}.npy" not in file.zip.namelist():
        return Member(Variable(name, "not an array"), partial(np.empty, 0))
    with file.zip.open(f"{name}.npy") as stream:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > file.zip.getinfo(f"{name}.npy").file_size:
        raise ValueError(f"{name} is shorter than its header says")

    def raw() -> Array:
        check_fits(shape, dtype.itemsize, str(request.path))
        return np.asarray(file[name])

    if dtype.kind in "biufc":
        return Member(Variable(name, DENSE, shape, lambda: dense(raw(), request)), raw)
    kind = "pickled objects, which are never loaded" if dtype.hasobject else dtype.name
    return Member(Variable(name, kind, shape), raw)
