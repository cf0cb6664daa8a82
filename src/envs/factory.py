"""From an `EnvConfig` to a `VecEnv`, in this process or in workers."""

import statistics
import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from numbers import Real
from pkgutil import resolve_name
from typing import Any

import numpy as np

from envs.baselines import random_actions
from envs.classes import blaming, find_class, takes
from envs.config import EnvConfig
from envs.errors import ConfigError, require
from envs.hosting import entity_gym
from envs.hosting.adapter import Adapter
from envs.hosting.generators import GlobalGenerators
from envs.hosting.hosted import Hosted
from envs.hosting.own import OwnAdapter
from envs.hosting.workers import Workers
from envs.registry import AS_TEXT, make_env
from envs.settings import Auto, build, loose_keywords
from envs.single import Env
from envs.spaces import Spaces
from envs.streams import fold, key_for, keys_for
from envs.text import TextTask
from envs.vector import VecEnv

Source = Callable[..., Any]  # a class or function that builds one env, or with `num_envs` many

_EXPECTED = "a subclass of envs.Env, envs.VecEnv, or an env class of Gymnasium or entity-gym"
_WORTH_A_WORKER = 0.002  # seconds a step: about three times what a call to workers costs
_TRIAL_STEPS, _TRIAL_SECONDS = 30, 0.05


