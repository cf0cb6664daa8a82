"""The settings of MuZero."""

import math
from dataclasses import dataclass, field
from typing import Any

from agents.replay.config import BootstrapConfig
from agents.search.config import SearchConfig
from envs.errors import require_among, require_positive, require_within

MODEL_KEYS = ("latent", "bins", "value_limit", "dynamics", "prediction")  # they go with the weights


@dataclass(kw_only=True)
class BodyConfig:
    """The hidden layers of the dynamics, or of the prediction."""

    _target_: str = "agents.nets.bodies.MLP"  # or agents.nets.bodies.ResNet, or your own Body
    kwargs: dict[str, Any] = field(default_factory=dict)  # hidden, or ResNet's width and blocks


@dataclass(kw_only=True)
class MuZeroConfig(BootstrapConfig):
    """The model, its loss and the search. `net` is the representation."""

    unroll_steps: int = 5  # of the model, in training
    bootstrap: str = "target"  # returns end in the target network's value, or in that of the search
    reanalyse: float = 0.0  # old frames searched again, for each one collected
    value_coef: float = 0.25  # the value loss's weight, where reward and policy have 1
    consistency_coef: float = 0.0  # that of matching unrolled latents to the real frames'
    latent: int = 64  # the width of the hidden state
    bins: int = 51  # classes of a value or a reward
    value_limit: float = 500.0  # the largest size of either that they reach
    search: SearchConfig = field(default_factory=SearchConfig)
    dynamics: BodyConfig = field(default_factory=BodyConfig)
    prediction: BodyConfig = field(default_factory=BodyConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(1, 100, unroll_steps=self.unroll_steps)
        require_among(("target", "search"), bootstrap=self.bootstrap)
        require_within(0, 1000, reanalyse=self.reanalyse)
        require_within(
            0, math.inf, value_coef=self.value_coef, consistency_coef=self.consistency_coef
        )
        require_within(2, 4096, latent=self.latent, bins=self.bins)
        require_positive(
            value_limit=self.value_limit, **{"search.simulations": self.search.simulations}
        )

    def unused(self) -> dict[str, str]:
        """The keys that have no effect with these settings, and why."""
        keys = {f"search.{key}": why for key, why in self.search.unused().items()}
        if self.bootstrap == "search" and not self.consistency_coef:
            keys |= dict.fromkeys(("target_interval", "tau"), "nothing asks the target network")
        return keys
