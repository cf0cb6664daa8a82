"""Random inputs for the attention kernels."""

import torch

from agents.kernels.interface import Attention, Pattern, Terms
from agents.segments import Pairs
from envs.trees import tree_map

# heads, head width, key terms (0 for no tables), value terms, gate, visibility and dropout
VARIANTS = {
    "bare": (2, 8, 0, 0, False, False),
    "buckets": (2, 8, 1, 1, True, False),
    "odd_blended_masked": (3, 5, 4, 8, True, True),
    "one_head_ungated": (1, 4, 2, 1, False, True),
}


def random_attention(variant, frames, seed, kernels, device="cpu", padding=0):
    """`frames` holds each frame's numbers of keys and of queries."""
    heads, width, key_terms, value_terms, gated, masked = VARIANTS[variant]
    generator = torch.Generator().manual_seed(seed)
    keys = torch.tensor([k for k, _ in frames])
    queries = torch.tensor([min(k, q) for k, q in frames])
    n, q, p = (int(counts.sum()) + padding for counts in (keys, queries, keys * queries))
    pairs = Pairs(kernels.segments(queries.to(device), q), kernels.segments(keys.to(device), n), p)

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(device)

    def terms(count, rows):
        index = torch.randint(rows, (p, count), generator=generator, dtype=torch.int32)
        return Terms(index.to(device), normal(p, count) if count > 1 else None)

    key, value, gate = normal(n, (2 * heads + 1) * width).split([heads * width] * 2 + [width], 1)
    inputs, pattern = Attention(normal(q, heads * width), key, value), Pattern(heads, pairs)
    if key_terms:
        tables = normal(7, width), normal(11, width)
        inputs = Attention(*inputs[:3], *tables, gate if gated else None)
        pattern = Pattern(heads, pairs, terms(key_terms, 7), terms(value_terms, 11))
    if masked:
        is_last = pairs.by_query.rows + 1 == pairs.by_query.spread(pairs.by_query.bounds[1:])
        keep = (normal(p, heads) > -0.5) * 1.4
        pattern = pattern._replace(allowed=(normal(p) > 0) | is_last, keep=keep)
    return inputs, pattern


def with_gradients(function, inputs, *constants):
    """The output, and the gradient of each input under a fixed random weighting of it."""
    inputs = tree_map(lambda x: x.detach().requires_grad_(), inputs)
    output = function(inputs, *constants)
    weighting = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    wanted = [x for x in inputs if x is not None]
    return output, *torch.autograd.grad(output, wanted, weighting.to(output.device))
