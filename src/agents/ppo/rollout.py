"""Collects on-policy experience. Each member of the team plays its own slices of the envs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from agents.compute import Compute
from agents.config import RolloutConfig, SelfPlayConfig
from agents.league import LEARNER, League
from agents.learner import State, nested, part
from agents.nets.actor_critic import ActorCritic
from agents.players import player_for
from agents.policy import NetworkPolicy, Played
from agents.ragged import concatenate
from agents.returns import Transitions
from agents.store import Store
from envs.batch import Bools, Ints
from envs.captures import Recording, Samples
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
    lessons: Ints  # the frames to learn from: not those of a reset, nor of a past policy
    transitions: Transitions
    episodes: Episodes


class _Part(NamedTuple):
    """One group's part of a rollout."""

    played: list[Played]
    loads: np.ndarray
    places: Ints
    skipped: Bools
    transitions: Transitions
    episodes: Episodes
    samples: list[Samples]
    seated: Ints | None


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
        self_play: SelfPlayConfig | None = None,
        recording: Recording | None = None,
    ) -> None:
        self.env, self.config, self.compute = env, config, compute
        self.validate = validate and not env.checks_itself
        self.groups = even_slices(
            env.num_envs, choose_groups(config, env, compute.device), env.players
        )
        self.policies = [NetworkPolicy(network, compute) for _ in self.groups]
        has_past = self_play and self_play.past_share and env.players > 1
        self.league = (
            League(self_play, env, self.policies[0], seed) if self_play and has_past else None
        )
        self.recording, self.first_env = recording, first_env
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
        if self.league:
            self.league.prepare(self.clock // self.config.steps)
        self.compute.wait()  # the lanes must see the latest weights
        parts = self._by_group(self._play)
        self.clock += self.config.steps
        if self.league:  # each member of the team knew only the seats of its own groups
            self.league.seated[:] = concatenate([x.seated for x in parts])
        if self.recording:
            self.recording.keep([piece for x in parts for piece in x.samples])
        loads, places, skipped = concatenate([(x.loads, x.places, x.skipped) for x in parts])
        return Rollout(
            Store([piece for x in parts for piece in x.played], self.compute),
            loads,
            places,
            np.flatnonzero(~skipped),
            tree_map(
                lambda *arrays: np.concatenate(arrays, axis=1), *[x.transitions for x in parts]
            ),
            join_episodes(x.episodes for x in parts),
        )

    def state(self) -> State:
        """The counters, and the envs in mid-episode unless a failure took them away."""

        def of_group(group: int) -> dict[str, np.ndarray]:
            envs = self.groups[group]
            own = {"returns": self.counter.returns[envs], "lengths": self.counter.lengths[envs]}
            return own | nested("env", self.env.snapshot(envs))

        is_at_hand = self._is_whole and (self.compute.team.is_forked or not self._needs_team)
        arrays = concatenate(self._by_group(of_group)) if is_at_hand else {}
        state = {name: torch.tensor(x) for name, x in (arrays | {"clock": self.clock}).items()}
        return state | nested("league", self.league.state() if self.league else {})

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self.clock = int(state["clock"])
        if self.league:
            self.league.restore(part("league", state))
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

    def _play(self, group: int) -> _Part:
        env, envs, policy, league = self.env, self.groups[group], self.policies[group], self.league
        shape = self.config.steps, envs.stop - envs.start
        reward = np.empty(shape)
        terminated, truncated, skipped = np.zeros((3, *shape), np.bool_)
        player, episodes, cut_short = player_for(policy, shape[1]), [], []
        tape = self.recording and self.recording.tape(policy.logits)
        obs, where = env.observe(envs), self._where(envs.start, ahead=1)
        times = np.arange(self.clock, self.clock + shape[0], dtype=np.uint64)
        with self._lanes[group]():
            for t, keys in enumerate(fold(self._keys[envs], times[:, None])):
                actions = player.act(obs, keys)
                if league:
                    actions, skipped[t] = (
                        league.answer(envs, obs, keys, actions),
                        league.seated[envs] != LEARNER,
                    )
                step = env.step(actions, envs)
                if self.validate:
                    check_structure(env.spaces, step.obs, shape[1], where)
                check_finite(env.spaces, step, where)
                if step.idle is not None:
                    skipped[t] |= step.idle
                if tape:
                    numbers = np.arange(envs.start, envs.stop) + self.first_env
                    tape.add(
                        obs,
                        actions,
                        step,
                        wanted=~skipped[t],
                        keys=keys,
                        env=numbers,
                        time=self.clock + t,
                    )
                obs, reward[t] = step.obs, step.training_reward
                terminated[t], truncated[t] = step.terminated, step.truncated
                episodes.append(self.counter.count(step, envs))
                if league and step.final is not None:
                    episodes[t] = {k: x[~skipped[t, step.ended]] for k, x in episodes[t].items()}
                    league.reseat(envs, step.ended, keys)
                if step.final is not None and step.truncated.any():
                    cut_short.append(step.final.select(step.truncated[step.ended]))
            values = policy.values(concatenate([obs, *cut_short]))
            played, loads = player.finish()
            value = torch.cat([piece.value for piece in played]).cpu().numpy().reshape(shape)
        next_value = np.concatenate([value[1:], values[None, : shape[1]]])
        next_value[truncated] = values[shape[1] :]
        return _Part(
            # One piece passes between processes faster than many.
            played if self.compute.graphs else [concatenate(played)],
            loads,
            np.arange(self.config.frames).reshape(shape[0], -1)[:, envs].ravel(),
            skipped.ravel(),
            Transitions(reward, value, next_value, terminated, truncated),
            join_episodes(episodes),
            tape.pieces if tape else [],
            league.seated[envs] if league else None,
        )
