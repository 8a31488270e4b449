"""The constraints and penalties of one mode, as users name them and as a model records them."""

from typing import NamedTuple


class Constraints(NamedTuple):
    """The flags hold exactly for each column of the factor. The numbers are the weights of penalties."""

    nonneg: bool = False
    unimodal: bool = False
    increasing: bool = False
    simplex: bool = False
    orthogonal: bool = False
    l1: float = 0.0
    ridge: float = 0.0
    smooth: float = 0.0

    @property
    def keeps_sign(self) -> bool:
        """Whether a column would break them if it were negated."""
        return self.nonneg or self.unimodal or self.increasing or self.simplex

    @property
    def ties_rows(self) -> bool:
        """Whether a row cannot be solved for without the others."""
        return self.unimodal or self.increasing or self.orthogonal or self.smooth > 0


FREE = Constraints()
FLAGS = tuple(name for name, default in FREE._asdict().items() if isinstance(default, bool))
PENALTIES = tuple(name for name in FREE._fields if name not in FLAGS)
