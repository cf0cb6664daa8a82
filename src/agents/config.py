"""Settings that learners share."""

import math
from dataclasses import dataclass

from envs.errors import require, require_among, require_positive, require_within
from envs.settings import Auto


@dataclass(kw_only=True)
class OptimConfig:
    """How gradients become steps."""

    kind: str = "adamw"  # or muon, which takes over the blocks' matrices
    lr: float = 0.001  # AdamW's learning rate
    muon_lr: float = 0.01  # for the matrices that Muon trains
    weight_decay: float = 0.0  # decoupled, on all parameters
    anneal_lr: bool = True  # linearly to 0 over the run
    lr_warmup_steps: int | None = None  # frames over which the rate first rises from 0
    bs: int = 1024  # frames a step; a rollout is cut into near-equal batches of at most this
    micro_bs: int | None = None  # most frames in one pass; changes only rounding
    update_epochs: int = 3  # passes over each rollout
    max_grad_norm: float = 2.0  # a longer gradient is scaled down to this

    def __post_init__(self) -> None:
        require_among(("adamw", "muon"), kind=self.kind)
        require_within(
            0, math.inf, lr=self.lr, muon_lr=self.muon_lr, weight_decay=self.weight_decay
        )
        require_positive(bs=self.bs, micro_bs=self.micro_bs, update_epochs=self.update_epochs)
        require_positive(max_grad_norm=self.max_grad_norm, lr_warmup_steps=self.lr_warmup_steps)
        require(
            (self.micro_bs or 0) <= self.bs, f"micro_bs={self.micro_bs} cannot exceed bs={self.bs}"
        )

    def unused(self) -> dict[str, str]:
        """The keys that have no effect with these settings, and why."""
        return {} if self.kind == "muon" else {"muon_lr": "the optimiser is not muon"}


@dataclass(kw_only=True)
class RolloutConfig:
    """How experience is collected."""

    num_envs: int = 128  # copies of the env
    steps: int = 16  # per env between updates
    groups: int | Auto = "auto"  # slices of the envs that cores play at the same time
    processes: int | Auto = "auto"  # workers that step the envs, or 1 for none; changes no result

    @property
    def frames(self) -> int:
        """Frames in one rollout."""
        return self.num_envs * self.steps

    def __post_init__(self) -> None:
        require_within(1, 1 << 20, num_envs=self.num_envs, steps=self.steps)
        require_within(1, self.num_envs, groups=None if self.groups == "auto" else self.groups)
        processes = None if self.processes == "auto" else self.processes
        require_within(1, min(self.num_envs, 1024), processes=processes)
        require(self.frames <= 1 << 26, f"num_envs times steps must be at most {1 << 26:,}")


@dataclass(kw_only=True)
class SelfPlayConfig:
    """Whom the policy meets in an env of several players, besides itself."""

    past_share: float = 0.3  # of the matches have a past policy in one seat
    pool: int = 16  # past policies to draw from
    interval: int = 10  # updates after which one is added, and the next is drawn

    def __post_init__(self) -> None:
        require_within(0, 1, past_share=self.past_share)
        require_within(1, 1000, pool=self.pool)
        require_positive(interval=self.interval)
