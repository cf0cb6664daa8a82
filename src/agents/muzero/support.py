"""Numbers as distributions over a few classes, so that one loss suits small and large ones."""

import numpy as np

from envs.batch import Floats
from envs.jit import array_jit

_SLOPE = 0.001


@array_jit
def squash(x: Floats) -> Floats:
    """sign(x) (sqrt(|x| + 1) - 1) + 0.001 x (Pohlen et al. 2018)."""
    y: Floats = (np.sign(x) * (np.sqrt(np.abs(x) + 1.0) - 1) + _SLOPE * x).astype(np.float32)
    return y


@array_jit
def unsquash(y: Floats) -> Floats:
    """The inverse of `squash`."""
    root = (np.sqrt(1 + 4 * _SLOPE * (np.abs(y) + 1.0 + _SLOPE)) - 1) / (2 * _SLOPE)
    x: Floats = (np.sign(y) * (root * root - 1)).astype(np.float32)
    return x


def centres(bins: int, limit: float) -> Floats:
    """[bins] the squashed number that each class stands for."""
    reach = squash(np.array([limit], np.float32))[0]
    return np.linspace(-reach, reach, bins, dtype=np.float32)


@array_jit
def two_hot(x: Floats, centres: Floats) -> Floats:
    """[n, bins] weights on the two nearest classes whose mean is the squashed number."""
    weights, last = np.zeros((len(x), len(centres)), np.float32), len(centres) - 1
    for row, y in enumerate(squash(x)):
        place = (y - centres[0]) / (centres[last] - centres[0]) * last
        place = min(place, last) if place > 0 else 0
        low = min(int(place), last - 1)
        weights[row, low], weights[row, low + 1] = low + 1 - place, place - low
    return weights
