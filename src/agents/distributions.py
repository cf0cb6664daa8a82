"""The choices of n actors on one action. Masked options have probability exactly 0."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from agents.kernels.interface import MASKED, Kernels, gumbel_scores, label_log_probs
from agents.segments import Segments


class Distribution(Protocol):
    """Independent choices, one per actor."""

    @property
    def actors(self) -> Segments:
        """By frame."""

    def draw(self, noise: Tensor | None) -> Sequence[Tensor]:
        """[n, ...] each actor's choice, and [n] its log-probability.

        `noise` holds a uniform number in (0, 1) for each option or element. Without it, the choice
        is the likeliest.
        """

    def score(self, choice: Tensor) -> Sequence[Tensor]:
        """[n] each: the log-probability of each actor's choice, and its entropy in nats."""

    def record(self) -> Tensor:
        """The whole distribution, as a capture holds it."""

    def divergence(self, record: Tensor) -> Tensor:
        """[n] the KL divergence from a recorded distribution to this one."""


class Labels(NamedTuple):
    """Every actor has the same options."""

    logits: Tensor  # [n, labels]
    allowed: Tensor | None
    actors: Segments
    kernels: Kernels

    @property
    def log_probs(self) -> Tensor:
        """[n, labels]."""
        return label_log_probs(self.logits, self.allowed)

    def draw(self, noise: Tensor | None) -> Sequence[Tensor]:
        """See `Distribution`."""
        return self.kernels.draw_labels(self.logits, self.allowed, noise)

    def score(self, choice: Tensor) -> Sequence[Tensor]:
        """See `Distribution`."""
        return self.kernels.score_labels(self.logits, self.allowed, choice)

    def record(self) -> Tensor:
        """[n, labels] log-probabilities."""
        return self.log_probs

    def divergence(self, record: Tensor) -> Tensor:
        """See `Distribution`."""
        return (record.exp() * (record - self.log_probs)).sum(1)


class Targets:
    """Each actor has its own number of options, laid out one actor after another."""

    def __init__(
        self, logits: Tensor, allowed: Tensor, options: Segments, actors: Segments
    ) -> None:
        self.logits, self.actors, self.options = logits, actors, options
        self.log_probs = options.log_softmax(logits.where(allowed, MASKED))  # [options]

    def draw(self, noise: Tensor | None) -> Sequence[Tensor]:
        """See `Distribution`."""
        scores, options = gumbel_scores(self.log_probs, noise), self.options
        is_best = scores == options.spread(options.max(scores))
        position = (options.rows - options.spread(options.starts)).float()
        choice = -options.max(torch.where(is_best, -position, MASKED)).long()  # the first of equals
        return choice, self._log_prob(choice)

    def score(self, choice: Tensor) -> Sequence[Tensor]:
        """See `Distribution`."""
        return self._log_prob(choice), -self.options.sum(self.log_probs.exp() * self.log_probs)

    def record(self) -> Tensor:
        """[options] log-probabilities."""
        return self.log_probs

    def divergence(self, record: Tensor) -> Tensor:
        """See `Distribution`."""
        return self.options.sum(record.exp() * (record - self.log_probs))

    def _log_prob(self, choice: Tensor) -> Tensor:
        rows = (self.options.starts + choice).clamp_(max=self.options.size - 1)
        return self.log_probs.index_select(0, rows)


class Gaussian(NamedTuple):
    """Each actor draws a vector of independent normal elements."""

    mean: Tensor  # [n, size]
    log_std: Tensor  # [size]
    actors: Segments

    def draw(self, noise: Tensor | None) -> Sequence[Tensor]:
        """See `Distribution`."""
        choice = self.mean if noise is None else draw_normal(self.mean, self.log_std, noise)
        return choice, self._log_prob(choice)

    def score(self, choice: Tensor) -> Sequence[Tensor]:
        """See `Distribution`."""
        entropy = (self.log_std + math.log(2 * math.pi * math.e) / 2).sum()
        return self._log_prob(choice), entropy.expand(choice.shape[0])

    def record(self) -> Tensor:
        """[n, 2 size] the means, and then the logarithms of the deviations."""
        return torch.cat([self.mean, self.log_std.expand_as(self.mean)], 1)

    def divergence(self, record: Tensor) -> Tensor:
        """See `Distribution`."""
        mean, log_std = record.chunk(2, 1)
        spread = ((2 * log_std).exp() + (mean - self.mean).square()) / (2 * self.log_std).exp()
        return (self.log_std - log_std + (spread - 1) / 2).sum(1)

    def _log_prob(self, choice: Tensor) -> Tensor:
        distances = ((choice - self.mean) / self.log_std.exp()).square()
        return (distances * -0.5 - (self.log_std + math.log(2 * math.pi) / 2)).sum(1)


def draw_normal(mean: Tensor, log_std: Tensor, noise: Tensor) -> Tensor:
    """Normal numbers from uniform ones. Padding holds zeros, and must stay finite."""
    return mean.addcmul(torch.special.ndtri(noise.clamp(min=2.0**-24)), log_std.exp())
