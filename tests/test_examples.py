"""The examples run, and so does the Python in the README and the docs."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))]


def run_in_copy(script, folder):
    """From a folder that has the examples where a checkout does, so that what the script writes is thrown away."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
    done = subprocess.run([sys.executable, script], cwd=folder, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example(example, tmp_path):
    if "import torch" in example.read_text("utf-8") and not find_spec("torch"):
        pytest.skip("needs the extra 'torch'")
    assert run_in_copy(example, tmp_path).strip()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK.search(page.read_text("utf-8"))], ids=lambda path: path.name
)
def test_page(page, tmp_path):
    """A page's blocks run as one script, each on the lines that it has in the page."""
    text, script = page.read_text("utf-8"), ""
    for block in PYTHON_BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    (path := tmp_path / f"{page.name}.py").write_text(script, "utf-8")
    run_in_copy(path, tmp_path)
