"""`tcomp.torch`, against PyTorch's own dense operations."""

import numpy as np
import pytest

from tcomp import errors
from tcomp.api import reuse
from tcomp.tensor import packing

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

import tcomp.torch  # noqa: E402

LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]
SDDMM = "C(i,j) = A(i,j) * U(i,r) * V(j,r)"


def operands():
    torch.manual_seed(0)
    dense = torch.randn(5, 6, dtype=torch.float64) * (torch.rand(5, 6) < 0.5)
    return dense, *(torch.randn(length, 3, dtype=torch.float64, requires_grad=True) for length in (5, 6))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_and_gradients(layout):
    dense, U, V = operands()
    A, twin = dense.to_sparse(layout=layout).requires_grad_(), dense.clone().requires_grad_()
    C = tcomp.torch.evaluate(SDDMM, {"A": A, "U": U, "V": V})
    found, wanted = tcomp.torch.einsum("ij,jr->ir", C, V), (twin * (U @ V.T)) @ V
    torch.testing.assert_close(found, wanted)
    ours, theirs = (torch.autograd.grad((y**2).sum(), [a, U, V]) for y, a in [(found, A), (wanted, twin)])
    assert C.layout == ours[0].layout == layout
    torch.testing.assert_close([ours[0].to_dense(), *ours[1:]], [theirs[0] * (dense != 0), *theirs[1:]])


def test_unsorted_repeats_and_results_with_a_new_pattern():
    def squared(values, scale):
        A = torch.sparse_coo_tensor([[2, 0, 2, 1], [1, 2, 1, 0]], values, (3, 3))
        return tcomp.torch.evaluate("C(i,j) = s * c * A(i,k) * A(k,j)", {"A": A, "s": scale, "c": 2}).to_dense()

    values, scale = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in ([1, 2, 3, 4], 0.5))
    assert squared(values, scale).tolist() == [[0, 8, 0], [0, 0, 8], [16, 0, 0]]
    assert torch.autograd.gradcheck(squared, (values, scale))


def test_a_pattern_is_packed_and_planned_once_and_changes_are_seen(monkeypatch):
    dense, U, V = operands()
    A = dense.to_sparse_csr()

    def step(scale):
        matrix = torch.sparse_csr_tensor(A.crow_indices().clone(), A.col_indices(), A.values() * scale, A.shape)
        C = tcomp.torch.evaluate(SDDMM, {"A": matrix, "U": U, "V": V})
        assert scale == 3 or C.col_indices().data_ptr() == A.col_indices().data_ptr()
        found = torch.autograd.grad(C.values().sum(), [U, V])
        torch.testing.assert_close(found, (matrix.to_dense() @ V, matrix.to_dense().T @ U))

    step(1)
    with monkeypatch.context() as patched:
        patched.setattr(packing, "sort_order", None)
        patched.setattr(reuse, "View", None)
        step(2)
    A.col_indices().numpy()[:] = 5 - A.col_indices().numpy()  # PyTorch is not told, and the rows are now unsorted.
    step(3)


def test_values_are_not_copied():
    tensor = operands()[0].to_sparse_csr()
    storage = tcomp.torch._datum(tensor, tcomp.torch._sparse(tensor))
    assert np.shares_memory(storage.entries().values, tensor.values().numpy())


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: torch.ones(2, 2, device="meta"), errors.OperandTypeError, "on the CPU"),
        (lambda: torch.ones(2, 2, dtype=torch.bfloat16), errors.OperandTypeError, "bfloat16"),
        (lambda: torch.ones(2, 2).to_sparse(1), errors.OperandTypeError, "dense dimensions"),
        (lambda: torch.ones(2, 2).to_sparse_bsr(1), errors.OperandTypeError, "COO, CSR or CSC"),
        (lambda: torch.sparse_coo_tensor([[0], [2]], [1.0], (2, 2)), errors.CoordinateError, "outside"),
        (lambda: torch.sparse_csr_tensor([0, 3, 1], [0], [1.0], (2, 2)), errors.OperandError, "damaged"),
    ],
)
def test_wrong_operands(make, error, message):
    with pytest.raises(error, match=message):
        tcomp.torch.einsum("ij->", make())


def test_a_call_is_refused():
    with pytest.raises(errors.UnsupportedError, match="call"):
        tcomp.torch.evaluate("x = call f(x)", {"x": torch.ones(2), "f": abs})


def test_a_constant_may_change_before_the_backward_pass():
    weights, x = np.ones(3), torch.ones(3, requires_grad=True)
    total = tcomp.torch.einsum("i,i", weights, x)
    weights *= 5
    assert torch.autograd.grad(total, x)[0].tolist() == [1, 1, 1]


def test_gradients_that_would_be_wrong_are_refused():
    x, A = torch.ones(2, requires_grad=True), torch.eye(2).to_sparse().requires_grad_()
    with pytest.raises(errors.UnsupportedError, match="gradient of a gradient"):
        torch.autograd.grad(tcomp.torch.einsum("i,i", x, x), x, create_graph=True)
    with pytest.raises(errors.UnsupportedError, match="no sparse gradient"):
        tcomp.torch.evaluate("s = A(i,j) * x(j)", {"A": A, "x": x}, formats={"A": "dense"}).backward()
