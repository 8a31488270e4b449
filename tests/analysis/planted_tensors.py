"""Tensors with known components, and the measures written out in plain NumPy."""

from functools import reduce

import numpy as np

import tcomp

SHAPE = (12, 14, 10)


def full(model):
    weights, factors = model
    return sum(weight * reduce(np.multiply.outer, [f[:, r] for f in factors]) for r, weight in enumerate(weights))


def random_model(rank, seed=0, shape=SHAPE):
    generator = np.random.default_rng(seed)
    factors = [generator.standard_normal((length, rank)) for length in shape]
    return tcomp.CPModel(generator.uniform(1, 2, rank), [factor / np.linalg.norm(factor, axis=0) for factor in factors])


def noisy(model, level, seed=1):
    """The noise's norm is `level` times the model's."""
    clean = full(model)
    noise = np.random.default_rng(seed).standard_normal(clean.shape)
    return clean + noise * (level * np.linalg.norm(clean) / np.linalg.norm(noise))


def stored(array, where):
    return tcomp.SparseTensor(np.nonzero(where), array[where], array.shape)


def plain_consistency(array, model, known=None):
    """Least squares on the Kronecker product, with the weights shared evenly among the modes."""
    weights, factors = model
    rank, order = len(weights), len(factors)
    known = np.ones(array.size, bool) if known is None else known.ravel()
    design = reduce(np.kron, [factor * weights ** (1 / order) for factor in factors])
    core = np.linalg.lstsq(design[known], array.ravel()[known])[0].reshape([rank] * order)
    core[np.diag_indices(rank, order)] -= 1
    return 100 * (1 - np.sum(core**2) / rank)
