"""Heads turn the rows of an encoding into a distribution over each actor's options."""

from torch import Tensor, nn

from agents.distributions import Labels, Targets
from agents.frames import Decisions
from agents.ragged import Column
from agents.segments import Pairs, Segments
from envs.spaces import Action, Categorical


def head_for(space: Action, width: int, d_qk: int) -> nn.Module:
    """The head for an action."""
    if isinstance(space, Categorical):
        return CategoricalHead(width, len(space.labels))
    return SelectHead(width, d_qk)


def _pick(rows: Tensor, read: Segments, places: Column[Tensor]) -> tuple[Tensor, Segments]:
    by_frame = type(read)(places.counts, len(places.values))
    return by_frame.pick(rows, places.values, read), by_frame


class CategoricalHead(nn.Module):
    """A logit per label, starting near uniform."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.logits = nn.Linear(width, labels)
        nn.init.orthogonal_(self.logits.weight, gain=0.01)
        nn.init.zeros_(self.logits.bias)

    def forward(self, rows: Tensor, read: Segments, decisions: Decisions[Tensor]) -> Labels:
        """The distribution of each actor."""
        x, actors = _pick(rows, read, decisions.actors)
        return Labels(self.logits(x), decisions.allowed and decisions.allowed.values, actors)


class SelectHead(nn.Module):
    """A logit per target: the scaled dot product of the actor's query and the target's key."""

    def __init__(self, width: int, d_qk: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(width, d_qk), nn.Linear(width, d_qk)

    def forward(self, rows: Tensor, read: Segments, decisions: Decisions[Tensor]) -> Targets:
        """The distribution of each actor."""
        assert decisions.targets is not None and decisions.allowed is not None
        asking, actors = _pick(rows, read, decisions.actors)
        offered, targets = _pick(rows, read, decisions.targets)
        allowed = decisions.allowed.values
        pairs = Pairs(actors, targets, len(allowed))
        products = pairs.of_query(self.query(asking)) * pairs.of_key(self.key(offered))
        return Targets(
            products.sum(1) * self.key.out_features**-0.5, allowed, pairs.by_query, actors
        )
