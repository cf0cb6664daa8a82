"""What each method makes of rewards, and the loss that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.grpo.config import GRPOConfig
from agents.grpo.replies import Reply, Scores
from agents.losses import approximate_kl, clipped_policy_loss, value_loss
from agents.returns import Transitions, Values, advantages

FIGURES = (
    *("loss/total", "loss/policy", "loss/entropy"),
    *("ppo/kl", "ppo/clip_fraction", "grpo/kl", "loss/value"),
)


class Lesson(NamedTuple):
    """A reply to learn from. Arrays have a number for each of its decisions."""

    reply: Reply
    advantage: Values
    value: Values  # the target of a value head
    reference: Values  # log-probabilities under the first weights
    weight: float = 1.0  # of each decision in its batch's loss


def group_advantages(rewards: Values, method: str) -> Values:
    """[groups, G] how much better each game went than the others of its group.

    GRPO (Shao et al. 2024) and DAPO (Yu et al. 2025) divide by the group's deviation, and Dr. GRPO
    (Liu et al. 2025) does not. RLOO (Ahmadian et al. 2024) leaves a game out of its own baseline.
    """
    rewards = rewards - rewards[:, :1]  # so that equal ones give exactly 0
    centred: Values = rewards - rewards.mean(1, keepdims=True)
    if method == "rloo":
        centred *= rewards.shape[1] / (rewards.shape[1] - 1)
    elif method != "dr_grpo":
        centred /= rewards.std(1, ddof=1)[:, None] + 1e-4
    return centred


def token_advantages(values: Values, reward: float, gae_lambda: float) -> Values:
    """[decisions] for PPO: undiscounted estimates along one game, which pays at its end."""
    is_last = (np.arange(len(values)) == len(values) - 1)[:, None]
    value = values[:, None]
    steps = Transitions(reward * is_last, value, np.roll(value, -1), is_last, is_last & False)
    return advantages(steps, gamma=1.0, gae_lambda=gae_lambda)[:, 0]


def weights(counts: Sequence[int], config: GRPOConfig) -> Values:
    """[games] what a decision counts for in a batch, given how many each game has."""
    own = np.maximum(counts, 1.0)
    match config.method:
        case "dapo":
            return np.full_like(own, 1 / max(sum(counts), 1))
        case "dr_grpo":
            return np.full_like(own, 1 / (len(own) * config.max_new_tokens))
        case "rloo":  # a game is one action, whose log-probability is a sum
            return np.full_like(own, 1 / len(own))
    return 1 / (len(own) * own)  # type: ignore[no-any-return]


def objective(config: GRPOConfig, new: Scores, lessons: Sequence[Lesson]) -> tuple[Tensor, Tensor]:
    """The loss of some lessons, and the sums of the other `FIGURES` over their decisions."""
    columns = [np.broadcast_arrays(x.reply.log_probs, x.reply.values, *x[1:]) for x in lessons]
    table = torch.from_numpy(np.concatenate(columns, axis=1)).to(new.log_prob)
    old, old_value, advantage, target, reference, weight = table
    log_ratio, low, high = new.log_prob - old, config.clip_low, config.upper_clip
    policy = clipped_policy_loss(log_ratio, advantage, clip=low, clip_high=high)
    distance = approximate_kl(reference - new.log_prob)
    pull = distance * log_ratio.exp() if config.unbiased_kl else distance
    value = value_loss(new.value, target, old_value, clip=None)
    loss = policy + config.vf_coef * value + (config.pull * pull if config.pull else 0)
    change = log_ratio.expm1()
    clipped = (change < -low) | (change > high)
    figures = policy, new.entropy, approximate_kl(log_ratio), clipped, distance, value
    return (loss * weight).sum(), torch.stack(figures).detach().sum(1)


def imitation(new: Scores, lessons: Sequence[Lesson]) -> tuple[Tensor, Tensor]:
    """The negative log-likelihood of some lessons of one weight, and no other figures."""
    return -new.log_prob.sum() * lessons[0].weight, new.entropy[:0]
