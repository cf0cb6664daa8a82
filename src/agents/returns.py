"""Returns and advantages over rollouts of T steps in B envs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from agents.learner import AllReduce, State
from agents.nets.normaliser import Normaliser
from envs.batch import Bools

Values = NDArray[np.floating]


class Transitions(NamedTuple):
    """[T, B] each."""

    reward: Values
    value: Values  # of the frame acted on
    next_value: Values  # of the frame that followed in the same episode, also if it was the last
    terminated: Bools
    truncated: Bools


def advantages(steps: Transitions, *, gamma: float, gae_lambda: float) -> Values:
    """[T, B] generalised advantage estimates (Schulman et al. 2016, eq. 16).

    Termination drops the next value; truncation keeps it and only cuts the trace. With
    `gae_lambda` 1 this is the bootstrapped return less the value.
    """
    result = steps.reward + gamma * np.where(steps.terminated, 0, steps.next_value) - steps.value
    carried = gamma * gae_lambda * ~(steps.terminated | steps.truncated)
    for t in reversed(range(len(result) - 1)):
        result[t] += carried[t] * result[t + 1]
    return result


def explained_variance(value: Values, target: Values) -> float:
    """1 for perfect values and 0 for a constant. Also 0 if the targets do not vary."""
    variance = target.var()
    return float(1 - (target - value).var() / variance) if variance > 0 else 0.0


class ReturnScaler:
    """Divides rewards by the running deviation of the discounted return (Engstrom et al. 2020)."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.gamma, self.returns, self.normaliser = gamma, np.zeros(num_envs), Normaliser(1, 1)

    def scale(self, reward: Values, ended: Bools, all_reduce: AllReduce) -> Values:
        """Learn from a rollout's [T, B] rewards, and return them scaled."""
        seen = np.empty_like(reward)
        for t in range(len(reward)):
            seen[t] = self.gamma * self.returns + reward[t]
            self.returns = np.where(ended[t], 0, seen[t])
        self.normaliser.absorb(
            all_reduce(self.normaliser.measure(torch.from_numpy(seen).view(-1, 1)))
        )
        return reward * self.normaliser.scale.item()

    def state(self) -> State:
        """The returns so far, and their statistics."""
        return {"returns": torch.tensor(self.returns), "moments": self.normaliser.moments}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self.returns = state["returns"].numpy()
        self.normaliser.set_extra_state(state["moments"])
