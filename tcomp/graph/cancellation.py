"""Noticing at run time that the terms of a product of brackets have cancelled.

One bracket that is multiplied out errs about as much as rounding its operands would. A product of brackets errs as
the product of their sizes, so `(a - b) ** 2` has no digit left once `a` and `b` agree in half of theirs. Such a value
gets a *margin*: a scalar that compares its entries with the terms that they were added up from, and that its check
reads. The comparison is of norms, since a single entry may rightly be 0, as a point's distance from itself is.
"""

import math
from collections.abc import Sequence

from tcomp.ir.algebra import Addition, Apply, Expression, Number, product
from tcomp.ir.precision import tolerances
from tcomp.ir.values import MARGIN, Contraction, TensorType


def margin(owner: Contraction, terms: Sequence[Expression], sizes: Sequence[Expression]) -> Contraction:
    """Return a scalar that is negative if adding up the terms loses more than half the digits.

    Their error follows the magnitudes of `sizes`: the terms themselves, and whatever may have cancelled inside them.
    A complex margin stands for the sum of its two parts.
    """
    dtype = owner.type.dtype
    least = _share(-tolerances(dtype).half_the_digits, sizes)
    excess = Addition((Apply((_added(terms),), "magnitude"), least))
    return Contraction(owner.name + MARGIN, TensorType((), dtype), (), (excess,))


def never_negative(total: Expression) -> Expression:
    """Keep rounding from making a sum of squares negative. An overflow to minus infinity gives NaN, for the check."""
    return Apply((total, Number(math.inf)), "clamp")


def without_negative_noise(terms: Sequence[Expression], dtype: str) -> Expression:
    """Add up terms, with 0 for a total that may be negative only by rounding, as a weighted sum of squares may."""
    return Apply((Addition(tuple(terms)), _share(tolerances(dtype).noise, terms)), "clamp")


def _added(terms: Sequence[Expression]) -> Expression:
    return Addition(tuple(terms)) if len(terms) > 1 else terms[0]


def _share(fraction: float, terms: Sequence[Expression]) -> Expression:
    return product([Number(fraction), Addition(tuple(Apply((term,), "magnitude") for term in terms))])
