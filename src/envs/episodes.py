"""Adds up steps into episodes, for training and evaluation alike."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envs.vector import ALL, Step

Episodes = dict[str, NDArray[Any]]
"""One entry per episode under `return`, `length` and each of the env's own metrics."""


class EpisodeCounter:
    """The return and length so far of each env's current episode."""

    def __init__(self, num_envs: int) -> None:
        self.returns = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, np.int64)

    def count(self, step: Step, envs: slice = ALL) -> Episodes:
        """Add a step, and return the episodes that it ended, in the order of their envs."""
        returns, lengths = self.returns[envs], self.lengths[envs]
        returns += step.reward
        lengths += 1
        if step.final is None:
            return {}
        ended = step.ended
        episodes: Episodes = {"return": returns[ended], "length": lengths[ended], **step.metrics}
        returns[ended], lengths[ended] = 0, 0
        return episodes


def join_episodes(parts: Iterable[Episodes]) -> Episodes:
    """All episodes of several parts."""
    columns: dict[str, list[NDArray[Any]]] = {}
    for part in parts:
        for name, values in part.items():
            columns.setdefault(name, []).append(values)
    return {name: np.concatenate(column, dtype=float) for name, column in columns.items()}


def averages(episodes: Episodes) -> dict[str, float]:
    """The mean of each figure over the episodes that have it. NaN marks one that does not."""
    return {name: float(np.nanmean(v)) for name, v in episodes.items() if not np.isnan(v).all()}
