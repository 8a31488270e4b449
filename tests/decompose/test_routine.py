"""Hand-written loop IR checks what it is bound to, and can be read like a kernel."""

import numpy as np
import pytest

from tcomp.decompose.als.updates import solvers
from tcomp.decompose.routine import Routine
from tcomp.ir.loops import ZERO, load
from tcomp.runtime import host


def differences(stride=1):
    code = Routine("differences")
    (count,) = code.numbers("count")
    values, out = code.array("values", count + 1, stride=stride), code.array("out", count)
    with code.for_("i", ZERO, count) as i:
        code.store(out + i, load(values + (i + 1) * stride) - load(values + i * stride))
    return code


@pytest.mark.parametrize("stride", [1, 3])
def test_lengths_come_from_the_shapes(stride):
    out = np.zeros(3)
    differences(stride).bind(host.target(), 1, values=np.repeat([1.0, 4, 9, 16], stride)[::stride], out=out)()
    assert out.tolist() == [3, 5, 7]


@pytest.mark.parametrize(
    "mistake",
    [
        {"values": np.ones(3)},
        {"values": np.ones((4, 1))},
        {"values": np.ones(4, np.float32)},
        {"values": np.ones(8)[::2]},
        {"values": np.zeros(33, np.uint8)[1:].view(np.float64)},
        {"values": 4},
        {"count": 2},
        {"surplus": np.ones(4)},
    ],
)
def test_arguments_that_do_not_fit_are_refused(mistake):
    with pytest.raises(TypeError, match="the routine differences"):
        differences().bind(host.target(), 1, **{"values": np.ones(4), "out": np.zeros(3)} | mistake)


@pytest.mark.parametrize(
    ("stage", "text"), [("loops", "compute inverses("), ("llvm", "define"), ("asm", "tcomp_inverses")]
)
def test_a_routine_is_dumped_like_a_kernel(stage, text):
    assert text in solvers.inverses().dump(stage)
