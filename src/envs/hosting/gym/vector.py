"""Gymnasium's vector envs as a `VecEnv`, in every autoreset mode."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import iterate

from envs.batch import Actions, Batch, Bools
from envs.classes import blaming
from envs.episodes import tabulate
from envs.hosting.gym.adapter import (
    Seen,
    Translator,
    figures_in,
    layers,
    picture_of,
    set_wrapped_attributes,
    small_seed,
)
from envs.streams import Keys
from envs.vector import ALL, Picture, Step, VecEnv


class GymVector(VecEnv):
    """It has one seed for all its envs, and no snapshot."""

    lockstep = True

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        self.env, self.num_envs = env, env.num_envs
        self._translator = Translator(env.single_observation_space, env.single_action_space)
        self.spaces = self._translator.spaces
        # Sync and Async envs write their mode into a dict that all envs of a class share.
        modes = [getattr(x, "autoreset_mode", None) for x in layers(env)]
        self._mode = AutoresetMode(
            next(filter(None, modes), env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        )
        self._has_singles = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._singles_have_masks = self._has_singles and all(
            self._call("has_wrapper_attr", "action_masks")
        )
        self._shown: list[Seen] = []
        self._resetting = np.zeros(self.num_envs, np.bool_)

    def reset(self, seeds: Keys, envs: slice = ALL) -> Batch:  # noqa: ARG002
        with blaming("resetting the vector env"):
            self._shown = self._seen(*self.env.reset(seed=small_seed(int(seeds[0]))))
        self._resetting = np.zeros(self.num_envs, np.bool_)
        return self.observe()

    def step(self, actions: Actions, envs: slice = ALL) -> Step:  # noqa: ARG002
        with blaming("the vector env"):
            return self._step(self._translator.decisions.for_all(actions))

    def observe(self, envs: slice = ALL) -> Batch:  # noqa: ARG002
        return self._translator.batch(self._shown)

    def configure(self, settings: Mapping[str, Any]) -> None:
        if not self._has_singles:
            set_wrapped_attributes(self.env, settings)
            return
        with blaming("changing the env"):
            for name, value in settings.items():
                self._call("get_wrapper_attr", name)  # which fails if there is none
                self._call("set_wrapper_attr", name, value)

    def render(self, env: int) -> Picture | None:
        has_mode = self.env.render_mode or not self._has_singles
        pictures = picture_of(self.env) if has_mode else None
        return None if pictures is None else pictures[env]

    def close(self) -> None:
        # A plain close would wait for ever on a process that has died.
        self.env.close(
            **{"terminate": True} if isinstance(self.env.unwrapped, AsyncVectorEnv) else {}
        )

    def _step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        idle, self._shown = self._resetting, self._seen(obs, info)
        reward = np.where(idle, 0, np.array(reward, float))
        terminated = np.array(terminated, np.bool_) & ~idle
        truncated = np.array(truncated, np.bool_) & ~idle & ~terminated
        ended, final, metrics = terminated | truncated, None, {}
        self._resetting = np.zeros_like(ended)
        if envs := np.flatnonzero(ended).tolist():
            last = self._shown
            if self._mode is AutoresetMode.SAME_STEP:
                final_obs, info = info["final_obs"], info.get("final_info", {})
                last = list(zip(final_obs, self._masks_in(info), strict=True))
            final = self._translator.batch(
                [last[env] if truncated[env] else (last[env][0], None) for env in envs]
            )
            metrics = tabulate([figures_in(_own_info(info, env)) for env in envs])
            self._start_again(ended, action)
        return Step(self.observe(), reward, reward, terminated, truncated, final, metrics, idle)

    def _start_again(self, ended: Bools, action: Any) -> None:
        if self._mode is AutoresetMode.DISABLED:
            kept = deepcopy(self._shown)
            fresh = self._seen(*self.env.reset(options={"reset_mask": ended}))
            self._shown = [
                new if x else old for new, old, x in zip(fresh, kept, ended, strict=True)
            ]
        elif self._mode is AutoresetMode.NEXT_STEP and ended.all():  # so that no step is all idle
            obs, *_, info = self.env.step(action)
            self._shown = self._seen(obs, info)
        elif self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
            self._shown = [
                (x, None if over else m) for (x, m), over in zip(self._shown, ended, strict=True)
            ]

    def _seen(self, obs: Any, info: Mapping[str, Any]) -> list[Seen]:
        masks: Any = [None] * self.num_envs
        if "action_mask" in info:
            masks = self._masks_in(info)
        elif owner := next((x for x in layers(self.env) if hasattr(x, "action_masks")), None):
            masks = owner.action_masks()
        elif self._singles_have_masks:
            masks = self._call("action_masks")
        return list(zip(iterate(self.env.observation_space, obs), masks, strict=True))

    def _masks_in(self, info: Mapping[str, Any]) -> list[Any]:
        wanted = {key: info[key] for key in ("action_mask", "_action_mask") if key in info}
        return [_own_info(wanted, env).get("action_mask") for env in range(self.num_envs)]

    def _call(self, name: str, *arguments: Any) -> Any:
        return self.env.unwrapped.call(name, *arguments)  # type: ignore[attr-defined]


def _own_info(info: Mapping[str, Any], env: int) -> dict[str, Any]:
    """One env's part of a vector env's info, in which `_key` marks the envs that have `key`."""
    return {
        key: _own_info(x, env) if isinstance(x, dict) else x[env]
        for key, x in info.items()
        if not key.startswith("_")
        and (isinstance(x, dict) or np.ndim(x) > 0)
        and (f"_{key}" not in info or info[f"_{key}"][env])
    }
