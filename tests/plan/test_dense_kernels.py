"""Dense products that run as register-tiled kernels."""

import numpy as np
import pytest
from small_tensors import integers

import tcomp
from tcomp.ir.machine import Target
from tcomp.plan.schedule.lanes import register_tile
from tcomp.runtime import launch


def mttkrp(shape, mode, columns, dtype="float64"):
    """Return the source, the operands and the answer. `columns` is a rank, or a number of panels and their width."""
    axes, stack = "ijkl"[: len(shape)], "p" * (len(columns) - 1)
    others = {axis.upper(): stack + axis + "r" for axis in axes if axis != axes[mode]}
    lengths = dict(zip(axes + stack + "r", (*shape, *columns), strict=True))
    indices = {"T": axes, **others}
    operands = {name: integers(*map(lengths.get, own)).astype(dtype) for name, own in indices.items()}
    result = stack + axes[mode] + "r"
    source = f"M({','.join(result)}) = " + " * ".join(f"{name}({','.join(own)})" for name, own in indices.items())
    return source, operands, np.einsum(f"{','.join(indices.values())}->{result}", *operands.values(), optimize=True)


@pytest.mark.parametrize(
    ("shape", "columns", "dtype"),
    [
        ((7, 13, 11), (3, 12), "float64"),
        ((53, 71, 83), (2, 16), "float64"),
        ((53, 71, 83), (11,), "float64"),
        ((35, 61, 300), (2, 24), "float32"),
        ((23, 19, 29, 25), (20,), "float64"),
    ],
)
@pytest.mark.parametrize("mode", range(3))
def test_an_mttkrp_is_tiled_with_or_without_panels(shape, columns, dtype, mode):
    source, operands, expected = mttkrp(shape, mode, columns, dtype)
    program = tcomp.compile(source, operands, threads=2, runs=1000)
    assert program.plan.steps["M"].jam
    np.testing.assert_array_equal(program()["M"], expected)


@pytest.mark.parametrize("loops", ["ikprj", "iprkj", "kprij", "jkpri", "prkij"])
def test_reading_ahead_changes_no_result(loops):
    source, operands, expected = mttkrp((5, 9, 15), 2, (2, 20))
    plan = tcomp.Plan({"M": tcomp.Step(loops=tuple(loops), prefetch=("k",), lane="r", jam="k")})
    program = tcomp.compile(source, operands, plan=plan, threads=2)
    assert ("prefetch" in program.dump("loops")) == (loops[0] != "j")  # Under j the tiles read no contiguous block.
    np.testing.assert_array_equal(program()["M"], expected)


def test_a_stack_of_gemms_is_left_to_blas():
    operands = {"A": integers(4, 30, 20), "B": integers(4, 20, 16)}
    assert not tcomp.compile("C(b,i,j) = A(b,i,k) * B(b,k,j)", operands, runs=10_000).plan.steps


def test_a_tensor_that_is_read_by_the_element_is_not_copied_to_align_it(monkeypatch):
    source, operands, expected = mttkrp((16, 16, 16), 0, (8, 16))
    room = np.empty(operands["T"].size + 1)
    shifted = room[1:] if room.ctypes.data % 64 == 0 else room[:-1]
    shifted[:], copied, copy = operands["T"].ravel(), [], launch.aligned_copy
    monkeypatch.setattr(launch, "aligned_copy", lambda array, dtype: copied.append(array.shape) or copy(array, dtype))
    found = tcomp.evaluate(source, operands | {"T": shifted.reshape(16, 16, 16)}, threads=1, runs=1000)
    np.testing.assert_array_equal(found, expected)
    assert (16, 16, 16) not in copied


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 16), (16, 32), (32, 16), (64, 32)])
def test_a_tile_fills_the_registers_and_no_more(vector_bytes, registers):
    native = vector_bytes // 8
    for length in range(2 * native, 40 * native, native):
        lanes, rows = register_tile("r", length, "float64", Target("", "", "", vector_bytes, registers), ())
        each = lanes.widths[0] // native
        assert registers // 2 <= rows * each <= registers - each - 1


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("source", "twin"),
    [
        ("y(i) = sum(j, (X(i,j) - m(i)) ** 2)", lambda x, m: ((x - m[:, None]) ** 2).sum(1)),
        ("y(i) = amin(j, abs(X(i,j) - m(i)))", lambda x, m: abs(x - m[:, None]).min(1)),
    ],
)
def test_rows_are_reduced_along_their_own_axis(source, twin, dtype):
    x = np.random.default_rng(0).random((2000, 301)).astype(dtype)
    x[7, 300] = np.nan
    program = tcomp.compile(source, {"X": x, "m": x[:, 0].copy() + 1})
    assert program.plan.steps["y"].lane == "j"  # With lanes over i, X would be transposed at every run.
    np.testing.assert_allclose(program()["y"], twin(x, x[:, 0] + 1), rtol=1e-5)
