"""Formulas that are equal, and so should be equally fast."""

from textbooks import Family
from textbooks.operands import counts, graph, matrix_product_state

FAMILIES = (
    Family(
        "walks of three steps",
        graph,
        {
            "plain": "Y(i) = H(i,j) * H(j,k) * H(k,l) * x(l)",
            "shuffled": "Y(i) = H(k,l) * H(i,j) * x(l) * H(j,k)",
            "from the left": "Y(i) = sum(k, sum(j, H(i,j) * H(j,k)) * H(k,l)) * x(l)",
            "in steps": "a(k) = H(k,l) * x(l); b(j) = H(j,k) * a(k); Y(i) = H(i,j) * b(j)",
        },
    ),
    Family(
        "a sum, applied",
        graph,
        {
            "bracketed": "Y(i) = (H(i,j) + B(i,j)) * x(j)",
            "multiplied out": "Y(i) = H(i,j) * x(j) + B(i,j) * x(j)",
            "named": "S(i,j) = H(i,j) + B(i,j); Y(i) = S(i,j) * x(j)",
        },
    ),
    Family(
        "PageRank",
        graph,
        {
            "bracketed": "Y(j) = (0.85 * H(i,j) / d(i) + 0.15 / n) * x(i)",
            "multiplied out": "Y(j) = 0.85 * H(i,j) * x(i) / d(i) + 0.15 / n * x(i)",
            "named": "P(i,j) = H(i,j) / d(i); G(i,j) = 0.85 * P(i,j) + 0.15 / n; Y(j) = x(i) * G(i,j)",
            "in steps": "s(i) = x(i) / d(i); t = x(i); Y(j) = 0.85 * H(i,j) * s(i) + 0.15 * t / n",
        },
    ),
    Family(
        "normalised propagation",
        graph,
        {
            "one root": "Y(i) = H(i,j) / sqrt(d(i) * d(j)) * x(j)",
            "powers": "Y(i) = d(i) ** -0.5 * H(i,j) * d(j) ** -0.5 * x(j)",
            "in steps": "s(j) = x(j) / sqrt(d(j)); Y(i) = H(i,j) * s(j) / sqrt(d(i))",
        },
    ),
    Family(
        "a squared residual",
        counts,
        {
            "bracketed": "Y = sum(i, sum(j, (A(i,j) - sum(r, U(i,r) * V(j,r))) ** 2))",
            "named": "E(i,j) = A(i,j) - U(i,r) * V(j,r); Y = E(i,j) * E(i,j)",
            "multiplied out": "Y = A(i,j) * A(i,j) - 2 * A(i,j) * U(i,r) * V(j,r) + U(i,r) * V(j,r) * U(i,s) * V(j,s)",
        },
    ),
    Family(
        "a DMRG effective Hamiltonian",
        matrix_product_state,
        {
            "plain": "Y(a,s,b) = L(a,v,c) * W(v,w,s,t) * R(b,w,d) * M(c,t,d)",
            "named": "H(a,s,b,c,t,d) = L(a,v,c) * W(v,w,s,t) * R(b,w,d); Y(a,s,b) = H(a,s,b,c,t,d) * M(c,t,d)",
            "in steps": """
                P(a,v,t,d) = L(a,v,c) * M(c,t,d)
                Q(a,s,w,d) = P(a,v,t,d) * W(v,w,s,t)
                Y(a,s,b) = Q(a,s,w,d) * R(b,w,d)
                """,
        },
    ),
)
