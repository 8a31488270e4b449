"""Nothing is refused for being distributed: `mpiexec -n 3 python -m mpi4py whole_jobs.py FOLDER NAME...`."""

import io
import json
import warnings
from contextlib import redirect_stdout, suppress
from functools import partial

import numpy as np
from numpy.testing import assert_allclose, assert_equal
from random_jobs import part_of
from scenarios import LAST, PART, QUICK, TENSOR, WORLD, on_one, refused, run_named, written

import tcomp
from tcomp.cli import main
from tcomp.decompose.checkpoint import Checkpoint

RNG = np.random.default_rng(0)
ARRAY, MATRIX = RNG.random((9, 14, 8)), RNG.random((14, 3))
GAPPY = np.where(np.arange(14)[:, None] + RNG.random(ARRAY.shape) < 0.9, np.nan, ARRAY)  # Few processes have a gap.


def own(tensor):
    return part_of(tensor, WORLD) if isinstance(tensor, tcomp.SparseTensor) else tensor


def assert_as_on_one(fit, tensor, **settings):
    shared = fit(own(tensor), comm=WORLD, **{name: own(value) for name, value in settings.items()}, **QUICK)
    alone = on_one(lambda: fit(tensor, **settings, **QUICK))
    assert_allclose(shared.loss, alone.loss, rtol=1e-6, atol=1e-12)
    assert_allclose(shared.gather().todense()[0], alone.todense()[0], rtol=1e-4, atol=1e-5)


def dense_fits_are_those_of_one_process(folder):
    als = partial(tcomp.cp_als, rank=3)
    assert_as_on_one(als, ARRAY, init="svd")
    assert_as_on_one(als, GAPPY, nonneg=True)
    assert_as_on_one(
        als, ARRAY, mask=tcomp.SparseTensor.from_dense(ARRAY > 0.2), cell_weights=np.arange(8.0)[None, None]
    )
    assert_as_on_one(als, GAPPY, bias=True, reg="auto")
    assert_as_on_one(partial(tcomp.cp_als, rank=1), ARRAY[:2, :1, 0])  # Some processes have no cell.
    assert_as_on_one(lambda X, **given: tcomp.cp_many(X, [2, 3], 2, **given).best(), np.asfortranarray(ARRAY))
    assert_as_on_one(partial(tcomp.gcp, rank=2, loss="gamma"), ARRAY)
    assert_as_on_one(partial(tcomp.tucker, ranks=[3, 4, 2]), ARRAY)
    assert_as_on_one(partial(tcomp.tucker, ranks=0.4), ARRAY.reshape(252, 2, 2))
    assert_as_on_one(lambda X, **given: tcomp.coupled("ijk,jl", [X, MATRIX], 2, **given), ARRAY)
    model = tcomp.cp_als(ARRAY if LAST else None, 3, comm=WORLD, **QUICK)
    assert_allclose(model.fit, on_one(lambda: tcomp.cp_als(ARRAY, 3, **QUICK).fit))
    with refused("the processes gave different arrays"):
        tcomp.cp_als(ARRAY + WORLD.rank, 3, comm=WORLD)


def every_setting_works_on_sparse_data(folder):
    als = partial(tcomp.cp_als, rank=3)
    assert_as_on_one(als, TENSOR, init="svd")
    assert_as_on_one(als, TENSOR, absent="missing", reg="auto")
    assert_as_on_one(als, TENSOR, cell_weights=TENSOR.with_values(np.arange(TENSOR.nnz) % 3), reg=0.01)


