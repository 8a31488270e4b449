"""The other tests mean something only if the simulation notices a kernel that would go wrong."""

import numpy as np
import pytest
from ptx_machine import Fault, Launch, parse

OWN = "mov.u32 %r1, %tid.x; mul.wide.u32 %rd2, %r1, 8; add.s64 %rd3, %rd1, %rd2; "
FIRST_STORES = "setp.ne.b32 %p1, %r1, 0; @%p1 bra $L; st.global.b64 [%rd1], 7; $L: "
ALL_COPY = "ld.global.b64 %rd4, [%rd1]; st.global.b64 [%rd3+8], %rd4;"


def run(body, argument):
    text = f".entry k(.param .u64 k_param_0) {{ ld.param.b64 %rd1, [k_param_0]; {OWN}{body} ret;\n}}"
    Launch(parse(text)["k"], 1, 32, [argument]).run()


def test_a_barrier_orders_a_store_before_the_loads():
    run(f"{FIRST_STORES} bar.warp.sync -1; {ALL_COPY}", buffer := np.zeros(33, np.int64))
    assert (buffer == 7).all()


@pytest.mark.parametrize(
    "body, message",
    [
        (FIRST_STORES + ALL_COPY, "race"),
        (f"{FIRST_STORES} bar.warp.sync -1; ld.global.nc.b64 %rd4, [%rd1];", "read-only cache"),
        ("st.global.b64 [%rd3+16], 0;", "outside every buffer"),
        ("st.global.b64 [%rd3+4], 0;", "misaligned"),
        ("setp.eq.b32 %p1, %r1, 5; @%p1 bra $L; bar.warp.sync -1; $L:", "not coming"),
    ],
)
def test_faults_are_noticed(body, message):
    with pytest.raises(Fault, match=message):
        run(body, np.zeros(33, np.int64))


def test_a_host_pointer_is_no_device_pointer():
    with pytest.raises(Fault, match="outside every buffer"):
        run("st.global.b64 [%rd3], 0;", np.zeros(32, np.int64).ctypes.data)
