"""Operands that several programs share. Each set is built when it is first needed."""

from functools import cache
from types import SimpleNamespace

import numpy as np
from contractions import random, summed_to
from tensors import load, power_law

from textbooks import Data

_COLUMNS = 16


@cache
def graph(data: Data) -> SimpleNamespace:
    """H is a symmetric power-law graph with degrees d, and B is a directed one on the same vertices."""
    n, draws = 100_000 // data.shrink, 600_000 // data.shrink
    half, other = (power_law((n, n), draws, 0.8, seed).to_scipy() for seed in (0, 1))
    h = (half + half.T).tocsr()
    x, p, r = random(3, n)
    return SimpleNamespace(H=h, B=other, d=np.maximum(h.sum(axis=1), 1), n=n, x=x, p=p, r=r)


@cache
def clustered_graph(data: Data) -> SimpleNamespace:
    import networkx

    network = networkx.powerlaw_cluster_graph(5000 // data.shrink, 5, 0.5, seed=0)
    return SimpleNamespace(C=networkx.to_scipy_sparse_array(network, dtype=float))


@cache
def counts(data: Data) -> SimpleNamespace:
    """A holds pairs of words, with its entries at (rows, columns). U and V are factors of it."""
    a = summed_to(load("pydocs-trigram", data.folder), (1, 2)).to_scipy()[:: data.shrink, :: data.shrink]
    (m, n), entries = a.shape, a.tocoo()
    factors = {"U": random(m, _COLUMNS), "V": random(n, _COLUMNS)}
    return SimpleNamespace(A=a, rows=entries.row, columns=entries.col, m=m, **factors)


@cache
def samples(data: Data) -> SimpleNamespace:
    """X has a row of features for each sample, t their signs, and Z their scores for each class."""
    m = 20_000 // data.shrink
    return SimpleNamespace(X=random(m, 200), w=random(200) - 1, t=np.sign(random(m) - 1), Z=5 * random(m, 64))


@cache
def square(data: Data) -> SimpleNamespace:
    n = 1500 // data.shrink
    return SimpleNamespace(S=random(n, n), X=random(n, 8))


@cache
def small_matrices(_: Data) -> SimpleNamespace:
    return SimpleNamespace(**{f"M{k}": random(10, 10) + k for k in range(8)})


@cache
def matrix_product_state(data: Data) -> SimpleNamespace:
    """One site: its tensor M, its operator W, and the environments L and R on either side."""
    bond = 128 // data.shrink
    left, right = random(2, bond, 5, bond)
    return SimpleNamespace(L=left, R=right, M=random(bond, 2, bond), W=random(5, 5, 2, 2))
