"""An env whose step keeps a core busy for a millisecond."""

import time
from typing import Any

from gymnasium.envs.classic_control import CartPoleEnv


class SlowPole(CartPoleEnv):
    """CartPole, slowed down."""

    def step(self, action: Any) -> Any:
        """Burn processor time, so that sharing a core gains nothing."""
        until = time.thread_time() + 0.001
        while time.thread_time() < until:
            pass
        return super().step(action)
