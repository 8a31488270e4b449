"""Sorting and gathering on several threads give what NumPy does on one."""

import numpy as np
import pytest

from tcomp.ir.levels import Digit
from tcomp.processes import helpers
from tcomp.tensor import sorting


@pytest.mark.parametrize("threads", [1, 3, 4])
@pytest.mark.parametrize("bits", [5, 24, 40], ids=["with positions", "one word", "two words"])
def test_the_order_is_the_stable_one(bits, threads, monkeypatch):
    for module in (helpers, sorting):
        monkeypatch.setattr(module, "thread_count", lambda: threads)
    monkeypatch.setattr(sorting, "_WORTH_SPLITTING", 1000)
    columns = np.random.default_rng(0).integers(30, size=(2, 270_001)) << (bits - 5)
    order = sorting.sort_order(dict(enumerate(columns)), [Digit(0, 0, bits), Digit(1, 0, bits)], columns.shape[1])
    np.testing.assert_array_equal(order, np.lexsort(columns[::-1]))
    for array in (columns[0], columns.T, columns.T.copy()):
        np.testing.assert_array_equal(sorting.gathered(array, order), array[order])
