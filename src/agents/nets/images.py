"""Turns an image into a vector."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from agents.nets.config import NetConfig
from agents.nets.normaliser import Normaliser
from envs.errors import require

_LARGE = [[32, 8, 4], [64, 4, 2], [64, 3, 2]]  # for sides from 64 on, after Mnih et al. 2015
_LAST_SIDE = 8
_MEASURED_PIXELS = 1 << 16


class ImageReader(nn.Module):
    """Standardises each channel, and for `net=cnn` applies convolutions with ReLU."""

    def __init__(self, config: NetConfig, shape: Sequence[int]) -> None:
        super().__init__()
        height, width, channels = shape
        self.normaliser, self.layers = Normaliser(1, channels), nn.Sequential()
        self.width = self.load = height * width * channels
        plan = (
            config.convolutions
            if config.convolutions is not None
            else fitting_convolutions(max(height, width))
        )
        for outputs, size, stride in plan if config.kind == "cnn" else ():
            require(
                size // 2 <= max(height, width),
                f"net.convolutions: size {size} reaches past an image of {height} by {width}",
            )
            layer = nn.Conv2d(channels, outputs, size, stride, padding=size // 2)
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            self.layers.extend([layer, nn.ReLU(inplace=True)])
            height, width = ((side - size % 2) // stride + 1 for side in (height, width))
            channels, self.width = outputs, height * width * outputs
            self.load += 4 * self.width

    def forward(self, image: Tensor) -> Tensor:
        """[B, height, width, channels] to [B, self.width]."""
        # Along whole rows, since torch is slow over a last axis of a few channels.
        mean, scale = (
            x.repeat(1, image.shape[2]) for x in (self.normaliser.mean, self.normaliser.scale)
        )
        standard = torch.sub(image.flatten(2), mean).mul_(scale).view(image.shape)
        result: Tensor = self.layers(standard.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
        return result

    def measure(self, image: Tensor) -> Tensor:
        """What the normaliser would learn from pixels spread over all places and frames."""
        pixels = image.flatten(0, 2)
        stride = len(pixels) // _MEASURED_PIXELS + 1
        while math.gcd(stride, image.shape[1] * image.shape[2]) > 1:
            stride += 1
        return self.normaliser.measure(pixels[::stride])


def fitting_convolutions(side: int) -> list[list[int]]:
    """Layers that bring an image down to a few cells a side."""
    plan, side = (list(_LARGE), side // 16) if side >= 64 else ([[16, 3, 1]], side)
    while side > _LAST_SIDE:
        plan, side = [*plan, [min(2 * plan[-1][0], 64), 3, 2]], (side + 1) // 2
    return plan
