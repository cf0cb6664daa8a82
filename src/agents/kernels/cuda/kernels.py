"""CUDA's kernels."""

from agents.kernels import plain
from agents.kernels.cuda import attention, layers, linear
from agents.kernels.cuda.segments import DeviceSegments
from agents.kernels.fused import Fused
from agents.kernels.interface import Kernels

KERNELS = Kernels(
    attend=Fused(attention.forward, attention.backward),
    embed=Fused(layers.embed_forward, layers.embed_backward),
    linear=Fused(linear.forward, linear.backward),
    layer_norm=Fused(layers.norm_forward, layers.norm_backward),
    gelu=plain.gelu,
    segments=DeviceSegments,
)
