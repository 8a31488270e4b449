"""Checks that run inside an MPI job: `mpiexec -n 3 python -m mpi4py scenarios.py FOLDER NAME...`.

Every process pays for each import and each new kernel, so these do without pytest, and share a tensor and a rank.
"""

import gzip
import io
import json
import pickle
import sys
import warnings
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_raises_regex
from random_jobs import assert_close, part_of

import tcomp
from tcomp.cli import main
from tcomp.decompose.als import effort
from tcomp.decompose.als.batch import Batch
from tcomp.decompose.als.forecast import forecast
from tcomp.io.codecs import npz
from tcomp.processes import mpi
from tcomp.processes.joining import group_of
from tcomp.tensor.statistics import Measured, whole

WORLD = MPI.COMM_WORLD
LAST = WORLD.rank == WORLD.size - 1
QUICK = {"seed": 5, "max_iters": 4, "tol": 0}


def counts(shape=(30, 7, 50), draws=900):
    generator = np.random.default_rng(0)
    coords = [(generator.random(draws) ** 2 * (length - 1)).astype(int) for length in shape]
    return tcomp.SparseTensor(coords, np.ones(draws), shape)


TENSOR = counts()
PART = part_of(TENSOR, WORLD)


def refused(message, *others):
    return assert_raises_regex((tcomp.TcompError, *others), message)


@contextmanager
def lowered(module, name, limit):
    usual = getattr(module, name)
    setattr(module, name, limit)
    yield
    setattr(module, name, usual)


def on_one(function):
    """What the last process computes alone."""
    return WORLD.bcast(function() if LAST else None, WORLD.size - 1)


def written(path, write):
    on_one(lambda: write(path) and None)
    return path


def run_named(scenarios):
    for name in sys.argv[2:]:
        scenarios[name](Path(sys.argv[1]))
        if WORLD.Barrier() or LAST:
            print(name, flush=True)


def empty_slices_may_be_unevenly_shared(folder):
    for used in range(2, 7):
        coords = np.indices((used, 5, 4)).reshape(3, -1)
        tensor = tcomp.SparseTensor(coords, 1.0 + coords.sum(axis=0) % 3, (6, 5, 4))
        shared = tcomp.cp_als(part_of(tensor, WORLD), 2, absent="missing", comm=WORLD, **QUICK)
        assert_allclose(shared.loss, tcomp.cp_als(tensor, 2, absent="missing", **QUICK).loss, rtol=1e-6)


def other_models_are_those_of_one_process(folder):
    side, wanted = counts((50, 9), 200), {0: ["unimodal", ("smooth", 0.1)], 1: "simplex", 2: ("l1", 0.01)}
    fits = [
        lambda own, **given: tcomp.tucker(own(TENSOR), (3, 2, 4), **given),
        lambda own, **given: tcomp.cp_als(own(TENSOR), 3, constraints=wanted, **given),
        lambda own, **given: tcomp.cp_als(own(TENSOR), 2, absent="missing", bias=True, reg=0.1, **given),
        lambda own, **given: tcomp.coupled("ijk,kl,k l", [own(TENSOR), own(side), own(side * side)], 3, **given),
    ]
    for fit in fits:
        shared = fit(partial(part_of, comm=WORLD), comm=WORLD, **QUICK)
        alone = on_one(partial(fit, lambda tensor: tensor, **QUICK))
        tcomp.write(folder / "other.npz", shared)
        for whole_model in (shared.gather(), tcomp.read(folder / "other.npz", comm=WORLD).gather()):
            assert_allclose(whole_model.todense()[0], alone.todense()[0], atol=1e-6)
            assert_allclose(whole_model.fit, alone.fit)


def als_is_that_of_one_process(folder):
    model = tcomp.cp_als(PART, 3, comm=WORLD, **QUICK)
    assert_close(gathered := model.gather(), on_one(lambda: tcomp.cp_als(TENSOR, 3, **QUICK)))
    assert (model.gather(root=0) is None) == (WORLD.rank > 0)
    for rows, own, factor in zip(model.rows, model.factors, gathered.factors, strict=True):
        assert sorted(np.concatenate(WORLD.allgather(rows))) == list(range(len(factor)))
        assert np.array_equal(own, factor[rows])
    if WORLD.size > 1:
        for whole_only in (model.todense, lambda: model.predict([0, 0, 0]), lambda: pickle.dumps(model)):
            with refused("gather"):
                whole_only()