@dataclass(frozen=True)
class EnvFactory:
    """Builds copies of one env. Errors name their key under the config section `path`."""

    config: EnvConfig
    source: Source | None = None  # in place of the one that `config.id` names
    seed: int = 0  # for constructors that draw from the global generators
    path: str = "env"
    first: int = 0  # the number of its first env among those of all ranks

    def open(self, num_envs: int, processes: int = 1) -> VecEnv:
        """With one process and no time-out, the envs live in this one."""
        if processes == 1 and not self.config.timeout:
            env = self._build(slice(0, num_envs))
            _check_matches(num_envs, env.players)
            return env
        with closing(self._sample()) as sample:
            players, lockstep = sample.players, sample.lockstep
        _check_matches(num_envs, players)
        require(processes == 1 or not lockstep, "a vector env cannot be shared among processes")
        require(processes <= num_envs // players, f"{processes} processes need as many matches")
        return Workers(
            self._build, num_envs, processes, players=players, timeout=self.config.timeout
        )

    def task(self) -> TextTask:
        """The env as a language model meets it."""
        config, path = self.config, f"{self.path}.kwargs"
        require(
            config.kind == "custom" or (config.kind == "built_in" and config.id in AS_TEXT),
            f"{config.name} is no text task: name env=chess, or env=custom with an envs.TextTask",
        )
        require(not config.wrappers, f"{self.path}.wrappers are for Gymnasium's envs")
        require(not config.timeout, f"{self.path}.timeout is for workers, and a text task has none")
        if config.kind == "built_in":
            return build(resolve_name(AS_TEXT[str(config.id)]), config.kwargs, path)  # type: ignore[no-any-return]
        require(
            self.source or config.id, f"env=custom needs {self.path}.id, such as my_module:Task"
        )
        expected = "a subclass of envs.TextTask"
        source = self.source or find_class(
            str(config.id), f"{self.path}.id", expected, lambda x: issubclass(x, TextTask)
        )
        with blaming(f"building the task {config.name}"):
            task: TextTask = source(**loose_keywords(source, config.kwargs, path))
        require(isinstance(task, TextTask), f"{config.name} is not {expected}")
        with blaming(f"the state of {config.name}"):  # which would otherwise fail only on resuming
            task.configure(state := task.state())
        for name, value in state.items():
            require(isinstance(value, Real | np.bool_), f"the state {name!r} must be one number")
        return task

    def spaces(self) -> Spaces:
        """Those of the env, which is built to find them."""
        with closing(self._sample()) as env:
            return env.spaces

    def players(self) -> int:
        """The envs in one match."""
        if self.config.kind != "built_in":
            return getattr(self.source or self._class(), "players", 1)
        with closing(self._build(slice(0, 1))) as env:
            return env.players

    def processes(self, wanted: int | Auto, num_envs: int, cores: int) -> int:
        """For `auto`, as many as would each have enough to do."""
        if wanted != "auto":
            return wanted
        most = min(num_envs, cores)
        if most == 1 or self.config.kind == "built_in":
            return 1
        with closing(self._sample()) as env:
            return max(min(int(num_envs * _seconds_a_step(env) / _WORTH_A_WORKER), most), 1)

    def _sample(self) -> VecEnv:
        """As few envs as make a match."""
        envs = slice(0, self.players())
        if timeout := self.config.timeout:
            return Workers(self._build, envs.stop, 1, players=envs.stop, timeout=timeout)
        return self._build(envs)

    def _class(self) -> Source | None:
        """The class that the id names, unless it is the name of a built-in or registered env."""
        config = self.config
        require(config.id, f"env={config.kind} needs {self.path}.id, such as my_module:MyEnv")
        if config.kind == "entity_gym":
            entity_gym.library()
        if config.kind in ("built_in", "gymnasium"):
            return None
        return find_class(str(config.id), f"{self.path}.id", _EXPECTED, _is_env)  # type: ignore[no-any-return]

    def _build(self, envs: slice) -> VecEnv:
        config, start, count = self.config, self.first + envs.start, envs.stop - envs.start
        source = self.source or self._class()
        if config.kind == "built_in":
            require(not config.wrappers, f"{self.path}.wrappers are for Gymnasium's envs")
            return make_env(str(config.id), config.kwargs, count, self.path)
        generators, key = GlobalGenerators(count), key_for(self.seed, f"build {self.path}")

        def create(index: int) -> Any:
            generators.lend(index, int(fold(np.uint64(key), np.uint64(start + index))), 0)
            return self._create(source, count)

        with generators, blaming(f"building the env {config.name}"):
            first = create(0)
            if batched := _as_batched(first):
                require(batched.num_envs == count, f"{config.name} must hold `num_envs` envs")
                return batched
            adapter = _adapter(first, validate=config.validate)
            guests = [first, *map(create, range(1, count))]
        return Hosted(adapter, guests, first=start, validate=config.validate)

    def _create(self, source: Source | None, count: int) -> Any:
        config, path = self.config, self.path
        if source is None:
            from envs.hosting.gym import making

            making.wrapper_classes(config.wrappers, path)  # whose modules may register the id
            env = making.registered(
                str(config.id), config.kwargs, count, path, vectorized=config.vectorized
            )
        else:
            require("num_envs" not in config.kwargs, f"{path}.kwargs cannot set num_envs")
            size = {"num_envs": count} if takes(source, "num_envs") else {}
            env = source(**loose_keywords(source, size | config.kwargs, f"{path}.kwargs"))
        if _derives(type(env), "gymnasium", "Env") or _derives(
            type(env), "gymnasium.vector", "VectorEnv"
        ):
            from envs.hosting.gym.making import wrapped

            return wrapped(env, config.wrappers, path)
        require(not config.wrappers, f"{path}.wrappers are for Gymnasium's envs")
        return env


def _check_matches(num_envs: int, players: int) -> None:
    require(num_envs % players == 0, f"num_envs must be a multiple of the env's {players} players")


def _derives(cls: type, module: str, base: str) -> bool:
    """Whether a class comes from another library, which is then already imported."""
    return module in sys.modules and issubclass(cls, getattr(sys.modules[module], base))


def _is_env(cls: type) -> bool:
    foreign = (
        ("gymnasium", "Env"),
        ("gymnasium.vector", "VectorEnv"),
        ("entity_gym.env", "Environment"),
    )
    return issubclass(cls, Env | VecEnv) or any(_derives(cls, *base) for base in foreign)


def _as_batched(env: Any) -> VecEnv | None:
    if _derives(type(env), "gymnasium.vector", "VectorEnv"):
        from envs.hosting.gym.vector import GymVector

        return GymVector(env)
    return env if isinstance(env, VecEnv) else None


def _adapter(env: Any, *, validate: bool) -> Adapter:
    if isinstance(env, Env):
        return OwnAdapter.of(env, validate=validate)
    if _derives(type(env), "entity_gym.env", "Environment"):
        return entity_gym.EntityGymAdapter.of(env, validate=validate)
    if _derives(type(env), "gymnasium", "Env"):
        from envs.hosting.gym.adapter import GymAdapter

        return GymAdapter(env)
    raise ConfigError(f"the env is a {type(env).__name__}, which is not {_EXPECTED}")


def _seconds_a_step(env: VecEnv) -> float:
    """The time of one step of one env under random actions, or 0 if it is batched already."""
    if env.lockstep or not env.checks_itself:
        return 0.0
    keys, deadline = keys_for(0, "trial", env.num_envs), time.monotonic() + _TRIAL_SECONDS
    times: list[float] = []
    obs = env.reset(keys)
    while len(times) < 2 or (len(times) < _TRIAL_STEPS and time.monotonic() < deadline):
        actions = random_actions(env.spaces, obs, fold(keys, np.uint64(len(times))))
        started = time.perf_counter()
        obs = env.step(actions).obs
        times.append(getattr(env, "stepping_seconds", time.perf_counter() - started))
    return statistics.median_low(times)
