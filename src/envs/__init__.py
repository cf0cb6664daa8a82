"""Environments in NumPy and Numba. This package knows nothing of torch, agents or Hydra."""
