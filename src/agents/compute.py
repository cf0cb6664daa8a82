"""Where and how tensors are worked on: device, precision, cores and graphs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from agents.graphs import Graphed
from agents.kernels import plain
from agents.kernels.fused import kernels_for
from agents.kernels.interface import Kernels
from agents.packet import Packet
from agents.ragged import split_evenly
from agents.team import Team
from envs.trees import tree_map

# Floats of activations, by `Encoder.load`. These fix how sums are grouped, so they must not depend
# on the machine.
_WORTH_SHARING = 1 << 19
_CPU_CHUNK = 1 << 24
_MEMORY_CHUNK = {"cpu": 1 << 26, "cuda": 1 << 30, "mps": 1 << 27}


@dataclass(frozen=True, kw_only=True)
class Compute:
    """The means that a network or learner runs with. The size of the team changes no result."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    team: Team = field(default_factory=Team)
    bf16: bool = False  # for the encoder's matrix products; weights stay in float32
    fused: bool = True  # False runs each kernel's plain twin
    graphs: bool = False  # round sizes up to a few, and on CUDA replay them as graphs

    @cached_property
    def kernels(self) -> Kernels:
        """The kernels to use. With bf16, torch does the products, and on a GPU also GELU."""
        kernels = kernels_for(self.device.type, fused=self.fused)
        if not self.bf16:
            return kernels
        attend, embed, norm = kernels.attend, kernels.embed, kernels.layer_norm
        gelu = kernels.gelu if self.on_numba else plain.PLAIN.gelu
        return Kernels(attend, embed, plain.linear, norm, gelu, kernels.segments)

    @cached_property
    def on_numba(self) -> bool:
        """Whether fused code for the CPU may stand in for plain PyTorch."""
        return self.fused and self.device.type == "cpu"

    def autocast(self) -> AbstractContextManager[Any]:
        """A context in which matrix products have the chosen precision."""
        if not self.bf16:
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def upload(self, tree: Any) -> Any:
        """A tree of arrays as tensors on the device, in one copy."""
        if self.device.type == "cpu" and not self.graphs:
            return tree_map(torch.from_numpy, tree)
        packet = Packet(tree, rounded=self.graphs, pinned=self.device.type == "cuda")
        return packet.open(packet.data.to(self.device, non_blocking=self.device.type == "cuda"))

    def replayed[Result](self, function: Callable[..., Result]) -> Callable[..., Result]:
        """`function`, taking its first argument from the host, and as CUDA graphs if they are on.

        The arguments and the result are trees. The function must not wait for the device.
        """
        if self.graphs and self.device.type == "cuda":
            return Graphed(function, self.device)
        return lambda on_host, *on_device: function(self.upload(on_host), *on_device)

    def lane(self) -> Callable[[], AbstractContextManager[Any]]:
        """Makes contexts whose work on a GPU may overlap that of other lanes."""
        if self.device.type != "cuda":
            return nullcontext
        stream = torch.cuda.Stream(self.device)
        return lambda: torch.cuda.stream(stream)

    def wait(self) -> None:
        """Return once the device has done all that it was given."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    def fitting(self, loads: np.ndarray) -> list[slice]:
        """Cut frames into as few runs as fit in memory."""
        parts = -(-int(loads.sum()) // _MEMORY_CHUNK[self.device.type])
        return split_evenly(loads, parts) if parts > 1 else [slice(0, len(loads))]

    def chunks(self, loads: np.ndarray) -> list[slice]:
        """Cut frames into runs to learn from. On a CPU, they share out evenly and stay in cache."""
        total = int(loads.sum())
        if self.device.type != "cpu" or total < _WORTH_SHARING:
            return self.fitting(loads)
        return split_evenly(loads, max(2, 1 << (total // _CPU_CHUNK).bit_length()))

    def share[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """`Team.map` for a function that returns a tree, which may hold tensors."""
        if not self.team.is_forked:
            return self.team.map(function, items)
        results = self.team.map(lambda item: tree_map(_Packed.of, function(item)), items)
        return [tree_map(_Packed.open, result) for result in results]

    def total[Item](
        self, function: Callable[[Item], Tensor], items: Sequence[Item], waiting: int = 4
    ) -> Tensor:
        """The sum of `function` over the items, always added up in their order.

        Each member of the team holds at most `waiting` results at a time.
        """
        if self.device.type != "cpu":  # one thread keeps a GPU busy
            return reduce(Tensor.add_, map(function, items))
        wave = waiting * self.team.size
        waves = (self.share(function, items[i : i + wave]) for i in range(0, len(items), wave))
        return reduce(Tensor.add_, chain.from_iterable(waves))


class _Packed:
    """A tensor as an array, which pickles fifty times faster."""

    def __init__(self, tensor: Tensor) -> None:
        self.array = tensor.numpy()

    @staticmethod
    def of(leaf: Any) -> Any:
        return _Packed(leaf) if isinstance(leaf, Tensor) else leaf

    @staticmethod
    def open(leaf: Any) -> Any:
        return torch.from_numpy(leaf.array) if isinstance(leaf, _Packed) else leaf
