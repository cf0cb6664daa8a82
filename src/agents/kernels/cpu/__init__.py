"""Numba kernels with explicit SIMD."""
