"""Two ways to act through a rollout and keep a record of it."""

from typing import Any, Protocol

import numpy as np
import torch

from agents.distributions import draw_normal
from agents.kernels.cpu.labels import draw_rows
from agents.nets.quick import QuickNet, is_quick
from agents.policy import NetworkPolicy, Played, Turn, uniforms
from agents.ragged import concatenate
from envs.batch import Actions, Batch
from envs.spaces import Continuous
from envs.streams import Keys


class Player(Protocol):
    """Acts for a fixed number of envs, while the weights stay as they are."""

    def act(self, batch: Batch, keys: Keys) -> Actions:
        """Draw with one key per frame."""

    def finish(self) -> tuple[list[Played], np.ndarray]:
        """The record of all frames so far, in pieces, and their loads."""


def player_for(policy: NetworkPolicy, size: int) -> Player:
    """The quickest player for batches of `size` frames."""
    if is_quick(policy.network, policy.compute):
        return QuickPlayer(policy, size)
    return NetworkPlayer(policy)


class NetworkPlayer:
    """A `Player` that runs the whole network at every step."""

    def __init__(self, policy: NetworkPolicy) -> None:
        self._policy, self._turns = policy, list[Turn]()

    def act(self, batch: Batch, keys: Keys) -> Actions:
        self._turns.append(self._policy.play(batch, keys))
        return self._turns[-1].actions

    def finish(self) -> tuple[list[Played], np.ndarray]:
        pieces = [piece for turn in self._turns for piece in turn.played]
        return pieces, np.concatenate([turn.loads for turn in self._turns])


class QuickPlayer:
    """A `Player` that only draws. The whole network sees all frames at once at the end."""

    def __init__(self, policy: NetworkPolicy, size: int) -> None:
        self._policy, self._net = policy, QuickNet(policy.network, size)
        self._history: list[tuple[Batch, Actions]] = []

    def act(self, batch: Batch, keys: Keys) -> Actions:
        outputs = self._net.actions(batch.global_features)
        choices, actions = dict[str, Any](), dict[str, Any]()
        for i, (name, space) in enumerate(self._policy.spaces.actions.items()):
            (counts, actors), allowed, _ = batch.choices[name]
            own = outputs[i] if len(actors) == len(counts) else outputs[i][counts > 0]
            noise = uniforms(keys, i, counts, own.shape[1]).reshape(own.shape)
            if isinstance(space, Continuous):
                mean, log_std = torch.from_numpy(own), self._net.log_stds[i].detach()
                choices[name] = draw_normal(mean, log_std, torch.from_numpy(noise)).numpy()
                actions[name] = space.fit(choices[name])
            else:
                choices[name] = actions[name] = draw_rows(own, allowed, noise)[0]
        self._history.append((batch, choices))
        return actions

    def finish(self) -> tuple[list[Played], np.ndarray]:
        return self._policy.review(*concatenate(self._history))
