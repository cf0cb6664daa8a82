"""The contract between envs and everything that steps them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from envs.batch import Actions, Batch, Bools, Ints
from envs.errors import EnvError
from envs.spaces import Spaces
from envs.streams import Keys

ALL = slice(None)
Picture = NDArray[np.uint8]  # [height, width, 3] RGB
Snapshot = dict[str, NDArray[Any]]
"""Numeric arrays with a row per env. One named `X.rows` has as many per env as `X.counts` says."""


class Step(NamedTuple):
    """The outcome of one action in each of B envs, E of which ended their episode."""

    obs: Batch  # where an episode ended, the first frame of the next
    reward: NDArray[np.float64]  # [B] the env's own reward, which scores are made of
    training_reward: NDArray[np.float64]  # [B] what learners maximise: `reward`, unless shaped
    terminated: Bools  # [B] nothing follows
    truncated: Bools  # [B] cut short by a limit; never set together with `terminated`
    final: Batch | None  # the last frames of the E episodes, or None if there are none
    metrics: Mapping[str, NDArray[Any]]  # [E] each, the env's own figures for those episodes
    idle: Bools | None = None  # [B] the env spent this step on a reset, so nothing is to be learned

    @property
    def ended(self) -> Bools:
        """[B] whether the episode is over, for either reason."""
        return self.terminated | self.truncated


class Seats(NamedTuple):
    """Who sits behind each of B envs. The players of a match hold neighbouring envs."""

    match: Ints
    player: Ints
    moves: Bools  # False while a player waits; that frame has no actors


class VecEnv(ABC):
    """Many copies of one env. Each starts its next episode as soon as one ends.

    Methods take `envs`, a slice of whole matches, and their arrays cover that slice alone. The
    arrays that they return are the caller's to keep.
    """

    spaces: Spaces
    num_envs: int
    players: int = 1  # envs per match
    divisible: bool = False  # whether threads, or forked copies, may each step their own slice
    lockstep: bool = False  # whether it can only step all envs at once
    checks_itself: bool = False  # whether it refuses malformed frames before handing them over
    baselines: tuple[str, ...] = ()  # the scripts that `scripted` knows

    @abstractmethod
    def reset(self, seeds: Keys, envs: slice = ALL) -> Batch:
        """Start afresh. An env's future depends only on its own seed and its actions."""

    @abstractmethod
    def step(self, actions: Actions, envs: slice = ALL) -> Step:
        """Apply one decision per actor of the current frames."""

    @abstractmethod
    def observe(self, envs: slice = ALL) -> Batch:
        """The current frames. Changes nothing."""

    def snapshot(self, envs: slice = ALL) -> Snapshot:  # noqa: ARG002
        """A copy of all state, generators included. Without one, a resumed run starts afresh."""
        return {}

    def restore(self, snapshot: Snapshot) -> Bools | None:  # noqa: ARG002
        """Go back to a snapshot of all envs, taken from one built with the same arguments.

        Returns which envs could not, and are at the start of an episode instead, if any.
        """
        return np.ones(self.num_envs, np.bool_)

    def configure(self, settings: Mapping[str, Any]) -> None:
        """Change attributes of every env, as a curriculum does."""
        set_attributes(self, settings)

    def seats(self, envs: slice = ALL) -> Seats:
        """By default every player moves at every step."""
        match, player = np.divmod(np.arange(self.num_envs)[envs], self.players)
        return Seats(match, player, np.ones(len(match), np.bool_))

    def figures(self, envs: slice = ALL) -> Mapping[str, NDArray[Any]]:  # noqa: ARG002
        """What `Step.metrics` would say if the current episodes ended now."""
        return {}

    def scripted(self, name: str, envs: slice = ALL) -> Actions:
        """What one of the `baselines` would do in the current frames. It may read all state."""
        raise NotImplementedError

    def render(self, env: int) -> Picture | None:  # noqa: ARG002
        """A picture of one env, or None if it has none."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release whatever the env holds."""


def set_attributes(env: object, settings: Mapping[str, Any]) -> None:
    """Change attributes, which must exist."""
    for name, value in settings.items():
        if not hasattr(env, name):
            raise EnvError(f"{type(env).__name__} has no attribute {name!r} to change")
        setattr(env, name, value)


def slice_snapshot(snapshot: Snapshot, envs: slice) -> Snapshot:
    """The part of a snapshot that belongs to some envs."""

    def rows(name: str) -> slice:
        if not name.endswith(".rows"):
            return envs
        counts = snapshot[name.removesuffix("rows") + "counts"]
        return slice(counts[: envs.start].sum(), counts[: envs.stop].sum())

    return {name: array[rows(name)] for name, array in snapshot.items()}


def even_slices(count: int, parts: int, players: int = 1) -> list[slice]:
    """`count` envs in near-equal runs of whole matches."""
    bounds = [count // players * i // parts * players for i in range(parts + 1)]
    return [slice(*pair) for pair in pairwise(bounds)]
