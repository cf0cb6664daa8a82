"""Plays envs that ask for one decision a frame, and fills a replay."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.arena import Arena
from agents.frames import Frames
from agents.learner import State
from agents.ragged import concatenate
from agents.replay.buffer import UNKNOWN, Moves, Notes, Replay
from agents.replay.options import check_one_actor
from agents.stored import StoredPolicy
from envs.batch import Batch, Bools, Choice, Ints, leading
from envs.captures import Samples
from envs.episodes import Episodes
from envs.errors import require
from envs.jit import array_jit
from envs.spaces import Continuous
from envs.streams import Keys
from envs.vector import VecEnv

Decide = Callable[[Batch, Keys], tuple[Ints, Notes]]


class _Stretch(NamedTuple):
    """T steps of a group's B envs, and then the F last frames of truncated episodes."""

    frames: Frames[np.ndarray]
    loads: Ints
    choice: Ints  # these two are flat, with room to spare
    reward: np.ndarray
    flags: Bools  # [4, T, B] terminated, truncated, idle, and whether it has one of the F
    notes: Notes
    episodes: list[Episodes]
    samples: list[Samples]


class Explorer(Arena):
    """Its arguments are those of `Arena`."""

    def __init__(self, env: VecEnv, *others: Any, **keywords: Any) -> None:
        (self._action, space), *more = env.spaces.actions.items()
        reason = "DQN and MuZero weigh the options of one decision a frame, and"
        require(not more, f"{reason} this env has {1 + len(more)} actions: use algo=ppo")
        require(
            not isinstance(space, Continuous),
            f"{reason} {self._action!r} is continuous: use algo=ppo",
        )
        require(env.players == 1, f"{reason} take no account of other players: use algo=ppo")
        super().__init__(env, *others, **keywords)
        self._last = np.full(env.num_envs, UNKNOWN)  # the number of each episode's latest frame
        self._check(env.observe(), slice(0, env.num_envs))

    def explore(
        self, replay: Replay, policy: StoredPolicy[Any], decide: Decide
    ) -> tuple[list[Episodes], list[Samples]]:
        """Play one rollout into the replay."""
        stretches = self.by_group(lambda group: self._play(self.groups[group], policy, decide))
        self.clock += self.config.steps
        for envs, own in zip(self.groups, stretches, strict=True):
            size = len(own.loads)
            terminated, previous = _chain(own.flags, self._last[envs], replay.count, size)
            replay.add(
                own.frames,
                Moves(own.loads, own.choice[:size], own.reward[:size], terminated, previous),
                own.notes,
            )
        return [x for own in stretches for x in own.episodes], [
            x for own in stretches for x in own.samples
        ]

    def state(self) -> State:
        return super().state() | {"last": torch.tensor(self._last)}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        super().restore(state)
        self._last = np.where(self.restarted, UNKNOWN, state["last"].numpy())

    def _play(self, envs: slice, policy: StoredPolicy[Any], decide: Decide) -> _Stretch:
        shape, name = (self.config.steps, envs.stop - envs.start), self._action
        choice = np.zeros((2 * shape[0], shape[1]), np.int64)
        reward = np.zeros(choice.shape, np.float32)
        flags = terminated, truncated, idle, has_final = np.zeros((4, *shape), np.bool_)
        obs, seen, finals, notes, episodes = self.env.observe(envs), [], [], [], []
        tape = self.recording and self.recording.tape(policy.logits)
        for t, keys in enumerate(self.keys(envs)):
            self._check(obs, envs)
            choice[t], own = decide(obs, keys)
            step = self.step(actions := {name: choice[t].copy()}, envs)
            seen.append(obs)
            notes.append(own)
            if step.idle is not None:
                idle[t] = step.idle
            if tape:
                tape.add(
                    obs,
                    actions,
                    step,
                    wanted=~idle[t],
                    keys=keys,
                    env=self.numbers(envs),
                    time=self.clock + t,
                )
            obs, reward[t] = step.obs, step.training_reward
            if ended := self.counter.count(step, envs):
                episodes.append(ended)
                terminated[t], truncated[t] = step.terminated, step.truncated
            if step.final is not None and step.truncated.any():
                final = self._asking(step.final)
                kept = step.truncated[step.ended] & _has_options(final.choices[name])
                has_final[t, step.ended] = kept
                if kept.any():
                    finals.append((final.select(kept), keys[has_final[t]]))
        if notes[0]:  # returns may end in those frames
            notes += [decide(*final)[1] for final in finals]
        frames, loads = policy.network.prepare(concatenate(seen + [final for final, _ in finals]))
        return _Stretch(
            frames,
            loads,
            choice.ravel(),
            reward.ravel(),
            flags,
            concatenate(notes),
            episodes,
            tape.pieces if tape else [],
        )

    def _asking(self, final: Batch) -> Batch:
        """Last frames need not ask for anything, but who would take a global action is known."""
        if not self.env.spaces.has_global_action:
            return final
        actors, allowed, _ = final.choices[self._action]
        if allowed is not None:
            own, allowed = allowed, np.ones((final.size, allowed.shape[1]), np.bool_)
            allowed[actors.counts > 0] = own
        return final._replace(choices={self._action: Choice(leading(final.size), allowed)})

    def _check(self, obs: Batch, envs: slice) -> None:
        check_one_actor(obs.choices[self._action], self.where(envs.start))


def _has_options(choice: Choice) -> Bools:
    """Whether each last frame still asks for a decision. Without one, its value is not known."""
    actors, allowed, targets = choice
    rows = actors.counts * (targets.counts if targets else 1)
    if allowed is not None:
        owners = np.arange(len(rows)).repeat(rows)
        rows = np.bincount(owners[allowed if targets else allowed.any(1)], minlength=len(rows))
    has: Bools = (actors.counts == 1) & (rows > 0)
    return has


@array_jit
def _chain(flags: Bools, last: Ints, first: int, size: int) -> tuple[Bools, Ints]:
    """`Moves.terminated` and `Moves.previous` of a stretch that is numbered from `first`."""
    terminated, previous = np.zeros(size, np.bool_), np.full(size, UNKNOWN)
    _, steps, envs = flags.shape
    final = steps * envs
    for t in range(steps):
        for env in range(envs):
            i, (is_end, is_cut, is_idle, has_final) = t * envs + env, flags[:, t, env]
            terminated[i], previous[i] = is_end, last[env]
            last[env] = UNKNOWN if is_end or is_cut or is_idle else first + i
            if has_final:
                previous[final], final = first + i, final + 1
    return terminated, previous
