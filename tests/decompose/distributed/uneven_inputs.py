"""Inputs that look different from each process: `mpiexec -n 3 python -m mpi4py uneven_inputs.py FOLDER NAME...`.

These look at the blocks that a fit would get, and so compile next to nothing.
"""

import resource
import tracemalloc
import warnings
from functools import partial

import h5py
import numpy as np
import pandas as pd
import xarray as xr
from numpy.testing import assert_equal
from scenarios import LAST, PART, TENSOR, WORLD, on_one, refused, run_named, written

import tcomp
from tcomp.decompose.budget import Budget
from tcomp.decompose.coupled.tensors import observe_coupled
from tcomp.decompose.data.observing import observed_block
from tcomp.processes.group import ALONE
from tcomp.processes.joining import group_of

RNG = np.random.default_rng(0)
CUBE = xr.DataArray(RNG.random((6, 6, 6)), {"a": list("uvwxyz")}, ("a", "b", "c"), name="x")


def known(X, comm=WORLD, **given):
    """Return the whole tensor as the processes see it, the weight of each cell, and the type of the fit."""
    with (group := group_of(comm) if comm else ALONE).sharing_errors():
        block = observed_block(X, given, {}, group, Budget())
        arrays = np.zeros((2, *block.shape))
        for whole, own in zip(arrays, (block.data.values, block.data.mask), strict=True):
            if isinstance(own, tcomp.SparseTensor):
                whole[...] = own.todense()
            elif own is not None:
                whole[np.ix_(*block.box) if block.box else ...] = own
        return *group.sum(arrays), block.data.dtype


def notices(function):
    with warnings.catch_warnings(record=True, action="always") as found:
        function()
    return WORLD.allreduce([str(one.message) for one in found])


def a_mask_in_a_file_is_aligned_by_its_dimensions(folder):
    tensor = written(folder / "x.nc", CUBE.to_netcdf)
    sparse = tcomp.SparseTensor.from_dense(CUBE.values).with_labels({"a": list("uvwxyz"), "b": None, "c": None})
    for number, flags in enumerate([(CUBE > 0.3).transpose("c", "a", "b"), (CUBE[:, 0] > 0.3).transpose()]):
        unread = tcomp.read(written(folder / f"{number}.nc", flags.astype("i1").to_netcdf), comm=WORLD)
        for name in ("mask", "cell_weights"):
            expected = known(CUBE, None, **{name: flags})
            assert_equal(known(tcomp.read(tensor, comm=WORLD), **{name: unread}), expected)
            assert_equal(known(sparse if LAST else None, absent="missing", **{name: unread}), expected)
    assert tcomp.read(tensor, comm=WORLD)[1:4, 2].identical(CUBE[1:4, 2])
    backwards = written(folder / "backwards.nc", (CUBE[::-1] > 0.3).astype("i1").to_netcdf)
    with refused("mask does not have the tensor's labels in mode 'a'"):
        known(CUBE, mask=tcomp.read(backwards, comm=WORLD))


def a_sparse_tensor_takes_a_dense_mask_or_dense_weights(folder):
    weights = np.arange(7.0)[None, :, None]
    for given in ({"mask": weights[0] > 2}, {"mask": weights > 2, "absent": "missing"}, {"cell_weights": weights}):
        assert_equal(known(PART, **given), known(TENSOR, None, **given))
    with refused("cell_weights has 1 modes"):
        known(CUBE, cell_weights=np.arange(6.0))


def a_function_may_return_a_coupled_tensor(folder):
    given = {"subscripts": "ijk,ijk", "absent": "missing", "weights": None, "mask": None, "cell_weights": None}
    with (group := group_of(WORLD)).sharing_errors():
        found = observe_coupled([PART, lambda: PART], given, {}, group, Budget())
    assert [part.data.mask is not None for part in found.parts] == [True, True]


