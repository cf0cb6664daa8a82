"""The CPU's kernels."""

from collections.abc import Sequence
from itertools import chain

from torch import Tensor

from agents.kernels.cpu import attention, dense, labels, layers, wide
from agents.kernels.cpu.segments import HostSegments
from agents.kernels.fused import Fused
from agents.kernels.interface import Finish, Kernels, Layer, Norm

_PROJECT = Fused(dense.project_forward, dense.project_backward)
_FINISH = Fused(dense.finish_forward, dense.finish_backward)
_SCORE_LABELS = Fused(labels.forward, labels.backward)


class _CpuKernels(Kernels):
    def project(self, norm: Norm, layers: Sequence[Layer]) -> Sequence[Tensor]:
        if dense.suits(*[layer.weight for layer in layers]):
            return _PROJECT.several(len(layers), (*norm, *chain(*layers)))
        return super().project(norm, layers)

    def finish(self, inputs: Finish, keep: Tensor | None = None) -> Tensor:
        if keep is None and dense.suits(inputs.up):
            return _FINISH(inputs)
        return super().finish(inputs, keep)

    def draw_labels(
        self, logits: Tensor, allowed: Tensor | None, noise: Tensor | None
    ) -> Sequence[Tensor]:
        return labels.draw(logits, allowed, noise)

    def score_labels(
        self, logits: Tensor, allowed: Tensor | None, choice: Tensor
    ) -> Sequence[Tensor]:
        return _SCORE_LABELS.several(2, (logits,), allowed, choice)


KERNELS = _CpuKernels(
    attend=Fused(attention.forward, attention.backward, reads_bf16=True),
    embed=Fused(layers.embed_forward, layers.embed_backward),
    linear=wide.linear,
    layer_norm=Fused(layers.norm_forward, layers.norm_backward, reads_bf16=True),
    gelu=Fused(layers.gelu_forward, layers.gelu_backward, reads_bf16=True),
    segments=HostSegments,
)
