"""These tests share the compiler tests' small tensors and random programs."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "compiler"))
