"""Sparse results carry their operands' labels, and never wrong ones."""

import numpy as np
import pytest

import tcomp

SHOPS, DAYS = ["a", "b", "c"], [7, 8, 9]
PLAIN = tcomp.SparseTensor.from_dense(np.arange(9.0).reshape(3, 3) % 4)
SALES = PLAIN.with_labels({"shop": SHOPS, "day": DAYS})
OTHER = PLAIN.with_labels({"shop": SHOPS[::-1], "day": DAYS})


def described(tensor):
    return tensor.mode_names, tensor.labels and [None if mode is None else mode.tolist() for mode in tensor.labels]


@pytest.mark.parametrize(
    ("subscripts", "operands", "expected"),
    [
        ("ij,ij->ji", (PLAIN, SALES), (("day", "shop"), [DAYS, SHOPS])),
        ("ij,ij->ji", (SALES, OTHER), (("day", "mode2"), [DAYS, None])),
        ("ij,ij->ji", (PLAIN, PLAIN), (None, None)),
        ("ij,kj->ik", (SALES, OTHER), (None, [SHOPS, SHOPS[::-1]])),
        ("...,...", (SALES[:1], PLAIN), (("mode1", "day"), [None, DAYS])),
    ],
)
def test_einsum_labels_each_index(subscripts, operands, expected):
    assert described(tcomp.einsum(subscripts, *operands)) == expected
    assert described(PLAIN) == (None, None)


def test_labels_and_their_conflicts_pass_through_statements():
    source = "C(i,j) = A(i,j) * B(i,j)\nD(j,i) = C(i,j) * A(i,j)"
    assert described(tcomp.evaluate(source, {"A": SALES, "B": OTHER})) == (("day", "mode2"), [DAYS, None])


def test_a_program_takes_the_labels_of_each_call():
    program = tcomp.compile("C(i,j) = A(i,j) * sum(i, B(i,j))", {"A": PLAIN, "B": OTHER})
    assert described(program()["C"])[1] == [None, DAYS]
    assert described(program({"A": SALES})["C"]) == described(SALES)


def test_an_axis_is_taken_by_name():
    assert described(SALES.sum("shop")) == (("day",), [DAYS])
    assert described(SALES.transpose(["day", 0])) == described(SALES.T)
    factors = [np.ones((3, 2))] * 2
    np.testing.assert_array_equal(tcomp.mttkrp(SALES, factors, "day")[:, 0], PLAIN.todense().sum(axis=0))


def test_a_gradient_has_its_operands_labels():
    gradient = tcomp.compile("loss = A(i,j) * A(i,j)", {"A": SALES}).grad("loss", ["A"])
    assert described(gradient()["d_A"]) == described(SALES)
