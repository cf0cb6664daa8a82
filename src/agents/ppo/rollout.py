"""Collects on-policy experience. Each member of the team plays its own slices of the envs."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.compute import Compute
from agents.config import RolloutConfig
from agents.learner import State, nested, part
from agents.nets.actor_critic import ActorCritic
from agents.policy import NetworkPolicy, Played
from agents.ragged import concatenate, tree_map
from agents.returns import Transitions
from agents.store import Store
from envs.batch import Ints
from envs.episodes import EpisodeCounter, Episodes, join_episodes
from envs.errors import require
from envs.streams import fold, keys_for
from envs.validation import check_features, check_finite, check_structure
from envs.vector import VecEnv

_ENVS_PER_GROUP = {"cpu": 256, "cuda": 8192}  # as many as stay in cache, or keep a GPU busy
_MOST_GROUPS = 8


class Rollout(NamedTuple):
    """T steps of B envs."""

    store: Store[Played]  # its frames go group by group, and within a group step by step
    loads: np.ndarray  # [frames]
    places: Ints  # [frames] `t * B + b` for the frame of step t and env b
    transitions: Transitions
    episodes: Episodes


def choose_groups(config: RolloutConfig, env: VecEnv, device: torch.device) -> int:
    """How many slices to play the envs in. It shapes batches, so the cores have no say in it."""
    matches = config.num_envs // env.players
    if config.groups != "auto":
        require(config.groups == 1 or env.divisible, "this env needs rollout.groups=1")
        require(config.groups <= matches, f"rollout.groups cannot exceed the {matches} matches")
        return config.groups
    if not env.divisible or device.type not in _ENVS_PER_GROUP:
        return 1
    wanted = 1 << ((config.num_envs - 1) // _ENVS_PER_GROUP[device.type]).bit_length()
    least = 2 if device.type == "cpu" and config.num_envs >= 64 else 1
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
        self.env, self.config, self.compute, self.validate = env, config, compute, validate
        groups = choose_groups(config, env, compute.device)
        bounds = [
            env.num_envs // env.players * i // groups * env.players for i in range(groups + 1)
        ]
        self.groups = [slice(*pair) for pair in pairwise(bounds)]
        self.policies = [NetworkPolicy(network, compute) for _ in self.groups]
        self._lanes = [compute.lane() for _ in self.groups]
        self._keys = keys_for(seed, "act", env.num_envs, first_env)
        self.counter, self.clock = EpisodeCounter(env.num_envs), 0
        first = env.reset(keys_for(seed, "env", env.num_envs, first_env))
        check_structure(env.spaces, first, range(env.num_envs))
        check_features(env.spaces, first, range(env.num_envs))

    def collect(self) -> Rollout:
        """Play the next rollout."""
        self.compute.wait()  # the lanes must see the latest weights
        parts = self.compute.share(self._play, range(len(self.groups)))
        self.clock += self.config.steps
        played, loads, places, transitions, episodes = zip(*parts, strict=True)
        return Rollout(
            Store([piece for pieces in played for piece in pieces], self.compute),
            np.concatenate(loads),
            np.concatenate(places),
            tree_map(lambda *arrays: np.concatenate(arrays, axis=1), *transitions),
            join_episodes(episodes),
        )

    def state(self) -> State:
        """The envs in mid-episode, and the counters."""

        def of_group(envs: slice) -> dict[str, np.ndarray]:
            own = {"returns": self.counter.returns[envs], "lengths": self.counter.lengths[envs]}
            return own | nested("env", self.env.snapshot(envs))

        arrays = concatenate(self.compute.share(of_group, self.groups)) | {"clock": self.clock}
        return {name: torch.tensor(array) for name, array in arrays.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self.env.restore({name: x.numpy() for name, x in part("env", state).items()})
        self.counter.returns[:], self.counter.lengths[:] = state["returns"], state["lengths"]
        self.clock = int(state["clock"])

    def _play(self, group: int) -> tuple[list[Played], np.ndarray, Ints, Transitions, Episodes]:
        """One group's part of each field of a `Rollout`."""
        env, envs, policy = self.env, self.groups[group], self.policies[group]
        shape = self.config.steps, envs.stop - envs.start
        reward = np.empty(shape)
        terminated, truncated = np.empty(shape, np.bool_), np.empty(shape, np.bool_)
        turns, episodes, cut_short = [], [], []
        obs = env.observe(envs)
        with self._lanes[group]():
            for t in range(self.config.steps):
                turns.append(policy.play(obs, fold(self._keys[envs], np.uint64(self.clock + t))))
                step = env.step(turns[t].actions, envs)
                if self.validate:
                    check_structure(env.spaces, step.obs, range(envs.start, envs.stop))
                check_finite(env.spaces, step, envs.start)
                obs, reward[t] = step.obs, step.training_reward
                terminated[t], truncated[t] = step.terminated, step.truncated
                episodes.append(self.counter.count(step, envs))
                if step.final is not None and step.truncated.any():
                    cut_short.append(step.final.select(step.truncated[step.ended]))
            values = policy.values(concatenate([obs, *cut_short]))
            played = [piece for turn in turns for piece in turn.played]
            value = torch.cat([piece.value for piece in played]).cpu().numpy().reshape(shape)
        next_value = np.concatenate([value[1:], values[None, : shape[1]]])
        next_value[truncated] = values[shape[1] :]
        transitions = Transitions(reward, value, next_value, terminated, truncated)
        loads = np.concatenate([turn.loads for turn in turns])
        places = np.arange(self.config.frames).reshape(shape[0], -1)[:, envs].ravel()
        if not self.compute.graphs:  # one piece passes between processes faster than many
            played = [concatenate(played)]
        return played, loads, places, transitions, join_episodes(episodes)
