"""Lends the global random generators to one env after another."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_TURN = threading.RLock()


class GlobalGenerators:
    """Gives each env its own stream from `random`, `numpy.random` and torch's default generator.

    NumPy's state can be swapped. The other two are seeded before every step, which is cheaper than
    saving them.
    """

    def __init__(self, count: int) -> None:
        self._states = [np.random.MT19937(0) for _ in range(count)]
        torch = sys.modules.get("torch")  # an env that draws from it has imported it
        self._seeders = [random.seed] + ([torch.default_generator.manual_seed] if torch else [])

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """A stretch in which to call `lend`."""
        with _TURN:
            own = get_bit_generator()
            try:
                yield
            finally:
                set_bit_generator(own)

    def lend(self, env: int, key: int, step: int) -> None:
        """Set the generators for a step of the episode that `key` names. Step 0 is the reset."""
        set_bit_generator(self._states[env])
        if not step:
            np.random.seed(divmod(key, 1 << 32))
        for seed in self._seeders:
            seed((key + step * 0x9E3779B97F4A7C15) % (1 << 64))