def the_type_does_not_depend_on_the_boxes(folder):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=np.arange(-1, 215, dtype="i2").reshape(6, 6, 6), fillvalue=-1)

    path = written(folder / "filled.h5", write)
    assert_equal(known(tcomp.read(path, comm=WORLD)), known(tcomp.read(path), None))
    (notice,) = notices(lambda: known(tcomp.read(path, comm=WORLD)))
    assert "took some cells with the default fill value" in notice
    masked = np.ma.masked_less(CUBE.values.astype("f4"), 0.2)
    assert_equal(known(masked), known(masked, None))


def an_array_larger_than_memory_is_left_in_its_file(folder):
    path = written(folder / "large.npy", lambda path: np.lib.format.open_memmap(path, "w+", "f8", (2048,) * 3).flush())
    usual = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (min(32 << 30, usual[0] % 2**64), usual[1]))
    assert not tcomp.read(path, comm=WORLD)[-1, -1].any()
    resource.setrlimit(resource.RLIMIT_DATA, usual)
    WORLD.Barrier()
    on_one(path.unlink)


def holding_out_takes_a_few_times_a_dense_block(folder):
    array = np.where((cells := RNG.random((100, 100, 100))) < 0.01, np.nan, cells)
    tracemalloc.start()
    train, test = tcomp.hold_out(array, 0.1, comm=WORLD)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * array.nbytes / WORLD.size
    assert 0.09 < WORLD.allreduce(test.nnz) / array.size < 0.11
    assert_equal(WORLD.allreduce(train.todense() + test.todense()), np.nan_to_num(array))


def a_notice_is_given_once(folder):
    table = written(folder / "t.csv", lambda path: path.write_text("a,b\nElm,1\nELM,2\nOak,\n"))
    read = partial(tcomp.from_table, table, ["a", "b"])
    assert len(found := notices(lambda: read(comm=WORLD))) == 2 and found == notices(lambda: LAST and read())


def frames_get_the_types_that_they_would_have_if_joined(folder):
    def frame(process):
        months = pd.period_range(f"{2030 - process}-01", periods=2, freq="M")
        shops = [f"shop{9 - process}", "depot"]
        return pd.DataFrame({"shop": shops, "month": months, "sum": [1, 2.5 if process else 2]})

    def assert_as_joined(own, frames):
        part, whole = read(own, comm=WORLD), read(pd.concat(frames))
        assert_equal([part.labels, WORLD.allreduce(part.todense())], [whole.labels, whole.todense()])

    read, own = partial(tcomp.from_table, modes=["shop", "month"], value="sum"), frame(WORLD.rank)
    assert_as_joined(own.astype({"shop": "category"}), map(frame, range(WORLD.size)))
    for nothing in (None, pd.DataFrame(columns=own.columns)):
        assert_as_joined(own if LAST else nothing, [frame(WORLD.size - 1)])
    with refused("column 'shop' has the types VARCHAR and BIGINT on different processes"):
        read(own.assign(shop=1) if LAST else own, comm=WORLD)
    with refused("the categories of column 'shop' differ"):
        read(own.assign(shop=pd.Categorical(["a", "b"], ["b", "a"] if LAST else ["a", "b"])), comm=WORLD)
    with refused("every process gave None"):
        read(None, comm=WORLD)


def a_bad_argument_on_one_process_is_refused_on_all(folder):
    read = partial(tcomp.from_table, pd.DataFrame({"a": [1, 2]}), ["a"], comm=WORLD)
    with refused("agg must be one of"):
        read(agg="median" if LAST else "sum")
    with refused("differ in labels"):
        read(labels=[[2, 1] if LAST else [1, 2]])
    with refused("fraction must be between"):
        tcomp.hold_out(PART, 2 if LAST else 0.1, comm=WORLD)
    with refused("would leave one of the parts empty"):
        tcomp.hold_out(CUBE, 1e-9, comm=WORLD)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_named(globals())
