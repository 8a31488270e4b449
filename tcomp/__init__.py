"""A compiler for sparse tensor expressions. The names in `__all__` are the public interface; all else is private."""

from tcomp.analysis.comparison import Comparison, compare
from tcomp.analysis.components import factor_match
from tcomp.analysis.consistency import core_consistency
from tcomp.analysis.residuals import hold_out
from tcomp.api.declared import Declared
from tcomp.api.functions import compile, einsum, evaluate, load_program, mttkrp
from tcomp.api.options import Options
from tcomp.api.program import Program
from tcomp.cp.als import cp_als, cp_many
from tcomp.errors import TcompError
from tcomp.formats.model import CPModel
from tcomp.formats.tensor import SparseTensor
from tcomp.io.files import convert, read, write
from tcomp.io.tables.events import from_table
from tcomp.ir.plan import Layout, Plan, Split, Step

__all__ = [
    "CPModel",
    "Comparison",
    "Declared",
    "Layout",
    "Options",
    "Plan",
    "Program",
    "SparseTensor",
    "Split",
    "Step",
    "TcompError",
    "compare",
    "compile",
    "convert",
    "core_consistency",
    "cp_als",
    "cp_many",
    "einsum",
    "evaluate",
    "factor_match",
    "from_table",
    "hold_out",
    "load_program",
    "mttkrp",
    "read",
    "write",
]
