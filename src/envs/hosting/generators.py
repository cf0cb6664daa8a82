"""Lends the global random generators to one env after another."""

import random
import sys
import threading

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator

_TURN = threading.RLock()


class GlobalGenerators:
    """Gives each env its own stream from `random`, `numpy.random` and torch's default generator.

    NumPy's state can be swapped. The other two are seeded before every step, which is cheaper than
    saving them. Call `lend` inside `with` this object, after which they are as they were.
    """

    def __init__(self, count: int) -> None:
        self._states = [np.random.MT19937(0) for _ in range(count)]
        torch = sys.modules.get("torch")  # an env that draws from it has imported it
        self._torch = torch and torch.default_generator

    def __enter__(self) -> None:
        _TURN.acquire()
        self._own = get_bit_generator(), random.getstate(), self._torch and self._torch.get_state()

    def __exit__(self, *_: object) -> None:
        set_bit_generator(self._own[0])
        random.setstate(self._own[1])
        if self._torch:
            self._torch.set_state(self._own[2])
        _TURN.release()

    def lend(self, env: int, key: int, step: int) -> None:
        """Set the generators for a step of the episode that `key` names. Step 0 is the reset."""
        set_bit_generator(self._states[env])
        if not step:
            np.random.seed(divmod(key, 1 << 32))
        seed = (key + step * 0x9E3779B97F4A7C15) % (1 << 64)
        random.seed(seed)
        if self._torch:
            self._torch.manual_seed(seed ^ seed >> 32)  # it reads only the low half
