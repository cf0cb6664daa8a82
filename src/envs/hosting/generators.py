"""Lends the global random generators to one env after another."""

import random
import sys
import threading
from typing import Any

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator


class _Loan:
    """A stretch after which `random` and torch's generator are as they were when first lent.

    Loans nest, and the outermost puts them back. That takes as long as a quick env's step, so a
    rollout makes one loan of all its steps.
    """

    def __init__(self) -> None:
        self._turn, self._depth = threading.RLock(), 0
        self._owed: list[tuple[Any, Any]] = []  # how to set a state, and the state

    def __enter__(self) -> None:
        self._turn.acquire()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        while self._owed and not self._depth:
            put_back, state = self._owed.pop()
            put_back(state)
        self._turn.release()

    def save(self) -> None:
        """Call this before changing the generators."""
        if not self._owed:
            self._owed.append((random.setstate, random.getstate()))
            if generator := _torch_generator():
                self._owed.append((generator.set_state, generator.get_state()))


ONE_LOAN = _Loan()


class GlobalGenerators:
    """Gives each env its own stream from `random`, `numpy.random` and torch's default generator.

    NumPy's state can be swapped. The other two are seeded before every step, which is cheaper than
    saving them. Call `lend` inside `with` this object, which puts the generators back.
    """

    def __init__(self, count: int) -> None:
        self._states = [np.random.MT19937(0) for _ in range(count)]
        self._torch = _torch_generator()

    def __enter__(self) -> None:
        ONE_LOAN.__enter__()
        ONE_LOAN.save()
        self._own = get_bit_generator()

    def __exit__(self, *_: object) -> None:
        set_bit_generator(self._own)
        ONE_LOAN.__exit__()

    def lend(self, env: int, key: int, step: int) -> None:
        """Set the generators for a step of the episode that `key` names. Step 0 is the reset."""
        set_bit_generator(self._states[env])
        if not step:
            np.random.seed(divmod(key, 1 << 32))
        seed = (key + step * 0x9E3779B97F4A7C15) % (1 << 64)
        random.seed(seed)
        if self._torch:
            self._torch.manual_seed(seed ^ seed >> 32)  # it reads only the low half


def _torch_generator() -> Any:
    torch = sys.modules.get("torch")  # an env that draws from it has imported it
    return torch and torch.default_generator
