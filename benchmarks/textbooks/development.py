"""The programs that the planner was developed on."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from textbooks import Textbook
from textbooks.operands import clustered_graph, counts, graph, matrix_product_state, samples, small_matrices, square


def like(a: Any, values: Any) -> Any:
    return type(a)((values, a.indices, a.indptr), a.shape)


def margins(o: SimpleNamespace) -> Any:
    return o.A.sum(axis=1)[o.rows] * o.A.sum(axis=0)[o.columns]


def data_over_model(o: SimpleNamespace) -> Any:
    return like(o.A, o.A.data / np.einsum("nr,nr->n", o.U[o.rows], o.V[o.columns]))


def four_cliques(o: SimpleNamespace) -> Any:
    """Each edge points to the earlier vertex, so that a clique is found once and the hubs' lists are short."""
    earlier = sparse.tril(o.C, format="csr")
    i, j = earlier.nonzero()
    common = earlier[i] * earlier[j]
    return ((common @ earlier) * common).sum()


def conjugate_gradient_step(o: SimpleNamespace) -> Any:
    q, before = o.H @ o.p, o.r @ o.r
    alpha = before / (o.p @ q)
    residual = o.r - alpha * q
    return o.x + alpha * o.p, residual, residual + (residual @ residual / before) * o.p


def softmax(o: SimpleNamespace) -> Any:
    powers = np.exp(o.Z)
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def logistic_loss(o: SimpleNamespace) -> Any:
    odds = np.exp(-o.t * (o.X @ o.w))
    return np.log1p(odds).sum(), (-o.t * odds / (1 + odds)) @ o.X


def covariance_applied(o: SimpleNamespace) -> Any:
    mean = o.A.sum(axis=0) / o.m
    product = o.A.T @ (o.A @ o.V)
    product -= np.outer(o.m * mean, mean @ o.V)
    product /= o.m - 1
    return product


def effective_hamiltonian(o: SimpleNamespace) -> Any:
    partial = np.tensordot(o.L, o.M, (2, 0))
    partial = np.tensordot(partial, o.W, ((1, 2), (0, 3)))
    return np.tensordot(partial, o.R, ((1, 2), (2, 1)))


