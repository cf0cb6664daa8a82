"""Dropout drawn from a key, so that it repeats on any thread and inside CUDA graphs."""

import math

import torch
from torch import Tensor

# SplitMix64's constants as signed integers, whose products wrap around.
_STEP, _FIRST, _SECOND = -0x61C8864680B583EB, -0x40A7B892E31B1A47, -0x6B2FB644ECCEEE15


class Dropout:
    """The masks of one forward pass. Without a key, nothing is dropped."""

    def __init__(self, key: Tensor | None = None) -> None:
        self._key, self._drawn = key, 0

    def factors(self, rate: float, *shape: int) -> Tensor | None:
        """0 with probability `rate` and otherwise 1 / (1 - rate), or None if all would be 1."""
        if self._key is None or rate == 0:
            return None
        first = self._drawn << 40  # so that a row's mask does not depend on the number of rows
        self._drawn += 1
        z = torch.arange(first, first + math.prod(shape), device=self._key.device)
        z = z.mul_(_STEP).add_(self._key)
        for shift, factor in ((30, _FIRST), (27, _SECOND)):
            z = z.bitwise_xor_(z >> shift).mul_(factor)
        return (z >= int((rate - 0.5) * 2**64)).view(shape) / (1 - rate)

    def __call__(self, x: Tensor, rate: float) -> Tensor:
        """`x` with elements dropped."""
        factors = self.factors(rate, *x.shape)
        return x if factors is None else x * factors
