"""Numba compilation and SIMD primitives."""
