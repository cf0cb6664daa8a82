"""MuZero's three networks: representation, dynamics and prediction."""

from typing import Any

import torch
from torch import Tensor, nn

from agents.compute import Compute
from agents.frames import Frames
from agents.muzero.config import BodyConfig, MuZeroConfig
from agents.muzero.support import centres, unsquash
from agents.nets.bodies import MLP, Body, ResNet
from agents.nets.config import NetConfig
from agents.nets.heads import pick
from agents.nets.network import Network
from envs.batch import Floats
from envs.classes import find_class
from envs.errors import ConfigError
from envs.settings import loose_keywords
from envs.spaces import Categorical, Spaces

RESCALE_FLOOR = 1e-5


class Model(Network):
    """Latents lie in 0..1. Rewards and values come as the logits of classes."""

    centres: Tensor  # [bins]
    one_hot: Tensor  # [actions, actions]

    def __init__(
        self, spaces: Spaces, config: NetConfig, muzero: MuZeroConfig, seed: int = 0
    ) -> None:
        super().__init__(spaces, config)
        self.muzero, (self.action, space) = muzero, next(iter(spaces.actions.items()))
        if not isinstance(space, Categorical):
            raise ConfigError(
                "MuZero imagines frames to come, which have no entities to select: use algo=dqn"
            )
        self.actions, latent = len(space.labels), muzero.latent
        with self.building(seed):
            self.to_latent = nn.Linear(self.encoder.width, latent)
            self.dynamics = _body(muzero.dynamics, latent + self.actions, "muzero.dynamics")
            self.change = nn.Linear(self.dynamics.width, latent)
            self.reward = _blank(self.dynamics.width, muzero.bins)
            self.prediction = _body(muzero.prediction, latent, "muzero.prediction")
            self.policy, self.value = (
                _blank(self.prediction.width, x) for x in (self.actions, muzero.bins)
            )
            self.projection = nn.Linear(latent, latent) if muzero.consistency_coef else None
        bodies = self.dynamics, self.prediction
        self._foreign += [x for x in bodies if type(x) not in (MLP, ResNet)]
        self.register_buffer(
            "centres", torch.from_numpy(centres(muzero.bins, muzero.value_limit)), persistent=False
        )
        self.register_buffer("one_hot", torch.eye(self.actions), persistent=False)

    def represent(
        self, frames: Frames[Tensor], compute: Compute, dropout_key: Tensor | None = None
    ) -> Tensor:
        """[B, latent] from what each frame's one actor sees."""
        context, (encoding,) = self.encode(frames, compute, dropout_key)
        rows = encoding.rows
        if self.spaces.entities:
            rows = pick(rows, context, frames.decisions[self.action].actors)[0]
        return rescale(self.to_latent(rows.float()))

    def advance(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The next latent, and what `reward` reads."""
        hidden = self.dynamics(torch.cat([latent, self.one_hot.index_select(0, action)], 1))
        return rescale(latent + self.change(hidden)), hidden

    def predict(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of the policy and of the value."""
        hidden = self.prediction(latent)
        return self.policy(hidden), self.value(hidden)

    def expected(self, logits: Tensor) -> Floats:
        """[B] the numbers that some logits stand for."""
        return unsquash((logits.detach().softmax(1) @ self.centres).cpu().numpy())

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any) -> None:
        """Only the consistency loss has a projection, so weights may come with or without one."""
        for name in ("weight", "bias"):
            if self.projection is None:
                state.pop(f"{prefix}projection.{name}", None)
            else:
                state.setdefault(f"{prefix}projection.{name}", getattr(self.projection, name))
        super()._load_from_state_dict(state, prefix, *others)

    def hidden_matrices(self) -> list[nn.Parameter]:
        inner = [x for body in (self.dynamics, self.prediction) for x in body.parameters()]
        return super().hidden_matrices() + [x for x in inner if x.dim() == 2]


def rescale(latent: Tensor) -> Tensor:
    """Each row stretched to reach from 0 to 1."""
    shifted = latent - latent.amin(1, keepdim=True)
    return shifted / (shifted.amax(1, keepdim=True) + RESCALE_FLOOR)


def _blank(inputs: int, outputs: int) -> nn.Linear:
    """A layer that starts with no opinion."""
    layer = nn.Linear(inputs, outputs)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def _body(config: BodyConfig, inputs: int, path: str) -> Body:
    expected = "a subclass of agents.nets.bodies.Body"
    cls = find_class(config._target_, f"{path}._target_", expected, lambda x: issubclass(x, Body))
    body: Body = cls(inputs, **loose_keywords(cls, config.kwargs, f"{path}.kwargs", skip=1))
    return body
