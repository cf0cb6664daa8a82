"""The choices of n actors on one action. Masked options have probability exactly 0."""

from typing import Protocol

import torch
from torch import Tensor

from agents.segments import Segments

_MASKED = -1e30  # finite, so that 0 times it is 0 and a row of padding gives no NaN


class Distribution(Protocol):
    """Independent choices, one per actor."""

    actors: Segments  # by frame

    def choose(self, noise: Tensor | None) -> Tensor:
        """[n] a draw, given a uniform number in (0, 1) for each option, or else the likeliest."""

    def log_prob(self, choice: Tensor) -> Tensor:
        """[n] the log-probability of each actor's choice."""

    def entropy(self) -> Tensor:
        """[n] in nats."""


def _scores(log_probs: Tensor, noise: Tensor | None) -> Tensor:
    """Scores whose largest is a fair draw (the Gumbel-max trick)."""
    return log_probs if noise is None else log_probs - noise.log().neg_().log_()


class Labels:
    """Every actor has the same options."""

    def __init__(self, logits: Tensor, allowed: Tensor | None, actors: Segments) -> None:
        self.actors = actors
        logits = logits if allowed is None else logits.where(allowed, _MASKED)
        self.log_probs = logits.log_softmax(1)  # [n, labels]

    def choose(self, noise: Tensor | None) -> Tensor:
        """See `Distribution`."""
        return _scores(self.log_probs, noise).argmax(1)

    def log_prob(self, choice: Tensor) -> Tensor:
        """See `Distribution`."""
        return self.log_probs.gather(1, choice[:, None]).squeeze(1)

    def entropy(self) -> Tensor:
        """See `Distribution`."""
        return -(self.log_probs.exp() * self.log_probs).sum(1)


class Targets:
    """Each actor has its own number of options, laid out one actor after another."""

    def __init__(
        self, logits: Tensor, allowed: Tensor, options: Segments, actors: Segments
    ) -> None:
        self.actors, self.options = actors, options
        self.log_probs = options.log_softmax(logits.where(allowed, _MASKED))  # [options]

    def choose(self, noise: Tensor | None) -> Tensor:
        """See `Distribution`."""
        scores, options = _scores(self.log_probs, noise), self.options
        is_best = scores == options.spread(options.max(scores))
        position = (options.rows - options.spread(options.starts)).float()
        return -options.max(torch.where(is_best, -position, _MASKED)).long()  # the first of equals

    def log_prob(self, choice: Tensor) -> Tensor:
        """See `Distribution`."""
        rows = (self.options.starts + choice).clamp_(max=self.options.size - 1)
        return self.log_probs.index_select(0, rows)

    def entropy(self) -> Tensor:
        """See `Distribution`."""
        return -self.options.sum(self.log_probs.exp() * self.log_probs)
