"""The settings of PPO."""

import math
from dataclasses import dataclass

from envs.errors import require_positive, require_within


@dataclass(kw_only=True)
class PPOConfig:
    """The estimator and the loss."""

    gamma: float = 0.99  # the discount
    gae: bool = True  # false uses whole bootstrapped returns
    gae_lambda: float = 0.95  # 0 trusts the value after one step, and 1 never
    scale_returns: bool = False  # divide rewards by the running deviation of the return
    norm_adv: bool = True  # standardise advantages over each batch
    clip_coef: float = 0.2  # how far a probability ratio may usefully move from 1
    clip_vloss: bool = True  # also clip the value's change by clip_coef
    vf_coef: float = 0.5  # the value loss's weight
    ent_coef: float = 0.1  # the entropy bonus's weight
    anneal_entropy: bool = True  # linearly to 0 over the run
    target_kl: float | None = None  # a batch that finds the policy further off ends the update

    def __post_init__(self) -> None:
        require_within(0, 1, gamma=self.gamma, gae_lambda=self.gae_lambda)
        require_within(0, math.inf, vf_coef=self.vf_coef, ent_coef=self.ent_coef)
        require_positive(clip_coef=self.clip_coef, target_kl=self.target_kl)

    def unused(self) -> dict[str, str]:
        """The keys that have no effect with these settings, and why."""
        return {} if self.gae else {"gae_lambda": "gae is false"}
