"""Adds up steps into episodes, for training and evaluation alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envs.batch import Bools, Doubles, Ints
from envs.jit import jit
from envs.vector import ALL, Step

Episodes = dict[str, NDArray[Any]]
"""One entry per episode under `return`, `length` and each of the env's own metrics."""
_RESERVED = {
    "length",
    "episodes",
    "cut",
    "draw",
    "return",
    "return_error",
    "return_low",
    "return_high",
}


class EpisodeCounter:
    """The return and length so far of each env's current episode."""

    def __init__(self, num_envs: int) -> None:
        self.returns = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, np.int64)

    def count(self, step: Step, envs: slice = ALL) -> Episodes:
        """Add a step, and return the episodes that it ended, in the order of their envs."""
        returns, lengths = self.returns[envs], self.lengths[envs]
        _add_step(returns, lengths, step.reward, step.idle)
        if step.final is None:
            return {}
        ended = step.ended
        episodes: Episodes = {"return": returns[ended], "length": lengths[ended]} | own(
            step.metrics
        )
        returns[ended], lengths[ended] = 0, 0
        return episodes


@jit
def _add_step(returns: Doubles, lengths: Ints, reward: NDArray[Any], idle: Bools | None) -> None:
    for env in range(len(returns)):
        returns[env] += reward[env]
        lengths[env] += 1 if idle is None else not idle[env]


def own(metrics: Mapping[str, NDArray[Any]]) -> Episodes:
    """An env's own figures, with `env_` before any name that one of ours has."""
    return {f"env_{name}" if name in _RESERVED else name: x for name, x in metrics.items()}


def tabulate(figures: Sequence[Mapping[str, float]]) -> Episodes:
    """The figures of each of some episodes as columns, with NaN where one lacks a figure."""
    names = {name: None for episode in figures for name in episode}
    return {name: np.array([x.get(name, np.nan) for x in figures], float) for name in names}


def join_episodes(parts: Iterable[Episodes]) -> Episodes:
    """All episodes of several parts."""
    columns: dict[str, list[NDArray[Any]]] = {}
    for part in parts:
        for name, values in part.items():
            columns.setdefault(name, []).append(values)
    return {name: np.concatenate(column, dtype=float) for name, column in columns.items()}


def averages(episodes: Episodes) -> dict[str, float]:
    """The mean of each figure over the episodes in which it is finite. NaN marks a missing one."""
    finite = {name: values[np.isfinite(values)] for name, values in episodes.items()}
    return {name: float(values.mean()) for name, values in finite.items() if len(values)}


def training_figures(episodes: Episodes) -> dict[str, float]:
    """How many episodes ended in an update, and their averages."""
    means = {f"episode/{name}": mean for name, mean in averages(episodes).items()}
    return {"episodes": len(episodes.get("return", ())), **means}
