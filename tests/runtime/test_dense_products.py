"""Dense products, as the runtime hands them to NumPy and BLAS."""

import numpy as np
import pytest
from small_tensors import assert_equal, integers, peak_bytes
from threadpoolctl import threadpool_info, threadpool_limits

import tcomp
from tcomp import Plan
from tcomp.errors import LimitError
from tcomp.ir.algebra import Access, Number
from tcomp.ir.instructions import DenseProduct
from tcomp.ir.values import Contraction, TensorType
from tcomp.runtime.blas import blas_threads
from tcomp.runtime.dense_products import DenseProducer
from tcomp.runtime.frame import Frame


def produced(inputs, output, arrays, numbers=(), out=None):
    factors = (*(Access(str(place), tuple(own)) for place, own in enumerate(inputs)), *map(Number, numbers))
    value = Contraction("R", TensorType((), arrays[0].dtype.name), tuple(output), factors)
    values = {str(place): array for place, array in enumerate(arrays)}
    return DenseProducer(DenseProduct(value, value.type.dtype, None))(values, Frame(), out, 0)


def in_any_layout(random, shape, dtype):
    array = random.integers(-1, 2, shape).astype(dtype)
    strided = np.stack([array, array], -1)[..., 0]
    return [array, array, np.array(array, order="F"), strided][random.integers(4)]


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex64", "int8"])
def test_random_products_equal_einsum(dtype):
    random = np.random.default_rng(0)
    for _ in range(700):
        lengths = dict(zip("abcde", random.choice([0, 1, 2, 3, 4, 12], 5, p=[0.03, *[0.194] * 5]), strict=True))
        inputs = [
            "".join(random.choice(list(lengths), random.integers(4), replace=random.random() < 0.2))
            for _ in range(random.choice([1, 2, 2, 2, 3, 4]))
        ]
        output = "".join(index for index in random.permutation(sorted(set("".join(inputs)))) if random.random() < 0.5)
        arrays = [in_any_layout(random, [lengths[index] for index in own], dtype) for own in inputs]
        numbers = [2, 3][: random.integers(3)]
        scales = [np.asarray(number, dtype) for number in numbers]
        wanted = np.einsum(f"{','.join(inputs + [''] * len(scales))}->{output}", *arrays, *scales)
        found = produced(inputs, output, arrays, numbers)
        np.testing.assert_array_equal(found, wanted, f"{inputs} -> {output}", strict=True)
        assert found.flags.c_contiguous and not any(np.may_share_memory(found, array) for array in arrays)


@pytest.mark.parametrize("subscripts", ["ij,ik->jk", "ij,i->j", "ij,j->i", "ij,ij->", "ij,ij->i", "ij,,j->i", "ij->j"])
@pytest.mark.parametrize("order", "CF")
def test_a_large_operand_is_not_copied(subscripts, order):
    matrix, (inputs, output) = np.ones((2000, 100), order=order), subscripts.split("->")
    arrays = [{"": np.asarray(2.0), "i": matrix[:, 0], "j": matrix[0]}.get(own, matrix) for own in inputs.split(",")]
    assert peak_bytes(lambda: produced(inputs.split(","), output, arrays)) < matrix.nbytes / 8


@pytest.mark.parametrize("subscripts", ["ijk,jp->ipk", "jp,ijk->ipk", "ijk,jp->pik", "ijk,kp->ipj", "ijk,ip->jpk"])
def test_a_sum_over_any_axis_copies_nothing(subscripts):
    inputs, output = subscripts.split("->")
    arrays = [integers(*[64] * len(own)) for own in inputs.split(",")]
    out = np.empty((64,) * 3)
    assert peak_bytes(lambda: produced(inputs.split(","), output, arrays, out=out)) < out.nbytes / 8
    assert_equal(out, np.einsum(subscripts, *arrays))


@pytest.mark.parametrize("seed", range(4))
def test_random_stacks_equal_einsum(seed):
    """Operands of this size are worth broadcasting, which those of the test above are not."""
    random = np.random.default_rng(seed)
    for _ in range(40):
        lengths = dict(zip("abcdef", random.choice([1, 5, 12, 12], 6), strict=True))
        groups = (
            random.permutation(list(lengths)),
            random.permutation(["01", "02", "12", "02", "12", random.choice(["01", "012"])]),
        )
        arrays = ["".join(index for index, holders in zip(*groups, strict=True) if side in holders) for side in "012"]
        *inputs, output = (own if random.random() < 0.7 else own[::-1] for own in arrays)
        operands = [in_any_layout(random, [lengths[index] for index in own], "float64") for own in inputs]
        assert_equal(produced(inputs, output, operands), np.einsum(f"{','.join(inputs)}->{output}", *operands))


def test_a_chain_may_have_more_indices_than_numpy_has_letters():
    step = np.array([[1.0, 1], [0, 1]])
    found = produced([(f"i{n}", f"i{n + 1}") for n in range(256)], ("i0", "i256"), [step] * 256)
    assert_equal(found, np.array([[1.0, 256], [0, 1]]))


def test_a_pair_may_not():
    inputs = [[f"{side}{n}" for n in range(30)] for side in "ab"]
    with pytest.raises(LimitError, match="60 indices"):
        produced(inputs, (), [np.ones((1,) * 30)] * 2)


def test_a_plan_without_splits_runs_a_chain():
    matrices = np.random.default_rng(0).integers(3, size=(6, 30, 30)) * 1.0
    assert_equal(tcomp.einsum("ab,bc,cd,de,ef,fg->ag", *matrices, plan=Plan()), np.linalg.multi_dot(matrices))


def test_the_limit_on_threads_is_lifted_afterwards():
    def counts():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    with threadpool_limits(2, "blas"):
        before = counts()
        with blas_threads(1):
            assert not before or 1 in counts()
        assert counts() == before


def test_a_sum_of_no_terms_is_zero_beside_nan():
    assert tcomp.einsum("j,i->i", np.ones(0), np.full(2, np.nan)).tolist() == [0, 0]
