"""A learner's envs. Each member of the team plays its own slices of them."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from agents.compute import Compute
from agents.config import RolloutConfig
from agents.learner import State, nested, part
from agents.ragged import concatenate
from envs.batch import Actions, Ints
from envs.captures import Recording
from envs.episodes import EpisodeCounter
from envs.errors import require
from envs.streams import Keys, fold, keys_for
from envs.validation import Where, check_alike, check_features, check_finite, check_structure
from envs.vector import Step, VecEnv, even_slices

_ENVS_PER_GROUP = {"cpu": 256, "cuda": 8192}  # as many as stay in cache, or keep a GPU busy
_MOST_GROUPS = 8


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
    worth_two = 64 if env.checks_itself else 128  # such envs step in Python, which is slower
    least = 2 if device.type == "cpu" and config.num_envs >= worth_two else 1
    return min(max(wanted, least), _MOST_GROUPS, matches)


class Arena:
    """Seeds, checks and saves them. Its user advances `clock`, the steps of each."""

    def __init__(
        self,
        env: VecEnv,
        config: RolloutConfig,
        compute: Compute,
        *,
        seed: int,
        first_env: int = 0,
        validate: bool = True,
        recording: Recording | None = None,
    ) -> None:
        self.env, self.config, self.compute = env, config, compute
        self.recording, self.first_env = recording, first_env
        self.validate = validate and not env.checks_itself
        self.groups = even_slices(
            env.num_envs, choose_groups(config, env, compute.device), env.players
        )
        self.counter, self.clock = EpisodeCounter(env.num_envs), 0
        self.restarted = np.zeros(env.num_envs, np.bool_)  # that `restore` could not put back
        self._keys = keys_for(seed, "act", env.num_envs, first_env)
        self._seeds = keys_for(seed, "env", env.num_envs, first_env)
        self._is_whole, self._needs_team = True, False  # whose members hold the envs' state
        first = env.reset(self._seeds)
        check_structure(env.spaces, first, env.num_envs, self.where(0))
        check_features(env.spaces, first, self.where(0))
        self._first = first.select(np.arange(1))

    def describe(self) -> dict[str, str]:
        """For the banner."""
        config, lost = self.config, int(self.restarted.sum())
        size = f"{config.num_envs:,} envs x {config.steps} steps, in {len(self.groups)} group(s)"
        return {"rollout": size} | (
            {"envs": f"{lost:,} could not go on, and start new episodes"} if lost else {}
        )

    def keys(self, envs: slice) -> Keys:
        """[steps, envs] to draw the actions of the next rollout with."""
        times = np.arange(self.clock, self.clock + self.config.steps, dtype=np.uint64)
        keys: Keys = fold(self._keys[envs], times[:, None])
        return keys

    def step(self, actions: Actions, envs: slice) -> Step:
        """Step a group, and check what comes back."""
        step, where = self.env.step(actions, envs), self.where(envs.start, ahead=1)
        if self.validate:
            check_structure(self.env.spaces, step.obs, envs.stop - envs.start, where)
        check_finite(self.env.spaces, step, where)
        check_alike(self._first, step)
        return step

    def numbers(self, envs: slice) -> Ints:
        """Those of a group's envs among the envs of all ranks."""
        return np.arange(envs.start, envs.stop) + self.first_env

    def state(self) -> State:
        """The counters, and the envs in mid-episode unless a failure took them away."""

        def of_group(group: int) -> dict[str, np.ndarray]:
            envs = self.groups[group]
            own = {"returns": self.counter.returns[envs], "lengths": self.counter.lengths[envs]}
            return own | nested("env", self.env.snapshot(envs))

        is_at_hand = self._is_whole and (self.compute.team.is_forked or not self._needs_team)
        arrays = concatenate(self.by_group(of_group)) if is_at_hand else {}
        return {name: torch.tensor(x) for name, x in (arrays | {"clock": self.clock}).items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """The inverse of `state`."""
        self.clock = int(state["clock"])
        if not (snapshot := {name: x.numpy() for name, x in part("env", state).items()}):
            self.env.reset(fold(self._seeds, np.uint64(self.clock)))
            self.restarted[:] = True
            return
        self.counter.returns[:], self.counter.lengths[:] = state["returns"], state["lengths"]
        if (lost := self.env.restore(snapshot)) is not None:
            self.counter.returns[lost] = self.counter.lengths[lost] = 0
            self.restarted[:] = lost

    def by_group[T](self, function: Callable[[int], T]) -> list[T]:
        """`function` of each group, on the member of the team that plays it."""
        groups, share, self._is_whole = range(len(self.groups)), self.compute.share, False
        if self.env.divisible:
            results = share(function, groups)
            self._needs_team = self.compute.team.is_forked and len(groups) > 1
        else:
            results = share(lambda _: [function(group) for group in groups], [0])[0]
        self._is_whole = True
        return results

    def where(self, first: int, ahead: int = 0) -> Where:
        """Names the frames of a group in messages."""
        return lambda i: f"env {first + i} at step {self.counter.lengths[first + i] + ahead}"