PROGRAMS = (
    # Graph analysis
    Textbook(
        "walks of three steps", graph, "Y(i) = H(i,j) * H(j,k) * H(k,l) * x(l)", lambda o: o.H @ (o.H @ (o.H @ o.x))
    ),
    Textbook("a square, applied", graph, "S(i,k) = H(i,j) * H(j,k); Y(i) = S(i,k) * x(k)", lambda o: o.H @ (o.H @ o.x)),
    Textbook("a quadratic form", graph, "Y = x(i) * H(i,j) * x(j)", lambda o: o.x @ (o.H @ o.x)),
    Textbook(
        "normalised propagation",
        graph,
        "N(i,j) = H(i,j) / sqrt(d(i) * d(j)); Y(i) = N(i,j) * x(j)",
        lambda o: (o.H @ (o.x / (root := np.sqrt(o.d)))) / root,
    ),
    Textbook(
        "PageRank",
        graph,
        "Y(j) = (0.85 * H(i,j) / d(i) + 0.15 / n) * x(i)",
        lambda o: 0.85 * ((o.x / o.d) @ o.H) + 0.15 / o.n * o.x.sum(),
    ),
    Textbook(
        "cliques of four",
        clustered_graph,
        "Y = C(i,j) * C(i,k) * C(i,l) * C(j,k) * C(j,l) * C(k,l) / 24",
        four_cliques,
    ),
    # Recommendation
    Textbook(
        "an NMF update",
        counts,
        "Y(i,r) = U(i,r) * sum(j, A(i,j) * V(j,r)) / sum(j, sum(s, U(i,s) * V(j,s)) * V(j,r))",
        lambda o: o.U * (o.A @ o.V) / (o.U @ (o.V.T @ o.V)),
    ),
    Textbook("data over a model", counts, "P(i,j) = U(i,r) * V(j,r); Y(i,j) = A(i,j) / P(i,j)", data_over_model),
    Textbook(
        "a Poisson NMF update",
        counts,
        "P(i,j) = U(i,r) * V(j,r); R(i,j) = A(i,j) / P(i,j); Y(i,r) = U(i,r) * R(i,j) * V(j,r) / sum(k, V(k,r))",
        lambda o: o.U * (data_over_model(o) @ o.V) / o.V.sum(axis=0),
    ),
    Textbook(
        "a squared residual",
        counts,
        "Y = sum(i, sum(j, (A(i,j) - sum(r, U(i,r) * V(j,r))) ** 2))",
        lambda o: o.A.data @ o.A.data - 2 * np.vdot(o.A @ o.V, o.U) + np.vdot(o.U.T @ o.U, o.V.T @ o.V),
    ),
    Textbook(
        "a residual's gradient",
        counts,
        "Y(i,r) = (sum(s, U(i,s) * V(j,s)) - A(i,j)) * V(j,r)",
        lambda o: o.U @ (o.V.T @ o.V) - o.A @ o.V,
    ),
    # Statistics
    Textbook(
        "normalisation",
        counts,
        "Y(i,j) = A(i,j) / sqrt(sum(k, A(i,k)) * sum(k, A(k,j)))",
        lambda o: like(o.A, o.A.data / np.sqrt(margins(o))),
    ),
    Textbook(
        "mutual information",
        counts,
        "n = A(i,j); Y(i,j) = A(i,j) * log(n * A(i,j) / (sum(k, A(i,k)) * sum(k, A(k,j))))",
        lambda o: like(o.A, o.A.data * np.log(o.A.data.sum() * o.A.data / margins(o))),
    ),
    Textbook(
        "a sparse covariance, applied",
        counts,
        """
        mean(j) = A(i,j) / m
        C(j,k) = (A(i,j) - mean(j)) * (A(i,k) - mean(k)) / (m - 1)
        Y(j,r) = C(j,k) * V(k,r)
        """,
        covariance_applied,
    ),
    Textbook("softmax", samples, "Y(i,j) = exp(Z(i,j)) / sum(k, exp(Z(i,k)))", softmax),
    Textbook(
        "logistic loss and gradient",
        samples,
        """
        z(i) = t(i) * X(i,j) * w(j)
        loss = sum(i, log1p(exp(-z(i))))
        g(j) = -t(i) * X(i,j) / (1 + exp(z(i)))
        """,
        logistic_loss,
        ("loss", "g"),
    ),
    Textbook(
        "a Gram matrix, applied",
        samples,
        "G(j,k) = X(i,j) * X(i,k); Y(j) = G(j,k) * w(k)",
        lambda o: o.X.T @ (o.X @ o.w),
    ),
    # Iterative solvers
    Textbook("a sum, applied", graph, "Y(i) = (H(i,j) + B(i,j)) * x(j)", lambda o: o.H @ o.x + o.B @ o.x),
    Textbook(
        "a conjugate-gradient step",
        graph,
        """
        alpha = sum(i, r(i) * r(i)) / sum(i, p(i) * sum(j, H(i,j) * p(j)))
        x1(i) = x(i) + alpha * p(i)
        r1(i) = r(i) - alpha * H(i,j) * p(j)
        beta = sum(i, r1(i) * r1(i)) / sum(i, r(i) * r(i))
        p1(i) = r1(i) + beta * p(i)
        """,
        conjugate_gradient_step,
        ("x1", "r1", "p1"),
    ),
    Textbook(
        "a cube, applied",
        square,
        "P(i,k) = S(i,j) * S(j,k); Q(i,l) = P(i,k) * S(k,l); Y(i,r) = Q(i,l) * X(l,r)",
        lambda o: o.S @ (o.S @ (o.S @ o.X)),
    ),
    # Tensor networks
    Textbook(
        "eight small matrices",
        small_matrices,
        "Y(i0,i8) = " + " * ".join(f"M{k}(i{k},i{k + 1})" for k in range(8)),
        lambda o: np.linalg.multi_dot(list(vars(o).values())),
    ),
    Textbook(
        "a DMRG effective Hamiltonian",
        matrix_product_state,
        "Y(a,s,b) = L(a,v,c) * W(v,w,s,t) * R(b,w,d) * M(c,t,d)",
        effective_hamiltonian,
    ),
)
