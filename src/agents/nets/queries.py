"""The tokens that a block computes. It always reads all of them."""

from functools import cached_property

from torch import Tensor

from agents.nets.encoder import Context
from agents.segments import Pairs


class Queries:
    """All tokens, if `who` is "tokens", or the read ones, if it is "read"."""

    def __init__(self, who: str, context: Context) -> None:
        self.who, self.context, self.everyone = who, context, who == "tokens"
        self.by_frame = context.tokens if self.everyone else context.read

    @cached_property
    def pairs(self) -> Pairs:
        """Each query with each token of its frame."""
        size = self.context.frames.pairs[self.who].values.shape[0]
        return Pairs(self.by_frame, self.context.tokens, size)

    def of(self, values: Tensor) -> Tensor:
        """[tokens, ...] to [queries, ...]."""
        return values if self.everyone else self.context.at_read(values)

    def by_pair(self, values: Tensor) -> Tensor:
        """[tokens, ...] to [pairs, ...]: the value of each pair's query."""
        return self.pairs.of_query(self.of(values))
