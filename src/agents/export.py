"""A policy as an ONNX graph that takes one frame, with any number of entities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agents.compute import Compute
from agents.distributions import Gaussian
from agents.frames import Decisions, Frames, TokenRows
from agents.kernels.interface import Kernels
from agents.kernels.plain import PLAIN
from agents.nets.actor_critic import ActorCritic
from agents.ragged import Column
from agents.segments import Segments
from envs.spaces import Categorical, Continuous, SelectEntity, Spaces

Input = tuple[torch.dtype, tuple[int | str, ...]]  # a name stands for a size that may vary


def inputs_of(spaces: Spaces) -> dict[str, Input]:
    """The graph's inputs. docs/policies.md describes them."""
    inputs: dict[str, Input] = {}
    for kind, (name, features) in enumerate(spaces.entities.items()):
        inputs[f"entities.{name}"] = torch.float32, (f"count{kind}", len(features))
    if spaces.entities:
        inputs["hidden"] = torch.int64, ("hidden",)
    if spaces.global_features:
        inputs["global_features"] = torch.float32, (len(spaces.global_features),)
    inputs |= {f"images.{k}": (torch.float32, tuple(shape)) for k, shape in spaces.images.items()}
    for i, (name, space) in enumerate(spaces.actions.items()):
        actors = () if space.is_global else (f"actors{i}",)
        if actors:
            inputs[f"{name}.actors"] = torch.int64, actors
        if isinstance(space, SelectEntity):
            inputs[f"{name}.targets"] = torch.int64, (f"targets{i}",)
            inputs[f"{name}.allowed"] = torch.bool, (*actors, f"targets{i}")
        elif isinstance(space, Categorical):
            inputs[f"{name}.allowed"] = torch.bool, (*actors, len(space.labels))
    return inputs


def export(network: ActorCritic, path: Path) -> None:
    """Write the graph, with the weights and normalisers inside."""
    inputs = inputs_of(network.spaces)
    names = dict.fromkeys(x for _, shape in inputs.values() for x in shape if isinstance(x, str))
    sizes = {name: 11 + 2 * i for i, name in enumerate(names)}  # unlike each other, and all others
    examples = [
        torch.zeros([sizes[x] if isinstance(x, str) else x for x in shape], dtype=dtype)
        for dtype, shape in inputs.values()
    ]
    dynamic = [{i: x for i, x in enumerate(shape) if x in sizes} for _, shape in inputs.values()]
    program = torch.onnx.export(
        _OneFrame(network, list(inputs)).eval(),
        (examples,),
        input_names=list(inputs),
        output_names=[f"{name}.{_output(space)}" for name, space in network.spaces.actions.items()],
        dynamic_shapes=(dynamic,),
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    program.save(path, external_data=False)


def _output(space: object) -> str:
    return "action" if isinstance(space, Continuous) else "probabilities"


class _Segments(Segments):
    """For one frame without padding, and without the operations that ONNX lacks."""

    @cached_property
    def owner(self) -> Tensor:
        ends = self.bounds[1:]
        marks = ends.new_zeros(self.size + 1).scatter_add(0, ends, torch.ones_like(ends))
        return marks.cumsum(0)[: self.size]

    def pick(self, values: Tensor, positions: Tensor, within: Segments) -> Tensor:  # noqa: ARG002
        return values.index_select(0, positions)

    def order(self, keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:  # noqa: ARG002
        return self.rows, self.rows  # the graph takes entities type by type

    def masked(self, values: Tensor) -> Tensor:
        return values


class _Compute(Compute):
    @cached_property
    def kernels(self) -> Kernels:
        return replace(PLAIN, segments=_Segments)


class _OneFrame(nn.Module):
    """Lays out a frame as `frames_of` does, but reads only the tokens that actions need."""

    def __init__(self, network: ActorCritic, names: Sequence[str]) -> None:
        super().__init__()
        self.network, self._names, self._compute = network, names, _Compute(fused=False)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        given, spaces = dict(zip(self._names, tensors, strict=True)), self.network.spaces
        distributions = self.network(_frames(spaces, given), self._compute).actions
        outputs = []
        for name, space in spaces.actions.items():
            own: Any = distributions[name]
            if isinstance(space, Continuous) and isinstance(own, Gaussian):
                low, high, centre, reach = torch.from_numpy(np.array(space.layout))
                result = (centre + reach * own.mean).maximum(low).minimum(high)
                outputs.append(result[0] if space.is_global else result)
            else:
                outputs.append(own.log_probs.exp().reshape(given[f"{name}.allowed"].shape))
        return outputs


def _count(size: Any) -> Tensor:
    return torch.full((1,), size, dtype=torch.int64)


def _tokens(spaces: Spaces, given: Mapping[str, Tensor]) -> TokenRows[Tensor]:
    blocks = [given[f"entities.{name}"] for name in spaces.entities]
    blocks += [torch.zeros(1, 0)] * spaces.has_global_action
    features = torch.cat(
        [
            F.pad(x, (0, spaces.width - x.shape[1]))
            if x.shape[1]
            else x.new_zeros(x.shape[0], spaces.width)
            for x in blocks
        ]
    )
    count, visible = features.shape[0], None
    kinds = torch.cat([torch.full((x.shape[0],), kind) for kind, x in enumerate(blocks)])
    if spaces.global_features:
        shared = given["global_features"].expand(count, -1)
        features = torch.cat([features, shared], 1) if spaces.width else shared
    if spaces.entities:
        hidden = given["hidden"]
        visible = torch.zeros_like(kinds).scatter_add(0, hidden, torch.ones_like(hidden)) == 0
    return TokenRows(_count(count), features, kinds, visible)


def _frames(spaces: Spaces, given: Mapping[str, Tensor]) -> Frames[Tensor]:
    tokens, read, decisions = _tokens(spaces, given), list[Tensor](), {}

    def places(positions: Tensor) -> Column[Tensor]:
        start, count = sum(x.shape[0] for x in read), positions.shape[0]
        read.append(positions)
        return Column(_count(count), torch.arange(count) + start)

    for name, space in spaces.actions.items():
        actors = places(tokens.counts - 1 if space.is_global else given[f"{name}.actors"])
        allowed = given.get(f"{name}.allowed")
        if allowed is None:
            decisions[name] = Decisions(actors, None, None)
        elif isinstance(space, SelectEntity):
            targets, flat = places(given[f"{name}.targets"]), allowed.flatten()
            decisions[name] = Decisions(actors, targets, Column(_count(flat.shape[0]), flat))
        else:
            mask = allowed[None] if space.is_global else allowed
            decisions[name] = Decisions(actors, None, Column(actors.counts, mask))
    positions, count = torch.cat(read if spaces.entities else read[:1]), tokens.kinds.shape[0]
    if not spaces.entities:  # all actions read the one token
        decisions = {
            k: x._replace(actors=Column(_count(1), _count(0))) for k, x in decisions.items()
        }
    sizes = {"tokens": count * count, "read": positions.shape[0] * count}
    pairs = {who: Column(_count(size), torch.zeros(size, 0)) for who, size in sizes.items()}
    images = {name: given[f"images.{name}"][None] for name in spaces.images}
    return Frames(tokens, Column(_count(positions.shape[0]), positions), pairs, decisions, images)
