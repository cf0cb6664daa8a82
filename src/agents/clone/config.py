"""The settings of behavioural cloning."""

from dataclasses import dataclass

from envs.errors import require_among, require_positive, require_within


@dataclass(kw_only=True)
class CloneConfig:
    """What to imitate, and for how long."""

    capture: str  # its folder, or a run that recorded its training
    epochs: int = 10  # passes over it, which are the run's budget
    loss: str = "actions"  # their likelihood, or logits: the KL from recorded distributions
    holdout: float = 0.1  # the share of its episodes or envs that is only scored

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs)
        require_among(("actions", "logits"), loss=self.loss)
        require_within(0, 0.9, holdout=self.holdout)
