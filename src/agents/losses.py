"""Losses as pure functions. Each is unreduced, so that chunks of a batch add up exactly."""

import torch
from torch import Tensor


def clipped_policy_loss(
    log_ratio: Tensor, advantage: Tensor, *, clip: float, clip_high: float | None = None
) -> Tensor:
    """PPO's policy loss (Schulman et al. 2017, eq. 7).

    Args:
        log_ratio: [n] new less old log-probability of each decision.
        advantage: [n] a constant.
        clip_high: in place of `clip` for ratios above 1 (Yu et al. 2025).
    """
    ratio, high = log_ratio.exp(), 1 + (clip_high or clip)
    # Choosing the side, rather than the larger of two products, keeps an infinite ratio out.
    bounded = torch.where(advantage >= 0, ratio.clamp(max=high), ratio.clamp(min=1 - clip))
    return -advantage * bounded


def value_loss(value: Tensor, target: Tensor, old_value: Tensor, *, clip: float | None) -> Tensor:
    """[B] half the squared error. Moving further than `clip` from `old_value` gains nothing."""
    error = (value - target).square()
    if clip is not None:
        held = old_value + (value - old_value).clamp(-clip, clip)
        error = torch.maximum(error, (held - target).square())
    return 0.5 * error


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """[n] r - 1 - log r: never negative, and KL(old, new) on average over draws from old."""
    return log_ratio.expm1() - log_ratio
