"""A compiler for sparse tensor expressions. The names in `__all__` are the public interface; all else is private."""

from tcomp.formats.model import CPModel
from tcomp.errors import TcompError
from tcomp.formats.tensor import SparseTensor

__all__ = ["CPModel", "SparseTensor", "TcompError"]
