"""The CPU's kernels."""

from agents.kernels import plain
from agents.kernels.cpu import attention, layers
from agents.kernels.cpu.segments import HostSegments
from agents.kernels.fused import Fused
from agents.kernels.interface import Kernels

KERNELS = Kernels(
    attend=Fused(attention.forward, attention.backward),
    embed=Fused(layers.embed_forward, layers.embed_backward),
    linear=plain.linear,  # MKL is already near the arithmetic limit
    layer_norm=Fused(layers.norm_forward, layers.norm_backward),
    gelu=Fused(layers.gelu_forward, layers.gelu_backward),
    segments=HostSegments,
)
