"""The CPU's kernels."""

from torch import Tensor

from agents.kernels import plain
from agents.kernels.cpu import attention, dense, layers
from agents.kernels.cpu.segments import HostSegments
from agents.kernels.fused import Fused
from agents.kernels.interface import FeedForward, Kernels, Projection

_PROJECT = Fused(dense.project_forward, dense.backward)
_FEED_FORWARD = Fused(dense.feed_forward, dense.backward)


class _CpuKernels(Kernels):
    def project(self, inputs: Projection) -> Tensor:
        return _PROJECT(inputs) if dense.suits(inputs) else super().project(inputs)

    def feed_forward(self, inputs: FeedForward) -> Tensor:
        return _FEED_FORWARD(inputs) if dense.suits(inputs) else super().feed_forward(inputs)


KERNELS = _CpuKernels(
    attend=Fused(attention.forward, attention.backward),
    embed=Fused(layers.embed_forward, layers.embed_backward),
    linear=plain.linear,
    layer_norm=Fused(layers.norm_forward, layers.norm_backward),
    gelu=Fused(layers.gelu_forward, layers.gelu_backward),
    segments=HostSegments,
)
