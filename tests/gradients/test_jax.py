"""`tcomp.jax`, against JAX's own operations."""

import numpy as np
import pytest

from tcomp import errors

jax = pytest.importorskip("jax")

from jax.experimental.sparse import BCOO, BCSR  # noqa: E402

import tcomp.jax  # noqa: E402

rng = np.random.default_rng(0)
DENSE = (rng.normal(size=(5, 6)) * (rng.random((5, 6)) < 0.5)).astype("float32")
U, V = (rng.normal(size=(length, 3)).astype("float32") for length in (5, 6))
MATRICES = {
    "BCOO": lambda: BCOO.fromdense(DENSE),
    "padded BCSR": lambda: BCSR.fromdense(DENSE, nse=25),
    "unsorted, repeated and padded": lambda: BCOO(
        (np.float32([1, 2, 3, 4, 0]), np.int32([[4, 1], [0, 2], [4, 1], [2, 5], [5, 6]])), shape=(5, 6)
    ),
}


def with_data(matrix, data):
    (_, *indices), layout = matrix.tree_flatten()
    return type(matrix).tree_unflatten(layout, (data, *indices))


def assert_close(found, wanted):
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("kind", MATRICES)
def test_values_and_gradients(kind):
    def ours(data, U, V, A):
        C = tcomp.jax.evaluate("C(i,j) = A(i,j) * U(i,r) * V(j,r)", {"A": with_data(A, data), "U": U, "V": V})
        assert type(C) is type(A)
        return (tcomp.jax.einsum("ij,jr->ir", C, V) ** 2).sum()

    def theirs(data, U, V, A):
        return (((with_data(A, data).todense() * (U @ V.T)) @ V) ** 2).sum()

    A = MATRICES[kind]()
    arguments = A.data, jax.device_put(U), jax.device_put(V), A
    wanted, found = jax.jit(jax.value_and_grad(theirs, (0, 1, 2)))(*arguments), jax.value_and_grad(ours, (0, 1, 2))
    assert_close(ours(*arguments), wanted[0])
    assert_close(found(*arguments), wanted)
    assert_close(jax.jit(found)(*arguments), wanted)


def test_vmap_constants_and_scalars():
    A = tcomp.SparseTensor.from_dense(DENSE)

    def total(x, scale):
        return tcomp.jax.evaluate("y = s * A(i,j) * x(j) * n(i)", {"A": A, "x": x, "s": scale, "n": np.arange(5)})

    sums = (np.arange(5) @ DENSE).astype("float32")
    found = jax.jit(jax.vmap(jax.grad(total, (0, 1)), (0, None)))(V.T, 2.0)
    assert_close(found, (np.tile(2 * sums, (3, 1)), sums @ V))


def test_a_constant_may_change_before_the_backward_pass():
    weights = np.ones(3, "float32")
    _, pull_back = jax.vjp(lambda x: tcomp.jax.einsum("i,i", weights, x), jax.numpy.ones(3))
    weights *= 5
    assert pull_back(1.0)[0].tolist() == [1, 1, 1]


def test_a_new_pattern_is_refused_only_while_tracing():
    def gram(A):
        return tcomp.jax.einsum("ij,kj->ik", A, A)

    assert_close(gram(BCOO.fromdense(DENSE)).todense(), DENSE @ DENSE.T)
    with pytest.raises(errors.UnsupportedError, match="pattern of a BCOO or BCSR operand"):
        jax.jit(gram)(BCOO.fromdense(DENSE))


def test_wrong_operands():
    with pytest.raises(errors.OperandTypeError, match="no batch"):
        tcomp.jax.einsum("ij->", BCOO.fromdense(DENSE, n_batch=1))
    with pytest.raises(errors.ShapeError, match="index j"):
        jax.jit(lambda x: tcomp.jax.einsum("ij,jr->ir", x, x))(U)
