"""Heads turn the rows of an encoding into a distribution over each actor's options."""

import math

import torch
from torch import Tensor, nn

from agents.distributions import Gaussian, Labels, Targets
from agents.frames import Decisions
from agents.nets.bodies import orthogonal_layer
from agents.nets.config import NetConfig
from agents.nets.encoder import Context
from agents.ragged import Column
from agents.segments import Pairs, Segments
from envs.spaces import Action, Categorical, Continuous

_QUIET = 0.01  # the gain of a layer whose outputs start near 0


def head_for(space: Action, width: int, config: NetConfig) -> nn.Module:
    """The head for an action."""
    if isinstance(space, Categorical):
        return CategoricalHead(width, len(space.labels))
    if isinstance(space, Continuous):
        return ContinuousHead(width, len(space.low), config.action_std)
    return SelectHead(width, config.d_qk)


def pick(rows: Tensor, context: Context, places: Column[Tensor]) -> tuple[Tensor, Segments]:
    """The rows of some read tokens, and how they fall into frames."""
    by_frame = context.kernels.segments(places.counts, places.values.shape[0])
    return by_frame.pick(rows, places.values, context.read), by_frame


class CategoricalHead(nn.Module):
    """A logit per label, starting near uniform."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.logits = orthogonal_layer(width, labels, _QUIET)

    def forward(self, rows: Tensor, context: Context, decisions: Decisions[Tensor]) -> Labels:
        """The distribution of each actor."""
        x, actors = pick(rows, context, decisions.actors)
        allowed = decisions.allowed and decisions.allowed.values
        return Labels(self.logits(x), allowed, actors, context.kernels)


class ContinuousHead(nn.Module):
    """A mean for each element, and a learned spread that is the same in every frame."""

    def __init__(self, width: int, size: int, spread: float) -> None:
        super().__init__()
        self.mean = orthogonal_layer(width, size, _QUIET)
        self.log_std = nn.Parameter(torch.full((size,), math.log(spread)))

    def forward(self, rows: Tensor, context: Context, decisions: Decisions[Tensor]) -> Gaussian:
        """The distribution of each actor."""
        x, actors = pick(rows, context, decisions.actors)
        return Gaussian(self.mean(x), self.log_std, actors)


class SelectHead(nn.Module):
    """A logit per target: the scaled dot product of the actor's query and the target's key."""

    def __init__(self, width: int, d_qk: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, d_qk), nn.Linear(width, d_qk)

    def forward(self, rows: Tensor, context: Context, decisions: Decisions[Tensor]) -> Targets:
        """The distribution of each actor."""
        assert decisions.targets is not None and decisions.allowed is not None
        asking, actors = pick(rows, context, decisions.actors)
        offered, targets = pick(rows, context, decisions.targets)
        allowed = decisions.allowed.values
        pairs = Pairs(actors, targets, allowed.shape[0])
        products = pairs.of_query(self.query(asking)) * pairs.of_key(self.key(offered))
        return Targets(
            products.sum(1) * self.key.out_features**-0.5, allowed, pairs.by_query, actors
        )
