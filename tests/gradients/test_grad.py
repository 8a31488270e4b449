"""`Program.grad`: against finite differences, and by hand where those cannot tell."""

import numpy as np
import pytest
from random_gradients import check_gradient, check_random_gradient

import tcomp
from tcomp import Layout, Plan, SparseTensor, Step, errors
from tcomp.tensor import packing

A = SparseTensor([[0, 0, 2, 2], [0, 1, 0, 1]], [2.0, 0, 5, -1], (3, 3))  # Row 1 and column 2 are empty.
x = np.array([1.0, 2, 3])


def gradients(source, names, **operands):
    results = tcomp.compile(source, operands).grad("loss", list(names))()
    return [getattr(found := results[f"d_{name}"], "values", found).tolist() for name in names]


@pytest.mark.parametrize("seed", [1, 4, 5, 6, 7])
def test_random_programs(seed):
    check_random_gradient(seed)


@pytest.mark.parametrize(
    "source",
    [
        "x(i) = x(i) * x(i); x(i) = A(i,j) * x(j) + x(i); loss = x(i) * x(i)",
        "loss = sum(i, sum(j, A(i,j) + x(i) + s))",
        "P(i,j) = A(i,k) * D(k,j); loss = P(i,i) * x(i) + A(j,j) * D(j,j) + D(k,l) * s",
        "d_x(i) = x(i) * s; d_A(i,j) = A(i,j) * d_x(j); loss = sum(i, sum(j, d_A(i,j) ** 2))",
    ],
    ids=["assigned twice", "repeated terms", "diagonals", "names that clash"],
)
def test_awkward_programs(source):
    check_gradient(source, {"A": A, "x": x, "s": 0.5, "D": np.arange(9.0).reshape(3, 3)}, ["A", "x", "s", "D"])


def test_a_sparse_gradient_has_its_operands_pattern():
    B = SparseTensor([[0, 1], [1, 1]], [7.0, 9], (3, 3))
    assert gradients("loss = A(i,j) * B(i,j)", "AB", A=A, B=B) == [[0, 7, 0, 0], [0, 0]]


def test_absent_entries_keep_nan_out():
    source = "t(j) = log(x(j)); y(i) = A(i,j) * t(j); loss = sum(i, sqrt(y(i)))"
    ones = A.with_values(np.ones(4))
    found = gradients(source, "xA", A=ones, x=np.array([np.e, np.e**3, np.nan]))
    np.testing.assert_allclose(found[0], [0.5 / np.e, 0.5 / np.e**3, 0])
    np.testing.assert_allclose(found[1], [0.25, 0.75, 0.25, 0.75])


@pytest.mark.parametrize(
    ("term", "slopes"),
    [
        ("abs(x(i))", [-1, 0, 1]),
        ("max(x(i), 0)", [0, 0.5, 1]),
        ("min(x(i), x(i))", [1, 1, 1]),
        ("sqrt(max(x(i), 0))", [0, np.inf, 0.25]),
        ("where(x(i) > 0, log(x(i)), 0)", [0, 0, 0.25]),
    ],
)
def test_kinks(term, slopes):
    assert gradients(f"loss = sum(i, {term})", "x", x=np.array([-1.0, 0, 4])) == [slopes]


def test_ties_share_equally_and_absent_zeros_take_their_shares():
    dense = np.array([[3.0, 3, 1, 0], [0, -2, 0, 0], [0, 0, 0, 0]])
    coords = [[0, 0, 0, 1, 1], [0, 1, 2, 0, 1]]
    S = SparseTensor(coords, dense[*coords], dense.shape)
    source = "loss = sum(i, amax(j, S(i,j)))"
    assert gradients(source, "S", S=S) == [[0.5, 0.5, 0, 1 / 3, 0]]
    assert np.array(gradients(source, "S", S=dense)[0])[*coords].tolist() == [0.5, 0.5, 0, 1 / 3, 0]
    assert gradients("loss = sum(i, max(amax(j in S(i,j), S(i,j)), -9))", "S", S=S) == [[0.5, 0.5, 0, 1, 0]]


@pytest.mark.parametrize("source", ["loss = amax(i, amax(j, S(i,j)))", "loss = tanh(sum(i, amax(j, S(i,j))))"])
def test_absent_zeros_take_their_shares_inside_another_reduction(source):
    S = SparseTensor([[0, 1], [0, 2]], [0.0, -1], (2, 3))
    (wanted,) = gradients(source, "S", S=S.todense())
    np.testing.assert_allclose(gradients(source, "S", S=S)[0], np.array(wanted)[*S.coords])


def test_the_winning_term_is_found_however_it_rounds():
    rng = np.random.default_rng(0)
    operands = {"u": rng.random(700), "v": rng.random(900), "w": rng.random(900), "b": rng.random(900)}
    source = "T(i,j) = u(i) * v(j) * w(j); loss = sum(i, amax(j, T(i,j) + b(j)) + amin(j, u(i) * w(j) + b(j)))"
    assert sum(gradients(source, "b", **operands)[0]) == 1400