def the_command_resumes_what_one_process_began(folder):
    if LAST:
        tcomp.write(folder / "t.tns", TENSOR)
        with suppress(ZeroDivisionError):
            tcomp.cp_als(
                TENSOR, 3, checkpoint=folder / "run", callback=lambda model: 1 / (model.iterations - 2), **QUICK
            )
    expected = on_one(lambda: tcomp.cp_als(TENSOR, 3, **QUICK))
    paths = [folder / "t.tns", "--checkpoint", folder / "run", "-o", folder / "model.npz"]
    with redirect_stdout(io.StringIO()) as out:  # with no --seed, only the checkpoint knows it
        assert not main(["cpd", *map(str, paths), "--mpi", "--resume", "-r3", "-i4", "--tol=0", "--json", "-q"])
    if WORLD.rank:
        assert not out.getvalue()
        return
    assert_close(tcomp.read(folder / "model.npz"), expected)
    result, strongest = json.loads(out.getvalue()), np.argsort(-np.abs(expected.factors[2][:, 0]))[:4]
    assert (result["processes"], result["nnz"]) == (WORLD.size, TENSOR.nnz)
    assert result["components"][0][2]["labels"] == list(map(str, strongest + 1))


def processes_may_hold_nothing(folder):
    entries = tcomp.SparseTensor([[0, 2], [1, 1]], [6, 8], (4, 2))
    model = tcomp.cp_als(entries if LAST else None, 1, comm=WORLD).gather()
    assert_allclose(model.todense(), entries.todense(), atol=1e-12)
    assert len(set(WORLD.allgather(model.seed))) == 1


def variants_of_als_are_those_of_one_process(folder):
    settings = {"ranks": 3, "starts": 2, "nonneg": [0], "reg": 0.01, "line_search": True, **QUICK}
    mask = tcomp.SparseTensor.from_dense(np.random.default_rng(1).random(TENSOR.shape) < 0.7)
    models = tcomp.cp_many(PART, mask=part_of(mask, WORLD, 1), comm=WORLD, **settings)
    for model, expected in zip(models, on_one(lambda: tcomp.cp_many(TENSOR, mask=mask, **settings)), strict=True):
        assert_close(model.gather(), expected)


def the_defaults_are_those_of_one_process(folder):
    for settings in ({}, {"nonneg": True}, {"absent": "missing", "reg": 0.01}):
        run = partial(tcomp.cp_als, rank=2, seed=0, max_iters=30, **settings)
        assert_close(run(PART, comm=WORLD).gather(), on_one(partial(run, TENSOR)))
    with patch.object(effort, "_COSTLY", 0):
        mixed = tcomp.cp_als(PART, 2, seed=0, max_iters=30, comm=WORLD)
    assert_allclose(mixed.fit, on_one(lambda: tcomp.cp_als(TENSOR, 2, seed=0, max_iters=30).fit), atol=1e-3)


def gcp_is_that_of_one_process(folder):
    model = tcomp.gcp(PART, 3, comm=WORLD, reg=0.1, **QUICK)
    assert_close(model.gather(), on_one(lambda: tcomp.gcp(TENSOR, 3, reg=0.1, **QUICK)))
    part = tcomp.cp_als(PART, 3, comm=WORLD, **QUICK)
    again, start = tcomp.gcp(PART, 3, init=part, comm=WORLD, **QUICK), part.gather()
    assert_close(again.gather(), on_one(lambda: tcomp.gcp(TENSOR, 3, init=start, **QUICK)))


def local_samples_estimate_the_whole_gradient(folder):
    from tcomp.decompose.data.observing import observe_one
    from tcomp.decompose.gcp.loss import Loss
    from tcomp.decompose.gcp.objective import Objective, PaddedFactors
    from tcomp.decompose.gcp.strata import Cells
    from tcomp.decompose.job import Job

    with (group := group_of(WORLD)).sharing_errors():
        job, loss = (
            Job.of(PART, [(3, None)], {"max_iters": 1, "tol": 0}, {}, group, partial(observe_one, boxes=True)),
            Loss.of("poisson"),
        )
        cells, store = Cells(job.data, loss, job.budget), PaddedFactors(job.data, 3, job.machine, job.budget, 1)
        store.fill([0.3 + rows[:, None] % [2, 3, 5] / 10 for rows in store.ownership.distribution.rows])
        exact, sampled = (
            Objective(loss, terms, store, True, True)
            for terms in (cells.exact(), cells.sampled("stratified", 2_000_000, 2_000_000))
        )
        assert_allclose(sampled(), exact(), 2e-3)
        wanted, found = (np.vstack(store.unpadded(each.gradients.sum(axis=0))) for each in (exact, sampled))
        assert np.linalg.norm(found - wanted) < 0.02 * np.linalg.norm(wanted)


