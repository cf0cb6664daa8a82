"""Collects on-policy experience."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.arena import Arena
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
from envs.captures import Samples
from envs.episodes import Episodes, join_episodes
from envs.trees import tree_map
from envs.vector import VecEnv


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


class Collector(Arena):
    """Plays whole rollouts. Other arguments are those of `Arena`."""

    def __init__(
        self,
        env: VecEnv,
        network: ActorCritic,
        config: RolloutConfig,
        compute: Compute,
        *,
        seed: int,
        self_play: SelfPlayConfig | None = None,
        **others: Any,
    ) -> None:
        super().__init__(env, config, compute, seed=seed, **others)
        self.policies = [NetworkPolicy(network, compute) for _ in self.groups]
        has_past = self_play and self_play.past_share and env.players > 1
        self.league = (
            League(self_play, env, self.policies[0], seed) if self_play and has_past else None
        )
        self._lanes = [compute.lane() for _ in self.groups]

    def collect(self) -> Rollout:
        """Play the next rollout."""
        if self.league:
            self.league.prepare(self.clock // self.config.steps)
        self.compute.wait()  # the lanes must see the latest weights
        parts = self.by_group(self._play)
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
        return super().state() | nested("league", self.league.state() if self.league else {})

    def restore(self, state: Mapping[str, Tensor]) -> None:
        super().restore(state)
        if self.league:
            self.league.restore(part("league", state))

    def _play(self, group: int) -> _Part:
        env, envs, policy, league = self.env, self.groups[group], self.policies[group], self.league
        shape = self.config.steps, envs.stop - envs.start
        reward = np.empty(shape)
        terminated, truncated, skipped = np.zeros((3, *shape), np.bool_)
        player, episodes, cut_short = player_for(policy, shape[1]), [], []
        tape = self.recording and self.recording.tape(policy.logits)
        obs, numbers = env.observe(envs), self.numbers(envs)
        with self._lanes[group]():
            for t, keys in enumerate(self.keys(envs)):
                actions = player.act(obs, keys)
                if league:
                    actions = league.answer(envs, obs, keys, actions)
                    skipped[t] = league.seated[envs] != LEARNER
                step = self.step(actions, envs)
                if step.idle is not None:
                    skipped[t] |= step.idle
                if tape:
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
