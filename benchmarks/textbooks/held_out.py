"""Programs that were chosen after the planner was finished, with no sight of its source or of any timing."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from textbooks import Textbook
from textbooks.development import like
from textbooks.held_out_operands import (
    SITES,
    circuit,
    clouds,
    documents,
    featured_graph,
    grid,
    knowledge_graph,
    orbitals,
    plaquette,
    points,
    ratings,
    social_graph,
    two_states,
)
from textbooks.operands import graph


def rows_of(a: Any) -> Any:
    return np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))


def row_dots(a: Any, b: Any) -> Any:
    return np.einsum("ij,ij->i", a, b)


def squared_distances(a: Any, b: Any) -> Any:
    distances = a @ (-2 * b.T)
    distances += row_dots(a, a)[:, None]
    distances += row_dots(b, b)
    return distances


def hubs(o: SimpleNamespace) -> Any:
    scores = o.B @ (o.x @ o.B)
    return scores / np.linalg.norm(scores)


def modularity(o: SimpleNamespace) -> Any:
    volumes = o.d @ o.S
    return (np.vdot(o.S, o.H @ o.S) - volumes @ volumes / o.volume) / o.volume


def jaccard(o: SimpleNamespace) -> Any:
    common = (o.C @ o.C) * o.C
    return like(common, common.data / (o.d[rows_of(common)] + o.d[common.indices] - common.data))


def closed_walks(o: SimpleNamespace) -> Any:
    paths = (o.C @ o.C).data
    return paths @ paths


def attention(o: SimpleNamespace) -> Any:
    scores = np.repeat(o.a, np.diff(o.H.indptr)) + o.b[o.H.indices]
    weights = like(o.H, o.H.data * np.exp(np.maximum(scores, 0.2 * scores)))
    totals = weights.sum(axis=1)
    mixed = weights @ o.S
    mixed /= np.where(totals, totals, 1)[:, None]
    return mixed


def factorisation_machine(o: SimpleNamespace) -> Any:
    sums = o.D @ o.V
    return o.D @ o.w + 0.5 * (row_dots(sums, sums) - like(o.D, o.D.data**2) @ row_dots(o.V, o.V))


def item_scores(o: SimpleNamespace) -> Any:
    norms = np.sqrt(np.bincount(o.R.indices, o.R.data**2))
    return (o.R.T @ (o.R @ (o.Z / norms).T)).T / norms


def biased_gradients(o: SimpleNamespace) -> Any:
    users, items = rows_of(o.R), o.R.indices
    errors = like(o.R, o.R.data - o.mu - o.b[users] - o.c[items] - row_dots(o.P[users], o.Q[items]))
    return 0.1 * o.P - errors @ o.Q, 0.1 * o.Q - errors.T @ o.P


def normal_matrices(o: SimpleNamespace) -> Any:
    items, rank = o.Q.shape
    outer = (40 * o.Q[:, :, None] * o.Q[:, None, :]).reshape(items, -1)
    matrices = (o.R @ outer).reshape(-1, rank, rank)
    matrices += o.Q.T @ o.Q
    return matrices


def distmult_loss(o: SimpleNamespace) -> Any:
    heads, relations, tails = o.triples
    return np.log1p(np.exp(-np.einsum("nr,nr,nr->n", o.E[heads], o.W[relations], o.E[tails]))).sum()


def chi_squared(o: SimpleNamespace) -> Any:
    return o.D.data.sum() * ((1 / o.D.sum(axis=1)) @ (like(o.D, o.D.data**2) @ (1 / o.D.sum(axis=0))) - 1)


def distances_to_centres(o: SimpleNamespace) -> Any:
    return like(o.D, o.D.data**2).sum(axis=1)[:, None] - 2 * (o.D @ o.K.T) + row_dots(o.K, o.K)


def responsibilities(o: SimpleNamespace) -> Any:
    constants = np.log(o.p) - 0.5 * (o.M**2 / o.S + np.log(o.S)).sum(axis=1)
    joint = o.X @ (o.M / o.S).T
    joint -= o.X**2 @ (0.5 / o.S).T
    joint += constants
    np.exp(joint, out=joint)
    joint /= joint.sum(axis=1, keepdims=True)
    return joint


def correlation(o: SimpleNamespace) -> Any:
    return np.corrcoef(o.X, rowvar=False)


def mahalanobis(o: SimpleNamespace) -> Any:
    centred = o.X - o.mu
    return np.sqrt(row_dots(centred @ o.P, centred))


def kernel_regression(o: SimpleNamespace) -> Any:
    kernel = squared_distances(o.X, o.Z)
    kernel *= -0.5 / o.h**2
    np.exp(kernel, out=kernel)
    return kernel @ o.b / kernel.sum(axis=1)


def sinkhorn(o: SimpleNamespace) -> Any:
    kernel = o.C / -o.h
    np.exp(kernel, out=kernel)
    u = o.a / (kernel @ o.v)
    return u, o.b / (u @ kernel)


def arnoldi(o: SimpleNamespace) -> Any:
    w = o.A @ o.x
    h = o.Q @ w
    w -= h @ o.Q
    w /= np.linalg.norm(w)
    return h, w


def soft_thresholding(o: SimpleNamespace) -> Any:
    z = o.w - 1e-3 * ((o.D @ o.w - o.t) @ o.D)
    return z - np.clip(z, -0.1, 0.1)


def overlap(o: SimpleNamespace) -> Any:
    environment = np.ones((1, 1))
    for k in range(SITES):
        half = np.tensordot(environment, getattr(o, f"A{k}"), (0, 0))
        environment = np.tensordot(half, getattr(o, f"B{k}"), ((0, 1), (0, 1)))
    return environment.item()


def coarse_graining(o: SimpleNamespace) -> Any:
    return np.tensordot(np.tensordot(o.A, o.B, (2, 0)), np.tensordot(o.C, o.D, (2, 0)), ((0, 3), (3, 0)))


def four_index_transformation(o: SimpleNamespace) -> Any:
    integrals = o.G
    for _ in range(4):
        integrals = np.tensordot(integrals, o.C, (0, 0))
    return integrals


def gates(o: SimpleNamespace) -> Any:
    pair = len(o.S) ** 2
    u, v, w = (gate.reshape(pair, pair) for gate in (o.U, o.V, o.W))
    state = v @ (u @ o.S.reshape(pair, -1)).reshape(pair, pair, pair)
    return (w @ state.reshape(len(o.S), pair, -1)).reshape(o.S.shape)


PROGRAMS = (
    # Graph analysis
    Textbook(
        "a HITS step",
        graph,
        "a(j) = B(i,j) * x(i); h(i) = B(i,j) * a(j); Y(i) = h(i) / sqrt(sum(k, h(k) ** 2))",
        hubs,
    ),
    Textbook(
        "modularity", featured_graph, "Y = (H(i,j) - d(i) * d(j) / volume) * S(i,c) * S(j,c) / volume", modularity
    ),
    Textbook(
        "Dirichlet energy",
        featured_graph,
        "Y = 0.5 * H(i,j) * sum(f, (X(i,f) - X(j,f)) ** 2)",
        lambda o: o.d @ row_dots(o.X, o.X) - np.vdot(o.X, o.H @ o.X),
    ),
    Textbook(
        "Jaccard similarity of neighbours",
        social_graph,
        "N(i,j) = C(i,k) * C(k,j); Y(i,j) = C(i,j) * N(i,j) / (d(i) + d(j) - N(i,j))",
        jaccard,
    ),
    Textbook("closed walks of four steps", social_graph, "Y = C(i,j) * C(j,k) * C(k,l) * C(l,i)", closed_walks),
    Textbook(
        "a graph convolution",
        featured_graph,
        "Z(i,c) = H(i,j) * X(j,f) * W(f,c); Y(i,c) = max(Z(i,c), 0)",
        lambda o: np.maximum(o.H @ (o.X @ o.W), 0),
    ),
    Textbook(
        "graph attention",
        featured_graph,
        """
        e(i,j) = max(a(i) + b(j), 0.2 * (a(i) + b(j)))
        alpha(i,j) = H(i,j) * exp(e(i,j)) / sum(k, H(i,k) * exp(e(i,k)))
        Y(i,c) = alpha(i,j) * S(j,c)
        """,
        attention,
    ),
    # Recommendation
    Textbook(
        "a factorisation machine",
        documents,
        """
        G(j,k) = V(j,r) * V(k,r)
        Y(i) = D(i,j) * w(j) + 0.5 * (sum(j, sum(k, G(j,k) * D(i,j) * D(i,k))) - sum(j, G(j,j) * D(i,j) ** 2))
        """,
        factorisation_machine,
    ),
    Textbook(
        "scores by cosine similarity",
        ratings,
        """
        norm(j) = sqrt(sum(u, R(u,j) ** 2))
        S(j,k) = R(u,j) * R(u,k) / (norm(j) * norm(k))
        Y(v,k) = Z(v,j) * S(j,k)
        """,
        item_scores,
    ),
    Textbook(
        "gradients of a biased factorisation",
        ratings,
        """
        E(u,i) = M(u,i) * (R(u,i) - mu - b(u) - c(i) - P(u,r) * Q(i,r))
        dP(u,r) = 0.1 * P(u,r) - E(u,i) * Q(i,r)
        dQ(i,r) = 0.1 * Q(i,r) - E(u,i) * P(u,r)
        """,
        biased_gradients,
        ("dP", "dQ"),
    ),
    Textbook(
        "normal matrices of implicit ALS",
        ratings,
        "C(u,i) = 1 + 40 * R(u,i); Y(u,r,s) = Q(i,r) * C(u,i) * Q(i,s)",
        normal_matrices,
    ),
    Textbook(
        "a DistMult loss",
        knowledge_graph,
        "score(h,k,t) = E(h,r) * W(k,r) * E(t,r); Y = T(h,k,t) * log1p(exp(-score(h,k,t)))",
        distmult_loss,
    ),
    # Statistics
    Textbook(
        "Pearson's chi-squared",
        documents,
        """
        n = D(i,j)
        E(i,j) = sum(k, D(i,k)) * sum(k, D(k,j)) / n
        Y = sum(i, sum(j, (D(i,j) - E(i,j)) ** 2 / E(i,j)))
        """,
        chi_squared,
    ),
    Textbook("sparse k-means distances", documents, "Y(i,c) = sum(j, (D(i,j) - K(c,j)) ** 2)", distances_to_centres),
    Textbook(
        "a Gaussian mixture's E step",
        points,
        """
        J(i,c) = p(c) * exp(-0.5 * sum(f, (X(i,f) - M(c,f)) ** 2 / S(c,f) + log(S(c,f))))
        Y(i,c) = J(i,c) / sum(k, J(i,k))
        """,
        responsibilities,
    ),
    Textbook(
        "a correlation matrix",
        points,
        """
        mean(j) = X(i,j) / m
        C(j,k) = (X(i,j) - mean(j)) * (X(i,k) - mean(k))
        Y(j,k) = C(j,k) / sqrt(C(j,j) * C(k,k))
        """,
        correlation,
    ),
    Textbook(
        "Mahalanobis distances",
        points,
        "Y(i) = sqrt(sum(j, sum(k, (X(i,j) - mu(j)) * P(j,k) * (X(i,k) - mu(k)))))",
        mahalanobis,
    ),
    Textbook("a weighted Gram matrix", points, "Y(j,k) = X(i,j) * w(i) * X(i,k)", lambda o: (o.X.T * o.w) @ o.X),
    Textbook(
        "kernel regression",
        clouds,
        "K(i,j) = exp(-sum(f, (X(i,f) - Z(j,f)) ** 2) / (2 * h ** 2)); Y(i) = K(i,j) * b(j) / sum(k, K(i,k))",
        kernel_regression,
    ),
    # Iterative solvers
    Textbook(
        "a damped Jacobi step",
        grid,
        "Y(i) = x(i) + 0.8 * (b(i) - A(i,j) * x(j)) / A(i,i)",
        lambda o: o.x + 0.8 * (o.b - o.A @ o.x) / o.A.diagonal(),
    ),
    Textbook(
        "a Galerkin coarse operator",
        grid,
        "Y(c,e) = P(i,c) * A(i,j) * P(j,e)",
        lambda o: sparse.csr_array(o.P.T) @ o.A @ o.P,
    ),
    Textbook(
        "an Arnoldi step",
        grid,
        """
        w(i) = A(i,j) * x(j)
        h(k) = Q(k,i) * w(i)
        v(i) = w(i) - h(k) * Q(k,i)
        q(i) = v(i) / sqrt(sum(j, v(j) ** 2))
        """,
        arnoldi,
        ("h", "q"),
    ),
    Textbook(
        "a Lyapunov operator", grid, "Y(i,j) = L(i,k) * X(k,j) + X(i,k) * L(j,k)", lambda o: o.L @ o.X + o.X @ o.L.T
    ),
    Textbook(
        "a Sinkhorn step",
        clouds,
        "K(i,j) = exp(-C(i,j) / h); u(i) = a(i) / sum(j, K(i,j) * v(j)); v1(j) = b(j) / sum(i, K(i,j) * u(i))",
        sinkhorn,
        ("u", "v1"),
    ),
    Textbook(
        "a lasso's proximal step",
        documents,
        "z(j) = w(j) - 1e-3 * D(i,j) * (D(i,k) * w(k) - t(i)); Y(j) = max(z(j) - 0.1, 0) + min(z(j) + 0.1, 0)",
        soft_thresholding,
    ),
    # Tensor networks
    Textbook(
        "the overlap of two states",
        two_states,
        "Y = " + " * ".join(f"A{k}(a{k},s{k},a{k + 1}) * B{k}(b{k},s{k},b{k + 1})" for k in range(SITES)),
        overlap,
    ),
    Textbook(
        "a TRG coarse-graining", plaquette, "Y(p,q,r,s) = A(a,p,b) * B(b,q,c) * C(c,r,d) * D(d,s,a)", coarse_graining
    ),
    Textbook(
        "a four-index transformation",
        orbitals,
        "Y(p,q,r,s) = C(a,p) * C(b,q) * C(c,r) * C(d,s) * G(a,b,c,d)",
        four_index_transformation,
    ),
    Textbook(
        "three quantum gates",
        circuit,
        "Y(a,p,q,d,m,n) = W(p,q,b,c) * V(c,d,k,l) * U(a,b,i,j) * S(i,j,k,l,m,n)",
        gates,
    ),
)
