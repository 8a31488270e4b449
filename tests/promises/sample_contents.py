"""What the stored samples hold. Changing anything here would part the tests from the samples."""

from functools import partial
from pathlib import Path

import numpy as np

import tcomp
from tcomp import Layout, Plan, SparseTensor, Step

TESTS = Path(__file__).parents[1]
SAMPLES = Path(__file__).parent / "samples"

LABELS = [np.array(["2024-01-02", "2024-03-04"], "datetime64[D]"), ["007", "=é\n", "NA"], [7, 10], None]
LABELLED = SparseTensor([[0, 1], [0, 1], [1, 0], [0, 0]], [0.1, -2.0], (2, 3, 2, 2), labels=LABELS)
SALES = "shop,item,count\nnorth,7,2\nsouth,10,3\nnorth,10,5\nsouth,7,1\n"

ARRAY = np.arange(60.0).reshape(3, 4, 5) % 7
SPARSE = SparseTensor.from_dense(ARRAY)
SEEN = np.arange(60).reshape(3, 4, 5) % 11 > 1

_TREE = (Layout((0, 1, 2)),)
PLAN = Plan(
    {
        "MA": Step(_TREE, saves=(1,), prefetch=("k",)),
        "MB": Step(_TREE, conflict="private", reads=1),
        "MC": Step(
            (Layout((2, 0, 1), singletons=1, tile=(0, 2), by_length=True),), balance="nonzeros", tasks_per_thread=2
        ),
    }
)
SWEEP = """
MA(i,r) = T(i,j,k) * B(j,r) * C(k,r)
A = call solve(MA)
MB(j,r) = T(i,j,k) * A(i,r) * C(k,r)
B = call solve(MB)
MC(k,r) = T(i,j,k) * A(i,r) * B(j,r)
"""
EXPORTED_SOURCE = SWEEP + "P(a,c) = S(a,b) * S(b,c)\n"
EXPORTED_PLAN = Plan(
    {
        "MA": Step(_TREE, saves=(1,)),
        "MB": Step(_TREE, reads=1),
        "MC": Step((Layout((2, 0, 1), "hicoo"),)),
        "P": Step((Layout((0, 1)), Layout((0, 1), "csr")), ("a", "b", "c"), workspace=True),
    }
)

_COMMON = {"seed": 1, "tol": 0, "max_iters": 6, "threads": 1}
_ALS = {**_COMMON, "update_order": (0, 1, 2)}
_LBFGS = {**_COMMON, "method": "lbfgs"}
_ADAM = {**_COMMON, "method": "adam", "samples": 40, "epoch_steps": 10}
# Each run is a function of its data, with the data that it was started on.
RUNS = {
    "als-dense-many": (partial(tcomp.cp_many, ranks=[1, 2], starts=1, **_ALS | {"tol": 1e-3, "max_iters": 30}), ARRAY),
    "als-dense-mask": (partial(tcomp.cp_als, rank=2, mask=SEEN, nonneg=[0], line_search=True, **_ALS), ARRAY),
    "als-sparse": (partial(tcomp.cp_als, rank=2, **_ALS), SPARSE),
    "als-sparse-missing": (partial(tcomp.cp_als, rank=2, absent="missing", reg=0.1, **_ALS), SPARSE),
    "lbfgs-dense-mask": (partial(tcomp.gcp, rank=2, mask=SEEN, **_LBFGS), ARRAY),
    "lbfgs-sparse-many": (partial(tcomp.gcp_many, ranks=[1, 2], starts=1, **_LBFGS), SPARSE),
    "adam-dense": (partial(tcomp.gcp, rank=2, **_ADAM), ARRAY),
    "adam-sparse": (partial(tcomp.gcp, rank=2, **_ADAM), SPARSE),
    "adam-sparse-missing": (partial(tcomp.gcp, rank=2, absent="missing", **_ADAM), SPARSE),
}
# Version 3 of the checkpoint is for runs with automatic settings. These are saved in their warm-up.
AUTOMATIC_RUNS = {
    "als-dense-many": (partial(tcomp.cp_many, ranks=[2, 3], starts=1, seed=0, max_iters=30), ARRAY),
    "als-sparse": (partial(tcomp.cp_als, rank=2, seed=0, max_iters=30), SPARSE),
    "als-sparse-missing": (partial(tcomp.cp_als, rank=2, seed=0, absent="missing", reg=0.1, nonneg=[0]), SPARSE),
}


def call(name, *arguments, **keywords):
    """The function is looked up late, since an earlier release that writes its own samples lacks it."""
    return getattr(tcomp, name)(*arguments, **keywords)


_SHORT = {"seed": 0, "max_iters": 8, "threads": 1}
SLICES = {"a": ARRAY[0], "b": ARRAY[1, :3], "c": ARRAY[2, 1:]}
METHOD_RUNS = {
    "tucker": (partial(call, "tucker", ranks=[2, 3, 2], tol=0, **_SHORT), SPARSE),
    "parafac2": (partial(call, "parafac2", rank=2, nonneg=True, **_SHORT), SLICES),
    "coupled": (partial(call, "coupled", "ijk,jl", rank=2, weights=[1, 0.5], **_SHORT), [SPARSE, ARRAY[0, :, :3]]),
    "constrained": (partial(tcomp.cp_als, rank=2, constraints={0: "simplex", 2: ("smooth", 0.1)}, **_SHORT), ARRAY),
}


def runs_of(sample):
    return {"checkpoint-v3": AUTOMATIC_RUNS, "methods-checkpoint-v3": METHOD_RUNS}.get(sample.name, RUNS)


def rank_of(model):
    return model.factors[0].shape[1]


def facts(thing):
    """Return all that a user can read from a tensor, a model, many models or a comparison, as JSON's types."""
    if isinstance(thing, SparseTensor):
        found = {"shape": thing.shape, "coords": thing.coords, "values": thing.values, "type": str(thing.dtype)}
        return _plain(found | _label_facts(thing.labels))
    if isinstance(thing, tcomp.CPModel):
        names = "weights factors loss fit loss_name loss_is_exact converged seed update_order shape"
        history = [(row.loss, row.fit) for row in thing.history]
        return _plain(_attributes(thing, names) | {"history": history} | _label_facts(thing.labels))
    if own := _OTHER_MODELS.get(type(thing).__name__):
        history = [(row.loss, row.fit) for row in thing.history]
        found = _attributes(thing, "factors loss fit converged seed shape") | {"history": history}
        return _plain(found | own(thing) | _label_facts(thing.labels))
    if isinstance(thing, tcomp.Comparison):
        names = "rank loss fit unexplained core_consistency stability matches held_out_error degeneracy objections"
        rows = [_attributes(row, names) | {"models": list(map(facts, row.models))} for row in thing.ranks.values()]
        residuals = None if thing.model.fit is None else thing.residuals()
        return _plain(_attributes(thing, "rank reason") | {"ranks": rows, "residuals": residuals})
    return _plain(_attributes(thing, "seed ranks") | {"models": list(map(facts, thing)), "best": thing.best().seed})


_OTHER_MODELS = {
    "TuckerModel": lambda model: {"core": model.core},
    "Parafac2Model": lambda model: {"weights": model.weights, "projections": list(model.projections)},
    "CoupledModel": lambda model: {"reg": model.reg, "tensors": list(map(facts, model))},
}


def _attributes(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def _label_facts(labels):
    spelled = labels and [None if mode is None else list(map(repr, mode.tolist())) for mode in labels]
    return {"labels": spelled, "modes": getattr(labels, "names", None)}


def _plain(value):
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
