"""An encoder with a head for each action and one for the value."""

from typing import NamedTuple

from torch import Tensor, nn

from agents.compute import Compute
from agents.distributions import Distribution
from agents.frames import Frames
from agents.nets.config import NetConfig
from agents.nets.heads import head_for
from agents.nets.network import Network, make_encoder
from envs.spaces import Spaces


class Prediction(NamedTuple):
    """What the network makes of B frames."""

    actions: dict[str, Distribution]
    value: Tensor  # [B]


class ActorCritic(Network):
    """With `value_config`, a second encoder serves the value alone."""

    def __init__(
        self,
        spaces: Spaces,
        config: NetConfig,
        value_config: NetConfig | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(spaces, config)
        self.value_config = value_config
        with self.building(seed):
            self.heads = nn.ModuleList(
                head_for(space, self.encoder.width, config) for space in spaces.actions.values()
            )
            self.value_encoder = (
                make_encoder(value_config, spaces, "vf_net") if value_config else None
            )
            self.value = nn.Linear((self.value_encoder or self.encoder).width, 1)
        nn.init.zeros_(self.value.weight)
        nn.init.zeros_(self.value.bias)

    def forward(
        self, frames: Frames[Tensor], compute: Compute, dropout_key: Tensor | None = None
    ) -> Prediction:
        """Only a `dropout_key` turns dropout on."""
        context, encodings = self.encode(frames, compute, dropout_key)
        rows, summary = encodings[0].rows, encodings[-1].summary
        actions = {
            name: head(rows, context, frames.decisions[name])
            for name, head in zip(self.spaces.actions, self.heads, strict=True)
        }
        return Prediction(actions, self.value(summary).squeeze(1))

    def parts(self) -> list[list[nn.Parameter]]:
        """The parameters of each network that learns, and is clipped, by itself."""
        policy = [*self.encoder.parameters(), *self.heads.parameters()]
        if self.value_encoder is None:
            return [[*policy, *self.value.parameters()]]
        return [policy, [*self.value_encoder.parameters(), *self.value.parameters()]]
