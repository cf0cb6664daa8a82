"""`net=resnet`: residual blocks on an env's images and global features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from agents.kernels.interface import Scaled
from agents.nets.bodies import ResNet
from agents.nets.config import NetConfig
from agents.nets.encoder import Context, Encoder, Encoding
from agents.nets.images import ImageReader, fitting_convolutions
from agents.nets.normaliser import Normaliser
from envs.errors import require, require_within
from envs.spaces import Spaces


class ResNetEncoder(Encoder):
    """An image is brought down to a few cells a side, and then passes `blocks` of convolutions."""

    def __init__(
        self, spaces: Spaces, width: int = 128, blocks: int = 2, channels: int = 32
    ) -> None:
        super().__init__()
        require(not spaces.entities, "net=resnet cannot see this env's entities: use net=roguenet")
        require_within(1, 2048, channels=channels)
        require(
            spaces.images or channels == 32, "channels has no effect, as the env shows no image"
        )
        self.width, self.normaliser = width, Normaliser(1, len(spaces.global_features))
        self._readers = [_reader(shape, blocks, channels) for shape in spaces.images.values()]
        self.readers = nn.ModuleList(self._readers)
        self.body = ResNet(
            len(spaces.global_features) + sum(x.width for x in self._readers), width, blocks
        )

    def forward(self, context: Context) -> Encoding:
        shared = Scaled(
            context.global_features, self.normaliser.mean, self.normaliser.scale
        ).standard()
        seen = [
            reader(x)
            for reader, x in zip(self._readers, context.frames.images.values(), strict=True)
        ]
        return context.per_frame(self.body(torch.cat([shared, *seen], 1)).float())

    def measure(self, context: Context) -> dict[Normaliser, Tensor]:
        images = zip(self._readers, context.frames.images.values(), strict=True)
        measures = {reader.normaliser: reader.measure(image) for reader, image in images}
        return measures | {self.normaliser: self.normaliser.measure(context.global_features)}

    def hidden_matrices(self) -> list[nn.Parameter]:
        return [weight for weight in self.body.blocks.parameters() if weight.dim() == 2]


class _Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.second(self.first(x).relu_()))


def _reader(shape: Sequence[int], blocks: int, channels: int) -> ImageReader:
    plan = [[channels, size, stride] for _, size, stride in fitting_convolutions(max(shape[:2]))]
    reader = ImageReader(NetConfig(kind="cnn", convolutions=plan), shape)
    reader.layers.extend([_Block(channels) for _ in range(blocks)])
    return reader
