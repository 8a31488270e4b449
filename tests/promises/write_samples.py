"""Write samples with the release that is on the path. A sample that exists is never written again.

    PYTHONPATH=RELEASE python tests/promises/write_samples.py checkpoint-v2 export-v1 model-v1 pickles-v1 ...

Commit ddaeea2 wrote checkpoint-v1, and 9e6964a wrote checkpoint-v2 and version 1 of the others.
It also writes, byte for byte, the tensors in tests/io/samples, the first plan in tests/plan/samples and the archives
in tests/selector/samples.
"""

import json
import pickle
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from sample_contents import (
    ARRAY,
    EXPORTED_PLAN,
    EXPORTED_SOURCE,
    LABELLED,
    LABELS,
    PLAN,
    SALES,
    SAMPLES,
    SLICES,
    SPARSE,
    facts,
    rank_of,
    runs_of,
)

import tcomp


def interrupt_after_a_save(model):
    if rank_of(model) == 2 and model.iterations == 3:
        time.sleep(1.1)  # a checkpoint is saved at most once a second
    if rank_of(model) == 2 and model.iterations == 4:
        raise KeyboardInterrupt


def write_facts(folder, things):
    lines = [f"  {json.dumps(name)}: {json.dumps(facts(thing))}" for name, thing in things.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def checkpoint(folder):
    for name, (run, data) in runs_of(folder).items():
        with suppress(KeyboardInterrupt):
            run(data, checkpoint=folder / name, callback=interrupt_after_a_save)
    write_facts(folder, {name: run(data) for name, (run, data) in runs_of(folder).items()})


def export(folder):
    operands = {name: tcomp.Declared((900, 4)) for name in "ABC"} | {"solve": abs}
    operands |= {"T": tcomp.Declared((900, 900, 900), nnz=10**5), "S": tcomp.Declared((900, 900), nnz=10**4)}
    save_export(tcomp.compile(EXPORTED_SOURCE, operands, plan=EXPORTED_PLAN, threads=2), folder)


def checked_export(folder):
    """Multiplying out these brackets needs a length and a check, which version 2 of the manifest adds."""
    operands = {"S": tcomp.Declared((9000, 9000), nnz=10**4), "x": tcomp.Declared((9000,))}
    save_export(tcomp.compile("y(i) = sum(j, (S(i,j) + 2) * x(j) + 1)", operands, threads=2), folder)


def save_export(program, folder):
    program.export(folder, name="sample", target="x86-64")
    for path in folder.iterdir():
        if path.name not in ("manifest.json", "sample.o"):
            path.unlink()


def pickles(folder):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sales.csv").write_text(SALES, "utf-8")
        table = tcomp.from_table(Path(scratch, "sales.csv"), modes=["shop", "item"], value="count")
    models = tcomp.cp_many(SPARSE, [1, 2], 2, seed=0, max_iters=4)
    things = {
        "tensor": SPARSE.astype("float32"),
        "table": table,
        "model": tcomp.cp_als(table, 1, seed=0, max_iters=3),
        "gcp-model": tcomp.gcp(ARRAY, 2, "poisson-log", seed=0, max_iters=3),
        "models": models,
        "comparison": tcomp.compare(SPARSE, models),
        "dense-comparison": tcomp.compare(ARRAY, models),
    }
    for name, thing in (things | {"plan": PLAN}).items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(thing))
    write_facts(folder, things)


def generalized_pickles(folder):
    things = {}
    for name, data, how in [("sparse", SPARSE, {}), ("dense", ARRAY, {}), ("missing", SPARSE, {"absent": "missing"})]:
        things[name] = tcomp.compare(data, tcomp.gcp_many(data, [1, 2], 2, "huber", seed=0, max_iters=4, **how), **how)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(things[name]))
    write_facts(folder, things)


def model(folder):
    models = {
        "als": tcomp.cp_als(LABELLED, 1, seed=2**100),
        "gcp": tcomp.gcp(SPARSE, 2, "poisson-log", "adam", seed=0, max_iters=3, samples=40, epoch_steps=10),
    }
    for name, fitted in models.items():
        tcomp.write(folder / f"{name}.npz", fitted)
    write_facts(folder, models)


def other_model(folder):
    named = SPARSE.with_labels({"day": LABELS[1], "hour": [0.5, 1, 2, 4], "=item": None})
    side = tcomp.SparseTensor.from_dense(ARRAY[0, :2, :2]).with_labels({"date": ["NA", "new"], "kind": LABELS[0]})
    fit = {
        "tucker": partial(tcomp.tucker, named, [2, 3, 2]),
        "parafac2": partial(tcomp.parafac2, SLICES, 2),
        "coupled": partial(tcomp.coupled, "ijk,il", [named, side], 2, reg=0.1, constraints={"k": "nonneg"}),
    }[folder.name.rpartition("-")[0]]
    tcomp.write(folder / "model.npz", fitted := fit(seed=2**100, max_iters=3, tol=0))
    write_facts(folder, {"model": fitted})


if __name__ == "__main__":
    writers = {"checkpoint": checkpoint, "export": export, "model": model, "pickles": pickles}
    writers |= {"generalized-pickles": generalized_pickles, "export-v2": checked_export}
    writers |= {"methods-checkpoint": checkpoint} | dict.fromkeys(["tucker", "parafac2", "coupled"], other_model)
    for sample in sys.argv[1:]:
        (SAMPLES / sample).mkdir(parents=True)
        (writers.get(sample) or writers[sample.rpartition("-")[0]])(SAMPLES / sample)
