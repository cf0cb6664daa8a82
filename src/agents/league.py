"""Self-play against past versions of a policy, which keeps it from forgetting how to beat them."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from agents.config import SelfPlayConfig
from agents.learner import State, nested, part
from agents.policy import NetworkPolicy
from envs.batch import Actions, Batch, Bools, overlay
from envs.streams import Keys, fold, key_for, to_unit
from envs.vector import VecEnv

LEARNER = -1
_STREAM = np.uint64(2**61)  # apart from those of the actions


def pool_of(kept: Iterable[int], config: SelfPlayConfig, seed: int) -> tuple[list[int], int]:
    """The past policies that stay, and the one to meet until another joins, each by its update."""
    pool = sorted(kept)[-config.pool :]
    return pool, pool[key_for(seed, "league", pool[-1]) % len(pool)]


class League:
    """Seats change only between episodes.

    New matches meet one past policy at a time, since each that plays costs a pass of its own.
    """

    def __init__(
        self, config: SelfPlayConfig, env: VecEnv, policy: NetworkPolicy, seed: int
    ) -> None:
        self.config, self._players, self._seed = config, env.players, seed
        self._network, self._compute = policy.network, replace(policy.compute, graphs=False)
        self.seated = np.full(env.num_envs, LEARNER)  # or the update whose policy sits there
        self._past: dict[int, NetworkPolicy] = {}
        self._challenger = LEARNER

    def prepare(self, update: int) -> None:
        """Call this before each rollout."""
        if update % self.config.interval == 0:
            self._past[update] = self._copy()
        pool, self._challenger = pool_of(self._past, self.config, self._seed)
        self._past = {k: x for k, x in self._past.items() if k in pool or k in self.seated}

    def answer(self, envs: slice, obs: Batch, keys: Keys, actions: Actions) -> Actions:
        """The learner's actions, with those of past policies in their seats."""
        seated = self.seated[envs]
        for number in sorted(set(seated.tolist()) - {LEARNER}):
            own = seated == number
            actions = overlay(
                obs, actions, own, self._past[number].decide(obs.select(own), keys[own])
            )
        return actions

    def reseat(self, envs: slice, ended: Bools, keys: Keys) -> None:
        """Draw the seats of the matches that begin."""
        share, players = self.config.past_share, self._players
        lots = to_unit(fold(keys[::players], _STREAM)).repeat(players) * players
        seats = np.arange(len(ended)) % players
        is_past = (seats * share <= lots) & (lots < (seats + 1) * share)
        self.seated[envs][ended] = np.where(is_past, self._challenger, LEARNER)[ended]

    def state(self) -> State:
        """The seats and the past policies."""
        state = {"seated": torch.tensor(self.seated)}
        for number, policy in self._past.items():
            weights = {k: x.to("cpu", copy=True) for k, x in policy.network.state_dict().items()}
            state |= nested(f"past.{number}", weights)
        return state

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self.seated[:], past = state["seated"], part("past", state)
        self._past = {int(number): self._copy() for number in {k.partition(".")[0] for k in past}}
        for number, policy in self._past.items():
            policy.network.load_state_dict(part(str(number), past))

    def _copy(self) -> NetworkPolicy:
        return NetworkPolicy(deepcopy(self._network), self._compute)
