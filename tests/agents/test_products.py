from itertools import product as grid

import numba
import numpy as np
import pytest

from agents.kernels.cpu import products


def rows_of(array):
    return array.ctypes.data, array.shape[1]


@pytest.mark.parametrize("has_wide_registers", [False, True])
def test_products_of_whole_numbers_are_exact_for_any_shape(has_wide_registers, monkeypatch):
    monkeypatch.setattr(products, "_HAS_WIDE_REGISTERS", has_wide_registers)
    multiply, rng = numba.njit(products.product.py_func), np.random.default_rng(0)
    for m, n, depth in grid(range(1, 20), (8, 16, 56), (3, 70)):
        a, b, c = (
            rng.integers(-9, 10, shape).astype(np.float32)
            for shape in ((m, depth), (depth, n), (m + 1, n + 8))
        )
        wanted, flipped = c.copy(), a.T.copy()
        wanted[:m, :n] += a @ b
        multiply(rows_of(c), rows_of(c), (flipped.ctypes.data, 1), m, rows_of(b), (m, n, depth))
        np.testing.assert_array_equal(c, wanted)
        wanted[:m, :n] = a @ b
        multiply(rows_of(c), products.NOTHING, rows_of(a), 1, rows_of(b), (m, n, depth))
        np.testing.assert_array_equal(c, wanted)
