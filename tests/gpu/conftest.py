"""These tests run on a mock of CuPy that executes PTX on the CPU. `pytest tests/gpu --gpu` runs them on a real GPU."""

import sys

import mock_cupy
import pytest


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the GPU tests on the hardware, and more of them")


def pytest_generate_tests(metafunc):
    """A test's `cases` gives its arguments for the mock, which is slow, and for the hardware."""
    if mark := metafunc.definition.get_closest_marker("cases"):
        metafunc.parametrize(mark.args[0], mark.kwargs["gpu" if metafunc.config.getoption("gpu", False) else "mock"])


def pytest_configure(config):
    config.addinivalue_line("markers", "cases(names, mock, gpu): parameters that depend on the device")


@pytest.fixture
def mock(monkeypatch):
    """The mock's state, in which a test can break the device or count what crosses to it."""
    monkeypatch.setitem(sys.modules, "cupy", mock_cupy)
    monkeypatch.setattr(mock_cupy, "state", mock_cupy.State())
    return mock_cupy.state


@pytest.fixture
def cupy(request):
    if not request.config.getoption("gpu", False):
        request.getfixturevalue("mock")
    import cupy

    return cupy
