"""A compiler for sparse tensor expressions. The names in `__all__` are the public interface; all else is private."""

from functools import cache as _cache
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

import tcomp.models.projection as _projection
import tcomp.tensor.algebra as _algebra
from tcomp.errors import TcompError as TcompError
from tcomp.moved import _register_old_paths


def _load_algebra() -> _algebra.Algebra:
    from tcomp.api import arrays

    return arrays


_algebra.load = _cache(_load_algebra)
_projection.load = lambda: _import_module("tcomp.decompose.constrained.projection").new_rows
_register_old_paths()

# A name's module is imported at its first use, so that `tcomp --help` waits for neither NumPy nor LLVM.
# A new name goes both into this table and, for type checkers and editors, among the imports below.
_HOMES = {
    "tcomp.analysis.comparison": ["Comparison", "compare"],
    "tcomp.analysis.components": ["factor_match", "leverage"],
    "tcomp.analysis.consistency": ["core_consistency"],
    "tcomp.analysis.halves": ["split_half"],
    "tcomp.analysis.preprocessing": ["preprocess"],
    "tcomp.analysis.reporting": ["report"],
    "tcomp.analysis.residuals": ["hold_out"],
    "tcomp.api.arrays.products": ["aslinearoperator", "tensordot", "transpose"],
    "tcomp.api.declared": ["Declared"],
    "tcomp.api.einsum": ["einsum"],
    "tcomp.api.functions": ["compile", "evaluate", "load_program", "mttkrp"],
    "tcomp.api.options": ["Options"],
    "tcomp.api.program": ["Program"],
    "tcomp.decompose.least_squares": ["cp_als", "cp_many"],
    "tcomp.decompose.gcp.functions": ["gcp", "gcp_many"],
    "tcomp.decompose.coupled.method": ["coupled"],
    "tcomp.decompose.parafac2.method": ["parafac2"],
    "tcomp.decompose.tucker.method": ["tucker"],
    "tcomp.models.coupled": ["CoupledModel"],
    "tcomp.models.cp": ["CPModel"],
    "tcomp.models.parafac2": ["Parafac2Model"],
    "tcomp.models.tucker": ["TuckerModel"],
    "tcomp.tensor.sparse_tensor": ["SparseTensor"],
    "tcomp.io.files": ["convert", "read", "write"],
    "tcomp.io.tables.events": ["from_table"],
    "tcomp.io.tables.grids": ["from_grids"],
    "tcomp.ir.plan": ["Layout", "Plan", "Split", "Step"],
}

if TYPE_CHECKING:
    from tcomp.analysis.comparison import Comparison as Comparison
    from tcomp.analysis.comparison import compare as compare
    from tcomp.analysis.components import factor_match as factor_match
    from tcomp.analysis.components import leverage as leverage
    from tcomp.analysis.consistency import core_consistency as core_consistency
    from tcomp.analysis.halves import split_half as split_half
    from tcomp.analysis.preprocessing import preprocess as preprocess
    from tcomp.analysis.reporting import report as report
    from tcomp.analysis.residuals import hold_out as hold_out
    from tcomp.api.arrays.products import aslinearoperator as aslinearoperator
    from tcomp.api.arrays.products import tensordot as tensordot
    from tcomp.api.arrays.products import transpose as transpose
    from tcomp.api.declared import Declared as Declared
    from tcomp.api.einsum import einsum as einsum
    from tcomp.api.functions import compile as compile
    from tcomp.api.functions import evaluate as evaluate
    from tcomp.api.functions import load_program as load_program
    from tcomp.api.functions import mttkrp as mttkrp
    from tcomp.api.options import Options as Options
    from tcomp.api.program import Program as Program
    from tcomp.decompose.coupled.method import coupled as coupled
    from tcomp.decompose.gcp.functions import gcp as gcp
    from tcomp.decompose.gcp.functions import gcp_many as gcp_many
    from tcomp.decompose.least_squares import cp_als as cp_als
    from tcomp.decompose.least_squares import cp_many as cp_many
    from tcomp.decompose.parafac2.method import parafac2 as parafac2
    from tcomp.decompose.tucker.method import tucker as tucker
    from tcomp.io.files import convert as convert
    from tcomp.io.files import read as read
    from tcomp.io.files import write as write
    from tcomp.io.tables.events import from_table as from_table
    from tcomp.io.tables.grids import from_grids as from_grids
    from tcomp.ir.plan import Layout as Layout
    from tcomp.ir.plan import Plan as Plan
    from tcomp.ir.plan import Split as Split
    from tcomp.ir.plan import Step as Step
    from tcomp.models.coupled import CoupledModel as CoupledModel
    from tcomp.models.cp import CPModel as CPModel
    from tcomp.models.parafac2 import Parafac2Model as Parafac2Model
    from tcomp.models.tucker import TuckerModel as TuckerModel
    from tcomp.tensor.sparse_tensor import SparseTensor as SparseTensor
else:
    __all__ = ["TcompError", *(name for names in _HOMES.values() for name in names)]

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return globals().setdefault(name, getattr(_import_module(module), name))
        raise AttributeError(f"module 'tcomp' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted(__all__)
