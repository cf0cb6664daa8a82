"""The settings of DQN."""

from dataclasses import dataclass

from agents.replay.config import BootstrapConfig
from envs.errors import require_positive, require_within


@dataclass(kw_only=True)
class DQNConfig(BootstrapConfig):
    """The loss, and how to explore."""

    double: bool = True  # the network picks the next action, and the target network values it
    dueling: bool = True  # a value for the frame, plus each option's advantage
    huber_delta: float = 1.0  # the error past which the loss grows linearly
    epsilon_start: float = 1.0  # the share of random moves at first
    epsilon_end: float = 0.05  # and at last
    epsilon_share: float = 0.1  # of the run, over which it falls linearly

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(
            0,
            1,
            epsilon_start=self.epsilon_start,
            epsilon_end=self.epsilon_end,
            epsilon_share=self.epsilon_share,
        )
        require_positive(huber_delta=self.huber_delta, epsilon_share=self.epsilon_share)

    def epsilon(self, done: float) -> float:
        """The share of random moves with the share `done` of the run behind."""
        return self.epsilon_start + (self.epsilon_end - self.epsilon_start) * min(
            done / self.epsilon_share, 1
        )

    def unused(self) -> dict[str, str]:
        """Every key has an effect."""
        return {}
