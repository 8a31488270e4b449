"""What `CPModel.transform` needs from the decompositions, which lie above it. `tcomp/__init__.py` joins the two."""

from collections.abc import Callable
from typing import Any

load: Callable[[], Callable[..., Any]]