def arrays_are_read_in_boxes(folder):
    import h5py

    def write_hdf5(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("X", data=np.nan_to_num(GAPPY, nan=-9)).attrs["_FillValue"] = -9.0

    alone = on_one(lambda: tcomp.cp_als(GAPPY, 3, **QUICK).fit)
    for path in (written(folder / "x.npy", partial(np.save, arr=GAPPY)), written(folder / "x.h5", write_hdf5)):
        unread = tcomp.read(path, comm=WORLD)
        assert not (isinstance(unread, np.ndarray) and unread.flags.owndata)
        assert_allclose(tcomp.cp_als(unread, 3, comm=WORLD, **QUICK).fit, alone)

    def stop(model):
        if model.iterations == 3:
            raise KeyboardInterrupt

    Checkpoint.due = True
    with suppress(KeyboardInterrupt, tcomp.TcompError):
        tcomp.cp_als(unread, 3, comm=WORLD, checkpoint=folder / "run", callback=stop, **QUICK)
    assert_allclose(on_one(lambda: tcomp.cp_als(GAPPY, 3, checkpoint=folder / "run", **QUICK).fit), alone)


def tables_are_read_with_agreed_labels(folder):
    """Only one row shows that the day comes first, that the comma is a decimal mark, and that shops are text."""
    import duckdb

    rows = [f"{n % 7};0{1 + n % 9}/0{1 + n % 4}/2020;{n % 5},{n % 9}00" for n in range(1, 200)] + ["x;25/01/2020;1,5"]
    text = written(folder / "t.csv", lambda path: path.write_text("\n".join(["shop;at;sum", *rows])))
    packed = written(folder / "t.parquet", lambda path: duckdb.sql(f"FROM '{text}'").to_parquet(str(path)))
    for path, modes, value in (
        (text, ["shop", "month(at)"], "sum"),
        (text, ["at", "shop"], None),
        (packed, ["at"], None),
    ):
        read = partial(tcomp.from_table, path, modes, value, agg="mean" if value else "sum")
        part, whole = read(comm=WORLD), on_one(read)
        assert part.nnz < whole.nnz
        assert_equal([part.labels, WORLD.allreduce(part.todense())], [whole.labels, whole.todense()])


def comparisons_are_those_of_one_process(folder):
    def figures(comparison):
        rows = comparison.ranks.values()
        found = [(row.unexplained, row.core_consistency or 0, row.held_out_error or 0, *row.shares) for row in rows]
        return np.concatenate([*found, *comparison.residuals(2)])

    narrow = GAPPY[:, :7]
    cases = [(tcomp.cp_many, PART, TENSOR, {}), (tcomp.cp_many, narrow, narrow, {"test": TENSOR[:9, :, :8]})]
    cases.append((partial(tcomp.gcp_many, loss="poisson"), PART, TENSOR, {}))
    for many, part, whole, settings in cases:
        models = many(part, [1, 2], starts=2, comm=WORLD, **QUICK)
        shared = tcomp.compare(part, models, comm=WORLD, **{name: own(value) for name, value in settings.items()})
        gathered = [model.gather() for model in models]
        alone = on_one(
            partial(lambda *given, **more: figures(tcomp.compare(*given, **more)), whole, gathered, **settings)
        )
        assert_allclose(figures(shared), alone, rtol=1e-4, atol=1e-7)
    with refused("differ in rank"):
        shared.residuals(1 + LAST)
    with refused("rank must be one of those compared"):
        shared.residuals(2 + LAST)


def the_command_reports_on_held_out_cells(folder):
    file, page = written(folder / "held.npy", partial(np.save, arr=GAPPY)), folder / "report.html"
    with redirect_stdout(io.StringIO()) as printed:
        flags = ["-r", "1:2", "--starts", "2", "-i", "4", "--hold-out", "0.2", "--json", "--quiet", "--mpi"]
        assert not main(["cpd", str(file), *flags, "--report", str(page), "-o", str(folder / "m{rank}.npz")])
    if not WORLD.rank:
        assert (
            100 < json.loads(printed.getvalue())["held_out_cells"] < 300
            and "9 \N{MULTIPLICATION SIGN} 14" in page.read_text()
        )


def other_models_have_reports(folder):
    tensors = [PART, RNG.random((7, 3))]
    for data, model in [
        (PART, tcomp.tucker(PART, 2, comm=WORLD, **QUICK)),
        (tensors, tcomp.coupled("ijk,jl", tensors, 1, comm=WORLD, **QUICK)),
    ]:
        tcomp.report(data, model, folder / "other.html", comm=WORLD)
        assert (
            f"{TENSOR.nnz} nonzeros" in (page := (folder / "other.html").read_text()) and f"{model.fit:.3f}"[:4] in page
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_named(globals())
