"""An ALS sweep under each schedule that the planner can choose, and a tensor that has every kind of slice."""

import numpy as np

import tcomp
from tcomp import Layout, Plan, Step

STATEMENTS = {
    "MA": "MA(i,r) = T(i,j,k) * B(j,r) * C(k,r)",
    "MB": "MB(j,r) = T(i,j,k) * A(i,r) * C(k,r)",
}
ORDER = (0, 1, 2)
CSF = (Layout(ORDER),)
SCHEDULES = {
    "coo-atomic": {"MA": Step((Layout(ORDER, "coo"),), conflict="atomic")},
    "fcoo": {"MA": Step((Layout(ORDER, "fcoo"),))},
    "fcoo-atomic": {"MB": Step((Layout(ORDER, "fcoo"),), conflict="atomic")},
    "csf-memo-atomic": {"MA": Step(CSF, saves=(1,)), "MB": Step(CSF, reads=1, conflict="atomic")},
    "csf-memo-private": {"MA": Step(CSF, saves=(1,)), "MB": Step(CSF, reads=1, conflict="private")},
    "csf-owned": {"MB": Step(CSF, conflict="owned")},
    "hbcsf": {"MA": Step((Layout(ORDER, "hbcsf"),))},
}


def compiled(schedule, operands):
    steps = SCHEDULES[schedule]
    source = "\n".join(STATEMENTS[name] for name in steps)
    return tcomp.compile(source, operands, device="cuda", deterministic=False, plan=Plan(steps))


def mixed_tensor(size=1, dtype="float64"):
    """Slices that are empty, hold one entry, hold fibres of one entry, hold long fibres, and span several tasks."""
    rng = np.random.default_rng(size)
    shape = (300 * size, 9, 40 * size)
    rows = rng.permutation(shape[0])
    parts = [(row, rng.integers(9, size=1), rng.integers(shape[2], size=1)) for row in rows[: 12 * size]]
    parts += [(row, rng.permutation(9)[:5], rng.integers(shape[2], size=5)) for row in rows[12 * size : 20 * size]]
    parts += [
        (rows[-n], rng.integers(3, size=count), rng.integers(shape[2], size=count))
        for n, count in enumerate((7, 9, 200 * size), 1)
    ]
    coords = np.hstack([np.broadcast_arrays(*part) for part in parts])
    return tcomp.SparseTensor(coords, rng.integers(-2, 3, coords.shape[1]).astype(dtype), shape)


def with_factors(tensor, rank):
    rng = np.random.default_rng(rank)
    factors = (rng.integers(-2, 3, (length, rank)).astype(tensor.dtype) for length in tensor.shape)
    return {"T": tensor, **dict(zip("ABC", factors, strict=True))}


def expected(name, operands):
    tensor, (i, j, k) = operands["T"], operands["T"].coords
    rows, own, other = (i, "A", operands["B"][j]) if name == "MA" else (j, "B", operands["A"][i])
    total = np.zeros_like(operands[own])
    np.add.at(total, rows, tensor.values[:, None] * other * operands["C"][k])
    return total
