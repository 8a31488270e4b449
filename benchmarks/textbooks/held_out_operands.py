"""Operands of the held-out programs. Each set is built when it is first needed."""

from functools import cache
from types import SimpleNamespace

import numpy as np
from contractions import random, summed_to
from scipy import sparse
from tensors import load

import tcomp
from textbooks import Data
from textbooks.operands import graph

SITES = 10


@cache
def featured_graph(data: Data) -> SimpleNamespace:
    """The vertices of H have features X, a layer's weights W, and shares S in eight communities."""
    h = graph(data).H
    n, degrees = h.shape[0], h.sum(axis=1)
    shares = random(n, 8) ** 8
    shares /= shares.sum(axis=1, keepdims=True)
    source, target = random(2, n) - 1
    features = {"X": random(n, 32) - 1, "W": random(32, 8) - 1, "S": shares, "a": source, "b": target}
    return SimpleNamespace(H=h, d=degrees, volume=degrees.sum(), **features)


@cache
def social_graph(data: Data) -> SimpleNamespace:
    import networkx

    network = networkx.powerlaw_cluster_graph(10_000 // data.shrink, 6, 0.6, seed=1)
    adjacency = networkx.to_scipy_sparse_array(network, dtype=float)
    return SimpleNamespace(C=adjacency, d=adjacency.sum(axis=1))


@cache
def ratings(data: Data) -> SimpleNamespace:
    """R has an entry where a batter met a pitcher, and M is 1 there. Z holds the rows of 32 further users."""
    r = summed_to(load("baseball", data.folder), (0, 1)).to_scipy()[:: 2 * data.shrink]
    r = r[:, np.flatnonzero(r.sum(axis=0))]
    (m, n), mask = r.shape, r.sign()
    model = {"P": random(m, 12) - 1, "Q": random(n, 12) - 1, "b": random(m) - 1, "c": random(n) - 1, "mu": 1.0}
    return SimpleNamespace(R=r, M=mask, Z=random(32, n), **model)


@cache
def documents(data: Data) -> SimpleNamespace:
    """D has a row for each page and a column for each word. No row or column is empty."""
    d = summed_to(load("pydocs-trigram", data.folder), (0, 1)).to_scipy()[:: data.shrink]
    d = d[np.flatnonzero(d.sum(axis=1))][:, np.flatnonzero(d.sum(axis=0))]
    m, n = d.shape
    return SimpleNamespace(D=d, V=random(n, 16) - 1, w=random(n) - 1, t=random(m), K=random(20, n) / 50)


@cache
def knowledge_graph(data: Data) -> SimpleNamespace:
    """T holds a fifth of WordNet's triples. E embeds the senses, and W the relations."""
    whole = load("wordnet", data.folder)
    triples, senses = whole.coords[:, :: 5 * data.shrink].astype(np.intp), max(whole.shape)
    t = tcomp.SparseTensor(triples, np.ones(triples.shape[1]), (senses, whole.shape[1], senses))
    return SimpleNamespace(T=t, triples=triples, E=random(senses, 16) - 1, W=random(whole.shape[1], 16))


@cache
def points(data: Data) -> SimpleNamespace:
    """X holds points with weights w. A mixture has means M, variances S and shares p. P is a precision matrix."""
    m, root = 30_000 // data.shrink, random(40, 40) - 1
    mixture = {"M": random(24, 40), "S": random(24, 40)[::-1] / 4, "p": np.full(24, 1 / 24)}
    return SimpleNamespace(X=random(m, 40), w=random(m), m=m, mu=random(40), P=root @ root.T, **mixture)


@cache
def clouds(data: Data) -> SimpleNamespace:
    """X and Z are points in space with masses a and b, and C has their squared distances."""
    m, n = 1500 // data.shrink, 2000 // data.shrink
    x, z = random(m, 3), random(n, 3)
    costs = ((x[:, None] - z) ** 2).sum(axis=2)
    return SimpleNamespace(X=x, Z=z, C=costs, a=random(m) / m, b=random(n) / n, v=np.ones(n), h=0.2)


@cache
def grid(data: Data) -> SimpleNamespace:
    """A is the five-point Laplacian, P interpolates from a grid half as fine, and Q is a Krylov basis."""
    coarse = 250 // data.shrink
    side = 2 * coarse + 1
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side), format="csr")
    interpolation = abs(line)[:, 1::2] / 2
    laplacian, prolongation = sparse.kronsum(line, line, "csr"), sparse.kron(interpolation, interpolation, "csr")
    x, b = random(2, side**2)
    basis = (random(20, side**2) - 1) / side
    return SimpleNamespace(A=laplacian, P=prolongation, x=x, b=b, Q=basis, L=line, X=random(side, side))


@cache
def two_states(data: Data) -> SimpleNamespace:
    """A0, A1, ... and B0, B1, ... are the sites of two matrix product states."""
    bonds = [1, *[160 // data.shrink] * (SITES - 1), 1]
    shapes = [(bonds[k], 4, bonds[k + 1]) for k in range(SITES)]
    sites = {f"A{k}": (random(*shape) + k) / 100 for k, shape in enumerate(shapes)}
    return SimpleNamespace(**sites, **{f"B{k}": 1 / (1e4 * sites[f"A{k}"]) for k in range(SITES)})


@cache
def plaquette(data: Data) -> SimpleNamespace:
    bond = max(24 // data.shrink, 2)
    return SimpleNamespace(**dict(zip("ABCD", random(4, bond, bond, bond), strict=True)))


@cache
def orbitals(data: Data) -> SimpleNamespace:
    n = max(40 // data.shrink, 2)
    return SimpleNamespace(G=random(n, n, n, n), C=random(n, n) - 1)


@cache
def circuit(data: Data) -> SimpleNamespace:
    """S is the state of six qudits, and U, V and W are gates on two of them."""
    levels = max(8 // data.shrink, 2)
    state, gates = np.exp(6j * random(*[levels] * 6)), np.exp(6j * random(3, *[levels] * 4))
    return SimpleNamespace(S=state, **dict(zip("UVW", gates, strict=True)))
