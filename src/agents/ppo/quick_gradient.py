"""The twin of PPO's gradient for a `QuickNet`, with no autograd: several times faster."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from agents.kernels.cpu.labels import score_rows, score_rows_backward
from agents.nets.actor_critic import ActorCritic
from agents.nets.quick import QuickNet, QuickTotal
from agents.policy import Played, Taken
from agents.ppo.config import PPOConfig
from agents.ppo.fused_objective import loss_gradients
from agents.ppo.objective import FIGURES, Goals, Shares
from envs.batch import Bools, Floats, Ints
from envs.trees import tree_map

# Log-probabilities, entropies, and a function from their gradients to that of the head's outputs.
Scored = tuple[Floats, Floats, Callable[[Floats, Floats], Floats]]


class QuickGradient:
    """For one rollout in which every frame takes every action. Each thread needs its own."""

    def __init__(
        self,
        config: PPOConfig,
        network: ActorCritic,
        parameters: Sequence[Tensor],
        rollout: Played,
        rows: int,
    ) -> None:
        """`parameters` gives the order of the flat gradient, and `rows` the most frames a call."""
        self._config, self._net = config, QuickNet(network, rows)
        self._rollout = tree_map(Tensor.numpy, rollout)
        self._total = QuickTotal(self._net, network, parameters, len(FIGURES))

    def __call__(
        self, frames: Ints, goals: Goals[np.ndarray], shares: Shares[np.ndarray]
    ) -> Tensor:
        """The flat gradient of some frames, followed by their `FIGURES`."""
        (tokens, _, _, decisions, _), all_taken, old_value = self._rollout
        features, taken, scored = tokens.features.take(frames, 0), {}, []
        outputs = self._net.actions(features)
        for (name, old), own, log_std in zip(
            all_taken.items(), outputs, self._net.log_stds, strict=True
        ):
            taken[name] = Taken(*[x.take(frames, 0) for x in old])
            if log_std is None:
                allowed = decisions[name].allowed
                scored.append(
                    _labels(own, allowed and allowed.values.take(frames, 0), taken[name].choice)
                )
            else:
                scored.append(
                    _normal(
                        own, log_std.detach().numpy(), taken[name].choice, self._total.of[log_std]
                    )
                )
        scores, figures = [x for own in scored for x in own[:2]], np.zeros(len(FIGURES))
        known = taken, old_value.take(frames), goals, shares
        d_value, *grads = loss_gradients(
            self._config, self._net.value(features), scores, *known, figures=figures
        )
        d_outputs = [own[2](*grads[2 * i : 2 * i + 2]) for i, own in enumerate(scored)]
        return self._total([*d_outputs, d_value.reshape(-1, 1)], figures)


def _labels(logits: Floats, allowed: Bools | None, choice: Ints) -> Scored:
    log_prob, entropy, *saved = score_rows(logits, allowed, choice)
    return (
        log_prob,
        entropy,
        lambda a, b: score_rows_backward(a, b, entropy, saved[0], saved[1], choice),
    )


@np.errstate(all="ignore")
def _normal(mean: Floats, log_std: Floats, choice: Floats, d_log_std: Floats) -> Scored:
    precision = np.exp(-log_std)
    distance = (choice - mean) * precision
    constant = log_std.sum() + len(log_std) * math.log(2 * math.pi) / 2
    squares = np.square(distance)

    @np.errstate(all="ignore")
    def backward(d_log_prob: Floats, d_entropy: Floats) -> Floats:
        d_log_std[:] = np.einsum("i,ij->j", d_log_prob, squares - 1) + d_entropy.sum()
        d_mean: Floats = d_log_prob[:, None] * distance * precision
        return d_mean

    entropy = np.full(len(mean), constant + len(log_std) / 2, np.float32)
    return (np.einsum("ij->i", squares) * -0.5 - constant).astype(np.float32), entropy, backward
