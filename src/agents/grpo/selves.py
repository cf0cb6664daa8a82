"""Earlier weights of a model: its first, as the reference, and a pool of past selves as rivals."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import numpy as np
from torch import Tensor

from agents.config import SelfPlayConfig
from agents.grpo.games import Rival
from agents.league import pool_of
from agents.learner import State
from agents.memory import total_memory
from envs.errors import require
from envs.streams import Keys, to_unit

_FIRST, _PAST = "reference", "past-"


class Selves:
    """They take turns in the one model, so with LoRA each costs only its adapters."""

    def __init__(self, weights: Tensor, config: SelfPlayConfig | None, seed: int) -> None:
        """`weights` is the flat buffer of all that learns."""
        self._weights, self._seed = weights, seed
        self._config = config if config and config.past_share else None
        self._kept: dict[str, Tensor] = {}
        self._challenger = ""
        most = total_memory() // (2 * weights.nbytes)
        require(
            not self._config or self._config.pool <= most,
            f"memory has room for {most} past selves: lower self_play.pool, or use LoRA",
        )

    def prepare(self, update: int, *, keeps_first: bool) -> None:
        """Call this before each update."""
        if keeps_first and _FIRST not in self._kept:
            self._kept[_FIRST] = self._weights.to("cpu", copy=True)
        if not self._config:
            return
        if update % self._config.interval == 0:
            self._kept[f"{_PAST}{update}"] = self._weights.to("cpu", copy=True)
        past = {int(name.removeprefix(_PAST)) for name in self._kept if name != _FIRST}
        pool, challenger = pool_of(past, self._config, self._seed)
        for old in past - set(pool):
            del self._kept[f"{_PAST}{old}"]
        self._challenger = f"{_PAST}{challenger}"

    def rival(self, keys: Keys) -> Rival:
        """Which games meet a past self, given the key of each."""
        if not self._config:
            return Rival()
        games = np.flatnonzero(to_unit(keys) < self._config.past_share)
        return Rival(set(games.tolist()), partial(self._wearing, self._challenger))

    def as_at_first(self) -> AbstractContextManager[None]:
        """A stretch in which the model is the reference."""
        return self._wearing(_FIRST)

    def pieces(self) -> list[str]:
        """See `Archive`."""
        return list(self._kept)

    def piece(self, name: str) -> State:
        """See `Archive`."""
        return {"weights": self._kept[name]}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """From the state of a learner."""
        own = {k: x for k, x in state.items() if k.startswith((_FIRST, _PAST))}
        self._kept = {name.removesuffix(".weights"): x for name, x in own.items()}

    @contextmanager
    def _wearing(self, name: str) -> Iterator[None]:
        present = self._weights.clone()
        self._weights.copy_(self._kept[name])
        try:
            yield
        finally:
            self._weights.copy_(present)
