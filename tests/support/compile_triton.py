"""Compiles the Triton kernels for a compute capability, with no GPU, and prints their names."""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from agents.kernels.cuda.kernels import KERNELS
from agents.kernels.interface import Activation, Embedding, Norm, Tokens
from support.attention import random_attention, with_gradients

target = GPUTarget("cuda", int(sys.argv[1]), 32)
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )
)
run = triton.JITFunction.run


def compile_only(kernel, *arguments, **options):
    compiled = run(kernel, *arguments, **options | {"warmup": True})
    assert compiled.asm["cubin"]
    print(compiled.name)


triton.JITFunction.run = compile_only
for variant, frames in (("odd_blended_masked", [(40, 2)]), ("buckets", [(5, 5)])):
    with_gradients(KERNELS.attend, *random_attention(variant, frames, 0, KERNELS))
with_gradients(KERNELS.layer_norm, Norm(torch.ones(3, 24), *torch.ones(2, 24)))
tokens = Tokens(torch.ones(3, 5), torch.zeros(3, dtype=torch.int64), *torch.ones(2, 1, 5))
with_gradients(KERNELS.embed, Embedding(torch.ones(1, 5, 32), *torch.ones(3, 1, 32)), tokens)
segments = KERNELS.segments(torch.tensor([2]), 2)
segments.spread(torch.tensor([True]))
with_gradients(lambda x: segments.pick(x.x, segments.rows, segments), Activation(torch.ones(2, 32)))
