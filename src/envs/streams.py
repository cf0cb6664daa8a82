"""Random numbers addressed by key, so that no result depends on threads or batching.

A key is a uint64. `fold` derives an unrelated key from a key and a number with the SplitMix64
finaliser (Steele et al. 2014). A draw is named by its path, such as (seed, "act", env, step).
"""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envs.jit import array_jit

Keys = NDArray[np.uint64]


@array_jit
def fold(key: Any, number: Any) -> Any:
    """A new key from `key` and `number`. Either may be a uint64 or an array of them."""
    z = key + (number + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@array_jit
def to_unit(key: Any) -> Any:
    """The number in [0, 1) that a key stands for."""
    return (key >> np.uint64(11)) * 2.0**-53


def key_for(seed: int, stream: str, *path: int) -> int:
    """The key of a named stream of a run, narrowed by each number in `path`."""
    key = 0
    for number in (seed, zlib.crc32(stream.encode()), *path):
        key = int(fold(np.uint64(key), np.uint64(number)))
    return key


def keys_for(seed: int, stream: str, count: int, first: int = 0) -> Keys:
    """One key for each of `count` envs, the first of which has the global index `first`."""
    indices = np.arange(first, first + count, dtype=np.uint64)
    keys: Keys = fold(np.uint64(key_for(seed, stream)), indices)
    return keys


def drawn_keys(rng: np.random.Generator | None, count: int) -> Keys | None:
    """Keys from a user's generator, if there is one."""
    return rng.integers(1 << 64, size=count, dtype=np.uint64) if rng else None
