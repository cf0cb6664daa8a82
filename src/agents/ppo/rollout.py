"""Collects on-policy experience. Each member of the team plays its own slices of the envs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from agents.compute import Compute
from agents.config import RolloutConfig
from agents.learner import State, nested, part
from agents.nets.actor_critic import ActorCritic
from agents.players import player_for
from agents.policy import NetworkPolicy, Played
from agents.ragged import concatenate
from agents.returns import Transitions
from agents.store import Store
from envs.batch import Bools, Ints
from envs.episodes import EpisodeCounter, Episodes, join_episodes
from envs.errors import require
from envs.streams import fold, keys_for
from envs.trees import tree_map
from envs.validation import Where, check_features, check_finite, check_structure
from envs.vector import VecEnv, even_slices

T = TypeVar("T")
_ENVS_PER_GROUP = {"cpu": 256, "cuda": 8192}  # as many as stay in cache, or keep a GPU busy
_MOST_GROUPS = 8


class Rollout(NamedTuple):
    """T steps of B envs."""

    store: Store[Played]  # its frames go group by group, and within a group step by step
    loads: np.ndarray  # [frames]
    places: Ints  # [frames] `t * B + b` for the frame of step t and env b
    lessons: Ints  # the frames to learn from: all but those that an env spent on a reset
    transitions: Transitions
    episodes: Episodes


def choose_groups(config: RolloutConfig, env: VecEnv, device: torch.device) -> int:
    """How many slices to play the envs in. It shapes batches, so the cores have no say in it."""
    matches = config.num_envs // env.players
    if config.groups != "auto":
        require(config.groups == 1 or not env.lockstep, "this env needs rollout.groups=1")
        require(config.groups <= matches, f"rollout.groups cannot exceed the {matches} matches")
        return config.groups
    if env.lockstep or device.type not in _ENVS_PER_GROUP:
        return 1
    wanted = 1 << ((config.num_envs - 1) // _ENVS_PER_GROUP[device.type]).bit_length()
    least = 2 if device.type == "cpu" and config.num_envs >= 128 else 1
    return min(max(wanted, least), _MOST_GROUPS, matches)


class Collector:
    """Owns the training envs."""

    def __init__(
        self,
        env: VecEnv,
        network: ActorCritic,
        config: RolloutConfig,
        compute: Compute,
        *,
        seed: int,
        first_env: int = 0,
        validate: bool = True,
    ) -> None:
        self.env, self.config, self.compute = env, config, compute
        self.validate = validate and not env.checks_itself
        self.groups = even_slices(
            env.num_envs, choose_groups(config, env, compute.device), env.players
        )
        self.policies = [NetworkPolicy(network, compute) for _ in self.groups]
        self._lanes = [compute.lane() for _ in self.groups]
        self._keys = keys_for(seed, "act", env.num_envs, first_env)
        self.counter, self.clock = EpisodeCounter(env.num_envs), 0
        self.restarted = 0  # envs that `restore` could not put back in mid-episode
        self._seeds = keys_for(seed, "env", env.num_envs, first_env)
        self._is_whole, self._needs_team = True, False  # whose members hold the envs' state
        first = env.reset(self._seeds)
        check_structure(env.spaces, first, env.num_envs, self._where(0))
        check_features(env.spaces, first, self._where(0))

    def collect(self) -> Rollout:
        """Play the next rollout."""
        self.compute.wait()  # the lanes must see the latest weights
        played, loads, places, idle, transitions, episodes = zip(
            *self._by_group(self._play), strict=True
        )
        self.clock += self.config.steps
        return Rollout(
            Store([piece for pieces in played for piece in pieces], self.compute),
            np.concatenate(loads),
            np.concatenate(places),
            np.flatnonzero(~np.concatenate(idle)),
            tree_map(lambda *arrays: np.concatenate(arrays, axis=1), *transitions),
            join_episodes(episodes),
        )

    def state(self) -> State:
        """The counters, and the envs in mid-episode unless a failure took them away."""

        def of_group(group: int) -> dict[str, np.ndarray]:
            envs = self.groups[group]
            own = {"returns": self.counter.returns[envs], "lengths": self.counter.lengths[envs]}
            return own | nested("env", self.env.snapshot(envs))

        is_at_hand = self._is_whole and (self.compute.team.is_forked or not self._needs_team)
        arrays = concatenate(self._by_group(of_group)) if is_at_hand else {}
        return {name: torch.tensor(x) for name, x in (arrays | {"clock": self.clock}).items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self.clock = int(state["clock"])
        if not (snapshot := {name: x.numpy() for name, x in part("env", state).items()}):
            self.env.reset(fold(self._seeds, np.uint64(self.clock)))
            self.restarted = self.env.num_envs
            return
        self.counter.returns[:], self.counter.lengths[:] = state["returns"], state["lengths"]
        if (lost := self.env.restore(snapshot)) is not None:
            self.counter.returns[lost] = self.counter.lengths[lost] = 0
            self.restarted = int(lost.sum())

    def _by_group(self, function: Callable[[int], T]) -> list[T]:
        """`function` of each group, on the member of the team that plays it."""
        groups, share, self._is_whole = range(len(self.groups)), self.compute.share, False
        if self.env.divisible:
            results = share(function, groups)
            self._needs_team = self.compute.team.is_forked and len(groups) > 1
        else:
            results = share(lambda _: [function(group) for group in groups], [0])[0]
        self._is_whole = True
        return results

    def _where(self, first: int, ahead: int = 0) -> Where:
        return lambda i: f"env {first + i} at step {self.counter.lengths[first + i] + ahead}"

    def _play(
        self, group: int
    ) -> tuple[list[Played], np.ndarray, Ints, Bools, Transitions, Episodes]:
        """One group's part of each field of a `Rollout`."""
        env, envs, policy = self.env, self.groups[group], self.policies[group]
        shape = self.config.steps, envs.stop - envs.start
        reward = np.empty(shape)
        terminated, truncated, idle = np.zeros((3, *shape), np.bool_)
        player, episodes, cut_short = player_for(policy, shape[1]), [], []
        obs, where = env.observe(envs), self._where(envs.start, ahead=1)
        keys = fold(
            self._keys[envs], np.arange(self.clock, self.clock + shape[0], dtype=np.uint64)[:, None]
        )
        with self._lanes[group]():
            for t in range(self.config.steps):
                step = env.step(player.act(obs, keys[t]), envs)
                if self.validate:
                    check_structure(env.spaces, step.obs, shape[1], where)
                check_finite(env.spaces, step, where)
                obs, reward[t] = step.obs, step.training_reward
                terminated[t], truncated[t] = step.terminated, step.truncated
                if step.idle is not None:
                    idle[t] = step.idle
                episodes.append(self.counter.count(step, envs))
                if step.final is not None and step.truncated.any():
                    cut_short.append(step.final.select(step.truncated[step.ended]))
            values = policy.values(concatenate([obs, *cut_short]))
            played, loads = player.finish()
            value = torch.cat([piece.value for piece in played]).cpu().numpy().reshape(shape)
        next_value = np.concatenate([value[1:], values[None, : shape[1]]])
        next_value[truncated] = values[shape[1] :]
        transitions = Transitions(reward, value, next_value, terminated, truncated)
        places = np.arange(self.config.frames).reshape(shape[0], -1)[:, envs].ravel()
        if not self.compute.graphs:  # one piece passes between processes faster than many
            played = [concatenate(played)]
        return played, loads, places, idle.ravel(), transitions, join_episodes(episodes)