def adam_resumes_and_reports_its_true_loss(folder):
    settings = {"method": "adam", "epoch_steps": 5, "comm": WORLD, **QUICK}
    with assert_raises_regex(tcomp.TcompError if WORLD.rank else ZeroDivisionError, "by zero"):
        crash = None if WORLD.rank else lambda model: 1 / (model.iterations - 2)
        tcomp.gcp(PART, 3, checkpoint=folder / "adam", callback=crash, **settings)
    model = tcomp.gcp(PART, 3, checkpoint=folder / "adam", **settings).gather()
    assert_close(model, tcomp.gcp(PART, 3, **settings).gather(), 1e-12)
    assert_close(tcomp.gcp(PART, 3, checkpoint=folder / "adam", **settings).gather(), model, 0)
    values = model.todense()
    assert_allclose(model.loss, (values - TENSOR.todense() * np.log(values + 1e-10)).sum())
    assert model.history[-1].loss < model.history[0].loss


def fibre_counts_do_not_depend_on_the_parts(folder):
    tensor = counts((300, 2000, 900), 300_000)
    part, prefixes = part_of(tensor, WORLD)._storage, [whole(axes) for axes in ([0], [0, 1], [1, 2])]
    with (group := group_of(WORLD)).sharing_errors():
        found = list(map(Measured(part.count, part.entries, group).fibres, prefixes))
    assert found == list(map(tensor._storage.profile.statistics.fibres, prefixes))


def files_are_read_in_portions(folder):
    lines = [" ".join(map(str, [*cell, value])) for cell, value in zip(TENSOR.coords.T + 1, TENSOR.values, strict=True)]
    texts = {
        "zero-only-at-the-end.tns": "\n".join([*lines, "0 1 1 5"]),
        "windows.tns": "\ufeff# é\r\n3\r\n30 7 50\r\n" + "\r\n\r\n".join(lines) + "\r\n",
        "repeats.tns": "\n".join(lines * 2),
        "header.tns": f"sptensor\n3\n30 7 50\n{'#' * 20_000}\n1\n1 1 1 2\n",
    }
    if LAST:
        for name, text in texts.items():
            (folder / name).write_bytes(text.encode())
        fractions = [f"{line}{number}" for number in range(30) for line in lines]  # whose sums depend on their order
        (folder / "packed.tns.gz").write_bytes(gzip.compress("\n".join(fractions).encode()))
        (folder / "bad.tns").write_bytes("\r\n".join([*lines[:-3], "1 1 x 1", *lines[-3:]]).encode())
        (folder / "short.tns").write_text(f"3 {len(lines) + 1}\n30 7 50\n" + "\n".join(lines))
        tcomp.write(folder / "own.tcomp", TENSOR)
        tcomp.write(folder / "splatt.bin", TENSOR)
    WORLD.Barrier()
    for name in (*texts, "packed.tns.gz", "own.tcomp", "splatt.bin"):
        with warnings.catch_warnings(action="ignore"):
            part, expected = tcomp.read(folder / name, comm=WORLD), tcomp.read(folder / name)
        assert part.shape == expected.shape and WORLD.allreduce(part.nnz) == expected.nnz, name
        assert part.nnz <= 1 + 1.3 * expected.nnz / WORLD.size, name
        assert np.array_equal(WORLD.allreduce(part.todense()), expected.todense()), name
    for name, message in (("bad.tns", f"line {len(lines) - 2}: expected"), ("short.tns", "announces"), ("no", "read")):
        with refused(message):
            tcomp.read(folder / name, comm=WORLD)


def files_of_equal_size_are_not_taken_for_one(folder):
    tcomp.write(own := folder / f"part{WORLD.rank}.tcomp", tcomp.SparseTensor([[WORLD.rank], [0]], [1.0], (9, 9)))
    with refused("without comm="):
        tcomp.read(own, comm=WORLD)


