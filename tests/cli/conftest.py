import pytest

from tcomp.cli import main


@pytest.fixture
def run_words(capsys):
    """Run a command line in this process, check its exit status, and return what it printed."""

    def run(words, status):
        try:
            found = main(words)
        except SystemExit as exit:
            found = exit.code
        captured = capsys.readouterr()
        assert found == status, captured.err
        return captured

    return run
