"""A compiler for sparse tensor expressions. The names in `__all__` are the public interface; all else is private."""

from tcomp.api.functions import compile, einsum, evaluate, mttkrp
from tcomp.api.options import Options
from tcomp.api.program import Program
from tcomp.cp.als import cp_als
from tcomp.errors import TcompError
from tcomp.formats.model import CPModel
from tcomp.formats.tensor import SparseTensor
from tcomp.io.files import convert, read, write
from tcomp.io.tables.events import from_table
from tcomp.ir.plan import Layout, Plan, Split, Step

__all__ = [
    "CPModel",
    "Layout",
    "Options",
    "Plan",
    "Program",
    "SparseTensor",
    "Split",
    "Step",
    "TcompError",
    "compile",
    "convert",
    "cp_als",
    "einsum",
    "evaluate",
    "from_table",
    "mttkrp",
    "read",
    "write",
]
