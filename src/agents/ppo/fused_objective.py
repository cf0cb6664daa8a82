"""`objective` and its gradient in one pass on the CPU, in place of a hundred small operations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agents.kernels.fused import Fused, Inputs
from agents.nets.actor_critic import Prediction
from agents.policy import Played, Taken
from agents.ppo.config import PPOConfig
from agents.ppo.objective import FIGURES, Goals, Shares
from envs.batch import Floats, Ints
from envs.jit import array_jit
from envs.trees import tree_map

_POLICY, _VALUE, _ENTROPY, _KL, _CLIPPED = range(len(FIGURES))


def fused_objective(
    config: PPOConfig, new: Prediction, old: Played, goals: Goals[Tensor], shares: Shares[Tensor]
) -> tuple[Tensor, Tensor]:
    """See `objective`."""
    scores = [x for name, own in new.actions.items() for x in own.score(old.taken[name].choice)]
    figures = np.zeros(len(FIGURES))
    loss = _LOSS((new.value, *scores), config, old, goals, shares, figures)
    return loss, torch.from_numpy(figures).float()


def loss_gradients(
    config: PPOConfig, value: Floats, scores: Sequence[Floats],
    taken: Mapping[str, Taken[np.ndarray]], old_value: Floats, goals: Goals[np.ndarray],
    shares: Shares[np.ndarray], *, figures: NDArray[np.float64],
) -> list[Floats]:  # fmt: skip
    """Those of `value`, and of each action's log-probabilities and entropies in `scores`.

    Adds to `figures`.
    """
    frame, decision, bonus = float(shares.frame), float(shares.decision), float(shares.entropy)
    clip = config.clip_coef if config.clip_vloss else np.inf
    grads = [_value_terms(value, goals.value, old_value, clip, frame, config.vf_coef, figures)]
    for i, (old, share) in enumerate(zip(taken.values(), shares.by_action.tolist(), strict=True)):
        known = scores[2 * i], scores[2 * i + 1], old.log_prob, old.counts, goals.advantage
        grads += _policy_terms(*known, config.clip_coef, decision, share, bonus, figures)
    return grads


def _forward(
    inputs: Sequence[Tensor], config: PPOConfig, old: Played, goals: Goals[Tensor],
    shares: Shares[Tensor], figures: NDArray[np.float64],
) -> list[Tensor]:  # fmt: skip
    """The loss, and then its gradient for each input."""
    value, *scores = [x.detach().numpy() for x in inputs]
    known = tree_map(Tensor.numpy, (old.taken, old.value, goals, shares))
    grads = loss_gradients(config, value, scores, *known, figures=figures)
    bonus = shares.entropy.item()
    loss = figures[_POLICY] - bonus * figures[_ENTROPY] + config.vf_coef * figures[_VALUE]
    return [torch.from_numpy(x) for x in (np.array(loss), *grads)]


def _backward(grad: Tensor, saved: Sequence[Tensor], *_: Any) -> Inputs:
    return saved[1:] if grad.item() == 1 else [grad * x for x in saved[1:]]


_LOSS = Fused(_forward, _backward)


@array_jit
def _value_terms(
    value: Floats, target: Floats, old: Floats, clip: float, share: float, coefficient: float,
    figures: NDArray[np.float64],
) -> Floats:  # fmt: skip
    grad = np.empty_like(value)
    for i in range(len(value)):
        error = value[i] - target[i]
        grad[i] = error * share * coefficient
        if abs(value[i] - old[i]) > clip:
            held = old[i] + np.copysign(clip, value[i] - old[i]) - target[i]
            if abs(held) > abs(error):
                error, grad[i] = held, 0
        figures[_VALUE] += 0.5 * error * error * share
    return grad


@array_jit
def _policy_terms(
    log_prob: Floats, entropy: Floats, old: Floats, counts: Ints, advantage: Floats, clip: float,
    share: float, drift_share: float, bonus: float, figures: NDArray[np.float64],
) -> tuple[Floats, Floats]:  # fmt: skip
    d_log_prob, d_entropy, start = np.zeros_like(log_prob), np.zeros_like(entropy), 0
    for frame, count in enumerate(counts):
        for i in range(start, start + count):
            log_ratio, gain = np.float64(log_prob[i] - old[i]), advantage[frame]
            ratio = np.exp(log_ratio)
            bounded = min(ratio, 1 + clip) if gain >= 0 else max(ratio, 1 - clip)
            d_log_prob[i] = -gain * ratio * share if bounded == ratio else 0
            d_entropy[i] = -bonus * share
            figures[_POLICY] -= gain * bounded * share
            figures[_ENTROPY] += entropy[i] * share
            figures[_KL] += (ratio - 1 - log_ratio) * drift_share
            figures[_CLIPPED] += (abs(ratio - 1) > clip) * drift_share
        start += count
    return d_log_prob, d_entropy
