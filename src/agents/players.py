"""Two ways to act through a rollout and keep a record of it."""

from typing import Any, Protocol

import numpy as np
import torch

from agents.distributions import draw_normal
from agents.kernels.cpu import perceptron
from agents.kernels.cpu.labels import draw_rows
from agents.kernels.interface import Layer, Scaled
from agents.nets.flat import FlatNet
from agents.nets.heads import ContinuousHead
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
    encoder, spaces = policy.network.encoder, policy.spaces
    compute = policy.compute
    is_plain = compute.on_numba and not (
        compute.graphs or compute.bf16 or spaces.entities or spaces.images
    )
    if is_plain and isinstance(encoder, FlatNet) and perceptron.suits(encoder.stack):
        return FlatPlayer(policy, encoder, size)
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


class FlatPlayer:
    """A `Player` for a small MLP on a plain vector, whose arithmetic costs less than calling torch.

    It only draws. The whole network sees all frames at once at the end.
    """

    @torch.no_grad()
    def __init__(self, policy: NetworkPolicy, encoder: FlatNet, size: int) -> None:
        self._policy = policy
        self._heads: list[Any] = list(policy.network.heads)
        layers = [x.mean if isinstance(x, ContinuousHead) else x.logits for x in self._heads]
        self._stops = np.cumsum([0, *[layer.out_features for layer in layers]]).tolist()
        mean, scale = encoder.normaliser.mean, encoder.normaliser.scale
        self._outputs = perceptron.Bound(
            Scaled(torch.empty(size, mean.shape[1]), mean, scale),
            encoder.stack,
            concatenate([Layer(layer.weight, layer.bias) for layer in layers]),
            encoder.config.activation == "tanh",
        )
        self._history: list[tuple[Batch, Actions]] = []

    def act(self, batch: Batch, keys: Keys) -> Actions:
        outputs = self._outputs(batch.global_features)
        choices, actions = dict[str, Any](), dict[str, Any]()
        for i, (name, space) in enumerate(self._policy.spaces.actions.items()):
            (counts, actors), allowed, _ = batch.choices[name]
            own = outputs if len(actors) == len(outputs) else outputs[counts > 0]
            own = own[:, self._stops[i] : self._stops[i + 1]].copy()
            noise = uniforms(keys, i, counts, own.shape[1]).reshape(own.shape)
            if isinstance(space, Continuous):
                mean, log_std = torch.from_numpy(own), self._heads[i].log_std.detach()
                choices[name] = draw_normal(mean, log_std, torch.from_numpy(noise)).numpy()
                actions[name] = space.fit(choices[name])
            else:
                choices[name] = actions[name] = draw_rows(own, allowed, noise)[0]
        self._history.append((batch, choices))
        return actions

    def finish(self) -> tuple[list[Played], np.ndarray]:
        return self._policy.review(*concatenate(self._history))