def models_are_written_and_read_in_pieces(folder):
    labelled = PART.with_labels([[f"={number}" for number in range(30)], None, None])
    model = tcomp.cp_als(labelled, 3, comm=WORLD, **QUICK)
    gathered = model.gather()
    # As with messages past 2**31 bytes, and factors that no process could hold.
    with lowered(npz, "_BYTES_AT_ONCE", 100), lowered(mpi, "_LONGEST_MESSAGE", 7):
        for suffix in ("npz", "csv", "ktensor"):
            tcomp.write(folder / f"parts.{suffix}", model)
            if not WORLD.rank:
                tcomp.write(folder / f"whole.{suffix}", gathered)
                assert (folder / f"parts.{suffix}").read_bytes() == (folder / f"whole.{suffix}").read_bytes()
        part = tcomp.read(folder / "parts.npz", comm=WORLD)
        assert len(part.factors[2]) <= 1 + 50 // WORLD.size
        assert_close(part.gather(), gathered, 0)


def an_error_on_one_process_is_raised_on_all(folder):
    nan = tcomp.SparseTensor([[29], [6], [49]], [np.nan])
    named = TENSOR.with_labels([None, list("abcdefg" if LAST else "gfedcba"), None])
    mistakes = {
        r"holds nan at \(29, 6, 49\)": {"X": nan if LAST else PART},
        "differ in seed": {"seed": WORLD.rank},
        "rank must be": {"rank": 0 if LAST else 3},
        "a dense tensor, and others a sparse one": {"X": np.ones((2, 2)) if LAST else PART},
        "2 and 3 modes": {"X": TENSOR[0] if LAST else PART},
        "different labels": {"X": named},
        "too early": {"X": lambda: int("too early") if LAST else tcomp.read(folder / "no", comm=WORLD)},
        "out of step": {"callback": lambda model: LAST and model.gather()},
        "not enough tea": {"callback": lambda model: LAST and int("not enough tea")},
    }
    for message, mistake in mistakes.items():
        with refused(message, ValueError):
            tcomp.cp_als(**{"X": PART, "rank": 3, "comm": WORLD, **QUICK} | mistake)
    with refused(r"holds -1.0 at \(29, 6, 49\)"):
        tcomp.gcp(nan.with_values([-1.0]) if LAST else PART, 3, comm=WORLD)

    def write_in_vain(model):
        with refused("cannot write"):
            tcomp.write(folder / "no" / "model.npz", model)
        return LAST

    assert tcomp.cp_als(PART, 3, comm=WORLD, callback=write_in_vain).iterations == 1


class Counting(MPI.Intracomm):
    sent = reductions = 0

    def Isend(self, buffer, *rest):
        Counting.sent += buffer.nbytes
        return super().Isend(buffer, *rest)

    def Allreduce(self, *arguments):
        Counting.reductions += 1
        return super().Allreduce(*arguments)


def counted_sweeps(comm, **settings):
    """Return a model, and the distinct pairs of bytes sent and all-reduces among its sweeps after the first."""
    iterate, found = Batch.iterate, []

    def counted(*arguments):
        Counting.sent = Counting.reductions = 0
        errors = iterate(*arguments)
        found.append((Counting.sent, Counting.reductions))
        return errors

    with patch.object(Batch, "iterate", counted):
        return tcomp.cp_als(PART, 3, comm=comm, **QUICK | settings), set(found[1:])


def a_row_travels_once_though_it_is_extrapolated(folder):
    settings = {"accelerate": True, "max_iters": 20}
    with patch.multiple(effort, _ENTRIES_A_ROW=0, _WORTH_A_PASS=0, _MOST_UNKNOWNS=0):
        model, sweeps = counted_sweeps(Counting(WORLD.Dup()), **settings)
        assert_close(model.gather(), on_one(lambda: tcomp.cp_als(TENSOR, 3, **QUICK | settings)))
    assert {sent for sent, _ in sweeps} == {on_one(lambda: forecast(TENSOR, 3, WORLD.size, {})).row_traffic[WORLD.rank]}


def rows_travel_in_the_type_in_use(folder):
    (wide,), (narrow,) = (counted_sweeps(Counting(WORLD.Dup()), dtype=name)[1] for name in ("float64", "float32"))
    assert wide[0] == 2 * narrow[0] > 0


def the_forecast_is_what_is_sent(folder):
    model, sweeps = counted_sweeps(comm := Counting(WORLD.Dup()))
    comm.Free()
    predicted = on_one(lambda: forecast(TENSOR, 3, WORLD.size, {}))
    assert sweeps == {(predicted.row_traffic[WORLD.rank], TENSOR.ndim + 2)} and predicted.row_traffic.any()
    assert sum(map(len, model.rows)) == predicted.owned[WORLD.rank]
    for too_late in (model.gather, lambda: tcomp.cp_als(PART, 3, comm=comm)):
        with refused("free"):
            too_late()


if __name__ == "__main__":
    run_named(globals())
