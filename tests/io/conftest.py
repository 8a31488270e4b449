import pytest


@pytest.fixture
def file(tmp_path):
    """Make a file with exactly this content."""

    def make(content, name="t.tns"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return make
