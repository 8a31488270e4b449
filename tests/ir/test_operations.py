"""The tables of functions and reductions are all that the compiler knows of them."""

import numpy as np

import tcomp
from tcomp.ir.loops import MathCall
from tcomp.ir.operations import FUNCTIONS, Elementwise


def test_a_new_function_is_one_row(monkeypatch, tmp_path):
    row = Elementwise("sinh", lambda at: MathCall(at.a.type, "sinh", at.a), ("d * sqrt(1 + y ** 2)",), (0,))
    monkeypatch.setitem(FUNCTIONS, "sinh", row)
    operands = {"A": tcomp.SparseTensor.from_dense([[0, 1.0], [2, 0]])}
    tcomp.compile("B(i,j) = sinh(A(i,j))", operands).export(tmp_path)
    for found in tcomp.evaluate("B(i,j) = sinh(A(i,j))", operands), tcomp.load_program(tmp_path, operands)()["B"]:
        np.testing.assert_allclose(found.values, np.sinh([1, 2]))
    slopes = tcomp.compile("s = sum(i, sum(j, sinh(A(i,j))))", operands).grad("s", ["A"])()["d_A"]
    np.testing.assert_allclose(slopes.values, np.cosh([1, 2]))
    model = tcomp.gcp(np.full((2, 2), 3.0), 1, "(x - sinh(m)) ** 2", seed=0)
    np.testing.assert_allclose(model.todense(), np.arcsinh(3), rtol=1e-3)