@pytest.mark.parametrize(
    "source",
    [
        "loss = sum(i, sum(j in S(i,j), (S(i,j) - sum(r, U(i,r) * U(j,r))) ** 2))",
        "P(i,j) = U(i,r) * U(j,r); Q(i,j) = S(i,j) - P(i,j); loss = stored(S(i,j)) * Q(i,j) ** 2",
    ],
)
def test_a_masked_model_is_never_formed(source):
    n = 200_000
    operands = {"S": SparseTensor([[0, 5], [7, 9]], [4.0, 7], (n, n)), "U": np.ones((n, 2))}
    found = tcomp.compile(source, operands, outputs=["loss"], memory_limit=1e8).grad("loss", ["U", "S"])()
    assert found["loss"] == 29 and found["d_S"].values.tolist() == [4, 10]
    assert found["d_U"][[0, 5, 7, 9], 0].tolist() == [-4, -10, -4, -10] and found["d_U"].sum() == -56


@pytest.mark.parametrize(
    "scores", ["S(i,j) = U(i,r) * U(j,r)", "Z(i,j) = U(i,r) + U(j,r); S(i,j) = max(Z(i,j), 0.2 * Z(i,j))"]
)
def test_scores_that_several_statements_mask_are_never_formed(scores):
    n = 200_000
    source = f"""{scores}
        m(i) = amax(j in A(i,j), S(i,j))
        E(i,j) = stored(A(i,j)) * exp(S(i,j) - m(i))
        loss = E(i,j) * S(i,j)
    """
    A, U = SparseTensor([[0, 0, 2], [1, 2, 0]], np.ones(3), (n, n)), np.random.default_rng(0).random((n, 2))
    check_gradient(source, {"A": A, "U": U}, ["U"], memory_limit=1e8)


def test_no_value_has_a_name_that_a_rewrite_of_an_earlier_one_could_take():
    source = "m(i) = amax(j, A(i,j)); P(i,j) = A(i,j) * m(i) / sum(k, A(i,k) ** 2); loss = P(i,j) * P(j,i)"
    names = list(tcomp.compile(source, {"A": A}).grad("loss", "A")._compiled.scheduled.graph.values)
    assert not [later for place, name in enumerate(names) for later in names[place:] if later[:-1] == f"{name}."]


def test_a_gradient_is_an_ordinary_program(tmp_path):
    source, operands = "y(i) = A(i,j) * x(j); loss = y(i) * y(i) + A(k,k)", {"A": A, "x": x}
    gradient = tcomp.compile(source, operands, plan=tcomp.compile(source, operands).plan).grad("loss", ["x", "A"])
    assert "d_x" in gradient.explain()
    assert gradient({"x": x.astype("float32")})["d_x"].dtype == "float32"
    dense = np.arange(16.0).reshape(4, 4)
    others = {"A": dense, "x": np.ones(4)}
    wanted = 2 * np.outer(dense.sum(1), np.ones(4)) + np.eye(4)
    np.testing.assert_array_equal(gradient(others)["d_A"], wanted)
    gradient.export(tmp_path)
    loaded = tcomp.load_program(tmp_path, others | {"A": SparseTensor.from_dense(dense)})()
    np.testing.assert_array_equal(loaded["d_A"].todense(), wanted * (dense != 0))
    np.testing.assert_array_equal(loaded["d_x"], 2 * dense.T @ dense.sum(1))


def test_a_call_off_the_path_may_reuse_its_array():
    buffer, draws = np.zeros(3, bool), iter([[1, 1, 0], [0, 1, 1]])

    def draw():
        buffer[:] = next(draws)
        return buffer

    source = "m = call draw(); y(i) = m(i) * x(i); m = call draw(); loss = m(i) * y(i)"
    assert gradients(source, "x", x=x, m=buffer, draw=draw) == [[0, 1, 0]]


@pytest.mark.parametrize(
    ("source", "result", "names", "error", "message"),
    [
        ("x = call f(x); s = x(i)", "s", ["x"], errors.UnsupportedError, r"through a call \(line 1, column 10"),
        ("y(i) = 2 * x(i)", "y", ["x"], errors.ShapeError, "needs a scalar"),
        ("s = 2j * x(i)", "s", ["x"], errors.OperandTypeError, "s is complex128"),
        ("s = n(i) * x(i)", "s", ["n"], errors.OperandTypeError, "n is int64"),
        ("s = x(i)", "s", ["z"], errors.OperandError, "'z'"),
        ("s = x(i)", "s", ["f"], errors.OperandError, "'f'"),
        ("s = x(i)", "t", ["x"], errors.OptionError, "assigns s"),
        ("s = x(i)", "s", [], errors.OptionError, "names of operands"),
        ("d_x = x(i)", "d_x", ["x"], errors.OptionError, "rename"),
    ],
)
def test_wrong_use(source, result, names, error, message):
    program = tcomp.compile(source, {"x": x, "n": np.arange(3), "f": np.negative})
    with pytest.raises(error, match=message):
        program.grad(result, names)


def test_new_values_reuse_the_packed_levels_of_their_pattern(monkeypatch):
    plan = Plan({"B": Step((Layout((0, 1)),)), "y": Step((Layout((1, 0)),))})
    program = tcomp.compile("B(i,j) = A(i,j) ** 2; y(j) = B(i,j) * x(i)", {"A": A, "x": x}, plan=plan)
    for scale in range(1, 5):
        if scale == 3:
            monkeypatch.setattr(packing, "sort_order", None)
        tensor = A.with_values(scale * A.values)
        np.testing.assert_array_equal(program({"A": tensor})["y"], x @ tensor.todense() ** 2)
