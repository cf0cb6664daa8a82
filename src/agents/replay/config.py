"""The settings of learning from a replay."""

import math
from dataclasses import dataclass

from envs.errors import require, require_positive, require_within


@dataclass(kw_only=True)
class ReplayConfig:
    """What is kept, and how it is drawn from."""

    capacity: int = 100_000  # frames
    min_fill: int = 1000  # frames to collect before the first update
    ratio: float = 16.0  # frames drawn for each one collected, in batches of optim.bs
    prioritised: bool = False  # draw frames by their last error, rather than all alike
    alpha: float = 0.6  # the power of the error in a priority
    beta: float = 0.4  # how fully weights undo the priorities at first
    anneal_beta: bool = True  # linearly to 1 over the run
    epsilon: float = 1e-6  # added to each error, so that no frame is lost

    def __post_init__(self) -> None:
        require_within(1, 2**31 - 1, capacity=self.capacity)
        require_within(0, 100_000, ratio=self.ratio)
        require_positive(ratio=self.ratio, epsilon=self.epsilon)
        require_within(0, 1, alpha=self.alpha, beta=self.beta)
        require_within(0, math.inf, min_fill=self.min_fill)
        require(
            self.min_fill <= self.capacity,
            f"min_fill={self.min_fill} exceeds capacity={self.capacity}",
        )

    def unused(self) -> dict[str, str]:
        """The keys that have no effect with these settings, and why."""
        keys = () if self.prioritised else ("alpha", "beta", "anneal_beta", "epsilon")
        return dict.fromkeys(keys, "prioritised is false")


@dataclass(kw_only=True)
class BootstrapConfig:
    """How returns are estimated."""

    gamma: float = 0.99  # the discount
    n_step: int = 3  # rewards before the estimate takes over
    target_interval: int = 100  # updates between moves of the target network
    tau: float = 1.0  # how far it then moves: 1 copies, and less is Polyak averaging

    def __post_init__(self) -> None:
        require_within(0, 1, gamma=self.gamma, tau=self.tau)
        require_within(1, 10_000, n_step=self.n_step)
        require_positive(target_interval=self.target_interval, tau=self.tau)
