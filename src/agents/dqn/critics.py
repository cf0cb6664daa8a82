"""A network as DQN uses it: scores and values as arrays, and the gradient that they lead to."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from agents.descent import Descent
from agents.frames import Frames
from agents.nets.actor_critic import ActorCritic
from agents.nets.quick import QuickNet, QuickTotal, is_quick
from agents.nets.quick_roguenet import QuickRogueNet, has_twin
from agents.ragged import concatenate, slice_frames
from envs.batch import Batch, Floats

_WIDEST = 512  # DQN's batches are small, so torch's own calls weigh more than in PPO


class Outputs(NamedTuple):
    """For B frames."""

    scores: Floats  # flat, for every option
    value: Floats  # [B]


Backward = Callable[[Floats, Floats, np.ndarray], Tensor]  # their gradients and figures, to a total


class Critic(Protocol):
    """Each thread needs its own. `version` must change whenever the weights have."""

    def scores(self, batch: Batch, version: int) -> Floats:
        """For acting."""

    def look(self, frames: Frames[np.ndarray], version: int, /) -> Outputs:
        """Without dropout."""

    def learn(
        self, frames: Frames[np.ndarray], version: int, key: int, /
    ) -> tuple[Outputs, Backward]:
        """With dropout. Nothing else may be called before the function that it returns."""


def critic_for(network: ActorCritic, descent: Descent, rows: int) -> Critic:
    """The quickest for up to `rows` frames at a time."""
    if is_quick(network, descent.compute, _WIDEST):
        return _QuickCritic(network, descent, rows)
    return _PlainCritic(network, descent)


class _PlainCritic:
    def __init__(self, network: ActorCritic, descent: Descent) -> None:
        self._network, self._descent, self._compute = network, descent, descent.compute
        self._twin = QuickRogueNet(network) if has_twin(network, descent.compute) else None

    def scores(self, batch: Batch, version: int) -> Floats:
        frames, loads = self._network.prepare(batch)
        runs = self._compute.fitting(loads)
        pieces = [slice_frames(frames, run) for run in runs] if runs[1:] else [frames]
        return concatenate([self.look(piece, version).scores for piece in pieces])

    def look(self, frames: Frames[np.ndarray], _version: int) -> Outputs:
        if self._twin:
            (scores,), value = self._twin(frames)
            return Outputs(scores.ravel(), value)
        with torch.inference_mode():
            return Outputs(*[x.cpu().numpy() for x in self._forward(frames, None)])

    def learn(
        self, frames: Frames[np.ndarray], _version: int, key: int
    ) -> tuple[Outputs, Backward]:
        with torch.enable_grad():
            outputs = self._forward(frames, np.array(key))

        @torch.enable_grad()
        def backward(d_scores: Floats, d_value: Floats, figures: np.ndarray) -> Tensor:
            *grads, own = self._compute.upload((d_scores, d_value, figures.astype(np.float32)))
            return self._descent.total(outputs[0] @ grads[0] + outputs[1] @ grads[1], own)

        return Outputs(*[x.detach().cpu().numpy() for x in outputs]), backward

    def _forward(self, frames: Frames[np.ndarray], key: np.ndarray | None) -> tuple[Tensor, Tensor]:
        on_device, dropout = self._compute.upload((frames, key))
        actions, value = self._network(on_device, self._compute, dropout)
        (distribution,) = actions.values()
        return distribution.logits.ravel(), value


class _QuickCritic:
    def __init__(self, network: ActorCritic, descent: Descent, rows: int) -> None:
        self._net, self._version = QuickNet(network, rows), -1
        if network is descent.network:
            self._total = QuickTotal(self._net, network, descent.parameters, len(descent.figures))

    def scores(self, batch: Batch, version: int) -> Floats:
        return self._scores(batch.global_features, version)

    def look(self, frames: Frames[np.ndarray], version: int) -> Outputs:
        features = frames.tokens.features
        return Outputs(self._scores(features, version), self._net.value(features))

    def learn(
        self, frames: Frames[np.ndarray], version: int, _key: int
    ) -> tuple[Outputs, Backward]:
        return self.look(frames, version), self._backward

    def _scores(self, features: Floats, version: int) -> Floats:
        if version != self._version:
            self._version = version
            self._net.stacks[0].forget()
        return self._net.actions(features)[0].ravel()

    def _backward(self, d_scores: Floats, d_value: Floats, figures: np.ndarray) -> Tensor:
        return self._total([d_scores.reshape(len(d_value), -1), d_value.reshape(-1, 1)], figures)
